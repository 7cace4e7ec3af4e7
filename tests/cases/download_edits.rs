//! Downloads that other steps edit, and archives that replace an older version.

use tar::EntryType::{self, Directory, Regular, Symlink};

use super::download_archives::{archive, extract, listing};
use crate::support::{Lab, assert_contains, sha256};

cases! {
    []:
        edits_by_later_steps_converge_and_damage_is_repaired,
        edited_plain_download_converges,
        edit_is_reverted_when_its_step_leaves_the_plan,
        unguarded_command_gets_its_input_again,
        upgrade_keeps_edits_of_unchanged_entries,
        overlapping_archives_converge,
        upgrade_removes_only_unmodified_own_entries,
        upgrade_changes_entry_types;
}

/// Writes the archive `NAME.tar`, and returns the step `NAME`, which extracts it into `tree`.
fn write_archive_step(lab: &Lab, name: &str, entries: &[(EntryType, &str, &str)]) -> String {
    let bytes = archive(entries);
    lab.write(&format!("{name}.tar"), &bytes);
    format!(
        "  {name}: {{uses: download, with: {{urls: {name}.tar, hash: '{}', to: tree, extract: true}}}}\n",
        sha256(bytes)
    )
}

fn make_files_step(when: &str, path: &str) -> String {
    format!(
        "  edit: {{uses: files, needs: [get], when: {when}, with: {{files: [{{path: {path}, content: edited}}]}}}}\n"
    )
}

fn make_exec_step(when: &str, script: &str) -> String {
    format!("  script: {{uses: exec, needs: [get], when: {when}, with: {{cwd: ., command: [sh, -ec, '{script}']}}}}\n")
}

fn edits_by_later_steps_converge_and_damage_is_repaired() {
    for when in ["once", "always"] {
        let lab = Lab::new();
        let names = ["app.conf", "patched", "removed/file", "private", "tool", "logs/keep"];
        let get = write_archive_step(&lab, "get", &names.map(|name| (Regular, name, "default")));
        let script = "cd tree; printf +patch >>patched; rm -r removed logs; ln -s /var/log logs; chmod 600 private";
        lab.run(&format!("steps:\n{get}{}{}", make_files_step(when, "tree/app.conf"), make_exec_step("once", script)))
            .ok();
        assert_eq!([lab.read("tree/app.conf"), lab.read("tree/patched")], ["edited", "default+patch"]);
        let expected = listing(&lab, "tree");
        lab.run_again(&["--dry-run"]).unchanged();
        lab.run_again(&[]).unchanged();
        lab.write("tree/tool", "damaged");
        assert_eq!(lab.run_again(&[]).ok().status("get"), "changed");
        lab.run_again(&[]).unchanged();
        assert_eq!(listing(&lab, "tree"), expected);
    }
}

fn edited_plain_download_converges() {
    for (when, hash) in [("once", sha256("default")), ("always", sha256("default")), ("once", "none".into())] {
        let lab = Lab::new();
        lab.write("source", "default");
        let get = format!("  get: {{uses: download, with: {{urls: source, hash: '{hash}', to: out}}}}\n");
        lab.run(&format!("steps:\n{get}{}", make_files_step(when, "out"))).ok();
        lab.run_again(&[]).unchanged();
        lab.sh("touch -d 2001-02-03 source");
        lab.run_again(&[]).unchanged();
        assert_eq!(lab.read("out"), "edited");
        lab.sh("rm out");
        assert_eq!(lab.run_again(&[]).ok().status("get"), "changed");
    }
}

fn edit_is_reverted_when_its_step_leaves_the_plan() {
    let lab = Lab::new();
    let get = write_archive_step(&lab, "get", &[(Regular, "app.conf", "default")]);
    lab.run(&format!("steps:\n{get}{}", make_files_step("always", "tree/app.conf"))).ok();
    lab.run(&format!("steps:\n{get}")).ok();
    assert_eq!(lab.read("tree/app.conf"), "default");
}

fn unguarded_command_gets_its_input_again() {
    let lab = Lab::new();
    let get = write_archive_step(&lab, "get", &[(Regular, "tool", "tool")]);
    lab.run(&format!("steps:\n{get}{}", make_exec_step("always", "mv tree/tool installed"))).ok();
    lab.sh("rm installed");
    lab.run_again(&[]).ok();
    assert_eq!(lab.read("installed"), "tool");
}

fn upgrade_keeps_edits_of_unchanged_entries() {
    let lab = Lab::new();
    let run_version = |version: &str| {
        let entries = [(Regular, "app.conf", version), (Regular, "stable", "same"), (Regular, "tool", version)];
        let script = make_exec_step("once", "cd tree; printf +patch | tee -a stable tool");
        let get = write_archive_step(&lab, "get", &entries);
        // The steps are ordered, so that each edit is attributed to one.
        let edit = make_files_step("once", "tree/app.conf").replace("[get]", "[script]");
        lab.run(&format!("steps:\n{get}{script}{edit}")).ok()
    };
    run_version("v1");
    assert_contains(&run_version("v2").stderr, "tree/tool with a new version, which lacks the edit by step script");
    assert_eq!(
        ["tree/app.conf", "tree/stable", "tree/tool"].map(|path| lab.read(path)),
        ["edited", "same+patch", "v2"]
    );
    lab.run_again(&[]).unchanged();
}

fn overlapping_archives_converge() {
    let lab = Lab::new();
    let steps = ["a", "b", "c"]
        .map(|name| write_archive_step(&lab, name, &[(Regular, "LICENSE", name), (Regular, name, name)]));
    lab.run(&format!("steps:\n{}", steps.concat())).ok();
    lab.run_again(&[]).unchanged();
    assert_eq!(lab.sh("cat tree/[abc]"), "abc");
}

fn upgrade_removes_only_unmodified_own_entries() {
    let lab = Lab::new();
    lab.write("tree/existing", "v1");
    let names = ["lib/core-1.jar", "old/nested/file", "data/seed", "modified", "existing"];
    extract(&lab, &names.map(|name| (Regular, name, "v1"))).ok();
    lab.sh("echo mine >tree/data/db; echo mine >tree/modified");
    extract(&lab, &[(Regular, "lib/core-2.jar", "v2")]).ok();
    assert_eq!(lab.sh("cd tree; find * | sort | xargs"), "data data/db existing lib lib/core-2.jar modified");
    lab.run_again(&[]).unchanged();
}

fn upgrade_changes_entry_types() {
    let lab = Lab::new();
    extract(&lab, &[(Regular, "a", "v1"), (Regular, "b/file", "v1"), (Symlink, "c", "b"), (Directory, "d", "")]).ok();
    extract(&lab, &[(Regular, "a/file", "v2"), (Regular, "b", "v2"), (Regular, "c/file", "v2"), (Symlink, "d", "a")])
        .ok();
    assert_eq!(lab.sh("cd tree; find * -printf '%p:%y\\n' | sort | xargs"), "a/file:f a:d b:f c/file:f c:d d:l");
    lab.run_again(&[]).unchanged();
}
