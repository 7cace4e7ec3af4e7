//! Mounts and fstab lines on a machine that already has some, on loop devices.

use crate::support::{Lab, LoopDevice, Need, assert_contains};

cases! {
    [Need::Root]:
        hidden_mount_does_not_count_as_mounted,
        bind_mount_of_subdirectory_does_not_count_as_mounted,
        nested_mounts_and_writers_are_ordered,
        conflicting_mounts_are_rejected_before_any_change,
        mount_points_from_outputs_are_checked,
        mount_never_hides_another_mount,
        cloned_filesystems_get_distinct_fstab_sources,
        equivalent_fstab_line_is_accepted,
        changed_options_remount_filesystem,
        unexpected_read_only_mount_fails_step,
        used_disk_is_not_skipped_after_mount_point_changes;
    [Need::Root, Need::Program("sfdisk")]:
        fstab_line_by_partition_tag_is_accepted;
}

fn create_lab<const DISK_COUNT: usize>() -> (Lab, [LoopDevice; DISK_COUNT]) {
    let lab = Lab::isolated();
    let disks = std::array::from_fn(|_| LoopDevice::attach(&lab, 16));
    (lab, disks)
}

/// `step_keys` ends in a comma unless it is empty.
fn format_step(name: &str, device: &str, mount_point: &str, step_keys: &str) -> String {
    format!("  {name}: {{uses: disk, {step_keys} with: {{device: {device}, mount: '{mount_point}', wait: 0s}}}}\n")
}

fn format_plan(device: &str, config_keys: &str) -> String {
    format!("steps: {{disk: {{uses: disk, with: {{device: {device}, mount: /mnt/data, {config_keys}}}}}}}")
}

#[track_caller]
fn assert_on_device(lab: &Lab, path: &str, device: &str) {
    assert_eq!(
        lab.sh(&format!("stat --format %d {path}")),
        lab.sh(&format!("stat --dereference --format %r {device}"))
    );
}

fn hidden_mount_does_not_count_as_mounted() {
    let (lab, [disk]) = create_lab();
    lab.run(&format_plan(&disk.node, "")).ok();
    lab.sh("mount -t tmpfs cover /mnt; mkdir /mnt/data; touch /mnt/data/stray");
    lab.run_again(&[]).fails("disk", "would hide the files in /mnt/data");
    lab.sh("rm /mnt/data/stray");
    assert_eq!(lab.run_again(&[]).ok().status("disk"), "changed");
    assert_on_device(&lab, "/mnt/data", &disk.node);
    lab.run_again(&[]).unchanged();
}

fn bind_mount_of_subdirectory_does_not_count_as_mounted() {
    let (lab, [disk]) = create_lab();
    lab.sh(&format!("mkfs.ext4 -q {0}; mkdir /mnt/{{data,all}}; mount {0} /mnt/all", disk.node));
    lab.sh("mount --bind /mnt/all/lost+found /mnt/data");
    lab.run(&format_plan(&disk.node, "")).fails("disk", "is mounted at /mnt/data already");
    assert_eq!(lab.read("/etc/fstab"), "");
}

fn nested_mounts_and_writers_are_ordered() {
    let (lab, [parent, child]) = create_lab();
    let writer = "  writer: {uses: files, with: {files: [{path: /mnt/data/wal/log, content: x}]}}\n";
    let child_step = format_step("child", &child.node, "/mnt/data/wal", "");
    let absent_parent =
        lab.run(&format!("steps:\n{child_step}{}", format_step("parent", "/dev/absent", "/mnt/data", "")));
    assert_eq!(absent_parent.fails("parent", "no such device").status("child"), "blocked");
    lab.run(&format!("steps:\n{writer}{child_step}{}", format_step("parent", &parent.node, "/mnt/data", ""))).ok();
    lab.sh("umount --recursive /mnt/data; mount --all");
    assert_on_device(&lab, "/mnt/data", &parent.node);
    assert_on_device(&lab, "/mnt/data/wal/log", &child.node);
    lab.run_again(&[]).unchanged();
}

