//! What `./dev dist` and `packaging/cargo-install` last made, installed where the checkout is out of sight.

use super::static_binary;
use crate::support::cluster::tarball_vars;
use crate::support::installing::block;
use crate::support::{BOOTABLE, Lab, Need, Run, assert_contains, repository, tools};

macro_rules! in_target {
    ($path:literal) => {
        concat!(env!("CARGO_MANIFEST_DIR"), "/../target/", $path)
    };
}

const DIST: &str = in_target!("dist");
const BINARY: &str = concat!(in_target!("dist/bootwright-"), env!("CARGO_PKG_VERSION"), "-linux-amd64");
const CARGO_INSTALLED: &str = in_target!("cargo-install/bin/bootwright");
const PACKED: Need = Need::Tool(BINARY);

cases! {
    [PACKED]: the_binary_is_within_its_size_limit;
    [PACKED, Need::Root, Need::Program("cc")]: the_binary_is_static;
    [PACKED, Need::Root, Need::Cluster, BOOTABLE]: the_deb_boots_the_example_and_is_upgraded_and_purged;
    [PACKED, Need::Root, BOOTABLE]: the_deb_installs_into_an_image_and_can_try_a_plan;
    [PACKED, Need::Root, Need::Cluster]: the_tarball_boots_the_example;
    [Need::Tool(CARGO_INSTALLED), Need::Root, Need::Cluster]: what_cargo_installs_boots_the_example;
}

fn the_binary_is_within_its_size_limit() {
    let packed: u64 = Lab::new().sh(&format!("set -o pipefail; xz -9 <'{BINARY}' | wc -c")).parse().unwrap();
    let plain = std::fs::metadata(BINARY).unwrap().len();
    assert!(plain <= 24_000_000 && packed <= 9_500_000, "it is {plain} bytes, and {packed} as xz");
}

fn the_binary_is_static() {
    let binary = std::fs::canonicalize(BINARY).unwrap();
    static_binary::runs_in_an_empty_root(binary.to_str().unwrap());
    static_binary::loads_no_name_service_module(binary.to_str().unwrap());
}

