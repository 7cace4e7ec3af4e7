//! The README and the guides that start from nothing.

use std::fs;

use serde_json::Value as Json;

use super::block::{Cover, source};
use super::page::Page;
use super::shell::Shell;
use crate::cases::authoring::replaced;
use crate::support::registry::Registry;
use crate::support::{BOOTWRIGHT, Lab, LoopDevice, NOBODY, assert_contains, repository};

pub fn a_first_plan([readme, commands, boot]: &[Page; 3]) {
    let lab = Lab::isolated();
    let shell = Shell::in_a_checkout(&lab);
    readme.block("./dev run").left_to_ci();
    readme.block("uses: disk").save_plan(&lab, "plan.yaml");

    lab.sh(&format!("touch /usr/local/bin/bootwright; mount --bind '{BOOTWRIGHT}' /usr/local/bin/bootwright"));
    let as_nobody = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups /usr/local/bin/bootwright");
    let tried = readme.block("bootwright try").run_with(&shell, &[("bootwright", &as_nobody)]);
    readme.block("throwaway machine:").shows(&tried);
    assert!(!lab.exists("/mnt/data"));

    let disk = LoopDevice::attach(&lab, 64);
    disk.link_at(&lab, "/dev/disk/by-id/google-data");
    assert_contains(&shell.run(readme.span("bootwright check")), "format: [/dev/disk/by-id/google-data]");
    assert_contains(&shell.run(readme.span("bootwright test")), " 0 failed");
    assert_contains(&shell.run(readme.span("bootwright run --dry-run")), "would format");
    let run = readme.span("sudo bootwright run");
    commands.block(r#""status": "ok""#).shows(&shell.run(&format!("{run} --json 2>/dev/null")));
    assert_eq!(lab.read("/mnt/data/app.conf"), "port = 8080\n");
    boot.block("critical path").shows(&shell.run(readme.span("sudo bootwright status")));
    assert_contains(&shell.run(run), "ok: 2 unchanged");
}

pub fn from_nothing_to_a_published_plugin([guide, plans]: &[Page; 2]) {
    let lab = Lab::new();
    let (shell, registry) = (Shell::at_a_desk(&lab), Registry::start(&lab));
    let at_registry = [("localhost:5000", &*registry.address)];
    guide.block("plugin new").run(&shell);
    guide.block("fn grants").shows(&lab.read("hello/src/lib.rs"));
    assert_contains(&guide.block("bootwright test").run(&shell), "1 passed, 0 failed");
    guide.block("plugin push").run_with(&shell, &at_registry);
    guide.block("site.yaml").run_with(&shell, &at_registry);
    assert_eq!(lab.read("hello/site.txt"), "Hello, registry!\n");

    let (lock, reference) = (lab.read("hello/site.lock"), format!("oci://{}/hello:1", registry.address));
    let as_shown = lock.replace(&reference, "oci://registry.example/acme/agent:1.2").replace("hello", "agent");
    plans.block(r#""plugins""#).shows(&as_shown.replace("0.1.0", "1.2.0"));

    let lock: Json = serde_json::from_str(&lock).unwrap();
    let manifest = registry.json(lock["plugins"][reference]["digest"].as_str().unwrap());
    let blob = registry.stored(manifest["layers"][0]["digest"].as_str().unwrap());
    let sound = fs::read(&blob).unwrap();
    fs::write(&blob, replaced(&sound, "Hello, ", "Howdy, ")).unwrap();
    assert_contains(
        &shell.attempt("rm site.txt; bootwright run site.yaml --state-dir fresh").exits(2).stdout,
        "hash mismatch",
    );
    assert!(!lab.exists("hello/site.txt") && !lab.exists("hello/fresh"));
    fs::write(&blob, sound).unwrap();

    let update = guide.block("sed -i").run_with(&shell, &at_registry);
    guide.block("asks for more").shows(&update.replace(&registry.address, "localhost:5000"));
    let refusal = shell.attempt("bootwright run site.yaml --state-dir state").exits(2);
    assert_contains(&refusal.stdout, "asks for more than the step allows");

    plans.block("ACME_TOKEN").save_plan(&lab, "acme/plan.yaml");
    let tried = shell.run("ACME_TOKEN=marker bootwright try ../acme/plan.yaml -- cat /etc/acme/agent.conf");
    assert_contains(&tried, "channel = stable\ntoken = marker\n");
}

pub fn installing([page]: &[Page; 1]) {
    page.block("dpkg --install").read_by("packaged::the_deb_boots_the_example_and_is_upgraded_and_purged", "The .deb");
    page.block("tar --extract").read_by("packaged::the_tarball_boots_the_example", "The tarball");
    page.block("bootwright man").read_by("manuals::bash_completes", "From source");
    let lab = Lab::new();
    page.block("bootwright schema").run(&Shell::at_a_desk(&lab));
    assert_contains(&lab.read("plan.schema.json"), "json-schema.org");
}

pub fn the_layout([architecture]: &[Page; 1]) {
    let (diagram, library) = (architecture.block("→"), source("host/src/lib.rs"));
    for module in diagram.text.split_whitespace().filter(|word| word.is_ascii()) {
        assert_contains(&library, &format!("mod {module};"));
    }
    diagram.covered(Cover::Compared);
    for entry in
        fs::read_dir(repository().join("host/src")).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir())
    {
        architecture.span(&format!("host/src/{}", entry.file_name().display()));
    }
}
