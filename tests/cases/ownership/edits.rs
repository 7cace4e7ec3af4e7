//! A step that changes loses what it no longer declares.

use super::{
    create_keys, define_disk, define_keys, define_service, list_fstab_points, list_mount_points, list_sleep_arguments,
};
use crate::support::{BOOTABLE, Lab, LoopDevice, Need, Reply, Server, assert_contains, get_compat_plugin, wait_until};

cases! {
    [Need::Root]:
        renamed_step_leaves_no_stale_sysctl,
        changed_mount_point_leaves_one_mount_and_one_fstab_line,
        changed_device_replaces_the_mount_only_if_it_exists,
        old_mount_is_removed_once_its_service_has_moved,
        turning_persist_off_removes_the_fstab_line,
        replaced_key_is_removed_and_foreign_keys_stay,
        key_stays_while_any_step_declares_it,
        two_steps_cannot_define_one_service_differently,
        two_steps_cannot_give_one_key_different_options,
        external_plugin_loses_what_it_no_longer_declares,
        replaced_service_loses_its_children,
        answer_from_another_process_is_not_readiness;
    [Need::Root, Need::Program("python3")]:
        renamed_service_frees_its_port_first;
    [Need::Root, BOOTABLE]:
        renamed_service_leaves_no_unit;
}

const KEYS_FILE: &str = "/home/ops/.ssh/authorized_keys";

fn renamed_step_leaves_no_stale_sysctl() {
    let lab = Lab::isolated();
    for (step, value) in [("tune", 1), ("kernel", 0)] {
        lab.run(&format!("steps: {{{step}: {{uses: system, with: {{sysctl: {{net.ipv4.ip_forward: {value}}}}}}}}}"))
            .ok();
    }
    assert_eq!(lab.sh("cat /etc/sysctl.d/*bootwright* | grep ip_forward"), "net.ipv4.ip_forward = 0");
    lab.run_again(&[]).unchanged();
}

fn changed_mount_point_leaves_one_mount_and_one_fstab_line() {
    let lab = Lab::isolated();
    let disk = LoopDevice::attach(&lab, 16);
    lab.run(&format!("steps: {{disk: {}}}", define_disk(&disk.node, "/mnt/old"))).ok();
    lab.write("/mnt/old/records", "data");
    lab.write_plan(&format!("steps: {{disk: {}}}", define_disk(&disk.node, "/mnt/new")));
    assert_contains(&lab.run_again(&["--dry-run"]).ok().stdout, "would unmount /mnt/old");
    assert_eq!([list_mount_points(&lab), list_fstab_points(&lab)], ["/mnt/old"; 2]);
    lab.run_again(&[]).ok();
    assert_eq!([list_mount_points(&lab), list_fstab_points(&lab)], ["/mnt/new"; 2]);
    assert_eq!(lab.read("/mnt/new/records"), "data");
    lab.run_again(&[]).unchanged();
}

fn changed_device_replaces_the_mount_only_if_it_exists() {
    let lab = Lab::isolated();
    let (old, new) = (LoopDevice::attach(&lab, 16), LoopDevice::attach(&lab, 16));
    let run_with = |device: &str| lab.run(&format!("steps: {{disk: {}}}", define_disk(device, "/mnt/data")));
    let get_source = || lab.sh("findmnt -no SOURCE /mnt/data");
    run_with(&old.node).ok();
    old.link_at(&lab, "/dev/disk/by-id/old");
    run_with("/dev/disk/by-id/old").unchanged();
    run_with("/dev/disk/by-id/misspelt").fails("disk", "no such device");
    assert_eq!([get_source(), list_fstab_points(&lab)], [&*old.node, "/mnt/data"]);
    let uuid = run_with(&new.node).ok().output("disk", "uuid");
    assert_eq!(get_source(), new.node);
    assert_eq!(lab.sh("cut -d' ' -f1 /etc/fstab"), format!("UUID={}", uuid.as_str().unwrap()));
}

