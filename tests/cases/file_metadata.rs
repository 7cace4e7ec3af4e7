//! Metadata of replaced and new files: ACLs, extended attributes, inode flags, mount points and the owners of parents.

use crate::support::{BOOTWRIGHT, Lab, LoopDevice, Need, sha256};

cases! {
    [Need::Root, Need::Program("setfacl"), Need::Program("setfattr"), Need::Program("chattr")]:
        replaced_file_keeps_acl_attributes_and_flags,
        explicit_mode_sets_the_acl_mask,
        default_acl_applies_to_new_entries_only,
        copy_does_not_give_the_acl_mask_to_the_group,
        capabilities_do_not_pass_to_new_content,
        fstab_and_installed_binary_keep_their_metadata,
        immutable_file_is_refused_before_any_file_is_replaced;
    [Need::Root]:
        bind_mounted_file_is_overwritten_in_place,
        bind_mounted_file_is_written_in_a_read_only_directory,
        bind_mounted_file_is_intact_when_its_disk_is_full,
        setgid_directory_keeps_its_bit_and_passes_it_on,
        file_that_replaces_a_link_to_a_private_file_is_private,
        parents_inside_a_home_belong_to_its_user,
        missing_home_is_created_for_its_user,
        parents_outside_a_home_belong_to_root;
}

fn make_files_plan(config: &str) -> String {
    format!("steps: {{files: {{uses: files, with: {{{config}}}}}}}")
}

/// Returns a step that downloads the lab's file `source`, whose content is `new`.
fn make_download_step(options: &str) -> String {
    format!("{{uses: download, with: {{urls: $DIR/source, hash: 'sha256:{}', {options}}}}}", sha256("new"))
}

fn get_metadata(lab: &Lab, path: &str) -> String {
    lab.sh(&format!("stat -c '%a %U:%G' {path}; getfacl -c {path}; getfattr -d -m - {path}; lsattr {path} || true"))
}

fn get_acl(lab: &Lab, path: &str) -> String {
    lab.sh(&format!("getfacl -acE {path} | xargs"))
}

fn get_owners(lab: &Lab, paths: &str) -> String {
    lab.sh(&format!("stat -c %U {paths} | xargs"))
}

