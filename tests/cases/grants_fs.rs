//! The `read` and `write` grants, and who may be granted what.

use crate::support::{Lab, Need, assert_contains};

cases! {
    []:
        nothing_is_granted_by_default,
        a_read_grant_on_one_file_allows_no_write_and_no_sibling,
        a_write_grant_covers_its_tree_and_no_more,
        a_link_may_lead_into_a_grant_and_never_out,
        a_grant_follows_its_own_link,
        a_grant_follows_no_link_that_an_outside_step_could_have_made,
        asking_for_a_link_does_not_get_past_the_allow_block,
        no_grant_reaches_the_state_or_a_process,
        each_step_has_a_store_of_its_own,
        asking_for_more_than_is_allowed_stops_the_run,
        the_block_that_check_prints_is_enough,
        an_allow_block_is_a_ceiling_for_a_built_in,
        grants_can_rest_on_a_file_and_have_no_effects,
        a_built_in_fed_by_an_outside_step_needs_a_ceiling,
        check_flags_grants_that_are_wider_than_they_look;
    [Need::Root]:
        a_grant_follows_no_link_of_another_user;
}

fn lab_with_files() -> Lab {
    let lab = Lab::new();
    lab.sh("mkdir granted other; echo -n inside >granted/file; echo -n beside >granted/sibling; echo -n secret >other/file");
    lab
}

fn assert_other_untouched(lab: &Lab) {
    assert_eq!(lab.sh("ls other; cat other/file"), "file\nsecret");
    assert_eq!(lab.mode("other/file") & 0o111, 0);
}

fn nothing_is_granted_by_default() {
    let lab = lab_with_files();
    lab.tries(
        "{}",
        &[
            ("[read, $DIR/other/file]", "denied: read $DIR/other/file. To permit it"),
            ("[exists, $DIR/other/file/below]", "denied: read"),
            ("[list, /]", "*`read: [/]`"),
            ("[write, $DIR/other/file, x]", "*`write: [$DIR/other/file]`"),
            ("[run, 'true']", "*`run: [[true]]`"),
            ("[service, agent, sleep, '9']", "*`service: [agent]`"),
            ("[probe, /dev/absent]", "denied: probe /dev/absent"),
        ],
    );
    assert_other_untouched(&lab);
}

fn a_read_grant_on_one_file_allows_no_write_and_no_sibling() {
    let lab = lab_with_files();
    lab.tries(
        "{read: [granted/file]}",
        &[
            ("[read, $DIR/granted/file]", "ok: inside"),
            ("[read, $DIR/granted/sibling]", "denied: read"),
            ("[read, $DIR/granted/file/../sibling]", "*not an absolute path free of `..`"),
            ("[list, $DIR/granted]", "denied: read"),
            ("[write, $DIR/granted/file, x]", "denied: write"),
            ("[chmod, $DIR/granted/file, '777']", "denied: write"),
            ("[remove, $DIR/granted/file]", "denied: write"),
        ],
    );
    assert_eq!((&*lab.read("granted/file"), lab.mode("granted/file") & 0o111), ("inside", 0));
}

fn a_write_grant_covers_its_tree_and_no_more() {
    let lab = lab_with_files();
    lab.tries(
        "{write: [granted], read: [other]}",
        &[
            ("[write, $DIR/granted/new/deep, made]", "ok"),
            ("[rename, $DIR/granted/new/deep, $DIR/granted/moved]", "ok"),
            ("[link, $DIR/granted/link, moved]", "ok"),
            ("[read, $DIR/granted/link]", "ok: made"),
            ("[chmod, $DIR/granted/moved, '700']", "ok"),
            ("[remove, $DIR/granted/new]", "ok"),
            ("[list, $DIR/granted]", "ok: file link moved sibling"),
            ("[chmod, $DIR/granted/moved, '4755']", "*No grant permits setuid"),
            ("[mkdir, $DIR/granted-too]", "denied: write"),
            ("[rename, $DIR/granted/moved, $DIR/other/moved]", "denied: write $DIR/other/moved"),
            ("[rename, $DIR/other/file, $DIR/granted/stolen]", "denied: write $DIR/other/file"),
            ("[link, $DIR/granted/a/up, ../other]", "ok"),
            ("[rename, $DIR/granted/a/up, $DIR/granted/out]", "denied: write $DIR/other"),
            ("[link, $DIR/granted/out, ../other/file]", "denied: write $DIR/other/file"),
        ],
    );
    assert_eq!(
        (lab.mode("granted/moved"), lab.exists("granted-too"), lab.exists("granted/out")),
        (0o700, false, false)
    );
    assert_other_untouched(&lab);
}

