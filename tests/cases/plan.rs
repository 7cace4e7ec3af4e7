//! Reading plans: what is accepted, and how the rest is refused.

use crate::support::{Lab, Run, assert_contains};

cases! {
    []:
        every_error_is_located_and_nothing_is_changed,
        wrong_plans_say_what_to_do,
        a_plugin_that_comes_to_null_is_missing,
        a_comment_in_json_is_named,
        a_decimal_number_is_never_a_mode,
        a_plan_gives_one_result_however_it_is_saved,
        scalars_keep_their_spelling_and_values_stay_values,
        includes_join_their_steps_and_vars,
        the_plugin_reference_is_current;
}

fn every_error_is_located_and_nothing_is_changed() {
    let lab = Lab::new();
    let run = lab.run(
        "
steps:
  good: {uses: files, with: {files: [{path: made, content: x}]}}
  one:
    uses: files
    neds: [good]
    with: {files: [{path: a, contnet: x}]}
  two: {uses: flies, needs: [god], timeout: 5}
  three:
    uses: disk
    with: {device: '${{ vars.disk }}', filesystem: ext3}
  four: {uses: exec, with: {command: [echo, '${{ steps.three.uid }}']}}
  five: {uses: wait, with: {tcp: 'a:1', file: b}}",
    );
    let run = run.refused("The plan has 10 errors. Nothing was changed.");
    for error in [
        "plan.yaml:6:5: step one: unknown key `neds`. Did you mean `needs`?",
        "plan.yaml:7:30: step one: with.files[0]: unknown key `contnet`. Did you mean `content`?",
        "plan.yaml:8:15: step two: there is no plugin `flies`. Did you mean `files`?",
        "plan.yaml:8:30: step two: needs: there is no step `god`. Did you mean `good`?",
        "plan.yaml:8:45: step two: timeout: expected a time with its unit",
        "plan.yaml:11:11: step three: with: `mount` is missing",
        "plan.yaml:11:20: step three: there is no var `disk`",
        "plan.yaml:11:52: step three: with.filesystem: unknown value `ext3`. Did you mean `ext4`?",
        "plan.yaml:12:45: step four: step three has no output `uid`. Did you mean `uuid`?",
        "plan.yaml:13:28: step five: a probe takes exactly one of",
    ] {
        assert_contains(&run.stderr, error);
    }
    assert_eq!(lab.sh("ls"), "plan.yaml");
    assert_eq!(lab.bootwright(&["check", "plan.yaml"]).exits(2).stderr, run.stderr);
}

fn wrong_plans_say_what_to_do() {
    let lab = Lab::new();
    for (plan, reason) in [
        ("steps: {a: {uses: files, needs: b}, b: {uses: files, after: a}}", "in a circle: a -> b -> a"),
        ("steps: {a: {uses: files}, a: {uses: files}}", "`a` is given twice"),
        ("steps: {a b: {uses: files}}", "a step's name is"),
        ("steps: {a: {with: {}}}", "`uses` is missing"),
        ("steps: {a: {uses: files, with: {files: ${{ vars.x }}}}}", "Put quotes around an expression"),
        ("steps: {a: {uses: files}, b: {uses: '${{ steps.a.x }}'}}", "only `with`, `if` and `instance` can refer"),
        ("steps: {a: {uses: files, allow: {run: [ls]}}}", "a list for each command"),
        ("steps: {a: {uses: files, allow: {http: [example]}}}", "is no URL to grant"),
        ("steps: {a: {uses: files, when: per-instance}}", "needs the plan's `instance`"),
        ("steps: {a: {uses: files, if: \"'yes'\"}}", "expected true or false"),
        ("steps: {a: {uses: exec, with: {command: ['${{ env.NOT_SET }}']}}}", "NOT_SET is not set"),
        ("steps: {a: {uses: exec, with: {command: ['${{ secrets.x }}']}}}", "there is no secret `x`"),
        ("vars: {a: '${{ vars.b }}', b: '${{ vars.a }}'}", "circle of vars"),
        ("secrets: {a: hunter2}", "give exactly one of {file: PATH}"),
        ("include: [absent.yaml]", "plan.yaml:2:11: cannot read absent.yaml"),
        ("steps: {}\n---\nsteps: {}", "a second document"),
    ] {
        lab.run(plan).refused(reason);
    }
    lab.write_plan("vars: {channel: a}\nsteps: {one: {uses: files}}");
    lab.run_again(&["--var", "chanel=b"]).refused("Did you mean `channel`?");
    lab.run_again(&["--only", "on"]).refused("Did you mean `one`?");
    for (bytes, reason) in [(&b"version: 2"[..], "of version 1"), (b"", "`version: 1`"), (b"\xff\xfev\0", "not UTF-8")]
    {
        lab.write("plan.yaml", bytes);
        lab.run_again(&[]).refused(reason);
    }
    assert_eq!(lab.sh("ls"), "plan.yaml");
}

fn a_plugin_that_comes_to_null_is_missing() {
    let lab = Lab::new();
    for uses in ["'${{ vars.none }}'", "[~]"] {
        lab.run(&format!("vars: {{none: null}}\nsteps: {{a: {{uses: {uses}}}}}")).refused("`uses` is missing");
    }
}

