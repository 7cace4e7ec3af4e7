//! What `test` and `status` do with the state directory, and which input they and the plan loader accept.

use crate::support::{BOOTWRIGHT, Lab, NOBODY, Need, Run, assert_contains, probe};

cases! {
    []:
        test_does_not_write_to_the_state_directory,
        test_skips_editor_metadata_files,
        commas_in_strings_and_comments_are_not_structure;
    [Need::Root]:
        status_without_root_mentions_sudo;
}

fn test_does_not_write_to_the_state_directory() {
    let lab = Lab::new();
    std::fs::copy(probe(), lab.path("probe.wasm")).unwrap();
    lab.write("a.test.yaml", "version: 1\nplan: {steps: {a: {uses: probe.wasm}}}");
    assert_contains(&lab.test(&["a.test.yaml"]).ok().stdout, "1 passed");
    assert!(!lab.exists("state"));
}

fn test_skips_editor_metadata_files() {
    let lab = Lab::new();
    lab.write("a.test.yaml", "version: 1\nplan: {steps: {}}");
    lab.write("._a.test.yaml", b"\0\x05\x16\x07");
    lab.sh("ln -s user@host.1234 '.#a.test.yaml'");
    assert_contains(&lab.test(&["."]).ok().stdout, "1 passed, 0 failed");
}

fn commas_in_strings_and_comments_are_not_structure() {
    let lab = Lab::new();
    let line = format!("a{}", ",[{".repeat(340_000));
    lab.run(&format!(
        "
# {line}
steps:
  a:
    uses: files
    with:
      files:
        - {{path: single, content: '{line}'}}
        - {{path: double, content: \"{line}\"}}
        - path: plain
          content: {line}
        - path: block
          content: |-
            {line}"
    ))
    .ok();
    assert!(["single", "double", "plain", "block"].iter().all(|path| lab.read(path) == line));
}

fn status_without_root_mentions_sudo() {
    let lab = Lab::new();
    lab.sh(&format!("cp {BOOTWRIGHT} ."));
    let (user, group) = (format!("--reuid={NOBODY}"), format!("--regid={NOBODY}"));
    let mut command = lab.command("setpriv");
    command.args([&user, &group, "--clear-groups", "./bootwright", "status"]).env("HOME", lab.dir());
    assert_contains(&Run::of(&mut command).exits(1).stderr, "sudo bootwright status");
}
