//! A new root in memory, with the parts that every jail has.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};

use super::mounts::{self, Permit};
use crate::error::{IoContext, Result, optional};

/// Where programs and libraries lie.
const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

/// The part of /etc that programs need and that holds no secret.
const PUBLIC_ETC: [&str; 35] = [
    "alternatives",
    "ca-certificates",
    "crypto-policies",
    "debian_version",
    "default/useradd",
    "gai.conf",
    "group",
    "host.conf",
    "hostname",
    "hosts",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "locale.alias",
    "localtime",
    "login.defs",
    "mime.types",
    "nsswitch.conf",
    "os-release",
    "passwd",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "pki/tls/openssl.cnf",
    "protocols",
    "resolv.conf",
    "services",
    "shells",
    "skel",
    "ssl/ca-bundle.pem",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "terminfo",
    "timezone",
];

pub const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
pub const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// The new root is built over /proc: it always exists, and nothing is needed from it.
pub const STAGE: &str = "/proc";

pub struct NewRoot {
    /// The mounts to attach, by their place in the new root.
    trees: Vec<(PathBuf, OwnedFd, Permit)>,
    umask: Mode,
}

/// Includes the paths that do not exist.
pub fn list_public_etc() -> impl Iterator<Item = PathBuf> {
    PUBLIC_ETC.iter().map(|name| Path::new("/etc").join(name))
}

pub fn public_etc() -> impl Iterator<Item = PathBuf> {
    list_public_etc().filter(|path| path.exists())
}

/// The system's directories that are not links to one another.
pub fn system_directories() -> impl Iterator<Item = PathBuf> {
    SYSTEM.iter().map(PathBuf::from).filter(|path| path.is_dir() && !path.is_symlink())
}

/// Whether `path` starts with one of the symlinks that [`NewRoot::stage`] creates.
pub fn is_below_system_symlink(path: &Path) -> bool {
    path.starts_with("/var/run") || SYSTEM.iter().any(|system| path.starts_with(system))
}

/// Where a path of the new root lies until it is entered.
pub fn staged(path: &Path) -> PathBuf {
    Path::new(STAGE).join("root").join(path.strip_prefix("/").unwrap_or(path))
}

pub fn open_path(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

pub fn open_without_symlinks(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

impl NewRoot {
    /// Needs a mount namespace of its own, and to be inside its PID namespace.
    pub fn begin() -> Result<Self> {
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        rustix::mount::mount_change("/", private).cannot("make the mounts private")?;
        let action = "mount /proc (a container that masks parts of its own forbids it: start that unmasked)";
        let trees = vec![("/proc".into(), mounts::new_proc().cannot(action)?, Permit::Data)];
        let mut root = Self { trees, umask: rustix::process::umask(Mode::WGRP | Mode::WOTH) };
        for device in DEVICES.iter().map(Path::new).filter(|device| device.exists()) {
            root.show(device, Permit::Device)?;
        }
        Ok(root)
    }

    pub fn show(&mut self, path: &Path, permit: Permit) -> Result<()> {
        self.show_at(open_path(path).cannot(format_args!("open {}", path.display()))?, path, permit)
    }

    pub fn show_at(&mut self, source: impl AsFd, at: &Path, permit: Permit) -> Result<()> {
        let tree = mounts::clone_tree(source, permit).cannot(format_args!("bind {}", at.display()))?;
        self.trees.push((at.into(), tree, permit));
        Ok(())
    }

    /// Makes the empty root at [`staged`].
    pub fn stage(&self) -> Result<()> {
        let stage = || -> io::Result<()> {
            mounts::tmpfs(STAGE, c"mode=0755", MountFlags::empty())?;
            let inside = |path: &str| staged(path.as_ref());
            ["/run", "/etc"].iter().chain(&SCRATCH).try_for_each(|path| fs::create_dir_all(inside(path)))?;
            SCRATCH.iter().try_for_each(|path| fs::set_permissions(inside(path), Permissions::from_mode(0o1777)))?;
            for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
                symlink(format!("/proc/self/fd{target}"), inside("/dev").join(name))?;
            }
            symlink("/run", inside("/var/run"))?;
            for link in SYSTEM.iter().filter(|path| Path::new(path).is_symlink()) {
                optional(fs::read_link(link))?.map_or(Ok(()), |target| symlink(target, inside(link)))?;
            }
            Ok(())
        };
        stage().cannot("make a root in memory")
    }

    /// Drops the old root first, so that no link can lead a mount point out of the new one.
    pub fn enter(&mut self) -> Result<()> {
        let root = staged("/".as_ref());
        let pivot = || {
            rustix::mount::mount_bind(&root, &root)?;
            rustix::process::chdir(&root)?;
            rustix::process::pivot_root(".", ".")?;
            rustix::mount::unmount(".", UnmountFlags::DETACH)?;
            rustix::process::chdir("/")
        };
        pivot().cannot("enter the new root")?;
        // /proc stays first, since a copy is read through it.
        self.trees[1..].sort_by(|(one, ..), (other, ..)| one.cmp(other));
        for (at, tree, permit) in self.trees.drain(..) {
            let may_copy = permit == Permit::Reading && !at.exists();
            match mounts::attach(&tree, &at) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound && may_copy => copy_replaced(&tree, &at),
                result => result,
            }
            .cannot(format_args!("mount {}", at.display()))?;
        }
        Ok(())
    }
}

/// The kernel mounts no file that was replaced since it was opened, as `useradd` replaces /etc/passwd.
/// A copy shows what the mount would have.
fn copy_replaced(tree: &OwnedFd, at: &Path) -> io::Result<()> {
    let source = format!("/proc/self/fd/{}", tree.as_raw_fd());
    let original = fs::metadata(&source)?;
    fs::copy(source, at)?;
    // Only root can give a file away, and only root starts a program as another user.
    let _ = chown(at, Some(original.uid()), Some(original.gid()));
    Ok(())
}

impl Drop for NewRoot {
    fn drop(&mut self) {
        rustix::process::umask(self.umask);
    }
}
