//! The `service` step with a packaged unit.

use crate::support::{BOOTABLE, Lab, Need};

cases! {
    []:
        a_unit_takes_no_definition_and_needs_its_grant;
    [Need::Root]:
        without_systemd_a_unit_is_an_error;
    [Need::Root, BOOTABLE]:
        a_unit_is_enabled_and_restarts_only_when_its_files_change,
        a_unit_that_cannot_run_says_why;
}

fn plan(with: &str) -> String {
    format!("steps: {{unit: {{uses: service, with: {with}}}}}")
}

fn package(lab: &Lab, name: &str, service: &str) {
    let text = format!("[Service]\n{}\n[Install]\nWantedBy=multi-user.target\n", lab.fill(service));
    lab.write(&format!("/usr/lib/systemd/system/{name}.service"), text);
}

fn a_unit_takes_no_definition_and_needs_its_grant() {
    let lab = Lab::new();
    for (text, reason) in [
        (&*plan("{unit: a, env: {A: b}}"), "`unit` goes only with `restart-on` and `ready`"),
        (&plan("{name: a}"), "give `name` and `command`, or `unit`"),
        ("steps: {unit: {uses: service, with: {unit: a.service}, allow: {service: [b]}}}", "service: [a]"),
    ] {
        lab.write_plan(text);
        lab.bootwright(&["check", "plan.yaml"]).refused(reason);
    }
}

fn without_systemd_a_unit_is_an_error() {
    Lab::isolated().run(&plan("{unit: daemon}")).fails("unit", "needs root and a running systemd");
}

fn a_unit_is_enabled_and_restarts_only_when_its_files_change() {
    let lab = Lab::booted();
    package(&lab, "daemon@", "ExecStart=/bin/sh -c 'cat $DIR/config >>$DIR/seen; exec sleep infinity'");
    // As a package does: it starts before the plan has written its configuration.
    lab.sh(
        "echo stock >config; systemctl start daemon@one; until [ -s seen ]; do sleep 0.01; done; echo first >config",
    );
    let with = "{unit: daemon@one.service, restart-on: [config], ready: {command: [sh, -c, 'tail -1 $DIR/seen | cmp - $DIR/config']}}";
    lab.run(&plan(with)).ok();
    lab.run_again(&[]).unchanged();
    lab.write("config", "second\n");
    lab.run_again(&[]).ok();
    assert_eq!([lab.read("seen"), lab.sh("systemctl is-enabled daemon@one")], ["stock\nfirst\nsecond\n", "enabled"]);
    lab.sh("systemctl stop daemon@one");
    assert_eq!(
        [lab.run_again(&[]).ok().status("unit"), lab.sh("systemctl is-active daemon@one")],
        ["changed", "active"]
    );

    package(&lab, "setup", "Type=oneshot\nRemainAfterExit=yes\nExecStart=/bin/mkdir $DIR/made");
    lab.run(&plan("{unit: setup}")).ok();
    lab.run_again(&[]).unchanged();
    assert!(lab.exists("made"));
}

fn a_unit_that_cannot_run_says_why() {
    let lab = Lab::booted();
    package(&lab, "dying", "ExecStart=/bin/sh -c 'echo bad line 3; sleep 0.1; exit 1'");
    lab.run(&plan("{unit: dying, ready: {file: never}}")).fails("unit", "bad line 3");
    lab.run(&plan("{unit: nonesuch}")).fails("unit", "there is no unit nonesuch.service");
    lab.sh("systemctl mask dying");
    lab.run(&plan("{unit: dying}")).fails("unit", "dying.service is masked, and is left alone");
}
