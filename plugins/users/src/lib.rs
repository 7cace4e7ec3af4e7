//! The `users` step.

mod accounts;
mod config;
mod grants;
mod home;
mod keys;
mod tools;

use std::collections::{HashMap, HashSet};

use accounts::Accounts;
use bootwright_sdk::prelude::*;
use config::{Config, User};
use grants::compute_grants;
use keys::Declarations;

/// The key of the names of the accounts that are being made. `useradd` writes four files in turn, and then the home.
const MAKING: &str = "making";

/// The accounts that a failed or interrupted run may have created partially.
fn load_pending_names() -> Result<HashSet<String>> {
    let names = step::recall(MAKING)?.unwrap_or_default();
    Ok(String::from_utf8_lossy_owned(names).split_whitespace().map(Into::into).collect())
}

fn save_pending_names(names: &[&str]) -> Result<()> {
    step::remember(MAKING, (!names.is_empty()).then_some(names.join(" ").as_bytes()))
}

fn run(config: Config) -> Result<Outcome> {
    // The account tools look before they lock, so two at once can undo each other's work.
    step::take_turn("accounts");
    let users = config.merge_users();
    let (mut accounts, pending_names) = (Accounts::read()?, load_pending_names()?);
    let mut incomplete_names: Vec<&str> = users.iter().map(|user| &*user.name).collect();
    incomplete_names.retain(|name| pending_names.contains(*name) || accounts.get_user(name).is_none());
    let has_pending_record = !incomplete_names.is_empty() || !pending_names.is_empty();
    if !incomplete_names.is_empty() {
        save_pending_names(&incomplete_names)?;
    }

    // An error for one user must not keep the others from logging in.
    let mut errors = HashMap::<&str, Error>::new();
    let locks = if users.iter().any(User::has_keys) { accounts::read_password_locks() } else { HashMap::new() };
    for user in &users {
        let name: &str = &user.name;
        let result = if pending_names.contains(name) { tools::finish_account(name, &mut accounts) } else { Ok(()) };
        if let Err(error) = result.and_then(|()| tools::ensure_account(user, &mut accounts, locks.get(name).copied())) {
            errors.insert(name, error);
        }
    }
    let (accounts, mut declarations) = (Accounts::read()?, Declarations::load()?);
    for user in &users {
        let name: &str = &user.name;
        if !errors.contains_key(name)
            && let Err(error) = ensure_files(user, &accounts, pending_names.contains(name), &mut declarations)
        {
            errors.insert(name, error);
        }
    }

    if has_pending_record {
        // A useradd that fails, as on a full disk, may leave an account with no home.
        incomplete_names.retain(|name| errors.contains_key(name) && accounts.get_user(name).is_some());
        save_pending_names(&incomplete_names)?;
    }
    let mut errors = users.iter().filter_map(|user| errors.remove(&*user.name));
    let Some(mut first_error) = errors.next() else { return declarations.save().and_then(done) };
    errors.for_each(|error| first_error.message += &format!("\n{}", error.message));
    Err(first_error)
}

fn ensure_files(user: &User, accounts: &Accounts, is_pending: bool, declarations: &mut Declarations) -> Result<()> {
    let name: &str = &user.name;
    let home = user.resolve_home(accounts);
    let account = accounts.get_user(name);
    if account.is_some() && home::needs_home(user, accounts) {
        home::ensure_home(name, &home, is_pending)?;
    }
    if !user.has_keys() {
        return Ok(());
    }
    // Checked first, as a dry run cannot inspect a directory that it would change. The keys are updated either way.
    let check = account.map_or(Ok(()), |account| home::check_strict_modes(name, account, accounts));
    keys::ensure_keys(user, account, &home.join(".ssh"), declarations).and(check)
}

plugin!("users", compute_grants, run);
