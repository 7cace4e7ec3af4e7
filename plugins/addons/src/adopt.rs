//! Takes over fields from the tools that installed an object before. Otherwise a field that is dropped
//! from the manifest would linger, since an apply removes only what nobody else owns.

use serde_json::{Value, json};

use crate::live::{MANAGER, Metadata, is_our_apply};
use crate::manifest::{CLUSTER_SERVICE_LABEL, LAST_APPLIED, MODE_LABEL};

/// Managers that set a field once and never look at it again. The last is the server's name for an unknown one.
const INSTALLERS: [&str; 4] = ["kubectl", "kubectl-create", "helm", "before-first-apply"];

fn owns_metadata_key(entry: &Value, map: &str, key: &str) -> bool {
    entry["fieldsV1"]["f:metadata"][map].get(format!("f:{key}")).is_some()
}

/// Whether the entry stands for an earlier version of the whole manifest, so that all of its fields become ours.
fn is_former_apply(entry: &Value, metadata: &Metadata) -> bool {
    let is_update = |entry: &Value| entry["operation"] == "Update" && entry["subresource"].is_null();
    let is_client_side_apply = |other: &Value| {
        is_update(other)
            && other["manager"] == entry["manager"]
            && owns_metadata_key(other, "f:annotations", LAST_APPLIED)
    };
    if is_update(entry) {
        // Our own update is the creation of an object that was EnsureExists then.
        entry["manager"] == MANAGER || metadata.managed_fields.iter().any(is_client_side_apply)
    } else {
        // `kubectl apply --server-side` may have been given a fragment, but that would lack the label.
        entry["manager"] == "kubectl"
            && entry["subresource"].is_null()
            && [MODE_LABEL, CLUSTER_SERVICE_LABEL].iter().any(|label| owns_metadata_key(entry, "f:labels", label))
    }
}

fn is_installer(entry: &Value) -> bool {
    entry["subresource"].is_null() && INSTALLERS.iter().any(|name| entry["manager"] == *name)
}

pub fn has_former_apply(metadata: &Metadata) -> bool {
    metadata.managed_fields.iter().any(|entry| is_former_apply(entry, metadata))
}

/// Whether an installer also owns a field of our last apply.
pub fn has_shared_fields(metadata: &Metadata) -> bool {
    let Some(ours) = metadata.managed_fields.iter().find(|entry| is_our_apply(entry)) else { return false };
    let mut installers = metadata.managed_fields.iter().filter(|entry| is_installer(entry));
    installers.any(|entry| subtract_fields(&mut entry["fieldsV1"].clone(), &ours["fieldsV1"]))
}

/// The JSON Patch that gives us all fields of a former apply, and makes us the only owner of those that we share with
/// an installer. `None` if there is nothing to hand over.
pub fn handover(metadata: &Metadata) -> Option<Value> {
    let (former, mut entries): (Vec<Value>, Vec<Value>) =
        metadata.managed_fields.iter().cloned().partition(|entry| is_former_apply(entry, metadata));
    let mut ours = match entries.iter().position(is_our_apply) {
        Some(index) => entries.remove(index),
        None => {
            let mut entry = former.first()?.clone();
            (entry["manager"], entry["operation"]) = (MANAGER.into(), "Apply".into());
            entry
        }
    };
    let mut is_needed = !former.is_empty();
    for entry in entries.iter_mut().filter(|entry| is_installer(entry)) {
        is_needed |= subtract_fields(&mut entry["fieldsV1"], &ours["fieldsV1"]);
    }
    for entry in former {
        unite(&mut ours["fieldsV1"], &entry["fieldsV1"]);
    }
    entries.retain(|entry| entry["fieldsV1"] != json!({}));
    entries.push(ours);
    is_needed.then(|| {
        json!([
            {"op": "replace", "path": "/metadata/managedFields", "value": entries},
            {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version},
        ])
    })
}

/// Removes the fields of `other` from `set`, and returns whether there were any.
fn subtract_fields(set: &mut Value, other: &Value) -> bool {
    let Some(set) = set.as_object_mut() else { return false };
    let mut has_changed = false;
    set.retain(|key, fields| {
        let Some(other_fields) = other.get(key) else { return true };
        let is_leaf = |fields: &Value| fields.as_object().is_none_or(|children| children.is_empty());
        let is_shared = match (is_leaf(fields), is_leaf(other_fields)) {
            (true, true) => true,
            (true, false) => other_fields.get(".").is_some(),
            (false, true) => subtract_fields(fields, &json!({".": {}})),
            (false, false) => subtract_fields(fields, other_fields),
        };
        has_changed |= is_shared;
        !(is_shared && is_leaf(fields))
    });
    has_changed
}

/// In a field set, `{}` owns the field itself; once it has children, a `.` among them says so.
fn unite(set: &mut Value, other: &Value) {
    let (Some(set), Some(other)) = (set.as_object_mut(), other.as_object()) else { return };
    if set.is_empty() != other.is_empty() {
        set.insert(".".into(), json!({}));
    }
    for (key, fields) in other {
        match set.get_mut(key) {
            Some(own) => unite(own, fields),
            None => drop(set.insert(key.clone(), fields.clone())),
        }
    }
}
