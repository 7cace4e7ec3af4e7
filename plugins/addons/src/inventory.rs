//! The record of what was applied. It is a ConfigMap, so that another master can take over, and it
//! is the only ground on which anything is pruned: labels and annotations get copied.

use std::collections::{BTreeMap, BTreeSet};

use bootwright_sdk::http::Request;
use bootwright_sdk::prelude::*;
use serde_json::{Value, json};

use crate::api::{self, Api, Reply};
use crate::digest::Digest;
use crate::identity::Id;
use crate::live::{Live, MANAGER, Partial};

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const NAME: &str = "bootwright-addons";
const SUBJECT: &str = "the inventory, ConfigMap kube-system/bootwright-addons";
const KEY: &str = "inventory.json";
const VERSION: u32 = 1;
/// In the step's own store, which belongs to one plan.
const HISTORY_KEY: &str = "locations";
/// How often one save yields to other writers before the pass starts over.
const MAX_CONFLICTS: usize = 10;

/// Proof that a manifest was applied to one incarnation of an object.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// Of the UID, which salts `state`: without it, reading the inventory is no help in guessing a Secret.
    pub uid: Digest,
    pub state: Digest,
}

impl Receipt {
    pub fn new(manifest: Digest, live: &Live) -> Self {
        // A server that tracks no field ownership leaves only the version to go by.
        let fields = live.our_fields.map_or_else(|| live.resource_version.clone(), String::from);
        Self { uid: Digest::of(&[&live.uid]), state: Digest::of(&[&live.uid, &manifest.to_string(), &fields]) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub file: String,
    /// `None` from just before the first apply until its result is recorded.
    pub receipt: Option<Receipt>,
}

impl Entry {
    /// Whether this is the very object that we applied, and not another of the same name.
    pub fn covers(&self, live: &Live) -> bool {
        match self.receipt {
            Some(receipt) => receipt.uid == Digest::of(&[&live.uid]),
            None => live.our_fields.is_some() && !live.is_restored,
        }
    }
}

pub type Entries = BTreeMap<Id, Entry>;

/// Whose objects they are. Several steps and plans may share a cluster, and none prunes another's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub step: String,
    pub path: String,
    pub namespace: String,
}

impl Owner {
    pub fn hash_location(&self) -> Digest {
        Digest::of(&[&self.path, &self.namespace])
    }

