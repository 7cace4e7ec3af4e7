//! The time that a boot spends in bootwright or in cloud-init, for the same user-data work.

use std::time::Duration;

use serde_json::json;

use crate::measure::{Bench, Sample};
use crate::support::Lab;

const FILES: usize = 50;

/// Leaves cloud-init only the two modules that do the work.
const ONLY_THE_WORK: &str = "network: {config: disabled}
cloud_init_modules: [write_files, users_groups]
cloud_config_modules: []
cloud_final_modules: []";

/// Boots, checks the result, and adds up how long the units' processes lived.
fn boot(mut lab: Lab, user_data: &str, units: &[&str]) -> Sample {
    lab.seed("i-1", user_data);
    lab.boot();
    lab.await_boot();
    let time_of = |unit: &&str| {
        let microseconds = |edge| {
            lab.sh(&format!("systemctl show --value -p ExecMain{edge}TimestampMonotonic {unit}"))
                .parse::<u64>()
                .unwrap()
        };
        crate::support::wait_until(unit, || microseconds("Exit") > 0);
        Duration::from_micros(microseconds("Exit") - microseconds("Start"))
    };
    let time = units.iter().map(time_of).sum();
    assert_eq!(lab.sh("cat /etc/bench/* | wc -l; stat -c %U ~admin1"), format!("{FILES}\nadmin1"));
    Sample { time, peak_kib: None }
}

pub fn bench(bench: &Bench) {
    let files: Vec<_> = (0..FILES)
        .map(|n| json!({"path": format!("/etc/bench/{n}.conf"), "content": format!("setting = {n}\n")}))
        .collect();
    let users = json!([{"name": "admin1"}]);
    let ours = || {
        let lab = Lab::with_image();
        lab.bootwright(&["install", "--root", "/image"]).ok();
        let steps = json!({"files": {"uses": "files", "with": {"files": files}}, "users": {"uses": "users", "with": {"users": users}}});
        boot(lab, &json!({"version": 1, "steps": steps}).to_string(), &["bootwright"])
    };
    let theirs = || {
        let lab = Lab::with_image();
        lab.sh("rm /image/etc/cloud/cloud-init.disabled");
        lab.write("/image/etc/cloud/cloud.cfg.d/99-work.cfg", ONLY_THE_WORK);
        let user_data = format!("#cloud-config\n{}", json!({"write_files": files, "users": users}));
        boot(lab, &user_data, &["cloud-init-local", "cloud-init", "cloud-config", "cloud-final"])
    };
    bench.compare(
        "A boot that writes 50 files and makes a user",
        5,
        &[("bootwright", &ours), ("cloud-init, four stages", &theirs)],
    );
}
