//! `user-data`, and how `boot` reads it.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::support::{BOOTWRIGHT, Lab, Need, Reply, Run, Server, assert_contains};

cases! {
    []:
        output_past_the_clouds_limit_is_refused_with_its_size,
        output_that_cannot_be_written_fails,
        the_machines_environment_may_decide_grants_and_secrets,
        a_secrets_file_is_never_taken_along_unasked;
    [Need::Root]:
        includes_files_and_vars_travel_with_the_plan,
        programs_get_the_limit_on_open_files_that_boot_had,
        what_is_for_another_tool_is_no_plan_but_a_wrong_plan_fails,
        cached_plan_of_another_machine_is_not_run,
        an_outage_is_neither_no_plan_nor_a_new_instance;
}

const GREETING: &str = "steps: {greet: {uses: files, with: {files: [{path: /greeting, content: hello}]}}}";

fn output_past_the_clouds_limit_is_refused_with_its_size() {
    let lab = Lab::new();
    lab.sh("head -c 13000 /dev/urandom >noise; yes | head -c 500000 >large");
    lab.write_plan("steps: {copy: {uses: files, with: {files: [{path: /a, from: noise}, {path: /b, from: large}]}}}");
    let size = lab.user_data(&["--cloud", "gce"]).len();
    let run = lab
        .bootwright(&["user-data", "plan.yaml"])
        .refused(&format!("the user-data is {size} bytes, and aws takes 16384"));
    assert_eq!(run.stdout, "");
    assert!(lab.user_data(&["--gzip"]).len() <= 16384);
    lab.bootwright(&["user-data", "plan.yaml", "--gzip", "--cloud", "gce"]).refused("gce takes only text");
    lab.sh("yes | head -c 900000 >large");
    lab.bootwright(&["user-data", "plan.yaml", "--cloud", "nocloud"]).refused("past the 768 KiB");
    lab.sh("truncate -s 257M large");
    assert_contains(&lab.bootwright(&["user-data", "plan.yaml"]).exits(1).stderr, "of 256 MiB in all");
}

fn output_that_cannot_be_written_fails() {
    let lab = Lab::new();
    lab.write_plan("steps: {}");
    let said = lab.sh(&format!("! '{BOOTWRIGHT}' user-data plan.yaml --gzip 2>&1 >/dev/full"));
    assert_contains(&said, "cannot print the user-data: No space left on device");
}

fn the_machines_environment_may_decide_grants_and_secrets() {
    let lab = Lab::new();
    lab.write_plan(
        "
secrets: {token: {file: '${{ env.THERE }}/token'}}
steps: {a: {uses: files, allow: {write: [/out, '${{ env.THERE }}']}, with: {directories: [{path: /out}]}}}",
    );
    assert_eq!(lab.user_data(&[]), lab.read("plan.yaml").as_bytes());
    lab.bootwright(&["check", "plan.yaml"]).refused("THERE is not set");

    // Any other file could be the one that the secret names.
    lab.write("keys/token", "hunter2");
    lab.bootwright(&["user-data", "plan.yaml", "--file", "keys"]).refused("keys/token may hold the secret token");
    assert_contains(
        &lab.bootwright(&["user-data", "plan.yaml", "--file", "keys/token"]).ok().stderr,
        "with keys/token",
    );
}

fn a_secrets_file_is_never_taken_along_unasked() {
    let lab = Lab::new();
    lab.write("keys/token", "hunter2");
    lab.write_plan("secrets: {token: {file: keys/token}}\nsteps: {a: {uses: exec, with: {command: [echo, '${{ secrets.token }}']}}}");
    assert_eq!(lab.user_data(&[]), lab.read("plan.yaml").as_bytes());
    lab.bootwright(&["user-data", "plan.yaml", "--file", "keys"]).refused("holds the secret token");
    assert_contains(
        &lab.bootwright(&["user-data", "plan.yaml", "--file", "keys/token"]).ok().stderr,
        "with keys/token",
    );

    lab.sh("mkdir conf; ln -s ../keys/token conf/alias");
    let run =
        lab.bootwright(&["user-data", "plan.yaml", "--file", "conf"]).refused("conf/alias holds the secret token");
    assert_eq!(run.stdout, "");
    assert_contains(
        &lab.bootwright(&["user-data", "plan.yaml", "--file", "conf/alias"]).ok().stderr,
        "with conf/alias",
    );
}

