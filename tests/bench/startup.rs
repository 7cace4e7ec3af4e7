//! What a plan of one step costs, with no state and no cache.

use crate::measure::{Bench, Sample};
use crate::support::{BOOTWRIGHT, Lab};

pub fn bench(bench: &Bench) {
    let one_step = |parent: &str, arguments: &[&str], writes: bool| {
        let lab = Lab::under(parent);
        lab.write_plan("steps: {one: {uses: files, with: {files: [{path: out, content: hello}]}}}");
        let sample = Sample::with_memory(lab.command(BOOTWRIGHT).args(arguments));
        assert_eq!(lab.exists("out"), writes);
        sample
    };
    let run = ["run", "plan.yaml", "--state-dir", "state"];
    bench.compare(
        "A plan of one step",
        41,
        &[
            ("run, on tmpfs", &|| one_step("/dev/shm", &run, true)),
            ("run, on disk", &|| one_step("/var/tmp", &run, true)),
            ("check", &|| one_step("/dev/shm", &["check", "plan.yaml"], false)),
            ("try", &|| one_step("/var/tmp", &["try", "plan.yaml"], false)),
            ("floor: --version", &|| one_step("/dev/shm", &["--version"], false)),
        ],
    );
}
