//! The `fs` import, apart from writing files.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use super::Access;
use super::resolve::{Follow, Place, locate};
use super::write::Wanted;
use super::write_conflicts::Claim;
use crate::error::{Error, IoContext, Result, optional};
use crate::grants::Use;
use crate::machine::{Directory, FileKind, Machine, Staged, metadata, selinux};
use crate::paths;
use crate::wit::fs::{Attributes, Entry, Metadata};

const MAX_READ: u64 = 64 << 20;

pub(super) fn read_bounded(place: &Place) -> io::Result<Vec<u8>> {
    let file = place.open()?;
    let too_large = || io::Error::other("it is larger than 64 MiB, the limit");
    let size = file.stat()?.size;
    if size > MAX_READ {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(MAX_READ + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_READ { Err(too_large()) } else { Ok(bytes) }
}

impl Machine {
    /// Reads a file for the host's own use. `None` if it is missing.
    pub fn read_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        optional(locate(self, path, Follow::All).and_then(|place| read_bounded(&place)))
            .cannot(format_args!("read {path}"))
    }
}

impl Access {
    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        let place = self.reach(path, Use::Read, Follow::All)?;
        self.note_editable_read(&place);
        let bytes = read_bounded(&place)
            .map_err(|cause| self.hide_placeholder_error(&place, cause))
            .cannot(format_args!("read {path}"))?;
        self.track_plugin_read(&place, &bytes);
        Ok(bytes)
    }

    pub fn read_range(&self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
        let place = self.reach(path, Use::Read, Follow::All)?;
        if length > MAX_READ {
            return Err(Error::invalid(format!("cannot read {length} bytes of {path} at once: the limit is 64 MiB")));
        }
        self.note_editable_read(&place);
        let mut bytes = Vec::new();
        let read = place.open().and_then(|mut file| {
            file.seek(SeekFrom::Start(offset))?;
            file.take(length).read_to_end(&mut bytes)
        });
        read.cannot(format_args!("read {path}"))?;
        self.track_plugin_read(&place, &bytes);
        Ok(bytes)
    }

    pub fn list(&self, path: &str) -> Result<Vec<Entry>> {
        let place = self.reach(path, Use::Read, Follow::All)?;
        let mut entries = place.enter().and_then(|directory| directory.list()).cannot(format_args!("list {path}"))?;
        entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        Ok(entries.into_iter().map(|(name, kind)| Entry { name, kind }).collect())
    }

    pub fn stat(&self, path: &str) -> Result<Option<Metadata>> {
        let place = self.reach(path, Use::Read, Follow::All)?;
        let stat = self.stat_ignoring_placeholder(&place).cannot(format_args!("look at {path}"))?;
        Ok(stat.map(|stat| Metadata {
            kind: stat.kind,
            size: stat.size,
            mode: stat.mode,
            uid: stat.owner.uid,
            gid: stat.owner.gid,
            modified: stat.modified,
        }))
    }

    pub fn make_directory(&self, path: &str, attributes: &Attributes) -> Result<bool> {
        let mut place = self.reach(path, Use::Write, Follow::All)?;
        let wanted = self.wanted(attributes)?;
        self.check_write_conflict(&place, Claim::new(FileKind::Directory, (), wanted))?;
        let action = format!("make the directory {path}");
        match place.stat().cannot(&action)? {
            Some(stat) if stat.kind == FileKind::Directory => {
                self.keep_placeholder(&place).cannot(&action)?;
                self.clear_leftover(&place);
                self.adjust(path, &place, wanted)
            }
            Some(_) => Err(Error::failed(format!("cannot {action}: a file is in the way. Move it"))),
            None if self.withholds_at(&place, &action) => Ok(true),
            None => {
                self.create_directory(&mut place, wanted).cannot(&action)?;
                self.log().changed(&format!("made the directory {path}"));
                Ok(true)
            }
        }
    }

    pub fn set_attributes(&self, path: &str, attributes: &Attributes) -> Result<bool> {
        self.adjust(path, &self.reach(path, Use::Write, Follow::All)?, self.wanted(attributes)?)
    }

    /// Gives what exists the wanted mode and owner.
    pub(super) fn adjust(&self, path: &str, place: &Place, wanted: Wanted) -> Result<bool> {
        let action = format!("set the mode and owner of {path}");
        let file = place.open().cannot(&action)?;
        if wanted.is_met_by(&file.stat().cannot(&action)?) {
            return Ok(false);
        }
        self.spare_state(place)?;
        if self.withholds(&action) {
            return Ok(true);
        }
        wanted.apply(&*file).and_then(|()| file.sync()).cannot(&action)?;
        self.log().changed(&format!("set the mode and owner of {path}"));
        Ok(true)
    }

    pub fn link(&self, path: &str, target: &str) -> Result<bool> {
        let mut place = self.reach(path, Use::Write, Follow::Parents)?;
        self.judge_link(&place.path, target)?;
        self.check_write_conflict(&place, Claim::new(FileKind::Link, target, Wanted::default()))?;
        let action = format!("link {path} to {target}");
        match self.stat_removing_placeholder(&place).cannot(&action)?.map(|stat| stat.kind) {
            Some(FileKind::Link) if place.directory.read_link(&place.name).cannot(&action)? == target => {
                self.clear_leftover(&place);
                return Ok(false);
            }
            Some(FileKind::Link) | None => {}
            Some(kind) => {
                let found = if kind == FileKind::Directory { "directory" } else { "file" };
                return Err(Error::failed(format!("cannot {action}: a {found} is there, and is left alone. Move it")));
            }
        }
        if self.withholds_at(&place, &action) {
            return Ok(true);
        }
        let mut make = || {
            self.make_parents(&mut place, None)?;
            Staged::link(place.directory.clone(), &place.name, &self.writer(), target)?.commit()?;
            place.directory.sync()
        };
        make().cannot(&action)?;
        self.log().changed(&format!("linked {path} to {target}"));
        Ok(true)
    }

    /// A link needs `write` where it leads.
    fn judge_link(&self, path: &str, target: &str) -> Result<()> {
        // After a name, `..` goes wherever that name leads, now or later.
        if target.is_empty() || paths::components(target).skip_while(|name| *name == "..").any(|name| name == "..") {
            return Err(Error::invalid(format!(
                "the link {path}: a target is not empty, and has `..` only at its start"
            )));
        }
        self.reach(&paths::join(paths::split(path).0, target), Use::Write, Follow::Parents).map(drop)
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        let source = self.reach(from, Use::Write, Follow::Parents)?;
        let mut destination = self.reach(to, Use::Write, Follow::Parents)?;
        self.spare_state(&source)?;
        self.spare_state(&destination)?;
        // A relative link leads elsewhere once it is moved.
        match source.stat().ok().flatten().map(|stat| stat.kind) {
            Some(FileKind::Link) => {
                let target = source.directory.read_link(&source.name).cannot(format_args!("read {from}"))?;
                self.judge_link(&destination.path, &target)?;
            }
            Some(FileKind::Directory) if paths::split(&source.path).0 != paths::split(&destination.path).0 => {
                for (path, target) in climbing_links(&source).cannot(format_args!("search {from} for links"))? {
                    let judged = self.judge_link(&paths::join(&destination.path, &path), &target);
                    judged.map_err(|error| error.about(format_args!("moving the link {from}/{path}")))?;
                }
            }
            _ => {}
        }
        if self.withholds_at(&destination, format_args!("rename {from} to {to}")) {
            return Ok(());
        }
        let mut rename = || {
            source.stat()?.ok_or(rustix::io::Errno::NOENT)?;
            self.stat_removing_placeholder(&destination)?;
            self.make_parents(&mut destination, None)?;
            source.directory.rename(&source.name, &*destination.directory, &destination.name)?;
            destination.directory.sync()?;
            source.directory.sync()
        };
        rename().cannot(format_args!("rename {from} to {to}"))?;
        self.log().changed(&format!("renamed {from} to {to}"));
        Ok(())
    }

    pub fn remove(&self, path: &str) -> Result<bool> {
        let place = self.reach(path, Use::Write, Follow::Parents)?;
        let action = format!("remove {path}");
        let removed = match place.stat().cannot(&action)? {
            None => return Ok(false),
            Some(_) if self.withholds_at(&place, &action) => return Ok(true),
            Some(stat) if stat.kind == FileKind::Directory => place.directory.remove_directory(&place.name),
            Some(_) => place.directory.remove_file(&place.name),
        };
        removed.and_then(|()| place.directory.sync()).cannot(&action)?;
        self.log().changed(&format!("removed {path}"));
        Ok(true)
    }

    /// Gives a newly formatted filesystem mounted at `at` the SELinux label of its mount point.
    pub(super) fn label_mount_root(&self, at: &str) -> Result<()> {
        if self.is_dry_run() || !selinux::is_enabled() {
            return Ok(());
        }
        let place = self.mount_point(at)?;
        if selinux::label_mount_root(&*place.directory, &place.name).cannot(format_args!("label {at}"))? {
            self.log().changed(&format!("set the SELinux label of {at}"));
        }
        Ok(())
    }

    /// Removes the temporary of a killed run, for a path that needs no change.
    pub(super) fn clear_leftover(&self, place: &Place) {
        if !self.is_dry_run() {
            Staged::clear(place.directory.clone(), &place.name, &self.writer());
        }
    }

    /// Makes a directory and its parents, unless it exists by now, and durably gives it these attributes.
    pub(super) fn create_directory(&self, place: &mut Place, wanted: Wanted) -> io::Result<()> {
        self.make_parents(place, wanted.owner)?;
        let made = self.add_directory(&place.directory, &place.name, wanted)?;
        let directory = place.open()?;
        if made { place.directory.sync() } else { wanted.apply(&*directory) }?;
        directory.sync()
    }

    /// False if the name is taken. A later run leaves an existing directory as it is, so this one
    /// gets its name only once it has its mode and owner.
    pub(super) fn add_directory(&self, parent: &Arc<dyn Directory>, name: &str, wanted: Wanted) -> io::Result<bool> {
        if optional(parent.stat(name))?.is_some() {
            return Ok(false);
        }
        let mode = wanted.mode.or_else(|| metadata::get_default_acl_mode(&**parent)).unwrap_or(0o755);
        let wanted = Wanted { mode: Some(mode), ..wanted };
        let made_by_mkdir = wanted.owner.is_none() && mode & 0o755 | 0o700 == mode && !selinux::is_enabled();
        if !made_by_mkdir {
            let (staged, directory) = Staged::directory(parent.clone(), name, &self.writer())?;
            wanted.apply(&*directory)?;
            // Some filesystems, such as that of cgroups, cannot rename.
            if staged.commit_new().is_ok() {
                return Ok(true);
            }
        }
        match parent.make_directory(name, mode) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            made => made.and_then(|()| wanted.apply(&*parent.open(name)?)).map(|()| true),
        }
    }
}

/// The relative links below a directory that may climb out of it: the path of each from there, and its target.
fn climbing_links(top: &Place) -> io::Result<Vec<(String, String)>> {
    let (mut found, mut pending) = (Vec::new(), vec![(top.directory.clone(), top.name.clone(), String::new())]);
    while let Some((parent, name, prefix)) = pending.pop() {
        let directory = parent.enter(&name)?;
        for (name, kind) in directory.list()? {
            if kind == FileKind::Directory {
                let prefix = format!("{prefix}{name}/");
                pending.push((directory.clone(), name, prefix));
            } else if kind == FileKind::Link {
                let target = directory.read_link(&name)?;
                let climbs = paths::components(&target).filter(|name| *name == "..").count();
                if !target.starts_with('/') && climbs > prefix.matches('/').count() {
                    found.push((format!("{prefix}{name}"), target));
                }
            }
        }
    }
    Ok(found)
}
