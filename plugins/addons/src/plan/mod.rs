//! Decides what to create, apply and prune. Nothing here has an effect.

mod announce;
#[cfg(test)]
mod histories;
mod prune;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use bootwright_sdk::{Error, ErrorKind};

use crate::config::Mode;
use crate::discovery::Discovery;
use crate::identity::{Id, Resource, member_path, split_api_version};
use crate::inventory::{Entries, Entry, Receipt};
use crate::live::{Live, Snapshot};
use crate::manifest::{Label, Manifests, Object};

pub use announce::announce;
pub use prune::{Deletion, Pruning};

/// Why an object or a file was not applied.
#[derive(Clone, Debug)]
pub struct Failure {
    /// `None` if the fault is not one object's.
    pub id: Option<Id>,
    pub error: Error,
}

impl Failure {
    pub fn new(origin: &str, id: &Id, cause: Error) -> Self {
        Self { id: Some(id.clone()), error: Error::new(cause.kind, format!("{origin}: {id}: {}", cause.message)) }
    }
}

/// An object that is ours to create or to reconcile.
pub struct Wanted<'a> {
    /// With the namespace that it will have.
    pub id: Id,
    pub object: &'a Object,
    pub reconcile: bool,
    pub collection: String,
    /// The CustomResourceDefinition among the manifests that defines its kind.
    pub definition: Option<&'a Id>,
    /// Whether the server serves its kind and version already.
    pub served: bool,
}

impl Wanted<'_> {
    pub fn path(&self) -> String {
        member_path(&self.collection, &self.id)
    }

    /// Notes that it was applied to `live`, or with `None` that it is about to be.
    pub fn record(&self, live: Option<&Live>, entries: &mut Entries) {
        let receipt = live.map(|live| Receipt::new(self.object.digest, live));
        // An insert alone would keep the old key, and with it the old version.
        entries.remove(&self.id);
        entries.insert(self.id.clone(), Entry { file: self.object.file.clone(), receipt });
    }

    pub fn failure(&self, cause: Error) -> Failure {
        Failure::new(&self.object.origin(), &self.id, cause)
    }
}

/// What the manifests ask for.
#[derive(Default)]
pub struct Desired<'a> {
    pub wanted: BTreeMap<Id, Wanted<'a>>,
    /// Every object in the files, whatever its mode. None of these is ever pruned.
    pub declared: BTreeSet<Id>,
    /// Those of `declared` that are not ours to reconcile.
    pub released: BTreeSet<Id>,
    pub ignored: usize,
    pub failures: Vec<Failure>,
    pub notices: Vec<String>,
}

impl<'a> Desired<'a> {
    pub fn new(manifests: &'a Manifests, discovery: &Discovery, namespace: &str, default_mode: Mode) -> Self {
        let unreadable = |line| Failure { id: None, error: Error::failed(line) };
        let mut desired = Self { failures: manifests.errors.iter().map(unreadable).collect(), ..Self::default() };
        let mode_of = |object: &Object| match object.label {
            Label::Reconcile => Mode::Reconcile,
            Label::EnsureExists => Mode::EnsureExists,
            Label::Absent => default_mode,
            Label::Unknown(_) => Mode::Ignore,
        };
        let definitions: BTreeMap<_, _> = (manifests.objects.iter().filter(|object| mode_of(object) != Mode::Ignore))
            .filter_map(|object| {
                object.defines.as_ref().map(|r| ((r.group.as_str(), r.kind.as_str()), (&object.id, r)))
            })
            .collect();
        for object in &manifests.objects {
            let definition = definitions.get(&object.id.group_kind()).copied();
            desired.add(object, mode_of(object), namespace, discovery, definition);
        }
        desired.released.retain(|id| !desired.wanted.get(id).is_some_and(|wanted| wanted.reconcile));
        desired
    }

