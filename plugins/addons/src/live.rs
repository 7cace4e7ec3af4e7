//! What the cluster holds now. Only metadata is read: the server's record of who owns which
//! field shows whether anyone has touched ours.

use std::collections::BTreeMap;

use bootwright_sdk::prelude::*;
use serde_json::Value;

use crate::adopt;
use crate::api::{self, Api};
use crate::digest::Digest;
use crate::discovery::Discovery;
use crate::identity::{Id, escape, member_path};

/// Our name as a field manager.
pub const MANAGER: &str = "bootwright";
/// From this many objects in one collection, one list is cheaper than a request for each.
const LIST_FROM: usize = 3;
const PAGE: usize = 500;
/// A collection with more pages, or with a larger one, is mostly other people's: ours are then read one by one.
const MOST_PAGES: usize = 40;
const MOST_PAGE_BYTES: usize = 16 << 20;
/// The server's timeout for a request, and so the most that an apply can predate the object that it creates.
const MAX_CREATION_DELAY: Duration = Duration::seconds(60);

#[derive(Deserialize)]
pub struct Partial {
    pub metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    name: String,
    pub uid: String,
    pub resource_version: String,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
    pub managed_fields: Vec<Value>,
}

/// Whether this entry of `managedFields` is our apply.
pub fn is_our_apply(entry: &Value) -> bool {
    entry["manager"] == MANAGER && entry["operation"] == "Apply" && entry["subresource"].is_null()
}

/// An object as it is in the cluster.
#[derive(Clone, Debug, Default)]
pub struct Live {
    pub uid: String,
    pub resource_version: String,
    pub terminating: bool,
    /// Of the fields that our last apply still owns. Whoever edits or removes one takes it from us.
    pub our_fields: Option<Digest>,
    /// The record of our apply is older than the object, so it was copied from another one, as by a restore.
    pub is_restored: bool,
    /// As [`adopt::has_former_apply`].
    pub has_former_apply: bool,
    /// As [`adopt::has_shared_fields`].
    pub has_shared_fields: bool,
}

impl From<Metadata> for Live {
    fn from(mut metadata: Metadata) -> Self {
        let our_fields = metadata.managed_fields.iter_mut().find(|entry| is_our_apply(entry)).map(|entry| {
            entry.sort_all_objects();
            Digest::of(&[entry.to_string()])
        });
        Self {
            our_fields,
            terminating: metadata.deletion_timestamp.is_some(),
            is_restored: get_creation_delay(&metadata).is_some_and(|delay| delay > MAX_CREATION_DELAY),
            has_former_apply: adopt::has_former_apply(&metadata),
            has_shared_fields: adopt::has_shared_fields(&metadata),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
        }
    }
}

/// How long after our last apply the object was created, if it was.
fn get_creation_delay(metadata: &Metadata) -> Option<Duration> {
    let applied = metadata.managed_fields.iter().find(|entry| is_our_apply(entry))?["time"].as_str()?;
    let created = humantime::parse_rfc3339(metadata.creation_timestamp.as_ref()?).ok()?;
    created.duration_since(humantime::parse_rfc3339(applied).ok()?).ok().map(Duration)
}

/// What was read. An object with no entry does not exist, or its kind is not served. A `NotFound` error means that
/// the server does not serve what discovery said it does.
#[derive(Default)]
pub struct Snapshot(pub BTreeMap<Id, Result<Live>>);

#[derive(Deserialize)]
struct Page {
    metadata: PageMetadata,
    items: Option<Vec<Partial>>,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(default, rename = "continue")]
    next: String,
}

/// The objects that are sought in one collection, by name.
type Sought<'a> = BTreeMap<&'a str, &'a Id>;

impl Snapshot {
    pub fn read<'a>(api: &Api, discovery: &Discovery, ids: impl Iterator<Item = &'a Id>) -> Self {
        let mut snapshot = Self::default();
        let mut collections = BTreeMap::<String, Sought>::new();
        for id in ids {
            match discovery.collection(id) {
                Ok(Some(collection)) => drop(collections.entry(collection).or_default().insert(&id.name, id)),
                Ok(None) => {}
                Err(error) => snapshot.fail([id], &error),
            }
        }
        let (many, mut few): (Vec<_>, Vec<_>) = collections.iter().partition(|(_, sought)| sought.len() >= LIST_FROM);
        few.extend(snapshot.list(api, many));
        snapshot.get_each(api, few);
        snapshot
    }

    pub fn get(&self, id: &Id) -> Result<Option<&Live>> {
        self.0.get(id).map(|read| read.as_ref().map_err(Clone::clone)).transpose()
    }

    fn fail<'a>(&mut self, ids: impl IntoIterator<Item = &'a Id>, error: &Error) {
        self.0.extend(ids.into_iter().map(|id| (id.clone(), Err(error.clone()))));
    }

    /// Returns the collections that could not be listed to the end, as when only `get` is permitted.
    fn list<'a, 'b>(
        &mut self,
        api: &Api,
        collections: Vec<(&'a String, &'a Sought<'b>)>,
    ) -> Vec<(&'a String, &'a Sought<'b>)> {
        let mut unlisted = Vec::new();
        let mut open: Vec<_> = collections.into_iter().map(|collection| (collection, String::new())).collect();
        for _ in 0..MOST_PAGES {
            if open.is_empty() {
                break;
            }
            let page = |path, next: &str| api.list_metadata(&format!("{path}?limit={PAGE}&continue={}", escape(next)));
            let requests: Vec<_> = open.iter().map(|((path, _), next)| page(path, next)).collect();
            for ((collection, _), reply) in std::mem::take(&mut open).into_iter().zip(api.send_all(&requests)) {
                let response = reply.ok().filter(|response| response.body.len() <= MOST_PAGE_BYTES);
                let Some(page) = response.and_then(|response| response.json::<Page>().ok()) else {
                    unlisted.push(collection);
                    continue;
                };
                for Partial { metadata } in page.items.unwrap_or_default() {
                    if let Some(id) = collection.1.get(metadata.name.as_str()) {
                        self.0.insert((*id).clone(), Ok(metadata.into()));
                    }
                }
                if !page.metadata.next.is_empty() {
                    open.push((collection, page.metadata.next));
                }
            }
        }
        unlisted.extend(open.into_iter().map(|(collection, _)| collection));
        unlisted
    }

    fn get_each(&mut self, api: &Api, collections: Vec<(&String, &Sought)>) {
        let members = collections.into_iter().flat_map(|(path, sought)| sought.values().map(move |id| (path, *id)));
        let (ids, requests): (Vec<_>, Vec<_>) =
            members.map(|(path, id)| (id, api.get_metadata(&member_path(path, id)))).unzip();
        for (id, reply) in ids.into_iter().zip(api.send_all(&requests)) {
            let found = match reply {
                Err(refusal) if refusal.is_unserved() => Err(refusal.error),
                reply => api::found::<Partial>(reply),
            };
            match found {
                Ok(Some(found)) => drop(self.0.insert(id.clone(), Ok(found.metadata.into()))),
                Ok(None) => drop(self.0.remove(id)),
                Err(error) => self.fail([id], &error),
            }
        }
    }
}
