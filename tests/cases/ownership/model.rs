//! Random sequences of plan edits, with kills in between, end in the same machine as a fresh run of the final plan.
//! `BOOTWRIGHT_MODEL_SEEDS=FIRST..END` tries other seeds.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::{create_keys, list_sleep_arguments};
use crate::support::tracer::Then;
use crate::support::{BOOTABLE, Lab, LoopDevice, Need};

cases! {
    [Need::Root]:
        random_edits_converge_with_detached_services;
    [Need::Root, BOOTABLE]:
        random_edits_converge_under_systemd;
}

const EDIT_COUNT: usize = 12;
const DISK_COUNT: usize = 2;
/// About the number of effects in a run that changes two steps.
const MAX_KILL_INDEX: usize = 70;

#[derive(Clone, Debug)]
enum Step {
    Service { name: usize, argument: usize },
    Disk { disk: usize, mount_point: usize, persist: bool },
    Sysctl { key: usize, value: usize },
    Fragment { path: usize, content: usize },
    Keys { user: usize, keys: BTreeSet<usize> },
}

impl Step {
    /// `kind` is an index of the variants. Names come from small pools, so that steps reuse one another's.
    fn generate(kind: usize, rng: &mut Rng) -> Self {
        match kind {
            0 => Self::Service { name: rng.usize(..3), argument: rng.usize(..2) },
            1 => Self::Disk { disk: rng.usize(..DISK_COUNT), mount_point: rng.usize(..3), persist: rng.u8(..4) > 0 },
            2 => Self::Sysctl { key: rng.usize(..2), value: rng.usize(100..103) },
            3 => Self::Fragment { path: rng.usize(..3), content: rng.usize(..2) },
            _ => Self::Keys { user: rng.usize(..2), keys: (0..4).filter(|_| rng.bool()).collect() },
        }
    }

    fn get_kind(&self) -> usize {
        match self {
            Self::Service { .. } => 0,
            Self::Disk { .. } => 1,
            Self::Sysctl { .. } => 2,
            Self::Fragment { .. } => 3,
            Self::Keys { .. } => 4,
        }
    }

    /// Whether a plan with both steps would be invalid.
    fn conflicts_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Service { name, .. }, Self::Service { name: other, .. }) => name == other,
            (Self::Disk { disk, mount_point, .. }, Self::Disk { disk: other_disk, mount_point: other_point, .. }) => {
                disk == other_disk || mount_point == other_point
            }
            (Self::Sysctl { key, .. }, Self::Sysctl { key: other, .. }) => key == other,
            (Self::Fragment { path, .. }, Self::Fragment { path: other, .. }) => path == other,
            _ => false,
        }
    }

    fn to_json(&self) -> Json {
        let (plugin, config) = match self {
            Self::Service { name, argument } => {
                let (command, data) =
                    (["sleep".into(), format!("10{name}{argument}")], [format!("/srv/data/service-{name}")]);
                (
                    "service",
                    json!({"name": format!("service-{name}"), "command": command, "data": data, "ready": {"file": "/"}}),
                )
            }
            Self::Disk { disk, mount_point, persist } => (
                "disk",
                json!({"device": format!("/dev/disk/by-id/{disk}"), "mount": format!("/mnt/{mount_point}"), "persist": persist}),
            ),
            Self::Sysctl { key, value } => {
                let key = ["net.ipv4.ip_default_ttl", "net.ipv4.tcp_fin_timeout"][*key];
                ("system", json!({"sysctl": {key: value}}))
            }
            Self::Fragment { path, content } => {
                let paths = [format!("/etc/model.d/{path}.conf"), format!("/srv/data/file-{path}")];
                ("files", json!({"files": paths.map(|path| json!({"path": path, "content": content}))}))
            }
            Self::Keys { user, keys } => {
                let keys: Vec<String> = keys.iter().map(|index| create_keys::<4>()[*index].clone()).collect();
                ("users", json!({"users": [{"name": format!("user{user}"), "ssh-keys": keys}]}))
            }
        };
        json!({"uses": plugin, "with": config})
    }
}

type Plan = BTreeMap<String, Step>;

/// Adds, changes, renames or removes one step. `kinds` are the kinds of step that the machine supports.
fn edit_plan(plan: &mut Plan, kinds: &[usize], rng: &mut Rng) {
    loop {
        let (mut edited, new_name) = (plan.clone(), format!("step-{}", rng.usize(..12)));
        let removed = rng.choice(plan.keys()).and_then(|name| edited.remove_entry(name));
        let (name, step) = match (rng.u8(..8), removed) {
            (0, Some(_)) => return *plan = edited,
            (1 | 2, Some((_, step))) => (new_name, step),
            (3..6, Some((name, step))) => (name, Step::generate(step.get_kind(), rng)),
            _ => {
                edited.clone_from(plan);
                (new_name, Step::generate(*rng.choice(kinds).unwrap(), rng))
            }
        };
        // An existing step of that name is replaced, which changes its plugin.
        edited.remove(&name);
        if !edited.values().any(|other| other.conflicts_with(&step)) {
            edited.insert(name, step);
            return *plan = edited;
        }
    }
}

struct Machine {
    lab: Lab,
    disks: Vec<LoopDevice>,
}

