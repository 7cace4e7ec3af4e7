//! Power cuts: the order of syncs and renames, and real filesystems that are shut down in mid-run.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsRawFd;

use super::node::{Node, STATE};
use super::seeded_points;
use crate::support::tracer::{Effect, Moment, Then};
use crate::support::{Lab, LoopDevice, Need};

cases! {
    []:
        a_run_syncs_first_only_after_one_that_was_killed,
        a_downloads_scratch_is_gone_for_good_before_its_step_is_done;
    [Need::Root]:
        each_file_is_synced_before_its_rename_and_its_directory_after,
        a_cut_at_any_point_loses_nothing_that_was_recorded;
}

fn parent(path: &str) -> String {
    path.rsplit_once('/').unwrap().0.into()
}

fn each_file_is_synced_before_its_rename_and_its_directory_after() {
    let node = Node::new(Lab::isolated(), |_| ());
    // Its verdict is synced. Until then it is worth nothing after a power cut.
    let progress = format!("{STATE}/v1/last-run.json");
    let is_scratch = |path: &String| path.contains("/.bootwright-");
    let (mut unsynced_content, mut unsynced_entries, mut renames) = (BTreeSet::new(), BTreeSet::new(), 0);
    for Moment { effect, .. } in node.run_unbroken().into_iter().filter(|moment| moment.program == "bootwright") {
        match effect {
            Effect::Write(path) => drop(unsynced_content.insert(path)),
            Effect::Sync(path) => drop((unsynced_content.remove(&path), unsynced_entries.remove(&path))),
            Effect::SyncAll => (unsynced_content, unsynced_entries) = Default::default(),
            Effect::Rename(from, to) => {
                let is_directory = node.lab.path(&to).symlink_metadata().is_ok_and(|found| found.is_dir());
                if unsynced_content.remove(&from) {
                    assert!(is_directory || to == progress, "{to} was renamed before it was synced");
                    unsynced_content.insert(to.clone());
                } else {
                    unsynced_content.remove(&to);
                }
                unsynced_entries.insert(parent(&to));
                renames += 1;
            }
            Effect::Create(path) if !is_scratch(&path) => drop(unsynced_entries.insert(parent(&path))),
            Effect::Create(_) | Effect::Remove(_) | Effect::Other => {}
        }
    }
    let lost: Vec<_> = unsynced_content.union(&unsynced_entries).filter(|path| !is_scratch(path)).collect();
    assert_eq!(lost, [&format!("{STATE}/v1/lock")]);
    assert!(renames > 40, "only {renames} renames were seen");
}

/// Stops a filesystem dead. With `journal`, what it has logged reaches the disk and its files' data does not.
fn shut_down(lab: &Lab, point: &str, journal: bool) {
    const FS_IOC_SHUTDOWN: libc::Ioctl = 0x8004_587d;
    let is_mounted = lab.read("/proc/1/mounts").contains(&format!(" {point} ext4 "));
    let Some(top) = is_mounted.then(|| File::open(lab.path(point)).unwrap()) else { return };
    let how: u32 = if journal { 1 } else { 2 };
    // SAFETY: the call reads one number.
    assert_eq!(
        unsafe { libc::ioctl(top.as_raw_fd(), FS_IOC_SHUTDOWN, &how) },
        0,
        "{}",
        std::io::Error::last_os_error()
    );
}

fn a_cut_at_any_point_loses_nothing_that_was_recorded() {
    // ext4's own care for programs that forget to sync is turned off.
    let mount = |root: &LoopDevice| format!("mount -o data=writeback,noauto_da_alloc,commit=600 {} /srv", root.node);
    let new_node = || {
        let mut root = None;
        let node = Node::new(Lab::isolated(), |lab| {
            let disk = root.insert(LoopDevice::attach(lab, 32));
            lab.sh(&format!("mkfs.ext4 -q {}; {}", disk.node, mount(disk)));
        });
        (node, root.unwrap())
    };
    let (node, _root) = new_node();
    let (before, effects, whole) = (node.files(), node.run_unbroken().len(), node.picture());
    // The last is just after a run has succeeded.
    for (index, point) in seeded_points(39, effects).into_iter().chain([usize::MAX]).enumerate() {
        let (node, root) = new_node();
        let cut = || ["/srv", "/mnt/data"].iter().for_each(|point| shut_down(&node.lab, point, index % 2 == 0));
        let place = node.kill_at(point, cut);
        if place.is_none() {
            cut();
        }
        node.stop_services();
        node.lab.sh(&format!(
            "while mountpoint -q /srv; do umount /mnt/data /srv || true; done; {}; mount -a",
            mount(&root)
        ));
        match &place {
            Some(place) => node.assert_nothing_torn(&before, &whole, place),
            None => assert!(node.files().iter().eq(whole.iter().filter(|(name, _)| name.starts_with('/')))),
        }
        let place = place.unwrap_or("cut after the run".into());
        node.assert_converges(&whole, &place);
        node.assert_filesystem_is_sound(&place);
    }
}

/// It may have renamed a file and not synced its directory, and the next run finds that file right.
fn a_run_syncs_first_only_after_one_that_was_killed() {
    let lab = Lab::new();
    lab.write_plan("steps: {one: {uses: files, when: once, with: {files: [{path: out/file, content: x}]}}}");
    let kill_after_the_rename = |_| if lab.exists("out/file") { Then::Kill } else { Then::GoOn };
    assert_eq!(lab.trace("state", kill_after_the_rename), None);
    let syncs_first = || {
        let mut first = None;
        let status = lab.trace("state", |Moment { effect, .. }| {
            if matches!(effect, Effect::Rename(..) | Effect::SyncAll) {
                first.get_or_insert(effect);
            }
            Then::GoOn
        });
        assert_eq!(status, Some(0));
        matches!(first, Some(Effect::SyncAll))
    };
    assert_eq!([syncs_first(), syncs_first()], [true, false]);
}

/// A step that is done does not run again, so nothing would sweep what a power cut brought back.
fn a_downloads_scratch_is_gone_for_good_before_its_step_is_done() {
    let lab = Lab::new();
    lab.sh("mkdir out; echo x >source");
    lab.write_plan("steps: {one: {uses: download, when: once, with: {urls: source, hash: none, to: out/file}}}");
    let (out, mut order) = (lab.path("out").display().to_string(), Vec::new());
    let status = lab.trace("state", |Moment { effect, .. }| {
        match effect {
            Effect::Remove(path) if parent(&path) == out => order.push("remove"),
            Effect::Sync(path) if path == out => order.push("sync"),
            Effect::Rename(_, to) if to.ends_with("/done") => order.push("done"),
            _ => {}
        }
        Then::GoOn
    });
    assert!(status == Some(0) && order.ends_with(&["remove", "sync", "done"]), "{status:?} {order:?}");
}
