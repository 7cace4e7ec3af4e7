//! Moves what has been verified from its scratch directory into place.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::sync::Arc;

use super::Target;
use super::archive::{ArchiveOwner, DroppedCounts, Item, Metadata, Tree};
use super::attempt::Fetched;
use super::capabilities::{has_capabilities, set_capabilities};
use super::cursor::Cursor;
use super::layout::Layout;
use super::ownership::Ownership;
use super::pipeline::Content;
use super::record::{FileStamp, Previous, Stamp};
use crate::access::Access;
use crate::access::resolve::{Follow, locate};
use crate::access::write::{SYNC_TOGETHER_FROM, Wanted, same_bytes, sync_directories};
use crate::error::{IoContext, Result};
use crate::events::Level;
use crate::grants::Use;
use crate::machine::{Directory, File, FileKind, Owner, Staged, Stat};
use crate::paths;

/// What a staged file is given before it is moved into place.
#[derive(Clone, Copy)]
struct FileAttributes<'a> {
    /// What an existing file must have to be left as it is.
    required: Wanted,
    /// `required`, with its gaps filled.
    applied: Wanted,
    capabilities: Option<&'a [u8]>,
    /// The existing file's capabilities must equal `capabilities`. Others may have set them otherwise.
    manages_capabilities: bool,
}

impl FileAttributes<'_> {
    fn apply(&self, file: &dyn File) -> io::Result<()> {
        self.applied.apply(file)?;
        // Last, since a change of owner clears them.
        self.capabilities.map_or(Ok(()), |value| set_capabilities(file, value))
    }
}

/// Puts staged files at their real paths.
struct Mover<'a> {
    access: &'a Access,
    scratch: &'a dyn Directory,
    cursor: Cursor,
}

impl Mover<'_> {
    /// Readies a staged file to replace `old`, which is at `path`. False if that is the same already.
    fn ready(
        &mut self,
        staged: &str,
        path: &str,
        old: Option<Stat>,
        attributes: FileAttributes<'_>,
        sync: bool,
    ) -> io::Result<bool> {
        let mut file = self.scratch.open(staged)?;
        let size = file.stat()?.size;
        if old.is_some_and(|old| old.kind == FileKind::File && old.size == size && attributes.required.is_met_by(&old))
        {
            let mut old_file = self.cursor.open(path)?;
            let is_match = !attributes.manages_capabilities || has_capabilities(&*old_file, attributes.capabilities)?;
            if is_match && same_bytes(&mut old_file, &mut file)? {
                return Ok(false);
            }
        }
        attributes.apply(&*file)?;
        if sync {
            file.sync()?;
        }
        Ok(true)
    }

    fn put(&mut self, staged: &str, path: &str, attributes: FileAttributes<'_>) -> io::Result<()> {
        let (parent, name) = (self.cursor.parent(path)?, paths::split(path).1);
        match Staged::commit_from(self.scratch, staged, &*parent, name) {
            // Another filesystem is mounted inside the destination.
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                let mut file = self.scratch.open(staged)?;
                let (sibling, mut copy) = Staged::file(parent, name, &self.access.writer())?;
                io::copy(&mut file, &mut copy)?;
                attributes.apply(&*copy)?;
                copy.set_modified(file.stat()?.modified)?;
                sibling.commit_durably(&*copy)
            }
            result => result,
        }
    }

    /// Of the installed file, or of the staged one if an edit takes its place.
    fn stamp(&mut self, staged: &str, path: &str, crc: Option<u32>, is_edited: bool) -> io::Result<FileStamp> {
        let stat =
            if is_edited { self.scratch.stat(staged) } else { self.cursor.parent(path)?.stat(paths::split(path).1) };
        Ok(FileStamp::new(&stat?, crc))
    }

    fn make_directory(&mut self, path: &str, wanted: Wanted) -> io::Result<bool> {
        self.access.add_directory(&self.cursor.parent(path)?, paths::split(path).1, wanted)
    }

    fn link(&mut self, path: &str, target: &str) -> io::Result<bool> {
        let (parent, name) = (self.cursor.parent(path)?, paths::split(path).1);
        if parent.read_link(name).is_ok_and(|old| old == target) {
            return Ok(false);
        }
        Staged::link(parent, name, &self.access.writer(), target)?.commit().map(|()| true)
    }

    fn remove(&mut self, path: &str, touched: &mut Touched) -> io::Result<()> {
        let (parent, (parent_path, name)) = (self.cursor.parent(path)?, paths::split(path));
        match parent.stat(name)?.kind {
            FileKind::Directory => parent.remove_directory(name),
            _ => parent.remove_file(name),
        }?;
        touched.add(parent_path, parent)
    }
}

