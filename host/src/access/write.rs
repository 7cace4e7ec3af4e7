//! Writing files: atomically, durably, and only if they differ.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Cursor, Read, Seek};
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};

use super::Access;
use super::resolve::{Follow, Place, locate};
use super::write_conflicts::Claim;
use crate::error::{Error, IoContext, Result};
use crate::events::Level;
use crate::grants::Use;
use crate::machine::{Directory, File, FileKind, Owner, Staged, Stat, metadata};
use crate::paths;
use crate::wit::fs::{Attributes, Content, NewFile};

/// From this many files, one sync of their filesystem is cheaper than one for each.
pub(super) const SYNC_TOGETHER_FROM: usize = 16;
/// More changes than this are logged as a count.
const LISTED_CHANGES: usize = 10;
/// How much of a file is searched for secrets when it is copied, and compared with what other steps write to its path.
const PREFIX_BYTES: u64 = 256 << 10;

/// Checked attributes. What is `None` is kept.
#[derive(Clone, Copy, Default)]
pub(super) struct Wanted {
    pub mode: Option<u32>,
    pub owner: Option<Owner>,
}

impl Wanted {
    pub fn is_met_by(self, stat: &Stat) -> bool {
        self.mode.is_none_or(|mode| metadata::with_directory_setgid(mode, stat) == stat.mode)
            && self.owner.is_none_or(|owner| owner == stat.owner)
    }

    pub fn apply(self, file: &dyn File) -> io::Result<()> {
        metadata::set_mode_and_owner(file, self.mode, self.owner)
    }

    /// Fills the gaps for a file that replaces `old`. Setuid and setgid are never carried over.
    pub fn replacing(self, old: Option<Stat>, default_mode: u32) -> Self {
        let old = old.filter(|old| old.kind == FileKind::File);
        let mode = self.mode.or(old.map(|old| old.mode & 0o777)).unwrap_or(default_mode);
        Self { mode: Some(mode), owner: self.owner.or(old.map(|old| old.owner)) }
    }
}

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

struct OpenContent<'a> {
    source: Box<dyn Source + 'a>,
    size: u64,
    /// The mode that the content calls for: that of a copy's source, or 0600 for a secret.
    mode: Option<u32>,
}

/// A file that has been judged.
struct Job<'a> {
    path: &'a str,
    place: Place,
    source: Box<dyn Source + 'a>,
    size: u64,
    /// The attributes that the step passed.
    given: Wanted,
    wanted: Wanted,
    same_content: bool,
    /// Its content is a secret, or that of a file that other users cannot read.
    private_source: bool,
}

impl Access {
    pub(super) fn wanted(&self, attributes: &Attributes) -> Result<Wanted> {
        if let Some(mode) = attributes.mode.filter(|mode| mode & !0o1777 != 0) {
            return Err(Error::denied(format!("denied: mode {mode:04o}. No grant permits setuid or setgid bits")));
        }
        let owner = attributes.owner.as_deref().map(|owner| self.account(owner)).transpose()?;
        Ok(Wanted { mode: attributes.mode, owner: owner.map(|account| account.owner) })
    }

    /// Judges a path that a file is to be put at, and gives what is there now.
    pub(super) fn reach_for_file(&self, path: &str) -> Result<(Place, Option<Stat>)> {
        self.replaceable(path, self.reach(path, Use::Write, Follow::Parents)?)
    }

