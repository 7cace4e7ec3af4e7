//! What `bootwright test` costs for one case, both of its runs included, with no cache.

use crate::measure::{Bench, Sample};
use crate::support::{BOOTWRIGHT, Lab, repository};

pub fn bench(bench: &Bench) {
    let test = |case: &str| {
        let lab = Lab::new();
        Sample::with_memory(lab.command(BOOTWRIGHT).args(["test", "--state-dir=state"]).arg(repository().join(case)))
    };
    bench.compare(
        "One test case",
        21,
        &[
            ("the control-plane example", &|| test("examples/control-plane/cases/first-boot.test.yaml")),
            ("ten minutes of retries", &|| test("plugins/download/cases/ten-minute-outage.test.yaml")),
            ("floor: a case of one `files` step", &|| test("plugins/files/cases/writes.test.yaml")),
        ],
    );
}
