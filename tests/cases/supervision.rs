//! Services after their step has succeeded: restarts under `--watch`, `status`, and rollback.

use super::ownership::list_sleep_arguments;
use super::watch::{start, stop};
use crate::support::{BOOTABLE, Lab, Need, Run, assert_contains, wait_until};

cases! {
    []:
        changed_round_reruns_its_dependents_in_order;
    [Need::Root]:
        watch_restarts_a_service_when_an_input_changes,
        watch_restarts_a_dead_service_and_status_shows_it_meanwhile,
        status_fails_once_a_service_has_died,
        change_below_a_restart_on_directory_restarts_the_service,
        definition_that_exits_later_in_the_run_is_rolled_back,
        failed_definition_is_rolled_back_when_detached;
    [Need::Root, BOOTABLE]:
        failed_definition_is_rolled_back_under_systemd;
}

fn get_status(lab: &Lab) -> Run {
    lab.bootwright(&["status", "--state-dir", "state"])
}

fn has_content(lab: &Lab, path: &str, expected: &str) -> bool {
    std::fs::read_to_string(lab.path(path)).is_ok_and(|text| text == expected)
}

fn stop_isolated(lab: &Lab, child: std::process::Child) {
    lab.sh("pkill -TERM -x bootwright");
    Run::from(child.wait_with_output().unwrap()).ok();
}

fn changed_round_reruns_its_dependents_in_order() {
    let lab = Lab::new();
    lab.write("source", "old");
    let child = start(
        &lab,
        "steps:
  first: {watch: [source], uses: files, with: {files: [{path: first, from: source}]}}
  unchanged: {needs: first, uses: files}
  second: {needs: unchanged, uses: files, with: {files: [{path: second, from: first}]}}
  third: {needs: [first, second], uses: exec, with: {cwd: ., command: [sh, -c, 'cat second >>seen']}}
  once: {needs: first, when: once, uses: exec, with: {cwd: ., command: [sh, -c, 'cat first >>once']}}",
    );
    wait_until("the first pass has ended", || get_status(&lab).code == Some(0));
    lab.write("source", "new");
    wait_until("the dependents have run again", || has_content(&lab, "seen", "oldnew"));
    stop(&lab, child);
    assert_eq!([lab.read("seen"), lab.read("once")], ["oldnew", "old"]);
}

fn watch_restarts_a_service_when_an_input_changes() {
    let lab = Lab::isolated();
    lab.sh("printf a >source; printf 1 >unmanaged");
    let command = "[sh, -c, 'cat config unmanaged >>loaded; exec sleep 1001']";
    let child = start(
        &lab,
        &format!(
            "steps:
  config: {{watch: [source], uses: files, with: {{files: [{{path: config, from: source}}]}}}}
  app: {{needs: config, uses: service, with: {{name: app, cwd: ., restart-on: [config, unmanaged], command: {command}}}}}"
        ),
    );
    wait_until("the first pass has ended", || get_status(&lab).code == Some(0));
    lab.write("source", "b");
    wait_until("the service has loaded the step's change", || has_content(&lab, "loaded", "a1b1"));
    lab.write("unmanaged", "2");
    wait_until("the service has loaded the other change", || has_content(&lab, "loaded", "a1b1b2"));
    stop_isolated(&lab, child);
}

fn watch_restarts_a_dead_service_and_status_shows_it_meanwhile() {
    let lab = Lab::isolated();
    let command = "[sh, -c, '[ ! -e broken ] || { echo cannot start; exit 1; }; exec sleep 1001']";
    let child =
        start(&lab, &format!("steps: {{app: {{uses: service, with: {{name: app, cwd: ., command: {command}}}}}}}"));
    wait_until("the first pass has ended", || get_status(&lab).code == Some(0));
    lab.sh("touch broken; pkill -x sleep");
    wait_until("status shows the failed restart", || get_status(&lab).stdout.contains("cannot start"));
    get_status(&lab).exits(1);
    lab.sh("rm broken");
    wait_until("status shows the recovery", || get_status(&lab).code == Some(0));
    assert_eq!(list_sleep_arguments(&lab), "1001");
    stop_isolated(&lab, child);
}

fn status_fails_once_a_service_has_died() {
    let lab = Lab::isolated();
    lab.run("steps: {app: {uses: service, with: {name: app, command: [sleep, 1001]}}}").ok();
    get_status(&lab).ok();
    lab.sh("pkill -x sleep");
    wait_until("the service has exited", || list_sleep_arguments(&lab).is_empty());
    assert_contains(&get_status(&lab).exits(1).stdout, "app: the service app is no longer running");
    lab.run_again(&[]).ok();
    get_status(&lab).ok();
}

fn change_below_a_restart_on_directory_restarts_the_service() {
    let lab = Lab::isolated();
    lab.write("conf.d/deep/a.conf", "old");
    lab.run("steps: {app: {uses: service, with: {name: app, restart-on: [conf.d], command: [sleep, 1001], ready: {file: /}}}}").ok();
    lab.write("conf.d/.a.conf.swp", "an editor's file");
    lab.run_again(&[]).unchanged();
    lab.write("conf.d/deep/a.conf", "new");
    assert_eq!(lab.run_again(&[]).ok().status("app"), "changed");
}

fn assert_rolled_back(lab: &Lab) {
    lab.write("token", "marker-secret");
    let run_script = |script: &str| {
        let with = format!("{{name: app, env: {{TOKEN: '${{{{ secrets.token }}}}'}}, command: [sh, -c, '{script}']}}");
        lab.run(&format!("secrets: {{token: {{file: token}}}}\nsteps: {{app: {{uses: service, with: {with}}}}}"))
    };
    run_script("exec sleep 1001").ok();
    for _ in 0..2 {
        let run =
            run_script("echo unknown flag; exit 1").fails("app", "The last working definition of app was restored");
        assert_contains(&run.error("app"), "unknown flag");
        wait_until("the old definition runs", || list_sleep_arguments(lab) == "1001");
        assert_eq!(lab.sh("grep -z ^TOKEN= /proc/$(pgrep -x sleep -r S)/environ | xargs -0"), "TOKEN=marker-secret");
    }
    assert_eq!(lab.sh("grep -rl marker-secret state || true"), "");
    run_script("exec sleep 1001").unchanged();
}

fn definition_that_exits_later_in_the_run_is_rolled_back() {
    let lab = Lab::isolated();
    let define = |number: u32| format!("app: {{uses: service, with: {{name: app, command: [sleep, {number}]}}}}");
    lab.run(&format!("steps: {{{}}}", define(1001))).ok();
    let script = "while pkill -x -r D,R,S sleep; do :; done";
    let kill = format!("kill: {{needs: app, uses: exec, with: {{command: [sh, -c, '{script}']}}}}");
    for _ in 0..2 {
        lab.run(&format!("steps: {{{}, {kill}}}", define(1002))).fails("app", "definition of app was restored");
        assert_eq!(list_sleep_arguments(&lab), "1001");
    }
}

fn failed_definition_is_rolled_back_when_detached() {
    let lab = Lab::isolated();
    assert_rolled_back(&lab);
    lab.sh("pkill -x sleep");
    wait_until("the service has stopped", || list_sleep_arguments(&lab).is_empty());
    lab.run("steps: {app: {uses: service, with: {name: app, command: ['false']}}}").fails("app", "has exited");
    assert_eq!(list_sleep_arguments(&lab), "", "a stopped service was restored");
}

fn failed_definition_is_rolled_back_under_systemd() {
    let lab = Lab::booted();
    assert_rolled_back(&lab);
    assert_contains(&lab.sh("systemctl cat app"), "sleep 1001");
}
