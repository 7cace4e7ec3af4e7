//! A dry run: asks the server what each write would do, in requests of which it stores nothing.

use std::collections::{BTreeMap, BTreeSet};

use bootwright_sdk::http::Request;
use bootwright_sdk::prelude::*;
use serde_json::Value;

use crate::adopt;
use crate::api::{self, Refusal, Reply};
use crate::discovery::Discovery;
use crate::identity::{Id, Resource};
use crate::live::{Live, Partial};
use crate::plan::{Failure, Wanted, Write};
use crate::report::Change;
use crate::write::{Writer, already_exists};

pub const DRY_RUN: &str = "dryRun=All";
pub const TAKEOVER: &str = "taking over its former manager's fields, and dropping those that the file lacks";
/// Each holds a whole object in memory twice.
const AT_ONCE: usize = 64;
const NAMED_FIELDS: usize = 5;
/// The server and the controllers change these of their own accord.
const NOT_COMPARED: [&str; 4] = ["status", "metadata.managedFields", "metadata.resourceVersion", "metadata.generation"];

/// What the run would have written so far, and the server knows nothing of.
#[derive(Default)]
pub struct Foreseen {
    written: BTreeSet<Id>,
    /// In lower case, as the server's messages mostly have them.
    kinds_by_name: BTreeMap<String, Vec<String>>,
    /// Those that definitions among them bring.
    kinds: Vec<Resource>,
}

impl Foreseen {
    fn add(&mut self, Wanted { id, object, .. }: &Wanted) {
        self.written.insert(id.clone());
        self.kinds_by_name.entry(id.name.to_lowercase()).or_default().push(id.kind.to_lowercase());
        self.kinds.extend(object.defines.clone());
    }

    pub fn add_kinds_to(&self, discovery: &mut Discovery) {
        self.kinds.iter().cloned().for_each(|kind| discovery.add(kind));
    }

    /// Whether the refusal may be for want of one of those: its definition, or an object that the server
    /// misses by name, such as a namespace, a service account or a role.
    fn explains(&self, id: &Id, refusal: &Refusal) -> bool {
        let Error { kind, message } = &refusal.error;
        let is_defined = self.kinds.iter().any(|defined| id.group_kind() == (&*defined.group, &*defined.kind));
        let message = message.to_lowercase();
        let mut namesakes = message.split([' ', '"', '/']).filter_map(|word| self.kinds_by_name.get(word)).flatten();
        let misses_one = matches!(refusal.status, 403 | 404) && message.contains(" found");
        is_defined && *kind != ErrorKind::Transient || misses_one && namesakes.any(|kind| message.contains(kind))
    }
}

impl Writer<'_> {
    pub fn preview(&mut self, writes: &[Write]) -> Vec<Failure> {
        // Start-up tries its objects twice, and a real run finds them done the second time.
        let is_new = |write: &&Write| !self.report.foreseen.written.contains(&write.wanted.id);
        let writes: Vec<&Write> = writes.iter().filter(is_new).collect();
        let mut refused = Vec::new();
        for writes in writes.chunks(AT_ONCE) {
            let requests: Vec<_> = writes.iter().map(|write| as_dry_run(self.request(write.wanted))).collect();
            let existing = writes.iter().filter(|write| write.live.is_some());
            let reads: Vec<_> = existing.map(|write| self.api.get(&write.wanted.path())).collect();
            let mut current = self.api.send_all(&reads).into_iter();
            for (write, reply) in writes.iter().zip(self.api.send_all(&requests)) {
                let before = write.live.and_then(|_| current.next());
                refused.extend(self.compare(write.wanted, before, reply).err().map(|refusal| (*write, refusal)));
            }
        }
        let mut failures = Vec::new();
        for (write, refusal) in refused {
            if self.report.foreseen.explains(&write.wanted.id, &refusal) {
                let change = if write.live.is_some() { Change::Configured } else { Change::Created };
                self.foresee(change, write.wanted, "not checked: it needs what this run would write");
            } else {
                failures.extend(self.recover(write, refusal).err().map(|cause| write.wanted.failure(cause)));
            }
        }
        failures
    }

    /// A dry run's reply keeps the old resource version, so only the objects themselves tell a change.
    fn compare(&mut self, wanted: &Wanted, before: Option<Reply>, reply: Reply) -> Result<(), Refusal> {
        let after = match reply {
            Err(refusal) if !wanted.reconcile && already_exists(&refusal) => return Ok(()),
            reply => reply?,
        };
        let Some(before) = before.map(api::found::<Value>).transpose()?.flatten() else {
            self.foresee(Change::Created, wanted, "");
            return Ok(());
        };
        let mut fields = Vec::new();
        differences("", &before, &after.json()?, &mut fields);
        if fields.len() > NAMED_FIELDS {
            let more = fields.drain(NAMED_FIELDS..).count();
            fields.push(format!("{more} more"));
        }
        let old = serde_json::from_value::<Partial>(before).context("its metadata")?.metadata;
        let new = after.json::<Partial>()?.metadata;
        if adopt::has_former_apply(&new) {
            fields.push(TAKEOVER.into());
        } else if fields.is_empty()
            && (adopt::has_shared_fields(&new) || Live::from(old).our_fields != Live::from(new).our_fields)
        {
            fields.push("only who manages its fields".into());
        }
        match fields.is_empty() {
            true => self.report.outputs.unchanged += 1,
            false => self.foresee(Change::Configured, wanted, &fields.join(", ")),
        }
        Ok(())
    }

    pub fn foresee(&mut self, change: Change, wanted: &Wanted, detail: &str) {
        self.report.foreseen.add(wanted);
        self.report.would(change, &wanted.id, detail);
    }
}

/// Its reply is the whole object.
fn as_dry_run(mut request: Request) -> Request {
    request.url += &format!("&{DRY_RUN}");
    request.headers.retain(|(name, _)| name != "accept");
    request.header("accept", "application/json")
}

/// Names the fields that differ, and never their values, which may be a Secret's.
fn differences(path: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
    match (old, new) {
        _ if old == new || NOT_COMPARED.contains(&path) => {}
        (Value::Object(one), Value::Object(other)) => {
            for key in one.keys().chain(other.keys()).collect::<BTreeSet<_>>() {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                differences(&path, &old[key], &new[key], found);
            }
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            for (index, (old, new)) in one.iter().zip(other).enumerate() {
                differences(&format!("{path}[{index}]"), old, new, found);
            }
        }
        _ => found.push(path.into()),
    }
}
