//! Users and groups by name, from the machine's own files: a static binary has no name service.

use super::Access;
use crate::error::{Error, Result};
use crate::machine::{Identity, Owner};

pub(super) struct Account {
    pub owner: Owner,
    name: Option<String>,
    pub home: Option<String>,
}

impl Access {
    /// The fields of each line.
    fn table(&self, path: &str) -> Result<Vec<Vec<String>>> {
        let bytes = self.machine().read_file(path)?.unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let rows = text.lines().map(|line| line.split(':').map(String::from).collect::<Vec<_>>());
        Ok(rows.filter(|fields| fields.len() >= 4).collect())
    }

    /// `USER` or `USER:GROUP`. Without a group it is the user's own.
    pub(super) fn account(&self, text: &str) -> Result<Account> {
        let (user, group) = text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group)));
        let unknown = |kind, name: &str| {
            Error::failed(format!("there is no {kind} {name:?}. Make it in a `users` step, and list that in `needs`"))
        };
        let entry = self.table("/etc/passwd")?.into_iter().find(|fields| fields[0] == user || fields[2] == user);
        let uid = id(entry.as_ref().map_or(user, |fields| &fields[2])).ok_or_else(|| unknown("user", user))?;
        let gid = match group {
            None => entry.as_ref().and_then(|fields| id(&fields[3])).unwrap_or(uid),
            Some(group) => {
                let entry = self.table("/etc/group")?.into_iter().find(|fields| fields[0] == group);
                id(entry.as_ref().map_or(group, |fields| &fields[2])).ok_or_else(|| unknown("group", group))?
            }
        };
        let field = |index: usize| entry.as_ref().and_then(|fields| fields.get(index).cloned());
        Ok(Account { owner: Owner { uid, gid }, name: field(0), home: field(5) })
    }

    /// Returns the accounts that have a home directory.
    pub(super) fn list_accounts(&self) -> Result<Vec<Account>> {
        let parse_account = |fields: Vec<String>| {
            let owner = Owner { uid: id(&fields[2])?, gid: id(&fields[3])? };
            Some(Account { owner, home: Some(fields.get(5)?.clone()), name: fields.into_iter().next() })
        };
        Ok(self.table("/etc/passwd")?.into_iter().filter_map(parse_account).collect())
    }

    pub(super) fn identity(&self, account: &Account) -> Result<Identity> {
        let is_member = |fields: &Vec<String>| fields[3].split(',').any(|name| Some(name) == account.name.as_deref());
        let groups = self.table("/etc/group")?.into_iter().filter(is_member).filter_map(|fields| id(&fields[2]));
        Ok(Identity { uid: account.owner.uid, gid: account.owner.gid, groups: groups.collect() })
    }
}

/// To the kernel, the largest id means "leave it as it is".
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}
