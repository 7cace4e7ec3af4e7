//! Keeps a running sandbox's mounts current.
//!
//! A bind mount refers to an inode, so it keeps showing a file that the host has replaced by rename. The launcher
//! therefore stays outside the sandbox, polls the sources, and mounts each new version. Unlike inotify, polling also
//! detects changed symlinks and mounts, and has no per-user limit.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, PipeReader, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{AtFlags, FileType, Mode};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};

use super::bindings::{AccessMode, Binding, Bindings};
use super::namespaces::{self, MountNamespace};
use super::symlinks::AuthorizedSymlinks;
use super::{mounts, protect, root};
use crate::error::{IoContext, Result, optional};
use crate::machine::Confinement;

const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };
const TEMPORARY_NAME: &str = ".bootwright-mount";

/// A device number and an inode number.
type FileId = (u64, u64);

struct Source<'a> {
    path: &'a Path,
    binding: Binding,
    mounted: Option<FileId>,
    /// Whether it is remounted if it is a directory.
    is_replaceable_directory: bool,
    /// Present if `path` is a granted symlink, which the new target then replaces in the sandbox.
    symlinks: Option<AuthorizedSymlinks>,
}

impl Source<'_> {
    fn open_current(&self) -> io::Result<Option<OwnedFd>> {
        let Some(symlinks) = &self.symlinks else { return self.binding.open_source(self.path) };
        symlinks.resolve_target(self.path).map_or(Ok(None), |target| self.binding.open_source(&target))
    }
}

fn get_file_id(metadata: &fs::Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

fn list_sources<'a>(confinement: &'a Confinement, bindings: &'a Bindings) -> Vec<Source<'a>> {
    let mut sources = Vec::new();
    let mut add_source = |path: &'a Path, binding, is_replaceable_directory, symlinks| {
        let mounted = fs::metadata(path).ok().as_ref().map(get_file_id);
        sources.push(Source { path, binding, mounted, is_replaceable_directory, symlinks });
    };
    for (path, binding) in bindings.iter() {
        // A new mount would lack the mounts that protect these.
        if confinement.hidden.iter().chain(&confinement.protected).any(|other| Path::new(other).starts_with(path)) {
            continue;
        }
        // A daemon must not continue in another data directory, as it would after its disk is unmounted.
        add_source(path, binding, binding.mode != AccessMode::Write && !bindings.has_binding_below(path), None);
    }
    for exposed in confinement.exposed.iter().filter(|exposed| !exposed.writable && exposed.named != exposed.real) {
        let path = Path::new(&exposed.named);
        // Under another binding, or under a symlink such as /bin, the sandbox has no entry of its own for it.
        if bindings.get_mode(path).is_none()
            && !root::is_below_system_symlink(path)
            && let Some(symlinks) = AuthorizedSymlinks::record(path, exposed.real.as_ref())
        {
            add_source(path, Binding { mode: AccessMode::Read, is_granted: true }, false, Some(symlinks));
        }
    }
    sources
}

pub struct Refresher<'a> {
    confinement: &'a Confinement,
    bindings: &'a Bindings,
    host: MountNamespace,
    sources: Vec<Source<'a>>,
    /// The host's /proc/net/unix, if Landlock cannot deny connections to the sockets under a `read` grant.
    socket_table: Option<File>,
}

impl<'a> Refresher<'a> {
    /// Must be called in the host's mount and network namespaces.
    pub fn new(confinement: &'a Confinement, bindings: &'a Bindings, masks_sockets: bool) -> io::Result<Self> {
        let sources = list_sources(confinement, bindings);
        let needs_table = masks_sockets && !bindings.list_read_only_directory_grants().is_empty();
        let socket_table = needs_table.then(|| File::open("/proc/net/unix")).transpose()?;
        let host = MountNamespace::with_current_root(namespaces::open_mount_namespace()?)?;
        Ok(Self { confinement, bindings, host, sources, socket_table })
    }

    /// The secret files and sockets to mask. Must be called in the host's mount namespace.
    pub fn list_masked_files(&self) -> Result<Vec<PathBuf>> {
        let mut files: Vec<PathBuf> = self.confinement.masked.iter().map(Into::into).collect();
        if let Some(table) = &self.socket_table {
            let sockets = list_bound_sockets(table).cannot("read /proc/net/unix")?;
            files.extend(sockets.into_iter().filter(|path| self.bindings.get_mode(path) == Some(AccessMode::Read)));
        }
        Ok(files)
    }