fn replaced_file_keeps_acl_attributes_and_flags() {
    let lab = Lab::new();
    lab.write("source", "new");
    lab.sh("for name in written downloaded; do
              echo old >$name; chown daemon:bin $name; chmod 400 $name; setfacl -m u:nobody:r $name; chattr +d $name
              setfattr -n user.origin -v backup $name; setfattr -n trusted.tag -v 0x00ff $name
            done");
    let expected = ["written", "downloaded"].map(|path| get_metadata(&lab, path));
    let files = "{uses: files, with: {files: [{path: written, content: new}]}}";
    lab.run(&format!("steps: {{files: {files}, download: {}}}", make_download_step("to: downloaded"))).ok();
    assert_eq!([lab.read("written"), lab.read("downloaded")], ["new", "new"]);
    assert_eq!(["written", "downloaded"].map(|path| get_metadata(&lab, path)), expected);
    lab.run_again(&[]).unchanged();
}

fn explicit_mode_sets_the_acl_mask() {
    let lab = Lab::new();
    lab.sh("echo old >key; chmod 600 key; setfacl -m u:nobody:rw key");
    lab.run(&make_files_plan("files: [{path: key, content: new, mode: 0640}]")).ok();
    assert_eq!(get_acl(&lab, "key"), "user::rw- user:nobody:rw- group::--- mask::r-- other::---");
    lab.run_again(&[]).unchanged();
}

fn default_acl_applies_to_new_entries_only() {
    let lab = Lab::new();
    lab.write("source", "new");
    lab.sh("mkdir shared; echo old >shared/old; chmod 640 shared/old; setfacl -dm u:nobody:rwx,o::- shared
            mkdir shared/by-mkdir; touch shared/by-touch");
    let files =
        "{uses: files, with: {files: [{path: shared/old, content: new}, {path: shared/parent/new, content: new}]}}";
    lab.run(&format!("steps: {{files: {files}, download: {}}}", make_download_step("to: shared/downloaded"))).ok();
    assert_eq!(get_acl(&lab, "shared/old"), "user::rw- group::r-- other::---");
    assert_eq!(get_acl(&lab, "shared/parent"), get_acl(&lab, "shared/by-mkdir"));
    for path in ["shared/parent/new", "shared/downloaded"] {
        assert_eq!(get_acl(&lab, path), get_acl(&lab, "shared/by-touch"), "{path}");
    }
    lab.run_again(&[]).unchanged();
}

fn copy_does_not_give_the_acl_mask_to_the_group() {
    let lab = Lab::new();
    lab.sh("echo key >key; chmod 600 key; setfacl -m u:nobody:rw key");
    lab.run(&make_files_plan("files: [{path: copy, from: key}]")).ok();
    assert_eq!([lab.mode("key"), lab.mode("copy")], [0o660, 0o600]);
}

fn capabilities_do_not_pass_to_new_content() {
    let lab = Lab::new();
    // cap_net_bind_service=ep
    lab.sh("echo old >program; chmod 4755 program
            setfattr -n security.capability -v 0x0100000200040000000000000000000000000000 program");
    lab.run(&make_files_plan("files: [{path: program, content: new}]")).ok();
    assert_eq!((lab.mode("program"), &*lab.sh("getfattr -d -m security.capability program")), (0o755, ""));
}

fn fstab_and_installed_binary_keep_their_metadata() {
    let lab = Lab::isolated();
    let disk = LoopDevice::attach(&lab, 32);
    lab.write_plan(&format!("steps: {{disk: {{uses: disk, with: {{device: {}, mount: /mnt/data}}}}}}", disk.node));
    lab.sh("touch fstab-file; ln -sf $DIR/fstab-file /etc/fstab; mkdir -p root/usr/local/bin
            echo old >root/usr/local/bin/bootwright; chmod 755 root/usr/local/bin/bootwright");
    let paths = ["fstab-file", "root/usr/local/bin/bootwright"];
    for path in paths {
        lab.sh(&format!("chgrp bin {path}; setfacl -m u:nobody:r {path}; setfattr -n user.origin -v image {path}"));
    }
    let expected = paths.map(|path| get_metadata(&lab, path));
    lab.run_again(&[]).ok();
    lab.bootwright(&["install", "--root", &lab.fill("$DIR/root")]).ok();
    lab.sh(&format!("grep /mnt/data fstab-file; cmp {BOOTWRIGHT} {}", paths[1]));
    assert_eq!(paths.map(|path| get_metadata(&lab, path)), expected);
}

fn immutable_file_is_refused_before_any_file_is_replaced() {
    let lab = Lab::isolated();
    let disk = LoopDevice::attach(&lab, 16);
    lab.sh(&format!(
        "mkfs.ext4 -q {0}; mount {0} /mnt; echo -n old | tee /mnt/first /mnt/locked; chattr +i /mnt/locked",
        disk.node
    ));
    lab.run(&make_files_plan("files: [{path: /mnt/first, content: new}, {path: /mnt/locked, content: new}]"))
        .fails("files", "cannot write /mnt/locked: the file is immutable; run `chattr -i`");
    assert_eq!(lab.sh("cd /mnt; ls -A | xargs; cat first locked"), "first locked lost+found\noldold");
    lab.run(&make_files_plan("files: [{path: /mnt/locked, content: old}]")).unchanged();
}

fn bind_mounted_file_is_overwritten_in_place() {
    let lab = Lab::isolated();
    lab.write("source", "new");
    lab.sh("echo old >hosts; chown daemon hosts; mount --bind hosts /etc/hosts");
    for content in ["longer than the old content", "short"] {
        lab.run(&make_files_plan(&format!("files: [{{path: /etc/hosts, content: {content}, mode: 0640}}]"))).ok();
        assert_eq!((&*lab.read("hosts"), lab.mode("hosts")), (content, 0o640));
        lab.run_again(&[]).unchanged();
    }
    lab.run(&format!("steps: {{download: {}}}", make_download_step("to: /etc/hosts"))).ok();
    assert_eq!([lab.read("hosts"), get_owners(&lab, "hosts")], ["new", "daemon"]);
    assert_eq!(lab.sh("find /etc -maxdepth 1 -name '.bootwright-*'"), "");
}

fn bind_mounted_file_is_written_in_a_read_only_directory() {
    let lab = Lab::isolated();
    lab.sh("mount -t tmpfs none /mnt; touch /mnt/hosts /mnt/plain; mount -o remount,ro /mnt
            echo old >hosts; mount --bind hosts /mnt/hosts");
    lab.run(&make_files_plan("files: [{path: /mnt/hosts, content: new}]")).ok();
    assert_eq!((&*lab.read("hosts"), lab.mode("hosts")), ("new", 0o644));
    lab.run(&make_files_plan("files: [{path: /mnt/plain, content: new}]")).fails("files", "Read-only file system");
}

fn bind_mounted_file_is_intact_when_its_disk_is_full() {
    let lab = Lab::isolated();
    lab.sh("mount -t tmpfs -o size=64k none /mnt; echo -n old >/mnt/hosts; mount --bind /mnt/hosts /etc/hosts
            head -c 1M /dev/zero >large");
    lab.run(&make_files_plan("files: [{path: /etc/hosts, from: large, mode: 0600}]"))
        .fails("files", "cannot write /etc/hosts: No space left on device");
    assert_eq!((&*lab.read("/etc/hosts"), lab.mode("/etc/hosts")), ("old", 0o644));
}

fn setgid_directory_keeps_its_bit_and_passes_it_on() {
    let lab = Lab::new();
    lab.sh("mkdir team; chgrp bin team; chmod 2755 team");
    lab.run(&make_files_plan(
        "directories: [{path: team, mode: 0775}, {path: team/inbox, mode: 0770}], files: [{path: team/a/b, content: x}]",
    ))
    .ok();
    assert_eq!(lab.sh("stat -c %a:%G team team/inbox team/a team/a/b | xargs"), "2775:bin 2770:bin 2755:bin 644:bin");
    lab.run_again(&[]).unchanged();
}

fn file_that_replaces_a_link_to_a_private_file_is_private() {
    let lab = Lab::new();
    lab.sh(
        "echo old | tee token stub; chown daemon token stub; chmod 600 token; ln -s token private; ln -s stub public",
    );
    lab.run(&make_files_plan("files: [{path: private, content: new}, {path: public, content: new}]")).ok();
    assert_eq!(lab.sh("stat -c %a:%U private public | xargs; cat token stub"), "600:daemon 644:root\nold\nold");
}

fn parents_inside_a_home_belong_to_its_user() {
    let lab = Lab::isolated();
    lab.write("source", "new");
    lab.sh("mkdir /var/homes; ln -s var/homes /homes; useradd -m -d /homes/ops ops");
    let files = "{uses: files, with: {
        directories: [{path: /homes/ops/.cache/a/b, owner: ops}],
        files: [{path: /homes/ops/.kube/config, content: x, owner: ops}, {path: /homes/ops/.policy/a, content: x, owner: root}],
        links: [{path: /homes/ops/.config/a/link, target: $DIR/source}]}}";
    let download = make_download_step("to: /homes/ops/.local/bin/tool, owner: ops");
    lab.run(&format!("steps: {{files: {files}, download: {download}}}")).ok();
    let parents = "/homes/ops/{.cache,.cache/a,.kube,.config,.config/a,.local,.local/bin}";
    assert_eq!(get_owners(&lab, parents), ["ops"; 7].join(" "));
    assert_eq!(get_owners(&lab, "/homes/ops/.policy /var/homes"), "root root");
    lab.run_again(&[]).unchanged();
}

fn missing_home_is_created_for_its_user() {
    let lab = Lab::isolated();
    lab.sh("useradd -M -d /srv/people/ops ops");
    lab.run(&make_files_plan("files: [{path: /srv/people/ops/.kube/config, content: x, owner: ops}]")).ok();
    assert_eq!(lab.sh("stat -c %a:%U /srv/people{,/ops,/ops/.kube} | xargs"), "755:root 700:ops 755:ops");
}

fn parents_outside_a_home_belong_to_root() {
    let lab = Lab::isolated();
    lab.sh("useradd -m ops; useradd -r -M -d /usr/share shared; useradd -r -M -d /run/privsep privsep");
    lab.run(&make_files_plan(
        "files: [{path: /srv/app/config, content: x, owner: ops}, {path: /usr/share/new-app/config, content: x, owner: shared},
                 {path: /run/privsep/config, content: x}]",
    ))
    .ok();
    assert_eq!(get_owners(&lab, "/srv/app /usr/share /usr/share/new-app /run/privsep"), "root root root root");
}
