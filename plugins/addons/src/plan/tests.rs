//! The cases that a real server does not readily produce.

use bootwright_sdk::Result;
use serde_json::json;

use super::*;
use crate::config::Config;
use crate::digest::Digest;
use crate::inventory::{Inventory, Owner, Set};

fn id(api_version: &str, kind: &str, name: &str) -> Id {
    Id { api_version: api_version.into(), kind: kind.into(), namespace: "ns".into(), name: name.into() }
}

fn live(uid: &str) -> Live {
    Live { uid: uid.into(), ..Live::default() }
}

fn applied(uid: &str) -> Entry {
    Entry { file: "/addons/old.yaml".into(), receipt: Some(Receipt::new(Default::default(), &live(uid))) }
}

fn owner(step: &str, path: &str) -> Owner {
    Owner { step: step.into(), path: path.into(), namespace: "ns".into() }
}

fn inventory(owner: Owner, entries: &Entries) -> Inventory {
    let mut inventory = Inventory::default();
    inventory.sets.push(Set::new(owner, entries));
    inventory
}

/// The files hold Event `kept`, whose UID is `kept`. The inventory holds `id`.
fn prune(id: &Id, entry: Entry, read: Result<Live>) -> Pruning {
    let config: Config = serde_json::from_value(json!({"path": "/addons"})).unwrap();
    let mut manifests = Manifests::default();
    manifests.add("/addons/a.yaml", b"{apiVersion: v1, kind: Event, metadata: {name: kept}}").unwrap();
    let mut discovery = Discovery::default();
    for group in ["", "events.k8s.io"] {
        let (kind, plural) = ("Event".into(), "events".into());
        discovery.add(Resource { group: group.into(), kind, plural, namespaced: true, versions: vec!["v1".into()] });
    }
    let desired = Desired::new(&manifests, &discovery, "ns", Mode::Reconcile);
    let snapshot = Snapshot([(self::id("v1", "Event", "kept"), Ok(live("kept"))), (id.clone(), read)].into());
    let claim = inventory(owner("s", "/addons"), &[(id.clone(), entry)].into()).claim(
        owner("s", "/addons"),
        &desired.declared,
        &[],
    );
    Pruning::new(&config, &manifests, &desired, &claim, &discovery, &snapshot)
}

/// How many are deleted, kept and forgotten.
fn verdict(pruning: &Pruning) -> [usize; 3] {
    [pruning.deletions.len(), pruning.kept.len(), pruning.forgotten.len()]
}

#[test]
fn an_object_is_pruned_through_the_version_that_is_served_now() {
    let pruning = prune(&id("events.k8s.io/v1beta1", "Event", "old"), applied("u"), Ok(live("u")));
    assert_eq!(pruning.deletions[0].path, "/apis/events.k8s.io/v1/namespaces/ns/events/old");
    assert_eq!(pruning.deletions[0].uid, "u");
}

#[test]
fn an_object_that_moved_to_another_group_is_not_pruned() {
    assert_eq!(verdict(&prune(&id("events.k8s.io/v1", "Event", "kept"), applied("kept"), Ok(live("kept")))), [0, 0, 1]);
}

#[test]
fn what_cannot_be_read_stays_in_the_inventory() {
    assert_eq!(verdict(&prune(&id("v1", "Event", "old"), applied("u"), Err(Error::transient("down")))), [0, 1, 0]);
    assert_eq!(verdict(&prune(&id("gone.example/v1", "Thing", "old"), applied("u"), Ok(live("u")))), [0, 0, 0]);
}

#[test]
fn an_unconfirmed_apply_is_pruned_only_if_the_server_recorded_it() {
    let (id, pending) = (id("v1", "Event", "old"), Entry { receipt: None, ..applied("") });
    assert_eq!(verdict(&prune(&id, pending.clone(), Ok(live("u")))), [0, 0, 1]);
    assert_eq!(
        verdict(&prune(&id, pending, Ok(Live { our_fields: Some(Default::default()), ..live("u") }))),
        [1, 0, 0]
    );
}

#[test]
fn a_set_follows_a_renamed_step_or_a_moved_directory_and_nothing_else() {
    let [a, b, c] = ["a", "b", "c"].map(|name| id("v1", "Event", name));
    let inventory = inventory(owner("s", "/one"), &[&a, &b, &c].map(|id| (id.clone(), applied("u"))).into());
    let count_claimed = |owner, declared: &[&Id], history: &[Digest]| {
        inventory.claim(owner, &declared.iter().copied().cloned().collect(), history).entries.len()
    };
    let (own_history, other_history) = ([owner("s", "/one").hash_location()], [owner("s", "/three").hash_location()]);
    assert_eq!(count_claimed(owner("renamed", "/one"), &[], &[]), 3);
    assert_eq!(count_claimed(owner("s", "/two"), &[&a, &b], &own_history), 3);
    assert_eq!(count_claimed(owner("s", "/two"), &[&a], &own_history), 0);
    assert_eq!(count_claimed(owner("s", "/two"), &[&a, &b], &[]), 0);
    assert_eq!(count_claimed(owner("s", "/two"), &[&a, &b, &c], &[]), 3);
    assert_eq!(count_claimed(owner("s", "/two"), &[&a, &b, &c], &other_history), 0);
    assert_eq!(count_claimed(owner("other", "/two"), &[&a, &b, &c], &[]), 0);
    assert_eq!(count_claimed(Owner { namespace: "elsewhere".into(), ..owner("s", "/one") }, &[], &own_history), 0);
}
