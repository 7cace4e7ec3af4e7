//! A disk for an isolated lab.

use std::path::PathBuf;
use std::process::Command;

use super::{Lab, Run};

pub struct LoopDevice {
    /// Such as `/dev/loop3`, inside the lab and outside.
    pub node: String,
    image: PathBuf,
}

impl LoopDevice {
    /// A blank disk.
    pub fn attach(lab: &Lab, mebibytes: u64) -> Self {
        let (file, image) = tempfile::Builder::new().suffix(".img").tempfile_in(lab.dir()).unwrap().keep().unwrap();
        file.set_len(mebibytes << 20).unwrap();
        let node =
            Run::of(Command::new("losetup").args(["--find", "--show"]).arg(&image)).ok().stdout.trim().to_owned();
        let disk = Self { node, image };
        disk.show_at(lab, &disk.node);
        disk
    }

    /// Puts a node for it in the lab, under any name.
    pub fn show_at(&self, lab: &Lab, name: &str) {
        Run::of(Command::new("cp").args(["-a", "--remove-destination", &self.node]).arg(lab.path(name))).ok();
    }

    /// Links a stable name to it, as udev would.
    pub fn link_at(&self, lab: &Lab, link: &str) {
        lab.sh(&format!("mkdir -p \"$(dirname {link})\" && ln -sfn {} {link}", self.node));
    }

    /// Of all its bytes.
    pub fn digest(&self) -> String {
        super::sha256(std::fs::read(&self.image).unwrap())
    }
}

impl Drop for LoopDevice {
    /// If it is still mounted, the kernel detaches it when the lab ends.
    fn drop(&mut self) {
        Run::of(Command::new("losetup").args(["--detach", &self.node]));
    }
}