fn conflicting_mounts_are_rejected_before_any_change() {
    let (lab, [first, second]) = create_lab();
    let blank_digest = first.digest();
    let first_step = format_step("first", &first.node, "/mnt/data/wal", "");
    for (mount_point, reason) in [("/mnt/data", "would hide /mnt/data/wal"), ("/mnt/data/wal", "mounts another device")]
    {
        let second_step = format_step("second", &second.node, mount_point, "needs: [first],");
        lab.run(&format!("steps:\n{first_step}{second_step}")).refused(reason);
    }
    assert_eq!((first.digest(), lab.exists("/mnt/data")), (blank_digest, false));
    let alternative = "  absent: {uses: disk, with: {device: /dev/absent, mount: /mnt/data/wal, if-missing: skip}}\n";
    lab.run(&format!("steps:\n{alternative}{first_step}")).ok();
}

fn mount_points_from_outputs_are_checked() {
    let (lab, [parent, child]) = create_lab();
    let blank_digest = child.digest();
    let format_plan = |child_mount_point: &str| {
        format!(
            "steps:\n{}{}  top: {{uses: exec, with: {{command: [printf, /mnt/data]}}}}\n  \
             below: {{uses: exec, with: {{command: [printf, /mnt/data/wal]}}}}",
            format_step("child", &child.node, child_mount_point, ""),
            format_step("parent", &parent.node, "${{ steps.top.stdout }}", ""),
        )
    };
    lab.run(&format_plan("${{ steps.below.stdout }}")).fails("child", "Add `needs: [parent]`");
    assert_eq!(child.digest(), blank_digest);
    lab.sh("umount /mnt/data");
    lab.run(&format_plan("${{ steps.top.stdout }}/wal")).ok();
    assert_on_device(&lab, "/mnt/data", &parent.node);
    assert_on_device(&lab, "/mnt/data/wal", &child.node);
}

fn mount_never_hides_another_mount() {
    let (lab, [disk]) = create_lab();
    let blank_digest = disk.digest();
    lab.sh("mkdir -p /mnt/data/wal; mount -t tmpfs other /mnt/data/wal");
    lab.run(&format_plan(&disk.node, "hide-files: true"))
        .fails("disk", "would hide the mount of other at /mnt/data/wal");
    assert_eq!(disk.digest(), blank_digest);
}

fn cloned_filesystems_get_distinct_fstab_sources() {
    let (lab, [original, clone]) = create_lab();
    lab.sh(&format!("mkfs.ext4 -q {0}; dd if={0} of={1} conv=fsync bs=1M status=none", original.node, clone.node));
    original.link_at(&lab, "/dev/disk/by-id/original");
    let original_step = format_step("a", "/dev/disk/by-id/original", "/mnt/a", "");
    lab.run(&format!("steps:\n{original_step}{}", format_step("b", &clone.node, "/mnt/b", "")))
        .fails("b", "have the same filesystem UUID");
    assert!(!lab.read("/etc/fstab").contains("/mnt/b"));
    clone.link_at(&lab, "/dev/disk/by-id/clone");
    lab.run_again(&[]).ok();
    lab.sh("umount /mnt/a /mnt/b; mount --all");
    assert_on_device(&lab, "/mnt/a", &original.node);
    assert_on_device(&lab, "/mnt/b", &clone.node);
    // The clone is not a substitute for the detached original.
    lab.sh(&format!("umount /mnt/a; rm /dev/disk/by-id/original {}", original.node));
    assert_eq!(lab.run_again(&[]).fails("a", "no such device").status("b"), "unchanged");
}

#[track_caller]
fn assert_line_is_accepted(lab: &Lab, device: &str, source: &str) {
    let line = format!("{source} /mnt/data/ auto defaults 0 2\n");
    lab.write("/etc/fstab", &line);
    lab.run(&format_plan(device, "")).ok();
    assert_eq!(lab.read("/etc/fstab"), line);
}

