//! Other processes, as /proc shows them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::unix::AsyncFd;

use crate::machine::Instance;

/// For a process whose descriptor cannot be opened.
const EXIT_POLL_INTERVAL: Duration = Duration::from_secs(1);

struct Process {
    instance: Instance,
    group: u32,
}

fn process(pid: u32) -> Option<Process> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The name before the fields may hold anything, brackets too.
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    // A zombie whose other threads are still ending holds its ports and locks.
    if matches!(*fields.first()?, "Z" | "X") && *fields.get(17)? == "1" {
        return None;
    }
    Some(Process {
        instance: Instance { pid, started: fields.get(19)?.parse().ok()? },
        group: fields.get(2)?.parse().ok()?,
    })
}

/// `None` if no such process lives.
pub fn instance(pid: u32) -> Option<Instance> {
    process(pid).map(|process| process.instance)
}

pub fn is_alive(wanted: Instance) -> bool {
    instance(wanted.pid) == Some(wanted)
}

pub async fn wait_for_exit(instance: Instance) {
    let descriptor = Pid::from_raw(instance.pid as i32).and_then(|pid| pidfd_open(pid, PidfdFlags::NONBLOCK).ok());
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it lives.
    let descriptor = descriptor.and_then(|descriptor| unsafe { AsyncFd::register(descriptor) }.ok());
    // Checked after opening, since the id may belong to another process by now.
    if let Some(descriptor) = descriptor.filter(|_| is_alive(instance)) {
        let _ = descriptor.readable().await;
    }
    while is_alive(instance) {
        tokio::time::sleep(EXIT_POLL_INTERVAL).await;
    }
}

pub fn read_variable(instance: Instance, name: &str) -> Option<String> {
    let environment = fs::read(format!("/proc/{}/environ", instance.pid)).ok().filter(|_| is_alive(instance))?;
    let mut entries = environment.split(|byte| *byte == 0).filter_map(|entry| str::from_utf8(entry).ok());
    entries.find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

fn list_processes() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| process(entry.file_name().to_str()?.parse().ok()?))
}

pub fn group_lives(leader: u32) -> bool {
    list_processes().any(|process| process.group == leader)
}

/// Whether the process group of a service whose main process has exited still has members. A later group could reuse
/// the id, so a member counts only if it writes to the service's log file, whose device and inode are `log`.
pub fn has_remaining_children(leader: Instance, log: (u64, u64)) -> bool {
    let is_log = |found: fs::Metadata| (found.dev(), found.ino()) == log;
    let writes_log = |pid: u32| fs::metadata(format!("/proc/{pid}/fd/2")).is_ok_and(is_log);
    instance(leader.pid).is_none()
        && list_processes().any(|member| member.group == leader.pid && writes_log(member.instance.pid))
}

pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}

/// Process ids mean something only within one boot and one namespace.
pub fn epoch() -> String {
    format!("{} {}", boot_id(), fs::read_link("/proc/self/ns/pid").unwrap_or_default().display())
}
