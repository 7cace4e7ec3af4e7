//! `status`.

use std::process::Stdio;

use crate::support::{Lab, Run, assert_contains, wait_until};

cases! {
    []:
        it_shows_each_step_and_the_critical_path,
        it_follows_a_run_and_knows_when_one_was_killed;
}

fn status(lab: &Lab, options: &[&str]) -> Run {
    lab.bootwright(&[&["status", "--state-dir", "state"], options].concat())
}

fn it_shows_each_step_and_the_critical_path() {
    let lab = Lab::new();
    assert_contains(&status(&lab, &[]).exits(1).stderr, "no run is on record");
    let plan = r#"
steps:
  quick: {uses: files}
  slow: {uses: exec, needs: quick, with: {command: [sleep, 0.2]}}
  last: {uses: exec, needs: [quick, slow], with: {command: [sh, -c, 'printf "</text><script>&\033[2J"; exit 1']}}
  never: {uses: files, needs: last}
  aside: {uses: files, needs: quick, if: false}"#;
    lab.run(plan).exits(1);
    let json = status(&lab, &["--json"]).fails("last", "exited with status 1").json();
    assert_eq!(
        (&json["critical_path"], &json["steps"]["never"]["status"]),
        (&serde_json::json!(["quick", "slow", "last"]), &"blocked".into())
    );
    let text = status(&lab, &["--timeline", "run.svg"]).exits(1).stdout;
    ["failed after", "quick → slow → last", "last: sh exited with status 1"]
        .iter()
        .for_each(|part| assert_contains(&text, part));
    let svg = lab.read("run.svg");
    assert_contains(&svg, "&lt;/text&gt;&lt;script&gt;&amp;\\u{1b}[2J");
    assert!(!(svg + &text).contains('\x1b'));
}

fn it_follows_a_run_and_knows_when_one_was_killed() {
    let lab = Lab::new();
    lab.write_plan("steps: {gate: {uses: wait, with: {file: open}}, next: {uses: files, needs: gate}}");
    let start = || {
        let run = lab.run_command("plan.yaml").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until("status tells what is awaited", || {
            let shown = status(&lab, &[]).stdout;
            shown.starts_with("running") && shown.contains("open does not exist")
        });
        run
    };
    let mut run = start();
    let shown = status(&lab, &["--wait", "--timeout", "10ms", "--json"]).exits(1);
    assert_eq!([shown.status("gate"), shown.status("next")], ["running", "waiting"]);
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_contains(&status(&lab, &["--wait", "--json"]).fails("gate", "it was cut off").stdout, "the run was killed");
    let mut run = start();
    lab.write("open", "");
    assert_eq!(status(&lab, &["--wait", "--json"]).ok().status("next"), "unchanged");
    run.wait().unwrap();
}
