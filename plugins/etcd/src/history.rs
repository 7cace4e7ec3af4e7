//! What the step stores about the member that it last ran.

use bootwright_cluster::Endpoint;
use bootwright_sdk::prelude::*;

use crate::member::Member;
use crate::version::Version;
use crate::wal::Identity;

const CLUSTER: &str = "cluster";
const MEMBER: &str = "member";
const SIZE: &str = "size";
const BINARY: &str = "binary";
const LEARNER: &str = "learner";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct LastMember {
    pub id: String,
    pub name: String,
    pub service: String,
    pub data_dir: Path,
    /// Set if its cluster had registered it at this URL.
    pub peer_url: Option<Endpoint>,
}

#[derive(Default)]
pub struct History {
    /// The id of the cluster, once a member has been healthy.
    pub cluster: Option<String>,
    /// Version 0.1.0 did not store this.
    pub member: Option<LastMember>,
    /// Of the cluster; 0 if unknown.
    pub member_count: usize,
    pub binary: Option<Version>,
}

impl History {
    pub fn load() -> Result<Self> {
        Ok(Self {
            cluster: load_text(CLUSTER)?,
            member: load_text(MEMBER)?.and_then(|text| serde_json::from_str(&text).ok()),
            member_count: load_text(SIZE)?.and_then(|text| text.parse().ok()).unwrap_or_default(),
            binary: load_text(BINARY)?.and_then(|text| Version::parse(&text)),
        })
    }

    /// The cluster that the step has run, unless the plan permits an empty one instead of it.
    pub fn get_protected_cluster(&self, member: &Member) -> Option<&str> {
        self.cluster.as_deref().filter(|cluster| !member.may_replace(cluster))
    }

    /// Records a healthy member. `member_count` is 0 if unknown.
    pub fn save(
        &self,
        member: &Member,
        identity: &Identity,
        is_peer_url_registered: bool,
        member_count: usize,
        binary: Version,
    ) -> Result<()> {
        save_text(CLUSTER, &identity.cluster)?;
        let last_member = LastMember {
            id: identity.member.clone(),
            name: member.name.clone(),
            service: member.service(),
            data_dir: member.data_dir.clone(),
            peer_url: is_peer_url_registered.then(|| member.peer_url.clone()),
        };
        save_text(MEMBER, &serde_json::to_string(&last_member).context("the member's record")?)?;
        // Only upgrades from 3.5 and later depend on it, and each write costs a sync.
        if binary.series() >= (3, 5) || self.binary.is_some() {
            save_text(BINARY, &binary.to_string())?;
        }
        if member_count == 0 { Ok(()) } else { save_text(SIZE, &member_count.to_string()) }
    }
}

pub fn load_text(key: &str) -> Result<Option<String>> {
    Ok(step::recall(key)?.map(String::from_utf8_lossy_owned))
}

fn save_text(key: &str, text: &str) -> Result<()> {
    if load_text(key)?.as_deref() == Some(text) { Ok(()) } else { step::remember(key, Some(text.as_bytes())) }
}

/// Before a member with no data starts in the `next` cluster, or in a new one: a later run must not refuse the data
/// that it is about to write as another cluster's.
pub fn forget_cluster(next: Option<&str>) -> Result<()> {
    let Some(last) = load_text(CLUSTER)?.filter(|last| Some(&**last) != next) else { return Ok(()) };
    let now = next.map_or("this is a new, empty cluster".into(), |next| format!("it joins cluster {next}"));
    step::warn(format!("the member has no data of cluster {last}, so {now}"));
    step::remember(CLUSTER, None)
}

/// Whether a run started the member as a learner, and did not see it promoted. Its database cannot tell, because
/// etcd 3.5 before 3.5.20 does not store promotions there.
pub fn is_promotion_pending() -> Result<bool> {
    Ok(step::recall(LEARNER)?.is_some())
}

pub fn set_promotion_pending(is_pending: bool) -> Result<()> {
    if is_pending { save_text(LEARNER, "true") } else { step::remember(LEARNER, None) }
}
