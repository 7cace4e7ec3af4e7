//! Services under real systemd.

use crate::support::{BOOTABLE, BOOTWRIGHT, Lab, LoopDevice, Need, assert_contains};

cases! {
    [Need::Root, BOOTABLE]:
        a_unit_restarts_only_on_change_and_reports_a_failed_start,
        a_unit_that_we_did_not_write_is_left_alone,
        a_confined_unit_outlasts_an_upgrade_during_the_run,
        units_start_on_a_later_boot_but_never_without_their_disk;
}

fn a_unit_restarts_only_on_change_and_reports_a_failed_start() {
    let lab = Lab::booted();
    let plan = |command| {
        format!(
            "steps: {{one: {{uses: service, with: {{name: one, command: {command}, limits: {{open-files: 4000}}}}}}}}"
        )
    };
    let pid = || lab.sh("systemctl show --value -p MainPID one");
    lab.run(&plan("[sleep, 600]")).ok();
    let first = pid();
    assert_eq!(
        lab.sh(&format!("systemctl is-enabled one; prlimit --pid {first} --nofile -o SOFT --noheadings | xargs")),
        "enabled\n4000"
    );
    lab.run_again(&[]).unchanged();
    assert_eq!(pid(), first);
    lab.run(&plan("[sleep, 700]")).ok();
    assert_eq!(lab.sh("pgrep -a sleep"), format!("{} /usr/bin/sleep 700", pid()));
    let dying = plan("[sh, -c, 'echo no such flag; exit 2'], ready: {file: /never}");
    lab.run(&dying).fails("one", "no such flag");
}

fn a_confined_unit_outlasts_an_upgrade_during_the_run() {
    let lab = Lab::booted();
    lab.write_plan(
        "
steps:
  upgrade: {uses: exec, with: {cwd: /opt, command: [sh, -c, 'cp bootwright new; mv new bootwright']}}
  one: {uses: service, needs: upgrade, allow: {run: [[sleep, '*']], service: [one]}, with: {name: one, command: [sleep, 600]}}",
    );
    assert_eq!(
        lab.sh(&format!("cp {BOOTWRIGHT} /opt; /opt/bootwright run plan.yaml >&2; systemctl is-active one")),
        "active"
    );
}

fn a_unit_that_we_did_not_write_is_left_alone() {
    let lab = Lab::booted();
    lab.write("/etc/systemd/system/theirs.service", "[Service]\nExecStart=/bin/true\n");
    let before = lab.sh("ls /etc/systemd/system; cat /etc/systemd/system/theirs.service");
    for name in ["theirs", "dbus"] {
        let plan = format!("steps: {{one: {{uses: service, with: {{name: {name}, command: [sleep, 600]}}}}}}");
        lab.run(&plan).fails("one", &format!("{name}.service is a unit that bootwright did not write"));
    }
    assert_eq!(lab.sh("ls /etc/systemd/system; cat /etc/systemd/system/theirs.service"), before);
}

fn units_start_on_a_later_boot_but_never_without_their_disk() {
    let mut lab = Lab::booted();
    let disk = LoopDevice::attach(&lab, 16);
    lab.run(&format!(
        "
steps:
  disk: {{uses: disk, with: {{device: {}, mount: /mnt/data}}}}
  store: {{uses: service, needs: disk, with: {{name: store, command: [sleep, 600], data: [/mnt/data/store]}}}}
  plain: {{uses: service, allow: {{run: [[sleep, '*']], service: [plain]}}, with: {{name: plain, command: [sleep, 700]}}}}",
        disk.node
    ))
    .ok();
    lab.shut_down();
    lab.boot();
    lab.await_boot();
    assert_eq!(lab.sh("systemctl is-active plain store || true; ls /mnt/data"), "active\ninactive");
    assert_contains(&lab.sh("systemctl start store 2>&1 || true"), "Assertion failed");
    disk.show_at(&lab, &disk.node);
    let run = lab.run_again(&[]).ok();
    assert_eq!(["store", "plain"].map(|step| run.status(step)), ["changed", "unchanged"]);
}
