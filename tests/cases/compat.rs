//! What release 0.1.0 accepted or wrote still works. The fixtures are in `tests/compat`.

use std::fs;
use std::path::PathBuf;

use super::ownership::list_sleep_arguments;
use crate::support::{
    BOOTABLE, BOOTWRIGHT, Lab, LoopDevice, Need, Run, assert_contains, get_compat_plugin, repository, tools, wait_until,
};

cases! {
    []:
        released_test_cases_pass,
        plugin_for_released_wit_runs_and_keeps_its_store;
    [Need::Root]:
        released_bundles_boot,
        released_lock_file_and_cache_need_no_server,
        released_done_steps_are_not_repeated,
        released_done_steps_survive_another_plan_running_first,
        released_fragment_is_removed_when_its_step_is_renamed,
        released_key_is_removed_when_it_is_replaced,
        released_disk_is_never_skipped_and_keeps_its_data,
        released_fstab_line_is_pruned_with_its_step,
        released_interrupted_format_is_completed,
        released_service_is_pruned_only_by_its_own_plan,
        released_downloads_need_no_server;
    [Need::Root, BOOTABLE]:
        released_units_start_on_boot_and_are_adopted;
    [Need::Root, Need::Cluster]:
        released_etcd_member_keeps_its_data;
}

const PLAN: &str = "/srv/plan/plan.yaml";

fn get_fixture(path: &str) -> PathBuf {
    repository().join("tests/compat").join(path)
}

/// Unpacks a machine that the release left into `root`.
fn unpack_machine(lab: &Lab, machine: &str, root: &str) {
    let archive = get_fixture(&format!("machines/{machine}/root.tar.gz"));
    lab.sh(&format!(
        "cd {root}; rm -rf var/lib/bootwright etc/bootwright root/.ssh; tar -xpzf '{}'",
        archive.display()
    ));
}

fn restore_machine(machine: &str) -> Lab {
    let lab = Lab::isolated();
    unpack_machine(&lab, machine, "/");
    lab
}

fn attach_disk(lab: &Lab) -> LoopDevice {
    let disk = LoopDevice::attach(lab, 32);
    lab.sh(&format!("cat /srv/disk.img >{0}; '{1}' {0}", disk.node, get_fixture("attach-disk").display()));
    disk
}

fn run_plan(lab: &Lab, arguments: &[&str]) -> Run {
    lab.bootwright(&[&["run", "--json", PLAN], arguments].concat())
}

fn edit_plan(lab: &Lab, old: &str, new: &str) {
    let text = lab.read(PLAN);
    assert_contains(&text, old);
    lab.write(PLAN, text.replace(old, new));
}

fn released_test_cases_pass() {
    let lab = Lab::new();
    lab.sh(&format!("cp -r '{}'/{{cases,examples}} .", get_fixture("").display()));
    // The upgrade step in the changelog, for a case that scripts the exact URLs of `control-plane`.
    let rule = "  - request: GET https://127.0.0.1:6443/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/kubeadm:apiserver-kubelet-client";
    let case = "cases/control-plane/starts.test.yaml";
    lab.write(case, lab.read(case).replace("\nhttp:\n", &format!("\nhttp:\n{rule}\n")));
    assert_eq!(lab.sh("ls -d cases/* examples/* | wc -l"), "25");
    lab.test(&["cases", "examples"]).ok();
}

fn plugin_for_released_wit_runs_and_keeps_its_store() {
    let lab = Lab::new();
    fs::copy(get_compat_plugin(), lab.path("compat.wasm")).unwrap();
    let imports = lab.bootwright(&["plugin", "inspect", "--json", "compat.wasm"]).ok().json()["imports"].take();
    for interface in ["fs", "http", "kernel", "mount", "process", "step"] {
        let source = fs::read_to_string(get_fixture(&format!("wit/{interface}.wit"))).unwrap();
        let imported = imports[format!("bootwright:step/{interface}@0.1.0")].as_array().unwrap();
        assert_eq!(imported.len(), source.matches(": func(").count(), "{interface}");
    }
    let first =
        lab.run("steps: {old: {uses: compat.wasm, allow: {write: [out]}, with: {files: {$DIR/out: text}}}}").ok();
    let second = lab.run_again(&[]).unchanged();
    assert_eq!(lab.read("out"), "text");
    assert_eq!([first, second].map(|run| run.output("old", "run-count")), [1, 2]);
}

