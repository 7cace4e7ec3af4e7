//! Entering namespaces, and the processes that stay behind to wait.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

/// As a shell reports it: 128 plus the signal for a program that was killed.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

pub fn unshare(new_user: bool, new_network: bool) -> io::Result<()> {
    let mut flags = UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
    flags.set(UnshareFlags::NEWUSER, new_user);
    flags.set(UnshareFlags::NEWNET, new_network);
    // SAFETY: the table of descriptors is not among the flags.
    unsafe { rustix::thread::unshare_unsafe(flags)? };
    if new_network { raise_loopback() } else { Ok(()) }
}

/// Enters a user namespace, with a copy of the host's mount namespace in which this process may clone mounts.
pub fn unshare_user() -> io::Result<()> {
    // SAFETY: the table of descriptors is not among the flags.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?)
}

pub fn open_mount_namespace() -> io::Result<OwnedFd> {
    Ok(std::fs::File::open("/proc/self/ns/mnt")?.into())
}

/// A mount namespace, and a root directory in it.
pub struct MountNamespace {
    namespace: OwnedFd,
    root: OwnedFd,
}

impl MountNamespace {
    pub fn with_current_root(namespace: OwnedFd) -> io::Result<Self> {
        Ok(Self { namespace, root: super::root::open_path("/".as_ref())? })
    }

    pub fn enter(&self) -> io::Result<()> {
        rustix::thread::move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
        // In a chroot, the root of the namespace is another directory.
        rustix::process::fchdir(&self.root)?;
        Ok(rustix::process::chroot(".")?)
    }
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::DGRAM, None)?;
    // SAFETY: zeros are a valid `ifreq`, and the call only reads it.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Maps one user and one group into a process's new user namespace, which needs no privilege.
pub fn map_one(process: &str, inside: (u32, u32), outside: (u32, u32)) -> io::Result<()> {
    std::fs::write(format!("/proc/{process}/setgroups"), "deny")?;
    std::fs::write(format!("/proc/{process}/uid_map"), format!("{} {} 1", inside.0, outside.0))?;
    std::fs::write(format!("/proc/{process}/gid_map"), format!("{} {} 1", inside.1, outside.1))
}

/// Gives the child's id in the parent, and `None` in the child, which dies with its parent.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the process has one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => die_with_parent().map(|()| None),
        child => Ok(Pid::from_raw(child)),
    }
}

/// A change of user undoes this.
pub fn die_with_parent() -> io::Result<()> {
    Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// Returns in a new child. The parent stays behind, as [`wait_and_exit`] has it.
pub fn continue_in_child(ignored: &[Signal]) -> io::Result<()> {
    fork()?.map_or(Ok(()), |child| wait_and_exit(child, ignored))
}

pub fn ignore_signals(signals: &[Signal]) {
    for signal in signals {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal.as_raw(), libc::SIG_IGN) };
    }
}

/// Reaps every orphan, as the first process of a namespace must, and exits as `child` does.
/// The `ignored` signals reach the child by its process group, and are left to it.
pub fn wait_and_exit(child: Pid, ignored: &[Signal]) -> ! {
    ignore_signals(ignored);
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == child => {
                std::process::exit(exit_code(ExitStatus::from_raw(status.as_raw())).into())
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => std::process::exit(1),
        }
    }
}
