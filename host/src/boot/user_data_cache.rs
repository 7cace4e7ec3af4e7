//! The copy of the user-data's plan, which `boot` runs when the fetch fails.
//!
//! An image made from a running machine includes the copy, so it is bound to the machine that fetched it.

use std::fs;
use std::path::{Path, PathBuf};

use super::PLAN_FILE;
use super::bundle::Bundle;
use crate::error::{IoContext, Result};
use crate::machine::real;

const SYSTEM_UUID: &str = "/sys/class/dmi/id/product_uuid";
/// Holds the system UUID of the machine that stored the copy.
const UUID_FILE: &str = "system-uuid";

/// `None` if there is no copy, or if another machine stored it. Without both UUIDs, the copy is this machine's.
pub fn find_plan(directory: &Path) -> Option<PathBuf> {
    if let (Ok(stored_uuid), Ok(current_uuid)) = (fs::read(directory.join(UUID_FILE)), fs::read(SYSTEM_UUID))
        && !stored_uuid.eq_ignore_ascii_case(&current_uuid)
    {
        return None;
    }
    Some(directory.join(PLAN_FILE)).filter(|plan| plan.exists())
}

pub fn store_plan(directory: &Path, bundle: &Bundle) -> Result<()> {
    bundle.store(directory)?;
    let Ok(uuid) = fs::read(SYSTEM_UUID) else { return Ok(()) };
    let path = directory.join(UUID_FILE);
    real::replace_file(&path, &uuid, 0o600).map(drop).cannot(format_args!("write {}", path.display()))
}
