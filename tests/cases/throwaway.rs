//! `try`.

use crate::support::{BOOTWRIGHT, Lab, NOBODY, Need, Reply, Run, Server, assert_contains};

cases! {
    []:
        it_lists_what_changed_and_leaves_nothing,
        it_lists_a_directory_only_if_its_mode_or_owner_changed,
        it_shows_no_home_socket_or_secret,
        it_has_only_loopback_unless_online,
        it_exits_as_the_plan_and_the_command_do;
    [Need::Root]:
        it_needs_no_root;
}

const PLAN: &str = "
steps:
  disk: {uses: disk, with: {device: /dev/disk/by-id/data, mount: /mnt/data}}
  user: {uses: users, with: {users: [{name: tried, system: true}]}}
  files:
    uses: files
    needs: [disk, user]
    with:
      files:
        - {path: /mnt/data/file, content: inside, owner: tried}
        - {path: /usr/local/bin/tried, content: x}
        - {path: kept, content: overwritten}
  daemon: {uses: service, needs: user, with: {name: tried, command: [sh, -c, 'sleep 600; :', $DIR], user: tried}}
  confined: {uses: exec, allow: {run: [[id]]}, with: {command: [id]}}";

/// `launcher` is a shell command that starts bootwright.
fn try_and_find_nothing_left(lab: &Lab, launcher: &str) -> Run {
    let run =
        Run::of(lab.command("sh").args(["-c", &format!("{launcher} try plan.yaml -- cat /mnt/data/file kept")])).ok();
    assert!(run.stdout.starts_with("insideoverwritten"), "{}", run.stdout);
    for line in [
        "added   /usr/local/bin/tried",
        "changed /etc/passwd",
        "changed $DIR/kept",
        "Simulated:",
        "the disk /dev/disk/by-id/data",
    ] {
        assert_contains(&run.stdout, &lab.fill(line));
    }
    assert_eq!(lab.read("kept"), "original");
    assert!(
        !lab.exists("/usr/local/bin/tried")
            && !lab.exists("/mnt/data/file")
            && !lab.read("/etc/passwd").contains("tried")
    );
    assert_eq!(lab.sh("pgrep -cf \"600; : $PWD\" || true"), "0");
    run
}

fn lab_with_plan() -> Lab {
    let lab = Lab::new();
    lab.write("kept", "original");
    lab.write_plan(PLAN);
    lab
}

fn it_lists_what_changed_and_leaves_nothing() {
    let lab = lab_with_plan();
    try_and_find_nothing_left(&lab, BOOTWRIGHT);
    assert_eq!(lab.sh("ls | xargs"), "kept plan.yaml");
}

fn it_needs_no_root() {
    let lab = lab_with_plan();
    lab.sh(&format!("cp {BOOTWRIGHT} .; chown -R {NOBODY}:{NOBODY} ."));
    let run = try_and_find_nothing_left(
        &lab,
        &format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups ./bootwright"),
    );
    assert_contains(&run.stdout, "owners and users");
}

fn it_lists_a_directory_only_if_its_mode_or_owner_changed() {
    let lab = Lab::new();
    lab.sh("mkdir closed passed");
    lab.write_plan("steps: {a: {uses: files, with: {directories: [{path: closed, mode: 0700}, {path: passed/new}]}}}");
    let listed = lab.bootwright(&["try", "plan.yaml"]).ok().stdout;
    assert_contains(&listed, &lab.fill("changed $DIR/closed\n"));
    assert_contains(&listed, &lab.fill("added   $DIR/passed/new\n"));
    assert!(!listed.contains("/passed\n"), "{listed}");
}

fn it_shows_no_home_socket_or_secret() {
    let (lab, elsewhere) = (Lab::new(), Lab::new());
    elsewhere.write("file", "shared");
    lab.write_plan("steps: {}");
    let outside = elsewhere.dir().to_str().unwrap();
    let script =
        format!("find /root /home /run -mindepth 1; find /dev -type b; ls /etc/shadow {outside}; cat {outside}/file");
    let look =
        |options: &[&str]| lab.bootwright(&[&["try", "plan.yaml"], options, &["--", "sh", "-c", &script]].concat());
    assert_eq!(look(&[]).exits(1).stdout.split("ok:").next(), Some(""));
    assert_contains(&look(&["--share", outside]).ok().stdout, "file\nshared");
}

fn it_has_only_loopback_unless_online() {
    let lab = Lab::new();
    let server = Server::start(&lab, |_| Reply::new(200, ""));
    lab.write_plan(&format!("steps: {{reach: {{uses: wait, timeout: 2s, with: {{http: '{}'}}}}}}", server.url("/")));
    lab.bootwright(&["try", "--json", "plan.yaml"]).fails("reach", "Connection refused");
    assert!(server.requests().is_empty());
    lab.bootwright(&["try", "--online", "plan.yaml"]).ok();
}

fn it_exits_as_the_plan_and_the_command_do() {
    let lab = Lab::new();
    lab.write_plan("steps: {a: {uses: files}}");
    let run =
        lab.bootwright(&["try", "--json", "plan.yaml", "--", "sh", "-c", "echo noise; touch /made; exit 7"]).exits(1);
    assert_eq!((&run.json()["command_status"], &run.json()["changes"][0]["path"]), (&7.into(), &"/made".into()));
    lab.write_plan("steps: {a: {uses: nothing}}");
    assert_eq!(lab.bootwright(&["try", "plan.yaml", "--", "echo", "ran"]).refused("no plugin `nothing`").stdout, "");
}
