//! Prune safety, over random histories of the files and of a model cluster.

use std::collections::{BTreeMap, BTreeSet};

use bootwright_sdk::{Error, ErrorKind};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config as Settings, RngSeed};
use serde_json::json;

use super::{Desired, Plan, Pruning, Write, announce};
use crate::config::{Config, Mode};
use crate::digest::Digest;
use crate::discovery::Discovery;
use crate::identity::{Id, Resource, split_api_version};
use crate::inventory::{Entries, Inventory, Owner, Set};
use crate::live::{Live, Snapshot};
use crate::manifest::Manifests;

/// Each with the two ways to write its apiVersion. A Thing has no namespace, an Event is one object under
/// two groups, and a claim holds data.
const KINDS: [(&str, [&str; 2]); 3] = [
    ("Thing", ["a.test/v1", "a.test/v2"]),
    ("Event", ["v1", "events.k8s.io/v1"]),
    ("PersistentVolumeClaim", ["v1", "v1"]),
];

/// A kind and a name.
type Key = (&'static str, &'static str);
const KEYS: [Key; 4] = [("Thing", "a"), ("Thing", "b"), ("Event", "a"), ("PersistentVolumeClaim", "a")];
const FILES: usize = 2;

#[derive(Clone, Copy, Debug)]
struct Manifest {
    file: usize,
    spelling: usize,
    mode: Mode,
    /// The server refuses revision 0.
    revision: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Condition {
    #[default]
    Sound,
    Unparsable,
    Unreadable,
    Blank,
}

/// What is wrong with one apiVersion during a pass.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    LookupFails,
    /// Discovery is stale, and lacks it.
    Unlisted,
    /// Discovery is stale, and lists it though it is not served.
    Unserved,
    ReadsFail,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    /// Adds a manifest, or moves or edits it.
    Write(Key, Manifest),
    Remove(Key),
    Becomes(usize, Condition),
    /// Someone creates the object, in place of any other. A copy has our field manager too.
    Foreign {
        key: Key,
        is_copy: bool,
    },
    Deleted(Key),
    /// It is killed once it has made `requests` writes.
    Pass {
        fault: Option<(&'static str, Fault)>,
        requests: usize,
    },
}

const CALM_PASS: Event = Event::Pass { fault: None, requests: usize::MAX };

fn event() -> impl Strategy<Value = Event> {
    use {Condition::*, Fault::*};
    let key = || select(&KEYS[..]);
    let mode = prop_oneof![6 => Just(Mode::Reconcile), 1 => Just(Mode::EnsureExists), 1 => Just(Mode::Ignore)];
    let manifest = (0..FILES, 0..2usize, mode, 0..8u8);
    let manifest = manifest.prop_map(|(file, spelling, mode, revision)| Manifest { file, spelling, mode, revision });
    let condition = select(&[Sound, Sound, Sound, Unparsable, Unreadable, Blank][..]);
    let api_version = select(&["a.test/v1", "a.test/v2", "v1", "events.k8s.io/v1"][..]);
    let fault = (api_version, select(&[LookupFails, Unlisted, Unserved, ReadsFail][..]));
    prop_oneof![
        6 => (key(), manifest).prop_map(|(key, manifest)| Event::Write(key, manifest)),
        4 => key().prop_map(Event::Remove),
        2 => (0..FILES, condition).prop_map(|(file, condition)| Event::Becomes(file, condition)),
        2 => (key(), any::<bool>()).prop_map(|(key, is_copy)| Event::Foreign { key, is_copy }),
        1 => key().prop_map(Event::Deleted),
        2 => Just(CALM_PASS),
        3 => fault.prop_map(|fault| Event::Pass { fault: Some(fault), requests: usize::MAX }),
        2 => (1..4usize).prop_map(|requests| Event::Pass { fault: None, requests }),
    ]
}

struct Object {
    live: Live,
    /// We applied this very object.
    is_ours: bool,
    /// And so must prune it, once its manifest is gone.
    is_owed: bool,
}

#[derive(Default)]
struct World {
    /// What the user means the files to hold, whatever their condition.
    manifests: BTreeMap<Key, Manifest>,
    conditions: [Condition; FILES],
    /// The manifests that a flawless pass has seen in their file. No other can be known to be in a blank one.
    seen: BTreeSet<Key>,
    objects: BTreeMap<Key, Object>,
    inventory: Entries,
    last_uid: u32,
    /// The writes that the current pass may still make.
    requests_left: usize,
}

fn key_of(id: &Id) -> Key {
    KEYS.into_iter().find(|key| *key == (&*id.kind, &*id.name)).unwrap()
}

fn discover(fault: Option<(&str, Fault)>) -> Discovery {
    let mut discovery = Discovery::default();
    for (kind, api_version) in KINDS.iter().flat_map(|(kind, spellings)| spellings.map(|one| (*kind, one))) {
        let (group, version) = split_api_version(api_version);
        match fault.filter(|(faulty, _)| *faulty == api_version) {
            Some((_, Fault::LookupFails)) => discovery.fail(group, Error::transient("down")),
            Some((_, Fault::Unlisted)) => {}
            _ => discovery.add(Resource {
                group: group.into(),
                kind: kind.into(),
                plural: kind.into(),
                namespaced: kind != "Thing",
                versions: vec![version.into()],
            }),
        }
    }
    discovery
}

impl World {
    fn undergo(&mut self, event: Event) {
        match event {
            Event::Write(key, manifest) => {
                self.seen.remove(&key);
                if self.conditions[manifest.file] == Condition::Blank {
                    self.conditions[manifest.file] = Condition::Sound;
                }
                self.manifests.insert(key, manifest);
            }
            Event::Remove(key) => drop(self.manifests.remove(&key)),
            Event::Becomes(file, condition) => {
                self.conditions[file] = condition;
                if condition == Condition::Blank {
                    self.manifests.retain(|key, manifest| manifest.file != file || self.seen.contains(key));
                }
            }
            Event::Foreign { key, is_copy } => {
                // A copy that is made while our own apply is unconfirmed cannot be told from that apply's result.
                let is_unconfirmed = self.inventory.iter().any(|(id, e)| key_of(id) == key && e.receipt.is_none());
                self.objects.remove(&key);
                self.object(key).live.our_fields = (is_copy && !is_unconfirmed).then(Digest::default);
            }
            Event::Deleted(key) => drop(self.objects.remove(&key)),
            Event::Pass { fault, requests } => {
                self.requests_left = requests;
                self.pass(fault);
            }
        }
    }

