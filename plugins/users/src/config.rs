//! The step's configuration.

use std::collections::HashMap;

use bootwright_sdk::prelude::*;

use crate::accounts::{Accounts, Name};

/// Creates accounts and groups, and authorizes SSH keys. A key that the step added is removed once the step no longer
/// declares it. Users, group memberships and other keys are never removed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The accounts. Entries with the same name are merged.
    users: Vec<User>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct User {
    pub name: Name,
    /// A system account: a low id, no home directory unless it has keys, and no login shell unless `shell` is given.
    #[serde(default)]
    pub system: bool,
    /// Created if it is missing. Changing it moves no files.
    pub home: Option<Path>,
    pub shell: Option<Path>,
    /// Groups to join. Missing ones are made.
    #[serde(default)]
    pub groups: Vec<Name>,
    /// Lines for `.ssh/authorized_keys`. Each replaces the lines that have the same key with other options.
    #[serde(default)]
    pub ssh_keys: Vec<String>,
}

impl Config {
    /// One entry for each name. Lists are concatenated, and the last `home` and `shell` apply.
    pub fn merge_users(&self) -> Vec<User> {
        let mut users: Vec<User> = Vec::new();
        let mut indexes = HashMap::<&str, usize>::new();
        for entry in &self.users {
            let index = *indexes.entry(&entry.name).or_insert(users.len());
            let Some(user) = users.get_mut(index) else {
                users.push(entry.clone());
                continue;
            };
            user.home = entry.home.clone().or(user.home.take());
            user.shell = entry.shell.clone().or(user.shell.take());
            user.groups.extend_from_slice(&entry.groups);
            user.ssh_keys.extend_from_slice(&entry.ssh_keys);
        }
        users
    }
}

impl User {
    /// The declared home directory, else the account's, else `useradd`'s default.
    pub fn resolve_home(&self, accounts: &Accounts) -> Path {
        match (&self.home, accounts.get_user(&self.name)) {
            (Some(home), _) => home.clone(),
            (None, Some(account)) => account.home.clone(),
            (None, None) => accounts.home_base.join(&self.name),
        }
    }

    pub fn has_keys(&self) -> bool {
        !self.ssh_keys.is_empty()
    }
}
