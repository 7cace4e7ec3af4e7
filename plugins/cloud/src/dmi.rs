//! What the firmware says of the machine: how a cloud is told without a request.

use bootwright_sdk::prelude::*;

pub const DIRECTORY: &str = "/sys/class/dmi/id";

/// Empty if there is no such value, or if only root may read it.
pub fn value(name: &str) -> String {
    kernel_file(&format!("{DIRECTORY}/{name}"))
}

/// As [`value`], for a file elsewhere in /sys or /proc.
pub fn kernel_file(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).trim().into()
}
