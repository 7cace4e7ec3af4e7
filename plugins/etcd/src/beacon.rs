//! How a member with no data says so to the others. Silence cannot say it: a machine that is off may hold
//! the only copy of a cluster. So it runs an etcd that serves no client, on scratch data, whose name at the
//! peer URL is the message.

use bootwright_sdk::fs::FileKind;
use bootwright_sdk::prelude::*;

use crate::member::Member;
use crate::remote::Roster;

const PREFIX: &str = "waiting.";

pub struct Beacon {
    /// `waiting.TOKEN.FOUNDER`. By the token a run knows its own.
    pub name: String,
}

impl Beacon {
    /// `founder` is the member that it permits to found a cluster. The token is new for each run, and with it
    /// the scratch data, which a power cut may have left unusable.
    pub fn new(founder: Option<&str>) -> Self {
        let token = hex::encode(step::random_bytes(8));
        Self { name: format!("{PREFIX}{token}.{}", founder.unwrap_or_default()) }
    }

    pub fn shown_by(roster: &Roster) -> Option<Self> {
        match &roster.names[..] {
            [name] if name.starts_with(PREFIX) => Some(Self { name: name.clone() }),
            _ => None,
        }
    }

    pub fn permits(&self, founder: &str) -> bool {
        self.name.splitn(3, '.').nth(2) == Some(founder)
    }

    pub fn permits_no_founder(&self) -> bool {
        self.permits("")
    }

    /// A log keeps the name that it began with, so each name has its own.
    pub fn data_dir(&self, member: &Member) -> Path {
        scratch(member).join(&self.name)
    }
}

fn scratch(member: &Member) -> Path {
    member.data_dir.join("waiting")
}

/// Deletes what beacons left, but for the data of one that is `running`.
pub fn clear(member: &Member, running: Option<&Beacon>) -> Result<()> {
    let directory = scratch(member);
    let entries = fs::optional(fs::list(&directory))?;
    let Some(entries) = entries.filter(|entries| entries.iter().all(|entry| entry.name.starts_with(PREFIX))) else {
        return Ok(());
    };
    let Some(running) = running else { return remove_tree(&directory) };
    let mut former = entries.iter().filter(|entry| entry.name != running.name);
    former.try_for_each(|entry| remove_tree(&directory.join(&entry.name)))
}

fn remove_tree(directory: &Path) -> Result<()> {
    for entry in fs::list(directory)? {
        match entry.kind {
            FileKind::Directory => remove_tree(&directory.join(&entry.name))?,
            _ => drop(fs::remove(&directory.join(&entry.name))?),
        }
    }
    fs::remove(directory).map(drop)
}