fn released_bundles_boot() {
    for bundle in ["bundle.txt", "bundle.gz"] {
        let lab = Lab::isolated();
        lab.write("/var/lib/cloud/seed/nocloud/meta-data", "instance-id: one\n");
        lab.write("/var/lib/cloud/seed/nocloud/user-data", fs::read(get_fixture("user-data").join(bundle)).unwrap());
        lab.bootwright(&["boot", "--cloud", "cloud-nocloud"]).ok();
        assert_eq!([lab.read("/srv/role"), lab.read("/srv/motd")], ["master", "Welcome, café\n"]);
    }
}

fn released_lock_file_and_cache_need_no_server() {
    let lab = restore_machine("locked");
    assert_eq!(run_plan(&lab, &[]).unchanged().output("greet", "run-count"), 2);
}

fn released_done_steps_are_not_repeated() {
    let lab = restore_machine("done-steps");
    assert_contains(&lab.bootwright(&["status"]).ok().stdout, "register  changed");
    let run = run_plan(&lab, &[]).ok();
    assert_eq!(run.output("init", "stdout"), "cluster-1");
    assert_eq!([run.status("report"), run.status("access")], ["unchanged"; 2]);
    lab.write_plan("steps: {init: {uses: files, when: once, with: {files: [{path: other, content: x}]}}}");
    assert_eq!(lab.bootwright(&["run", "--json", "plan.yaml"]).ok().status("init"), "changed");
    lab.sh("mv /srv/plan /srv/moved");
    lab.bootwright(&["run", "--json", "/srv/moved/plan.yaml"]).unchanged();
    assert_eq!(lab.read("/srv/runs"), "init\nregister\n");
}

fn released_done_steps_survive_another_plan_running_first() {
    let lab = restore_machine("done-steps");
    lab.write("other.yaml", "version: 1\nsteps: {init: {uses: files, when: once}}");
    lab.bootwright(&["run", "other.yaml", "--prune"]).ok();
    assert!(lab.exists("/etc/sysctl.d/zz-bootwright-tune.conf"));
    run_plan(&lab, &[]).ok();
    assert_eq!(lab.read("/srv/runs"), "init\nregister\n");
}

fn released_fragment_is_removed_when_its_step_is_renamed() {
    let lab = restore_machine("done-steps");
    edit_plan(&lab, "  tune:", "  kernel:");
    run_plan(&lab, &[]).ok();
    assert_eq!(lab.sh("cd /etc/sysctl.d; echo *bootwright*"), "zz-bootwright-kernel.conf");
}

fn released_key_is_removed_when_it_is_replaced() {
    let lab = restore_machine("done-steps");
    let (old_key, [new_key, foreign_key]) = (lab.sh("cat /root/.ssh/authorized_keys"), super::ownership::create_keys());
    lab.sh(&format!("echo '{foreign_key}' >>/root/.ssh/authorized_keys"));
    run_plan(&lab, &[]).ok();
    edit_plan(&lab, &old_key, &new_key);
    run_plan(&lab, &[]).ok();
    assert_eq!(lab.read("/root/.ssh/authorized_keys"), format!("{foreign_key}\n{new_key}\n"));
}

fn released_disk_is_never_skipped_and_keeps_its_data() {
    let lab = restore_machine("disk");
    let fstab = lab.read("/etc/fstab");
    run_plan(&lab, &[]).fails("disk", "which was mounted here before");
    let _disk = attach_disk(&lab);
    assert_eq!(run_plan(&lab, &[]).ok().status("data"), "unchanged");
    assert_eq!([lab.read("/mnt/data/records"), lab.read("/etc/fstab")], ["irreplaceable\n", &fstab]);
}

