//! The `disk` step and the `mount` and `format` grants, on loop devices.

use std::process::Stdio;

use crate::support::{Lab, LoopDevice, Need, Run, assert_contains, wait_until};

cases! {
    [Need::Root]:
        a_blank_disk_is_formatted_mounted_and_listed_once,
        a_used_disk_keeps_its_data,
        ext4_with_a_zeroed_start_is_not_formatted,
        a_disk_whose_probe_fails_is_not_formatted,
        noise_is_formatted_only_if_the_plan_says_so,
        a_disk_is_found_again_after_kernel_names_swap,
        a_late_disk_is_used_and_an_absent_one_is_named,
        only_a_disk_that_was_never_used_may_be_skipped,
        a_mount_hides_no_files_and_no_other_disk,
        mount_and_format_are_granted_apart,
        the_host_formats_no_used_disk_for_any_plugin;
    [Need::Root, Need::Program("mkfs.xfs"), Need::Program("cryptsetup"), Need::Program("sfdisk")]:
        what_holds_anything_else_never_reaches_mkfs,
        xfs_is_made_on_request,
        a_blank_partition_is_formatted_and_a_used_one_is_not;
}

const LINK: &str = "/dev/disk/by-id/data";

fn plan(device: &str, more: &str) -> String {
    format!("steps: {{disk: {{uses: disk, with: {{device: {device}, mount: /mnt/data, {more}}}}}}}")
}

fn lab_with_disk() -> (Lab, LoopDevice) {
    let lab = Lab::isolated();
    let disk = LoopDevice::attach(&lab, 32);
    disk.link_at(&lab, LINK);
    (lab, disk)
}

/// The step must fail for this reason, and leave the disk, the mounts and fstab as they were.
#[track_caller]
fn assert_left_alone(lab: &Lab, disk: &LoopDevice, plan: &str, reason: &str) {
    let machine = || (lab.sh("sync /dev/loop*; cat /proc/mounts /etc/fstab"), disk.digest());
    let before = machine();
    lab.run(plan).fails("disk", reason);
    assert_eq!(machine(), before);
}

fn a_blank_disk_is_formatted_mounted_and_listed_once() {
    let (lab, disk) = lab_with_disk();
    lab.write("/etc/fstab", "# kept\n");
    let run = lab.run(&plan(LINK, "options: ['discard,noatime'], format-options: [-L, made]")).ok();
    let uuid = lab.sh(&format!("blkid -p -s UUID -o value {}", disk.node));
    assert_eq!(run.output("disk", "uuid"), uuid);
    assert_eq!(lab.sh("findmnt -rno FSTYPE,LABEL,OPTIONS /mnt/data"), "ext4 made rw,nosuid,nodev,noatime,discard");
    lab.run_again(&[]).unchanged();
    assert_eq!(
        lab.read("/etc/fstab"),
        format!("# kept\nUUID={uuid} /mnt/data ext4 discard,noatime,nosuid,nodev,nofail,x-bootwright 0 2\n")
    );
    lab.sh(&format!("umount /mnt/data; mount -a; mountpoint /mnt/data; umount /mnt/data; rm {}; mount -a", disk.node));
}

fn a_used_disk_keeps_its_data() {
    let (lab, _disk) = lab_with_disk();
    lab.sh(&format!("mkdir seed; echo precious >seed/member; mkfs.ext4 -q -d seed {LINK}"));
    lab.run(&plan(LINK, "persist: false")).ok();
    assert_eq!([lab.read("/mnt/data/member"), lab.read("/etc/fstab")], ["precious\n", ""]);
}

fn xfs_is_made_on_request() {
    let lab = Lab::isolated();
    let disk = LoopDevice::attach(&lab, 320);
    let mounts = lab.read("/proc/1/mounts").len();
    let run = lab.run(&plan(&disk.node, "filesystem: xfs"));
    assert_eq!(lab.sh(&format!("blkid -p -s TYPE -o value {}", disk.node)), "xfs");
    // Not every kernel can mount it.
    if lab.read("/proc/filesystems").contains("xfs") {
        run.ok();
        assert_eq!(lab.sh("findmnt -no FSTYPE /mnt/data"), "xfs");
    } else {
        run.fails("disk", "cannot mount");
        assert_eq!(lab.read("/proc/1/mounts").len(), mounts);
    }
}

