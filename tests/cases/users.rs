//! The `users` step.

use serde_json::json;

use crate::support::ssh::{create_public_key, create_users_plan};
use crate::support::{Lab, Need};

cases! {
    []:
        a_name_or_a_key_cannot_smuggle_more;
    [Need::Root]:
        accounts_are_made_and_then_left_alone,
        an_existing_account_keeps_its_groups_and_keys,
        an_account_that_a_full_disk_left_homeless_is_finished,
        a_latin_1_comment_and_a_repeated_group_do_no_harm,
        steps_that_add_users_can_run_together,
        missing_home_is_created_for_its_user,
        changed_home_is_created_and_receives_keys,
        useradd_default_home_base_receives_keys,
        nonexistent_home_is_never_created,
        entries_with_same_name_are_merged,
        symlinked_ssh_directory_fails_only_its_user,
        allow_block_without_optional_paths_is_sufficient;
}

fn a_name_or_a_key_cannot_smuggle_more() {
    let lab = Lab::new();
    for (user, reason) in [
        ("{name: --root}", "is no user or group name"),
        ("{name: a, ssh-keys: [\"t k\\nt other\"]}", "must be one line"),
    ] {
        lab.write_plan(&format!("steps: {{add: {{uses: users, with: {{users: [{user}]}}}}}}"));
        lab.bootwright(&["check", "plan.yaml"]).refused(reason);
    }
}

fn accounts_are_made_and_then_left_alone() {
    let lab = Lab::isolated();
    let plan = "
steps:
  add:
    uses: users
    with:
      users:
        - {name: store, system: true, home: /var/store}
        - {name: admin1, shell: /bin/bash, groups: [adm, operators], ssh-keys: [ssh-ed25519 AAAA one]}";
    lab.run(plan).ok();
    assert_eq!(
        lab.sh("getent passwd store admin1 | cut -d: -f6,7"),
        "/var/store:/sbin/nologin\n/home/admin1:/bin/bash"
    );
    assert_eq!((&*lab.sh("id -Gn admin1"), lab.exists("/var/store")), ("admin1 adm operators", false));
    assert_eq!(
        lab.sh("cd ~admin1; stat -c '%U %a' .ssh .ssh/*; cat .ssh/*"),
        "admin1 700\nadmin1 600\nssh-ed25519 AAAA one"
    );
    lab.run_again(&[]).unchanged();
}

fn an_account_that_a_full_disk_left_homeless_is_finished() {
    let lab = Lab::isolated();
    lab.sh("mount -t tmpfs -o nr_inodes=1,mode=755 full /home");
    lab.run("steps: {add: {uses: users, with: {users: [{name: late}]}}}")
        .fails("add", "cannot create directory /home/late");
    lab.sh("mount -o remount,nr_inodes=100 /home");
    lab.run_again(&[]).ok();
    assert_eq!(lab.sh("stat -c %U:%G /home/late"), "late:late");
    lab.run_again(&[]).unchanged();
}

fn an_existing_account_keeps_its_groups_and_keys() {
    let lab = Lab::isolated();
    lab.sh(
        "useradd -m -d /srv/old -G adm old; mkdir /srv/old/.ssh; printf 'ssh-rsa KEPT' >/srv/old/.ssh/authorized_keys",
    );
    lab.run("steps: {add: {uses: users, with: {users: [{name: old, groups: [disk], ssh-keys: [ssh-rsa NEW]}]}}}").ok();
    assert_eq!(
        (&*lab.sh("id -Gn old"), &*lab.read("/srv/old/.ssh/authorized_keys")),
        ("old adm disk", "ssh-rsa KEPT\nssh-rsa NEW\n")
    );
}

fn a_latin_1_comment_and_a_repeated_group_do_no_harm() {
    let lab = Lab::isolated();
    lab.sh("useradd -m old; mkdir ~old/.ssh; printf 'ssh-rsa KEPT Ren\\xe9\\n' >~old/.ssh/authorized_keys");
    lab.run("steps: {add: {uses: users, with: {users: [{name: old, groups: [ops, ops], ssh-keys: [ssh-rsa NEW]}]}}}")
        .ok();
    let keys = std::fs::read(lab.path("/home/old/.ssh/authorized_keys")).unwrap();
    assert_eq!((&*lab.sh("id -Gn old"), &*keys), ("old ops", &b"ssh-rsa KEPT Ren\xe9\nssh-rsa NEW\n"[..]));
    lab.run_again(&[]).unchanged();
}

fn steps_that_add_users_can_run_together() {
    let lab = Lab::isolated();
    let steps: String = (0..4)
        .map(|n| format!("  s{n}: {{uses: users, with: {{users: [{{name: u{n}, groups: [team]}}]}}}}\n"))
        .collect();
    lab.run(&format!("steps:\n{steps}")).ok();
    assert_eq!(lab.sh("getent group team | cut -d: -f4 | tr , '\\n' | sort | xargs"), "u0 u1 u2 u3");
}