fn a_comment_in_json_is_named() {
    let lab = Lab::new();
    let check = |text: &str| {
        lab.write("plan.json", text);
        lab.bootwright(&["check", "plan.json"])
    };
    for (text, place) in [
        ("// top\n{\"version\": 1}", "1:1"),
        ("{\"version\": 1,\r\n \"vars\": {\r\n  // note\r\n  \"a\": 1}}", "3:3"),
        ("{\"version\": 1, \"vars\": {\"é\": [\"a\", /* note */ \"b\"]}}", "1:36"),
        ("{\"version\": 1, \"vars\": {\"a\": 1 // note\n}}", "1:32"),
        ("{\"version\": 1, \"vars\": {} /* note */}", "1:27"),
    ] {
        check(text).refused(&format!("plan.json:{place}: JSON has no comments"));
    }
    check("{\"version\": 1, # note\n\"vars\": {\"a\": \"// text\"}}").ok();
    check("{\"version\": 1, \"vars\": {\"a\": http://host/*, b: //server/share}}").ok();
    check("{\"version\": 1, \"vars\": {\"globs\": []}}").ok();
    lab.bootwright(&["check", "plan.json", "--var", "globs=[/*.conf]"]).ok();
}

fn a_decimal_number_is_never_a_mode() {
    let lab = Lab::new();
    let plan = |mode| {
        format!(
            "vars: {{mode: 0600}}\nsteps: {{a: {{uses: files, with: {{files: [{{path: out, content: x, mode: {mode}}}]}}}}}}"
        )
    };
    lab.run(&plan("644")).refused("the mode 644 is ambiguous: write 0644");
    lab.run(&plan("420")).refused("0644 if it is decimal");
    lab.write_plan(&plan("'${{ vars.mode }}'"));
    lab.run_again(&["--var", "mode=420"]).refused("the mode 420 is ambiguous");
    assert!(!lab.exists("out"));
    lab.run_again(&[]).ok();
    assert_eq!(lab.mode("out"), 0o600);
}

fn a_plan_gives_one_result_however_it_is_saved() {
    let clean = "version: 1\nsteps:\n  a:\n    uses: files\n    with:\n      files:\n        - path: out\n          mode: 0640\n          content: |\n            é 😀\n            two\n";
    let json = "{\n\t\"version\": 1,\n\t\"steps\": {\"a\": {\"uses\":\"files\", \"with\": {\"files\": [\n\t\t{\"path\": \".\\/out\", \"mode\": \"0640\", \"content\": \"\\u00e9 \\ud83d\\ude00\\ntwo\\n\"}]}}}}";
    let anchors = "---\nversion: 1\nvars: {base: &base {mode: '640', path: wrong}}\nsteps: {a: {uses: files, with: {files: [{<<: *base, path: out, content: \"é 😀\\ntwo\\n\"}]}}}\n...\n";
    let crlf = clean.replace('\n', "\r\n");
    for plan in [clean, &crlf, &format!("\u{feff}{crlf}"), &clean.replace(":\n", ":  \n"), json, anchors] {
        let lab = Lab::new();
        lab.write("plan.yaml", plan);
        lab.run_again(&[]).ok();
        assert_eq!((&*lab.read("out"), lab.mode("out")), ("é 😀\ntwo\n", 0o640), "{plan}");
    }
}

fn scalars_keep_their_spelling_and_values_stay_values() {
    let lab = Lab::new();
    lab.write_plan(
        "
vars: {version: 1.30, given: x, words: [printf, '%s|'], both: '${{ vars.version }}-${{ env.FROM_ENV }}'}
steps:
  a:
    uses: exec
    with: {command: [printf, '%s|', no, 0644, 1e3, '${{ vars.both }}', '${{ vars.given }}', '$${{ kept }}']}
  b: {uses: exec, with: {command: '${{ vars.words }}', stdin: '${{ steps.a.stdout }}'}}",
    );
    let mut command = lab.run_command("plan.yaml");
    let run =
        Run::of(command.env("FROM_ENV", "a: [b]").args(["--var", "given=${{ env.HOME }}", "--var", "words=[cat]"]))
            .ok();
    assert_eq!(run.output("b", "stdout"), "no|0644|1e3|1.30-a: [b]|${{ env.HOME }}|${{ kept }}|");
}

fn includes_join_their_steps_and_vars() {
    let lab = Lab::new();
    let step = "{uses: files, with: {files: [{path: out, content: '${{ vars.a }} ${{ vars.b }}'}]}}";
    lab.write(
        "sub/common.yaml",
        format!("include: [../plan.yaml]\nvars: {{a: theirs, b: theirs}}\nsteps: {{shared: {step}}}"),
    );
    let run = lab.run(
        "include: [sub/common.yaml, ./sub/common.yaml]\nvars: {a: ours}\nsteps: {own: {uses: files, needs: shared}}",
    );
    assert_eq!((&*run.ok().status("own"), &*lab.read("sub/out")), ("unchanged", "ours theirs"));
    lab.run("include: [sub/common.yaml]\nsteps: {shared: {uses: files}}")
        .refused("the step `shared` is also defined at sub/common.yaml:3:9");
}

fn the_plugin_reference_is_current() {
    let page = std::fs::read_to_string(crate::support::repository().join("docs/plugins.md")).unwrap();
    let generated = Lab::new().bootwright(&["plugin", "list", "--markdown"]).ok().stdout;
    assert!(page == generated, "run: bootwright plugin list --markdown >docs/plugins.md");
}
