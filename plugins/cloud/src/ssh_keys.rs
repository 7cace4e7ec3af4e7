//! The SSH key outputs: validated, without duplicates, and grouped by user.

use std::collections::{BTreeMap, HashSet};

use bootwright_sdk::prelude::*;
use bootwright_ssh_keys::{AuthorizedKey, normalize_keys, split_user, summarize_line};

#[derive(Default)]
pub struct SshKeys {
    pub all: Vec<String>,
    pub by_user: BTreeMap<String, Vec<String>>,
    pub default_user: Vec<String>,
}

/// Skips expired keys, and logs a warning for each invalid one.
pub fn collect_ssh_keys(items: &[String], is_default_user: fn(&str) -> bool) -> SshKeys {
    let mut keys = SshKeys::default();
    for item in items {
        let (user, text) = split_user(item);
        for line in normalize_keys(text) {
            if !check_key(&line, user) {
                continue;
            }
            if let Some(user) = user {
                keys.by_user.entry(user.into()).or_default().push(line.clone());
            }
            if user.is_none_or(is_default_user) {
                keys.default_user.push(line.clone());
            }
            keys.all.push(line);
        }
    }
    keys.by_user.values_mut().chain([&mut keys.all, &mut keys.default_user]).for_each(remove_duplicates);
    keys
}

/// Returns whether the line belongs in the outputs.
fn check_key(line: &str, user: Option<&str>) -> bool {
    let describe_key = || {
        let owner = user.map(|user| format!(" of user {user}")).unwrap_or_default();
        format!("SSH key `{}`{owner}", summarize_line(line))
    };
    match AuthorizedKey::parse(line) {
        Err(cause) => step::warn(format!("skipped invalid {}: {cause}", describe_key())),
        Ok(key) if matches!(key.parse_expiry(), Ok(Some(expiry)) if expiry <= step::unix_time()) => {
            step::debug(format!("skipped expired {}", describe_key()));
        }
        Ok(key) => {
            if key.is_placeholder() {
                step::warn(format!("{} is a placeholder, which sshd ignores", describe_key()));
            }
            return true;
        }
    }
    false
}

/// Keeps the first of the lines that have the same options, key material and expiry.
fn remove_duplicates(lines: &mut Vec<String>) {
    let mut identities = HashSet::new();
    lines.retain(|line| {
        AuthorizedKey::split(line).is_some_and(|key| {
            let expiry = key.parse_expiry().ok().flatten().unwrap_or_default();
            identities.insert(format!("{} {} {expiry}", key.options, key.data))
        })
    });
}
