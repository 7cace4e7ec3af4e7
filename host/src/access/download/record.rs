//! Tells whether what is at the destination is correct, without a request.
//!
//! A file with a hash of its own is hashed. For anything else the step keeps a record of what it
//! put there, and a `stat` of each entry shows whether that still stands.

use std::collections::{HashMap, HashSet};
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Target;
use super::archive::SETUID_BITS;
use super::capabilities::has_capabilities;
use super::cursor::Cursor;
use super::edits::{ContentChange, Edits};
use super::ownership::Ownership;
use crate::access::Access;
use crate::access::resolve::Follow;
use crate::access::write::Wanted;
use crate::digest::{self, fingerprint};
use crate::error::{IoContext, Result};
use crate::grants::Use;
use crate::machine::{FileKind, Owner, Stat};
use crate::paths;
use crate::wit::http::Unpack;

/// A source's own name for what it sent: an ETag, or a file's identity.
#[derive(Clone, Serialize, Deserialize)]
pub struct Version {
    /// A fingerprint, as a URL may be signed.
    pub source: String,
    pub tag: String,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    recipe: String,
    /// Only where there is no hash.
    version: Option<Version>,
    /// Each entry's real path, parents first.
    pub entries: Vec<(String, Stamp)>,
    /// Only of an extracted tree, and absent in a record of 0.1.0.
    ownership: Option<Ownership>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Stamp {
    /// One that was there before, and keeps its owner.
    Directory,
    MadeDirectory,
    Link(String),
    File(FileStamp),
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct FileStamp {
    pub inode: u64,
    pub size: u64,
    pub modified: u64,
    pub mode: u32,
    /// Of the source's content. It shows whether a new version changes a file that a step has edited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crc: Option<u32>,
    /// The uid and gid from the archive, if they are preserved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<(u32, u32)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Vec<u8>>,
}

impl FileStamp {
    pub fn new(stat: &Stat, crc: Option<u32>) -> Self {
        let Stat { inode, size, modified, mode, .. } = *stat;
        Self { inode, size, modified, mode, crc, owner: None, capabilities: None }
    }
}

impl Stamp {
    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory | Self::MadeDirectory)
    }

    pub fn has_content(&self, crc: u32, size: u64) -> bool {
        matches!(self, Self::File(stamp) if stamp.crc == Some(crc) && stamp.size == size)
    }
}

impl Record {
    pub fn get_made_directories(&self) -> HashSet<&str> {
        self.entries.iter().filter(|(_, stamp)| *stamp == Stamp::MadeDirectory).map(|(path, _)| &**path).collect()
    }
}

/// What earlier runs of the step recorded of this destination.
pub struct Previous {
    pub record: Option<Record>,
    pub ownership: Option<Ownership>,
    pub edits: Edits,
}

impl Previous {
    pub fn index_stamps(&self) -> HashMap<&str, &Stamp> {
        self.record.iter().flat_map(|record| &record.entries).map(|(path, stamp)| (path.as_str(), stamp)).collect()
    }

    /// Whether the edits were made to the very bytes that `target` names.
    pub fn has_same_source(&self, target: &Target) -> bool {
        target.recipe.checksum.is_some() && self.edits.recipe == target.recipe_name()
    }
}

pub enum Found {
    Correct(Drifted),
    /// As a run left it, with no hash to say whether the source has changed since.
    AsLeft(Version, Drifted),
    Nothing,
}

/// Unpacked entries whose content stands and whose mode or owner does not.
pub type Drifted = Vec<(String, Wanted)>;

impl Target {
    fn record_name(&self) -> String {
        format!("host-download-{}", fingerprint(&[&self.place.path]))
    }

    pub(super) fn get_edits_record_name(&self) -> String {
        format!("{}-edits", self.record_name())
    }

    /// All that decides what is made.
    pub(super) fn recipe_name(&self) -> String {
        let checksum = self.recipe.checksum.as_ref().map(ToString::to_string).unwrap_or_default();
        let preserve = self.recipe.preserve;
        let unpack = match self.recipe.unpack {
            Unpack::None => "none".into(),
            Unpack::Decompress => "decompress".into(),
            Unpack::Extract(strip) if preserve.is_empty() => format!("extract {strip}"),
            Unpack::Extract(strip) => {
                format!("extract {strip} {} {} {}", preserve.owners, preserve.setuid, preserve.capabilities)
            }
        };
        fingerprint(&[&checksum, &unpack, &self.recipe.hash_decompressed.to_string()])
    }