fn old_mount_is_removed_once_its_service_has_moved() {
    let lab = Lab::isolated();
    let disk = LoopDevice::attach(&lab, 16);
    let service =
        "{uses: service, with: {name: store, command: [sleep, 1001], data: ['${{ steps.disk.mount }}/store']}}";
    for mount_point in ["/mnt/old", "/mnt/new"] {
        let run = lab.run(&format!("steps: {{disk: {}, store: {service}}}", define_disk(&disk.node, mount_point))).ok();
        assert_eq!([list_mount_points(&lab), list_fstab_points(&lab)], [mount_point; 2]);
        assert_eq!(run.json()["orphans"], serde_json::json!([]));
    }
}

fn turning_persist_off_removes_the_fstab_line() {
    let lab = Lab::isolated();
    let disk = LoopDevice::attach(&lab, 16);
    for persist in [true, false] {
        lab.run(&format!(
            "steps: {{disk: {{uses: disk, with: {{device: {}, mount: /mnt/data, persist: {persist}}}}}}}",
            disk.node
        ))
        .ok();
    }
    assert_eq!([list_mount_points(&lab), list_fstab_points(&lab)], ["/mnt/data", ""]);
}

fn replaced_key_is_removed_and_foreign_keys_stay() {
    let lab = Lab::isolated();
    let [foreign, restricted, old, new] = create_keys();
    lab.sh(&format!(
        "useradd -m ops; install -d -o ops -m 700 ~ops/.ssh; printf '# own\\n{foreign}\\n{restricted}\\n' >{KEYS_FILE}"
    ));
    let restricted = format!("restrict {restricted}");
    lab.run(&format!("steps: {{access: {}}}", define_keys("ops", &[&foreign, &restricted, &old]))).ok();
    lab.run(&format!("steps: {{access: {}}}", define_keys("ops", &[&new]))).ok();
    assert_eq!(lab.read(KEYS_FILE), format!("# own\n{foreign}\n{restricted}\n{new}\n"));
    lab.run("steps: {access: {uses: users, with: {users: [{name: ops}]}}}").ok();
    assert_eq!(lab.read(KEYS_FILE), format!("# own\n{foreign}\n{restricted}\n"));
    assert_eq!(lab.sh(&format!("stat -c %U:%a {KEYS_FILE}")), "ops:600");
}

fn key_stays_while_any_step_declares_it() {
    let lab = Lab::isolated();
    let [key] = create_keys();
    let step = define_keys("ops", &[&key]);
    lab.write("other.yaml", format!("version: 1\nsteps: {{other: {step}}}"));
    lab.run(&format!("steps: {{one: {step}, two: {step}}}")).ok();
    lab.bootwright(&["run", "--state-dir", "state", "other.yaml"]).ok();
    for steps in [format!("{{renamed: {step}}}"), "{}".into()] {
        assert_eq!(lab.run(&format!("steps: {steps}")).unchanged().json()["removals"], serde_json::json!([]));
        assert_eq!(lab.read(KEYS_FILE), format!("{key}\n"));
    }
    lab.write("other.yaml", "version: 1\nsteps: {}");
    lab.bootwright(&["run", "--state-dir", "state", "other.yaml"]).ok();
    assert_eq!(lab.read(KEYS_FILE), "");
}

fn two_steps_cannot_define_one_service_differently() {
    let lab = Lab::isolated();
    let second = define_service("web", 1002).replacen('{', "{needs: one, ", 1);
    lab.run(&format!("steps: {{one: {}, two: {second}}}", define_service("web", 1001)))
        .fails("two", "step one defines the service web differently");
    assert_eq!(list_sleep_arguments(&lab), "1001");
}

fn two_steps_cannot_give_one_key_different_options() {
    let lab = Lab::isolated();
    let [key] = create_keys();
    let restricted = format!("restrict {key}");
    let second = define_keys("ops", &[&key]).replacen('{', "{needs: one, ", 1);
    lab.run(&format!("steps: {{one: {}, two: {second}}}", define_keys("ops", &[&restricted])))
        .fails("two", "step one declares the line");
    assert_eq!(lab.read(KEYS_FILE), format!("{restricted}\n"));
}

