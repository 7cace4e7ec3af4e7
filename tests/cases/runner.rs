//! The order of steps, how they end, and what is remembered.

use std::process::Stdio;

use crate::support::{Lab, Run, assert_contains, wait_until};

cases! {
    []:
        a_failure_in_the_middle_blocks_its_dependents_and_fails_the_run,
        an_optional_failure_fails_the_run_only_by_blocking,
        independent_steps_run_together,
        a_skipped_step_lets_others_go_on,
        the_first_plugin_that_does_not_skip_is_the_step,
        retries_end_with_the_last_error,
        a_timeout_names_what_was_awaited,
        only_runs_a_step_and_what_it_needs,
        once_is_recorded_only_after_success,
        per_instance_follows_the_instance_and_outlasts_an_outage,
        one_run_at_a_time_and_a_signal_ends_it;
}

fn sh(script: &str) -> String {
    format!("uses: exec, with: {{cwd: ., command: [sh, -c, '{script}']}}")
}

fn a_failure_in_the_middle_blocks_its_dependents_and_fails_the_run() {
    let lab = Lab::new();
    let run = lab.run(&format!(
        "
steps:
  first: {{{}}}
  middle: {{needs: first, {}}}
  next: {{needs: middle, {}}}
  last: {{needs: next, {}}}
  aside: {{needs: first, {}}}
  report: {{after: [middle, last], uses: files, with: {{files: [{{path: report, content: '${{{{ steps.last.status }}}}: ${{{{ steps.middle.error }}}}'}}]}}}}",
        sh("true"),
        sh("echo broken >&2; exit 3"),
        sh("touch ran"),
        sh("touch ran"),
        sh("true"),
    ));
    let run = run.fails("middle", "sh exited with status 3: broken");
    assert_eq!(["next", "last", "aside"].map(|step| run.status(step)), ["blocked", "blocked", "changed"]);
    assert_eq!((&run.json()["status"], &*run.error("next")), (&"failed".into(), "it needs middle, which failed"));
    assert_eq!((&*lab.read("report"), lab.exists("ran")), ("blocked: sh exited with status 3: broken", false));
    let plain = lab.bootwright(&["run", "plan.yaml", "--state-dir", "state"]).exits(1);
    assert_contains(&plain.stdout, "1 failed, 2 blocked");
    assert_contains(&plain.stderr, "middle: failed: sh exited with status 3: broken");
}

fn an_optional_failure_fails_the_run_only_by_blocking() {
    let lab = Lab::new();
    let plan = format!("steps:\n  extra: {{optional: true, {}}}\n", sh("false"));
    assert_eq!(lab.run(&plan).ok().status("extra"), "failed");
    assert_eq!(lab.run(&format!("{plan}  core: {{needs: extra, uses: files}}")).exits(1).status("core"), "blocked");
}

fn independent_steps_run_together() {
    let lab = Lab::new();
    let meet = |own, other| sh(&format!("touch {own}; until [ -e {other} ]; do sleep 0.01; done"));
    lab.run(&format!("steps:\n  a: {{timeout: 30s, {}}}\n  b: {{timeout: 30s, {}}}", meet("a", "b"), meet("b", "a")))
        .ok();
}

