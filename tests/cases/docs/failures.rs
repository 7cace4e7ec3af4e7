//! `docs/when-a-boot-fails.md`, against the real messages.

use std::fs::File;

use super::page::Page;
use super::shell::Shell;
use super::shown::fits;
use crate::support::{BOOTWRIGHT, Lab, LoopDevice, assert_contains, cluster, wait_until};

pub fn a_failed_boot_is_put_right([page]: &[Page; 1]) {
    let mut lab = Lab::with_image();
    let plan = page.block("uses: users");
    plan.save_plan(&lab, "plan.yaml");
    lab.bootwright(&["install", "--root", "/image", "--plan", "plan.yaml"]).ok();
    lab.boot();
    let shell = Shell::on_a_machine(&lab);
    shell.attempt("bootwright status --wait").exits(1);
    page.block("failed after").shows(&page.block("bootwright status").exits(1, &shell, &[]));
    assert_contains(&shell.run(page.span("journalctl")), "config: failed");
    page.block("ok in").shows(&page.block("systemctl restart").run(&shell));
    shell.run(&format!("{}; systemctl is-active app", page.span("systemctl stop")));

    let report = page.block("uses: webhook");
    let case = r#"
http: [{request: "POST https://hooks.example/boot", body-contains: '"app":"blocked"'}]
expect: {status: failed, steps: {report: {status: changed}}}"#;
    report.simulate(&Lab::new(), &format!("{}{}", plan.text, report.text), case);
    each_message_is_real(page);
}

const ZEROS: &str = "0000000000000000000000000000000000000000000000000000000000000000";

fn each_message_is_real(page: &Page) {
    let lab = Lab::with_firmware(&[]);
    let [blank, used] = ["blank", "used"].map(|name| {
        let disk = LoopDevice::attach(&lab, 16);
        disk.link_at(&lab, &format!("/dev/disk/by-id/{name}"));
        disk
    });
    lab.sh(&format!("mkswap {}; mkdir full; touch full/file", used.node));
    let mut consoles = vec![boot(&lab)];
    lab.seed("i-1", "#cloud-config\n");
    consoles.push(boot(&lab));
    for step in [
        "uses: filez",
        "uses: exec, with: {command: ['${{ env.UNSET }}']}",
        "uses: files, with: {files: [{path: /opt/a, content: a}]}, allow: {write: [/srv]}",
        "uses: disk, with: {device: /dev/disk/by-id/none, mount: /mnt/a, wait: 10ms}",
        "uses: disk, with: {device: /dev/disk/by-id/used, mount: /mnt/a}",
        &format!("uses: disk, with: {{device: {}, mount: $DIR/full}}", blank.node),
        "uses: download, timeout: 500ms, with: {urls: 'http://127.0.0.1:9/a', hash: none, to: /opt/a}",
        &format!("uses: download, with: {{urls: $DIR/full/file, hash: 'sha256:{ZEROS}', to: /opt/a}}"),
        "uses: exec, with: {command: [nonesuch]}",
        "uses: exec, with: {command: [false]}",
        "uses: service, with: {name: a, command: [false], ready: {file: /none}}",
        "uses: service, timeout: 1s, with: {name: b, command: [sleep, 60], ready: {tcp: '127.0.0.1:9'}}",
    ] {
        lab.write("/etc/bootwright/plan.yaml", lab.fill(&format!("version: 1\nsteps: {{a: {{{step}}}}}")));
        consoles.push(boot(&lab));
    }
    let rows: Vec<_> = page.rows.iter().filter(|row| row.len() == 3).skip(1).collect();
    assert_eq!(rows.len(), consoles.len(), "each row of the table has a boot here, in the same order");
    for (row, console) in rows.into_iter().zip(consoles) {
        assert!(console.lines().any(|line| fits(&format!("…{}…", row[0]), line)), "{:?} is not in:\n{console}", row[0]);
        assert_eq!(console.contains(page.span("Trying again")), row[1] == "Yes", "{console}");
    }
}

/// What a boot prints until it ends, or says that it will try again.
fn boot(lab: &Lab) -> String {
    let log = File::create(lab.path("console")).unwrap();
    let mut boot = lab.command(BOOTWRIGHT).arg("boot").stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    wait_until("the boot ends or retries", || {
        boot.try_wait().unwrap().is_some() || lab.read("console").contains("Trying again")
    });
    if boot.try_wait().unwrap().is_none() {
        cluster::kill(lab, "bootwright");
    }
    boot.wait().unwrap();
    lab.read("console")
}
