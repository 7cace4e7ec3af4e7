//! `install` and `boot`, on a real Debian root under systemd.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::support::cluster::tarball_vars;
use crate::support::{
    BOOTABLE, BOOTWRIGHT, Lab, Need, Reply, Run, Server, assert_contains, repository, tools, wait_until,
};

cases! {
    []:
        install_fills_an_image_and_can_be_undone,
        install_removes_only_the_files_of_a_plan_that_it_stored,
        install_leaves_a_unit_of_another_alone;
    [Need::Root, BOOTABLE]:
        a_boot_outlasts_a_mirror_that_is_down,
        status_waits_for_the_run_of_a_restarted_unit,
        stock_cloud_init_runs_the_installer;
    [Need::Root, BOOTABLE, Need::Cluster]:
        a_control_plane_boots_from_user_data_three_times;
}

fn status(lab: &Lab, options: &[&str]) -> Run {
    Run::of(lab.command("/usr/local/bin/bootwright").arg("status").args(options))
}

#[track_caller]
fn await_success(lab: &Lab) -> Run {
    let run = status(lab, &["--wait", "--timeout", "3m", "--json"]);
    assert_eq!(run.code, Some(0), "{}\n{}\n{}", run.stdout, run.stderr, lab.sh("journalctl -u bootwright"));
    run
}

fn install_fills_an_image_and_can_be_undone() {
    let lab = Lab::new();
    lab.sh("mkdir -p image/var/usrlocal image/usr; ln -s /var/usrlocal image/usr/local; echo -n text >source");
    lab.write_plan("steps: {copy: {uses: files, with: {files: [{path: /out, from: source}]}}}");
    let tree = || lab.sh("cd image; find . ! -type d | sort | xargs");
    lab.bootwright(&["install", "--root", "image", "--plan", "plan.yaml"]).ok();
    let plan = "./etc/bootwright/files/plan.yaml ./etc/bootwright/files/source ./etc/bootwright/plan.yaml";
    let units =
        "./etc/systemd/system/bootwright.service ./etc/systemd/system/multi-user.target.wants/bootwright.service";
    assert_eq!(tree(), format!("{plan} {units} ./usr/local ./var/usrlocal/bin/bootwright"));
    assert_eq!([lab.mode("image/etc/bootwright/plan.yaml"), lab.mode("image/etc/bootwright/files")], [0o600, 0o700]);
    assert_contains(&lab.sh("image/var/usrlocal/bin/bootwright check image/etc/bootwright/plan.yaml"), "files/source");
    assert_eq!(lab.bootwright(&["install", "--root", "image"]).ok().stdout, "nothing to do\n");
    lab.bootwright(&["install", "--root", "image", "--undo"]).ok();
    assert_eq!(tree(), format!("{plan} ./usr/local"));
}

fn install_removes_only_the_files_of_a_plan_that_it_stored() {
    let lab = Lab::new();
    let install = |options: &[&str]| lab.bootwright(&[&["install", "--root", "image", "--plan"], options].concat());
    lab.write("image/etc/bootwright/files/theirs", "theirs");
    lab.write("ours", "ours");
    lab.write_plan("steps: {}");
    assert_contains(&install(&["plan.yaml"]).exits(1).stderr, "files belongs to no stored plan");
    assert_eq!(lab.sh("find image -type f | xargs cat"), "theirs");

    lab.sh("rm image/etc/bootwright/files/theirs");
    lab.sh(&format!("'{BOOTWRIGHT}' user-data plan.yaml --file ours --gzip | gunzip >packed"));
    install(&["packed", "--file", "ours"]).refused("is packed already");
    // A directory in the plan's place cuts it off after the files.
    lab.sh("mkdir image/etc/bootwright/plan.yaml");
    assert_contains(&install(&["plan.yaml", "--file", "ours"]).exits(1).stderr, "cannot store the plan");
    lab.sh("rmdir image/etc/bootwright/plan.yaml; test -e image/etc/bootwright/files/ours");
    install(&["plan.yaml", "--file", "ours"]).ok();
    assert!(lab.exists("image/etc/bootwright/files/ours"));
    install(&["plan.yaml"]).ok();
    assert!(!lab.exists("image/etc/bootwright/files/ours"));
}

fn install_leaves_a_unit_of_another_alone() {
    let lab = Lab::new();
    lab.write("image/etc/systemd/system/bootwright.service", "theirs");
    for options in [&[][..], &["--undo"]] {
        let run = lab.bootwright(&[&["install", "--root", "image"], options].concat()).exits(1);
        assert_contains(&run.stderr, "was not written by `bootwright install`");
    }
    assert_eq!(lab.sh("find image -type f | xargs cat"), "theirs");
}