    /// As [`Self::reach_for_file`], walking to each directory of a batch only once.
    fn reach_in_batch<'a>(&self, path: &'a str, walked: &mut HashMap<&'a str, Place>) -> Result<(Place, Option<Stat>)> {
        let (directory, name) = paths::split(path);
        let place = match walked.get(directory).filter(|_| paths::normal(path).is_ok_and(|normal| normal == path)) {
            Some(neighbour) => {
                let place = neighbour.beside(name);
                self.judge(path, &place, Use::Write).map(|()| place)?
            }
            None => {
                let place = self.reach(path, Use::Write, Follow::Parents)?;
                walked.extend((place.name == name && name != ".").then(|| (directory, place.again())));
                place
            }
        };
        self.replaceable(path, place)
    }

    fn replaceable(&self, path: &str, place: Place) -> Result<(Place, Option<Stat>)> {
        match self.stat_removing_placeholder(&place).cannot(format_args!("write {path}"))? {
            Some(Stat { kind: FileKind::Directory, .. }) => {
                Err(Error::failed(format!("cannot write {path}: it is a directory, and is left alone")))
            }
            Some(Stat { kind: FileKind::Other, .. }) => Err(Error::failed(format!(
                "cannot write {path}: it is a device, a pipe or a socket, and is left alone"
            ))),
            old => Ok((place, old)),
        }
    }

    pub fn write(&self, files: &[NewFile]) -> Result<bool> {
        // Everything is validated first, so that a refusal changes nothing.
        let batches = split_by_descriptor_limit(files);
        let (mut jobs, mut claims) = (Vec::new(), BTreeMap::new());
        for batch in &batches {
            jobs.clear();
            jobs = self.prepare_batch(batch)?;
            for job in &mut jobs {
                let prefix = read_prefix(&mut job.source).cannot(format_args!("read the content of {}", job.path))?;
                let claim = Claim::new(FileKind::File, (job.size, prefix), job.given);
                if claims.insert(job.place.path.clone(), claim).is_some() {
                    return Err(Error::invalid(format!("{} is written twice: keep one", job.place.path)));
                }
            }
        }
        for path in claims.keys() {
            if let Some(file) = paths::ancestors(path).skip(1).find(|above| claims.contains_key(*above)) {
                return Err(Error::invalid(format!("{path} lies under the file {file}: keep one")));
            }
        }
        self.shared().write_claims.claim_paths(&self.log().step, claims)?;
        if batches.len() == 1 {
            return self.write_batch(jobs);
        }
        drop(jobs);
        batches.iter().try_fold(false, |changed, batch| Ok(self.write_batch(self.prepare_batch(batch)?)? | changed))
    }

    fn prepare_batch<'a>(&self, files: &'a [NewFile]) -> Result<Vec<Job<'a>>> {
        let mut walked = HashMap::new();
        files.iter().map(|file| self.prepare(file, &mut walked)).collect()
    }

    fn write_batch(&self, jobs: Vec<Job<'_>>) -> Result<bool> {
        let (same, mut different): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| job.same_content);
        if self.is_dry_run() {
            different.iter_mut().for_each(|job| self.preview(job));
        } else {
            same.iter().for_each(|job| self.clear_leftover(&job.place));
            self.replace_all(&mut different)?;
            self.report_written(&different);
        }
        same.iter().try_fold(!different.is_empty(), |changed, job| {
            Ok(self.adjust(job.path, &job.place, job.wanted)? | changed)
        })
    }

    fn report_written(&self, jobs: &[Job<'_>]) {
        let level = if jobs.len() > LISTED_CHANGES { Level::Debug } else { Level::Info };
        jobs.iter().for_each(|job| self.log().changed_at(level, &format!("wrote {}", job.path)));
        if level == Level::Debug {
            self.log().log_effect(Level::Info, &format!("wrote {} files", jobs.len()));
        }
    }

    fn preview(&self, job: &mut Job<'_>) {
        let mode = job.wanted.mode.unwrap_or_default();
        let shown_mode = if job.source.rewind().is_ok() && !job.private_source { mode } else { 0 };
        let difference = self.difference(&job.place, &mut job.source, shown_mode);
        self.withholds_at(&job.place, format_args!("write {} ({mode:04o}){difference}", job.path));
    }

    fn prepare<'a>(&self, file: &'a NewFile, walked: &mut HashMap<&'a str, Place>) -> Result<Job<'a>> {
        let path = &file.path;
        let (place, old) = self.reach_in_batch(path, walked)?;
        let given = self.wanted(&file.attributes)?;
        let OpenContent { mut source, size, mode } = self.open_content(&file.content, given)?;
        let same_content = old.is_some_and(|old| old.kind == FileKind::File && old.size == size)
            && place
                .open()
                .and_then(|mut old| same_bytes(&mut old, &mut source))
                .cannot(format_args!("read {path}"))?;
        let private_source = mode.is_some_and(|mode| mode & 0o004 == 0);
        let private = private_source && given.mode.is_none();
        let mut wanted = match old {
            _ if same_content && !private => given,
            Some(Stat { kind: FileKind::File, .. }) => given.replacing(old, 0),
            Some(_) => given.replacing(self.stat_private_link_target(&place), place.get_new_file_mode(mode)),
            None => given.replacing(None, place.get_new_file_mode(mode)),
        };
        if private {
            wanted.mode = wanted.mode.map(|mode| mode & !0o007);
        }
        Ok(Job { path, place, source, size, given, wanted, same_content, private_source })
    }

    fn open_content<'a>(&self, content: &'a Content, given: Wanted) -> Result<OpenContent<'a>> {
        let secrets = &self.log().secrets;
        match content {
            Content::Bytes(bytes) => {
                let mode = (given.mode.is_none() && secrets.is_private(bytes)).then_some(0o600);
                Ok(OpenContent { source: Box::new(Cursor::new(bytes)), size: bytes.len() as u64, mode })
            }
            Content::CopyOf(from) => {
                let action = format!("read {from}");
                let mut file = self.reach(from, Use::Read, Follow::All)?.open().cannot(&action)?;
                let stat = file.stat().cannot(&action)?;
                if stat.kind != FileKind::File {
                    return Err(Error::failed(format!("cannot copy {from}: it is a directory. List its files")));
                }
                let mut mode = metadata::get_mode_without_acl(&*file).cannot(&action)?;
                // A secret's file may be world-readable itself and protected by its directory.
                if given.mode.is_none()
                    && mode & 0o004 != 0
                    && secrets.has_patterns()
                    && secrets.is_private(&read_prefix(&mut file).cannot(&action)?)
                {
                    mode &= 0o700;
                }
                Ok(OpenContent { source: Box::new(file), size: stat.size, mode: Some(mode) })
            }
        }
    }

    /// A file that replaces a link to a private file takes that file's mode and owner, so no user gains access.
    fn stat_private_link_target(&self, link: &Place) -> Option<Stat> {
        let target = locate(self.machine(), &link.path, Follow::All).and_then(|place| place.open()).ok()?;
        let mode = metadata::get_mode_without_acl(&*target).ok().filter(|mode| mode & 0o004 == 0)?;
        Some(Stat { mode, ..target.stat().ok()? })
    }

    fn replace_all(&self, jobs: &mut [Job<'_>]) -> Result<()> {
        let (together, writer) = (jobs.len() >= SYNC_TOGETHER_FROM, self.writer());
        let mut staged = Vec::with_capacity(jobs.len());
        let mut parents = BTreeMap::<String, Arc<dyn Directory>>::new();
        for job in jobs.iter_mut() {
            let mut stage = || -> io::Result<Staged> {
                let directory = match parents.entry(paths::split(&job.place.path).0.to_owned()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        self.make_parents(&mut job.place, job.given.owner)?;
                        new.insert(job.place.directory.clone())
                    }
                };
                let (staged, mut file) = Staged::file(directory.clone(), &job.place.name, &writer)?;
                job.source.rewind()?;
                io::copy(&mut job.source, &mut file)?;
                job.wanted.apply(&*file)?;
                if !together {
                    file.sync()?;
                }
                Ok(staged)
            };
            staged.push(stage().cannot(format_args!("write {}", job.path))?);
        }
        if together {
            sync_filesystems(&parents)?;
        }
        for (staged, job) in staged.into_iter().zip(&*jobs) {
            staged.commit().cannot(format_args!("write {}", job.path))?;
        }
        sync_directories(&parents)
    }
}

