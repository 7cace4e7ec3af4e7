//! Tests through a real outside component.

use std::path::{Path, PathBuf};

use super::{Lab, Run, repository};

/// The outside plugin in `tests/plugins/probe`, which does what a case tells it to.
pub fn probe() -> &'static Path {
    static BUILT: std::sync::LazyLock<PathBuf> = std::sync::LazyLock::new(|| build_test_plugin("probe"));
    &BUILT
}

/// The plugin in `tests/compat/plugin`, which is built against WIT 0.1.0.
pub fn get_compat_plugin() -> &'static Path {
    static BUILT: std::sync::LazyLock<PathBuf> = std::sync::LazyLock::new(|| build_test_plugin("compat-plugin"));
    &BUILT
}

/// Builds a test plugin, and returns the path of its module.
pub fn build_test_plugin(package: &str) -> PathBuf {
    let target_dir = Path::new(env!("BOOTWRIGHT_PLUGIN_TARGET_DIR"));
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--package", package, "--profile=plugin", "--target=wasm32-unknown-unknown"]);
    Run::of(cargo.arg("--target-dir").arg(target_dir).current_dir(repository())).ok();
    target_dir.join(format!("wasm32-unknown-unknown/plugin/{}.wasm", package.replace('-', "_")))
}

impl Lab {
    /// Puts the probe beside the plan as `probe.wasm`, and its compiled code in the cache: a debug
    /// build of the compiler would take seconds in every case.
    pub fn add_probe(&self) {
        static COMPILED: std::sync::LazyLock<Vec<(String, Vec<u8>)>> = std::sync::LazyLock::new(|| {
            let lab = Lab::new();
            lab.run(&format!("steps: {{probe: {{uses: {}}}}}", probe().display())).ok();
            let entries = std::fs::read_dir(lab.path("state/v1/cache")).unwrap().flatten();
            entries
                .map(|entry| (entry.file_name().into_string().unwrap(), std::fs::read(entry.path()).unwrap()))
                .collect()
        });
        if !self.exists("probe.wasm") {
            std::fs::copy(probe(), self.path("probe.wasm")).unwrap();
            COMPILED.iter().for_each(|(name, code)| self.write(&format!("state/v1/cache/{name}"), code));
            self.sh("chmod -R go-w state");
        }
    }

    /// Has the probe make each try, a YAML list, under an `allow` block. A result must start with
    /// what is expected, or hold it if that starts with `*`.
    #[track_caller]
    pub fn tries(&self, allow: &str, tries: &[(&str, &str)]) -> Run {
        self.add_probe();
        let list: Vec<&str> = tries.iter().map(|(words, _)| *words).collect();
        let plan = format!(
            "steps:\n  probe:\n    uses: probe.wasm\n    allow: {allow}\n    with: {{tries: [{}]}}",
            list.join(", ")
        );
        let run = self.run(&plan).ok();
        for ((words, expected), result) in tries.iter().zip(run.output("probe", "results").as_array().unwrap()) {
            let (expected, result) = (self.fill(expected), result.as_str().unwrap());
            let fits = expected.strip_prefix('*').map_or(result.starts_with(&expected), |part| result.contains(part));
            assert!(fits, "{words}\n  expected: {expected}\n  actual:   {result}");
        }
        run
    }
}
