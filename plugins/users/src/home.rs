//! Home directories: creating a missing one, and checking an existing one as sshd does.

use std::ops::Range;

use bootwright_sdk::prelude::*;

use crate::accounts::{Account, Accounts, read_lossy};
use crate::config::User;

pub const SSHD_CONFIG: &str = "/etc/ssh/sshd_config";
pub const SSHD_CONFIG_DIRECTORY: &str = "/etc/ssh/sshd_config.d";
/// The home of accounts that have none. Several accounts share it, so it must never exist.
pub const NONEXISTENT: &str = "/nonexistent";
/// `useradd`'s default range for accounts that are not system accounts.
const REGULAR_UIDS: Range<u32> = 1000..60_001;

pub fn needs_home(user: &User, accounts: &Accounts) -> bool {
    let is_regular = accounts.get_user(&user.name).is_none_or(|account| REGULAR_UIDS.contains(&account.uid));
    let is_required = user.has_keys() || !user.system && (user.home.is_some() || is_regular);
    is_required && &*user.resolve_home(accounts) != NONEXISTENT
}

/// Creates the home directory if it is missing. `useradd` creates it with mode 0 and sets the owner afterwards, so
/// for an `is_pending` account that mode marks an incomplete directory.
pub fn ensure_home(name: &str, home: &Path, is_pending: bool) -> Result<()> {
    let metadata = match fs::stat(home) {
        // The step's `allow` block does not cover the directory.
        Err(error) if error.kind == ErrorKind::Denied => return Ok(()),
        result => result?,
    };
    if metadata.is_none_or(|metadata| is_pending && metadata.mode == 0) {
        fs::make_directory(home, Attributes::mode(0o700).owned_by(Some(name)))?;
    }
    Ok(())
}

/// Fails if sshd's `StrictModes` check would ignore the account's keys. The directory may be shared on purpose, so its
/// owner and mode are not changed.
pub fn check_strict_modes(name: &str, account: &Account, accounts: &Accounts) -> Result<()> {
    let home = &account.home;
    let Ok(Some(metadata)) = fs::stat(home) else { return Ok(()) };
    // Debian's sshd permits write access for a group that contains only the user.
    let has_private_group = accounts
        .groups
        .get(name)
        .is_some_and(|group| group.gid == Some(metadata.gid) && group.members.iter().all(|member| member == name));
    let (cause, remedy, is_fatal) = if metadata.uid != 0 && metadata.uid != account.uid {
        (format!("is owned by uid {}", metadata.uid), format!("chown {name} {home}"), true)
    } else if metadata.mode & 0o022 != 0 {
        let is_fatal = metadata.mode & 0o002 != 0 || !has_private_group;
        (format!("has mode {:04o}", metadata.mode), format!("chmod go-w {home}"), is_fatal)
    } else {
        return Ok(());
    };
    if is_strict_modes_disabled() {
        return Ok(());
    }
    let verb = if is_fatal { "ignores" } else { "may ignore" };
    let message = format!("sshd {verb} the keys of {name} because {home} {cause} (StrictModes). Run `{remedy}`");
    if is_fatal {
        return Err(Error::failed(message));
    }
    step::warn(message);
    Ok(())
}

/// The first value applies, and distributions include the drop-in directory at the top of the main file.
fn is_strict_modes_disabled() -> bool {
    let drop_ins = fs::list(SSHD_CONFIG_DIRECTORY).unwrap_or_default().into_iter();
    let drop_ins = drop_ins.filter(|entry| entry.name.ends_with(".conf"));
    for path in drop_ins.map(|entry| format!("{SSHD_CONFIG_DIRECTORY}/{}", entry.name)).chain([SSHD_CONFIG.into()]) {
        for line in read_lossy(&path).unwrap_or_default().to_ascii_lowercase().lines() {
            if let Some(value) = line.trim_start().strip_prefix("strictmodes") {
                return value.trim_start_matches([' ', '\t', '=', '"']).starts_with("no");
            }
        }
    }
    false
}