impl Place {
    /// Returns the mode of a new file whose content calls for `content_mode`. A default ACL takes the umask's role.
    pub(super) fn get_new_file_mode(&self, content_mode: Option<u32>) -> u32 {
        match metadata::get_default_acl_mode(&*self.directory) {
            Some(acl_mode) => content_mode.unwrap_or(0o666) & acl_mode,
            None => content_mode.unwrap_or(0o644),
        }
    }
}

/// A batch keeps its directories and the sources of its copies open, so it is split before it exhausts the descriptors.
fn split_by_descriptor_limit(files: &[NewFile]) -> Vec<&[NewFile]> {
    let max_count = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize / 4);
    let (mut batches, mut start) = (Vec::new(), 0);
    let (mut directories, mut copy_count) = (HashSet::new(), 0);
    for (index, file) in files.iter().enumerate() {
        if directories.len() + copy_count >= max_count {
            batches.push(&files[start..index]);
            (start, directories, copy_count) = (index, HashSet::new(), 0);
        }
        directories.insert(paths::split(&file.path).0);
        copy_count += usize::from(matches!(file.content, Content::CopyOf(_)));
    }
    batches.push(&files[start..]);
    batches
}

/// Leaves `source` at its start.
fn read_prefix(source: &mut dyn Source) -> io::Result<Vec<u8>> {
    let mut prefix = Vec::new();
    source.rewind()?;
    Read::take(&mut *source, PREFIX_BYTES).read_to_end(&mut prefix)?;
    source.rewind()?;
    Ok(prefix)
}

pub(super) fn sync_directories(directories: &BTreeMap<String, Arc<dyn Directory>>) -> Result<()> {
    if directories.len() >= SYNC_TOGETHER_FROM {
        return sync_filesystems(directories);
    }
    directories.iter().try_for_each(|(path, directory)| directory.sync().cannot(format_args!("sync {path}")))
}

fn sync_filesystems(directories: &BTreeMap<String, Arc<dyn Directory>>) -> Result<()> {
    let mut synced = HashSet::new();
    directories.iter().try_for_each(|(path, directory)| {
        let sync = |stat: Stat| if synced.insert(stat.device) { directory.sync_filesystem() } else { Ok(()) };
        directory.stat(".").and_then(sync).cannot(format_args!("sync {path}"))
    })
}

/// Compares two streams of one length.
pub(super) fn same_bytes(one: &mut dyn Read, other: &mut dyn Read) -> io::Result<bool> {
    let (mut left, mut right) = ([0; 16 << 10], [0; 16 << 10]);
    loop {
        let count = one.read(&mut left)?;
        if count == 0 {
            return Ok(true);
        }
        other.read_exact(&mut right[..count])?;
        if left[..count] != right[..count] {
            return Ok(false);
        }
    }
}
