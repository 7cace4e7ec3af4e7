//! Creates missing parent directories. Those inside a user's home, and the home itself, belong to that user.

use std::io;

use super::Access;
use super::resolve::{Follow, Place, locate};
use super::write::Wanted;
use crate::machine::Owner;
use crate::paths;

const MIN_LOGIN_UID: u32 = 1000;
const NOBODY_UID: u32 = 65534;

struct Home {
    /// With no link in it.
    path: String,
    owner: Owner,
}

/// A system account's home is often a shared directory, such as `/usr/sbin` or `/run/sshd`.
fn is_login_account(uid: u32) -> bool {
    uid >= MIN_LOGIN_UID && uid != NOBODY_UID
}

impl Access {
    /// Creates the missing parents of `place`, for an entry that is to belong to `owner`. Afterwards `place.directory`
    /// is the direct parent.
    pub(super) fn make_parents(&self, place: &mut Place, owner: Option<Owner>) -> io::Result<()> {
        if place.missing.is_empty() {
            return Ok(());
        }
        let home = self.find_enclosing_home(place, owner)?;
        let mut path = paths::ancestors(&place.path).nth(place.missing.len() + 1).unwrap_or("/").to_owned();
        for name in std::mem::take(&mut place.missing) {
            path = paths::join(&path, &name);
            let attributes = match &home {
                Some(home) if paths::within(&path, &home.path) => {
                    let is_login_home = path == home.path && is_login_account(home.owner.uid);
                    Wanted { mode: is_login_home.then_some(0o700), owner: Some(home.owner) }
                }
                _ => Wanted::default(),
            };
            if self.add_directory(&place.directory, &name, attributes)? {
                place.directory.sync()?;
            }
            place.directory = place.directory.enter(&name)?;
        }
        Ok(())
    }

    fn find_enclosing_home(&self, place: &Place, owner: Option<Owner>) -> io::Result<Option<Home>> {
        if self.machine().facts.user.uid != 0 || owner.is_some_and(|owner| owner.uid == 0) {
            return Ok(None);
        }
        let existing_parent_uid = place.directory.stat(".")?.owner.uid;
        for account in self.list_accounts().map_err(|error| io::Error::other(error.message))? {
            let uid = account.owner.uid;
            let Some(home) = account.home.filter(|home| home.starts_with('/') && uid != 0) else { continue };
            let is_owner = owner.is_some_and(|owner| owner.uid == uid);
            let may_be_missing = place.missing.iter().any(|name| paths::components(&home).next_back() == Some(name));
            // Resolving the home of every account would be slow.
            if !is_owner && uid != existing_parent_uid && !may_be_missing {
                continue;
            }
            let Ok(home) = locate(self.machine(), &home, Follow::All) else { continue };
            if home.path == "/" || !paths::within(paths::split(&place.path).0, &home.path) {
                continue;
            }
            let is_exclusive = match home.stat()? {
                Some(stat) => stat.owner.uid == uid || is_owner && is_login_account(uid),
                None => is_owner || is_login_account(uid),
            };
            if is_exclusive {
                return Ok(Some(Home { path: home.path, owner: account.owner }));
            }
        }
        Ok(None)
    }
}
