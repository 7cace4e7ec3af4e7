//! `bootwright schema`, under a real validator and beside the parser.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::support::installing::block;
use crate::support::{Lab, Need, Run, repository, tools};

const VALIDATOR: &str = "check-jsonschema/bin/check-jsonschema";

cases! {
    [Need::Tool(VALIDATOR)]: it_takes_the_examples, it_agrees_with_check;
    []: it_has_the_keys_that_the_parser_has;
}

fn with_schema() -> Lab {
    let lab = Lab::new();
    lab.sh(&block("Editors", "sh").replacen("bootwright", crate::BOOTWRIGHT, 1));
    lab
}

/// The validator checks the schema itself first.
fn validate(lab: &Lab, files: impl IntoIterator<Item = String>) -> Run {
    let options = ["--schemafile", "plan.schema.json", "--no-cache", "--output-format", "json"];
    Run::of(lab.command(tools().join(VALIDATOR)).args(options).args(files))
}

fn it_takes_the_examples() {
    let lab = with_schema();
    let examples = repository().join("examples");
    let plans =
        lab.sh(&format!("grep -rlE '^(steps|include):' --include '*.yaml' --exclude '*.test.yaml' {examples:?}"));
    assert!(plans.lines().count() >= 14, "{plans}");
    validate(&lab, plans.lines().map(Into::into)).ok();
}

const VALID: &[&str] = &[
    "{uses: files}",
    "{uses: files, with: null, needs: null, timeout: null, allow: null}",
    "{uses: '${{ vars.plugin }}', with: '${{ vars.map }}', allow: '${{ vars.map }}', needs: '${{ vars.list }}'}",
    "{uses: files, retries: '${{ vars.count }}', optional: '${{ true }}', when: \"${{ 'once' }}\", timeout: '${{ vars.count }}s'}",
    "{uses: files, retries: '2', optional: 'true', if: false, every: 1h 30m, watch: /etc}",
    "{uses: files, with: {files: '${{ vars.list }}', links: ['${{ vars.link }}']}}",
    "{uses: files, with: {files: [{path: /a, content: 1.30, mode: 0644}, {path: /b, content: true, mode: '644', owner: 0}]}}",
    "{uses: disk, with: {device: /dev/vdb, mount: /data, filesystem: \"${{ 'xfs' }}\", persist: '${{ false }}'}}",
    "{uses: exec, with: {command: [sleep, 1], env: {A: 1, B: null}}}",
    "{uses: cloud, with: {disks: {data: '0'}}}",
    "{uses: [cloud-aws, cloud-gce]}",
    "{uses: exec, with: {command: [id]}, allow: {read: /etc, run: [[id, '**']], network: true}}",
    "{uses: exec, with: {command: [id]}, allow: {run: [[id]], mount: {device: /dev/vdb, at: /data}, format: [/dev/vdb, {device: /dev/vdc}]}}",
];

const INVALID: &[&str] = &[
    "{}",
    "{uses: flies}",
    "{uses: [files, flies]}",
    "{uses: files, need: []}",
    "{uses: files, when: twice}",
    "{uses: files, timeout: 30}",
    "{uses: files, retries: many}",
    "{uses: files, retries: -1}",
    "{uses: files, optional: maybe}",
    "{uses: files, allow: {reed: [/etc]}}",
    "{uses: files, allow: {mount: [{device: /dev/vdb, on: /data}]}}",
    "{uses: files, allow: {format: [{devise: /dev/vdb}]}}",
    "{uses: files, with: {flies: []}}",
    "{uses: [files], with: {flies: []}}",
    "{uses: files, with: {files: text}}",
    "{uses: files, with: {files: [{path: /a, contents: x}]}}",
    "{uses: files, with: {files: [{path: /a, content: x, mode: rwx}]}}",
    "{uses: disk}",
    "{uses: disk, with: {device: /dev/vdb}}",
    "{uses: disk, with: {device: /dev/vdb, mount: /data, filesystem: ntfs}}",
    "{uses: cloud, with: {discs: {}}}",
    "{uses: exec, with: {command: []}}",
];

fn it_agrees_with_check() {
    let lab = with_schema();
    let vars = "vars: {plugin: files, count: 1, map: {}, list: [], link: {path: /a, target: b}}";
    let plan = |steps: &[&str]| {
        let steps: String = steps.iter().enumerate().map(|(index, step)| format!("  s{index}: {step}\n")).collect();
        format!("version: 1\n{vars}\nsteps:\n{steps}")
    };
    lab.write("valid.yaml", plan(VALID));
    lab.write("documented.yaml", block("Editors", "yaml"));
    lab.write("invalid.yaml", plan(INVALID) + "secrets: {token: {flie: /a}}\nvar: {}");
    let files = ["valid.yaml", "documented.yaml", "invalid.yaml"];
    let errors = validate(&lab, files.map(Into::into)).exits(1).json()["errors"].take();
    let place = |error: &Json| {
        assert_eq!(error["filename"], "invalid.yaml", "{error:#}");
        error["path"].as_str().unwrap().split('.').take(3).collect::<Vec<_>>().join(".")
    };
    let expected =
        (0..INVALID.len()).map(|index| format!("$.steps.s{index}")).chain(["$".into(), "$.secrets.token".into()]);
    assert_eq!(BTreeSet::from_iter(errors.as_array().unwrap().iter().map(place)), expected.collect());

    lab.bootwright(&["check", "valid.yaml"]).ok();
    lab.bootwright(&["check", "documented.yaml"]).ok();
    for step in INVALID {
        lab.write("plan.yaml", plan(&[step]));
        lab.bootwright(&["check", "plan.yaml"]).refused("plan.yaml:4:");
    }
}

/// Given a key that is like none of them, the parser lists those that it takes.
fn it_has_the_keys_that_the_parser_has() {
    let lab = with_schema();
    let schema: Json = serde_json::from_str(&lab.read("plan.schema.json")).unwrap();
    for (pointer, plan) in [
        ("", "KEY"),
        ("/definitions/secret", "secrets: {a: {KEY}}"),
        ("/definitions/step", "steps: {a: {uses: files, KEY}}"),
        ("/definitions/step/properties/allow", "steps: {a: {uses: files, allow: {KEY}}}"),
        ("/definitions/mount", "steps: {a: {uses: files, allow: {mount: {KEY}}}}"),
        ("/definitions/format", "steps: {a: {uses: files, allow: {format: {KEY}}}}"),
    ] {
        lab.write_plan(&plan.replace("KEY", "zzzzzzzzzzzzzzzzzzzzzzzz: 1"));
        let said = lab.bootwright(&["check", "plan.yaml"]).refused("Choose from ").stderr;
        let listed = said.split_once("Choose from ").unwrap().1.lines().next().unwrap();
        let properties = schema.pointer(pointer).unwrap()["properties"].as_object().unwrap();
        let parsed: BTreeSet<&str> = listed.split('`').skip(1).step_by(2).collect();
        assert_eq!(parsed, properties.keys().map(String::as_str).collect(), "{plan}");
    }
}
