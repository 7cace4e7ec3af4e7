//! One pass over the addons: read, plan, write, prune.

use std::collections::BTreeSet;

use bootwright_sdk::prelude::*;
use bootwright_sdk::step::Stopwatch;

use crate::api::Api;
use crate::config::Config;
use crate::discovery::Discovery;
use crate::identity::Id;
use crate::inventory::{Claim, Inventory, Owner, load_history};
use crate::live::Snapshot;
use crate::manifest::Manifests;
use crate::plan::{Desired, Failure, Plan, Pruning, announce};
use crate::report::Report;
use crate::startup;
use crate::write::Writer;

/// How long the files must stand still before anything is pruned. An editor or a sync may remove
/// a file just before it writes the new one, and a watch wakes us in between.
const SETTLE: Duration = Duration::millis(500);

/// A transient error means that the pass should start over.
pub fn run(api: &Api, config: &Config, report: &mut Report) -> Result<()> {
    let manifests = Manifests::read(&config.path).context("nothing was applied or pruned")?;
    let since_read = Stopwatch::start();
    let mut inventory = Inventory::from_reply(api.send(Inventory::request(api)))?;

    let recorded: Vec<Id> = inventory.sets.iter().flat_map(|set| set.entries().into_keys()).collect();
    let ids: Vec<&Id> = manifests.objects.iter().map(|object| &object.id).chain(&recorded).collect();
    let mut discovery = Discovery::read(api, &ids);
    report.foreseen.add_kinds_to(&mut discovery);
    let desired = Desired::new(&manifests, &discovery, &config.namespace, config.default_mode);
    let owner =
        Owner { step: step::current().name, path: config.path.to_string(), namespace: config.namespace.clone() };
    let history = load_history()?;
    let mut claim = inventory.claim(owner, &desired.declared, &history);
    let mut failures = Vec::new();
    if desired.departed(&claim.entries).next().is_some() {
        match startup::declared(config, &discovery).context("nothing is pruned while a start-up file is unreadable") {
            Ok(ids) => claim.others.extend(ids),
            Err(error) => failures.push(Failure { id: None, error }),
        }
    }
    let snapshot = Snapshot::read(api, &discovery, desired.wanted.keys().chain(desired.departed(&claim.entries)));

    let plan = Plan::new(&desired, &snapshot, &claim.entries);
    let mut pruning = Pruning::new(config, &manifests, &desired, &claim, &discovery, &snapshot);

    let is_announcing = announce(&mut claim.entries, &desired, &snapshot, &plan, &pruning);
    report.outputs.unchanged = plan.unchanged;
    let storage = Some((&mut inventory, &claim.seat));
    let mut writer = Writer { api, config, report, entries: &mut claim.entries, inventory: storage };
    let is_announcement_refused = is_announcing && writer.save()?.is_some();
    let announced: BTreeSet<Id> = writer.entries.keys().cloned().collect();

    failures.extend(plan.failures.clone());
    let (others, interceptors) = plan.split_interceptors();
    failures.extend(writer.write_all(others));
    if !interceptors.is_empty() {
        // A webhook with no pods may block the inventory too.
        writer.save()?;
    }
    failures.extend(writer.write_all(interceptors));
    let has_unlisted = is_announcement_refused || writer.entries.keys().any(|id| !announced.contains(id));

    pruning.hold_after(&failures);
    let is_settled = pruning.deletions.is_empty() || step::is_dry_run() || {
        step::pause(Duration(SETTLE.0.saturating_sub(since_read.elapsed().0)));
        manifests.are_still_at(&config.path) && writer.is_inventory_current()?
    };
    if is_settled {
        failures.extend(writer.delete_all(&pruning.deletions));
    }
    let refusal = writer.save()?;
    if refusal.is_none() {
        inventory.save_history(&history, &claim.seat)?;
    }
    if !is_settled {
        return Err(Error::transient(format!("{} or the inventory changed during the pass", config.path)));
    }

    match refusal {
        Some(error) if has_unlisted => report.fail(error),
        // Every object is listed, so the only cost is that the next pass applies some again.
        Some(error) => report.notices.push(error.message),
        None => {}
    }
    report.failures.extend(failures);
    report.outputs.ignored = desired.ignored;
    report.outputs.kept = pruning.kept.len();
    report.notices.extend(notices(config, &desired, &claim, &pruning));
    Ok(())
}

fn notices(config: &Config, desired: &Desired, claim: &Claim, pruning: &Pruning) -> Vec<String> {
    let mut notices = desired.notices.clone();
    if desired.ignored > 0 {
        notices.push(format!(
            "ignored {} of the objects in {}: they need the label addonmanager.kubernetes.io/mode, or `default-mode`",
            desired.ignored, config.path
        ));
    }
    notices.extend(pruning.kept.iter().map(|(id, reason)| format!("{id} is not in the files, and is kept: {reason}")));
    notices.extend(pruning.notices.iter().cloned());
    notices.extend(claim.left_behind.iter().map(|Owner { path, namespace, .. }| {
        format!("what a step of this name applied from {path}, with namespace {namespace}, is not pruned from here")
    }));
    notices
}
