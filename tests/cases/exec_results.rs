//! What `exec` passes on: its output, the cause of its failure, and its background processes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::{BOOTWRIGHT, Lab, Need, Run, assert_contains, wait_until};

cases! {
    []:
        consumer_fails_when_stdout_cannot_be_passed_intact,
        stdout_survives_truncated_stderr,
        skipped_program_keeps_its_last_stdout,
        stdout_with_secret_is_not_stored,
        non_utf8_variable_is_not_treated_as_unset,
        summary_names_the_cause_of_failure,
        program_is_resolved_through_env_path,
        unconfined_step_rejects_path_that_external_step_can_write,
        background_process_can_write_after_the_run,
        ignored_sigchld_does_not_hide_exit_status;
    [Need::Root]:
        env_path_does_not_widen_run_grant;
}

fn consumer_fails_when_stdout_cannot_be_passed_intact() {
    for script in ["yes | head -c 200000", "yes | head -c 3000000", r#"printf "a\377b""#] {
        let lab = Lab::new();
        lab.write_plan(&format!(
            r#"
steps:
  dump: {{uses: exec, when: once, with: {{command: [sh, -c, '{script}']}}}}
  plain: {{uses: exec, with: {{command: [tee, $DIR/out], stdin: "${{{{ steps.dump.stdout }}}}"}}}}
  default: {{uses: exec, with: {{command: [tee, $DIR/out], stdin: "${{{{ steps.dump.stdout ?? '' }}}}"}}}}
  condition: {{uses: exec, if: steps.dump.stdout != 'x', with: {{command: [touch, $DIR/out]}}}}
  status: {{uses: exec, with: {{command: [echo, "${{{{ steps.dump.status }}}}"]}}}}"#
        ));
        // The second run reads the stored outputs.
        for expected_status in ["changed", "unchanged"] {
            let mut run = lab.run_again(&[]);
            for consumer in ["plain", "default", "condition"] {
                run = run.fails(consumer, "steps.dump.stdout is unavailable: it exceeds 128 KiB or is not UTF-8");
            }
            assert_eq!(run.output("status", "stdout"), expected_status);
            assert!(!lab.exists("out"));
        }
    }
}

fn stdout_survives_truncated_stderr() {
    let run = Lab::new().run("steps: {a: {uses: exec, with: {command: [sh, -c, 'yes | head -c 3M >&2; echo kept']}}}");
    assert_eq!(run.ok().output("a", "stdout"), "kept");
}

fn skipped_program_keeps_its_last_stdout() {
    for guard in ["creates: done", "unless: [test, -e, done]"] {
        let lab = Lab::new();
        lab.run(&format!(
            "
steps:
  enrol: {{uses: exec, with: {{cwd: ., command: [sh, -c, 'touch done; echo node-42'], {guard}}}}}
  config: {{uses: files, with: {{files: [{{path: id, content: '${{{{ steps.enrol.stdout }}}}'}}]}}}}"
        ))
        .ok();
        lab.run_again(&[]).unchanged();
        assert_eq!(lab.read("id"), "node-42");
    }
}

fn stdout_with_secret_is_not_stored() {
    let lab = Lab::new();
    lab.write("token", "hunter2-hunter2");
    lab.run(
        "
secrets: {token: {file: token}}
steps:
  copy: {uses: exec, with: {cwd: ., command: [tee, done], stdin: '${{ secrets.token }}', creates: done}}
  config: {uses: files, with: {files: [{path: out, content: '${{ steps.copy.stdout }}'}]}}",
    )
    .ok();
    lab.run_again(&[]).fails("config", "could not store it because it contains a secret");
    assert_eq!(lab.read("out"), "hunter2-hunter2");
    lab.sh("! grep -r hunter2 state");
}

