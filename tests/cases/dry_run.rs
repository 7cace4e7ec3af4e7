//! `run --dry-run`.

use crate::support::{Lab, Reply, Run, Server, assert_contains};

cases! {
    []:
        files_are_shown_as_diffs_unless_they_are_private,
        a_step_that_needs_a_withheld_result_is_unknown_without_waiting,
        what_is_marked_safe_happens_if_the_plan_agrees,
        a_failure_that_a_real_run_would_meet_is_one;
}

fn dry_run(lab: &Lab, plan: &str) -> Run {
    lab.write_plan(plan);
    lab.run_again(&["--dry-run"])
}

fn changes(run: &Run, step: &str) -> Vec<String> {
    serde_json::from_value(run.json()["steps"][step]["changes"].take()).unwrap()
}

fn files_are_shown_as_diffs_unless_they_are_private() {
    let lab = Lab::new();
    lab.sh("printf 'a\nb\n' >public; echo -n same >same; echo old-key >key; echo token >token; chmod 644 *; chmod 600 key token
            mkdir -m 700 vault; echo vaulted >vault/file; chmod 644 vault/file");
    let plan = r#"
steps:
  files:
    uses: files
    with:
      files:
        - {path: public, content: "a\nc\n"}
        - {path: same, content: same}
        - {path: key, content: new-key, mode: 0644}
        - {path: copy, from: token, mode: 0644}
        - {path: vault/file, content: other}"#;
    let run = dry_run(&lab, plan).ok();
    let hidden = |name| format!("would write $DIR/{name} (0644)\n(not shown: it is not world-readable)");
    let expected = [
        "would write $DIR/public (0644)\n@@ -1,2 +1,2 @@\n a\n-b\n+c".into(),
        hidden("key"),
        hidden("copy"),
        hidden("vault/file"),
    ];
    assert_eq!(
        (&*run.status("files"), changes(&run, "files")),
        ("changed", expected.map(|line: String| lab.fill(&line)).to_vec())
    );
    assert_eq!(lab.sh("cat public key; ls | xargs"), "a\nb\nold-key\nkey plan.yaml public same token vault");
    lab.run_again(&[]).ok();
    lab.run_again(&["--dry-run"]).unchanged();
}

fn a_step_that_needs_a_withheld_result_is_unknown_without_waiting() {
    let lab = Lab::new();
    let plan = "
steps:
  program: {uses: exec, retries: 100, with: {command: [touch, $DIR/made]}}
  output: {uses: files, with: {files: [{path: a, content: \"${{ steps.program.stdout ?? 'guess' }}\"}]}}
  sure: {uses: files, needs: program, with: {files: [{path: b, content: x}]}}
  copy: {uses: files, needs: sure, with: {files: [{path: c, from: b}]}}
  gate: {uses: wait, needs: sure, timeout: 1h, with: {file: b}}
  late: {uses: wait, timeout: 1h, with: {file: never}}";
    let run = dry_run(&lab, plan).ok();
    let statuses = ["program", "output", "sure", "copy", "gate", "late"].map(|step| run.status(step));
    assert_eq!(statuses, ["unknown", "unknown", "changed", "unknown", "unknown", "unknown"]);
    assert_eq!(changes(&run, "program"), [lab.fill("would run touch $DIR/made")]);
    assert_contains(&run.stderr, "late: unknown: it would be waiting for the probe");
    assert_eq!(lab.sh("ls"), "plan.yaml");
}

fn what_is_marked_safe_happens_if_the_plan_agrees() {
    let lab = Lab::new();
    lab.add_probe();
    let server = Server::start(&lab, |_| Reply::new(200, ""));
    let url = server.url("");
    let requests = [
        ("GET", "/any"),
        ("PUT", "/token"),
        ("PATCH", "/api?dryRun=All"),
        ("PATCH", "/api?dryRun=No"),
        ("POST", "/any"),
    ];
    let tries = requests.map(|(method, path)| format!("[http, {method}, '{url}{path}']")).join(", ");
    let plan = format!(
        "
steps:
  probe:
    uses: probe.wasm
    allow: {{http: ['* {url}/any', 'PUT {url}/token +safe', 'PATCH {url}/api +safe?dryRun=All']}}
    with: {{tries: [{tries}]}}
  checked:
    uses: exec
    allow: {{run: [[+safe, 'true'], [touch, '*']], unconfined: true}}
    with: {{command: [touch, $DIR/made], unless: ['true']}}
  unchecked: {{uses: exec, with: {{command: [touch, $DIR/made], unless: ['true']}}}}"
    );
    let run = dry_run(&lab, &plan).ok();
    assert_eq!(
        server.requests().iter().map(|request| &*request.path).collect::<Vec<_>>(),
        ["/any", "/token", "/api?dryRun=All"]
    );
    assert_eq!((&*run.status("checked"), changes(&run, "unchecked")), ("unchanged", vec!["would run true".into()]));
}

fn a_failure_that_a_real_run_would_meet_is_one() {
    let lab = Lab::new();
    lab.write("data/member", "");
    let run = dry_run(
        &lab,
        "steps: {a: {uses: files, with: {files: [{path: data, content: x}]}}, b: {uses: files, needs: a}}",
    );
    assert_eq!(run.fails("a", "it is a directory").status("b"), "blocked");
}