    fn has_place_of(&self, other: &Self) -> bool {
        self.path == other.path && self.namespace == other.namespace
    }
}

/// apiVersion, kind, namespace, name: without keys, because a ConfigMap holds only 1 MiB.
type Row = (String, String, String, String, Option<Receipt>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Set {
    pub owner: Owner,
    files: BTreeMap<String, Vec<Row>>,
}

impl Set {
    pub fn new(owner: Owner, entries: &Entries) -> Self {
        let mut files = BTreeMap::<_, Vec<Row>>::new();
        for (id, entry) in entries {
            let Id { api_version, kind, namespace, name } = id.clone();
            files.entry(entry.file.clone()).or_default().push((api_version, kind, namespace, name, entry.receipt));
        }
        Self { owner, files }
    }

    pub fn entries(&self) -> Entries {
        let entry = |file: &String, (api_version, kind, namespace, name, receipt): Row| {
            (Id { api_version, kind, namespace, name }, Entry { file: file.clone(), receipt })
        };
        self.files.iter().flat_map(|(file, rows)| rows.iter().map(move |row| entry(file, row.clone()))).collect()
    }

    /// With each file where it is now that the directory is at `path`.
    fn entries_under(&self, path: &str) -> Entries {
        let mut entries = self.entries();
        for entry in entries.values_mut() {
            if let Some(rest) = entry.file.strip_prefix(&self.owner.path) {
                entry.file = format!("{path}{rest}");
            }
        }
        entries
    }
}

#[derive(Deserialize)]
struct Stored {
    version: u32,
    sets: Vec<Set>,
}

#[derive(Default)]
pub struct Inventory {
    pub sets: Vec<Set>,
    /// `None` until the ConfigMap exists.
    resource_version: Option<String>,
    /// A save has taken in other owners' writes, which the pass did not plan with.
    has_merged: bool,
}

/// See [`Inventory::save_history`].
pub fn load_history() -> Result<Vec<Digest>> {
    Ok(step::recall(HISTORY_KEY)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
}

/// An owner's place in the inventory.
pub struct Seat {
    owner: Owner,
    /// What its set was stored under, which differs once the directory has moved.
    former: Option<Owner>,
}

impl Seat {
    fn holds(&self, set: &Set) -> bool {
        set.owner.has_place_of(&self.owner) || self.former.as_ref() == Some(&set.owner)
    }
}

/// The inventory from one owner's side.
pub struct Claim {
    pub seat: Seat,
    pub entries: Entries,
    /// What other owners have applied.
    pub others: BTreeSet<Id>,
    /// Other paths that a step of this name has applied from.
    pub left_behind: Vec<Owner>,
}

impl Inventory {
    pub fn request(api: &Api) -> Request {
        api.get(&format!("{CONFIG_MAPS}/{NAME}"))
    }

    pub fn from_reply(reply: Reply) -> Result<Self> {
        let Some(map) = api::found::<Value>(reply).context(SUBJECT)? else { return Ok(Self::default()) };
        let stored = serde_json::from_str::<Stored>(map["data"][KEY].as_str().unwrap_or_default());
        let Some(stored) = stored.ok().filter(|stored| stored.version == VERSION) else {
            return Err(Error::failed(format!(
                "{SUBJECT}, is damaged or from a newer bootwright: upgrade, or delete it to start a new one, \
                 which forgets what is left to prune"
            )));
        };
        let resource_version = map["metadata"]["resourceVersion"].as_str().map(Into::into);
        Ok(Self { sets: stored.sets, resource_version, has_merged: false })
    }

    /// Whether nobody has written it since the pass read it, but for the pass itself.
    pub fn is_current(&self, api: &Api) -> Result<bool> {
        Ok(!self.has_merged
            && Self::from_reply(api.send(Self::request(api)))?.resource_version == self.resource_version)
    }

    /// A set is ours if it has our path and namespace. Failing that, the directory has moved if we declare at least half
    /// of a set that this step stored, which `history` lists. A step with no history may be another plan's, so it takes
    /// a set of its name only if it declares all of it.
    pub fn claim(&self, owner: Owner, declared: &BTreeSet<Id>, history: &[Digest]) -> Claim {
        let same_place = |set: &Set| set.owner.has_place_of(&owner);
        let has_moved = |set: &Set| {
            let is_half_declared = |ids: &[Id]| ids.iter().filter(|id| declared.contains(id)).count() * 2 >= ids.len();
            let all: Vec<Id> = set.entries().into_keys().collect();
            if history.is_empty() {
                return set.owner.step == owner.step && all.iter().all(|id| declared.contains(id));
            }
            // Unrelated directories often declare the same namespace or definition.
            let own: Vec<Id> = all.iter().filter(|id| !id.is_namespace() && !id.is_definition()).cloned().collect();
            history.contains(&set.owner.hash_location()) && is_half_declared(&all) && is_half_declared(&own)
        };
        let index = self.sets.iter().position(same_place).or_else(|| self.sets.iter().position(has_moved));
        let index = index.unwrap_or(self.sets.len());
        let others = || self.sets.iter().enumerate().filter(|(at, _)| *at != index).map(|(_, set)| set);
        Claim {
            entries: self.sets.get(index).map(|set| set.entries_under(&owner.path)).unwrap_or_default(),
            others: others().flat_map(|set| set.entries().into_keys()).collect(),
            left_behind: others().filter(|set| set.owner.step == owner.step).map(|set| set.owner.clone()).collect(),
            seat: Seat { owner, former: self.sets.get(index).map(|set| set.owner.clone()) },
        }
    }

    /// Updates the step's history after a pass: the locations that it has stored sets under, ending with the current one.
    pub fn save_history(&self, history: &[Digest], seat: &Seat) -> Result<()> {
        let other_locations = self.sets.iter().filter(|set| !seat.holds(set)).map(|set| set.owner.hash_location());
        let mut updated: Vec<Digest> = other_locations.filter(|location| history.contains(location)).collect();
        updated.push(seat.owner.hash_location());
        if updated == history {
            return Ok(());
        }
        step::remember(HISTORY_KEY, Some(&serde_json::to_vec(&updated).context(HISTORY_KEY)?))
    }

    /// Stores an owner's entries, unless they are stored already. Gives the server's refusal, which must not keep
    /// the addons from being applied. An error means that the pass must start over.
    pub fn save(&mut self, api: &Api, seat: &Seat, entries: &Entries) -> Result<Option<Error>> {
        if step::is_dry_run() {
            return Ok(None);
        }
        let set = Some(Set::new(seat.owner.clone(), entries)).filter(|set| !set.files.is_empty());
        if self.sets_of(seat).eq(&set) {
            return Ok(None);
        }
        for _ in 0..MAX_CONFLICTS {
            let sets: Vec<Set> = self.sets.iter().filter(|other| !seat.holds(other)).chain(&set).cloned().collect();
            match api.send(self.replacement(api, &sets)) {
                Err(refusal) if refusal.status == 409 => {}
                reply => {
                    let written = reply.map_err(Error::from).and_then(|response| response.json::<Partial>());
                    let version = written.map(|written| written.metadata.resource_version);
                    let stored = version.map(|version| (self.sets, self.resource_version) = (sets, Some(version)));
                    return Ok(stored.context(format_args!("cannot write {SUBJECT}")).err());
                }
            }
            // Starting over would lose the receipts, and among busy neighbours a long pass would never end.
            let fresh = Self::from_reply(api.send(Self::request(api)))?;
            if !fresh.sets_of(seat).eq(self.sets_of(seat)) {
                break;
            }
            *self = Self { has_merged: true, ..fresh };
        }
        Err(Error::transient("another step or master wrote the inventory during the pass"))
    }

    fn sets_of(&self, seat: &Seat) -> impl Iterator<Item = &Set> {
        self.sets.iter().filter(|set| seat.holds(set))
    }

    fn replacement(&self, api: &Api, sets: &[Set]) -> Request {
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": NAME, "resourceVersion": self.resource_version},
            "data": {KEY: json!({"version": VERSION, "sets": sets}).to_string()},
        });
        let (method, path) = match self.resource_version {
            Some(_) => ("PUT", format!("{CONFIG_MAPS}/{NAME}?fieldManager={MANAGER}")),
            None => ("POST", format!("{CONFIG_MAPS}?fieldManager={MANAGER}")),
        };
        api.write(method, &path, "application/json", map.to_string())
    }
}
