//! When a step with `every` or `watch` is due again.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, sleep_until, timeout};

use crate::events::StepLog;
use crate::plan::Step;

/// Changes come in bursts. A round starts once there is a lull, or after the longest wait for one.
const LULL: Duration = Duration::from_millis(50);
const LONGEST_BURST: Duration = Duration::from_millis(500);
/// The interval for paths that cannot be watched.
pub(super) const UNWATCHED_INTERVAL: Duration = Duration::from_secs(5);

/// How long a new file may stay open before it counts all the same. One that was linked in is never closed.
const UNCLOSED_PATIENCE: Duration = Duration::from_secs(10);

/// A write counts when the file is closed, so that half a file starts no round.
const CHANGES: WatchFlags = WatchFlags::CLOSE_WRITE
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::DELETE_SELF)
    .union(WatchFlags::MOVE_SELF);

pub struct Alarm {
    at: Option<Instant>,
    watcher: Option<Watcher>,
}

impl Alarm {
    pub fn set(step: &Step, log: &StepLog) -> Self {
        let mut every = step.every;
        let watcher = (!step.watch.is_empty()).then(|| Watcher::new(&step.watch)).transpose().unwrap_or_else(|cause| {
            log.warn(&format!("cannot watch its paths ({cause}), so it runs every 5s: raise the fs.inotify limits"));
            every = every.into_iter().chain([UNWATCHED_INTERVAL]).min();
            None
        });
        Self { at: every.map(|every| Instant::now() + every), watcher }
    }

    pub async fn rings(self) {
        match (self.at, self.watcher) {
            (Some(at), Some(watcher)) => drop(tokio::time::timeout_at(at, watcher.settled_change()).await),
            (Some(at), None) => sleep_until(at).await,
            (None, Some(watcher)) => watcher.settled_change().await,
            (None, None) => std::future::pending().await,
        }
    }
}

pub(super) struct Watcher {
    inotify: AsyncFd<OwnedFd>,
    watches: Watches,
}

#[derive(Default)]
struct Watches {
    /// For each watch, its path and the entries that matter; `None` for all.
    interest: HashMap<i32, (PathBuf, Option<Vec<OsString>>)>,
    /// New files that their writer has not closed.
    unclosed: HashSet<PathBuf>,
}

impl Watcher {
    pub fn new(paths: &[String]) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it lives.
        let inotify = unsafe { AsyncFd::register(inotify) }?;
        let mut watcher = Self { inotify, watches: Watches::default() };
        for path in paths.iter().map(Path::new) {
            // The path itself, or a directory on the way to it, may be made or swapped.
            for (parent, name) in path.ancestors().filter_map(|part| part.parent().zip(part.file_name())) {
                watcher.add(parent, Some(name.into()))?;
            }
            let mut pending: Vec<PathBuf> = vec![path.into()];
            while let Some(path) = pending.pop() {
                watcher.add(&path, None)?;
                for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
                    match entry.file_type()? {
                        kind if kind.is_dir() => pending.push(entry.path()),
                        kind if kind.is_symlink() => watcher.add(&entry.path(), None)?,
                        _ => {}
                    }
                }
            }
        }
        Ok(watcher)
    }

    fn add(&mut self, path: &Path, only: Option<OsString>) -> io::Result<()> {
        let watch = match inotify::add_watch(self.inotify.get_ref(), path, CHANGES) {
            // Its parent is watched for it.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP) => return Ok(()),
            watch => watch?,
        };
        match (&mut self.watches.interest.entry(watch).or_insert((path.into(), Some(Vec::new()))).1, only) {
            (Some(names), Some(name)) => names.push(name),
            (interest, _) => *interest = None,
        }
        Ok(())
    }

    pub async fn settled_change(mut self) {
        self.change().await;
        self.lull().await;
        let closed = async {
            while !self.watches.unclosed.is_empty() {
                self.change().await;
                self.lull().await;
            }
        };
        let _ = timeout(UNCLOSED_PATIENCE, closed).await;
    }

    async fn lull(&mut self) {
        let _ = timeout(LONGEST_BURST, async { while timeout(LULL, self.change()).await.is_ok() {} }).await;
    }

    /// An error counts as a change: the next round sets a new watch.
    async fn change(&mut self) {
        while let Ok(mut ready) = self.inotify.readable().await {
            match self.watches.drain(self.inotify.get_ref()) {
                Ok(false) => ready.clear_ready(),
                _ => return,
            }
        }
    }
}

impl Watches {
    /// True if any event matters.
    fn drain(&mut self, inotify: &OwnedFd) -> io::Result<bool> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let mut matters = false;
        loop {
            match events.next() {
                Err(Errno::AGAIN) => return Ok(matters),
                event => matters |= self.note(&event?),
            }
        }
    }

    fn note(&mut self, event: &inotify::Event<'_>) -> bool {
        let (Some((directory, names)), Some(name)) = (self.interest.get(&event.wd()), event.file_name()) else {
            return true;
        };
        let name = OsStr::from_bytes(name.to_bytes());
        if names.as_ref().is_some_and(|names| !names.iter().any(|wanted| wanted == name)) {
            return false;
        }
        let path = directory.join(name);
        let is_new_file = |found: fs::Metadata| found.is_file() && found.nlink() == 1;
        if event.events().contains(ReadFlags::CREATE) && path.symlink_metadata().is_ok_and(is_new_file) {
            self.unclosed.insert(path);
        } else if !event.events().contains(ReadFlags::ATTRIB) {
            self.unclosed.remove(&path);
        }
        true
    }
}
