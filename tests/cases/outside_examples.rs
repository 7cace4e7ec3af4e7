//! The examples that are outside plugins, built as their READMEs say.

use serde_json::json;

use crate::support::clouds::Cloud;
use crate::support::plugins::PYTHON;
use crate::support::{Lab, LoopDevice, Need, Reply, Run, Server, assert_contains};

cases! {
    []:
        the_agent_passes_its_cases,
        hetzner_passes_its_cases;
    [Need::Root]:
        hetzner_joins_the_multi_cloud_plan;
    [PYTHON]:
        a_python_step_is_held_to_its_grants;
}

fn the_agent_passes_its_cases() {
    let lab = Lab::new();
    lab.build_example("acme-agent");
    let checked = lab.bootwright(&["check", "acme-agent/plan.yaml", "--json"]).ok().json()["steps"]["agent"][0].take();
    assert_eq!(checked["allow"][0], "write: [/opt/acme]");
    assert_eq!(checked["wide"].as_array().unwrap().len(), 2, "{checked}");
    assert_contains(&lab.test(&[]).ok().stdout, "3 passed");
}

fn hetzner_passes_its_cases() {
    let lab = Lab::new();
    lab.copy_example("multi-cloud");
    lab.build_example("cloud-hetzner");
    assert_contains(&lab.test(&["cloud-hetzner"]).ok().stdout, "3 passed");
}

fn hetzner_joins_the_multi_cloud_plan() {
    let lab = Lab::with_firmware(&[("sys_vendor", "Hetzner")]);
    lab.copy_example("multi-cloud");
    lab.build_example("cloud-hetzner");
    let disk = LoopDevice::attach(&lab, 64);
    disk.link_at(&lab, "/dev/disk/by-id/scsi-0HC_Volume_100200300");
    let hetzner = Server::start(&lab, |request| match request.path.strip_prefix("/hetzner/v1/metadata/") {
        Some("instance-id") => Reply::new(200, "4711"),
        Some("hostname") => Reply::new(200, "node-1"),
        Some("region") => Reply::new(200, "eu-central"),
        Some("availability-zone") => Reply::new(200, "fsn1-dc14"),
        Some("private-networks") => Reply::new(200, "- ip: 10.0.0.2\n  alias_ips: []\n- ip: 10.1.0.2\n"),
        Some("public-keys") => Reply::new(200, json!(["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 ops\n"]).to_string()),
        _ => Reply::new(404, ""),
    });
    let gce = Cloud::Gce.mock().serve(&lab);
    let endpoint = format!("endpoint={}", json!({"hetzner": hetzner.url(""), "gce": gce.url("")}));
    let boot =
        |only: &[&str]| Run::of(lab.run_command("cloud-hetzner/plan.yaml").args(["--var", &endpoint]).args(only));
    assert_eq!(boot(&[]).ok().output("cloud", "private-ip"), "10.0.0.2");
    assert_eq!(lab.sh("uname -n; cat ~admin/.ssh/authorized_keys"), "node-1\nssh-ed25519 AAAAC3NzaC1lZDI1NTE5 ops");
    assert_eq!(lab.sh("findmnt --noheadings --output SOURCE /mnt/data"), disk.node);
    assert_contains(&lab.read("/etc/default/kubelet"), "zone=fsn1-dc14");
    boot(&[]).unchanged();

    let asked = hetzner.requests().len();
    lab.sh("cd /sys/class/firmware; echo Google >sys_vendor; echo Google Compute Engine >product_name");
    assert_eq!(boot(&["--only", "cloud"]).ok().output("cloud", "name"), "gce");
    assert_eq!(hetzner.requests().len(), asked);
}

/// One case, since the plugin is slow to compile in a debug build. The first run fills the cache.
fn a_python_step_is_held_to_its_grants() {
    let lab = Lab::new();
    lab.build_python_example();
    let example = || Run::of(lab.run_command("python-step/plan.yaml").args(["--var", "path=../motd"]));
    example().ok();
    assert_eq!(lab.read("motd").trim(), lab.sh(r#". /etc/os-release; echo "$(uname -n) runs $PRETTY_NAME.""#));
    example().unchanged();
    assert_contains(&lab.test(&["python-step"]).ok().stdout, "2 passed");

    let step = |allow: &str| {
        let with = "{path: out, template: $NAME, os-release: open/release}";
        lab.run(&format!("steps: {{motd: {{uses: python-step/motd.wasm, with: {with}, allow: {allow}}}}}"))
    };
    lab.sh("mkdir open; echo NAME=hidden >closed; ln -s ../closed open/release");
    step("{read: [open]}").refused(&lab.fill("write: [$DIR/out]"));
    step("{read: [open], write: [out]}").fails("motd", "a link leads it out of the grants");
    assert!(!lab.exists("out"));
}
