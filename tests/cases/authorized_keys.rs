//! The keys that `users` authorizes, checked against a real sshd.

use serde_json::json;

use crate::support::packing::base64;
use crate::support::ssh::{create_public_key, create_users_plan};
use crate::support::{Lab, Need, Run, assert_contains};

cases! {
    []:
        invalid_key_is_rejected_before_any_change;
    [Need::Root]:
        comment_is_updated_only_on_the_steps_own_line,
        two_steps_with_the_same_key_converge,
        thousands_of_keys_are_each_written_once;
    [Need::Root, Need::Program("sshd"), Need::Program("ssh")]:
        key_only_account_logs_in_with_and_without_pam,
        never_set_password_is_unlocked_and_explicit_lock_is_kept,
        restriction_replaces_every_unrestricted_line,
        restriction_declared_after_the_plain_key_applies,
        every_openssh_key_type_is_accepted,
        sshd_enforces_google_key_expiry,
        home_rejected_by_strict_modes_fails_the_step;
}

const KEYS_FILE: &str = "/home/ops/.ssh/authorized_keys";
const RESTRICTION: &str = r#"restrict,command="echo \"restricted, #1\"""#;

fn declare_keys(lab: &Lab, keys: &[&str]) -> Run {
    lab.run(&create_users_plan(json!([{"name": "ops", "ssh-keys": keys}])))
}

fn create_account_with_keys(lab: &Lab, content: impl AsRef<[u8]>) {
    lab.sh("useradd -m -p '*' ops");
    lab.write(KEYS_FILE, content);
}

#[track_caller]
fn assert_login_output(lab: &Lab, key_file: &str, expected: &str) {
    assert_eq!(lab.run_ssh_login("ops", key_file, "UsePAM no").ok().stdout.trim(), expected);
}

#[track_caller]
fn assert_login_denied(lab: &Lab, user: &str, key_file: &str) {
    assert_contains(&lab.run_ssh_login(user, key_file, "UsePAM no").exits(255).stderr, "Permission denied");
}

fn invalid_key_is_rejected_before_any_change() {
    let (lab, key) = (Lab::new(), create_public_key(1));
    for (line, reason) in [
        (key[..key.len() - 8].to_owned(), "the key data is truncated or corrupt"),
        (key.replace("ssh-ed25519", "ssh-rsa"), "the key type does not match the key data"),
        (format!("restrct {key}"), "unknown or malformed option `restrct`"),
        (format!("from=10.0.0.1 {key}"), "unknown or malformed option `from`"),
        (format!("command=\"unterminated {key}"), "expected `[OPTIONS] TYPE KEY [COMMENT]`"),
        (format!("ops:{key}"), "expected `[OPTIONS] TYPE KEY [COMMENT]`"),
    ] {
        lab.write_plan(&create_users_plan(json!([{"name": "ops", "ssh-keys": [key, line]}])));
        lab.bootwright(&["check", "plan.yaml"]).refused(&format!("user ops: invalid ssh-keys[1]: {reason}"));
    }
}

fn key_only_account_logs_in_with_and_without_pam() {
    let lab = Lab::isolated();
    let key = lab.generate_ssh_key("id", "ed25519");
    declare_keys(&lab, &[&key]).ok();
    for option in ["UsePAM no", "UsePAM yes"] {
        assert_eq!(lab.run_ssh_login("ops", "id", option).ok().stdout, "ops\n");
    }
    assert_eq!(lab.sh("getent shadow ops | cut -d: -f2"), "*");
}

fn never_set_password_is_unlocked_and_explicit_lock_is_kept() {
    let lab = Lab::isolated();
    let keys = [lab.generate_ssh_key("id", "ed25519")];
    lab.sh("useradd -m ops; useradd -m keyless; useradd -m -p '*' locked; usermod --lock locked");
    let users = json!([{"name": "ops", "ssh-keys": keys}, {"name": "locked", "ssh-keys": keys}, {"name": "keyless"}]);
    assert_contains(&lab.run(&create_users_plan(users)).ok().stderr, "user locked is locked in /etc/shadow");
    assert_eq!(lab.sh("getent shadow ops locked keyless | cut -d: -f2"), "*\n!*\n!");
    assert_login_output(&lab, "id", "ops");
    assert_login_denied(&lab, "locked", "id");
    lab.run_again(&[]).unchanged();
}