fn a_link_may_lead_into_a_grant_and_never_out() {
    let lab = lab_with_files();
    lab.sh("mkdir second; echo -n there >second/file; cd granted
            ln -s $DIR/second/file in; ln -s $DIR/other/file out; ln -s ../other tree; ln -s loop loop");
    lab.tries(
        "{write: [granted], read: [second]}",
        &[
            ("[read, $DIR/granted/in]", "ok: there"),
            ("[read, $DIR/granted/out]", "*a link leads it out of the grants to $DIR/other/file"),
            ("[chmod, $DIR/granted/out, '777']", "denied: write"),
            ("[write, $DIR/granted/tree/file, x]", "denied: write"),
            ("[mkdir, $DIR/granted/tree/a/b]", "denied: write"),
            ("[read, $DIR/granted/loop]", "*Too many levels of symbolic links"),
        ],
    );
    assert_other_untouched(&lab);
}

fn a_grant_follows_its_own_link() {
    let lab = lab_with_files();
    lab.sh("ln -s $DIR/granted alias");
    let tries = [("[write, $DIR/alias/new, x]", "ok"), ("[read, $DIR/granted/file]", "ok: inside")];
    lab.tries("{write: [alias]}", &tries);
    assert_eq!(lab.read("granted/new"), "x");
}

fn a_grant_follows_no_link_that_an_outside_step_could_have_made() {
    let lab = lab_with_files();
    lab.add_probe();
    lab.sh("ln -s ../other granted/conf");
    let plan = "
steps:
  outside: {uses: probe.wasm, allow: {write: [granted]}}
  built-in: {uses: files, with: {files: [{path: granted/conf/file, content: x}]}}";
    lab.run(plan).fails("built-in", "a link leads it out of the grants");
    assert_other_untouched(&lab);
}

fn a_grant_follows_no_link_of_another_user() {
    let lab = lab_with_files();
    lab.sh("mkdir home; ln -s ../other home/.ssh; chown -h nobody home home/.ssh");
    lab.run("steps: {keys: {uses: files, with: {files: [{path: home/.ssh/file, content: x}]}}}")
        .fails("keys", "denied: write");
    assert_other_untouched(&lab);
}

fn asking_for_a_link_does_not_get_past_the_allow_block() {
    let lab = lab_with_files();
    lab.add_probe();
    lab.sh("ln -s ../other/file granted/out");
    let plan = "
steps:
  probe:
    uses: probe.wasm
    allow: {read: [granted]}
    with: {asks-to-read: [granted/out], tries: [[read, $DIR/granted/out]]}";
    assert_contains(lab.run(plan).ok().output("probe", "results")[0].as_str().unwrap(), "denied: read");
}

fn no_grant_reaches_the_state_or_a_process() {
    let lab = Lab::new();
    lab.sh("ln -s state/v1 alias");
    lab.tries(
        "{read: [/], write: [$DIR]}",
        &[
            ("[read, $DIR/plan.yaml]", "ok: version"),
            ("[list, $DIR/state]", "*No grant reaches bootwright's own state"),
            ("[write, $DIR/alias/cache/x, x]", "*No grant reaches bootwright's own state"),
            ("[chmod, $DIR, '777']", "denied: $DIR holds bootwright's own"),
            ("[read, /proc/self/environ]", "*No grant reaches"),
        ],
    );
    assert_eq!((lab.exists("state/v1/cache/x"), lab.mode(".")), (false, 0o755));
}

fn each_step_has_a_store_of_its_own() {
    let lab = Lab::new();
    lab.tries("{}", &[("[remember, note, mine]", "ok"), ("[remember, ../x, y]", "*is no key")]);
    let run = lab.run(
        "
steps:
  probe: {uses: probe.wasm, with: {tries: [[recall, note]]}}
  other: {uses: probe.wasm, with: {tries: [[recall, note]]}}",
    );
    assert_eq!([&run.output("probe", "results")[0], &run.output("other", "results")[0]], ["ok: mine", "ok"]);
}

fn asking_for_more_than_is_allowed_stops_the_run() {
    let lab = lab_with_files();
    lab.add_probe();
    let plan = "
steps:
  first: {uses: files, with: {files: [{path: made, content: x}]}}
  greedy: {uses: probe.wasm, allow: {read: [granted]}, with: {asks-to-read: [granted/file, other]}}";
    let run =
        lab.run(plan).refused("plan.yaml:4:3: step greedy: denied: probe.wasm asks for more than the step allows");
    assert_contains(&run.error("greedy"), &lab.fill("\n  read: [$DIR/other]"));
    assert!(!lab.exists("made"));
}

fn the_block_that_check_prints_is_enough() {
    let lab = Lab::new();
    lab.add_probe();
    let with = "  with: {asks-to-read: ['/a b', '/c: #d', '/$${{ e }}']}\n";
    let plan = |step: &str| format!("steps:\n{}", step.lines().map(|line| format!("  {line}\n")).collect::<String>());
    let check = || lab.bootwright(&["check", "plan.yaml", "--state-dir", "state"]);
    lab.write_plan(&plan(&format!("probe:\n  uses: probe.wasm\n{with}")));
    let printed = check().refused("asks for more").stdout;
    lab.write_plan(&plan(&format!("{printed}{with}")));
    assert_contains(&check().ok().stdout, printed.trim());
}

fn an_allow_block_is_a_ceiling_for_a_built_in() {
    let lab = lab_with_files();
    let plan = |path| {
        format!(
            "
steps:
  name: {{uses: exec, with: {{command: [echo, {path}]}}}}
  write: {{uses: files, allow: {{write: [granted]}}, with: {{files: [{{path: '${{{{ steps.name.stdout }}}}', content: x}}]}}}}"
        )
    };
    lab.run(&plan("granted/new")).ok();
    lab.run(&plan("other/file")).fails("write", &lab.fill("write: [$DIR/other/file]"));
    assert_eq!(lab.read("granted/new"), "x");
    assert_other_untouched(&lab);
}

fn grants_can_rest_on_a_file_and_have_no_effects() {
    let lab = lab_with_files();
    lab.add_probe();
    let plan = "
steps:
  probe:
    uses: probe.wasm
    allow: {read: [list, granted]}
    with: {asks-to-read: [], asks-from: list, tries: [[read, $DIR/granted/file], [read, $DIR/granted/sibling]]}
  early:
    uses: probe.wasm
    allow: {write: [other]}
    with: {tries-early: [[write, $DIR/other/file, x], [remember, note, x]]}";
    lab.write("list", lab.fill("$DIR/granted/file"));
    let run = lab.run(plan).ok();
    assert_eq!(run.output("probe", "results")[0], "ok: inside");
    assert_contains(&run.output("probe", "results")[1].to_string(), "denied: read");
    ["early: denied: write", "early: denied: only `run` may store"]
        .iter()
        .for_each(|line| assert_contains(&run.stderr, line));
    assert_other_untouched(&lab);
    assert_contains(
        &lab.bootwright(&["check", "plan.yaml", "--state-dir", "state"]).ok().stdout,
        "decided at run time",
    );
    lab.write("list", lab.fill("$DIR/other/file"));
    lab.run_again(&[]).fails("probe", "asks for more than the step allows");
}

fn a_built_in_fed_by_an_outside_step_needs_a_ceiling() {
    let lab = Lab::new();
    lab.add_probe();
    let plan = |trusted| {
        format!(
            "
steps:
  outside: {{uses: probe.wasm, trusted: {trusted}, with: {{tries: [[echo, hi]]}}}}
  between:
    uses: exec
    allow: {{run: [[echo, '*']], unconfined: true}}
    with: {{command: [echo, '${{{{ steps.outside.results[0] }}}}']}}
  last: {{uses: files, with: {{files: [{{path: out, content: '${{{{ steps.between.stdout }}}}'}}]}}}}"
        )
    };
    lab.run(&plan(false)).refused("step last: it takes values from the outside plugin of step outside");
    assert!(!lab.exists("out"));
    lab.run(&plan(true)).ok();
    assert_eq!(lab.read("out"), "ok: hi");
}

fn check_flags_grants_that_are_wider_than_they_look() {
    let lab = Lab::new();
    lab.add_probe();
    let check = |allow: &str| {
        lab.write_plan(&format!(
            "steps:
  copy: {{uses: files, with: {{files: [{{path: /etc/out, from: /srv/input}}]}}}}
  probe: {{uses: probe.wasm, allow: {allow}}}"
        ));
        lab.bootwright(&["check", "plan.yaml", "--state-dir", "state"]).ok();
        lab.bootwright(&["check", "--strict", "plan.yaml", "--state-dir", "state"])
    };
    check(
        "{write: [/opt/a], run: [[/opt/b/agent]], http: ['GET http://169.254.169.254/latest/meta-data/instance-id']}",
    )
    .ok();
    check("{unconfined: true}").refused("--strict: unconfined");
    check("{network: true}").refused("--strict: network");
    check("{write: [/opt/a], run: [[/opt/a/agent]]}").refused("it can replace /opt/a/agent");
    check("{write: [/srv]}").refused("/srv/input, which step copy reads");
    check("{write: [/etc/cron.d]}").refused("root runs or obeys");
    check("{http: ['GET http://169.254.169.254/2021-01-03/meta-data']}").refused("holds credentials");
}