fn includes_files_and_vars_travel_with_the_plan() {
    let lab = Lab::with_firmware(&[]);
    lab.sh("mkdir -p lib/conf; printf '\\377' >lib/binary; touch lib/conf/{a,b} unrelated
            printf '#!/bin/sh\nls $1 >/listed' >lib/script; chmod +x lib/script");
    lab.write(
        "lib/common.yaml",
        "
vars: {word: default}
steps:
  cloud: {uses: cloud}
  run: {uses: exec, with: {command: [./script, conf], cwd: .}}
  copy:
    uses: files
    with: {files: [{path: '/${{ steps.cloud.name }}', from: binary}, {path: /word, content: '${{ vars.word }} ${{ env.THERE }}'}]}",
    );
    lab.write_plan("include: [lib/common.yaml]");
    let boot = || {
        lab.seed("i-1", lab.user_data(&["--var", "word=${{ kept }}", "--file", "lib/conf"]));
        lab.sh("mv lib away");
        Run::of(lab.command(BOOTWRIGHT).arg("boot").env("THERE", "there")).ok();
        lab.sh("mv away lib");
    };
    boot();
    assert_eq!(
        [lab.read("/word"), lab.read("/listed"), lab.sh("od -An -to1 /nocloud")],
        ["${{ kept }} there", "a\nb\n", "377"]
    );
    assert_eq!(lab.sh("find /etc/bootwright -name unrelated; rm lib/conf/a"), "");
    boot();
    assert_eq!(lab.read("/listed"), "b\n");
}

fn programs_get_the_limit_on_open_files_that_boot_had() {
    let lab = Lab::with_firmware(&[]);
    lab.seed("i-1", "version: 1\nsteps: {a: {uses: exec, with: {command: [sh, -c, 'ulimit -n >/limit']}}}");
    assert_eq!(lab.sh(&format!("ulimit -Sn 500; '{BOOTWRIGHT}' boot; cat /limit")), "500");
}

fn what_is_for_another_tool_is_no_plan_but_a_wrong_plan_fails() {
    let lab = Lab::with_firmware(&[]);
    lab.seed("i-1", format!("version: 1\n{GREETING}"));
    lab.bootwright(&["boot"]).ok();
    assert_eq!(lab.mode("/etc/bootwright/user-data/plan.yaml"), 0o600);
    for other in ["#cloud-config\nruncmd: [reboot]", "#!/bin/sh\ntouch /greeting", ""] {
        lab.sh("rm -f /greeting");
        lab.seed("i-1", other);
        assert_contains(&lab.bootwright(&["boot"]).ok().stderr, "no plan");
        assert_contains(&lab.bootwright(&["status"]).ok().stdout, "no plan");
        assert!(!lab.exists("/greeting") && !lab.exists("/etc/bootwright/user-data/plan.yaml"));
    }
    lab.seed("i-1", "version: 1\nsteps: {a: {uses: flies, with: {password: hunter2}}}");
    assert!(!lab.bootwright(&["boot"]).refused("there is no plugin `flies`").stderr.contains("hunter2"));
    assert_contains(&lab.bootwright(&["status", "--wait"]).exits(1).stdout, "there is no plugin `flies`");
}

fn an_outage_is_neither_no_plan_nor_a_new_instance() {
    let lab = Lab::isolated();
    let (code, plan) = (Arc::new(AtomicU16::new(403)), Arc::new(Mutex::new(String::new())));
    let served = (code.clone(), plan.clone());
    let seed = Server::start(&lab, move |request| {
        let body = if request.path.ends_with("user-data") {
            served.1.lock().unwrap().clone()
        } else {
            "instance-id: i-1".into()
        };
        Reply::new(served.0.load(Relaxed), body)
    });
    *plan.lock().unwrap() = format!(
        "version: 1
instance: ${{{{ steps.cloud.instance-id }}}}
steps:
  cloud: {{uses: cloud-nocloud, optional: true, with: {{endpoint: '{}'}}}}
  always: {{uses: exec, with: {{command: [sh, -c, 'echo >>/always']}}}}
  each: {{uses: exec, when: per-instance, with: {{command: [sh, -c, 'echo >>/each']}}}}",
        seed.url("/")
    );
    let boot = || lab.bootwright(&["boot", "--cloud", "cloud-nocloud", "--endpoint", &seed.url("/")]);
    assert_contains(&boot().exits(1).stderr, "cannot fetch the user-data");
    assert_contains(&lab.bootwright(&["status"]).exits(1).stdout, "403");
    code.store(200, Relaxed);
    boot().ok();
    code.store(403, Relaxed);
    assert_contains(&boot().ok().stderr, "so its copy runs");
    assert_eq!([lab.read("/always").len(), lab.read("/each").len()], [2, 1]);
}

fn cached_plan_of_another_machine_is_not_run() {
    let lab = Lab::with_firmware(&[("product_uuid", "11111111-0000-0000-0000-000000000000")]);
    let boot = || lab.bootwright(&["boot", "--cloud", "cloud-nocloud"]);
    lab.seed("i-1", "version: 1\nsteps: {count: {uses: exec, with: {command: [sh, -c, 'echo >>/count']}}}");
    boot().ok();
    lab.write("/var/lib/cloud/seed/nocloud/meta-data", "instance-id: [");
    assert_contains(&boot().ok().stderr, "so its copy runs");
    lab.write("/sys/class/firmware/product_uuid", "22222222-0000-0000-0000-000000000000\n");
    assert_contains(&boot().exits(1).stderr, "cannot fetch the user-data");
    assert_eq!(lab.read("/count").len(), 2);
}