    fn needs_record(&self) -> bool {
        self.recipe.checksum.is_none() || !self.recipe.hashes_result()
    }

    fn extracts(&self) -> bool {
        matches!(self.recipe.unpack, Unpack::Extract(_))
    }

    /// For the destination itself. A shared directory keeps its owner.
    pub(super) fn get_root_attributes(&self, ownership: Option<&Ownership>, edits: &Edits) -> Wanted {
        let owner = self.wanted.owner.filter(|_| ownership.is_none_or(|ownership| ownership.owns_root));
        edits.mask_attributes(&self.place.path, Wanted { owner, ..self.wanted })
    }
}

impl Access {
    /// One that cannot be parsed costs a download, and nothing else.
    fn read_record<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.records().read(name)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub(super) fn load_previous(&self, target: &Target) -> Result<Previous> {
        let record: Option<Record> = self.read_record(&target.record_name())?;
        let ownership = match record.as_ref().filter(|_| target.extracts()) {
            None => None,
            Some(Record { ownership: Some(ownership), .. }) => Some(ownership.clone()),
            Some(record) => {
                Some(self.infer_ownership(target, record).cannot(format_args!("read {}", target.recipe.to))?)
            }
        };
        let mut edits: Edits = self.read_record(&target.get_edits_record_name())?.unwrap_or_default();
        let mut cursor = Cursor::new(self.machine());
        // An edit ends when its step leaves the plan, or when the edited entry is deleted.
        edits.by_path.retain(|path, edit| {
            edit.steps.iter().any(|step| self.shared().downloads.is_in_plan(step))
                && (edit.content == Some(ContentChange::Removed) || !matches!(cursor.stat(path), Ok(None)))
        });
        Ok(Previous { record, ownership, edits })
    }

    /// The directories that the step made and that still have its last owner, if it has a new one.
    pub(super) fn followers(&self, target: &Target, previous: &Previous) -> Drifted {
        let (Some(record), Some(ownership), Some(owner)) = (&previous.record, &previous.ownership, target.wanted.owner)
        else {
            return Drifted::new();
        };
        let (mut cursor, mut followers) = (Cursor::new(self.machine()), Drifted::new());
        for (path, _) in record.entries.iter().filter(|(_, stamp)| *stamp == Stamp::MadeDirectory) {
            let attributes = previous.edits.mask_attributes(path, Wanted { mode: None, owner: Some(owner) });
            if let Ok(Some(stat @ Stat { kind: FileKind::Directory, .. })) = cursor.stat(path)
                && stat.owner.uid == ownership.directory_uid
                && !attributes.is_met_by(&stat)
            {
                followers.push((path.clone(), attributes));
            }
        }
        followers
    }

    pub(super) fn survey(&self, target: &Target, previous: &Previous) -> Result<Found> {
        let edits = &previous.edits;
        if !target.needs_record() {
            let correct = edits.covers(&target.place.path) && previous.has_same_source(target)
                || has_checksum(target).cannot(format_args!("read {}", target.recipe.to))?;
            return Ok(if correct { Found::Correct(Drifted::new()) } else { Found::Nothing });
        }
        let Some(record) = previous.record.as_ref().filter(|record| record.recipe == target.recipe_name()) else {
            return Ok(Found::Nothing);
        };
        let (mut cursor, mut drifted) = (Cursor::new(self.machine()), self.followers(target, previous));
        for (path, stamp) in record.entries.iter().filter(|(path, _)| !edits.covers(path)) {
            let Ok(Some(stat)) = standing(&mut cursor, path, stamp) else { return Ok(Found::Nothing) };
            let (Stamp::File(stamp), true) = (stamp, target.extracts()) else { continue };
            let owner = stamp.owner.map(|(uid, gid)| Owner { uid, gid }).or(target.wanted.owner);
            let wanted = edits.mask_attributes(path, Wanted { mode: Some(stamp.mode), owner });
            if stamp.capabilities.is_some() && !edits.by_path.contains_key(path) {
                let is_intact =
                    cursor.open(path).and_then(|file| has_capabilities(&*file, stamp.capabilities.as_deref()));
                if !is_intact.unwrap_or(false) {
                    return Ok(Found::Nothing);
                }
            }
            if !wanted.is_met_by(&stat) {
                // Privileges are given only to content that has just been verified.
                if stamp.mode & SETUID_BITS != 0 || stamp.capabilities.is_some() {
                    return Ok(Found::Nothing);
                }
                drifted.push((path.clone(), wanted));
            }
        }
        Ok(match (&target.recipe.checksum, &record.version) {
            (Some(_), _) => Found::Correct(drifted),
            (None, Some(version)) => Found::AsLeft(version.clone(), drifted),
            (None, None) => Found::Nothing,
        })
    }

