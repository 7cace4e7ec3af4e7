//! The machine that bootwright runs on.

mod detached;
mod disks;
mod files;
mod kernel;
mod mountinfo;
mod network;
pub mod processes;
mod programs;
mod survey;
mod systemd;
mod tether;
mod tls;
mod unit;

use std::path::Path;

use rustix::process::{getegid, geteuid};

pub use self::files::{descriptor_path, make_directories, replace_file, sync_directory};
pub use self::systemd::SERVICE_FILES;
use super::{Facts, Machine, Owner, Services};
use crate::error::{IoContext, Result};
use crate::state::State;

pub fn facts() -> Facts {
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let user = Owner { uid: geteuid().as_raw(), gid: getegid().as_raw() };
    let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
    Facts { arch: arch.into(), hostname, user, trusted_users: vec![0, user.uid], virtual_time: None }
}

pub fn machine(state: &State) -> Result<Machine> {
    // So that a plan makes the same machine from any shell. Programs inherit it.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let facts = facts();
    let is_root = facts.user.uid == 0;
    let programs = programs::RealPrograms::new();
    let services: Box<dyn Services> = if is_root && Path::new("/run/systemd/system").is_dir() {
        Box::new(systemd::Systemd(programs))
    } else {
        let logs = if is_root { "/var/log/bootwright".into() } else { state.top().join("logs") };
        Box::new(detached::Detached { records: state.part("services"), logs, programs })
    };
    Ok(Machine {
        facts,
        root: files::open_directory("/".as_ref()).cannot("open /")?,
        programs: Box::new(programs),
        services,
        network: Box::new(network::RealNetwork::default()),
        disks: Box::new(disks::RealDisks(programs)),
        kernel: Box::new(kernel::RealKernel(programs)),
    })
}
