//! Creates and updates accounts with `useradd`, `usermod` and `groupadd`.

use bootwright_sdk::prelude::*;

use crate::accounts::{Accounts, DEFAULT_HOME_BASE, Group, PasswordLock};
use crate::config::User;

pub const TOOLS: [&str; 3] = ["useradd", "usermod", "groupadd"];
/// Matches no password and, unlike `!`, does not lock the account.
const DISABLED_PASSWORD: &str = "*";

/// Adds the groups that it creates to `accounts`.
pub fn ensure_account(user: &User, accounts: &mut Accounts, lock: Option<PasswordLock>) -> Result<()> {
    let name: &str = &user.name;
    for group in user.groups.iter().map(|group| &**group) {
        if !accounts.groups.contains_key(group) {
            run_tool(&["groupadd", group], format!("made group {group}"))?;
            accounts.groups.insert(group.into(), Group::default());
        }
    }
    let missing_groups = user.groups.iter().map(|group| &**group).filter(|group| !accounts.is_member(name, group));
    let missing_groups = missing_groups.collect::<Vec<_>>().join(",");
    if accounts.get_user(name).is_some() {
        return update_account(user, accounts, &missing_groups, lock);
    }
    create_account(user, accounts, &missing_groups)?;
    accounts.groups.entry(name.into()).or_default();
    Ok(())
}

fn create_account(user: &User, accounts: &Accounts, groups: &str) -> Result<()> {
    let name: &str = &user.name;
    let home = user.resolve_home(accounts);
    let mut argv = vec!["useradd"];
    if user.home.is_some() || &*accounts.home_base != DEFAULT_HOME_BASE {
        argv.extend(["--home", &home]);
    }
    if let Some(shell) = &user.shell {
        argv.extend(["--shell", shell]);
    }
    if !groups.is_empty() {
        argv.extend(["--groups", groups]);
    }
    argv.extend(if user.system { &["--system", "--no-create-home"][..] } else { &["--create-home"] });
    if user.system && user.shell.is_none() {
        argv.extend(["--shell", "/sbin/nologin"]);
    }
    if !user.system || user.has_keys() {
        argv.extend(["--password", DISABLED_PASSWORD]);
    }
    argv.extend(if accounts.groups.contains_key(name) { vec!["--gid", name] } else { vec!["--user-group"] });
    argv.push(name);
    run_tool(&argv, format!("made user {name}"))
}

fn update_account(user: &User, accounts: &Accounts, missing_groups: &str, lock: Option<PasswordLock>) -> Result<()> {
    let name: &str = &user.name;
    let Some(account) = accounts.get_user(name) else { return Ok(()) };
    let mut options: Vec<&str> = Vec::new();
    if let Some(home) = user.home.as_ref().filter(|home| **home != account.home) {
        options.extend(["--home", home]);
    }
    if let Some(shell) = user.shell.as_deref().filter(|shell| *shell != account.shell) {
        options.extend(["--shell", shell]);
    }
    if !missing_groups.is_empty() {
        options.extend(["--append", "--groups", missing_groups]);
    }
    match lock.filter(|_| user.has_keys()) {
        Some(PasswordLock::NeverSet) => options.extend(["--password", DISABLED_PASSWORD]),
        Some(PasswordLock::Explicit) => step::warn(format!(
            "user {name} is locked in /etc/shadow, so sshd rejects its keys unless `UsePAM` is yes. To unlock it, run \
             `usermod --unlock {name}`"
        )),
        None => {}
    }
    if options.is_empty() {
        return Ok(());
    }
    run_tool(&[&["usermod"], &*options, &[name]].concat(), format!("updated user {name}"))
}

/// Completes an account whose `useradd` failed or was interrupted.
pub fn finish_account(name: &str, accounts: &mut Accounts) -> Result<()> {
    let Some(gid) = accounts.get_user(name).map(|account| account.gid) else { return Ok(()) };
    let has_gid = |group: &Group| group.gid == Some(gid);
    if !accounts.groups.get(name).is_some_and(has_gid) && !accounts.groups.values().any(has_gid) {
        run_tool(&["groupadd", "--gid", &gid.to_string(), name], format!("made group {name}"))?;
        accounts.groups.insert(name.into(), Group { gid: Some(gid), ..Group::default() });
    }
    // This is the default, and setting it adds a missing line to /etc/shadow.
    run_tool(&["usermod", "--inactive", "-1", name], format!("finished making user {name}"))
}

fn run_tool(argv: &[&str], report: String) -> Result<()> {
    let command = Command::new(argv);
    wait::until(argv[0], || {
        command.run().map_err(|error| {
            match error.message.contains("cannot lock") && !error.message.contains("denied") {
                // A package's script is changing accounts.
                true => Error::transient(error.message),
                false => error,
            }
        })
    })?;
    step::changed(report);
    Ok(())
}
