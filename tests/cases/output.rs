//! Standard output and standard error that are full, closed, stalled or non-blocking.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::process::Stdio;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{BOOTWRIGHT, Lab, Run, assert_contains, wait_until};

cases! {
    []:
        every_command_fails_when_its_result_is_not_written,
        unwritable_stderr_does_not_fail_the_run,
        stalled_stderr_blocks_neither_timeout_nor_exit,
        sigterm_ends_run_whose_streams_are_stalled,
        non_blocking_stdout_receives_the_whole_result;
}

/// A pipe that has no room for another byte, whose writing end has these flags.
fn create_full_pipe(flags: OFlags) -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    while writer.write(&[b' '; 4096]).is_ok() {}
    fcntl_setfl(&writer, flags).unwrap();
    (reader, writer)
}

fn run_in_shell(lab: &Lab, arguments: &str) -> Run {
    Run::of(lab.command("sh").args(["-c", &format!("exec \"$0\" {arguments}"), BOOTWRIGHT]))
}

fn every_command_fails_when_its_result_is_not_written() {
    let lab = Lab::new();
    lab.write_plan("steps: {a: {uses: files}}");
    lab.write("a.test.yaml", "version: 1\nplan: plan.yaml");
    let commands = [
        "run plan.yaml --state-dir state",
        "run plan.yaml --state-dir state --json",
        "status --state-dir state",
        "check plan.yaml",
        "test a.test.yaml",
        "lock plan.yaml --json",
        "plugin inspect files",
        "completions bash",
        "--version",
    ];
    for command in commands {
        run_in_shell(&lab, command).ok();
        for (redirection, cause) in [(">/dev/full", "No space left"), (">&-", "Bad file descriptor")] {
            let run = run_in_shell(&lab, &format!("{command} {redirection}")).exits(1);
            assert_contains(&run.stderr, "cannot print the");
            assert_contains(&run.stderr, cause);
        }
    }
    lab.write_plan("steps: {a: {uses: no-such-plugin}}");
    run_in_shell(&lab, "run plan.yaml --json >/dev/full").refused("cannot print the result");
}

fn unwritable_stderr_does_not_fail_the_run() {
    let lab = Lab::new();
    lab.write_plan("steps: {a: {uses: files}}");
    for redirection in ["2>/dev/full", "2>&- <&-"] {
        let run = run_in_shell(&lab, &format!("run plan.yaml --json --state-dir state {redirection}"));
        assert_eq!(run.ok().status("a"), "unchanged");
    }
}

fn stalled_stderr_blocks_neither_timeout_nor_exit() {
    let lab = Lab::new();
    lab.write_plan("steps: {gate: {uses: wait, timeout: 100ms, with: {file: never}}}");
    let (_reader, writer) = create_full_pipe(OFlags::empty());
    let mut child = lab.run_command("plan.yaml").stdout(Stdio::piped()).stderr(writer).spawn().unwrap();
    wait_until("the run exits", || child.try_wait().unwrap().is_some());
    Run::from(child.wait_with_output().unwrap()).fails("gate", "timed out after 100ms");
}

fn sigterm_ends_run_whose_streams_are_stalled() {
    let lab = Lab::new();
    lab.write_plan("steps: {a: {uses: exec, with: {cwd: ., command: [sh, -c, 'touch started; sleep 600']}}}");
    let (_reader, writer) = create_full_pipe(OFlags::empty());
    let mut child = lab.run_command("plan.yaml").stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    wait_until("the step starts", || lab.exists("started"));
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    wait_until("the run exits", || child.try_wait().unwrap().is_some());
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

fn non_blocking_stdout_receives_the_whole_result() {
    let lab = Lab::new();
    lab.write_plan("steps: {a: {uses: exec, with: {command: [seq, 20000]}}}");
    let (mut reader, writer) = create_full_pipe(OFlags::NONBLOCK);
    let mut child = lab.run_command("plan.yaml").stdout(writer).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the run ends", || lab.bootwright(&["status", "--state-dir", "state"]).code == Some(0));
    let mut stdout = String::new();
    reader.read_to_string(&mut stdout).unwrap();
    let run = Run { code: child.wait().unwrap().code(), stdout, stderr: String::new() };
    assert_eq!(run.ok().output("a", "stdout").as_str().unwrap().lines().count(), 20000);
}