fn a_skipped_step_lets_others_go_on() {
    let lab = Lab::new();
    let plan = |value| {
        format!(
            "
steps:
  off: {{if: machine.arch == 'pdp11', uses: exec, with: {{command: ['${{{{ env.NOT_SET }}}}']}}}}
  on: {{uses: files, with: {{files: [{{path: out, content: \"${{{{ {value} }}}}\"}}]}}}}"
        )
    };
    lab.run(&plan("steps.off.stdout")).fails("on", "step off is skipped, with no output `stdout`");
    assert_eq!(lab.run(&plan("steps.off.stdout ?? 'default'")).ok().status("off"), "skipped");
    assert_eq!(lab.read("out"), "default");
}

fn the_first_plugin_that_does_not_skip_is_the_step() {
    let lab = Lab::new();
    lab.add_probe();
    lab.run("steps: {pick: {uses: [probe.wasm, ./probe.wasm], with: {skips: not here}}}")
        .fails("pick", "./probe.wasm: not here");
    assert_eq!(lab.run("steps: {pick: {uses: probe.wasm, with: {skips: not here}}}").ok().status("pick"), "skipped");
    assert!(lab.run("steps: {pick: {uses: [probe.wasm, files]}}").ok().output("pick", "results").is_array());
}

fn retries_end_with_the_last_error() {
    let lab = Lab::new();
    let plan = |retries| {
        format!(
            "steps: {{flaky: {{retries: {retries}, {}}}}}",
            sh("echo >>tries; wc -l <tries; [ $(wc -l <tries) = 4 ]")
        )
    };
    lab.run(&plan(1)).fails("flaky", "status 1: 2");
    lab.run(&plan(5)).ok();
    assert_eq!(lab.read("tries").len(), 4);
    lab.run(&plan(1000).replace("retries", "timeout: 1s, retries")).fails("flaky", "timed out after 1s");
}

fn a_timeout_names_what_was_awaited() {
    let lab = Lab::new();
    let run = lab.run("steps: {gate: {uses: wait, timeout: 1s, with: {file: never}}}");
    run.fails("gate", &lab.fill("timed out after 1s, waiting for the probe: $DIR/never does not exist"));
}

fn only_runs_a_step_and_what_it_needs() {
    let lab = Lab::new();
    lab.write_plan(&format!(
        "steps:\n  a: {{{}}}\n  b: {{needs: a, {}}}\n  c: {{{}}}",
        sh("touch a"),
        sh("touch b"),
        sh("touch c")
    ));
    assert_eq!(lab.run_again(&["--only", "b"]).ok().status("c"), "skipped");
    assert_eq!(["a", "b", "c"].map(|name| lab.exists(name)), [true, true, false]);
}

fn once_is_recorded_only_after_success() {
    let lab = Lab::new();
    lab.run(&format!("steps: {{init: {{when: once, {}}}}}", sh("cat input"))).fails("init", "No such file");
    lab.write("input", "first");
    assert_eq!(lab.run_again(&[]).ok().status("init"), "changed");
    lab.write("input", "second");
    assert_eq!(lab.run_again(&[]).unchanged().output("init", "stdout"), "first");
    lab.write("state/v1/steps/init/done", "{");
    lab.run_again(&[]).fails("init", "steps/init/done is damaged");
}

fn per_instance_follows_the_instance_and_outlasts_an_outage() {
    let lab = Lab::new();
    let plan = format!(
        "instance: ${{{{ steps.id.stdout }}}}\nsteps:\n  id: {{optional: true, {}}}\n  keys: {{when: per-instance, {}}}",
        sh("cat id"),
        sh("echo >>runs")
    );
    lab.run(&plan).fails("keys", "the plan's `instance` cannot be had");
    let runs_after = |script| {
        lab.sh(script);
        lab.run_again(&[]).ok();
        lab.read("runs").len()
    };
    assert_eq!(["echo i-1 >id", "true", "rm id", "echo i-1 >id", "echo i-2 >id"].map(runs_after), [1, 1, 1, 1, 2]);
}

fn one_run_at_a_time_and_a_signal_ends_it() {
    let lab = Lab::new();
    lab.write_plan(&format!(
        "steps:\n  slow: {{{}}}\n  next: {{needs: slow, uses: files}}",
        sh("sleep 600 & echo $! >pid; wait")
    ));
    let first = lab.run_command("plan.yaml").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the step starts", || lab.exists("pid") && lab.read("pid").ends_with('\n'));
    assert_contains(&lab.run_again(&[]).exits(1).stderr, "another run holds");
    lab.sh(&format!("kill -TERM {}", first.id()));
    assert_eq!(Run::from(first.wait_with_output().unwrap()).fails("slow", "interrupted").status("next"), "blocked");
    wait_until("its child is killed", || lab.sh("cat /proc/$(cat pid)/cmdline || true").is_empty());
}
