//! Secrecy follows a value through decoding and copying, and a plugin's marks reach only its own data.

use crate::support::packing::{base64, wrapped_base64};
use crate::support::{BOOTWRIGHT, Lab, Run, assert_contains};

cases! {
    []:
        decoded_secret_is_private_and_hidden_in_a_dry_run,
        value_that_a_plugin_reads_from_a_private_file_stays_private,
        value_that_a_program_prints_from_a_private_file_stays_private,
        stored_output_of_a_done_step_stays_private,
        private_file_outside_the_grants_does_not_affect_modes,
        copy_of_a_world_readable_secret_file_is_private,
        large_secret_and_many_writes_fit_a_cpu_limit,
        mark_does_not_affect_another_step,
        mark_follows_an_output_into_another_step,
        plugin_cannot_hide_its_effects;
}

const TOKEN: &str = "private-key-material";

/// Also asserts that `TOKEN` is not in the changes that the dry run lists.
#[track_caller]
fn run_dry_then_real(lab: &Lab, plan: &str) -> Run {
    lab.write_plan(plan);
    let preview = lab.run_again(&["--dry-run"]).ok();
    let changes: Vec<String> =
        preview.json()["steps"].as_object().unwrap().values().map(|step| step["changes"].to_string()).collect();
    assert_contains(&changes.concat(), "would write");
    assert!(!changes.concat().contains(TOKEN) && !preview.stderr.contains(TOKEN), "{changes:?}\n{}", preview.stderr);
    lab.run_again(&[]).ok()
}

fn decoded_secret_is_private_and_hidden_in_a_dry_run() {
    let lab = Lab::new();
    let binary: Vec<u8> = (128..=255).collect();
    lab.write("text", base64(format!("{TOKEN}\n")));
    lab.write("binary", wrapped_base64(&binary));
    lab.write("short", base64("pin"));
    run_dry_then_real(
        &lab,
        "
secrets: {text: {file: text}, binary: {file: binary}, short: {file: short}}
steps:
  files:
    uses: files
    with:
      files:
        - {path: out/text, base64: '${{ secrets.text }}'}
        - {path: out/binary, base64: '${{ secrets.binary }}'}
        - {path: out/short, base64: '${{ secrets.short }}'}
        - {path: out/explicit, base64: '${{ secrets.text }}', mode: 0644}
        - {path: out/unrelated, content: spinning}",
    );
    let modes = ["text", "binary", "short", "explicit", "unrelated"].map(|name| lab.mode(&format!("out/{name}")));
    assert_eq!(modes, [0o600, 0o600, 0o600, 0o644, 0o644]);
}

fn value_that_a_plugin_reads_from_a_private_file_stays_private() {
    let lab = Lab::new();
    lab.add_probe();
    lab.sh(&format!("mkdir out; echo {TOKEN} >token; chmod 600 token; echo public-configuration >public"));
    run_dry_then_real(
        &lab,
        &format!(
            "
steps:
  read: {{uses: probe.wasm, allow: {{read: [token, public]}}, with: {{tries: [[read, $DIR/token], [read, $DIR/public]]}}}}
  copy:
    uses: probe.wasm
    allow: {{read: [token], write: [out]}}
    with: {{tries: [[read, $DIR/token], [write, $DIR/out/own, 'token = {TOKEN}'], [write, $DIR/out/unrelated, text]]}}
  use:
    uses: files
    allow: {{write: [out]}}
    with:
      files:
        - {{path: out/passed, content: '${{{{ steps.read.results[0] }}}}'}}
        - {{path: out/public, content: '${{{{ steps.read.results[1] }}}}'}}"
        ),
    );
    let modes = ["own", "unrelated", "passed", "public"].map(|name| lab.mode(&format!("out/{name}")));
    assert_eq!(modes, [0o600, 0o644, 0o600, 0o644]);
}

fn value_that_a_program_prints_from_a_private_file_stays_private() {
    let lab = Lab::new();
    lab.sh(&format!("echo {TOKEN} >token; printf 'host=db\npassword=hunter22\n' >settings; chmod 600 token settings"));
    let run = run_dry_then_real(
        &lab,
        "
steps:
  token: {uses: exec, allow: {run: [[+safe, cat, $DIR/token]], unconfined: true}, with: {command: [cat, $DIR/token]}}
  password: {uses: exec, with: {command: [sh, -c, 'sed -n s/password=//p <$DIR/settings']}}
  count: {uses: exec, with: {cwd: $DIR, command: [wc, -l, settings]}}
  send: {uses: exec, with: {command: ['true', '${{ steps.token.stdout }}']}}
  first: {uses: files, with: {files: [{path: out/token, content: 'token: ${{ steps.token.stdout }}'}]}}
  second:
    uses: files
    with: {files: [{path: out/password, content: '${{ steps.password.stdout }}'}, {path: out/count, content: '${{ steps.count.stdout }}'}]}",
    );
    assert_eq!(run.output("token", "stdout"), TOKEN);
    assert_eq!(["out/token", "out/password", "out/count"].map(|path| lab.mode(path)), [0o600, 0o600, 0o644]);
}

