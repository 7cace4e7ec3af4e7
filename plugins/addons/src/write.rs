//! Carries out a plan: creates, applies and deletes.

use std::collections::BTreeSet;

use bootwright_sdk::http::Request;
use bootwright_sdk::prelude::*;
use serde_json::{Value, json};

use crate::adopt;
use crate::api::{self, Api, Refusal, Reply};
use crate::config::Config;
use crate::identity::{Id, member_path};
use crate::inventory::{Entries, Inventory, Seat};
use crate::live::{Live, MANAGER, Metadata, Partial};
use crate::plan::{Deletion, Failure, Stage, Wanted, Write};
use crate::preview::{DRY_RUN, TAKEOVER};
use crate::report::{Change, Report};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// For a definition to be established, or a deleted object to go.
const WAIT_LIMIT: Duration = Duration::seconds(30);
/// For the server to take up a definition that has just been written.
const DEFINITION_LAG: Duration = Duration::seconds(2);
const HANDOVER_LIMIT: Duration = Duration::seconds(5);
/// The server has no one reason code for a field that cannot change.
const IMMUTABLE: [&str; 12] = [
    "immutable",
    "forbidden: updates to ",
    "updates may not",
    "cannot change",
    "may not change",
    "may not be changed",
    "may not be updated",
    "cannot be changed",
    "cannot be updated",
    "cannot be modified",
    "can not be modified",
    // A custom resource's validation rule with no message of its own.
    "self == oldself",
];

pub struct Writer<'a> {
    pub api: &'a Api,
    pub config: &'a Config,
    pub report: &'a mut Report,
    /// Gains what is applied, and loses what is deleted.
    pub entries: &'a mut Entries,
    /// Where the entries are stored, if in the cluster.
    pub inventory: Option<(&'a mut Inventory, &'a Seat)>,
}

type Refused<'a> = (&'a Write<'a>, Refusal);

