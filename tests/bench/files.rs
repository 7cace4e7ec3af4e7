//! Writing files, beside Ignition, with no state and no cache.

use serde_json::json;

use crate::measure::{Bench, Sample};
use crate::support::{BOOTWRIGHT, Lab, tools};

fn path(number: usize) -> String {
    format!("/etc/app-{}/{number}.conf", number % 10)
}

fn content(number: usize) -> String {
    format!("setting-{number}-").repeat(16)
}

fn checked(lab: &Lab, count: usize, sample: Sample) -> Sample {
    for number in 0..count {
        let file = format!("root{}", path(number));
        assert_eq!((lab.read(&file), lab.mode(&file)), (content(number), 0o644));
    }
    sample
}

fn bootwright(parent: &str, count: usize) -> Sample {
    let lab = Lab::under(parent);
    let entry =
        |number| format!("        - {{path: root{}, mode: 0644, content: {}}}\n", path(number), content(number));
    lab.write_plan(&format!(
        "steps:\n  files:\n    uses: files\n    with:\n      files:\n{}",
        (0..count).map(entry).collect::<String>()
    ));
    checked(
        &lab,
        count,
        Sample::with_memory(lab.command(BOOTWRIGHT).args(["run", "plan.yaml", "--state-dir", "state"])),
    )
}

fn ignition(parent: &str, count: usize) -> Sample {
    let lab = Lab::under(parent);
    let entry = |number| json!({"path": path(number), "mode": 0o644, "contents": {"source": format!("data:,{}", content(number))}});
    let files: Vec<_> = (0..count).map(entry).collect();
    lab.write("config.ign", json!({"ignition": {"version": "3.3.0"}, "storage": {"files": files}}).to_string());
    std::fs::create_dir(lab.path("root")).unwrap();
    let mut command = lab.command(tools().join("bin/ignition-apply"));
    checked(
        &lab,
        count,
        Sample::with_memory(command.args(["--offline", "--root"]).arg(lab.path("root")).arg("config.ign")),
    )
}

pub fn bench(bench: &Bench) {
    for count in bench.sizes(&[50, 1000]) {
        for (parent, place) in [("/dev/shm", "tmpfs"), ("/var/tmp", "disk")] {
            let title = format!("{count} files, on {place}");
            bench.compare(
                &title,
                15,
                &[("bootwright", &|| bootwright(parent, *count)), ("Ignition", &|| ignition(parent, *count))],
            );
        }
    }
}
