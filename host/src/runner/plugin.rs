//! A loaded plugin, and the three things that it is asked.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Map, Value as Json};

use crate::access::{Access, Editor, ExternalStep, Round};
use crate::error::{Error, Result};
use crate::grants::Grants;
use crate::plan::{Step, Uses};
use crate::runtime::{Call, Code, Shape};
use crate::wit::Outcome;
use crate::wit::step::Context;

const MAX_OUTPUTS_BYTES: usize = 1 << 20;
/// How often a plugin may read what it was granted and ask again.
const MAX_ASKS: usize = 8;

pub type Outputs = Map<String, Json>;

pub struct Plugin {
    code: Code,
    pub name: String,
    pub version: String,
    pub config_schema: Json,
    pub outputs_schema: Json,
}

/// A plugin in the place that a step gives it.
pub struct Task<'a> {
    pub plugin: &'a Plugin,
    pub step: &'a Step,
    pub uses: &'a Uses,
    pub directory: &'a str,
    pub round: &'a Arc<Round>,
    pub successes: u64,
    pub config: String,
}

pub enum Ending {
    Done(Outputs),
    Skipped(String),
}

fn context(round: &Round, directory: &str, allow: Option<&Grants>, successes: u64) -> Context {
    let facts = &round.shared.machine.facts;
    Context {
        name: round.log.step.clone(),
        directory: directory.into(),
        arch: facts.arch.clone(),
        hostname: facts.hostname.clone(),
        allow: allow.map(Grants::to_wit),
        round: successes,
    }
}

impl Plugin {
    pub async fn describe(code: Code, round: Arc<Round>) -> Result<Self> {
        let access = Access::for_deciding(round.clone(), &Grants::default(), None);
        let description = round.bounded(code.describe(Call { access, context: context(&round, "/", None, 0) })).await?;
        let schema = |text: &str| {
            serde_json::from_str(text).map_err(|cause| Error::invalid(format!("its schema is not JSON: {cause}")))
        };
        Ok(Self {
            code,
            config_schema: schema(&description.config_schema)?,
            outputs_schema: schema(&description.outputs_schema)?,
            name: description.name,
            version: description.version,
        })
    }

    pub fn shape(&self) -> Shape {
        self.code.shape()
    }

    /// The names of its outputs. `None` if it does not promise that there are no others.
    pub fn output_names(&self) -> Option<Vec<&str>> {
        let schema = &self.outputs_schema;
        let closed = matches!(schema["additionalProperties"], Json::Null | Json::Bool(false));
        match schema["properties"].as_object() {
            Some(names) if closed => Some(names.keys().map(String::as_str).collect()),
            _ => (schema["type"] == "null").then(Vec::new),
        }
    }
}

impl Task<'_> {
    fn call(&self, access: Arc<Access>) -> Call {
        if let Some(external_step) = self.get_external_step() {
            access.mark_external(external_step);
        }
        let allow = self.step.ceiling(self.uses).filter(|_| self.step.allow.is_some());
        Call { access, context: context(self.round, self.directory, allow.as_deref(), self.successes) }
    }

    /// Asks once. Also tells whether the plugin wanted to read more than `readable` to decide.
    pub async fn ask(&self, readable: &Grants) -> (Result<Grants>, bool) {
        let access = Access::for_deciding(self.round.clone(), readable, self.step.ceiling(self.uses));
        let asked = self.plugin.code.grants(self.call(access.clone()), &self.config).await;
        let asked = asked.and_then(Grants::parse).and_then(|grants| access.requested_grants.add_to(grants));
        (asked, access.path_denied.load(Relaxed))
    }

    /// Refuses grants that are not allowed, with the lines that would allow them.
    pub fn check_allowed(&self, asked: &Grants) -> Result<()> {
        let lines = self.step.ceiling(self.uses).map(|ceiling| asked.beyond(&ceiling).lines()).unwrap_or_default();
        if lines.is_empty() {
            return self.check_executed_paths(asked);
        }
        Err(Error::denied(format!(
            "denied: {} asks for more than the step allows. To permit it, add to the step's `allow` block:\n  {}",
            self.uses.written,
            lines.join("\n  ")
        )))
    }

    async fn settle_grants(&self) -> Result<Grants> {
        let mut readable = Grants::default();
        for _ in 0..MAX_ASKS {
            let (asked, wants_to_read) = self.ask(&readable).await;
            let asked = asked?;
            let known = readable.read.len();
            readable.read.extend(asked.reading_only().read);
            if !wants_to_read || readable.read.len() == known {
                return self.check_allowed(&asked).map(|()| asked);
            }
        }
        Err(Error::invalid(format!("the plugin has not settled on its grants after {MAX_ASKS} turns")))
    }

    pub async fn run(&self) -> Result<Ending> {
        let grants = self.settle_grants().await?;
        let runs_untrusted_code = self.find_untrusted_code(&grants).is_some();
        let access = Access::for_run(self.round.clone(), grants, self.step.ceiling(self.uses));
        if runs_untrusted_code && self.get_external_step().is_none() {
            access.mark_external(ExternalStep { is_trusted: false, has_untrusted_environment: false });
        }
        access
            .begin_invocation(&self.plugin.name, &self.plugin.version, &self.config, self.step.uses.len() == 1)
            .await?;
        let call = self.plugin.code.run(self.call(access.clone()), &self.config);
        match access.track_download_edits(Editor::of_step(self.step), call).await? {
            _ if self.round.log.marked_too_much() => Err(Error::failed("too many secrets")),
            Outcome::Skipped(reason) => Ok(Ending::Skipped(reason)),
            Outcome::Done(text) if text.len() > MAX_OUTPUTS_BYTES => {
                Err(Error::failed("its outputs are past the limit of 1 MiB"))
            }
            Outcome::Done(text) => match serde_json::from_str::<Option<Outputs>>(&text) {
                Ok(outputs) => Ok(Ending::Done(outputs.unwrap_or_default())),
                Err(cause) => Err(Error::failed(format!("its outputs are not a JSON object: {cause}"))),
            },
        }
    }
}
