//! Holds a program to its step's grants.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use rustix::process::{Signal, getegid, geteuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::bindings::Bindings;
use super::file_access::{self, LandlockVersion};
use super::refresh::Refresher;
use super::root::{self, NewRoot};
use super::{apparmor, launch, namespaces, protect, seccomp};
use crate::error::{IoContext, Result};
use crate::machine::{Confinement, Exposed, Identity};
use crate::paths;

const LEFT_TO_THE_PROGRAM: [Signal; 3] = [Signal::TERM, Signal::INT, Signal::HUP];

/// Returns in the process that is to become the program. Two stay behind: the launcher, and the
/// first process of the new PID namespace, whose end kills all that the program left.
pub fn enter(confinement: &Confinement, user: Option<&Identity>) -> Result<()> {
    let add_remedy = apparmor::prepare_remedy();
    let landlock = LandlockVersion::query();
    let bindings = Bindings::list(confinement).cannot("list /")?;
    enter_root(confinement, &bindings, landlock).map_err(add_remedy)?;
    drop_privileges(user)?;
    namespaces::die_with_parent().cannot("follow the launcher")?;
    if !landlock.denies_reparenting() {
        file_access::restrict_with_landlock(&bindings)?;
    }
    seccomp::forbid_setuid_files().cannot("filter system calls")?;
    namespaces::continue_in_child(&LEFT_TO_THE_PROGRAM).cannot("fork")
}

/// Returns in the first process of the new PID namespace. The launcher refreshes the mounts until that exits.
fn enter_root(confinement: &Confinement, bindings: &Bindings, landlock: LandlockVersion) -> Result<()> {
    let own = (geteuid().as_raw(), getegid().as_raw());
    if own.0 != 0 {
        namespaces::unshare_user().cannot("make namespaces")?;
        namespaces::map_one("self", own, own).cannot("map the user")?;
    }
    let refresher = Refresher::new(confinement, bindings, !landlock.restricts_socket_paths());
    let refresher = refresher.cannot("open the host's namespaces")?;
    let masked_files = refresher.list_masked_files()?;
    namespaces::unshare(false, !confinement.network).cannot("make namespaces")?;
    let sandbox_namespace = namespaces::open_mount_namespace().cannot("open the sandbox's mount namespace")?;
    let (ready_reader, mut ready_writer) = io::pipe().cannot("create a pipe")?;
    if let Some(child) = namespaces::fork().cannot("fork")? {
        drop(ready_writer);
        namespaces::ignore_signals(&LEFT_TO_THE_PROGRAM);
        if let Err(error) = refresher.run(child, ready_reader, sandbox_namespace) {
            // The program continues even if the warning cannot be written.
            let _ = writeln!(io::stderr(), "warning: the sandbox's mounts are no longer updated: {}", error.message);
        }
        namespaces::wait_and_exit(child, &[]);
    }
    // Its descriptors lead to the host's root.
    drop(refresher);
    build_root(confinement, bindings)?;
    protect::protect_paths(confinement, bindings)?;
    protect::mask_files(&masked_files)?;
    if landlock.denies_reparenting() {
        file_access::restrict_with_mounts(bindings)?;
    }
    ready_writer.write_all(&[0]).cannot("notify the launcher")
}

fn build_root(confinement: &Confinement, bindings: &Bindings) -> Result<()> {
    let mut root = NewRoot::begin()?;
    for (path, binding) in bindings.iter() {
        if let Some(source) = binding.open_source(path).cannot(format_args!("open {}", path.display()))? {
            root.show_at(source, path, binding.get_permit())?;
        }
    }
    root.stage()?;
    for exposed in confinement.exposed.iter().filter(|exposed| exposed.named != exposed.real) {
        alias(exposed, confinement).cannot(format_args!("link {}", exposed.named))?;
    }
    root.enter()
}

/// Makes the name that a grant has lead to its real path, unless the links that do so are shown anyway.
fn alias(exposed: &Exposed, confinement: &Confinement) -> io::Result<()> {
    let named = Path::new(&exposed.named);
    let link = root::staged(named);
    let shown = confinement.exposed.iter().any(|other| paths::within(&exposed.named, &other.real))
        || root::system_directories().chain(root::public_etc()).any(|path| named.starts_with(path))
        || link.ancestors().any(Path::is_symlink);
    if shown || link.exists() {
        return Ok(());
    }
    link.parent().map_or(Ok(()), fs::create_dir_all)?;
    std::os::unix::fs::symlink(&exposed.real, link)
}

/// Leaves one capability, binding low ports, and no way to gain another.
fn drop_privileges(user: Option<&Identity>) -> Result<()> {
    let kept = CapabilitySet::NET_BIND_SERVICE;
    // By number, since the kernel may know capabilities that we do not. It refuses the first past its last.
    for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(|other| *other != kept) {
        match thread::remove_capability_from_bounding_set(capability) {
            Err(rustix::io::Errno::INVAL) => break,
            result => result.cannot("drop capabilities")?,
        }
    }
    thread::set_keep_capabilities(true).cannot("keep a capability")?;
    user.map_or(Ok(()), launch::assume)?;
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })
        .and_then(|()| thread::configure_capability_in_ambient_set(kept, true))
        .and_then(|()| thread::set_no_new_privs(true))
        .cannot("drop capabilities")
}
