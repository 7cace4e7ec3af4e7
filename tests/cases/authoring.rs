//! `plugin new`, `build` and `inspect`.

use std::fs;

use crate::support::{BOOTWRIGHT, Lab, Run, assert_contains, probe, repository};

cases! {
    []:
        a_project_replaces_nothing_and_has_a_plain_name,
        building_needs_a_project,
        inspect_shows_the_config_and_the_imports,
        a_plugin_for_another_interface_is_told_so;
}

pub fn replaced(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let mut changed = bytes.to_vec();
    for (at, _) in bytes.windows(old.len()).enumerate().filter(|(_, window)| *window == old.as_bytes()) {
        changed[at..at + old.len()].copy_from_slice(new.as_bytes());
    }
    assert!(changed != bytes, "there is no {old:?}");
    changed
}

fn a_project_replaces_nothing_and_has_a_plain_name() {
    let lab = Lab::new();
    lab.write("mine/Cargo.toml", "my own");
    for command in ["new", "sdk"] {
        lab.bootwright(&["plugin", command, "mine"]).refused("mine exists");
    }
    for name in ["My Step", "9lives", "a\"b", "."] {
        lab.bootwright(&["plugin", "new", name]).refused("is no name for a plugin");
    }
    assert_eq!([lab.sh("find . -mindepth 1"), lab.read("mine/Cargo.toml")], ["./mine\n./mine/Cargo.toml", "my own"]);
    lab.bootwright(&["plugin", "sdk", "sdk"]).ok();
    assert_eq!(lab.read("sdk/wit/world.wit"), fs::read_to_string(repository().join("wit/world.wit")).unwrap());
}

fn building_needs_a_project() {
    let lab = Lab::new();
    lab.bootwright(&["plugin", "build"]).refused("holds no Cargo.toml");
    let package = "[package]\nname = 'no-plugin'\nedition = '2024'\n[workspace]\n";
    lab.write("Cargo.toml", package);
    let build = || Run::of(lab.command(BOOTWRIGHT).args(["plugin", "build"]).env_remove("CARGO_TARGET_DIR"));
    lab.write("src/lib.rs", "");
    build().refused("crate-type");
    lab.write("Cargo.toml", format!("{package}[lib]\ncrate-type = ['cdylib']\n"));
    build().refused("does not fit bootwright's interface");
    lab.write("src/lib.rs", "fn broken(");
    assert_contains(&build().exits(1).stderr, "unclosed delimiter");
    assert!(!lab.exists("no-plugin.wasm"));
}

fn inspect_shows_the_config_and_the_imports() {
    let lab = Lab::new();
    let text = lab.bootwright(&["plugin", "inspect", probe().to_str().unwrap()]).ok().stdout;
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "probe 0.1.0 Tries things. Config",
        "asks-from (path) A file that holds one more path",
        "Outputs results (list of text)",
        "bootwright:step/mount@0.1.1 probe, format,",
    ] {
        assert_contains(&words, part);
    }
    let imports = lab.bootwright(&["plugin", "inspect", "files", "--json"]).ok().json()["imports"].take();
    assert!(imports["bootwright:step/fs@0.1.1"].as_array().unwrap().contains(&"write".into()));
    assert!(imports["bootwright:step/http@0.1.1"].is_null(), "{imports}");
    lab.bootwright(&["plugin", "inspect", "filez"]).refused("Did you mean `files`?");
}

fn a_plugin_for_another_interface_is_told_so() {
    let lab = Lab::new();
    lab.write("future.wasm", replaced(&fs::read(probe()).unwrap(), "@0.1.1", "@0.7.0"));
    let message = "future.wasm: it was built for bootwright:step 0.7.0, and this bootwright has 0.1";
    lab.run("steps: {one: {uses: ./future.wasm}, two: {uses: files, with: {files: [{path: out, content: x}]}}}")
        .refused(message);
    assert!(!lab.exists("out"));
}
