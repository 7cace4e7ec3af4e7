//! `run --watch`.

use std::fs::File;
use std::io::Write;
use std::process::{Child, Stdio};

use crate::support::{Lab, Run, wait_until};

cases! {
    []:
        a_loop_outlasts_failure_and_frees_what_it_blocked,
        a_change_below_a_watched_path_starts_a_round,
        a_new_file_counts_once_it_is_closed_or_has_stood_for_long,
        without_watch_a_step_runs_once;
}

pub fn start(lab: &Lab, plan: &str) -> Child {
    lab.write_plan(plan);
    let log = File::create(lab.path("log")).unwrap();
    lab.run_command("plan.yaml").arg("--watch").stdout(Stdio::piped()).stderr(log).spawn().unwrap()
}

pub fn stop(lab: &Lab, child: Child) -> Run {
    lab.sh(&format!("kill -TERM {}", child.id()));
    Run::from(child.wait_with_output().unwrap())
}

const COPY: &str = "uses: files, with: {files: [{path: copy, from: in/deep/file}]}";

fn a_loop_outlasts_failure_and_frees_what_it_blocked() {
    let lab = Lab::new();
    let plan = format!(
        "steps:\n  loop: {{every: 20ms, {COPY}}}\n  next: {{needs: loop, uses: files, with: {{directories: [{{path: freed}}]}}}}"
    );
    let child = start(&lab, &plan);
    wait_until("rounds fail", || lab.read("log").matches("loop: failed").count() >= 2);
    lab.sh("mkdir -p new/deep; echo -n x >new/deep/file; mv new in");
    wait_until("the blocked step runs", || lab.read("log").contains("next: changed"));
    let before = lab.read("log");
    lab.sh("rm copy");
    wait_until("drift is undone", || lab.exists("copy"));
    stop(&lab, child).ok();
    assert_eq!(lab.read("log").strip_prefix(&before).unwrap().lines().count(), 1, "{}", lab.read("log"));
}

fn a_change_below_a_watched_path_starts_a_round() {
    let lab = Lab::new();
    let child = start(&lab, &format!("steps: {{loop: {{watch: [in], {COPY}}}}}"));
    wait_until("the first round", || lab.read("log").contains("loop: failed"));
    for (script, content) in [
        ("mkdir -p in/deep; echo -n made >in/deep/file", "made"),
        ("echo -n edited >in/deep/file", "edited"),
        ("mkdir -p new/deep; echo -n swapped >new/deep/file; mv in old; ln -s new in", "swapped"),
    ] {
        lab.sh(script);
        wait_until(content, || lab.exists("copy") && lab.read("copy") == content);
    }
    stop(&lab, child);
}

fn a_new_file_counts_once_it_is_closed_or_has_stood_for_long() {
    let lab = Lab::new();
    lab.sh("mkdir in; touch seen");
    let step = "watch: [in], uses: exec, with: {cwd: ., command: [sh, -c, 'cat in/* >>seen; echo >>seen']}";
    let child = start(&lab, &format!("steps: {{loop: {{{step}}}}}"));
    wait_until("the first round", || lab.read("seen") == "\n");
    lab.sh("(printf half; chmod 600 in/a; : >in/other; sleep 1; printf whole) >in/a");
    wait_until("the second round", || lab.read("seen").contains("whole\n"));
    assert_eq!(lab.read("seen"), "\nhalfwhole\n");

    let mut open = File::create(lab.path("in/b")).unwrap();
    open.write_all(b"+open").unwrap();
    wait_until("the third round", || lab.read("seen").contains("halfwhole+open"));
    stop(&lab, child);
}

fn without_watch_a_step_runs_once() {
    let lab = Lab::new();
    lab.run("steps: {loop: {every: 1ms, uses: exec, with: {cwd: ., command: [sh, -c, 'echo >>runs']}}}").ok();
    assert_eq!(lab.read("runs"), "\n");
}