impl Machine {
    /// Each disk has a file already, and each account a key that the plans never declare.
    fn create(lab: Lab) -> Self {
        let disks: Vec<LoopDevice> = (0..DISK_COUNT).map(|_| LoopDevice::attach(&lab, 16)).collect();
        for (index, disk) in disks.iter().enumerate() {
            disk.link_at(&lab, &format!("/dev/disk/by-id/{index}"));
            lab.sh(&format!(
                "mkdir -p seed /srv/data; echo disk-{index} >seed/records; mkfs.ext4 -q -d seed {}
                 useradd -m user{index}; install -d -o user{index} -m 700 ~user{index}/.ssh
                 echo '{}' >~user{index}/.ssh/authorized_keys",
                disk.node,
                create_keys::<5>()[4]
            ));
        }
        Self { lab, disks }
    }

    fn write_plan(&self, plan: &Plan) {
        let steps: BTreeMap<&String, Json> = plan.iter().map(|(name, step)| (name, step.to_json())).collect();
        self.lab.write_plan(&format!("steps: {}", json!(steps)));
    }

    /// The services, units, mounts, fstab lines, fragments and keys, without this machine's device names.
    fn take_snapshot(&self) -> String {
        let mut snapshot = list_sleep_arguments(&self.lab) + "\n";
        snapshot += &self.lab.sh(
            "shopt -s nullglob; grep -o ' /mnt/.*' /proc/mounts | sort; grep -H . /mnt/*/records /dev/null || true
             sort -k2 /etc/fstab; find /etc/systemd/system /etc/bootwright -name 'service-*' 2>/dev/null | sort
             grep -H . /etc/sysctl.d/*bootwright* /etc/model.d/* /home/user?/.ssh/authorized_keys | sort",
        );
        for (index, disk) in self.disks.iter().enumerate() {
            snapshot = snapshot
                .replace(&self.lab.sh(&format!("blkid -p -s UUID -o value {}", disk.node)), &format!("disk-{index}"));
        }
        snapshot
    }

    fn list_data_files(&self) -> BTreeSet<String> {
        let mut files: BTreeSet<String> =
            self.lab.sh("find /srv/data ! -name '.bootwright-*'").lines().map(Into::into).collect();
        files.extend(
            self.disks.iter().map(|disk| self.lab.sh(&format!("debugfs -R 'cat records' {} 2>/dev/null", disk.node))),
        );
        files
    }
}

fn check_seed(seed: u64, create_lab: fn() -> Lab, kinds: &[usize]) {
    let (machine, mut rng) = (Machine::create(create_lab()), Rng::with_seed(seed));
    let (mut plan, mut history, mut data_files) = (Plan::new(), format!("seed {seed}\n"), machine.list_data_files());
    for edit_index in 0..EDIT_COUNT {
        for _ in 0..if edit_index == 0 { 6 } else { rng.usize(1..=3) } {
            edit_plan(&mut plan, kinds, &mut rng);
        }
        machine.write_plan(&plan);
        let (kill_index, prunes) = (rng.usize(..MAX_KILL_INDEX * 2), rng.bool());
        let arguments = &["--state-dir", "state", "--prune"][..2 + usize::from(prunes)];
        let mut effect_count = 0;
        let status = machine.lab.trace_with(arguments, |_| {
            effect_count += 1;
            if effect_count > kill_index && kill_index < MAX_KILL_INDEX { Then::Kill } else { Then::GoOn }
        });
        history += &format!("{plan:?}\n  prune: {prunes}, effects: {effect_count}, status: {status:?}\n");
        // Without --prune, an orphan may occupy a mount point.
        assert!(!prunes || status.is_none_or(|status| status == 0), "{history}{}", machine.lab.read("traced.log"));
        machine
            .lab
            .sh("for directory in /srv/data/service-*; do [ ! -d $directory ] || touch $directory/records; done");
        let files = machine.list_data_files();
        assert!(files.is_superset(&data_files), "{history}{data_files:?} became {files:?}");
        data_files = files;
    }
    let run = machine.lab.run_again(&["--prune"]);
    assert_eq!(run.code, Some(0), "{history}{}", run.stderr);
    let fresh = Machine::create(create_lab());
    fresh.write_plan(&plan);
    fresh.lab.run_again(&[]).ok();
    assert_eq!(machine.take_snapshot(), fresh.take_snapshot(), "{history}{}", run.stderr);
    assert!(machine.list_data_files().is_superset(&data_files), "{history}");
    assert_eq!(machine.lab.run_again(&["--prune"]).unchanged().json()["removals"], json!([]), "{history}");
}

fn get_seeds(default: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var("BOOTWRIGHT_MODEL_SEEDS") else { return default };
    let (first, end) = text.split_once("..").expect("BOOTWRIGHT_MODEL_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn random_edits_converge_with_detached_services() {
    get_seeds(0..12).for_each(|seed| check_seed(seed, Lab::isolated, &[0, 1, 1, 2, 3, 4]));
}

/// The container's sysctls are read-only.
fn random_edits_converge_under_systemd() {
    get_seeds(100..102).for_each(|seed| check_seed(seed, Lab::booted, &[0, 0, 1, 3, 4]));
}
