//! What a run tells the user.

use std::collections::BTreeSet;

use bootwright_sdk::prelude::*;

use crate::digest::Digest;
use crate::identity::Id;
use crate::plan::Failure;
use crate::preview::Foreseen;

const NOTICES_KEY: &str = "notices";

#[derive(Default, Serialize, JsonSchema)]
pub struct Outputs {
    /// How many objects were created.
    pub created: usize,
    /// How many were changed, or created again.
    pub configured: usize,
    /// How many were deleted.
    pub pruned: usize,
    /// How many addons were as they should be.
    pub unchanged: usize,
    /// How many have no mode, and were left alone.
    pub ignored: usize,
    /// How many are no longer in the files, and were not pruned.
    pub kept: usize,
    /// False if the addons were left to another master.
    pub leader: bool,
}

#[derive(Clone, Copy)]
pub enum Change {
    Created,
    Configured,
    Recreated,
    Pruned,
}

#[derive(Default)]
pub struct Report {
    pub outputs: Outputs,
    pub failures: Vec<Failure>,
    /// Warnings of conditions that last from pass to pass.
    pub notices: Vec<String>,
    /// The same, where nothing is amiss.
    pub notes: Vec<String>,
    pub foreseen: Foreseen,
    written: BTreeSet<Id>,
}

impl Report {
    /// Gives the verb for the change, and its past tense.
    fn count(&mut self, change: Change) -> (&'static str, &'static str) {
        let (count, verb) = match change {
            Change::Created => (&mut self.outputs.created, ("create", "created")),
            Change::Configured => (&mut self.outputs.configured, ("configure", "configured")),
            Change::Recreated => (&mut self.outputs.configured, ("recreate", "recreated")),
            Change::Pruned => (&mut self.outputs.pruned, ("prune", "pruned")),
        };
        *count += 1;
        verb
    }

    pub fn changed(&mut self, change: Change, id: &Id) {
        // A pass that starts over applies again, and the server takes that for a change of some kinds.
        if !self.written.insert(id.clone()) && matches!(change, Change::Configured) {
            return;
        }
        step::changed(format!("{} {id}", self.count(change).1));
    }

    pub fn would(&mut self, change: Change, id: &Id, detail: &str) {
        let detail = if detail.is_empty() { String::new() } else { format!(" ({detail})") };
        step::changed(format!("would {} {id}{detail}", self.count(change).0));
    }

    pub fn fail(&mut self, error: Error) {
        self.failures.push(Failure { id: None, error });
    }

    /// Gives the notices, unless the pass before gave the same, and then the verdict.
    pub fn finish(self) -> Result<Outputs> {
        let all: Vec<&String> = self.notes.iter().chain(&self.notices).collect();
        let digest = (!all.is_empty()).then(|| Digest::of(&all).to_string().into_bytes());
        let is_new = step::recall(NOTICES_KEY)? != digest;
        if is_new || step::current().round == 0 {
            self.notes.iter().for_each(step::info);
            self.notices.iter().for_each(step::warn);
        }
        if is_new {
            step::remember(NOTICES_KEY, digest.as_deref())?;
        }
        let lines: Vec<&str> = self.failures.iter().map(|failure| failure.error.message.as_str()).collect();
        let may_pass = self.failures.iter().all(|failure| failure.error.kind == ErrorKind::Transient);
        let kind = if may_pass { ErrorKind::Transient } else { ErrorKind::Failed };
        match lines[..] {
            [] => Ok(self.outputs),
            [line] => Err(Error::new(kind, line)),
            _ => Err(Error::new(kind, format!("{} failures:\n{}", lines.len(), lines.join("\n")))),
        }
    }
}
