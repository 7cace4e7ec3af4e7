//! The `service` step, where systemd does not run.

use crate::support::{Lab, LoopDevice, Need, assert_contains, wait_until};

cases! {
    [Need::Root]:
        a_service_restarts_only_on_change,
        one_that_dies_while_starting_fails_at_once_with_its_log,
        one_that_dies_before_the_run_ends_fails_it,
        the_limit_on_open_files_is_capped_with_a_note,
        it_never_starts_without_the_disk_that_held_its_data;
}

fn a_service_restarts_only_on_change() {
    let lab = Lab::isolated();
    lab.sh("cp /bin/sleep daemon; echo 1 >conf");
    let plan = "
vars: {level: a}
steps:
  daemon:
    uses: service
    with: {name: daemon, command: [./daemon, 600], user: nobody, env: {LEVEL: '${{ vars.level }}'}, restart-on: [conf]}";
    let pid = || lab.sh("pgrep -x -u nobody daemon").parse::<u32>().expect("exactly one runs");
    lab.run(plan).ok();
    let mut last = pid();
    let mut restarts_after = |script: &str, level: &str| {
        lab.sh(script);
        let status = lab.run_again(&["--var", &format!("level={level}")]).ok().status("daemon");
        let restarted = std::mem::replace(&mut last, pid()) != last;
        assert_eq!(status, if restarted { "changed" } else { "unchanged" });
        restarted
    };
    assert!(!restarts_after("touch conf", "a"));
    assert!(restarts_after("echo 2 >conf", "a"));
    assert!(restarts_after("true", "b"));
    assert!(restarts_after("cp daemon new; mv new daemon", "b"));
    assert!(restarts_after("pkill -x daemon; while pgrep -x daemon; do sleep 0.01; done", "b"));
    assert!(!restarts_after("true", "b"));
}

fn one_that_dies_while_starting_fails_at_once_with_its_log() {
    let lab = Lab::isolated();
    lab.write("daemon.log", "from last week\n");
    let plan = "
steps:
  daemon: {uses: service, with: {name: daemon, command: [sh, -c, 'echo bad flag >&2'], log: daemon.log, ready: {file: never}}}";
    let run = lab
        .run(plan)
        .fails("daemon", &lab.fill("the service daemon has exited. The end of $DIR/daemon.log:\nbad flag"));
    assert!(!run.error("daemon").contains("last week"));
    assert_eq!(lab.read("daemon.log"), "from last week\nbad flag\n");
}

fn one_that_dies_before_the_run_ends_fails_it() {
    let plan = "
steps:
  daemon: {uses: service, when: once, with: {name: daemon, command: [sleep, 600]}}
  later: {uses: exec, when: once, needs: daemon, with: {command: [sh, -c, 'pkill -x sleep; while pgrep -fx \"sleep 600\"; do :; done']}}";
    let lab = Lab::isolated();
    lab.run(plan).fails("daemon", "the service daemon has exited");
    assert_eq!(lab.run_again(&[]).ok().status("daemon"), "changed");
    assert_eq!(lab.sh("pgrep -cfx 'sleep 600'"), "1");
}

fn the_limit_on_open_files_is_capped_with_a_note() {
    let lab = Lab::isolated();
    let hard = lab.sh("ulimit -Hn");
    let plan = "steps: {daemon: {uses: service, with: {name: daemon, command: [sleep, 600], limits: {open-files: 9999999999}}}}";
    assert_contains(&lab.run(plan).ok().stderr, &format!("daemon gets {hard} open files, this machine's hard limit"));
    assert_eq!(lab.sh("prlimit --pid $(pgrep sleep) --nofile --output SOFT --noheadings"), hard);
}

fn it_never_starts_without_the_disk_that_held_its_data() {
    let lab = Lab::isolated();
    let disk = LoopDevice::attach(&lab, 16);
    lab.sh(&format!("mkfs.ext4 -q {0}; mkdir /data; mount {0} /data", disk.node));
    lab.run("steps: {store: {uses: service, with: {name: store, command: [sleep, 600], user: nobody, data: [/data/store]}}}").ok();
    assert_eq!(lab.sh("stat -c '%U %a' /data/store"), "nobody 700");
    lab.sh("pkill sleep; umount /data");
    wait_until("it ends", || lab.sh("pgrep -c sleep || true") == "0");
    let refusal = "its data lies under /data, which is not mounted";
    lab.run_again(&[]).fails("store", refusal);
    lab.sh("rm -r state; echo 'LABEL=data /data ext4 nofail' >/etc/fstab");
    lab.run_again(&[]).fails("store", refusal);
    assert_eq!(lab.sh("ls -A /data; pgrep -c sleep || true"), "0");
}
