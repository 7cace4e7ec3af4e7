//! Selects the metadata SSH keys that apply to the instance.

use bootwright_cloud::Metadata;
use bootwright_sdk::prelude::*;
use bootwright_ssh_keys::{split_user, summarize_line};

use crate::{Attributes, PROJECT_ATTRIBUTES, attributes};

const OS_LOGIN: &str = "enable-oslogin";
const LEGACY_KEYS: &str = "sshKeys";

/// Returns `USER:KEY` lines, the instance's first.
pub fn fetch_ssh_keys(metadata: &Metadata, instance: &Attributes) -> Result<Vec<String>> {
    let project = attributes(metadata, PROJECT_ATTRIBUTES)?;
    if parse_flag(instance, OS_LOGIN).or_else(|| parse_flag(&project, OS_LOGIN)) == Some(true) {
        step::info("OS Login is enabled, so metadata SSH keys are ignored");
        return Ok(Vec::new());
    }
    let mut keys = list_keys(instance);
    if parse_flag(instance, "block-project-ssh-keys") != Some(true) && !instance.contains_key(LEGACY_KEYS) {
        keys.extend(list_keys(&project));
    }
    Ok(keys)
}

/// `None` if the attribute is absent or not a boolean.
fn parse_flag(attributes: &Attributes, name: &str) -> Option<bool> {
    match attributes.get(name)?.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}

fn list_keys(attributes: &Attributes) -> Vec<String> {
    let mut keys = Vec::new();
    let values = ["ssh-keys", LEGACY_KEYS].into_iter().filter_map(|name| attributes.get(name));
    for line in values.flat_map(|value| value.trim_start_matches('\u{feff}').split(['\r', '\n'])).map(str::trim) {
        if split_user(line).0.is_some() {
            keys.push(line.into());
        } else if !line.is_empty() && !line.starts_with('#') {
            step::warn(format!("skipped invalid SSH key `{}`: expected `USER:TYPE KEY`", summarize_line(line)));
        }
    }
    keys
}