impl Writer<'_> {
    /// As [`Inventory::save`].
    pub fn save(&mut self) -> Result<Option<Error>> {
        self.inventory.as_mut().map_or(Ok(None), |(inventory, seat)| inventory.save(self.api, seat, self.entries))
    }

    pub fn is_inventory_current(&self) -> Result<bool> {
        self.inventory.as_ref().map_or(Ok(true), |(inventory, _)| inventory.is_current(self.api))
    }

    /// Tries each write once, with no wait. True if all succeeded.
    pub fn try_all(&mut self, writes: &[Write]) -> bool {
        if step::is_dry_run() {
            return self.preview(writes).is_empty();
        }
        self.send(writes.iter().collect(), Api::send_once).is_empty()
    }

    /// One object's failure never stops another's write.
    pub fn write_all(&mut self, writes: &[Write]) -> Vec<Failure> {
        if step::is_dry_run() {
            return self.preview(writes);
        }
        let written: BTreeSet<&Id> = writes.iter().map(|write| &write.wanted.id).collect();
        let is_fresh = |wanted: &Wanted| wanted.definition.is_some_and(|id| written.contains(id));
        let mut failures = Vec::new();
        for writes in writes.chunk_by(|one, other| one.stage() == other.stage()) {
            let (stage, mut writes) = (writes[0].stage(), Vec::from_iter(writes));
            if stage == Stage::Custom {
                failures.extend(self.await_definitions(&mut writes));
            }
            let count = writes.len();
            let mut refused = self.send(writes, Api::send_all);
            // A pod may have come before its service account, or a binding before its role.
            if refused.len() < count {
                self.send_again(&mut refused, |_, refusal| matches!(refusal.status, 403 | 404));
            }

            self.outlast_definition_lag(&mut refused, is_fresh);
            for (write, refusal) in refused {
                if refusal.is_definite() {
                    write.withdraw(self.entries);
                }
                failures.extend(self.recover(write, refusal).err().map(|cause| write.wanted.failure(cause)));
            }
        }
        failures
    }

    pub fn request(&self, wanted: &Wanted) -> Request {
        if !wanted.reconcile {
            return self.create(wanted, "");
        }
        let path = format!("{}?fieldManager={MANAGER}&force=true", wanted.path());
        self.api.write("PATCH", &path, "application/apply-patch+yaml", wanted.object.body.as_str())
    }

    fn create(&self, wanted: &Wanted, more_query: &str) -> Request {
        let path = format!("{}?fieldManager={MANAGER}&fieldValidation=Strict{more_query}", wanted.collection);
        self.api.write("POST", &path, "application/json", wanted.object.body.as_str())
    }

    fn send<'w>(&mut self, writes: Vec<&'w Write<'w>>, send: fn(&Api, &[Request]) -> Vec<Reply>) -> Vec<Refused<'w>> {
        let requests: Vec<_> = writes.iter().map(|write| self.request(write.wanted)).collect();
        let replies = writes.into_iter().zip(send(self.api, &requests));
        replies.filter_map(|(write, reply)| Some((write, self.accept(write, reply).err()?))).collect()
    }

    fn send_again(&mut self, refused: &mut Vec<Refused>, again: impl Fn(&Wanted, &Refusal) -> bool) {
        let writes = refused.extract_if(.., |(write, refusal)| again(write.wanted, refusal)).map(|(write, _)| write);
        let still_refused = self.send(writes.collect(), Api::send_all);
        refused.extend(still_refused);
    }

    fn outlast_definition_lag(&mut self, refused: &mut Vec<Refused>, is_fresh: impl Fn(&Wanted) -> bool) {
        // What is still refused at the limit is reported with the server's own reason.
        let _ = wait::retry_within(DEFINITION_LAG, "a new definition to take effect", || {
            self.send_again(refused, |wanted, _| is_fresh(wanted));
            match refused.iter().find(|(write, _)| is_fresh(write.wanted)) {
                Some((_, refusal)) => Err(Error::transient(&refusal.error.message)),
                None => Ok(()),
            }
        });
    }

    fn accept(&mut self, write: &Write, reply: Reply) -> Result<(), Refusal> {
        let Write { wanted, live: before } = write;
        if !wanted.reconcile {
            match reply {
                Ok(_) => self.report.changed(Change::Created, &wanted.id),
                Err(refusal) if already_exists(&refusal) => {}
                Err(refusal) => return Err(refusal),
            }
            return Ok(());
        }
        let response = reply?;
        let live = self.adopt(wanted, response.json::<Partial>()?.metadata)?;
        match before {
            _ if response.status == 201 => self.report.changed(Change::Created, &wanted.id),
            Some(before) if before.resource_version == live.resource_version => self.report.outputs.unchanged += 1,
            _ => self.report.changed(Change::Configured, &wanted.id),
        }
        wanted.record(Some(&live), self.entries);
        Ok(())
    }

    fn apply(&self, wanted: &Wanted) -> Result<Metadata> {
        Ok(self.api.send(self.request(wanted))?.json::<Partial>()?.metadata)
    }

    /// Hands over the old manager's fields, if there are any, and applies again to drop the surplus.
    fn adopt(&self, wanted: &Wanted, mut metadata: Metadata) -> Result<Live> {
        wait::within(HANDOVER_LIMIT, "taking over its fields", || {
            let Some(patch) = adopt::handover(&metadata) else { return Ok(()) };
            let patched = self.send_handover(wanted, &patch);
            metadata = self.apply(wanted)?;
            patched
        })?;
        Ok(metadata.into())
    }

    /// The error is transient if the object has changed since the patch was made.
    fn send_handover(&self, wanted: &Wanted, patch: &Value) -> Result<()> {
        let path = format!("{}?fieldManager={MANAGER}", wanted.path());
        match self.api.send(self.api.write("PATCH", &path, "application/json-patch+json", patch.to_string())) {
            Err(refusal) if refusal.status == 409 => Err(Error::transient(refusal.error.message)),
            reply => Ok(reply.map(drop)?),
        }
    }

    /// Takes out the writes whose definition will not be established, and returns why.
    fn await_definitions(&self, writes: &mut Vec<&Write>) -> Vec<Failure> {
        let definitions: BTreeSet<&Id> = writes.iter().filter_map(|write| write.wanted.definition).collect();
        let mut failures = Vec::new();
        for id in definitions {
            let request = self.api.get(&member_path(DEFINITIONS, id));
            let established = || is_established(api::found(self.api.send(request.clone()))?);
            if let Err(error) = wait::within(WAIT_LIMIT, "it", established).context(id) {
                let stranded = writes.extract_if(.., |write| write.wanted.definition == Some(id));
                failures.extend(stranded.map(|write| write.wanted.failure(error.clone())));
            }
        }
        failures
    }

    pub fn recover(&mut self, write: &Write, refusal: Refusal) -> Result<()> {
        let Write { wanted, live } = write;
        let message = &refusal.error.message;
        let Some(live) = live.filter(|_| refusal.status == 422) else { return Err(refusal.error) };
        if !is_about_immutable_field(message) {
            let is_merge_conflict = live.has_former_apply && self.validate_as_new(wanted).is_ok();
            return if is_merge_conflict { self.adopt_before_apply(write, live) } else { Err(refusal.error) };
        }
        if !self.config.may_recreate(&wanted.id) {
            return Err(Error::failed(format!(
                "{message}; delete the object, or add {} to `recreate`",
                wanted.id.kind
            )));
        }
        self.recreate(wanted, live)
    }

    /// Whether the server would accept the manifest if the object did not exist.
    fn validate_as_new(&self, wanted: &Wanted) -> Result<()> {
        // The server validates before it looks for the name, so a conflict means that all else is right.
        match self.api.send(self.create(wanted, &format!("&{DRY_RUN}"))) {
            Err(refusal) if refusal.status != 409 => Err(refusal.error),
            _ => Ok(()),
        }
    }

    /// For a valid manifest that is invalid together with the fields of a former apply, such as a renumbered port.
    fn adopt_before_apply(&mut self, write: &Write, live: &Live) -> Result<()> {
        let wanted = write.wanted;
        if step::is_dry_run() {
            self.foresee(Change::Configured, wanted, TAKEOVER);
            return Ok(());
        }
        wait::within(HANDOVER_LIMIT, "taking over its fields", || {
            let metadata = self.api.send(self.api.get_metadata(&wanted.path()))?.json::<Partial>()?.metadata;
            adopt::handover(&metadata).map_or(Ok(()), |patch| self.send_handover(wanted, &patch))
        })?;
        match self.accept(write, self.api.send(self.request(wanted))) {
            Ok(()) => Ok(()),
            // The former fields may have hidden a change of an immutable one.
            Err(refusal) => {
                self.recover(&Write { wanted, live: Some(&Live { has_former_apply: false, ..live.clone() }) }, refusal)
            }
        }
    }

    fn recreate(&mut self, wanted: &Wanted, old: &Live) -> Result<()> {
        self.validate_as_new(wanted).context("it is not recreated, because its replacement would be refused")?;
        if step::is_dry_run() {
            self.foresee(Change::Recreated, wanted, "");
            return Ok(());
        }
        // The receipt is for the old UID, and would disown the new object if the run were killed.
        wanted.record(None, self.entries);
        self.save()?;
        api::found::<Value>(self.api.send(self.delete(&wanted.path(), &old.uid)))?;
        wait::within(WAIT_LIMIT, "its deletion", || {
            match api::found(self.api.send(self.api.get_metadata(&wanted.path())))? {
                Some(Partial { metadata }) if metadata.uid == old.uid => {
                    Err(Error::transient("it still has finalizers"))
                }
                _ => Ok(()),
            }
        })?;
        let live = self.apply(wanted).context("it was deleted, and could not be created again")?.into();
        self.report.changed(Change::Recreated, &wanted.id);
        wanted.record(Some(&live), self.entries);
        Ok(())
    }

    fn delete(&self, path: &str, uid: &str) -> Request {
        let options = json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"});
        self.api.write("DELETE", path, "application/json", options.to_string())
    }

    /// In the reverse of the order of writing.
    pub fn delete_all(&mut self, deletions: &[Deletion]) -> Vec<Failure> {
        let mut failures = Vec::new();
        if step::is_dry_run() {
            deletions.iter().for_each(|deletion| self.report.would(Change::Pruned, &deletion.id, ""));
            return failures;
        }
        for stage in [Stage::Interceptors, Stage::Ordinary, Stage::Foundations] {
            let deletions = || deletions.iter().filter(|deletion| Stage::of(&deletion.id) == stage);
            let requests: Vec<_> = deletions().map(|deletion| self.delete(&deletion.path, &deletion.uid)).collect();
            for (Deletion { id, file, .. }, reply) in deletions().zip(self.api.send_all(&requests)) {
                match reply {
                    Ok(_) => self.report.changed(Change::Pruned, id),
                    // It is gone, or another object has taken its name.
                    Err(refusal) if matches!(refusal.status, 404 | 409) && !refusal.is_unserved() => {}
                    Err(refusal) => {
                        failures.push(Failure::new(&format!("cannot prune what was in {file}"), id, refusal.error));
                        continue;
                    }
                }
                self.entries.remove(id);
            }
        }
        failures
    }
}

fn is_about_immutable_field(message: &str) -> bool {
    // The object's name comes first, and may contain one of the phrases.
    let causes = message.split_once(" is invalid: ").map_or(message, |(_, causes)| causes).to_ascii_lowercase();
    IMMUTABLE.iter().any(|phrase| causes.contains(phrase))
}

pub fn already_exists(refusal: &Refusal) -> bool {
    refusal.status == 409 && refusal.error.message.contains("already exists")
}

fn is_established(definition: Option<Value>) -> Result<()> {
    let definition = definition.ok_or_else(|| Error::failed("it was not created"))?;
    let conditions = definition["status"]["conditions"].as_array();
    let condition = |name: &str, status: &str| conditions?.iter().find(|c| c["type"] == name && c["status"] == status);
    match (condition("Established", "True"), condition("NamesAccepted", "False")) {
        (Some(_), _) => Ok(()),
        (None, Some(clash)) => {
            Err(Error::failed(format!("its names clash: {}", clash["message"].as_str().unwrap_or_default())))
        }
        (None, None) => Err(Error::transient("it is not established")),
    }
}
