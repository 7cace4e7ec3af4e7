//! Which parts of an extracted tree belong to the step, and which existed before it.

use std::collections::{BTreeSet, HashSet};
use std::io;

use serde::{Deserialize, Serialize};

use super::Target;
use super::cursor::Cursor;
use super::record::{Previous, Record, Stamp, standing};
use crate::access::Access;
use crate::machine::FileKind;
use crate::paths;

/// A path made only of these names, such as `/opt` or `/usr/local/bin`, is shared even while it is empty.
const SYSTEM_DIRECTORY_NAMES: [&str; 28] = [
    "bin", "boot", "cache", "etc", "games", "home", "include", "lib", "lib64", "libexec", "local", "log", "mail",
    "man", "media", "mnt", "opt", "root", "run", "sbin", "share", "spool", "src", "srv", "system", "tmp", "usr", "var",
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Ownership {
    /// The destination is the step's own directory, and so gets its `owner`.
    pub owns_root: bool,
    /// The user that the step last gave its directories to. Those that still have it follow a new `owner`.
    pub directory_uid: u32,
    /// Files and links that existed before an archive named them. They are never removed.
    pub adopted_paths: BTreeSet<String>,
}

fn is_system_directory(path: &str) -> bool {
    paths::components(path).all(|name| SYSTEM_DIRECTORY_NAMES.contains(&name))
}

impl Access {
    /// For a first extraction. The destination is the step's own if it is missing, or holds only what `is_entry`.
    pub(super) fn determine_ownership(
        &self,
        target: &Target,
        is_entry: impl Fn(&str) -> bool,
    ) -> io::Result<Ownership> {
        let (root, user) = (&target.place.path, self.machine().facts.user);
        let (mut cursor, owner) = (Cursor::new(self.machine()), target.wanted.owner.unwrap_or(user));
        let is_unrelated = |(name, _): &(String, FileKind)| {
            name != "lost+found" && !name.starts_with(".bootwright-") && !is_entry(&paths::join(root, name))
        };
        let owns_root = match cursor.stat(root)? {
            _ if is_system_directory(root) => false,
            None => true,
            Some(stat) if stat.mode & 0o002 != 0 || ![user.uid, owner.uid].contains(&stat.owner.uid) => false,
            Some(_) => cursor.list(root).is_ok_and(|entries| !entries.iter().any(is_unrelated)),
        };
        Ok(Ownership { owns_root, directory_uid: owner.uid, adopted_paths: BTreeSet::new() })
    }

    /// For a record of 0.1.0, which has none. That version gave the destination to `owner` in every case.
    pub(super) fn infer_ownership(&self, target: &Target, record: &Record) -> io::Result<Ownership> {
        let entry_paths: HashSet<&str> = record.entries.iter().map(|(path, _)| path.as_str()).collect();
        let mut ownership = self.determine_ownership(target, |path| entry_paths.contains(path))?;
        if let Some(root) = target.place.stat()? {
            ownership.directory_uid = root.owner.uid;
            ownership.owns_root |= target.wanted.owner == Some(root.owner) && !is_system_directory(&target.place.path);
        }
        let made_directories = record.get_made_directories();
        for (path, stamp) in &record.entries {
            if !stamp.is_directory() && !made_directories.contains(paths::split(path).0) {
                ownership.adopted_paths.insert(path.clone());
            }
        }
        Ok(ownership)
    }

    /// The entries of the installed version that an upgrade may remove: those that the step created, that are
    /// unmodified, and that no other download has installed too. A directory must hold nothing else.
    pub(super) fn find_removable_paths(&self, target: &Target, previous: &Previous) -> BTreeSet<String> {
        let mut removable = BTreeSet::new();
        let (Some(record), Some(ownership)) = (&previous.record, &previous.ownership) else { return removable };
        let mut cursor = Cursor::new(self.machine());
        // Children come before their parents.
        for (path, stamp) in record.entries.iter().rev() {
            let is_own = match stamp {
                Stamp::Directory => false,
                Stamp::MadeDirectory => cursor
                    .list(path)
                    .is_ok_and(|entries| entries.iter().all(|(name, _)| removable.contains(&paths::join(path, name)))),
                Stamp::File(_) | Stamp::Link(_) => !ownership.adopted_paths.contains(path),
            };
            if is_own
                && *path != target.place.path
                && matches!(standing(&mut cursor, path, stamp), Ok(Some(_)))
                && !self.shared().downloads.has_path(path)
                && self.check_archive_entry(path, false).is_ok()
            {
                removable.insert(path.clone());
            }
        }
        removable
    }
}