    /// Creates it if it is absent.
    fn object(&mut self, key: Key) -> &mut Object {
        self.last_uid += 1;
        let live = Live { uid: self.last_uid.to_string(), ..Live::default() };
        self.objects.entry(key).or_insert(Object { live, is_ours: false, is_owed: false })
    }

    fn read_files(&self) -> Manifests {
        let mut manifests = Manifests::default();
        for (file, condition) in self.conditions.iter().enumerate() {
            let document = |(&(kind, name), manifest): (&Key, &Manifest)| {
                let api_version = KINDS.iter().find(|known| known.0 == kind).unwrap().1[manifest.spelling];
                let labels = json!({"addonmanager.kubernetes.io/mode": manifest.mode});
                let metadata = json!({"name": name, "labels": labels});
                json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "n": manifest.revision})
            };
            let documents = self.manifests.iter().filter(|(_, manifest)| manifest.file == file).map(document);
            let text: String = documents.map(|document| document.to_string()).collect();
            match condition {
                Condition::Sound if text.is_empty() => {}
                Condition::Sound => manifests.add(&file.to_string(), text.as_bytes()).unwrap(),
                Condition::Unparsable => manifests.add(&file.to_string(), b"{\"kind").unwrap(),
                Condition::Blank => manifests.add(&file.to_string(), b"").unwrap(),
                Condition::Unreadable => manifests.errors.push("permission denied".into()),
            }
        }
        manifests
    }

    /// `None` once the pass is killed.
    fn request(&mut self) -> Option<()> {
        self.requests_left = self.requests_left.checked_sub(1)?;
        Some(())
    }

    fn save(&mut self, entries: &Entries) -> Option<()> {
        if self.inventory != *entries {
            self.request()?;
            self.inventory = entries.clone();
        }
        Some(())
    }

    /// Decides as `pass::run` does, and writes in its order.
    fn pass(&mut self, fault: Option<(&str, Fault)>) -> Option<()> {
        let config: Config = serde_json::from_value(json!({"path": "/addons", "prune-when-empty": true})).unwrap();
        let fault_at = |path: &str| {
            let is_under =
                |api_version| ["/api", "/apis"].iter().any(|at| path.starts_with(&format!("{at}/{api_version}/")));
            fault.filter(|(api_version, _)| is_under(*api_version)).map(|(_, fault)| fault)
        };
        let (manifests, discovery) = (self.read_files(), discover(fault));
        let desired = Desired::new(&manifests, &discovery, "ns", Mode::Ignore);
        let owner = Owner { step: "s".into(), path: "/addons".into(), namespace: "ns".into() };
        let mut inventory = Inventory::default();
        inventory.sets.push(Set::new(owner.clone(), &self.inventory));
        let mut claim = inventory.claim(owner, &desired.declared, &[]);
        let read = |id: &Id| match discovery.collection(id).transpose()?.map(|path| fault_at(&path)) {
            Err(error) => Some(Err(error)),
            Ok(Some(Fault::Unserved)) => Some(Err(Error::new(ErrorKind::NotFound, "no such version"))),
            Ok(Some(Fault::ReadsFail)) => Some(Err(Error::transient("down"))),
            Ok(_) => self.objects.get(&key_of(id)).map(|object| Ok(object.live.clone())),
        };
        let sought = desired.wanted.keys().chain(desired.departed(&claim.entries));
        let snapshot = Snapshot(sought.filter_map(|id| Some((id.clone(), read(id)?))).collect());
        let plan = Plan::new(&desired, &snapshot, &claim.entries);
        let mut pruning = Pruning::new(&config, &manifests, &desired, &claim, &discovery, &snapshot);
        for id in &desired.released {
            self.objects.entry(key_of(id)).and_modify(|object| object.is_owed = false);
        }

        if announce(&mut claim.entries, &desired, &snapshot, &plan, &pruning) {
            self.save(&claim.entries)?;
        }
        let (mut failures, mut applied) = (plan.failures.clone(), Vec::new());
        for write @ Write { wanted, .. } in &plan.writes {
            self.request()?;
            let key = key_of(&wanted.id);
            let is_unserved = fault_at(&wanted.path()) == Some(Fault::Unserved);
            if self.manifests[&key].revision == 0 || is_unserved {
                if !is_unserved {
                    write.withdraw(&mut claim.entries);
                }
                failures.push(wanted.failure(Error::failed("refused")));
                continue;
            }
            let object = self.object(key);
            if wanted.reconcile {
                object.is_ours = true;
                // One that looked like ours before is owed only once the pass has recorded it.
                object.is_owed |= object.live.our_fields.replace(wanted.object.digest).is_none();
                wanted.record(Some(&object.live), &mut claim.entries);
                applied.push(key);
            }
        }
        pruning.hold_after(&failures);
        for deletion in &pruning.deletions {
            self.request()?;
            let key = key_of(&deletion.id);
            assert!(deletion.path.ends_with(&format!("/{}/{}", key.0, key.1)));
            if let Some(object) = self.objects.remove(&key) {
                assert_eq!(object.live.uid, deletion.uid);
                assert!(object.is_ours, "{key:?} was deleted, and we never applied it");
            }
            assert!(!self.manifests.contains_key(&key), "{key:?} was deleted, and is in the files");
            assert!(!deletion.id.holds_data(), "{key:?} was deleted, and holds data");
            claim.entries.remove(&deletion.id);
        }
        self.save(&claim.entries)?;
        applied.into_iter().for_each(|key| self.object(key).is_owed = true);
        if failures.is_empty() && fault.is_none() {
            self.seen.extend(desired.wanted.keys().map(key_of));
        }
        Some(())
    }
}

