//! Builds outside plugins as their authors would.

use std::path::PathBuf;

use super::{BOOTWRIGHT, Lab, Need, Run, repository, tools};

pub const PYTHON: Need = Need::Tool("python/requirements.txt");

/// Has cargo reuse what it has built for the built-ins.
pub const CARGO_ENV: [(&str, &str); 2] =
    [("CARGO_TARGET_DIR", env!("BOOTWRIGHT_PLUGIN_TARGET_DIR")), ("CARGO_NET_OFFLINE", "true")];

pub fn example(name: &str) -> PathBuf {
    repository().join("examples").join(name)
}

impl Lab {
    pub fn copy_example(&self, name: &str) {
        Run::of(self.command("cp").arg("-r").arg(example(name)).arg(".")).ok();
    }

    /// Copies an example into the lab, with its Rust plugin built.
    pub fn build_example(&self, name: &str) {
        self.copy_example(name);
        let mut build = std::process::Command::new(BOOTWRIGHT);
        build
            .args(["plugin", "build"])
            .arg(example(name))
            .arg("--output")
            .arg(self.path(&format!("{name}/{name}.wasm")));
        Run::of(build.args(["--", "--locked"]).envs(CARGO_ENV)).ok();
    }

    pub fn build_python_example(&self) {
        self.copy_example("python-step");
        let mut build = self.command(tools().join("python/bin/componentize-py"));
        build.current_dir(self.path("python-step")).arg("--wit-path").arg(repository().join("wit"));
        Run::of(build.args(["--world", "plugin", "componentize", "motd", "--output", "motd.wasm"])).ok();
    }
}

/// The same plugin under another digest: a custom section of this many bytes is added.
pub fn padded(wasm: &[u8], length: usize) -> Vec<u8> {
    let size = [0, 7, 14, 21].map(|shift| (length >> shift) as u8 & 0x7f | if shift < 21 { 0x80 } else { 0 });
    [wasm, &[0], &size, &vec![0; length]].concat()
}
