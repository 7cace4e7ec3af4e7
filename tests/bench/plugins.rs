//! What an outside plugin costs a run, with no cache and with one.

use crate::measure::{Bench, Sample};
use crate::support::plugins::PYTHON;
use crate::support::{BOOTWRIGHT, Lab, Need, probe};

pub const NEEDS: &[Need] = &[PYTHON];

pub fn bench(bench: &Bench) {
    let lab = Lab::under("/var/tmp");
    lab.build_python_example();
    lab.write("probe.wasm", std::fs::read(probe()).unwrap());
    let run = |step: &str, cached: bool| {
        lab.write_plan(&format!("steps: {{one: {{{step}, allow: {{read: [/etc/os-release], write: [out]}}}}}}"));
        lab.sh(if cached { "rm -f out" } else { "rm -rf out state; sync" });
        let sample = Sample::with_memory(lab.command(BOOTWRIGHT).args(["run", "plan.yaml", "--state-dir", "state"]));
        assert_eq!(lab.read("out"), "hello");
        sample
    };
    let rust = "uses: ./probe.wasm, with: {tries: [[write, $DIR/out, hello]]}";
    let python = "uses: python-step/motd.wasm, with: {path: out, template: hello}";
    bench.compare(
        "A run of one step that writes a file",
        11,
        &[
            ("floor: a built-in", &|| run("uses: files, with: {files: [{path: out, content: hello}]}", false)),
            ("Rust, with no cache", &|| run(rust, false)),
            ("Rust, later", &|| run(rust, true)),
            ("Python, with no cache", &|| run(python, false)),
            ("Python, later", &|| run(python, true)),
        ],
    );
}
