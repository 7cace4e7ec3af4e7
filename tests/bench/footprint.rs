//! The size of the binary, and what a loop costs between its rounds.

use std::process::Stdio;
use std::time::Duration;

use crate::measure::Bench;
use crate::support::{BOOTWRIGHT, Lab, tools, wait_until};

fn size(lab: &Lab, name: &str, path: &str, bench: &Bench) {
    let megabytes = |script: String| lab.sh(&script).parse::<f64>().unwrap() / 1e6;
    let level = if bench.smoke { 0 } else { 9 };
    let (plain, packed) = (megabytes(format!("wc -c <{path}")), megabytes(format!("xz -{level} <{path} | wc -c")));
    println!("  {name:44} {plain:10.1} MB {packed:6.1} MB as xz");
}

/// The CPU time of all a process's threads.
fn cpu(pid: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    Duration::from_nanos(stats.map(|stat| stat.split(' ').next().unwrap().parse::<u64>().unwrap()).sum())
}

pub fn bench(bench: &Bench) {
    let lab = Lab::new();
    println!("\nThe binary");
    size(&lab, "bootwright", BOOTWRIGHT, bench);
    size(&lab, "Ignition", tools().join("bin/ignition-apply").to_str().unwrap(), bench);

    lab.write("in/file", "x");
    lab.write_plan("steps: {loop: {uses: files, every: 1h, watch: [in], with: {files: [{path: out, from: in/file}]}}}");
    let mut run =
        lab.run_command("plan.yaml").arg("--watch").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the first round ends", || lab.bootwright(&["status", "--state-dir", "state"]).code == Some(0));
    std::thread::sleep(Duration::from_millis(500));
    let (before, idle) = (cpu(run.id()), Duration::from_secs(if bench.smoke { 1 } else { 5 }));
    std::thread::sleep(idle);
    let (used, memory) = (cpu(run.id()).saturating_sub(before), lab.sh(&format!("ps -o rss= {}", run.id())));
    println!(
        "\nrun --watch, idle for {idle:?}\n  CPU {used:?}, memory {:.1} MB",
        memory.parse::<f64>().unwrap() * 1.024e-3
    );
    run.kill().and_then(|()| run.wait()).unwrap();
}
