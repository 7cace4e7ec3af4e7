//! Denies what read-only mounts do not: writing to the sandbox's own root, /proc and FIFOs, connecting to the host's
//! sockets, and mounting.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
    path_beneath_rules,
};

use super::bindings::{AccessMode, Bindings};
use super::{mounts, root, seccomp};
use crate::error::{Error, IoContext, Result};

const HANDLED_ABI: ABI = ABI::V9;
const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;

/// The running kernel's Landlock ABI version.
#[derive(Clone, Copy)]
pub struct LandlockVersion(libc::c_long);

impl LandlockVersion {
    pub fn query() -> Self {
        // SAFETY: with this flag the call reads no memory.
        Self(unsafe {
            libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, LANDLOCK_CREATE_RULESET_VERSION)
        })
    }

    /// Before Linux 5.19, any ruleset denies every rename and hard link across directories.
    pub fn denies_reparenting(self) -> bool {
        self.0 == 1
    }

    pub fn restricts_socket_paths(self) -> bool {
        self.0 >= 9
    }
}

/// The sandbox's own writable directories, unless a grant is mounted over them.
fn list_scratch_directories(bindings: &Bindings) -> impl Iterator<Item = &'static Path> {
    root::SCRATCH.into_iter().chain(["/run"]).map(Path::new).filter(|path| bindings.get_mode(path).is_none())
}

/// Replaces Landlock where it [denies reparenting](LandlockVersion::denies_reparenting). Needs `CAP_SYS_ADMIN`.
pub fn restrict_with_mounts(bindings: &Bindings) -> Result<()> {
    let remount = || -> io::Result<()> {
        for directory in list_scratch_directories(bindings) {
            rustix::mount::mount_bind_recursive(directory, directory)?;
        }
        let mut mount_points = ["/", "/proc"].map(Path::new).into_iter().filter(|path| !bindings.is_writable(path));
        mount_points.try_for_each(mounts::set_read_only)
    };
    remount().cannot("make the sandbox's root read-only")?;
    seccomp::forbid_mounts().cannot("filter system calls")
}

/// Landlock also forbids mounts, and keeps signals and abstract sockets inside.
pub fn restrict_with_landlock(bindings: &Bindings) -> Result<()> {
    let restrict = || -> Result<RulesetStatus, RulesetError> {
        let ruleset = Ruleset::default().handle_access(AccessFs::from_all(HANDLED_ABI))?;
        let mut ruleset = ruleset.scope(Scope::from_all(HANDLED_ABI))?.create()?;
        for (path, access) in list_rules(bindings) {
            ruleset = ruleset.add_rules(path_beneath_rules([path], access))?;
        }
        Ok(ruleset.restrict_self()?.ruleset)
    };
    match restrict().map_err(|cause| Error::failed(format!("Landlock: {cause}")))? {
        RulesetStatus::NotEnforced => {
            Err(Error::failed("the kernel has no Landlock. Enable it, or allow `unconfined: true`"))
        }
        _ => Ok(()),
    }
}

fn list_rules(bindings: &Bindings) -> Vec<(&Path, BitFlags<AccessFs>)> {
    let (read, all) = (AccessFs::from_read(HANDLED_ABI), AccessFs::from_all(HANDLED_ABI));
    let mut rules = vec![(Path::new("/"), read)];
    // A grant below /run or /tmp inherits these rights. The program's own sockets do not need `ResolveUnix`.
    let scratch_access = all & !AccessFs::ResolveUnix;
    rules.extend(list_scratch_directories(bindings).map(|path| (path, scratch_access)));
    rules.extend(root::DEVICES.map(|path| (Path::new(path), scratch_access)));
    // Opening /dev/stderr reopens a service's log file, which may be outside its grants.
    let log_files = ["/dev/stdout", "/dev/stderr"].map(Path::new).into_iter().filter(|path| path.is_file());
    rules.extend(log_files.map(|path| (path, scratch_access)));
    let read_only_directories = bindings.list_read_only_directory_grants();
    for (path, binding) in bindings.iter() {
        let access = match binding.mode {
            AccessMode::Read => continue,
            AccessMode::Connect => read | AccessFs::ResolveUnix,
            AccessMode::Write => all,
        };
        rules.push((path, access));
        // A rule is tied to an inode, so only one on the parent applies to the file's next version.
        let parent = path.parent().filter(|parent| *parent != "/" && bindings.get_mode(parent).is_none());
        if let Some(parent) = parent.filter(|parent| !path.is_dir() && !parent.starts_with("/proc"))
            && !read_only_directories.iter().any(|directory| directory.starts_with(parent))
        {
            rules.push((parent, access & AccessFs::from_file(HANDLED_ABI)));
        }
    }
    rules
}