fn non_utf8_variable_is_not_treated_as_unset() {
    let lab = Lab::new();
    let run_plan = |reference: &str| {
        lab.write_plan(&format!(
            "secrets: {{name: {{env: NAME}}}}
steps: {{a: {{uses: files, with: {{files: [{{path: out, content: \"${{{{ {reference} ?? 'default' }}}}\"}}]}}}}}}"
        ));
        Run::of(lab.run_command("plan.yaml").env("NAME", OsStr::from_bytes(b"caf\xe9")))
    };
    run_plan("env.NAME").refused("the value of the variable NAME is not UTF-8");
    run_plan("secrets.name").fails("a", "the value of NAME is not UTF-8");
    assert!(!lab.exists("out"));
}

fn summary_names_the_cause_of_failure() {
    let lab = Lab::new();
    // What the program prints on stdout and on stderr, and the cause.
    let rows = [
        ("", "Warning: option is deprecated\nconnecting\nconnection refused", "connection refused"),
        ("", "Traceback (most recent call last):\n  File x\nKeyError: 'port'", "KeyError: 'port'"),
        ("", "W: stale index\nE: Unable to locate package x\ncleaning up", "E: Unable to locate package x"),
        ("", "ls: invalid option\nTry 'ls --help' for more information.", "ls: invalid option"),
        ("the token has expired", "WARNING: running as root", "the token has expired"),
    ];
    for (stdout, stderr, cause) in rows {
        lab.write("stdout", stdout);
        lab.write("stderr", stderr);
        let plan = "steps: {a: {uses: exec, with: {cwd: ., command: [sh, -c, 'cat stdout; cat stderr >&2; exit 3']}}}";
        lab.run(plan).fails("a", stderr);
        let summary = lab.bootwright(&["run", "plan.yaml", "--state-dir", "state"]).exits(1).stdout;
        assert_eq!(summary.lines().last().unwrap(), format!("  a: sh exited with status 3: {cause}"));
    }
}

/// Creates `bin/uname`, which shadows the system's, and `bin/only-here`.
fn install_programs(lab: &Lab) {
    lab.sh("mkdir bin; printf '#!/bin/sh\necho custom\n' | tee bin/uname bin/only-here; chmod +x bin/*");
}

fn program_is_resolved_through_env_path() {
    let lab = Lab::new();
    install_programs(&lab);
    let run = lab.run(
        "
steps:
  first: {uses: exec, with: {command: [uname], env: {PATH: '$DIR/bin:/usr/bin'}}}
  last: {uses: exec, with: {command: [uname], env: {PATH: '/usr/bin:/bin:$DIR/bin'}}}
  relative: {uses: exec, with: {command: [only-here], cwd: ., env: {PATH: bin}}}
  fallback: {uses: exec, with: {command: [echo, standard], env: {PATH: $DIR/bin}}}
  unless: {uses: exec, with: {command: ['false'], unless: [only-here], env: {PATH: $DIR/bin}}}",
    );
    let run = run.ok();
    let outputs = ["first", "last", "relative", "fallback", "unless"].map(|step| run.output(step, "stdout"));
    assert_eq!(outputs, ["custom", "Linux", "custom", "standard", ""]);
}

fn unconfined_step_rejects_path_that_external_step_can_write() {
    let lab = Lab::new();
    install_programs(&lab);
    lab.add_probe();
    let run_plan = |is_trusted: bool| {
        lab.run(&format!(
            "
steps:
  external: {{uses: probe.wasm, allow: {{write: [bin]}}, trusted: {is_trusted}}}
  a: {{uses: exec, trusted: {is_trusted}, with: {{command: [uname], env: {{PATH: $DIR/bin}}}}}}"
        ))
    };
    let run = run_plan(false);
    assert_ne!(run.code, Some(0));
    assert_contains(&run.stderr, &lab.fill("$DIR/bin"));
    assert_eq!(run.status("a"), "failed");
    assert_eq!(run_plan(true).ok().output("a", "stdout"), "custom");
}

fn env_path_does_not_widen_run_grant() {
    let lab = Lab::new();
    install_programs(&lab);
    let run_plan = |program: &str| {
        let with = format!("{{command: [{program}], env: {{PATH: '$DIR/bin:/usr/bin'}}}}");
        lab.run(&format!("steps: {{a: {{uses: exec, allow: {{read: [bin], run: [[{program}]]}}, with: {with}}}}}"))
    };
    run_plan("uname").fails("a", &lab.fill("PATH resolves uname to $DIR/bin/uname"));
    assert_eq!(run_plan("$DIR/bin/uname").ok().output("a", "stdout"), "custom");
    run_plan("id").ok();
}

fn background_process_can_write_after_the_run() {
    let lab = Lab::new();
    lab.sh("mkfifo gate");
    let script = "(timeout 60 cat gate; seq 100000 && seq 100000 >&2 && touch survived) &";
    lab.run(&format!("steps: {{a: {{uses: exec, with: {{cwd: ., command: [sh, -c, '{script}']}}}}}}")).ok();
    lab.write("gate", "");
    wait_until("the background process has written its output", || lab.exists("survived"));
}

fn ignored_sigchld_does_not_hide_exit_status() {
    let lab = Lab::new();
    lab.write_plan("steps: {a: {uses: exec, with: {command: [sh, -c, 'exit 3']}}}");
    let arguments = ["--ignore-signal=CHLD", BOOTWRIGHT, "run", "plan.yaml", "--state-dir", "state"];
    assert_contains(&Run::of(lab.command("env").args(arguments)).exits(1).stdout, "sh exited with status 3");
}