fn restriction_replaces_every_unrestricted_line() {
    let lab = Lab::isolated();
    let key = lab.generate_ssh_key("id", "ed25519");
    let material = key.rsplit_once(' ').unwrap().0;
    let unrelated = format!("# {key}\n{} {material}\n", create_public_key(1));
    let variants = format!("{key}\r\n  {}\ncommand=\"id -un\" {material} Ren", material.replace(' ', "\t"));
    create_account_with_keys(&lab, [unrelated.as_bytes(), variants.as_bytes(), b"\xe9\n"].concat());
    assert_login_output(&lab, "id", "ops");

    let restricted = format!("{RESTRICTION} {key}");
    lab.write_plan(&create_users_plan(json!([{"name": "ops", "ssh-keys": [restricted]}])));
    assert_eq!(lab.run_again(&["--dry-run"]).ok().status("accounts"), "changed");
    assert_login_output(&lab, "id", "ops");
    lab.run_again(&[]).ok();
    assert_eq!(lab.read(KEYS_FILE), format!("{unrelated}{restricted}\n"));
    for option in ["UsePAM no", "UsePAM yes"] {
        assert_eq!(lab.run_ssh_login("ops", "id", option).ok().stdout, "restricted, #1\n");
    }
    lab.run_again(&[]).unchanged();
}

fn restriction_declared_after_the_plain_key_applies() {
    let lab = Lab::isolated();
    let key = lab.generate_ssh_key("id", "ed25519");
    let (remote, restricted) = (format!("from=\"192.0.2.1\" {key}"), format!("{RESTRICTION} {key}"));
    declare_keys(&lab, &[&key, &remote, &restricted]).ok();
    assert_eq!(lab.read(KEYS_FILE), format!("{remote}\n{restricted}\n"));
    assert_login_output(&lab, "id", "restricted, #1");
    lab.run_again(&[]).unchanged();
}

fn every_openssh_key_type_is_accepted() {
    let lab = Lab::isolated();
    let key_types = [("rsa", "rsa -b 2048"), ("p256", "ecdsa"), ("p384", "ecdsa -b 384"), ("p521", "ecdsa -b 521")];
    let mut keys: Vec<String> = key_types.iter().map(|(name, key_type)| lab.generate_ssh_key(name, key_type)).collect();
    keys[0] = keys[0].replace("ssh-rsa", "rsa-sha2-512");
    let authority = lab.generate_ssh_key("ca", "ed25519");
    lab.generate_ssh_key("signed", "ed25519");
    keys.push(format!("cert-authority,principals=\"ops@example.com\" {authority}"));
    keys.push(lab.sh("ssh-keygen -q -s ca -I test -n ops@example.com signed.pub; cat signed-cert.pub"));
    lab.sh("cut -d' ' -f2 p256.pub | base64 -d | tail -c 65 >point");
    let point = std::fs::read(lab.path("point")).unwrap();
    for fields in [
        &[&b"sk-ssh-ed25519@openssh.com"[..], &[7; 32], b"ssh:"][..],
        &[&b"sk-ecdsa-sha2-nistp256@openssh.com"[..], b"nistp256", &point, b"ssh:"][..],
    ] {
        let blob: Vec<u8> =
            fields.iter().flat_map(|field| [&(field.len() as u32).to_be_bytes()[..], field].concat()).collect();
        keys.push(format!("verify-required {} {}", str::from_utf8(fields[0]).unwrap(), base64(&blob)));
    }
    lab.run(&create_users_plan(json!([{"name": "ops", "ssh-keys": keys}]))).ok();
    assert_eq!(lab.read(KEYS_FILE), keys.join("\n") + "\n");
    assert_eq!(lab.sh(&format!("ssh-keygen -lf {KEYS_FILE} | wc -l")), keys.len().to_string());
    for key_file in ["rsa", "p521", "signed"] {
        assert_login_output(&lab, key_file, "ops");
    }
    lab.run_again(&[]).unchanged();
}

