//! Applies sysctls in plan order, verifies them, and stores them for later boots.

use bootwright_sdk::kernel;
use bootwright_sdk::prelude::*;
use indexmap::IndexMap;

use crate::names::Sysctl;
use crate::overrides::Overrides;
use crate::{own_file, store};

pub type Settings = IndexMap<Sysctl, String>;

/// The step's second file, for the settings that another can reset. It sorts after every step's first file.
pub fn format_late_file_path() -> String {
    format!("/etc/sysctl.d/zzz-bootwright-{}.conf", step::unique_name())
}

pub fn apply_settings(settings: &Settings) -> Result<()> {
    let overrides = Overrides::find(settings)?;
    let mut has_changed = false;
    for (name, value) in settings {
        has_changed |= kernel::set(&name.path(), value.trim())?;
    }
    if has_changed && settings.len() > 1 && !step::is_dry_run() {
        verify_settings(settings)?;
    }
    let lines = settings.iter().map(|(name, value)| format!("{name} = {}\n", value.trim()));
    store(&own_file("sysctl.d"), lines.collect())?;
    let resettable_settings = settings.iter().filter(|(name, _)| name.is_resettable());
    let late_lines = resettable_settings.map(|(name, value)| format!("{name} = {}\n", format_late_value(name, value)));
    let late_lines: String = late_lines.collect();
    // Without such settings the file is not granted, and the host removes it.
    if !late_lines.is_empty() {
        match store(&format_late_file_path(), late_lines) {
            // The step's `allow` block lacks the file.
            Err(error) if error.kind == ErrorKind::Denied => step::debug(error.message),
            result => drop(result?),
        }
    }
    overrides.store()
}

/// Sets every readable value again. Only a setting that is known to be resettable may have changed.
fn verify_settings(settings: &Settings) -> Result<()> {
    for (name, value) in settings {
        let is_write_only = fs::stat(&name.path())?.is_some_and(|metadata| metadata.mode & 0o444 == 0);
        if !is_write_only && kernel::set(&name.path(), value.trim())? && !name.is_resettable() {
            return Err(Error::failed(format!(
                "sysctl {name} did not keep the value {value:?}: another setting resets it. Remove one of the two"
            )));
        }
    }
    Ok(())
}

/// systemd-sysctl applies a repeated assignment at the position of the first one, unless the values are spelled
/// differently. So a resettable setting is repeated in hexadecimal.
pub fn format_late_value(name: &Sysctl, value: &str) -> String {
    match value.trim().parse::<u32>() {
        Ok(number) if name.is_resettable() => format!("{number:#x}"),
        _ => value.trim().into(),
    }
}