    pub(super) fn repair_attributes(&self, drifted: &Drifted) -> Result<bool> {
        let mut changed = false;
        for (path, wanted) in drifted {
            changed |= self.adjust(path, &self.reach(path, Use::Write, Follow::Parents)?, *wanted)?;
        }
        Ok(changed)
    }

    /// Gives what is correct its mode and owner, should it have lost them.
    pub(super) fn keep(&self, target: &Target, previous: Previous, drifted: &Drifted) -> Result<bool> {
        let Previous { record, ownership, edits } = previous;
        let mut changed = self.repair_attributes(drifted)?;
        if !edits.covers(&target.place.path) {
            let attributes = target.get_root_attributes(ownership.as_ref(), &edits);
            changed |= self.adjust(&target.recipe.to, &target.place, attributes)?;
        }
        let mut entries = Vec::new();
        if let (Some(mut record), Some(mut ownership)) = (record, ownership) {
            ownership.directory_uid = target.wanted.owner.map_or(ownership.directory_uid, |owner| owner.uid);
            if record.ownership.as_ref().is_none_or(|saved| saved.directory_uid != ownership.directory_uid) {
                record.ownership = Some(ownership);
                self.records().save(&target.record_name(), &record)?;
            }
            entries = record.entries;
        }
        self.register_download(target, entries.into_iter().map(|(path, _)| path), edits);
        Ok(changed)
    }

    pub(super) fn note(
        &self,
        target: &Target,
        version: Option<Version>,
        entries: Vec<(String, Stamp)>,
        ownership: Option<Ownership>,
        edits: Edits,
    ) -> Result<()> {
        let is_public = |version: &Version| !self.log().secrets.appear_in(version.tag.as_bytes());
        let version = version.filter(|version| target.recipe.checksum.is_none() && is_public(version));
        let record = Record { recipe: target.recipe_name(), version, entries, ownership };
        if target.needs_record() {
            self.records().save(&target.record_name(), &record)?;
        }
        let edits = Edits { recipe: record.recipe, ..edits };
        if edits.by_path.is_empty() {
            self.records().remove(&target.get_edits_record_name())?;
        } else {
            self.records().save(&target.get_edits_record_name(), &edits)?;
        }
        self.register_download(target, record.entries.into_iter().map(|(path, _)| path), edits);
        Ok(())
    }
}

fn has_checksum(target: &Target) -> io::Result<bool> {
    let (Some(checksum), Some(Stat { kind: FileKind::File, .. })) = (&target.recipe.checksum, target.place.stat()?)
    else {
        return Ok(false);
    };
    let mut hasher = checksum.hasher();
    digest::feed(&mut target.place.open()?, &mut *hasher)?;
    Ok(checksum.verify(hasher).is_ok())
}

/// What is at the path, if it is what was left there.
pub fn standing(cursor: &mut Cursor, path: &str, stamp: &Stamp) -> io::Result<Option<Stat>> {
    let Some(stat) = cursor.stat(path)? else { return Ok(None) };
    let stands = match (stamp, stat.kind) {
        (Stamp::Directory | Stamp::MadeDirectory, FileKind::Directory) => true,
        (Stamp::Link(target), FileKind::Link) => cursor.parent(path)?.read_link(paths::split(path).1)? == *target,
        // A mode is put right without a download.
        (Stamp::File(stamp), FileKind::File) => {
            (stamp.inode, stamp.size, stamp.modified) == (stat.inode, stat.size, stat.modified)
        }
        _ => false,
    };
    Ok(stands.then_some(stat))
}
