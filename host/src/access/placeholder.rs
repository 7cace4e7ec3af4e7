//! Directories that are created only so that a missing `write` path can be mounted for a confined program.
//!
//! A grant does not say whether its path is a file or a directory, so a placeholder gives way to a file until it is
//! used. It is identified by its modification time, which the first new entry changes, so no record is needed.

use std::io;

use super::Access;
use super::resolve::Place;
use crate::machine::{FileKind, Stat};

/// In nanoseconds since 1970. An even number of seconds, which every Linux filesystem stores exactly.
const PLACEHOLDER_MODIFIED: u64 = 333_333_332_000_000_000;

pub(super) fn is_placeholder(stat: &Stat) -> bool {
    stat.kind == FileKind::Directory && stat.modified == PLACEHOLDER_MODIFIED
}

pub(super) fn mark_placeholder(directory: &Place) {
    // Some filesystems, such as that of cgroups, may refuse. The directory then is an ordinary one.
    let _ = directory.open().and_then(|opened| opened.set_modified(PLACEHOLDER_MODIFIED));
}

impl Access {
    /// As [`Place::stat`], but an external plugin does not see a placeholder, which it never asked for.
    pub(super) fn stat_ignoring_placeholder(&self, path: &Place) -> io::Result<Option<Stat>> {
        Ok(path.stat()?.filter(|stat| self.external.get().is_none() || !is_placeholder(stat)))
    }

    /// Replaces the error from reading a hidden placeholder as a file with that for a missing file.
    pub(super) fn hide_placeholder_error(&self, path: &Place, cause: io::Error) -> io::Error {
        match (cause.kind(), self.stat_ignoring_placeholder(path)) {
            (io::ErrorKind::IsADirectory, Ok(None)) => rustix::io::Errno::NOENT.into(),
            _ => cause,
        }
    }

    /// As [`Place::stat`], after removing a placeholder so that a file or a symlink can be created at `path`.
    pub(super) fn stat_removing_placeholder(&self, path: &Place) -> io::Result<Option<Stat>> {
        match path.stat()? {
            Some(stat) if is_placeholder(&stat) && self.is_dry_run() => Ok(None),
            Some(stat) if is_placeholder(&stat) => path.directory.remove_directory(&path.name).map(|()| None),
            stat => Ok(stat),
        }
    }

    /// Turns a placeholder into an ordinary directory.
    pub(super) fn keep_placeholder(&self, path: &Place) -> io::Result<()> {
        if self.is_dry_run() || !path.stat()?.is_some_and(|stat| is_placeholder(&stat)) {
            return Ok(());
        }
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        path.open()?.set_modified(now.as_nanos() as u64)
    }
}