/// blkid exits 0 for any partition, as it tells where that lies.
fn a_blank_partition_is_formatted_and_a_used_one_is_not() {
    let (lab, disk) = lab_with_disk();
    lab.sh(&format!("echo , | sfdisk -q --no-tell-kernel --label gpt {LINK}; partx --add {}", disk.node));
    let name = disk.node.trim_start_matches("/dev/");
    lab.sh(&format!("mknod /dev/part b $(tr : ' ' </sys/class/block/{name}p1/dev); echo data >/dev/part"));
    let refusal = lab.run(&plan("/dev/part", ""));
    lab.sh("dd if=/dev/zero of=/dev/part count=1 status=none");
    let made = lab.run_again(&[]);
    // The kernel would keep the partition for the loop device's next user.
    lab.sh(&format!("umount /mnt/data || true; partx --delete {}", disk.node));
    refusal.fails("disk", "no known signature yet holds data");
    assert_eq!(made.ok().status("disk"), "changed");
}

fn ext4_with_a_zeroed_start_is_not_formatted() {
    let (lab, disk) = lab_with_disk();
    lab.sh(&format!("mkfs.ext4 -q {LINK}"));
    for length in ["4K", "6M"] {
        lab.sh(&format!("dd if=/dev/zero of={LINK} bs={length} count=1 conv=fsync status=none"));
        assert_left_alone(&lab, &disk, &plan(LINK, ""), "no known signature yet holds data");
    }
}

fn a_disk_whose_probe_fails_is_not_formatted() {
    let (lab, disk) = lab_with_disk();
    let break_blkid = |status| {
        lab.sh(&format!(
            "cd /usr/local/sbin; printf '#!/bin/sh\necho I/O error >&2; exit {status}' >blkid; chmod +x blkid"
        ))
    };
    break_blkid(4);
    assert_left_alone(&lab, &disk, &plan(LINK, ""), "blkid exited with status 4: I/O error");
    // Status 2 is what it says of a blank disk, and of one that it could not read.
    lab.sh(&format!("mkfs.ext4 -q {LINK}"));
    break_blkid(2);
    assert_left_alone(&lab, &disk, &plan(LINK, ""), "is not blank");
}

fn what_holds_anything_else_never_reaches_mkfs() {
    let (lab, disk) = lab_with_disk();
    lab.sh("cd /usr/local/sbin; printf '#!/bin/sh\ntouch /reached' >mkfs.ext4; chmod +x mkfs.ext4");
    lab.write("lvm", lvm_label());
    for (make, found) in [
        ("mkfs.ext2 -q", "it holds ext2"),
        ("mkswap", "it holds swap"),
        ("echo -n key | cryptsetup luksFormat -q --type luks1 --pbkdf-force-iterations 1000", "it holds crypto_LUKS"),
        ("dd if=lvm conv=fsync status=none >", "it holds LVM2_member"),
        ("echo 'label: gpt' | sfdisk -q --no-tell-kernel", "a gpt partition table"),
        ("echo , | sfdisk -q --no-tell-kernel", "a dos partition table"),
    ] {
        lab.sh(&format!("dd if=/dev/zero of={LINK} bs=1M count=32 status=none; {make} {LINK}"));
        assert_left_alone(&lab, &disk, &plan(LINK, "accept-noise: true"), found);
    }
    assert!(!lab.exists("/reached"));
}

/// The start of a physical volume: a label in the second sector, with LVM's own CRC.
fn lvm_label() -> Vec<u8> {
    let mut body = [&32u32.to_le_bytes()[..], b"LVM2 001", &[b'a'; 32]].concat();
    body.resize(512 - 20, 0);
    let shift = |crc: u32, _| (crc >> 1) ^ (0xedb8_8320 * (crc & 1));
    let crc = body.iter().fold(0xf597_a6cf_u32, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift));
    [&[0; 512][..], b"LABELONE", &1u64.to_le_bytes(), &crc.to_le_bytes(), &body].concat()
}

fn noise_is_formatted_only_if_the_plan_says_so() {
    let (lab, disk) = lab_with_disk();
    lab.sh(&format!("yes noise | head -c 32M >{LINK}"));
    assert_left_alone(&lab, &disk, &plan(LINK, ""), "`accept-noise: true`");
    lab.run(&plan(LINK, "accept-noise: true")).ok();
    assert_eq!(lab.sh("findmnt -no FSTYPE /mnt/data"), "ext4");
}

fn a_disk_is_found_again_after_kernel_names_swap() {
    let lab = Lab::isolated();
    let (ours, other) = (LoopDevice::attach(&lab, 32), LoopDevice::attach(&lab, 32));
    let blank = other.digest();
    ours.show_at(&lab, "/dev/sdb");
    lab.run(&plan("/dev/sdb", "wait: 0s")).ok();
    lab.sh("echo precious >/mnt/data/member; umount /mnt/data");
    other.show_at(&lab, "/dev/sdb");
    assert_contains(&lab.run_again(&[]).ok().stderr, "has moved from /dev/sdb");
    assert_eq!(lab.read("/mnt/data/member"), "precious\n");
    lab.sh(&format!("umount /mnt/data; rm {}", ours.node));
    assert_left_alone(&lab, &other, &plan("/dev/sdb", "wait: 0s"), "/dev/sdb is another disk now");
    assert_eq!(other.digest(), blank);
}

