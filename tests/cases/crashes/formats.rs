//! A format that was cut off is done again, and no other disk is touched for it.

use std::sync::LazyLock;

use crate::support::tracer::{Effect, Moment, Then};
use crate::support::{Lab, LoopDevice, Need, assert_contains};

cases! {
    [Need::Root]:
        ext4_is_made_again_wherever_mkfs_was_killed,
        another_disk_under_the_same_name_is_left_alone,
        what_was_put_on_the_disk_since_is_left_alone,
        a_finished_format_is_never_done_again;
    [Need::Root, Need::Program("mkfs.xfs")]:
        xfs_is_made_again_wherever_mkfs_was_killed;
}

const LINK: &str = "/dev/disk/by-id/data";
const AGAIN: &str = "did not finish formatting";

fn lab_with_disk(mebibytes: u64, with: &str) -> (Lab, LoopDevice) {
    let lab = Lab::isolated();
    let disk = LoopDevice::attach(&lab, mebibytes);
    disk.link_at(&lab, LINK);
    lab.write_plan(&format!(
        "steps: {{disk: {{uses: disk, with: {{device: {LINK}, mount: /mnt/data, wait: 10s, {with}}}}}}}"
    ));
    (lab, disk)
}

/// Runs the plan, and kills it when mkfs has done this many writes and syncs. Gives how many it did.
fn kill_mkfs(lab: &Lab, after: usize) -> usize {
    let mut seen = 0;
    lab.trace("state", |Moment { effect, program }| {
        let counts =
            ["mke2fs", "mkfs.xfs"].contains(&&*program) && matches!(effect, Effect::Write(_) | Effect::Sync(_));
        seen += usize::from(counts);
        if seen > after { Then::Kill } else { Then::GoOn }
    });
    seen.min(after)
}

static EXT4_WRITES: LazyLock<usize> = LazyLock::new(|| kill_mkfs(&lab_with_disk(32, "").0, usize::MAX));

/// A lab whose mke2fs has written all but its first superblock.
fn nearly_formatted() -> (Lab, LoopDevice) {
    let (lab, disk) = lab_with_disk(32, "");
    kill_mkfs(&lab, *EXT4_WRITES - 3);
    assert_eq!(
        lab.sh(&format!(
            "blkid -p {LINK} || dumpe2fs -h -o superblock=8193 -o blocksize=1024 {LINK} 2>&1 | grep -c 0xEF53"
        )),
        "1"
    );
    (lab, disk)
}

/// Tries points spread over the whole of mkfs, and each of its last.
fn assert_made_again(mebibytes: u64, with: &str, check: &str) {
    let writes = kill_mkfs(&lab_with_disk(mebibytes, with).0, usize::MAX);
    let mut redone = 0;
    for after in (0..5).map(|part| writes * part / 5).chain(writes - 4..writes) {
        let (lab, _disk) = lab_with_disk(mebibytes, with);
        kill_mkfs(&lab, after);
        redone += usize::from(lab.run_again(&[]).ok().stderr.contains(AGAIN));
        lab.sh(&format!(
            "echo data >/mnt/data/file; umount /mnt/data; {check} {LINK}; [ -z \"$(ls state/v1/formats)\" ]"
        ));
    }
    assert!(redone >= 3, "only {redone} kills left a format unfinished");
}

fn ext4_is_made_again_wherever_mkfs_was_killed() {
    assert_made_again(32, "", "e2fsck -fn");
    assert_made_again(32, "format-options: [-U, 0F0E0D0C-0b0a-0908-0706-050403020100]", "e2fsck -fn");
}

fn xfs_is_made_again_wherever_mkfs_was_killed() {
    assert_made_again(320, "filesystem: xfs", "xfs_repair -n");
}

#[track_caller]
fn assert_left_alone(lab: &Lab, disk: &LoopDevice, reason: &str) {
    lab.sh(&format!("sync {LINK}"));
    let before = disk.digest();
    lab.run_again(&[]).fails("disk", reason);
    lab.sh(&format!("sync {LINK}"));
    assert_eq!(disk.digest(), before);
}

fn another_disk_under_the_same_name_is_left_alone() {
    let (lab, ours) = nearly_formatted();
    // Even one with the very same bytes.
    let other = LoopDevice::attach(&lab, 32);
    lab.sh(&format!("cat {} >{}", ours.node, other.node));
    other.link_at(&lab, LINK);
    assert_left_alone(&lab, &other, "no known signature yet holds data");
    ours.link_at(&lab, LINK);
    assert_contains(&lab.run_again(&["--dry-run"]).ok().stdout, "would format");
    assert_contains(&lab.run_again(&[]).ok().stderr, AGAIN);
}

fn what_was_put_on_the_disk_since_is_left_alone() {
    let zero_the_start = format!("dd if=/dev/zero of={LINK} bs=4K count=1 status=none");
    for (put, reason) in [
        (format!("mkfs.ext4 -q {LINK}; {zero_the_start}"), "no known signature yet holds data"),
        (format!("yes data | head -c 32M >{LINK}; {zero_the_start}"), "no known signature yet holds data"),
        (format!("tar -cf {LINK} plan.yaml"), "no known signature yet holds data"),
        (format!("mkswap {LINK}"), "it holds swap"),
    ] {
        let (lab, disk) = nearly_formatted();
        lab.sh(&put);
        assert_left_alone(&lab, &disk, reason);
    }
}

fn a_finished_format_is_never_done_again() {
    let (lab, disk) = lab_with_disk(32, "");
    kill_mkfs(&lab, *EXT4_WRITES - 1);
    assert_ne!(lab.sh("ls state/v1/formats"), "");
    lab.sh(&format!("mkdir by-hand; mount {LINK} by-hand; echo precious >by-hand/member; umount by-hand"));
    lab.run_again(&[]).ok();
    assert_eq!(lab.read("/mnt/data/member"), "precious\n");
    lab.sh(&format!("umount /mnt/data; dd if=/dev/zero of={LINK} bs=4K count=1 status=none"));
    assert_left_alone(&lab, &disk, "no known signature yet holds data");
}
