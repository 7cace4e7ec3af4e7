//! The host paths that are bind-mounted into a confined program's root.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::mounts::Permit;
use super::root;
use crate::error::optional;
use crate::machine::Confinement;

/// In ascending order: each mode includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AccessMode {
    Read,
    /// Read, and connect to Unix sockets.
    Connect,
    Write,
}

#[derive(Clone, Copy)]
pub struct Binding {
    pub mode: AccessMode,
    /// False for the system paths that every confined program gets.
    pub is_granted: bool,
}

/// By path, which is the same on the host and in the sandbox.
pub struct Bindings(BTreeMap<PathBuf, Binding>);

impl Binding {
    pub fn get_permit(self) -> Permit {
        if self.mode == AccessMode::Write { Permit::Data } else { Permit::Reading }
    }

    /// Opens the source on the host. `None` if there is nothing to mount.
    pub fn open_source(self, path: &Path) -> io::Result<Option<OwnedFd>> {
        if !self.is_granted {
            return Ok(root::open_path(path).ok());
        }
        // The sandbox has its own /proc, and its devices would not work on a `nodev` mount.
        if path == "/proc" || root::DEVICES.iter().any(|device| path == *device) {
            return Ok(None);
        }
        // A symlink in a granted path was created after authorization.
        let Some(source) = optional(root::open_without_symlinks(path))? else { return Ok(None) };
        let is_socket = FileType::from_raw_mode(rustix::fs::fstat(&source)?.st_mode) == FileType::Socket;
        Ok((!is_socket || self.mode >= AccessMode::Connect).then_some(source))
    }
}

impl Bindings {
    /// Must be called in the host's mount namespace.
    pub fn list(confinement: &Confinement) -> io::Result<Self> {
        let mut granted = BTreeMap::new();
        for exposed in &confinement.exposed {
            let mode = match (exposed.writable, exposed.connectable) {
                (true, _) => AccessMode::Write,
                (false, true) => AccessMode::Connect,
                (false, false) => AccessMode::Read,
            };
            for path in expand_root(&exposed.real)? {
                let widest = granted.entry(path).or_insert(mode);
                *widest = mode.max(*widest);
            }
        }
        let mut bindings = Self(BTreeMap::new());
        for (path, mode) in granted {
            if bindings.get_mode(&path).is_none_or(|inherited| inherited < mode) {
                bindings.0.insert(path, Binding { mode, is_granted: true });
            }
        }
        for path in root::system_directories().chain(root::list_public_etc()) {
            bindings.add_system_path(path);
        }
        Ok(bindings)
    }

    fn add_system_path(&mut self, path: PathBuf) {
        let path = match self.get_mode(&path) {
            None => Some(path),
            // The step could point a symlink here at any path.
            Some(AccessMode::Write) => None,
            // A grant of /etc shows the symlink /etc/resolv.conf, but not its target in /run.
            Some(_) => fs::canonicalize(&path).ok().filter(|target| self.get_mode(target).is_none()),
        };
        if let Some(path) = path.filter(|path| !path.starts_with("/proc")) {
            self.0.insert(path, Binding { mode: AccessMode::Read, is_granted: false });
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, Binding)> {
        self.0.iter().map(|(path, binding)| (path.as_path(), *binding))
    }

    /// The mode of the innermost binding that contains `path`.
    pub fn get_mode(&self, path: &Path) -> Option<AccessMode> {
        path.ancestors().find_map(|ancestor| self.0.get(ancestor)).map(|binding| binding.mode)
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.get_mode(path) == Some(AccessMode::Write)
    }

    pub fn has_binding_below(&self, directory: &Path) -> bool {
        let mut following = self.0.range(directory.to_owned()..).filter(|(path, _)| *path != directory);
        following.next().is_some_and(|(path, _)| path.starts_with(directory))
    }

    pub fn list_read_only_directory_grants(&self) -> Vec<&Path> {
        let read_only = self.iter().filter(|(_, binding)| binding.is_granted && binding.mode == AccessMode::Read);
        read_only.map(|(path, _)| path).filter(|path| path.is_dir()).collect()
    }
}

/// A mount on the root itself would not be visible, so a grant of `/` is replaced by its entries.
fn expand_root(path: &str) -> io::Result<Vec<PathBuf>> {
    if path != "/" {
        return Ok(vec![path.into()]);
    }
    let private = ["/proc", "/dev", "/run"].map(Path::new);
    let entries = fs::read_dir("/")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    Ok(entries.into_iter().filter(|path| !path.is_symlink() && !private.contains(&&**path)).collect())
}