fn equivalent_fstab_line_is_accepted() {
    let (lab, [disk, other]) = create_lab();
    lab.sh(&format!("mkfs.ext4 -q -L 'my data' {}; mkfs.ext4 -q -L other {}", disk.node, other.node));
    disk.link_at(&lab, "/dev/disk/by-id/data");
    let uuid = lab.sh(&format!("blkid --probe --match-tag UUID --output value {}", disk.node));
    for source in ["LABEL=my\\040data", &format!("UUID=\"{uuid}\""), &disk.node, "/dev/disk/by-id/data", "ID=data"] {
        assert_line_is_accepted(&lab, &disk.node, source);
    }
    lab.sh(&format!("e2label {} twin; e2label {} twin", disk.node, other.node));
    for (line, reason) in [
        (format!("{} /mnt/data ext4 defaults", other.node), "is another device"),
        ("LABEL=twin /mnt/data ext4 defaults".into(), "matches several devices"),
        (format!("UUID={uuid} /mnt/data xfs defaults"), "another filesystem type"),
        (format!("UUID={uuid} /mnt/data ext4 noauto"), "has `noauto`"),
    ] {
        lab.write("/etc/fstab", &line);
        lab.run_again(&[]).fails("disk", reason);
        assert_eq!(lab.read("/etc/fstab"), line);
    }
}

fn fstab_line_by_partition_tag_is_accepted() {
    /// The kernel would keep the partition for the loop device's next user.
    struct PartitionGuard<'a>(&'a Lab, &'a LoopDevice);
    impl Drop for PartitionGuard<'_> {
        fn drop(&mut self) {
            self.0.sh(&format!("umount /mnt/data || true; partx --delete {} || true", self.1.node));
        }
    }
    let (lab, [disk]) = create_lab();
    let (partition, uuid) = (format!("{}p1", disk.node), "0f1e2d3c-4b5a-4978-8695-a4b3c2d1e0f9");
    let _guard = PartitionGuard(&lab, &disk);
    lab.sh(&format!(
        "echo name=data,uuid={uuid} | sfdisk -q --no-tell-kernel --label gpt {0}; partx --add {0}
         mknod {partition} b $(tr : ' ' </sys/class/block/$(basename {partition})/dev); mkfs.ext4 -q {partition}",
        disk.node
    ));
    assert_line_is_accepted(&lab, &partition, &format!("PARTUUID={uuid}"));
    assert_line_is_accepted(&lab, &partition, "PARTLABEL=data");
}

fn changed_options_remount_filesystem() {
    let (lab, [disk]) = create_lab();
    let read_options = || lab.sh("findmnt --noheadings --output OPTIONS /mnt/data");
    lab.run(&format_plan(&disk.node, "")).ok();
    let default_options = read_options();
    lab.write_plan(&format_plan(&disk.node, "options: [noatime, discard, suid, ro]"));
    assert_contains(&lab.run_again(&["--dry-run"]).ok().stdout, "would remount /mnt/data");
    assert_eq!(read_options(), default_options);
    lab.run_again(&[]).ok();
    assert_eq!(read_options(), "ro,nodev,noatime,discard");
    lab.run_again(&[]).unchanged();
    lab.run(&format_plan(&disk.node, "")).ok();
    assert_eq!(read_options(), default_options);
}

fn unexpected_read_only_mount_fails_step() {
    let (lab, [disk]) = create_lab();
    lab.sh(&format!("mkfs.ext4 -q {0}; mkdir /mnt/data; mount -o ro {0} /mnt/data", disk.node));
    lab.run(&format_plan(&disk.node, "")).fails("disk", "is mounted read-only at /mnt/data");
    lab.sh("mount -o remount,rw /mnt/data");
    lab.run_again(&[]).ok();
    lab.run_again(&[]).unchanged();
}

fn used_disk_is_not_skipped_after_mount_point_changes() {
    let (lab, [disk]) = create_lab();
    let plan = format_plan(&disk.node, "if-missing: skip, wait: 0s");
    lab.run(&plan).ok();
    lab.sh(&format!("umount /mnt/data; rm {}", disk.node));
    lab.run(&plan.replace("/mnt/data", "/mnt/moved")).fails("disk", "which was mounted here before");
}