fn a_control_plane_boots_from_user_data_three_times() {
    let mut lab = Lab::with_image();
    lab.keep_to_nocloud();
    let count = |name| format!("uses: exec, with: {{command: [sh, -c, 'echo >>/var/tmp/{name}']}}");
    lab.sh(&format!("cp -r {}/examples/control-plane cluster", repository().display()));
    lab.write_plan(&format!(
        "
include: [cluster/plan.yaml]
instance: ${{{{ steps.cloud.instance-id }}}}
steps:
  cloud: {{uses: cloud-nocloud}}
  once: {{when: once, {}}}
  each: {{when: per-instance, {}}}",
        count("once"),
        count("each")
    ));
    let pairs = tarball_vars(tools().to_str().unwrap());
    let user_data = lab.user_data(&pairs.iter().flat_map(|pair| ["--var", pair]).collect::<Vec<_>>());
    lab.bootwright(&["install", "--root", "/image"]).ok();
    let kubectl = format!("{}/bin/kubectl --kubeconfig /etc/srv/kubernetes/admin.conf", tools().display());
    for (boot, (instance, runs)) in [("i-1", [1, 1]), ("i-1", [1, 1]), ("i-2", [1, 2])].into_iter().enumerate() {
        lab.seed(instance, &user_data);
        lab.boot();
        await_success(&lab);
        if boot == 0 {
            lab.sh(&format!("{kubectl} create configmap kept --from-literal key=value"));
            assert_eq!(lab.sh("cd /etc/systemd/system; systemd-analyze verify bootwright.service etcd*.service kube-*.service 2>&1"), "");
        }
        lab.sh(&format!("{kubectl} get clusterrole event-reader; {kubectl} delete clusterrole event-reader"));
        assert_eq!(lab.sh(&format!("{kubectl} get configmap kept -o jsonpath={{.data.key}}")), "value");
        assert_eq!(["once", "each"].map(|name| lab.read(&format!("/var/tmp/{name}")).len()), runs, "boot {boot}");
        // An API server takes its time to stop, and a power cut is the harder case.
        lab.sh("systemctl kill --signal KILL 'kube-*' 'etcd*'");
        lab.shut_down();
    }
}

fn a_boot_outlasts_a_mirror_that_is_down() {
    let mut lab = Lab::with_image();
    let up = Arc::new(AtomicBool::new(false));
    let is_up = up.clone();
    let mirror =
        Server::start(&lab, move |_| if is_up.load(Relaxed) { Reply::new(200, "agent") } else { Reply::new(503, "") });
    lab.write_plan(&format!(
        "
steps:
  early: {{uses: exec, with: {{command: [sh, -c, 'echo >>/var/tmp/early']}}}}
  fetch: {{uses: download, timeout: 1s, with: {{urls: ['{}'], hash: none, to: /opt/agent}}}}
  loop: {{uses: files, needs: fetch, every: 50ms, with: {{files: [{{path: /opt/copy, from: /opt/agent}}]}}}}",
        mirror.url("/agent")
    ));
    lab.bootwright(&["install", "--root", "/image", "--plan", "plan.yaml"]).ok();
    lab.boot();
    wait_until("the console tells", || lab.read("console.log").contains("Trying again in"));
    let console = lab.read("console.log");
    assert!(console.lines().any(|line| line.contains("fetch: failed") && line.contains("503")), "{console}");
    let shown = status(&lab, &[]).exits(1).stdout;
    assert!(
        shown.contains("trying again") && shown.lines().any(|line| line.starts_with("fetch: ") && line.contains("503")),
        "{shown}"
    );
    up.store(true, Relaxed);
    await_success(&lab);
    assert_eq!([lab.read("/opt/copy"), lab.read("/var/tmp/early")], ["agent", "\n"]);
    lab.sh("rm /opt/copy");
    wait_until("the loop goes on", || lab.exists("/opt/copy"));
    lab.sh("bootwright install --undo; test ! -e /usr/local/bin/bootwright");
    // `bash -e` heeds a `!` only in the last command.
    lab.sh("! pgrep bootwright");
    lab.sh("! systemctl cat bootwright");
}

fn status_waits_for_the_run_of_a_restarted_unit() {
    let lab = Lab::booted();
    lab.write_plan("steps: {gate: {uses: exec, with: {command: [rm, /ticket]}}}");
    lab.bootwright(&["install", "--plan", "plan.yaml", "--now"]).ok();
    status(&lab, &["--wait"]).exits(1);
    for (before, code) in [("touch /ticket; systemctl restart", 0), ("systemctl restart --no-block", 1)] {
        let restart_and_wait = format!("{before} bootwright; exec /usr/local/bin/bootwright status --wait");
        Run::of(lab.command("sh").args(["-c", &restart_and_wait])).exits(code);
    }

    // The last run succeeded, and the next is held up before it starts.
    lab.sh("touch /ticket; systemctl restart bootwright");
    await_success(&lab);
    lab.write("/run/systemd/system/bootwright.service.d/slow.conf", "[Service]\nExecStartPre=sleep 600\n");
    lab.sh("systemctl daemon-reload; systemctl restart --no-block bootwright");
    assert_contains(&status(&lab, &["--wait", "--timeout", "1s"]).exits(1).stderr, "no run has ended after 1s");
}

fn stock_cloud_init_runs_the_installer() {
    let mut lab = Lab::with_stock_image();
    let (binary, tampered) = (std::fs::read(BOOTWRIGHT).unwrap(), AtomicBool::new(true));
    let impostor = "#!/bin/sh\ntouch /var/tmp/impostor";
    let mirror = Server::start(&lab, move |_| {
        if tampered.swap(false, Relaxed) { Reply::new(200, impostor) } else { Reply::new(200, &*binary) }
    });
    lab.write("motd", "it's $HOME");
    lab.write_plan("steps: {greet: {uses: files, with: {files: [{path: /var/tmp/greeting, from: motd}]}}}");
    lab.seed("i-1", lab.user_data(&["--gzip", "--binary-url", &mirror.url("/bootwright?a=1&b='$x'")]));
    for _ in 0..2 {
        lab.boot();
        wait_until("bootwright is installed", || {
            lab.exists("/etc/systemd/system/multi-user.target.wants/bootwright.service")
        });
        await_success(&lab);
        lab.await_boot();
        assert_eq!((&*lab.read("/var/tmp/greeting"), lab.exists("/var/tmp/impostor")), ("it's $HOME", false));
        assert_eq!(lab.sh("rm /var/tmp/greeting; systemctl is-active cloud-final; journalctl -b | grep -c 'ordering cycle' || true"), "active\n0");
        lab.shut_down();
    }
    assert_eq!(mirror.requests().len(), 2);
}
