//! The `files` step.

use std::os::unix::fs::MetadataExt;

use crate::support::{Lab, Need, assert_contains};

cases! {
    []:
        writes_each_kind_and_then_changes_nothing,
        a_file_is_replaced_whole_and_keeps_its_mode,
        a_link_is_replaced_and_what_it_led_to_is_not,
        a_directory_is_never_replaced,
        a_file_below_another_is_refused_before_any_is_written,
        a_copy_of_a_private_file_stays_private,
        copies_into_many_directories_fit_a_low_descriptor_limit,
        copy_gets_the_new_content_of_another_entry,
        file_below_a_changed_link_goes_to_the_new_target,
        unordered_steps_that_write_one_path_differently_fail,
        unordered_steps_that_disagree_on_a_link_or_directory_fail,
        ordered_identical_or_editing_writers_may_share_a_path,
        a_thousand_files_are_written_under_a_low_limit_on_open_files;
    [Need::Root]:
        owners_are_set_by_name,
        a_full_disk_leaves_every_old_file_whole;
}

fn writes_each_kind_and_then_changes_nothing() {
    let lab = Lab::new();
    lab.write("source", "copied");
    let plan = r#"
steps:
  all:
    uses: files
    with:
      directories: [{path: private, mode: 0700}]
      files:
        - {path: "a dir/é/version", content: 1.30}
        - {path: private/bytes, base64: aGk=, mode: "600"}
        - {path: copy, from: source, mode: 0o755}
      links: [{path: current, target: private/bytes}]
"#;
    assert_eq!(lab.run(plan).ok().status("all"), "changed");
    assert_eq!([lab.read("a dir/é/version"), lab.read("current"), lab.read("copy")], ["1.30", "hi", "copied"]);
    let modes = ["a dir", "a dir/é/version", "private", "private/bytes", "copy"].map(|path| lab.mode(path));
    assert_eq!(modes, [0o755, 0o644, 0o700, 0o600, 0o755]);
    lab.run_again(&[]).unchanged();
    lab.sh("chmod 666 private/bytes");
    assert_eq!((&*lab.run_again(&[]).ok().status("all"), lab.mode("private/bytes")), ("changed", 0o600));
}

fn a_file_is_replaced_whole_and_keeps_its_mode() {
    let lab = Lab::new();
    lab.sh("echo -n old >file; chmod 640 file; ln file reader");
    lab.run("steps: {one: {uses: files, with: {files: [{path: file, content: new}]}}}").ok();
    assert_eq!((&*lab.read("file"), &*lab.read("reader"), lab.mode("file")), ("new", "old", 0o640));
    assert_eq!(lab.sh("ls -A | xargs"), "file plan.yaml reader state");
}

fn a_link_is_replaced_and_what_it_led_to_is_not() {
    let lab = Lab::new();
    lab.sh("echo -n kept >target; ln -s target file; ln -s target link");
    lab.run(
        "steps: {one: {uses: files, with: {files: [{path: file, content: new}], links: [{path: link, target: file}]}}}",
    )
    .ok();
    assert_eq!([lab.read("target"), lab.read("file"), lab.sh("readlink link")], ["kept", "new", "file"]);
}

fn a_directory_is_never_replaced() {
    let lab = Lab::new();
    lab.write("data/member", "precious");
    let files = "steps: {one: {uses: files, with: {files: [{path: other, content: x}, {path: data, content: x}]}}}";
    lab.run(files).fails("one", "it is a directory");
    lab.run("steps: {one: {uses: files, with: {links: [{path: data, target: x}]}}}")
        .fails("one", "a directory is there");
    assert_eq!((&*lab.read("data/member"), lab.exists("other")), ("precious", false));
}

fn a_file_below_another_is_refused_before_any_is_written() {
    let lab = Lab::new();
    lab.run("steps: {it: {uses: files, with: {files: [{path: a, content: a}, {path: a/b, content: b}]}}}")
        .fails("it", "/a/b lies under the file");
    assert!(!lab.exists("a"));
}

fn a_copy_of_a_private_file_stays_private() {
    let lab = Lab::new();
    lab.sh("echo key >key; chmod 600 key; echo old >existing; chmod 644 existing");
    lab.run("steps: {one: {uses: files, with: {files: [{path: new, from: key}, {path: existing, from: key}]}}}").ok();
    assert_eq!([lab.mode("new"), lab.mode("existing")], [0o600, 0o640]);
}

fn a_thousand_files_are_written_under_a_low_limit_on_open_files() {
    let lab = Lab::new();
    let files: Vec<String> = (0..1000).map(|n| format!("{{path: out/{}/{n}, content: '{n}'}}", n % 20)).collect();
    lab.write_plan(&format!("steps: {{many: {{uses: files, with: {{files: [{}]}}}}}}", files.join(", ")));
    lab.sh(&format!("ulimit -n 128; {} run plan.yaml --state-dir state", crate::support::BOOTWRIGHT));
    assert_eq!([lab.sh("find out -type f | wc -l"), lab.read("out/19/999")], ["1000", "999"]);
}

fn copies_into_many_directories_fit_a_low_descriptor_limit() {
    let lab = Lab::new();
    lab.sh("mkdir -p out/{1..200}; echo -n copied >source");
    let files: Vec<String> = (1..=200).map(|index| format!("{{path: out/{index}/copy, from: source}}")).collect();
    let command = format!("ulimit -n 128; {} run plan.yaml --state-dir state", crate::support::BOOTWRIGHT);
    let write_plan = |last_entry: &str| {
        lab.write_plan(&format!(
            "steps: {{many: {{uses: files, with: {{files: [{}, {last_entry}]}}}}}}",
            files.join(", ")
        ));
    };
    write_plan("{path: last, content: x, owner: nemo}");
    assert_contains(&lab.sh(&format!("{command} 2>&1 || true")), "no user \"nemo\"");
    assert_eq!(lab.sh("find out -type f"), "");
    write_plan("{path: last, content: x}");
    lab.sh(&command);
    assert_eq!([lab.sh("find out -type f | wc -l"), lab.read("out/200/copy")], ["200", "copied"]);
}

