//! What every step has without a grant: its log, clocks, randomness and private store.

use crate::Duration;
use crate::bindings::bootwright::step::step as host;
use crate::bindings::wasi::clocks::{monotonic_clock, wall_clock};
use crate::bindings::wasi::random::random;

pub use host::{current, is_dry_run, mark_secret, mark_secret_whole, recall, remember, take_turn, unique_name};

/// Shown with `--verbose`.
pub fn debug(text: impl AsRef<str>) {
    host::log(host::Level::Debug, text.as_ref());
}

pub fn info(text: impl AsRef<str>) {
    host::log(host::Level::Info, text.as_ref());
}

pub fn warn(text: impl AsRef<str>) {
    host::log(host::Level::Warning, text.as_ref());
}

/// Says what the step is doing now. A time-out quotes the latest.
pub fn progress(text: impl AsRef<str>) {
    host::progress(text.as_ref());
}

/// Reports what a program or a request changed. The host itself reports files, services and disks.
pub fn changed(text: impl AsRef<str>) {
    host::changed(text.as_ref());
}

pub fn pause(duration: Duration) {
    host::pause(duration.as_millis());
}

/// Seconds since 1970.
pub fn unix_time() -> u64 {
    wall_clock::now().seconds
}

/// Bytes fit for keys.
pub fn random_bytes(count: usize) -> Vec<u8> {
    random::get_random_bytes(count as u64)
}

/// Measures time from its making.
#[derive(Clone, Copy)]
pub struct Stopwatch(u64);

impl Stopwatch {
    pub fn start() -> Self {
        Self(monotonic_clock::now())
    }

    pub fn elapsed(self) -> Duration {
        Duration(std::time::Duration::from_nanos(monotonic_clock::now().saturating_sub(self.0)))
    }
}
