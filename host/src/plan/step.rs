//! Reads the keys of one step.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;

use super::node::Key;
use super::source::MAX_PROBLEMS;
use super::{Globals, Node, Problem, Step, Uses, Value, When, allow, did_you_mean};
use crate::paths;

const KEYS: [&str; 13] = [
    "uses", "with", "needs", "after", "if", "allow", "when", "timeout", "retries", "optional", "trusted", "every",
    "watch",
];

/// What `uses: cloud` stands for.
const CLOUDS: [&str; 4] = ["cloud-aws", "cloud-gce", "cloud-azure", "cloud-nocloud"];

pub fn read(
    key: &Key,
    node: &Node,
    directory: &str,
    globals: &mut Globals,
    names: &IndexSet<&str>,
    all: &mut Vec<Problem>,
) -> Step {
    let mut fields = Fields { node, globals, problems: node.check_keys(&KEYS), unknown: Vec::new() };
    let well_formed =
        key.name.len() <= 64 && key.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    if key.name.is_empty() || !well_formed {
        fields.problems.push(key.at.problem("a step's name is up to 64 letters, digits, `-` and `_`"));
    }
    let plugins: Vec<Uses> = fields.each("uses", |item| uses(item, directory)).into_iter().flatten().collect();
    if plugins.is_empty() && fields.problems.is_empty() && fields.unknown.is_empty() {
        fields.problems.push(key.at.problem("`uses` is missing: name a plugin"));
    }
    let step_named = |item: &Node| {
        let name = item.text()?;
        let unknown =
            || item.at.problem(format!("there is no step `{name}`. {}", did_you_mean(name, names.iter().copied())));
        names.get_index_of(name).ok_or_else(unknown)
    };
    let mut with = node.get("with").cloned().unwrap_or(Value::Null.at(key.at));
    with.compile(&mut fields.problems);
    let mut condition = node.get("if").cloned();
    condition.iter_mut().for_each(|condition| condition.compile_condition(&mut fields.problems));
    condition.iter_mut().chain([&mut with]).for_each(|node| fields.globals.meter(node, &mut fields.problems));
    let allow = fields.settled("allow").map(|block| Arc::new(allow::read(&block, directory, &mut fields.problems)));
    let step = Step {
        name: key.name.clone(),
        at: key.at,
        directory: directory.into(),
        uses: plugins,
        with,
        condition,
        needs: fields.each("needs", step_named),
        after: fields.each("after", step_named),
        // An empty block allows nothing, which is not the same as having none.
        allow: allow.or_else(|| node.map().ok()?.iter().any(|(key, _)| key.name == "allow").then(Arc::default)),
        when: fields.one("when", when).unwrap_or(When::Always),
        timeout: fields.one("timeout", positive),
        retries: fields.one("retries", retries).unwrap_or(0),
        optional: fields.one("optional", Node::boolean).unwrap_or(false),
        trusted: fields.one("trusted", Node::boolean).unwrap_or(false),
        every: fields.one("every", positive),
        watch: fields.each("watch", |item| Ok(paths::join(directory, item.text()?))),
        steered_by: None,
        flawed: !fields.problems.is_empty() || fields.unknown.contains(&"allow"),
    };
    if step.repeats() && step.when != When::Always {
        fields.problems.push(key.at.problem("`every` and `watch` would never run it again: remove `when`"));
    }
    all.extend(fields.problems.into_iter().map(|problem| problem.about(format_args!("step {}", key.name))));
    step
}

struct Fields<'a> {
    node: &'a Node,
    globals: &'a mut Globals,
    problems: Vec<Problem>,
    /// The keys that need the environment of another machine, or whose error has been noted.
    unknown: Vec<&'static str>,
}

impl Fields<'_> {
    /// A key whose value is fixed before the run. `None` if it is absent, or its error has been noted.
    fn settled(&mut self, key: &'static str) -> Option<Node> {
        let mut node = self.node.get(key)?.clone();
        node.compile(&mut self.problems);
        self.globals.meter(&mut node, &mut self.problems);
        let node = node.evaluate(self.globals, &mut self.problems);
        self.unknown.extend((!node.is_known()).then_some(key));
        Some(node).filter(|node| node.is_known() && !node.is_null())
    }

    fn one<T>(&mut self, key: &'static str, read: impl Fn(&Node) -> Result<T, Problem>) -> Option<T> {
        read(&self.settled(key)?).map_err(|problem| self.problems.push(problem.about(key))).ok()
    }

    fn each<T>(&mut self, key: &'static str, read: impl Fn(&Node) -> Result<T, Problem>) -> Vec<T> {
        let Some(node) = self.settled(key) else { return Vec::new() };
        let mut items = Vec::new();
        for item in node.one_or_more().iter().filter(|item| !item.is_null()) {
            if self.problems.len() < MAX_PROBLEMS {
                items.extend(read(item).map_err(|problem| self.problems.push(problem.about(key))).ok());
            }
        }
        items
    }
}

fn uses(node: &Node, directory: &str) -> Result<Vec<Uses>, Problem> {
    match node.text()? {
        "cloud" => CLOUDS.iter().map(|name| plugin(node, name, directory)).collect(),
        written => Ok(vec![plugin(node, written, directory)?]),
    }
}

fn plugin(node: &Node, written: &str, directory: &str) -> Result<Uses, Problem> {
    Uses::parse(node.at, written, directory).map_err(|cause| node.at.problem(cause))
}

fn when(node: &Node) -> Result<When, Problem> {
    match node.text()? {
        "always" => Ok(When::Always),
        "per-instance" => Ok(When::PerInstance),
        "once" => Ok(When::Once),
        _ => Err(node.expected("always, per-instance or once")),
    }
}

fn positive(node: &Node) -> Result<Duration, Problem> {
    Some(node.duration()?).filter(|duration| !duration.is_zero()).ok_or_else(|| node.expected("a time above zero"))
}

fn retries(node: &Node) -> Result<u32, Problem> {
    node.integer()?.try_into().map_err(|_| node.expected("a count from 0"))
}
