//! Private namespaces over a copy-on-write root. Whatever runs in them ends with them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::{BOOTWRIGHT, repository, tools};

pub struct Namespaces {
    holder: Child,
    pub inside: Inside,
}

/// The namespaces of the process with this id.
#[derive(Clone, Copy)]
pub struct Inside(pub u32);

/// What a lab needs of this machine, though it may lie on other filesystems than the root.
pub fn shown_directories() -> Vec<PathBuf> {
    let target_dir = Path::new(BOOTWRIGHT).ancestors().nth(2).unwrap();
    [repository().into(), target_dir.into(), tools()].into_iter().filter(|path: &PathBuf| path.exists()).collect()
}

impl Namespaces {
    pub fn start(directory: &Path) -> Self {
        let mut command = Command::new("unshare");
        command.args(["--mount", "--net", "--pid", "--uts", "--ipc", "--fork", "--kill-child", "bash", "-c"]);
        command.args([include_str!("namespaces.sh"), "init"]).arg(directory).args(shown_directories());
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let ready = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        Self { inside: Inside(ready.expect("the namespaces did not start").unwrap().parse().unwrap()), holder }
    }
}

impl Inside {
    pub fn root(self) -> PathBuf {
        format!("/proc/{}/root", self.0).into()
    }

    pub fn command(self, directory: &Path, program: &OsStr) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--all", "--target", &self.0.to_string(), "env", "--chdir"]).arg(directory).arg(program);
        command
    }

    /// Moves the calling thread.
    pub fn join_network(self) {
        let network = File::open(format!("/proc/{}/ns/net", self.0)).unwrap();
        rustix::thread::move_into_link_name_space(network.as_fd(), None).unwrap();
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        drop(self.holder.stdin.take());
        self.holder.wait().unwrap();
    }
}