fn stored_output_of_a_done_step_stays_private() {
    let lab = Lab::new();
    lab.sh(&format!("echo {TOKEN} >token; chmod 600 token"));
    let plan = "
steps:
  read: {uses: exec, when: once, with: {command: [cat, $DIR/token]}}
  write: {uses: files, with: {files: [{path: copy, content: '${{ steps.read.stdout }}'}]}}";
    lab.run(plan).ok();
    lab.sh("rm copy token");
    run_dry_then_real(&lab, plan);
    assert_eq!((&*lab.read("copy"), lab.mode("copy")), (TOKEN, 0o600));
}

fn private_file_outside_the_grants_does_not_affect_modes() {
    let lab = Lab::new();
    lab.sh(&format!("mkdir out; echo {TOKEN} >token; chmod 600 token"));
    lab.tries(
        "{run: [[echo, '*']], write: [out]}",
        &[("[run, echo, $DIR/token]", "ok"), (&format!("[write, $DIR/out/guess, {TOKEN}]"), "ok")],
    );
    assert_eq!(lab.mode("out/guess"), 0o644);
}

fn copy_of_a_world_readable_secret_file_is_private() {
    let lab = Lab::new();
    lab.sh(&format!("mkdir -m 700 credentials; echo {TOKEN} >credentials/token"));
    run_dry_then_real(
        &lab,
        "
secrets: {token: {file: credentials/token}}
steps:
  files: {uses: files, if: \"${{ secrets.token != '' }}\", with: {files: [{path: copy, from: credentials/token}]}}",
    );
    assert_eq!(lab.mode("copy"), 0o600);
}

/// Searching for each of the secret's 14,000 lines separately would scan 140 GB.
fn large_secret_and_many_writes_fit_a_cpu_limit() {
    let lab = Lab::new();
    lab.sh("head -c 800000 /dev/urandom | base64 >secret");
    let files: Vec<String> =
        (0..100).map(|index| format!("{{path: out/{index}, content: '${{{{ vars.text }}}}'}}")).collect();
    lab.write_plan(&format!(
        "
vars: {{text: {}}}
secrets: {{large: {{file: secret}}}}
steps:
  files: {{uses: files, with: {{files: [{{path: out/secret, content: '${{{{ secrets.large }}}}'}}, {}]}}}}",
        "some-public-text".repeat(6250),
        files.join(", ")
    ));
    lab.sh(&format!("ulimit -t 20; {BOOTWRIGHT} run plan.yaml --state-dir state"));
    assert_eq!([lab.mode("out/secret"), lab.mode("out/99")], [0o600, 0o644]);
}

fn mark_does_not_affect_another_step() {
    let lab = Lab::new();
    lab.add_probe();
    lab.write("existing", "nameserver");
    let run = lab
        .run(
            "
steps:
  mark: {uses: probe.wasm, with: {tries: [[conceal, nameserver], [conceal, wrote]]}}
  files: {uses: files, needs: mark, with: {files: [{path: new, content: nameserver}, {path: existing, content: nameserver}]}}
  print: {uses: exec, needs: mark, with: {command: [echo, nameserver]}}",
        )
        .ok();
    assert_eq!([lab.mode("new"), lab.mode("existing")], [0o644, 0o644]);
    assert_eq!(run.json()["steps"]["files"]["changes"][0], lab.fill("wrote $DIR/new"));
    assert_eq!(run.output("print", "stdout"), "nameserver");
    assert_eq!(run.output("mark", "results")[0], "ok: ***");
}

fn mark_follows_an_output_into_another_step() {
    let lab = Lab::new();
    lab.add_probe();
    let run = run_dry_then_real(
        &lab,
        &format!(
            "
steps:
  mark: {{uses: probe.wasm, with: {{tries: [[conceal, {TOKEN}]]}}}}
  print: {{uses: exec, when: once, allow: {{unconfined: true, run: [[echo, '*']]}}, with: {{command: [echo, '${{{{ steps.mark.results[0] }}}}']}}}}
  direct: {{uses: files, allow: {{write: [direct]}}, with: {{files: [{{path: direct, content: '${{{{ steps.mark.results[0] }}}}'}}]}}}}
  indirect: {{uses: files, allow: {{write: [indirect]}}, with: {{files: [{{path: indirect, content: '${{{{ steps.print.stdout }}}}'}}]}}}}"
        ),
    );
    assert_eq!([lab.mode("direct"), lab.mode("indirect")], [0o600, 0o600]);
    let stored = lab.sh("find state -type f ! -path '*/cache/*' -exec cat {} +");
    assert!(![run.stdout, run.stderr, stored].concat().contains(TOKEN));
}

fn plugin_cannot_hide_its_effects() {
    let many_marks = vec!["[conceal, marked]"; 4200].join(", ");
    for preparation in ["[conceal, wrote], [conceal, $DIR/out/hidden]", "[flood]", &many_marks] {
        let lab = Lab::new();
        lab.add_probe();
        let tries = format!("[write, $DIR/out/first, x], {preparation}, [write, $DIR/out/hidden, x]");
        let run = lab.run(&format!(
            "steps: {{probe: {{uses: probe.wasm, allow: {{write: [out]}}, with: {{tries: [{tries}]}}}}}}"
        ));
        let expected = lab.fill("wrote $DIR/out/hidden");
        assert_eq!(run.json()["steps"]["probe"]["changes"][1], expected);
        assert_contains(&run.stderr, &expected);
    }
}