fn a_late_disk_is_used_and_an_absent_one_is_named() {
    let lab = Lab::isolated();
    lab.run(&plan(LINK, "wait: 200ms")).fails("disk", &format!("gave up on {LINK} after 200ms: no such device"));
    lab.write_plan(&plan(LINK, ""));
    let log = std::fs::File::create(lab.path("log")).unwrap();
    let waiting = lab.run_command("plan.yaml").stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    wait_until("the step starts", || lab.read("log").contains("disk: started"));
    let disk = LoopDevice::attach(&lab, 32);
    disk.link_at(&lab, LINK);
    Run::from(waiting.wait_with_output().unwrap()).ok();
    assert_eq!(lab.sh("findmnt -no SOURCE /mnt/data"), disk.node);
}

fn only_a_disk_that_was_never_used_may_be_skipped() {
    let lab = Lab::isolated();
    assert_eq!(lab.run(&plan(LINK, "if-missing: skip, wait: 0s")).ok().status("disk"), "skipped");
    let disk = LoopDevice::attach(&lab, 32);
    disk.link_at(&lab, LINK);
    lab.run_again(&[]).ok();
    lab.sh(&format!("umount /mnt/data; rm {LINK} {}", disk.node));
    lab.run_again(&[]).fails("disk", "which was mounted here before");
}

fn a_mount_hides_no_files_and_no_other_disk() {
    let (lab, disk) = lab_with_disk();
    lab.write("/mnt/data/member", "precious");
    assert_left_alone(&lab, &disk, &plan(LINK, ""), "would hide the files in /mnt/data, such as member");
    lab.sh("mount -t tmpfs theirs /mnt/data");
    assert_left_alone(&lab, &disk, &plan(LINK, "hide-files: true"), "theirs is mounted at /mnt/data already");
    lab.sh("umount /mnt/data");
    lab.run_again(&[]).ok();
    assert_eq!(lab.sh("ls /mnt/data; umount /mnt/data; cat /mnt/data/member"), "lost+found\nprecious");
}

fn mount_and_format_are_granted_apart() {
    let (lab, disk) = lab_with_disk();
    let other = LoopDevice::attach(&lab, 32);
    let blank = other.digest();
    let mount_grant = format!(
        "mount: [{{device: {LINK}, at: /mnt/data, options: [noatime]}}, {{device: /srv/from, at: /mnt/bound}}]"
    );
    let format = format!("[format, {LINK}]");
    lab.tries(
        &format!("{{{mount_grant}}}"),
        &[(&format!("[probe, {LINK}]"), "*Blank"), (&format, &format!("*`format: [{LINK}]`"))],
    );
    assert_eq!(disk.digest(), blank);
    lab.write("/srv/from/file", "bound");
    lab.tries(
        &format!("{{{mount_grant}, format: [{LINK}], write: [/srv/from]}}"),
        &[
            (&format!("[format, {}]", other.node), "denied: format"),
            (&format!("[format, {LINK}, -d, /etc]"), "denied: format"),
            (&format, "ok"),
            (&format!("[mount, {LINK}, /mnt/other]"), &format!("*`mount: [{{device: {LINK}, at: /mnt/other}}]`")),
            (&format!("[mount, {LINK}, /mnt/data, suid]"), "denied: mount"),
            (&format!("[mount, {LINK}, /mnt/data, noatime]"), "ok"),
            ("[bind, /etc, /mnt/bound]", "denied: mount /etc"),
            ("[bind, /srv/from, /mnt/bound]", "ok"),
            ("[mounts]", "ok: /mnt/data /mnt/bound"),
        ],
    );
    assert_eq!((other.digest(), lab.exists("/mnt/other"), &*lab.read("/mnt/bound/file")), (blank, false, "bound"));
}

fn the_host_formats_no_used_disk_for_any_plugin() {
    let (lab, disk) = lab_with_disk();
    lab.sh(&format!("mkfs.ext4 -q {LINK}"));
    let before = disk.digest();
    let allow = format!("{{format: [{{device: {LINK}, accept-noise: true}}]}}");
    lab.tries(&allow, &[(&format!("[format, {LINK}]"), "*is not blank, so it is not formatted: it holds ext4")]);
    assert_eq!(disk.digest(), before);
}
