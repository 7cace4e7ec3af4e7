//! What a data directory holds, and whether this member may start on it. The facts come from etcd's own
//! files, so they are known for data that this step never saw.

use std::collections::BTreeMap;

use bootwright_cluster::Endpoint;
use bootwright_sdk::fs::FileKind;
use bootwright_sdk::prelude::*;

use crate::history::History;
use crate::member::Member;
use crate::version::Version;
use crate::wal::{self, Identity, RECOVERY_ADVICE};
use crate::{bolt, peer_update, release};

#[derive(Deserialize)]
pub struct Record {
    /// Empty for a member that joined under etcd 3.5 before 3.5.20.
    #[serde(default)]
    pub name: String,
    #[serde(default, rename = "peerURLs")]
    pub peer_urls: Vec<String>,
}

pub struct Data {
    /// `None` for a member that has not started yet.
    pub identity: Option<Identity>,
    /// The cluster version.
    pub version: Option<Version>,
    members: BTreeMap<String, Record>,
}

impl Data {
    pub fn read(directory: &Path) -> Result<Self> {
        let mut data = Self { identity: wal::identity(directory)?, version: None, members: BTreeMap::new() };
        let database = directory.join("member/snap/db");
        if fs::stat(&database)?.is_some_and(|file| file.size > 0) {
            let subject = format!("{database} is left alone");
            let [cluster, members] = bolt::buckets(&database, ["cluster", "members"]).context(&subject)?;
            let version = cluster.get(&b"clusterVersion"[..]);
            data.version = version.and_then(|text| Version::parse(&String::from_utf8_lossy(text)));
            for (id, record) in members {
                let record = serde_json::from_slice(&record).context(&subject)?;
                data.members.insert(String::from_utf8_lossy_owned(id), record);
            }
        }
        Ok(data)
    }

    /// A cluster's version is the first thing that its first leader commits.
    pub fn has_had_a_leader(&self) -> bool {
        self.version.is_some()
    }

    pub fn has_peers(&self) -> bool {
        self.members.len() > 1
    }

    pub fn knows(&self, peer_url: &Endpoint) -> bool {
        self.members.values().any(|record| peer_url.is_among(&record.peer_urls))
    }

    pub fn count_members(&self) -> usize {
        self.members.len()
    }

    pub fn get_own_record(&self) -> Option<&Record> {
        self.members.get(&self.identity.as_ref()?.member)
    }

    pub fn check_version(&self, member: &Member, binary: Version) -> Result<()> {
        refuse_data(member, self.version.and_then(|version| release::objection(version, binary, &member.flags)))
    }

    /// Fails unless this is the data of `member`, or there is none and `member` may start without any. Returns what
    /// the cluster has instead of the peer URL of `member`, which only a member with no peers tolerates.
    pub fn check_identity(&self, member: &Member, history: &History) -> Result<Option<String>> {
        let Some(identity) = &self.identity else {
            return refuse_data(member, self.explain_missing_data(member, history)).map(|()| None);
        };
        refuse_data(member, explain_other_cluster(identity, member, history))?;
        let Some(record) = self.get_own_record() else { return Ok(None) };
        let id = &identity.member;
        let last = history.member.as_ref().filter(|last| last.id == *id);
        let name = last.filter(|_| record.name.is_empty()).map_or(&record.name, |last| &last.name);
        if !name.is_empty() && *name != member.name {
            let cause = format!(
                "it holds the data of another member, `{name}` ({id}), not of `{}`. \
                 Attach the right disk, or if this is that member, set `name: {name}` and `data-dir: {}`",
                member.name, member.data_dir
            );
            refuse_data(member, Some(cause))?;
        }
        if member.peer_url.is_among(&record.peer_urls)
            || last.is_some_and(|last| last.peer_url.as_ref() == Some(&member.peer_url))
            || peer_update::is_registered(&member.data_dir, id, &member.peer_url)?
        {
            return Ok(None);
        }
        let (registered, peer_url) = (record.peer_urls.join(", "), &member.peer_url);
        let mismatch = format!("its cluster knows member {id} at {registered}, not at {peer_url}");
        if self.has_peers() || member.peers.exist() {
            let cause = format!(
                "{mismatch}. Attach the right disk, or if the member has moved, run \
                 `etcdctl member update {id} --peer-urls {peer_url}` while it still runs at the old URL. If it cannot \
                 run there and the other members have a quorum, move the data away so that it rejoins"
            );
            refuse_data(member, Some(cause))?;
        }
        Ok(Some(mismatch))
    }

    fn explain_missing_data(&self, member: &Member, history: &History) -> Option<String> {
        if self.version.is_some() {
            return Some(format!("it holds a database but no log. {RECOVERY_ADVICE}"));
        }
        if member.peers.exist() {
            return None;
        }
        if let Some(id) = member.pinned_cluster() {
            return Some(format!(
                "it holds no data, but `cluster-id` asks for cluster {id}. Check `data-dir`, or restore a snapshot"
            ));
        }
        if history.member_count > 1 {
            return Some(
                "it holds no data, but this member had peers, and would start a second cluster. \
                 Name them in `cluster` or `join`, or if they are all lost, restore a snapshot"
                    .into(),
            );
        }
        let cluster = history.get_protected_cluster(member)?;
        Some(format!(
            "it holds no data, but this step has run cluster {cluster}. Check `name` and `data-dir`, and for a disk \
             which is not mounted. If the data is lost, restore a snapshot; an etcd that is still running can save \
             one. To start a new, empty cluster, set `replace-cluster: \"{cluster}\"`"
        ))
    }
}

fn explain_other_cluster(identity: &Identity, member: &Member, history: &History) -> Option<String> {
    let cluster = &identity.cluster;
    let expected = member.pinned_cluster().or(history.cluster.clone()).filter(|expected| expected != cluster)?;
    Some(format!(
        "it holds the data of another cluster, {cluster}, where this member belongs to {expected}. \
         Attach the right disk, or if this is the data you want, such as a restored snapshot, \
         set `cluster-id: \"{cluster}\"`"
    ))
}

fn refuse_data(member: &Member, cause: Option<String>) -> Result<()> {
    cause.map_or(Ok(()), |cause| Err(Error::failed(format!("{} is left alone: {cause}", member.data_dir))))
}

/// Gives existing data to the user, whose id may differ on the machine that a disk has moved to.
pub fn hand_over(path: &Path, user: &str) -> Result<()> {
    // A running etcd deletes files as it goes.
    let own = |path: &Path| fs::optional(fs::set_attributes(path, Attributes::default().owned_by(Some(user))));
    own(path)?;
    for entry in fs::optional(fs::list(path))?.unwrap_or_default() {
        match entry.kind {
            FileKind::Directory if entry.name != "lost+found" => hand_over(&path.join(&entry.name), user)?,
            FileKind::File => drop(own(&path.join(&entry.name))?),
            _ => {}
        }
    }
    Ok(())
}
