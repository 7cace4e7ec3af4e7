//! The `exec` and `wait` steps.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::support::{Lab, Need, Reply, Run, Server, assert_contains, wait_until};

cases! {
    []:
        a_program_gets_its_arguments_and_a_clean_environment,
        creates_and_unless_keep_it_from_running,
        the_process_group_dies_at_the_deadline,
        a_daemon_left_behind_does_not_hold_the_step,
        output_is_bounded_and_cannot_steer_the_terminal,
        a_missing_program_is_named,
        wait_polls_each_kind_of_probe;
    [Need::Root]:
        a_program_runs_as_its_user_and_still_gets_its_input;
}

fn a_program_gets_its_arguments_and_a_clean_environment() {
    let lab = Lab::new();
    lab.write_plan(
        "
steps:
  env: {uses: exec, with: {command: [env], env: {GIVEN: 'a b', HOME: /h}}}
  words: {uses: exec, with: {command: [printf, '%s|', '$HOME', '*', '; id', '']}}",
    );
    let run = Run::of(lab.run_command("plan.yaml").env("LEAK", "x")).ok();
    assert_eq!(
        run.output("env", "stdout"),
        "GIVEN=a b\nHOME=/h\nPATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    );
    assert_eq!(run.output("words", "stdout"), "$HOME|*|; id||");
}

fn creates_and_unless_keep_it_from_running() {
    let lab = Lab::new();
    let plan = "
steps:
  a: {uses: exec, with: {command: [mkdir, a], cwd: ., creates: a}}
  b: {uses: exec, with: {command: [mkdir, b], cwd: ., unless: [test, -d, b]}}";
    lab.run(plan).ok();
    assert!(lab.exists("a") && lab.exists("b"));
    lab.run_again(&[]).unchanged();
}

fn the_process_group_dies_at_the_deadline() {
    let lab = Lab::new();
    let plan =
        "steps: {slow: {uses: exec, timeout: 2s, with: {cwd: ., command: [sh, -c, 'sleep 600 & echo $! >pid; wait']}}}";
    lab.run(plan).fails("slow", "timed out after 2s, running sh");
    let child = lab.read("pid");
    wait_until("the child is killed", || lab.sh(&format!("cat /proc/{}/cmdline || true", child.trim())).is_empty());
}

fn a_daemon_left_behind_does_not_hold_the_step() {
    let lab = Lab::new();
    let run =
        lab.run("steps: {fork: {uses: exec, timeout: 20s, with: {command: [sh, -c, 'sleep 60 & echo $!']}}}").ok();
    lab.sh(&format!("kill {}", run.output("fork", "stdout").as_str().unwrap()));
}

fn output_is_bounded_and_cannot_steer_the_terminal() {
    let lab = Lab::new();
    let run = lab.run(
        r#"steps: {loud: {uses: exec, with: {command: [sh, -c, 'yes | head -c 50M; printf "\033[2Jend"; exit 1']}}}"#,
    );
    let run = run.fails("loud", "y\n\x1b[2Jend");
    assert_contains(&run.stderr, "\\u{1b}[2Jend");
    assert!(!run.stderr.contains('\x1b') && run.stderr.len() < 4096);
}

fn a_missing_program_is_named() {
    let lab = Lab::new();
    lab.write("script", "#!/bin/sh");
    let plan =
        "steps: {a: {uses: exec, with: {command: [no-such-tool]}}, b: {uses: exec, with: {command: [./script]}}}";
    lab.run(plan).fails("a", "there is no program no-such-tool in").fails("b", "script is not an executable file");
}

fn wait_polls_each_kind_of_probe() {
    let lab = Lab::new();
    let calls = AtomicUsize::new(0);
    let server = Server::start(&lab, move |_| Reply::new([503, 404, 200][calls.fetch_add(1, Relaxed).min(2)], ""));
    lab.run(&format!(
        "
steps:
  http: {{uses: wait, with: {{http: '{}'}}}}
  tcp: {{uses: wait, with: {{tcp: '127.0.0.1:{}'}}}}
  file: {{uses: wait, with: {{file: late}}}}
  command: {{uses: wait, with: {{command: [test, -e, $DIR/late]}}}}
  late: {{uses: files, needs: http, with: {{files: [{{path: late, content: x}}]}}}}",
        server.url("/healthz"),
        server.port
    ))
    .ok();
    assert_eq!(server.requests().len(), 3);
}

fn a_program_runs_as_its_user_and_still_gets_its_input() {
    let run = Lab::new()
        .run("steps: {a: {uses: exec, with: {user: daemon, stdin: '{given}', command: [sh, -c, 'id -Gn; cat']}}}");
    assert_eq!(run.ok().output("a", "stdout"), "daemon\n{given}");
}