    /// Returns when `child` has exited. It writes one byte to `ready` once the sandbox's root is complete.
    pub fn run(mut self, child: Pid, mut ready: PipeReader, sandbox_namespace: OwnedFd) -> Result<()> {
        if ready.read_exact(&mut [0]).is_err() {
            return Ok(());
        }
        let child = rustix::process::pidfd_open(child, PidfdFlags::empty()).cannot("open a pidfd")?;
        // `pivot_root` in the child has changed this process's root too.
        let sandbox = MountNamespace::with_current_root(sandbox_namespace).cannot("open the sandbox's root")?;
        loop {
            match poll(&mut [PollFd::new(&child, PollFlags::IN)], Some(&POLL_INTERVAL)) {
                Ok(0) | Err(Errno::INTR) => self.refresh_mounts(&sandbox)?,
                result => return result.map(drop).cannot("wait for the program"),
            }
        }
    }

    fn refresh_mounts(&mut self, sandbox: &MountNamespace) -> Result<()> {
        self.host.enter().cannot("enter the host's mount namespace")?;
        for source in &mut self.sources {
            let Ok(metadata) = fs::metadata(source.path) else { continue };
            let current = Some(get_file_id(&metadata));
            if current == source.mounted || metadata.is_dir() && !source.is_replaceable_directory {
                continue;
            }
            match optional(remount_source(source, &self.host, sandbox)) {
                // It was replaced again in the meantime. The next poll retries.
                Ok(None) => {}
                Ok(Some(())) => source.mounted = current,
                Err(cause) => {
                    let path = source.path.display();
                    let _ = writeln!(io::stderr(), "warning: cannot mount the new {path} in the sandbox: {cause}");
                    source.mounted = current;
                }
            }
            self.host.enter().cannot("enter the host's mount namespace")?;
        }
        let masked_files = self.list_masked_files()?;
        if !masked_files.is_empty() {
            sandbox.enter().cannot("enter the sandbox's mount namespace")?;
            protect::mask_files(&masked_files)?;
        }
        Ok(())
    }
}

/// Starts in the host's mount namespace, and may end in either.
fn remount_source(source: &Source<'_>, host: &MountNamespace, sandbox: &MountNamespace) -> io::Result<()> {
    let (Some(parent), Some(name)) = (source.path.parent(), source.path.file_name()) else { return Ok(()) };
    let Some(file) = source.open_current()? else { return Ok(()) };
    let tree = mounts::clone_tree(file, source.binding.get_permit())?;
    sandbox.enter()?;
    let directory = root::open_without_symlinks(parent)?;
    if rustix::fs::fstat(&directory)?.st_dev != fs::metadata("/")?.dev() {
        // The mount point was the replaced file itself, so the kernel has already detached the old mount.
        return mounts::attach_to_descriptor(&tree, root::open_without_symlinks(source.path)?);
    }
    // Unmounting first would expose an empty mount point. A rename swaps the mounts atomically, but the kernel
    // renames a mount point only for a process in another mount namespace.
    let writable = mounts::clone_writable(directory)?;
    create_mount_point(&writable, &tree)?;
    mounts::attach_to_descriptor(&tree, root::open_without_symlinks(&parent.join(TEMPORARY_NAME))?)?;
    host.enter()?;
    rustix::fs::renameat(&writable, TEMPORARY_NAME, &writable, name).map_err(|cause| {
        for flags in [AtFlags::empty(), AtFlags::REMOVEDIR] {
            let _ = rustix::fs::unlinkat(&writable, TEMPORARY_NAME, flags);
        }
        cause.into()
    })
}

fn create_mount_point(directory: &OwnedFd, tree: &OwnedFd) -> rustix::io::Result<()> {
    match FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode) {
        FileType::Directory => rustix::fs::mkdirat(directory, TEMPORARY_NAME, Mode::empty()),
        _ => rustix::fs::mknodat(directory, TEMPORARY_NAME, FileType::RegularFile, Mode::empty(), 0),
    }
}

/// The real paths of the pathname sockets in /proc/net/unix.
fn list_bound_sockets(mut table: &File) -> io::Result<Vec<PathBuf>> {
    let mut bytes = Vec::new();
    table.rewind()?;
    table.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let bound_paths: BTreeSet<&str> = text.lines().filter_map(|line| line.get(line.find(" /")? + 1..)).collect();
    Ok(bound_paths.into_iter().filter_map(|path| fs::canonicalize(path).ok()).collect())
}
