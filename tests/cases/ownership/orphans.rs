//! What happens to the resources of a step that leaves the plan.

use super::{
    create_keys, define_disk, define_keys, define_service, list_fstab_points, list_mount_points, list_sleep_arguments,
};
use crate::support::tracer::Then;
use crate::support::{BOOTABLE, Lab, LoopDevice, Need, Run, assert_contains};

cases! {
    [Need::Root]:
        services_and_mounts_are_listed_until_pruned,
        dry_run_lists_removals_and_changes_nothing,
        only_false_condition_and_failure_orphan_nothing,
        renamed_step_takes_over_without_a_restart,
        failed_successor_keeps_the_keys,
        prune_frees_a_mount_point_before_steps_start,
        mount_in_use_is_kept_and_fails_the_prune,
        prune_keeps_what_bootwright_did_not_create,
        key_removal_follows_no_link,
        once_step_that_returns_recreates_what_was_removed,
        prune_converges_after_a_kill_at_each_effect;
    [Need::Root, BOOTABLE]:
        prune_removes_own_units_and_disables_only_what_it_enabled;
}

const FRAGMENT: &str =
    "{uses: files, with: {files: [{path: /etc/acme.d/own.conf, content: x}, {path: /srv/data, content: x}]}}";

/// A machine with one resource of each kind.
struct Machine {
    lab: Lab,
    disk: LoopDevice,
    steps: [(&'static str, String); 4],
}

impl Machine {
    fn provision() -> Self {
        let lab = Lab::isolated();
        let disk = LoopDevice::attach(&lab, 16);
        let steps = [
            ("disk", define_disk(&disk.node, "/mnt/data")),
            ("web", define_service("web", 1001)),
            ("config", FRAGMENT.into()),
            ("access", define_keys("ops", &[&create_keys::<1>()[0]])),
        ];
        let machine = Self { lab, disk, steps };
        machine.run_steps(|name, step| format!("{name}: {step}"), &[]).ok();
        machine.lab.write("/mnt/data/records", "data");
        machine
    }

    fn run_steps(&self, render: impl Fn(&str, &str) -> String, arguments: &[&str]) -> Run {
        let steps: Vec<String> = self.steps.iter().map(|(name, step)| render(name, step)).collect();
        self.lab.write_plan(&format!("steps: {{{}}}", steps.join(", ")));
        self.lab.run_again(arguments)
    }

    fn run_empty_plan(&self, arguments: &[&str]) -> Run {
        self.lab.write_plan("steps: {}");
        self.lab.run_again(arguments)
    }

    fn list_resources(&self) -> [String; 5] {
        let lab = &self.lab;
        let (fragments, keys) = (lab.sh("ls -A /etc/acme.d"), lab.sh("cut -d' ' -f3 /home/ops/.ssh/authorized_keys"));
        [list_sleep_arguments(lab), list_mount_points(lab), list_fstab_points(lab), fragments, keys]
    }

    fn assert_data_is_intact(&self) {
        assert_eq!(
            self.lab.sh(&format!("debugfs -R 'cat records' {} 2>/dev/null; cat /srv/data", self.disk.node)),
            "datax"
        );
    }
}

const ALL_RESOURCES: [&str; 5] = ["1001", "/mnt/data", "/mnt/data", "own.conf", "key-0"];

fn list_orphans(run: &Run) -> Vec<String> {
    let orphans = run.json()["orphans"].take();
    let describe =
        |orphan: &serde_json::Value| ["step", "kind", "name"].map(|key| orphan[key].as_str().unwrap()).join(" ");
    orphans.as_array().unwrap().iter().map(describe).collect()
}

fn services_and_mounts_are_listed_until_pruned() {
    let machine = Machine::provision();
    let expected = ["web service web", "disk mount /mnt/data", "disk fstab-line /mnt/data"];
    assert_eq!(list_orphans(&machine.run_empty_plan(&[]).ok()), expected);
    assert_eq!(machine.list_resources(), ["1001", "/mnt/data", "/mnt/data", "", ""]);
    assert_eq!(list_orphans(&machine.lab.bootwright(&["status", "--json", "--state-dir", "state"]).ok()), expected);
    for command in [&["run", "plan.yaml"][..], &["status"]] {
        let report = machine.lab.bootwright(&[command, &["--state-dir", "state"]].concat()).ok().stdout;
        assert_contains(&report, "orphaned service web of step web: `bootwright run --prune` removes it");
    }
    assert_eq!(list_orphans(&machine.run_empty_plan(&["--prune"]).ok()), [""; 0]);
    assert_eq!(machine.list_resources(), [""; 5]);
    machine.assert_data_is_intact();
    assert_eq!(machine.lab.sh("ls -A state/v1/inventory"), "");
}

fn dry_run_lists_removals_and_changes_nothing() {
    let machine = Machine::provision();
    let read_state = || machine.lab.sh("find state -type f | sort | xargs sha256sum");
    let state = read_state();
    machine.lab.write_plan("steps: {}");
    let report =
        machine.lab.bootwright(&["run", "plan.yaml", "--state-dir", "state", "--prune", "--dry-run"]).ok().stdout;
    for line in [
        "web: would stop and remove the service web",
        "disk: would unmount /mnt/data",
        "disk: would write /etc/fstab",
        "config: would remove /etc/acme.d/own.conf",
        "access: would write /home/ops/.ssh/authorized_keys",
    ] {
        assert_eq!(report.matches(line).count(), 1, "{line} in:\n{report}");
    }
    assert_eq!(machine.list_resources(), ALL_RESOURCES);
    assert_eq!(read_state(), state);
}

fn only_false_condition_and_failure_orphan_nothing() {
    let machine = Machine::provision();
    let with_key = |key: &'static str| move |name: &str, step: &str| format!("{name}: {{{key}, {}", &step[1..]);
    let runs = [
        machine.run_steps(with_key("retries: 0"), &["--prune", "--only", "config"]).ok(),
        machine.run_steps(with_key("if: false"), &["--prune"]).ok(),
        machine
            .run_steps(
                |name, step| {
                    format!(
                        "{name}-gate: {{uses: exec, with: {{command: ['false']}}}}, {name}: {{needs: {name}-gate, {}",
                        &step[1..]
                    )
                },
                &["--prune"],
            )
            .exits(1),
    ];
    assert_eq!(machine.list_resources(), ALL_RESOURCES);
    assert!(runs.iter().all(|run| list_orphans(run).is_empty()));
}

fn renamed_step_takes_over_without_a_restart() {
    let machine = Machine::provision();
    let run = machine.run_steps(|name, step| format!("new-{name}: {step}"), &["--prune"]).unchanged();
    assert_eq!((list_orphans(&run).len(), run.json()["removals"].take()), (0, serde_json::json!([])));
    assert_eq!(machine.list_resources(), ALL_RESOURCES);
    machine.run_empty_plan(&["--prune"]).ok();
    assert_eq!(machine.list_resources(), [""; 5]);
}

fn failed_successor_keeps_the_keys() {
    let machine = Machine::provision();
    let keys = "{uses: users, with: {users: [{name: ops, ssh-keys: ['${{ steps.fetch.stdout }}']}]}}";
    let run = machine
        .lab
        .run(&format!("steps: {{fetch: {{uses: exec, with: {{command: ['false']}}}}, renamed: {keys}}}"))
        .exits(1);
    assert_contains(&run.stdout, "step renamed may take it over, and has not finished");
    assert_eq!(machine.list_resources()[4], "key-0");
}

fn prune_frees_a_mount_point_before_steps_start() {
    let machine = Machine::provision();
    let new_disk = LoopDevice::attach(&machine.lab, 16);
    machine
        .lab
        .run(&format!("steps: {{other: {}}}", define_disk(&new_disk.node, "/mnt/data")))
        .fails("other", "is mounted at /mnt/data already");
    machine.lab.run_again(&["--prune"]).ok();
    assert_eq!(machine.lab.sh("findmnt -no SOURCE /mnt/data; wc -l </etc/fstab"), format!("{}\n1", new_disk.node));
    machine.assert_data_is_intact();
}

fn mount_in_use_is_kept_and_fails_the_prune() {
    let machine = Machine::provision();
    let open_file = std::fs::File::open(machine.lab.path("/mnt/data/records")).unwrap();
    assert_contains(&machine.run_empty_plan(&["--prune"]).exits(1).stdout, "it is in use");
    assert_eq!(machine.list_resources(), ["", "/mnt/data", "/mnt/data", "", ""]);
    drop(open_file);
    machine.run_empty_plan(&["--prune"]).ok();
    assert_eq!(machine.list_resources(), [""; 5]);
}

fn prune_keeps_what_bootwright_did_not_create() {
    let lab = Lab::isolated();
    let (foreign, covered) = (LoopDevice::attach(&lab, 16), LoopDevice::attach(&lab, 16));
    lab.sh(&format!(
        "mkfs.ext4 -q {0}; mkdir -p /mnt/foreign /etc/acme.d; mount {0} /mnt/foreign; echo old >/etc/acme.d/90-bootwright
         echo \"UUID=$(blkid -p -s UUID -o value {0}) /mnt/foreign ext4 defaults 0 2\" >/etc/fstab",
        foreign.node
    ));
    let files = ["/etc/acme.d/90-bootwright", "/etc/acme.d/edited", "/etc/acme.conf"]
        .map(|path| format!("{{path: {path}, content: x}}"));
    let disks = [define_disk(&foreign.node, "/mnt/foreign"), define_disk(&covered.node, "/mnt/covered")];
    lab.run(&format!(
        "steps: {{one: {}, two: {}, config: {{uses: files, with: {{files: [{}]}}}}}}",
        disks[0],
        disks[1],
        files.join(", ")
    ))
    .ok();
    lab.sh("echo mine >>/etc/acme.d/edited; umount /mnt/covered; mount -t tmpfs mine /mnt/covered");
    lab.write_plan("steps: {}");
    assert_contains(&lab.run_again(&["--prune"]).ok().stderr, "/etc/acme.d/edited is no longer declared, and is kept");
    assert_eq!([list_mount_points(&lab), list_fstab_points(&lab)], ["/mnt/covered /mnt/foreign", "/mnt/foreign"]);
    assert_eq!(lab.sh("cat /etc/acme.d/90-bootwright /etc/acme.conf /etc/acme.d/edited"), "xxxmine");
}

fn once_step_that_returns_recreates_what_was_removed() {
    let lab = Lab::isolated();
    let plan = format!("steps: {{config: {{when: once, {}}}", &FRAGMENT[1..]);
    for (plan, exists) in [(&*plan, true), ("steps: {}", false), (&plan, true)] {
        lab.run(plan).ok();
        assert_eq!(lab.exists("/etc/acme.d/own.conf"), exists);
    }
}

fn key_removal_follows_no_link() {
    let machine = Machine::provision();
    machine.lab.sh("mv /home/ops/.ssh /srv/other-ssh; ln -s /srv/other-ssh /home/ops/.ssh");
    machine.run_empty_plan(&[]).ok();
    assert_contains(&machine.lab.read("/srv/other-ssh/authorized_keys"), "key-0");
}

fn prune_converges_after_a_kill_at_each_effect() {
    let machine = Machine::provision();
    for kill_index in 0.. {
        machine.lab.write_plan("steps: {}");
        let mut effect_count = 0;
        let status = machine.lab.trace_with(&["--state-dir", "state", "--prune"], |_| {
            effect_count += 1;
            if effect_count > kill_index { Then::Kill } else { Then::GoOn }
        });
        machine.run_empty_plan(&["--prune"]).ok();
        assert_eq!(machine.list_resources(), [""; 5], "killed at effect {kill_index}");
        machine.assert_data_is_intact();
        if status.is_some() {
            assert!(kill_index > 20, "a whole run had only {kill_index} effects");
            break;
        }
        machine.run_steps(|name, step| format!("{name}: {step}"), &[]).ok();
    }
}

fn prune_removes_own_units_and_disables_only_what_it_enabled() {
    let lab = Lab::booted();
    for (name, number) in [("off", 1002), ("on", 1003), ("running", 1004)] {
        let unit = format!("[Service]\nExecStart=sleep {number}\n[Install]\nWantedBy=multi-user.target\n");
        lab.write(&format!("/usr/lib/systemd/system/{name}.service"), unit);
    }
    lab.sh("systemctl daemon-reload; systemctl enable --now on; systemctl start running");
    let units = ["off", "'on'", "running"].map(|name| format!("{name}: {{uses: service, with: {{unit: {name}}}}}"));
    let own = [define_service("own", 1001), define_service("replaced", 1005)];
    lab.run(&format!("steps: {{own: {}, replaced: {}, {}}}", own[0], own[1], units.join(", "))).ok();
    lab.sh("sed -i 1d /etc/systemd/system/replaced.service");
    lab.write_plan("steps: {}");
    lab.run_again(&["--prune"]).ok();
    assert_eq!(list_sleep_arguments(&lab), "1003 1004 1005");
    assert_eq!(
        lab.sh("systemctl show -P UnitFileState off on running replaced | xargs"),
        "disabled enabled disabled enabled"
    );
    assert_eq!(lab.sh("find /etc/systemd /etc/bootwright -name 'own*'; ls /etc/bootwright/services"), "replaced");
}
