//! Decides what the inventory must say before anything is written.

use std::collections::BTreeSet;

use super::{Desired, Plan, Pruning, Write};
use crate::inventory::Entries;
use crate::live::{Live, Snapshot};

/// Brings the entries in line with the files. True if they now list an apply that is still to come:
/// that must be stored first, or a run that is killed would leave an object that nobody prunes.
pub fn announce(entries: &mut Entries, desired: &Desired, snapshot: &Snapshot, plan: &Plan, pruning: &Pruning) -> bool {
    let covered = entries.iter().filter_map(|(id, entry)| snapshot.get(id).ok()?.filter(|live| entry.covers(live)));
    let our_uids: BTreeSet<&str> = covered.map(|live| &*live.uid).collect();
    for id in &pruning.forgotten {
        entries.remove(id);
    }
    for (id, entry) in entries.iter_mut() {
        if let Some(wanted) = desired.wanted.get(id) {
            entry.file.clone_from(&wanted.object.file);
        }
    }
    let mut announced = false;
    for Write { wanted, live } in plan.writes.iter().filter(|write| write.wanted.reconcile) {
        let is_listed = entries
            .get(&wanted.id)
            .is_some_and(|entry| entry.receipt.is_none() || live.is_some_and(|live| entry.covers(live)));
        // An entry with no receipt covers whatever has our fields. Someone's copy of an object has them too,
        // and would pass for ours though the apply never came, so it is listed only afterwards.
        let is_copy = |live: &Live| live.our_fields.is_some() && !our_uids.contains(&*live.uid);
        let may_be_copy = live.is_some_and(is_copy) || snapshot.get(&wanted.id).is_err();
        if !is_listed && !may_be_copy {
            wanted.record(None, entries);
            announced = true;
        }
    }
    announced
}