/// Leaves the lab with copies of these files and of the example, the cluster's programs, and no checkout.
fn leave_the_checkout(lab: &Lab, files: &str) {
    lab.copy_example("control-plane");
    let (tools, repository) = (tools().display().to_string(), repository().display());
    lab.sh(&format!(
        "cp {files} .
         mkdir -p /opt/tools
         mount --bind '{tools}' /opt/tools
         for hidden in '{repository}' \"${{CARGO_HOME:-$HOME/.cargo}}\"; do
           [ ! -d \"$hidden\" ] || mount -t tmpfs hidden \"$hidden\"
         done
         test ! -e '{repository}/target'"
    ));
}

fn example_vars() -> String {
    tarball_vars("/opt/tools").iter().map(|pair| format!(" --var {pair}")).collect()
}

#[track_caller]
fn assert_the_cluster_answers(lab: &Lab) {
    assert_contains(&lab.sh("PATH=/opt/tools/bin:$PATH control-plane/show-cluster"), "event-reader");
}

fn the_tarball_boots_the_example() {
    let lab = Lab::isolated();
    leave_the_checkout(&lab, &format!("'{DIST}'/{{SHA256SUMS,*.tar.gz}}"));
    assert_contains(&lab.sh(block("The tarball", "sh")), "tar.gz: OK");
    lab.sh(&format!("/usr/local/bin/bootwright run control-plane/plan.yaml {}", example_vars()));
    assert_the_cluster_answers(&lab);
    let notices = lab.read("/usr/local/share/doc/bootwright/copyright");
    for part in ["GNU LESSER GENERAL PUBLIC LICENSE", "source package glibc 2.", "\nwasmtime\t", "\np256\t", " ring-0."]
    {
        assert!(notices.contains(part), "the notices lack {part:?}");
    }
}

fn what_cargo_installs_boots_the_example() {
    let lab = Lab::isolated();
    leave_the_checkout(&lab, &format!("'{CARGO_INSTALLED}'"));
    lab.sh(&format!("./bootwright run control-plane/plan.yaml {}", example_vars()));
    assert_the_cluster_answers(&lab);
}

/// With no systemd, as in an image that is being built.
fn the_deb_installs_into_an_image_and_can_try_a_plan() {
    let lab = Lab::with_image();
    leave_the_checkout(&lab, &format!("'{DIST}'/*_amd64.deb"));
    lab.sh("dpkg --root /image --install *.deb; dpkg --install *.deb");
    assert!(!lab.exists("/image/etc/systemd/system/multi-user.target.wants/bootwright.service"));
    assert_contains(&lab.read("/image/usr/share/bootwright/apparmor/bootwright"), "userns,");
    let linked = "linked /image/etc/systemd/system/multi-user.target.wants/bootwright.service";
    assert_eq!(lab.sh("/usr/bin/bootwright install --root /image"), linked);
    assert_eq!(lab.sh("systemctl --root /image is-enabled bootwright"), "enabled");
    lab.write_plan(
        "steps: {it: {uses: exec, allow: {run: [[touch, '**']], write: /srv}, with: {command: [touch, /srv/it]}}}",
    );
    assert_contains(&lab.sh("/usr/bin/bootwright try plan.yaml"), "/srv/it");
    assert!(!lab.exists("/srv/it"));
}

fn the_deb_boots_the_example_and_is_upgraded_and_purged() {
    let lab = Lab::booted();
    leave_the_checkout(&lab, &format!("'{DIST}'/{{SHA256SUMS,*.deb}}"));
    let unit = || lab.sh("systemctl show --value --property ActiveState,UnitFileState bootwright | xargs");
    let pids = || lab.sh("systemctl show --value --property MainPID bootwright kube-apiserver | xargs");
    let usr = || lab.sh("find /usr -path '*bootwright*' | sort");

    assert_contains(&lab.sh(block("The .deb", "sh")), ".deb: OK");
    assert_eq!(lab.sh("dpkg --verify bootwright; systemd-analyze verify bootwright.service 2>&1"), "");
    // As an image's first boot does.
    lab.sh("systemctl preset bootwright");
    assert_eq!(unit(), "inactive disabled");
    for file in
        ["man1/bootwright-run.1.gz", "completions/bootwright", "/_bootwright", "/bootwright.fish", "schema.json"]
    {
        assert_contains(&usr(), file);
    }

    // The copy that another build has installed gives way.
    lab.sh("cp /usr/bin/bootwright older; echo >>older; ./older install; cmp older /usr/local/bin/bootwright");
    lab.sh(&format!("/usr/bin/bootwright install --now --plan control-plane/plan.yaml {}", example_vars()));
    lab.sh("bootwright status --wait --timeout 3m || { journalctl -u bootwright; false; }");
    assert_the_cluster_answers(&lab);
    assert_eq!(unit(), "active enabled");
    assert!(!lab.exists("/usr/local/bin/bootwright") && !lab.exists("/etc/systemd/system/bootwright.service"));
    assert_eq!(lab.sh("bootwright install"), "nothing to do");
    assert_contains(&lab.read("/etc/systemd/system/kube-scheduler.service"), "\":/usr/bin/bootwright\" \"__launch\"");

    lab.write_plan("steps: {it: {uses: exec, with: {command: [echo]}}}");
    lab.sh("bootwright user-data plan.yaml --binary-url http://mirror.test/bootwright |
              grep $(sed -n 's/ .*-amd64$//p' SHA256SUMS)");

    let before = pids();
    lab.sh("dpkg-deb --raw-extract bootwright_*_amd64.deb next
            sed -i '/^Version/s/$/+next/' next/DEBIAN/control
            dpkg-deb -Znone --build next next.deb
            dpkg --install next.deb");
    assert_contains(&lab.sh("dpkg-query --show bootwright"), "+next");
    assert_eq!((pids(), &*unit()), (before, "active enabled"));

    lab.sh("bootwright install --undo; test -x /usr/bin/bootwright");
    assert_eq!(unit(), "inactive disabled");
    assert_contains(
        &lab.sh("find /etc/bootwright /var/lib/bootwright -type f | tee kept"),
        "/etc/bootwright/plan.yaml",
    );
    lab.sh("bootwright install --now");
    let purge = Run::of(lab.command("dpkg").args(["--purge", "bootwright"])).ok();
    assert_contains(&purge.stderr, "kube-scheduler.service starts through /usr/bin/bootwright");
    assert_eq!([usr(), unit()], ["", "inactive"]);
    lab.sh("xargs ls <kept");
    assert!(!lab.exists("/etc/systemd/system/multi-user.target.wants/bootwright.service"));
    assert_the_cluster_answers(&lab);
}