fn copy_gets_the_new_content_of_another_entry() {
    let lab = Lab::new();
    lab.write("source", "old");
    lab.run("steps: {one: {uses: files, with: {files: [{path: copy, from: source}, {path: source, content: new}]}}}")
        .ok();
    assert_eq!(lab.read("copy"), "new");
    lab.run_again(&[]).unchanged();
    lab.write("copy", "edited");
    lab.run("steps: {one: {uses: files, with: {files: [{path: copy, from: source}, {path: source, from: copy}]}}}")
        .fails("one", "cycle of copies");
    assert_eq!([lab.read("copy"), lab.read("source")], ["edited", "new"]);
}

fn file_below_a_changed_link_goes_to_the_new_target() {
    let lab = Lab::new();
    for version in ["v1", "v2"] {
        let config = format!(
            "files: [{{path: current/config, content: {version}}}], links: [{{path: current, target: {version}}}]"
        );
        lab.run(&format!("steps: {{one: {{uses: files, with: {{{config}}}}}}}")).ok();
        lab.run_again(&[]).unchanged();
    }
    assert_eq!([lab.read("v1/config"), lab.read("v2/config")], ["v1", "v2"]);
}

fn unordered_steps_that_write_one_path_differently_fail() {
    let lab = Lab::new();
    for (entry, property) in [("content: second", "content"), ("content: first, mode: 0600", "mode")] {
        lab.sh("rm -f shared");
        // The `wait` step makes the order certain without declaring it.
        let plan = format!(
            "
steps:
  first: {{uses: files, with: {{files: [{{path: shared, content: first, mode: 0644}}]}}}}
  written: {{uses: wait, with: {{file: shared}}}}
  second: {{uses: files, needs: written, with: {{files: [{{path: other, content: x}}, {{path: shared, {entry}}}]}}}}"
        );
        lab.run(&plan).fails("second", &lab.fill(&format!("both write $DIR/shared, with different {property}")));
        assert_eq!((&*lab.read("shared"), lab.mode("shared"), lab.exists("other")), ("first", 0o644, false));
    }
}

fn unordered_steps_that_disagree_on_a_link_or_directory_fail() {
    let conflicts = [
        ("links: [{path: shared, target: first}]", "links: [{path: shared, target: second}]"),
        ("directories: [{path: shared, mode: 0700}]", "directories: [{path: shared, mode: 0755}]"),
    ];
    for (first, second) in conflicts {
        let lab = Lab::new();
        lab.sh("mkdir -m 700 first; mkdir second");
        let plan = format!(
            "
steps:
  first: {{uses: files, with: {{{first}}}}}
  written: {{uses: exec, with: {{command: [sh, -c, 'until [ -e $DIR/shared ]; do sleep 0.01; done']}}}}
  second: {{uses: files, needs: written, with: {{{second}}}}}"
        );
        lab.run(&plan).fails("second", "steps first and second both write");
        assert_eq!(lab.mode("shared"), 0o700);
    }
}

fn ordered_identical_or_editing_writers_may_share_a_path() {
    let lab = Lab::new();
    lab.add_probe();
    lab.run(
        "
steps:
  first: {uses: files, with: {files: [{path: ordered, content: first}, {path: identical, content: x}, {path: edited, content: x}]}}
  between: {uses: files, needs: first}
  second: {uses: files, needs: between, with: {files: [{path: ordered, content: second}]}}
  identical: {uses: files, with: {files: [{path: identical, content: x}]}}
  written: {uses: wait, with: {file: edited}}
  edit: {uses: probe.wasm, needs: written, allow: {write: [edited]}, with: {tries: [[read, $DIR/edited], [write, $DIR/edited, xy]]}}",
    )
    .ok();
    assert_eq!([lab.read("ordered"), lab.read("edited")], ["second", "xy"]);
}

fn owners_are_set_by_name() {
    let lab = Lab::new();
    lab.run("steps: {one: {uses: files, with: {files: [{path: a, content: x, owner: daemon}, {path: b, content: x, owner: '7:root'}]}}}").ok();
    let owner = |path| lab.path(path).metadata().map(|found| format!("{}:{}", found.uid(), found.gid())).unwrap();
    assert_eq!([owner("a"), owner("b")], [lab.sh("echo $(id -u daemon):$(id -g daemon)"), "7:0".into()]);
    lab.run("steps: {one: {uses: files, with: {files: [{path: c, content: x, owner: nemo}]}}}")
        .fails("one", "no user \"nemo\"");
    assert!(!lab.exists("c"));
}

fn a_full_disk_leaves_every_old_file_whole() {
    let lab = Lab::isolated();
    lab.sh("mkdir /small; mount -t tmpfs -o size=64k none /small; echo -n old | tee /small/a /small/b; head -c 1M /dev/zero >big");
    let plan =
        "steps: {one: {uses: files, with: {files: [{path: /small/a, content: new}, {path: /small/b, from: big}]}}}";
    lab.run(plan).fails("one", "cannot write /small/b: No space left on device");
    assert_eq!(lab.sh("cd /small; ls -A | xargs; cat a b"), "a b\noldold");
}
