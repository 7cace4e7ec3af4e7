//! Plans: parsing, expressions and the graph. Apart from reading the plan's files, nothing here has effects.

mod allow;
pub mod expr;
mod flow_count;
#[cfg(test)]
pub mod fuzz;
mod graph;
mod input;
mod json;
mod load;
mod lock;
mod node;
mod ordered_json;
mod remote;
pub mod schema;
mod slips;
mod source;
mod step;
mod vars;
pub mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use self::graph::{reachable, successors};
pub use self::input::{open_regular, read_bytes, read_text};
pub use self::load::{load, load_inline, load_text, read_document};
pub use self::lock::{Lock, Locked, Shelf};
pub use self::node::{Node, Value};
pub use self::ordered_json::serialize_in_plan_order;
pub use self::remote::{Image, Origin, Remote, is_loopback, is_safe_from_others};
pub use self::source::{Location, Problem, Source, Sources, did_you_mean};
pub use self::vars::Globals;
use crate::grants::Grants;
use crate::paths;

pub struct Plan {
    /// The path that it was loaded by. `None` for a plan that has no file of its own.
    pub file: Option<PathBuf>,
    pub name: Option<String>,
    pub sources: Sources,
    /// The other files that it was read from, by their absolute paths: lock files, and the manifests
    /// of vendored plugins.
    pub extra_files: Vec<PathBuf>,
    pub globals: Globals,
    pub secrets: BTreeMap<String, SecretSource>,
    pub instance: Option<Node>,
    /// In the order written. Steps refer to one another by their place here.
    pub steps: Vec<Step>,
}

pub enum SecretSource {
    File(String),
    Env(String),
    Command(Vec<String>),
    /// It has an error, or needs the environment of another machine. Such a plan is never run here.
    Unknown {
        is_file: bool,
    },
}

pub struct Step {
    pub name: String,
    pub at: Location,
    /// Where its relative paths start.
    pub directory: String,
    pub uses: Vec<Uses>,
    pub with: Node,
    pub condition: Option<Node>,
    pub needs: Vec<usize>,
    pub after: Vec<usize>,
    pub allow: Option<Arc<Grants>>,
    pub when: When,
    pub timeout: Option<Duration>,
    pub retries: u32,
    pub optional: bool,
    pub trusted: bool,
    pub every: Option<Duration>,
    pub watch: Vec<String>,
    /// An outside step that is not trusted, and whose outputs reach this one.
    pub steered_by: Option<usize>,
    /// It has an error already, or an `allow` that is not known here, so checking its grants would only add noise.
    pub flawed: bool,
}

pub struct Uses {
    pub at: Location,
    pub written: String,
    /// The local file of a path or of a vendored plugin.
    pub file: Option<PathBuf>,
    pub remote: Option<Remote>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Always,
    PerInstance,
    Once,
}

impl Plan {
    pub fn empty(globals: Globals) -> Self {
        Self {
            file: None,
            name: None,
            sources: Sources::default(),
            extra_files: Vec::new(),
            globals,
            secrets: BTreeMap::new(),
            instance: None,
            steps: Vec::new(),
        }
    }

    /// Each remote plugin once, with the first step that uses it.
    pub fn remotes(&self) -> impl Iterator<Item = (&Step, &Uses, &Remote)> {
        let all = self.steps.iter().flat_map(|step| step.uses.iter().map(move |uses| (step, uses)));
        let remotes = all.filter_map(|(step, uses)| Some((step, uses, uses.remote.as_ref()?)));
        let mut seen = BTreeSet::new();
        remotes.filter(move |(_, uses, _)| seen.insert(&uses.written))
    }
}

impl Uses {
    /// A relative path starts at `directory`.
    pub fn parse(at: Location, written: &str, directory: &str) -> Result<Self, String> {
        let remote = written.contains("://").then(|| Remote::parse(written)).transpose()?;
        let is_file = remote.is_none() && (written.contains('/') || written.ends_with(".wasm"));
        Ok(Self { at, written: written.into(), file: is_file.then(|| paths::join(directory, written).into()), remote })
    }

    pub fn is_outside(&self) -> bool {
        self.file.is_some() || self.remote.is_some()
    }
}

impl Step {
    pub fn has_outside_plugin(&self) -> bool {
        self.uses.iter().any(Uses::is_outside)
    }

    /// The most that one of the step's plugins may be granted. `None` is no limit.
    pub fn ceiling(&self, uses: &Uses) -> Option<Arc<Grants>> {
        match uses.is_outside() {
            true => Some(self.allow.clone().unwrap_or_default()),
            false if self.has_outside_plugin() && self.steered_by.is_none() => None,
            false => self.allow.clone(),
        }
    }

    pub fn predecessors(&self) -> impl Iterator<Item = usize> {
        self.needs.iter().chain(&self.after).copied()
    }

    pub fn references(&self) -> Vec<(Location, &expr::Reference)> {
        self.condition.iter().chain([&self.with]).flat_map(Node::references).collect()
    }

    /// A digest of its plugins and its config, which changes only when the plan or a var is edited.
    pub fn digest_definition(&self, globals: &Globals) -> String {
        let mut hasher = expr::DefinitionHasher::new(globals);
        self.uses.iter().for_each(|uses| hasher.add_text(&uses.written));
        hasher.add_value(&self.with.value);
        hasher.finish()
    }

    pub fn repeats(&self) -> bool {
        self.every.is_some() || !self.watch.is_empty()
    }
}
