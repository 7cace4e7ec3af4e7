//! The step's grants, which depend on the existing accounts and home directories.

use std::collections::HashMap;

use bootwright_sdk::prelude::*;

use crate::accounts::{self, Accounts};
use crate::config::Config;
use crate::{home, keys, load_pending_names, tools};

pub fn compute_grants(config: &Config) -> Result<Grants> {
    let users = config.merge_users();
    // Before any file is read, so that an invalid key rejects the plan before the run starts.
    for user in &users {
        keys::parse_keys(user)?;
    }
    let mut grants = Grants::default().unconfined().read(accounts::PASSWD).read(accounts::GROUP);
    for tool in tools::TOOLS {
        grants = grants.run([tool, "**"]);
    }
    let (accounts, pending_names) = (Accounts::peek()?, load_pending_names()?);
    let mut optional = Grants::default().read(accounts::USERADD_DEFAULTS);
    let mut key_owners = HashMap::new();
    let mut can_stat = true;
    for user in &users {
        let name: &str = &user.name;
        let home = user.resolve_home(&accounts);
        if user.has_keys() {
            if &*home == home::NONEXISTENT {
                return Err(Error::invalid(format!("user {name} has ssh-keys, but its home is {home}; set `home`")));
            }
            if let Some(other) = key_owners.insert(home.to_string(), name) {
                return Err(Error::invalid(format!(
                    "users {other} and {name} both have ssh-keys in {home}; give each its own `home`"
                )));
            }
            grants = grants.write(home.join(".ssh"));
        }
        if !home::needs_home(user, &accounts) {
            continue;
        }
        // After a denial the host calls again, with the directories readable.
        let metadata = can_stat.then(|| fs::stat(&home));
        can_stat &= !matches!(&metadata, Some(Err(error)) if error.kind == ErrorKind::Denied);
        // Write access to an existing home would let a link at `.ssh` lead to any directory in it.
        if pending_names.contains(name) || matches!(metadata, Some(Ok(None))) {
            optional = optional.write(home);
        } else {
            optional = optional.read(home);
        }
    }
    if !key_owners.is_empty() {
        optional = optional.read(accounts::SHADOW).read(home::SSHD_CONFIG).read(home::SSHD_CONFIG_DIRECTORY);
    }
    Ok(add_allowed_paths(grants, optional))
}

/// Adds the `optional` paths that the step's `allow` block covers, or all of them if it has none.
fn add_allowed_paths(mut grants: Grants, mut optional: Grants) -> Grants {
    if let Some(allow) = step::current().allow {
        let is_covered = |path: &str, trees: &[String]| trees.iter().any(|tree| is_within(path, tree));
        optional.read.extend_from_slice(&optional.write);
        optional.read.retain(|path| is_covered(path, &allow.read) || is_covered(path, &allow.write));
        optional.write.retain(|path| is_covered(path, &allow.write));
    }
    grants.read.extend(optional.read);
    grants.write.extend(optional.write);
    grants
}

fn is_within(path: &str, tree: &str) -> bool {
    path.strip_prefix(tree.trim_end_matches('/')).is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('/'))
}
