//! What the cases and the benchmarks share.

pub mod api_server;
mod boot;
mod case;
pub mod clouds;
pub mod cluster;
pub mod installing;
mod lab;
mod loop_device;
mod namespaces;
pub mod packages;
pub mod packing;
pub mod plugins;
mod probe;
pub mod registry;
mod run;
mod server;
pub mod ssh;
mod switch;
pub mod tracer;
mod user_data;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

pub use self::boot::BOOTABLE;
pub use self::case::{Case, Need};
pub use self::lab::{Lab, NOBODY};
pub use self::loop_device::LoopDevice;
pub use self::probe::{build_test_plugin, get_compat_plugin, probe};
pub use self::run::Run;
pub use self::server::{Reply, Request, Server};
pub use self::switch::Switch;
pub use crate::BOOTWRIGHT;

/// Lists a module's cases, in groups by what they need: `cases! { []: one, two; [Need::Root]: three; }`.
macro_rules! cases {
    ($([$($need:expr),*]: $($case:ident),+ $(,)?;)*) => {
        pub fn cases() -> Vec<crate::support::Case> {
            let mut cases = Vec::new();
            $(
                let needs = [$($need),*];
                $(cases.push(crate::support::Case::new(module_path!(), stringify!($case), &needs, $case));)+
            )*
            cases
        }
    };
}

/// Cases compare the modes of the files that they make.
pub fn set_usual_umask() {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
}

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// What `./dev setup` installs: `bin/etcd`, `bin/kubectl` and so on.
pub fn tools() -> PathBuf {
    let tools = repository().join(".tools");
    tools.canonicalize().unwrap_or(tools)
}

/// Reference material that is no part of the project: the original scripts, and real addons.
pub fn shared() -> PathBuf {
    std::env::var_os("BOOTWRIGHT_SHARED").map_or_else(|| repository().join("../shared"), Into::into)
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Polls for up to a minute.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
