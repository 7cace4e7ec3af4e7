//! Decides where each item of a verified archive goes, and what it supersedes. Nothing here changes the machine.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Target;
use super::archive::{Item, Tree, refusal};
use super::cursor::Cursor;
use super::edits::Edits;
use super::record::{Previous, Stamp};
use crate::access::Access;
use crate::access::resolve::{Follow, locate};
use crate::error::{Error, IoContext, Result};
use crate::machine::FileKind;
use crate::paths;

pub struct Layout {
    /// By real path, parents first.
    pub items: BTreeMap<String, Item>,
    /// Entries of the installed version that are to be removed first.
    pub obsolete_paths: BTreeSet<String>,
}

/// The items that differ from the installed version, and the directories above them.
fn find_updated_paths<'a>(items: &'a BTreeMap<String, Item>, previous: &Previous) -> HashSet<&'a str> {
    let (old_stamps, mut updated_paths) = (previous.index_stamps(), HashSet::new());
    for (path, item) in items {
        let is_same = old_stamps.get(path.as_str()).is_some_and(|stamp| match item {
            Item::Directory { .. } => stamp.is_directory(),
            Item::Link { target } => matches!(stamp, Stamp::Link(old_target) if old_target == target),
            Item::File { crc, size, .. } => stamp.has_content(*crc, *size),
        });
        if !is_same {
            updated_paths.extend(paths::ancestors(path));
        }
    }
    updated_paths
}

impl Access {
    /// Also drops the edits in `previous` that this version of the archive supersedes.
    pub(super) fn plan_layout(&self, target: &Target, tree: &Tree, previous: &mut Previous) -> Result<Layout> {
        let mut removable_paths = self.find_removable_paths(target, previous);
        let mut items = self.lay_out(target, tree, &previous.edits, &removable_paths)?;
        if !previous.edits.by_path.is_empty() && !previous.has_same_source(target) {
            let updated_paths = find_updated_paths(&items, previous);
            let warnings = previous.edits.drop_superseded(&updated_paths);
            // The paths that are no longer edited have not been checked yet.
            items = self.lay_out(target, tree, &previous.edits, &removable_paths)?;
            warnings.iter().for_each(|warning| self.log().warn(warning));
        }
        let old_stamps = previous.index_stamps();
        // A file or a link is replaced by a rename, and a directory is reused.
        removable_paths.retain(|path| {
            let was_directory = old_stamps[path.as_str()].is_directory();
            items.get(path).is_none_or(|item| matches!(item, Item::Directory { .. }) != was_directory)
        });
        Ok(Layout { items, obsolete_paths: removable_paths })
    }

    /// Gives each item its real path, and refuses the archive if any cannot go there.
    ///
    /// A link that the destination has in place of a directory is followed, as `/bin` often is one.
    fn lay_out(
        &self,
        target: &Target,
        tree: &Tree,
        edits: &Edits,
        removable_paths: &BTreeSet<String>,
    ) -> Result<BTreeMap<String, Item>> {
        let root = &target.place.path;
        let mut real_directories = HashMap::from([("/", root.clone())]);
        let (mut laid, mut cursor) = (Tree::default(), Cursor::new(self.machine()));
        for (path, item) in tree.items.iter().filter(|(path, _)| *path != "/") {
            let (parent, name) = paths::split(path);
            let mut real = paths::join(&real_directories[parent], name);
            let action = format!("unpack {real}");
            let mut found = None;
            if !edits.covers(&real) && !removable_paths.contains(&real) {
                found = cursor.stat(&real).cannot(&action)?.map(|stat| stat.kind);
            }
            let is_directory = matches!(item, Item::Directory { .. });
            if is_directory && found == Some(FileKind::Link) {
                let place = locate(self.machine(), &real, Follow::All).cannot(&action)?;
                if !paths::within(&place.path, root) {
                    return Err(refusal(&path[1..], format_args!("would follow the link {real} out of {root}")));
                }
                found = place.stat().cannot(&action)?.map(|stat| stat.kind);
                real = place.path;
            }
            self.check_archive_entry(&real, is_directory)?;
            if self.is_protected(&real) {
                return Err(Error::denied(format!("denied: {action}. No grant reaches bootwright's own state")));
            }
            let obstacle = match found {
                Some(FileKind::Directory) if !is_directory => Some("a directory"),
                Some(FileKind::File) if is_directory => Some("a file"),
                Some(FileKind::Other) => Some("a device, a pipe or a socket"),
                _ => None,
            };
            if let Some(obstacle) = obstacle {
                return Err(Error::failed(format!("cannot {action}: {obstacle} is there, and is left alone. Move it")));
            }
            laid.add(&real, item.clone())?;
            if is_directory {
                real_directories.insert(path, real);
            }
        }
        laid.items.retain(|path, _| path != root && paths::within(path, root));
        Ok(laid.items)
    }
}