fn external_plugin_loses_what_it_no_longer_declares() {
    let lab = Lab::isolated();
    std::fs::copy(get_compat_plugin(), lab.path("compat.wasm")).unwrap();
    lab.sh("mkdir /etc/acme.d /srv/acme");
    let allow = "{write: [/etc/acme.d, /srv/acme], service: [one, two], run: [[sleep, '*']]}";
    let list_services =
        || lab.sh("for pid in $(pgrep -x sleep -r S); do grep -z ^SERVICE= /proc/$pid/environ; done | xargs -0");
    for name in ["one", "two"] {
        let with = format!("{{services: [{name}], files: {{/etc/acme.d/{name}: x, /srv/acme/{name}: x}}}}");
        lab.run(&format!("steps: {{agent: {{uses: compat.wasm, allow: {allow}, with: {with}}}}}")).ok();
        assert_eq!(lab.sh("ls /etc/acme.d"), name);
        wait_until("only the declared service runs", || list_services() == format!("SERVICE={name}"));
    }
    lab.write_plan("steps: {}");
    lab.run_again(&["--prune"]).ok();
    assert_eq!(
        [lab.sh("ls /etc/acme.d /srv/acme | xargs"), list_sleep_arguments(&lab)],
        ["/etc/acme.d: /srv/acme: one two", ""]
    );
}

fn replaced_service_loses_its_children() {
    let lab = Lab::isolated();
    lab.run("steps: {web: {uses: service, with: {name: web, command: [sh, -c, 'sleep 1001 & exec sleep 1002']}}}").ok();
    wait_until("both processes run", || list_sleep_arguments(&lab) == "1001 1002");
    lab.sh("pkill -xf 'sleep 1002'");
    wait_until("the main process has exited", || list_sleep_arguments(&lab) == "1001");
    lab.run(&format!("steps: {{web: {}}}", define_service("web", 1003))).ok();
    assert_eq!(list_sleep_arguments(&lab), "1003");
}

fn define_web_server(name: &str, port: u16) -> String {
    let command = format!("[/usr/bin/python3, -m, http.server, {port}, -b, 127.0.0.1, -d, $DIR/{name}]");
    format!("uses: service, with: {{name: {name}, command: {command}, ready: {{http: 'http://127.0.0.1:{port}/'}}}}")
}

fn renamed_service_frees_its_port_first() {
    let lab = Lab::isolated();
    // The grant limit lists both names, as it would during a migration.
    let allow = "allow: {service: [v1, v2], run: [[/usr/bin/python3, '**']], http: ['http://127.0.0.1:8080/'], unconfined: true}";
    for version in ["v1", "v2"] {
        lab.write(&format!("{version}/version"), version);
        lab.run(&format!("steps: {{web: {{{allow}, {}}}}}", define_web_server(version, 8080))).ok();
        assert_eq!(lab.sh("curl -s 127.0.0.1:8080/version"), version);
    }
}

fn answer_from_another_process_is_not_readiness() {
    let lab = Lab::isolated();
    let other = Server::start(&lab, |_| Reply::new(200, ""));
    let with = format!(
        "{{name: web, command: [sh, -c, 'sleep 0.3; echo port in use; exit 1'], ready: {{http: '{}'}}}}",
        other.url("/")
    );
    lab.run(&format!("steps: {{web: {{uses: service, with: {with}}}}}")).fails("web", "port in use");
}

fn renamed_service_leaves_no_unit() {
    let lab = Lab::booted();
    for (name, number) in [("old", 1001), ("new", 1002)] {
        lab.run(&format!("steps: {{web: {}}}", define_service(name, number))).ok();
    }
    assert_eq!(list_sleep_arguments(&lab), "1002");
    assert_eq!(lab.sh("find /etc/systemd /etc/bootwright -name 'old*'; systemctl show -P LoadState old"), "not-found");
}