fn missing_home_is_created_for_its_user() {
    let lab = Lab::isolated();
    lab.sh("useradd -M deploy; useradd -M keyless");
    let keys = [create_public_key(1)];
    lab.run(&create_users_plan(json!([
        {"name": "deploy", "ssh-keys": keys},
        {"name": "keyless"},
        {"name": "git", "system": true, "home": "/srv/vcs/git", "ssh-keys": keys},
    ])))
    .ok();
    assert_eq!(
        lab.sh("stat -c '%U %a' /home/deploy /home/keyless /srv/vcs/git /srv/vcs"),
        "deploy 700\nkeyless 700\ngit 700\nroot 755"
    );
    lab.run_again(&[]).unchanged();
}

fn changed_home_is_created_and_receives_keys() {
    let (lab, key) = (Lab::isolated(), create_public_key(1));
    lab.run(&create_users_plan(json!([{"name": "ops", "ssh-keys": [key]}]))).ok();
    lab.write("/home/ops/data", "kept");
    lab.run(&create_users_plan(json!([{"name": "ops", "home": "/srv/ops", "ssh-keys": [key]}]))).ok();
    assert_eq!(lab.sh("stat -c '%n %U' ~ops; cat ~ops/.ssh/authorized_keys"), format!("/srv/ops ops\n{key}"));
    assert_eq!(lab.read("/home/ops/data"), "kept");
    lab.run_again(&[]).unchanged();
}

fn useradd_default_home_base_receives_keys() {
    let (lab, key) = (Lab::isolated(), create_public_key(1));
    lab.sh("mkdir /srv/homes; useradd -D -b /srv/homes");
    lab.run(&create_users_plan(json!([{"name": "ops", "ssh-keys": [key]}]))).ok();
    assert_eq!(lab.sh("echo ~ops; cat ~ops/.ssh/authorized_keys"), format!("/srv/homes/ops\n{key}"));
    assert!(!lab.exists("/home/ops"));
    lab.run_again(&[]).unchanged();
}

fn nonexistent_home_is_never_created() {
    let lab = Lab::isolated();
    lab.sh("rm -rf /nonexistent; useradd -M -d /nonexistent tunnel");
    lab.run(&create_users_plan(json!([{"name": "tunnel"}]))).unchanged();
    lab.run(&create_users_plan(json!([{"name": "tunnel", "ssh-keys": [create_public_key(1)]}])))
        .fails("accounts", "its home is /nonexistent; set `home`");
    assert!(!lab.exists("/nonexistent"));
}

fn entries_with_same_name_are_merged() {
    let (lab, keys) = (Lab::isolated(), [1, 2].map(create_public_key));
    lab.run(&create_users_plan(json!([
        {"name": "ops", "shell": "/bin/sh", "groups": ["adm"], "ssh-keys": [keys[0]]},
        {"name": "ops", "shell": "/bin/bash", "groups": ["disk"], "ssh-keys": [keys[1]]},
    ])))
    .ok();
    lab.run_again(&[]).unchanged();
    assert_eq!(lab.sh("getent passwd ops | cut -d: -f7; id -Gn ops"), "/bin/bash\nops adm disk");
    assert_eq!(lab.sh("cat ~ops/.ssh/authorized_keys"), keys.join("\n"));
}

fn symlinked_ssh_directory_fails_only_its_user() {
    let (lab, key) = (Lab::isolated(), create_public_key(1));
    lab.sh("useradd -m first; mkdir -m 700 ~first/private; ln -s private ~first/.ssh; chown -h first ~first/.ssh");
    lab.run(&create_users_plan(json!([{"name": "first", "ssh-keys": [key]}, {"name": "second", "ssh-keys": [key]}])))
        .fails("accounts", "a link leads it out of the grants to /home/first/private");
    assert_eq!(lab.sh("stat -c %U ~first/private; ls -A ~first/private"), "root");
    assert_eq!(lab.sh("cat ~second/.ssh/authorized_keys"), key);
}

fn allow_block_without_optional_paths_is_sufficient() {
    let (lab, key) = (Lab::isolated(), create_public_key(1));
    let allow = json!({
        "read": ["/etc/passwd", "/etc/group"], "write": ["/home/ops/.ssh"], "unconfined": true,
        "run": [["useradd", "**"], ["usermod", "**"], ["groupadd", "**"]],
    });
    let step = json!({"uses": "users", "allow": allow, "with": {"users": [{"name": "ops", "ssh-keys": [key]}]}});
    lab.run(&format!("steps: {{accounts: {step}}}")).ok();
    assert_eq!(lab.sh("cat ~ops/.ssh/authorized_keys"), key);
    lab.run_again(&[]).unchanged();
}