    /// What was applied, and is no longer in the files.
    pub fn departed<'e>(&self, applied: &'e Entries) -> impl Iterator<Item = &'e Id> {
        applied.keys().filter(|id| !self.declared.contains(id))
    }

    fn add(
        &mut self,
        object: &'a Object,
        mode: Mode,
        namespace: &str,
        discovery: &Discovery,
        definition: Option<(&'a Id, &Resource)>,
    ) {
        let known = [discovery.known(&object.id), definition.map(|(_, resource)| resource)];
        let mut id = object.id.clone();
        if known.iter().flatten().next().is_some_and(|resource| !resource.namespaced) {
            id.namespace.clear();
        } else if id.namespace.is_empty() {
            id.namespace = namespace.into();
        }
        self.declared.insert(id.clone());
        if mode != Mode::Reconcile {
            self.released.insert(id.clone());
        }
        if mode == Mode::Ignore {
            self.ignored += 1;
            if let Label::Unknown(value) = &object.label {
                let origin = object.origin();
                self.notices
                    .push(format!("{origin}: {id} is ignored: its mode `{value}` is not Reconcile or EnsureExists"));
            }
            return;
        }
        let Some(resource) = known.iter().flatten().find(|resource| resource.serves(&id)) else {
            let cause = discovery.find(&id).map_or_else(|error| error, |resource| not_served(&id, resource));
            return self.failures.push(Failure::new(&object.origin(), &object.id, cause));
        };
        let wanted = Wanted {
            collection: resource.collection(split_api_version(&id.api_version).1, &id),
            reconcile: mode == Mode::Reconcile,
            definition: definition.map(|(id, _)| id),
            served: known[0].is_some_and(|resource| resource.serves(&id)),
            id: id.clone(),
            object,
        };
        if let Some(earlier) = self.wanted.insert(id, wanted).filter(|earlier| earlier.object.digest != object.digest) {
            let (first, last) = (earlier.object.origin(), object.origin());
            self.notices.push(format!("{} is in both {first} and {last}: the last is used", earlier.id));
        }
    }
}

fn not_served(id: &Id, resource: Option<&Resource>) -> Error {
    let remedy = match resource {
        Some(resource) => format!("it has version {}", resource.versions.join(" and ")),
        None => "check the spelling, or add its CustomResourceDefinition".into(),
    };
    Error::new(ErrorKind::NotFound, format!("the server has no kind {} in {}: {remedy}", id.kind, id.api_version))
}

/// One object to create or apply.
pub struct Write<'a> {
    pub wanted: &'a Wanted<'a>,
    pub live: Option<&'a Live>,
}

/// Writes of one stage go concurrently, after those of the stage before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Namespaces and CustomResourceDefinitions.
    Foundations,
    Ordinary,
    /// Objects whose definition must be established first.
    Custom,
    /// Webhooks and API services: one with no pods yet would block the rest.
    Interceptors,
}

impl Stage {
    /// For an object whose kind is served.
    pub fn of(id: &Id) -> Self {
        if id.is_namespace() || id.is_definition() {
            Self::Foundations
        } else if id.intercepts() {
            Self::Interceptors
        } else {
            Self::Ordinary
        }
    }
}

impl Write<'_> {
    pub fn stage(&self) -> Stage {
        if self.wanted.served { Stage::of(&self.wanted.id) } else { Stage::Custom }
    }

    /// Takes back the announcement of an object that the server has refused to create. Left standing, it would
    /// cover a copy that someone restores under that name.
    pub fn withdraw(&self, entries: &mut Entries) {
        if self.live.is_none() && entries.get(&self.wanted.id).is_some_and(|entry| entry.receipt.is_none()) {
            entries.remove(&self.wanted.id);
        }
    }
}

/// What must be written for the cluster to hold what is wanted.
#[derive(Default)]
pub struct Plan<'a> {
    /// By stage.
    pub writes: Vec<Write<'a>>,
    pub unchanged: usize,
    /// Those of `Desired` too.
    pub failures: Vec<Failure>,
}

impl<'a> Plan<'a> {
    pub fn new(desired: &'a Desired<'a>, snapshot: &'a Snapshot, applied: &Entries) -> Self {
        let mut plan = Self { failures: desired.failures.clone(), ..Self::default() };
        for (id, wanted) in &desired.wanted {
            let receipt = applied.get(id).and_then(|entry| entry.receipt);
            let is_current =
                |live: &Live| receipt == Some(Receipt::new(wanted.object.digest, live)) && !live.has_shared_fields;
            match snapshot.get(id) {
                // Its definition may be about to take effect. If not, the write says so.
                Err(error) if error.kind == ErrorKind::NotFound => plan.writes.push(Write { wanted, live: None }),
                Err(error) => plan.failures.push(wanted.failure(error)),
                Ok(Some(live)) if live.terminating => {
                    let cause = Error::transient("it is being deleted, and can be created again once it is gone");
                    plan.failures.push(wanted.failure(cause));
                }
                Ok(Some(live)) if !wanted.reconcile || is_current(live) => plan.unchanged += 1,
                Ok(live) => plan.writes.push(Write { wanted, live }),
            }
        }
        plan.writes.sort_by_key(Write::stage);
        plan
    }

    /// The writes before the last stage, and those of it.
    pub fn split_interceptors(&self) -> (&[Write<'a>], &[Write<'a>]) {
        self.writes.split_at(self.writes.partition_point(|write| write.stage() < Stage::Interceptors))
    }
}