fn sshd_enforces_google_key_expiry() {
    let lab = Lab::isolated();
    let key = lab.generate_ssh_key("id", "ed25519");
    let material = key.rsplit_once(' ').unwrap().0;
    let add_expiry = |year| format!(r#"{material} google-ssh {{"expireOn":"{year}-01-01T00:00:00+0000"}}"#);
    declare_keys(&lab, &[&add_expiry(2999)]).ok();
    assert_login_output(&lab, "id", "ops");
    lab.run_again(&[]).unchanged();
    declare_keys(&lab, &[&add_expiry(2020)]).ok();
    assert_eq!(lab.read(KEYS_FILE), format!("expiry-time=\"20200101000000\" {}\n", add_expiry(2020)));
    assert_login_denied(&lab, "ops", "id");
}

fn home_rejected_by_strict_modes_fails_the_step() {
    let lab = Lab::isolated();
    let key = lab.generate_ssh_key("id", "ed25519");
    lab.sh("useradd -m ops; chown 4321 ~ops");
    declare_keys(&lab, &[&key]).fails("accounts", "/home/ops is owned by uid 4321 (StrictModes). Run `chown ops");
    assert_login_denied(&lab, "ops", "id");
    lab.sh("chown ops ~ops; chmod 777 ~ops");
    lab.run_again(&[]).fails("accounts", "/home/ops has mode 0777 (StrictModes). Run `chmod go-w /home/ops`");
    assert_login_denied(&lab, "ops", "id");
    assert_eq!(lab.mode("/home/ops"), 0o777);

    lab.write("/etc/ssh/sshd_config.d/10-shared.conf", "StrictModes no\n");
    lab.run_again(&[]).ok();
    assert_eq!(lab.run_ssh_login("ops", "id", "StrictModes no").ok().stdout, "ops\n");
}

fn comment_is_updated_only_on_the_steps_own_line() {
    let (lab, [foreign, own]) = (Lab::isolated(), [1, 2].map(create_public_key));
    create_account_with_keys(&lab, format!("{foreign} added by hand\n"));
    for comment in ["first", "second"] {
        declare_keys(&lab, &[&format!("{foreign} {comment}"), &format!("{own} {comment}")]).ok();
        assert_eq!(lab.read(KEYS_FILE), format!("{foreign} added by hand\n{own} {comment}\n"));
    }
    lab.run_again(&[]).unchanged();
}

fn two_steps_with_the_same_key_converge() {
    let (lab, keys) = (Lab::isolated(), [0, 1, 2].map(create_public_key));
    let create_step = |index: usize| {
        let user = json!({"name": "ops", "ssh-keys": [format!("{} step-{index}", keys[0]), keys[index]]});
        json!({"uses": "users", "with": {"users": [user]}})
    };
    lab.run(&format!("steps: {}", json!({"first": create_step(1), "second": create_step(2)}))).ok();
    lab.run_again(&[]).unchanged();
    let content = lab.read(KEYS_FILE);
    assert_eq!(keys.map(|key| content.matches(&key).count()), [1, 1, 1]);
}

fn thousands_of_keys_are_each_written_once() {
    let lab = Lab::isolated();
    let keys: Vec<String> = (0..5000).map(create_public_key).collect();
    create_account_with_keys(&lab, keys.join("\n"));
    let restricted: Vec<String> = keys.iter().map(|key| format!("restrict {key}")).collect();
    lab.run(&create_users_plan(json!([{"name": "ops", "ssh-keys": restricted}]))).ok();
    assert!(lab.read(KEYS_FILE).lines().eq(restricted.iter().map(String::as_str)));
    lab.run_again(&[]).unchanged();
}
