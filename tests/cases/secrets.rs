//! Secrets reach the steps that are given them, and no output or state file.

use crate::support::{Lab, Run, assert_contains};

cases! {
    []:
        a_secret_appears_in_no_output_or_state_file,
        a_secret_is_read_on_first_use,
        a_slow_secret_holds_up_no_other,
        a_plugin_can_mark_more,
        a_secret_output_of_a_done_step_is_not_stored;
}

const MARKER: &str = "m4rker/s3cret+value";
/// Plain, in base64 and in a URL.
const TRACES: [&str; 3] = ["s3cret", "bTRya2VyL3MzY3JldCt2YWx1", "m4rker%2Fs3cret"];

fn assert_no_trace(lab: &Lab, run: &Run) {
    let stored = lab.sh("find state -type f ! -path '*/cache/*' -exec cat {} +");
    for (text, trace) in
        [&run.stdout, &run.stderr, &stored].into_iter().flat_map(|text| TRACES.map(|trace| (text, trace)))
    {
        assert!(!text.contains(trace), "{trace} in:\n{text}");
    }
}

fn a_secret_appears_in_no_output_or_state_file() {
    let lab = Lab::new();
    lab.add_probe();
    lab.write("token", format!("{MARKER}\r\n"));
    lab.write_plan(
        r#"
secrets: {token: {file: token}}
steps:
  file: {uses: files, with: {files: [{path: out, content: "${{ secrets.token }}"}]}}
  loud:
    uses: exec
    when: once
    with: {env: {T: "${{ secrets.token }}"}, command: [sh, -c, 'echo "$T"; printf %s "$T" | base64; echo "$T" | sed "s,/,%2F,; s,+,%2B,"']}
  failing: {uses: exec, with: {command: [sh, -c, 'echo "$0" >&2; exit 1', "${{ secrets.token }}"]}}
  mistyped: {uses: files, with: {files: [{path: x, content: x, mode: "${{ secrets.token }}"}]}}
  dying: {uses: service, with: {name: dying, log: dying.log, command: [echo, "${{ secrets.token }}"]}}
  outside: {uses: probe.wasm, with: {tries: [[echo, "${{ secrets.token }}"], [remember, key, "${{ secrets.token }}"]]}}
"#,
    );
    let run =
        lab.run_again(&["--verbose"]).fails("failing", "status 1: ***").fails("mistyped", "***").fails("dying", "***");
    assert_no_trace(&lab, &run);
    assert_contains(&run.stdout, "holds a secret, and the store keeps none");
    assert_eq!((&*lab.read("out"), lab.mode("out")), (MARKER, 0o600));
    let check = lab.bootwright(&["check", "plan.yaml", "--state-dir", "state"]).ok();
    assert_no_trace(&lab, &check);
    assert_eq!(check.stdout.matches("is given the secrets: token").count(), 6);
}

fn a_secret_is_read_on_first_use() {
    let lab = Lab::new();
    lab.write_plan(
        "
secrets:
  late: {file: late}
  fetched: {command: [sh, -c, 'echo >>$DIR/fetches; echo fetched-value']}
  variable: {env: TOKEN}
  unused: {command: [touch, $DIR/unused]}
steps:
  make: {uses: files, with: {files: [{path: late, content: late-value}]}}
  use:
    needs: make
    uses: files
    with: {files: [{path: out, content: '${{ secrets.late }} ${{ secrets.fetched }} ${{ secrets.variable }}'}]}
  again: {uses: files, with: {files: [{path: again, content: '${{ secrets.fetched }}'}]}}",
    );
    Run::of(lab.run_command("plan.yaml").env("TOKEN", "env-value")).ok();
    assert_eq!(
        (&*lab.read("out"), &*lab.read("fetches"), lab.exists("unused")),
        ("late-value fetched-value env-value", "\n", false)
    );
    lab.run_again(&[]).fails("use", "secret variable: TOKEN is not set");
}

fn a_slow_secret_holds_up_no_other() {
    // The first secret comes only once the second has been used.
    let plan = "
secrets:
  slow: {command: [sh, -c, 'cd $DIR; touch asked; until [ -e second ]; do sleep 0.01; done; echo slow-one']}
  fast: {command: [echo, fast-one]}
steps:
  first: {uses: files, timeout: 1m, with: {files: [{path: first, content: '${{ secrets.slow }}'}]}}
  asked: {uses: wait, with: {file: asked}}
  second: {uses: files, needs: asked, timeout: 20s, with: {files: [{path: second, content: '${{ secrets.fast }}'}]}}";
    let lab = Lab::new();
    lab.run(plan).ok();
    assert_eq!([lab.read("first"), lab.read("second")], ["slow-one", "fast-one"]);
}

fn a_plugin_can_mark_more() {
    let lab = Lab::new();
    let run =
        lab.tries("{}", &[(&format!("[conceal, {MARKER}]"), "ok: ***"), (&format!("[echo, {MARKER}]"), "ok: ***")]);
    assert_no_trace(&lab, &run);
}

fn a_secret_output_of_a_done_step_is_not_stored() {
    let lab = Lab::new();
    lab.write("token", MARKER);
    let plan = "
secrets: {token: {file: token}}
steps:
  make: {uses: exec, when: once, with: {command: [echo, '${{ secrets.token }}']}}
  use: {uses: files, with: {files: [{path: out, content: '${{ steps.make.stdout }}'}]}}";
    lab.run(plan).ok();
    assert_no_trace(&lab, &lab.run_again(&[]).fails("use", "its secret outputs (stdout) were not stored"));
    assert_eq!(lab.read("out"), MARKER);
}
