//! SELinux labels, compared with what libselinux finds in Debian's policy. No policy is loaded into the kernel: a stub
//! selinuxfs turns labelling on, and labels are stored as plain extended attributes.

use crate::support::{Lab, LoopDevice, Need, sha256};

cases! {
    [Need::Root, Need::Program("matchpathcon"), Need::Program("getfattr"), Need::Tool(FILE_CONTEXTS)]:
        new_entries_get_the_label_of_the_policy,
        labels_equal_libselinux_across_the_policy,
        replaced_file_keeps_its_label,
        rule_added_during_the_run_is_used,
        new_filesystem_gets_the_label_of_its_mount_point,
        nothing_is_labelled_when_selinux_is_disabled;
}

const FILE_CONTEXTS: &str = "/etc/selinux/default/contexts/files/file_contexts";

fn create_selinux_lab() -> Lab {
    let lab = Lab::isolated();
    lab.sh("mount -t tmpfs none /sys/fs; mkdir /sys/fs/selinux; echo 1 >/sys/fs/selinux/enforce");
    lab
}

fn get_label(lab: &Lab, path: &str) -> String {
    lab.sh(&format!("getfattr -h --absolute-names --only-values -n security.selinux {path} | tr -d '\\0'"))
}

#[track_caller]
fn assert_policy_labels(lab: &Lab, paths: &[&str]) {
    for path in paths {
        assert_eq!(get_label(lab, path), lab.sh(&format!("matchpathcon -n {path}")), "{path}");
    }
}

fn new_entries_get_the_label_of_the_policy() {
    let lab = create_selinux_lab();
    lab.write("source", "new");
    lab.sh("useradd -m ops; rm -rf /etc/resolv.conf /etc/localtime /var/log/nginx /opt/tool");
    lab.run(&format!(
        "
steps:
  files:
    uses: files
    with:
      directories: [{{path: /var/log/nginx/site}}]
      files: [{{path: /etc/resolv.conf, content: x}}, {{path: /home/ops/.ssh/authorized_keys, content: x, owner: ops}}]
      links: [{{path: /etc/localtime, target: /usr/share/zoneinfo/UTC}}]
  download: {{uses: download, with: {{urls: $DIR/source, hash: 'sha256:{}', to: /opt/tool/bin/tool}}}}",
        sha256("new")
    ))
    .ok();
    assert_eq!(get_label(&lab, "/etc/resolv.conf"), "system_u:object_r:net_conf_t:s0");
    assert_policy_labels(&lab, &["/var/log/nginx", "/var/log/nginx/site", "/etc/localtime"]);
    assert_policy_labels(&lab, &["/home/ops/.ssh", "/home/ops/.ssh/authorized_keys"]);
    assert_policy_labels(&lab, &["/opt/tool", "/opt/tool/bin", "/opt/tool/bin/tool"]);
    lab.run_again(&[]).unchanged();
}

/// Writes a file at a path derived from every tenth rule. An alias maps a private tree to `/`, so all of them are new.
fn labels_equal_libselinux_across_the_policy() {
    let lab = create_selinux_lab();
    lab.sh(&format!("mount -t tmpfs none /mnt; echo '/mnt/tree /' >{FILE_CONTEXTS}.subs"));
    let rules =
        lab.sh(&format!("cat {FILE_CONTEXTS} {FILE_CONTEXTS}.homedirs | grep ^/ | awk 'NR % 10 == 0 {{print $1}}'"));
    let derive_path = |pattern: &str| {
        let text = pattern.replace("(/.*)?", "/any").replace("[^/]", "x").replace(".*", "any").replace("\\.", ".");
        text.replace(|c: char| !c.is_ascii_alphanumeric() && !"/._-".contains(c), "")
            .trim_end_matches(['/', '.'])
            .to_owned()
    };
    let aliased = ["/lib/systemd/system/a.service", "/etc/systemd/system/b.service", "/var/run/sshd.pid"];
    let mut paths: Vec<String> = rules.lines().chain(aliased).map(derive_path).collect();
    paths.retain(|path| !path.contains("//") && !path.contains("/./") && !path.contains("/../") && !path.is_empty());
    paths.sort();
    paths.dedup();
    let is_leaf = |path: &&String| !paths.iter().any(|other| other.starts_with(&format!("{path}/")));
    let files: Vec<String> =
        paths.iter().filter(is_leaf).map(|path| format!("{{path: '/mnt/tree{path}', content: x}}")).collect();
    assert!(files.len() > 300, "{} paths", files.len());
    lab.run(&format!("steps: {{files: {{uses: files, with: {{files: [{}]}}}}}}", files.join(", "))).ok();
    let expected = lab.sh("find /mnt/tree -mindepth 1 | xargs matchpathcon | grep -v '<<none>>' | sort");
    let actual = lab.sh(r#"find /mnt/tree -mindepth 1 | xargs getfattr --absolute-names -d -m security.selinux |
        awk -F'"' '/^# file: / {path = substr($0, 9)} /^security/ {print path "\t" $2}' | sort"#);
    for (actual, expected) in actual.lines().zip(expected.lines()) {
        assert_eq!(actual, expected);
    }
    assert_eq!(actual.lines().count(), expected.lines().count());
    assert!(expected.lines().count() > 300, "{expected}");
}

fn replaced_file_keeps_its_label() {
    let lab = create_selinux_lab();
    let label = "system_u:object_r:httpd_sys_content_t:s0";
    lab.sh(&format!("echo old | tee /etc/custom /etc/hosts; setfattr -n security.selinux -v {label} /etc/custom"));
    lab.run("steps: {files: {uses: files, with: {files: [{path: /etc/custom, content: x}, {path: /etc/hosts, content: x}]}}}")
        .ok();
    assert_eq!(get_label(&lab, "/etc/custom"), label);
    assert_policy_labels(&lab, &["/etc/hosts"]);
}

fn rule_added_during_the_run_is_used() {
    let lab = create_selinux_lab();
    let label = "system_u:object_r:httpd_sys_content_t:s0";
    lab.run(&format!(
        "
steps:
  rule: {{uses: files, with: {{files: [{{path: {FILE_CONTEXTS}.local, content: '/srv/site(/.*)? {label}'}}]}}}}
  site: {{uses: files, needs: rule, with: {{files: [{{path: /srv/site/index.html, content: x}}]}}}}"
    ))
    .ok();
    assert_eq!(get_label(&lab, "/srv/site/index.html"), label);
}

fn new_filesystem_gets_the_label_of_its_mount_point() {
    let lab = create_selinux_lab();
    let disk = LoopDevice::attach(&lab, 32);
    lab.run(&format!("steps: {{disk: {{uses: disk, with: {{device: {}, mount: /var/lib/mysql}}}}}}", disk.node)).ok();
    lab.sh("mountpoint /var/lib/mysql");
    assert_policy_labels(&lab, &["/var/lib/mysql", "/var/lib/mysql/lost+found"]);
    lab.sh("setfattr -n security.selinux -v system_u:object_r:var_t:s0 /var/lib/mysql");
    lab.run_again(&[]).unchanged();
    assert_eq!(get_label(&lab, "/var/lib/mysql"), "system_u:object_r:var_t:s0");
}

fn nothing_is_labelled_when_selinux_is_disabled() {
    let lab = Lab::isolated();
    lab.run("steps: {files: {uses: files, with: {files: [{path: /etc/app/config, content: x}]}}}").ok();
    assert_eq!(lab.sh("getfattr -d -m security.selinux /etc/app /etc/app/config"), "");
}