fn released_fstab_line_is_pruned_with_its_step() {
    let lab = restore_machine("disk");
    let disk = attach_disk(&lab);
    lab.sh(&format!("mkdir -p /mnt/data; mount {} /mnt/data", disk.node));
    lab.write(PLAN, "version: 1\nsteps: {data: {uses: files}}");
    run_plan(&lab, &["--prune"]).ok();
    assert_eq!(lab.sh("cat /etc/fstab; ls -A /mnt/data"), "");
    assert_eq!(lab.sh(&format!("mount {} /mnt; cat /mnt/records", disk.node)), "irreplaceable");
}

fn released_interrupted_format_is_completed() {
    let lab = restore_machine("interrupted-format");
    let disk = attach_disk(&lab);
    assert_contains(&run_plan(&lab, &[]).ok().stderr, "did not finish formatting");
    lab.sh(&format!("umount /mnt/data; e2fsck -fn {}", disk.node));
}

fn released_service_is_pruned_only_by_its_own_plan() {
    let lab = restore_machine("services");
    // The recorded process is gone, so the record is pointed at a new one.
    lab.sh(r#"setsid sleep 100001 &>/dev/null & pid=$!
        epoch="$(cat /proc/sys/kernel/random/boot_id) $(readlink /proc/self/ns/pid)"
        sed -Ei "s|\"epoch\":\"[^\"]*\"|\"epoch\":\"$epoch\"|; s|\"pid\":[0-9]+|\"pid\":$pid|; s|\"started\":[0-9]+|\"started\":$(cut -d' ' -f22 /proc/$pid/stat)|" \
            /var/lib/bootwright/v1/services/acme-agent.pid"#);
    wait_until("the service runs", || list_sleep_arguments(&lab) == "100001");
    // The release recorded a relative path, which this other plan has too.
    lab.write("plan.yaml", "version: 1\nsteps: {}");
    lab.bootwright(&["run", "plan.yaml", "--prune"]).ok();
    lab.write(PLAN, "version: 1\nsteps: {agent: {uses: files}}");
    assert_eq!(run_plan(&lab, &[]).ok().json()["orphans"][0]["name"], "acme-agent");
    assert_eq!(list_sleep_arguments(&lab), "100001");
    run_plan(&lab, &["--prune"]).ok();
    assert_eq!(list_sleep_arguments(&lab), "");
    assert!(lab.exists("/srv/agent"));
}

fn released_downloads_need_no_server() {
    let lab = restore_machine("downloads");
    assert_eq!(run_plan(&lab, &[]).ok().status("file"), "unchanged");
    assert_eq!([lab.read("/srv/tool"), lab.read("/srv/app/bin/app")], ["tool\n"; 2]);
    run_plan(&lab, &[]).unchanged();
}

fn released_units_start_on_boot_and_are_adopted() {
    let mut lab = Lab::with_image();
    unpack_machine(&lab, "units", "/image");
    lab.sh(&format!("ln -s '{BOOTWRIGHT}' /image/usr/local/bin/bootwright"));
    lab.boot();
    lab.await_boot();
    wait_until("both units run", || list_sleep_arguments(&lab) == "100001 100002");
    edit_plan(&lab, "name: acme-agent, command: [sleep, \"100001\"]", "name: renamed, command: [sleep, \"100003\"]");
    run_plan(&lab, &["--prune"]).ok();
    wait_until("the renamed unit replaces the old one", || list_sleep_arguments(&lab) == "100002 100003");
    assert!(!lab.exists("/etc/systemd/system/acme-agent.service"));
}

fn released_etcd_member_keeps_its_data() {
    let lab = restore_machine("etcd");
    lab.sh(&format!("cp '{}'/bin/etcd* /usr/local/bin", tools().display()));
    edit_plan(&lab, "node-a", "node-b");
    run_plan(&lab, &[]).fails("etcd", "node-a");
    assert!(!lab.exists("/var/lib/etcd/node-b/member"));
    edit_plan(&lab, "node-b", "node-a");
    run_plan(&lab, &[]).ok();
    assert_eq!(lab.sh("/usr/local/bin/etcdctl get key --print-value-only"), "irreplaceable");
}