/// What is to be done with each item of a tree.
enum Action<'a> {
    /// A step has modified or removed the entry.
    Skip,
    MakeDirectory(Wanted),
    MakeLink(&'a str),
    KeepFile,
    ReplaceFile(FileAttributes<'a>),
}

/// The owners of a tree's items, with each account of the archive looked up once.
struct Owners {
    by_archive_owner: HashMap<ArchiveOwner, Owner>,
    default: Option<Owner>,
}

impl Owners {
    fn get_attributes(&self, metadata: &Metadata) -> Wanted {
        let preserved = metadata.owner.as_deref().map(|owner| self.by_archive_owner[owner]);
        Wanted { mode: Some(metadata.mode), owner: preserved.or(self.default) }
    }
}

impl Access {
    pub(super) fn install(&self, target: &Target, mut previous: Previous, fetched: Fetched) -> Result<bool> {
        let Fetched { from, scratch, content, version, private } = fetched;
        let mut mover = Mover { access: self, scratch: &*scratch.directory, cursor: Cursor::new(self.machine()) };
        let to = &target.recipe.to;
        let (changed, entries, ownership) = match content {
            Content::File(staged) => {
                let installed = self.install_file(target, &mut previous, &mut mover, staged, private);
                let (changed, stamp) = installed.cannot(format_args!("write {to}"))?;
                if changed {
                    self.log().changed(&format!("downloaded {from} to {to}"));
                }
                (changed, vec![(target.place.path.clone(), Stamp::File(stamp))], None)
            }
            Content::Tree(tree) => {
                let layout = self.plan_layout(target, &tree, &mut previous)?;
                let mut ownership = match previous.ownership.clone() {
                    Some(ownership) => ownership,
                    None => self
                        .determine_ownership(target, |path| layout.items.contains_key(path))
                        .cannot(format_args!("read {to}"))?,
                };
                let (changed, entries) = self.install_tree(target, &previous, &mut mover, &layout, &mut ownership)?;
                if changed {
                    self.log().changed(&format!("unpacked {from} into {to}"));
                }
                self.report_omissions(target, &tree);
                (changed, entries, Some(ownership))
            }
        };
        self.note(target, version, entries, ownership, previous.edits)?;
        Ok(changed)
    }

    fn report_omissions(&self, target: &Target, tree: &Tree) {
        if let [first, rest @ ..] = &tree.left_out[..] {
            let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            self.log().warn(&format!("left out {first:?}{more}: device nodes and pipes are not unpacked"));
        }
        let DroppedCounts { setuid, capabilities, owners } = tree.dropped;
        // Most archives carry the id of whoever built them, so dropping it is no warning.
        for (count, metadata, value, level) in [
            (setuid, "setuid or setgid bits", "setuid", Level::Warning),
            (capabilities, "file capabilities", "capabilities", Level::Warning),
            (if target.wanted.owner.is_some() { 0 } else { owners }, "owners", "owners", Level::Info),
        ] {
            if count > 0 {
                let noun = if count == 1 { "entry" } else { "entries" };
                let message = format!("dropped the {metadata} of {count} {noun}; `preserve: [{value}]` keeps them");
                self.log().log(level, &message);
            }
        }
    }

    fn install_file(
        &self,
        target: &Target,
        previous: &mut Previous,
        mover: &mut Mover<'_>,
        staged: &str,
        private: bool,
    ) -> io::Result<(bool, FileStamp)> {
        let (path, mut place) = (&target.place.path, target.place.again());
        // With a checksum, the recipe identifies the content.
        let crc = target.recipe.checksum.is_none().then(|| compute_crc(mover.scratch.open(staged)?)).transpose()?;
        let size = mover.scratch.stat(staged)?.size;
        let old_stamp = previous.record.as_ref().and_then(|record| record.entries.first());
        let has_same_content = crc.zip(old_stamp).is_some_and(|(crc, (_, stamp))| stamp.has_content(crc, size));
        if !has_same_content && !previous.has_same_source(target) {
            let warnings = previous.edits.drop_superseded(&HashSet::from([path.as_str()]));
            warnings.iter().for_each(|warning| self.log().warn(warning));
        }
        if previous.edits.covers(path) {
            return Ok((false, mover.stamp(staged, path, crc, true)?));
        }
        let (old, given) = (mover.cursor.stat(path)?, target.get_root_attributes(None, &previous.edits));
        let mut wanted = given.replacing(old, place.get_new_file_mode(private.then_some(0o600)));
        if private && target.wanted.mode.is_none() {
            wanted.mode = wanted.mode.map(|mode| mode & !0o007);
        }
        let attributes =
            FileAttributes { required: wanted, applied: wanted, capabilities: None, manages_capabilities: false };
        let changed = mover.ready(staged, path, old, attributes, true)?;
        if changed {
            self.make_parents(&mut place, target.wanted.owner)?;
            mover.put(staged, path, attributes)?;
            place.directory.sync()?;
        }
        Ok((changed, mover.stamp(staged, path, crc, false)?))
    }

    fn resolve_owners(&self, target: &Target, layout: &Layout) -> Owners {
        let mut by_archive_owner = HashMap::new();
        for item in layout.items.values() {
            if let Item::Directory { metadata } | Item::File { metadata, .. } = item
                && let Some(owner) = metadata.owner.as_deref()
                && !by_archive_owner.contains_key(owner)
            {
                let uid = self.account(&owner.user).map_or(owner.uid, |account| account.owner.uid);
                let gid = self.account(&format!("0:{}", owner.group)).map_or(owner.gid, |account| account.owner.gid);
                by_archive_owner.insert(owner.clone(), Owner { uid, gid });
            }
        }
        Owners { by_archive_owner, default: target.wanted.owner }
    }

    /// Readies every staged file, and so syncs it, before the first is renamed. Changes nothing at the destination.
    fn stage_tree<'a>(
        &self,
        previous: &Previous,
        mover: &mut Mover<'_>,
        layout: &'a Layout,
        owners: &Owners,
        adopted_paths: &mut BTreeSet<String>,
    ) -> Result<Vec<Action<'a>>> {
        let (items, edits, old_stamps) = (&layout.items, &previous.edits, previous.index_stamps());
        let together = items.values().filter(|item| matches!(item, Item::File { .. })).count() >= SYNC_TOGETHER_FROM;
        let mut actions = Vec::with_capacity(items.len());
        for (path, item) in items {
            if edits.covers(path) {
                actions.push(Action::Skip);
                continue;
            }
            let old = mover.cursor.stat(path).cannot(format_args!("write {path}"))?;
            let old_stamp = old_stamps.get(path.as_str());
            if old_stamp.is_none() && old.is_some_and(|old| old.kind != FileKind::Directory) {
                adopted_paths.insert(path.clone());
            }
            actions.push(match item {
                Item::Directory { metadata } => Action::MakeDirectory(owners.get_attributes(metadata)),
                Item::Link { target } => Action::MakeLink(target),
                Item::File { number, metadata, .. } => {
                    let declared = owners.get_attributes(metadata);
                    let required = edits.mask_attributes(path, declared);
                    // What a step has set is taken from the file that is replaced.
                    let inherited = required.replacing(old, metadata.mode);
                    let has_edited_owner = edits.by_path.get(path).is_some_and(|edit| edit.has_owner);
                    let applied =
                        Wanted { owner: if has_edited_owner { inherited.owner } else { declared.owner }, ..inherited };
                    let capabilities = metadata.capabilities.as_deref();
                    let had_capabilities =
                        matches!(old_stamp, Some(Stamp::File(stamp)) if stamp.capabilities.is_some());
                    let manages_capabilities = capabilities.is_some() || had_capabilities;
                    let attributes = FileAttributes { required, applied, capabilities, manages_capabilities };
                    let differs = mover.ready(&number.to_string(), path, old, attributes, !together);
                    if differs.cannot(format_args!("write {path}"))? {
                        Action::ReplaceFile(attributes)
                    } else {
                        Action::KeepFile
                    }
                }
            });
        }
        if together && actions.iter().any(|action| matches!(action, Action::ReplaceFile(_))) {
            mover.scratch.sync_filesystem().cannot("sync the extracted files")?;
        }
        adopted_paths.retain(|path| items.contains_key(path));
        Ok(actions)
    }

    /// Creates the destination or sets its attributes, and gives the step's directories a new `owner`.
    fn prepare_root(&self, target: &Target, previous: &Previous, ownership: &mut Ownership) -> Result<bool> {
        let to = &target.recipe.to;
        if previous.edits.covers(&target.place.path) {
            return Ok(false);
        }
        let attributes = target.get_root_attributes(Some(ownership), &previous.edits);
        let action = format!("make the directory {to}");
        // Another step may have created it during the download.
        let mut root = locate(self.machine(), &target.place.path, Follow::Parents).cannot(&action)?;
        self.judge(to, &root, Use::Write)?;
        let changed = match root.stat().cannot(&action)? {
            Some(_) => {
                self.repair_attributes(&self.followers(target, previous))? | self.adjust(to, &root, attributes)?
            }
            None => self.create_directory(&mut root, attributes).map(|()| true).cannot(&action)?,
        };
        ownership.directory_uid = target.wanted.owner.map_or(ownership.directory_uid, |owner| owner.uid);
        Ok(changed)
    }

    fn install_tree(
        &self,
        target: &Target,
        previous: &Previous,
        mover: &mut Mover<'_>,
        layout: &Layout,
        ownership: &mut Ownership,
    ) -> Result<(bool, Vec<(String, Stamp)>)> {
        let owners = self.resolve_owners(target, layout);
        let actions = self.stage_tree(previous, mover, layout, &owners, &mut ownership.adopted_paths)?;
        let mut changed = self.prepare_root(target, previous, ownership)?;
        let mut touched = Touched::default();
        for path in layout.obsolete_paths.iter().rev() {
            mover.remove(path, &mut touched).cannot(format_args!("remove {path}"))?;
        }
        if let count @ 1.. = layout.obsolete_paths.len() {
            self.log().changed(&format!("removed {count} of the previous archive's entries from {}", target.recipe.to));
            // It may hold handles of the removed directories.
            (mover.cursor, changed) = (Cursor::new(self.machine()), true);
        }
        let made_before = previous.record.as_ref().map(|record| record.get_made_directories()).unwrap_or_default();
        let (mut entries, mut drifted) = (Vec::with_capacity(layout.items.len()), Vec::new());
        for ((path, item), action) in layout.items.iter().zip(actions) {
            let mut place = || -> io::Result<_> {
                let (parent_path, name) = paths::split(path);
                let made = match (&action, item) {
                    (Action::MakeDirectory(attributes), _) => mover.make_directory(path, *attributes)?,
                    (Action::MakeLink(target), _) => mover.link(path, target)?,
                    (Action::ReplaceFile(attributes), Item::File { number, .. }) => {
                        mover.put(&number.to_string(), path, *attributes).map(|()| true)?
                    }
                    _ => false,
                };
                if made {
                    changed = true;
                    touched.add(parent_path, mover.cursor.parent(path)?)?;
                }
                Ok(match item {
                    Item::Directory { .. } if made => {
                        touched.add(path, mover.cursor.parent(path)?.enter(name)?)?;
                        Stamp::MadeDirectory
                    }
                    Item::Directory { .. } if !made_before.contains(path.as_str()) => Stamp::Directory,
                    Item::Directory { .. } => {
                        if let (Action::MakeDirectory(attributes), false) = (&action, target.recipe.preserve.is_empty())
                        {
                            drifted.push((path.clone(), previous.edits.mask_attributes(path, *attributes)));
                        }
                        Stamp::MadeDirectory
                    }
                    Item::Link { target } => Stamp::Link(target.clone()),
                    Item::File { number, crc, metadata, .. } => {
                        let preserved_owner = metadata.owner.as_ref().and(owners.get_attributes(metadata).owner);
                        Stamp::File(FileStamp {
                            mode: metadata.mode,
                            owner: preserved_owner.map(|owner| (owner.uid, owner.gid)),
                            capabilities: metadata.capabilities.clone(),
                            ..mover.stamp(&number.to_string(), path, Some(*crc), matches!(action, Action::Skip))?
                        })
                    }
                })
            };
            entries.push((path.clone(), place().cannot(format_args!("write {path}"))?));
        }
        sync_directories(&touched.directories)?;
        Ok((self.repair_attributes(&drifted)? | changed, entries))
    }
}

fn compute_crc(file: Box<dyn File>) -> io::Result<u32> {
    let mut reader = flate2::CrcReader::new(file);
    io::copy(&mut reader, &mut io::sink())?;
    Ok(reader.crc().sum())
}

/// The directories to sync. Once whole filesystems will be synced, one for each is enough, and
/// a large tree does not use up the open files.
#[derive(Default)]
struct Touched {
    directories: BTreeMap<String, Arc<dyn Directory>>,
    devices: Vec<u64>,
}

impl Touched {
    fn add(&mut self, path: &str, directory: Arc<dyn Directory>) -> io::Result<()> {
        let device = directory.stat(".")?.device;
        let new_device = !self.devices.contains(&device);
        if new_device {
            self.devices.push(device);
        }
        if new_device || self.directories.len() < SYNC_TOGETHER_FROM {
            self.directories.insert(path.into(), directory);
        }
        Ok(())
    }
}