/// Histories that are too rare for the random cases to be sure of them.
#[test]
fn a_faulty_lookup_makes_nothing_pass_for_ours_or_for_unwanted() {
    let key = KEYS[0];
    let write = |spelling, mode, revision| Event::Write(key, Manifest { file: 0, spelling, mode, revision });
    let pass = |fault| Event::Pass { fault: Some(fault), requests: usize::MAX };
    let (copy, remove) = (Event::Foreign { key, is_copy: true }, Event::Remove(key));
    for history in [
        [copy, write(0, Mode::Reconcile, 1), pass(("a.test/v1", Fault::Unserved)), remove, CALM_PASS],
        [
            write(0, Mode::Reconcile, 1),
            CALM_PASS,
            write(1, Mode::Ignore, 1),
            pass(("a.test/v2", Fault::LookupFails)),
            remove,
        ],
    ] {
        let mut world = World::default();
        history.into_iter().for_each(|event| world.undergo(event));
        assert!(world.objects.contains_key(&key));
    }
}

proptest! {
    #![proptest_config(Settings {
        cases: 1000,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..Settings::default()
    })]

    #[test]
    fn only_what_we_applied_and_no_longer_want_is_pruned_and_all_of_it(
        history in prop::collection::vec(event(), 0..50),
    ) {
        let mut world = World::default();
        history.into_iter().for_each(|event| world.undergo(event));

        world.conditions = Default::default();
        world.manifests.retain(|_, manifest| manifest.revision != 0);
        world.undergo(CALM_PASS);
        for (key, object) in world.objects.iter().filter(|(key, _)| key.0 != "PersistentVolumeClaim") {
            prop_assert!(!object.is_owed || world.manifests.contains_key(key), "{key:?} was never pruned");
        }
        for (key, manifest) in &world.manifests {
            prop_assert!(manifest.mode == Mode::Ignore || world.objects.contains_key(key), "{key:?} is missing");
        }
        world.undergo(CALM_PASS);
        prop_assert_eq!(world.requests_left, usize::MAX, "a second pass wrote");
    }
}
