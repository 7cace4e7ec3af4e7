//! Parses /proc/self/mountinfo.

use std::collections::{HashMap, HashSet};

use rustix::fs::makedev;

use crate::machine::Mount;
use crate::paths::{self, unescape_field};

struct Row {
    id: u64,
    parent_id: u64,
    mount: Mount,
}

/// The mounts that their own mount point resolves to. The kernel also lists those that a later mount hides.
pub fn parse_visible_mounts(table: &str) -> Vec<Mount> {
    let rows: Vec<Row> = table.lines().filter_map(parse_row).collect();
    let ids: HashSet<u64> = rows.iter().map(|row| row.id).collect();
    // The parent of the root mount is itself, or is not listed.
    let get_parent = |row: &Row| Some(row.parent_id).filter(|id| *id != row.id && ids.contains(id));
    let children: HashMap<(Option<u64>, &str), u64> =
        rows.iter().map(|row| ((get_parent(row), row.mount.at.as_str()), row.id)).collect();
    let resolve_mount_id = |path: &str| {
        // Path resolution does not cross a mount on top of the process's root.
        let mut current_id = children.get(&(None, "/")).copied();
        for directory in paths::ancestors(path).collect::<Vec<_>>().into_iter().rev().skip(1) {
            while let Some(child_id) = children.get(&(current_id, directory)) {
                current_id = Some(*child_id);
            }
        }
        current_id
    };
    rows.iter().filter(|row| resolve_mount_id(&row.mount.at) == Some(row.id)).map(|row| row.mount.clone()).collect()
}

fn parse_row(line: &str) -> Option<Row> {
    let (mount, filesystem) = line.split_once(" - ")?;
    let (mount, filesystem): (Vec<&str>, Vec<&str>) = (mount.split(' ').collect(), filesystem.split(' ').collect());
    let ([id, parent_id, device, root, at, mount_options, ..], [kind, source, filesystem_options, ..]) =
        (&mount[..], &filesystem[..])
    else {
        return None;
    };
    let (major, minor) = device.split_once(':')?;
    let options = mount_options.split(',').chain(filesystem_options.split(',')).filter(|option| *option != "rw");
    let mount = Mount {
        source: unescape_field(source),
        at: unescape_field(at),
        kind: (*kind).into(),
        device: makedev(major.parse().ok()?, minor.parse().ok()?),
        is_subdirectory: *root != "/",
        options: options.map(Into::into).collect(),
    };
    Some(Row { id: id.parse().ok()?, parent_id: parent_id.parse().ok()?, mount })
}

#[cfg(test)]
mod tests {
    use super::parse_visible_mounts;

    #[test]
    fn hidden_mounts_are_omitted_in_any_table_order() {
        let rows = ["5 1 0:5 / /a rw - x cover rw", "1 9 0:1 / / rw - x root rw", "2 1 0:2 / /a/b rw - x hidden rw"];
        let stack = ["4 3 0:4 / /c rw - x top rw", "3 1 0:3 / /c rw - x bottom rw"];
        let mounts = parse_visible_mounts(&[&rows[..], &stack].concat().join("\n"));
        assert_eq!(mounts.iter().map(|mount| &*mount.source).collect::<Vec<_>>(), ["cover", "root", "top"]);
    }
}
