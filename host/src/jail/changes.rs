//! What a run changed in the throwaway machine.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;
use serde::Serialize;

/// A directory of the stage that takes the writes to one part of the machine.
pub struct Layer {
    pub directory: PathBuf,
    pub at: PathBuf,
    /// What lies under an overlay.
    pub original: Option<OwnedFd>,
}

#[derive(Serialize)]
pub struct Change {
    pub path: String,
    /// `added`, `changed` or `removed`.
    pub change: &'static str,
}

#[derive(PartialEq)]
struct Entry {
    /// Mode, owner and group, then for all but a directory its inode, size and time.
    stamp: [u64; 6],
    /// The mode, owner and group of what lies under it.
    original: Option<[u64; 3]>,
    /// An overlay's note that the original was removed.
    whiteout: bool,
    directory: bool,
}

pub struct Snapshot(BTreeMap<PathBuf, Entry>);

impl Snapshot {
    /// Services are still at work, so what vanishes on the way is passed over.
    pub fn take(stage: &Path, layers: &[Layer]) -> Self {
        let mut entries = BTreeMap::new();
        for layer in layers {
            let mut pending = vec![PathBuf::new()];
            while let Some(directory) = pending.pop() {
                for entry in fs::read_dir(stage.join(&layer.directory).join(&directory)).into_iter().flatten().flatten()
                {
                    let Ok(found) = entry.metadata() else { continue };
                    let path = directory.join(entry.file_name());
                    let stat_in = |original| rustix::fs::statat(original, &path, AtFlags::SYMLINK_NOFOLLOW).ok();
                    entries.insert(layer.at.join(&path), Entry::of(&found, layer.original.as_ref().and_then(stat_in)));
                    pending.extend(found.is_dir().then_some(path));
                }
            }
        }
        Self(entries)
    }

    pub fn since(&self, before: &Self) -> Vec<Change> {
        let now = self.0.iter().filter_map(|(path, entry)| match before.0.get(path) {
            Some(old) if old == entry => None,
            _ if entry.whiteout => Some((path, "removed")),
            // An overlay copies up each directory on the way to a change.
            None if entry.directory && entry.original.is_some_and(|original| entry.stamp.starts_with(&original)) => {
                None
            }
            None if entry.original.is_none() => Some((path, "added")),
            _ => Some((path, "changed")),
        });
        let gone = before.0.keys().filter(|path| !self.0.contains_key(*path)).map(|path| (path, "removed"));
        let sorted: BTreeMap<_, _> = now.chain(gone).collect();
        sorted.into_iter().map(|(path, change)| Change { path: path.to_string_lossy().into(), change }).collect()
    }
}

impl Entry {
    fn of(found: &fs::Metadata, original: Option<rustix::fs::Stat>) -> Self {
        let time = (found.mtime() as u64).wrapping_mul(1_000_000_000).wrapping_add(found.mtime_nsec() as u64);
        let [inode, size, time] = if found.is_dir() { [0; 3] } else { [found.ino(), found.size(), time] };
        Self {
            stamp: [found.mode().into(), found.uid().into(), found.gid().into(), inode, size, time],
            original: original.map(|stat| [stat.st_mode, stat.st_uid, stat.st_gid].map(u64::from)),
            whiteout: found.file_type().is_char_device(),
            directory: found.is_dir(),
        }
    }
}
