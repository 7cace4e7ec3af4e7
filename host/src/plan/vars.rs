//! What expressions know before a run: `vars`, `env` and `machine`.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use super::expr::{Fault, Reference, Root, Scope};
use super::{Node, Problem, Value, did_you_mean, graph, yaml};
use crate::machine::Facts;

/// For all of a plan's expressions together, as each step may copy what one value can hold.
const MAX_COPIED: usize = 256 << 20;

pub struct Globals {
    vars: BTreeMap<String, Value>,
    copied: usize,
    pub env: BTreeMap<String, String>,
    /// The variables that are set, but absent from `env` because their values are not UTF-8.
    pub non_utf8_env: BTreeSet<String>,
    env_is_known: bool,
    pub machine: Facts,
}

impl Scope for Globals {
    fn lookup(&self, reference: &Reference) -> Result<Value, Fault> {
        let name = &reference.name;
        match (reference.root, name.as_str()) {
            (Root::Vars, _) => {
                let hint = || did_you_mean(name, self.vars.keys().map(|key| &**key));
                let unknown = || Fault::Wrong(format!("there is no var `{name}`. {}", hint()));
                reference.part_of(self.vars.get(name).ok_or_else(unknown)?).cloned()
            }
            (Root::Env, _) if !self.env_is_known => Err(Fault::Unknown),
            (Root::Env, _) if self.non_utf8_env.contains(name) => Err(Fault::Wrong(format!(
                "the value of the variable {name} is not UTF-8: encode it, such as in base64"
            ))),
            (Root::Env, _) => self.env.get(name).map(|text| Value::Plain(text.clone())).ok_or_else(|| {
                Fault::Undefined(format!("the variable {name} is not set: set it, or give a default with `??`"))
            }),
            (Root::Machine, "arch") => Ok(Value::Text(self.machine.arch.clone())),
            (Root::Machine, "hostname") => Ok(Value::Text(self.machine.hostname.clone())),
            (Root::Machine, _) => {
                Err(Fault::Wrong(format!("`machine` has no `{name}`. {}", did_you_mean(name, ["arch", "hostname"]))))
            }
            (Root::Steps | Root::Secrets, _) => {
                Err(Fault::Wrong("only `with`, `if` and `instance` can refer to `steps` or `secrets`".into()))
            }
        }
    }
}

impl Globals {
    pub fn new(env: BTreeMap<String, String>, machine: Facts) -> Self {
        Self { vars: BTreeMap::new(), copied: 0, env, non_utf8_env: BTreeSet::new(), env_is_known: true, machine }
    }

    pub fn without_env(self) -> Self {
        Self { env: BTreeMap::new(), env_is_known: false, ..self }
    }

    pub fn var(&self, name: &str) -> Option<&Value> {
        self.vars.get(name)
    }

    /// A default may refer to other vars, wherever they stand. An override is never evaluated.
    pub(super) fn define(
        &mut self,
        mut defaults: IndexMap<String, Node>,
        overrides: &[(String, Value)],
        problems: &mut Vec<Problem>,
    ) {
        for (name, given) in overrides {
            let value = match defaults.get(name) {
                Some(default) => override_value(default, given),
                None => {
                    Err(format!("the plan has no such var. {}", did_you_mean(name, defaults.keys().map(|key| &**key))))
                }
            };
            match value {
                Ok(value) => drop(self.vars.insert(name.clone(), value)),
                Err(cause) => problems.push(Problem::general(format!("--var {name}: {cause}"))),
            }
        }
        defaults.retain(|name, _| !self.vars.contains_key(name));
        defaults.values_mut().for_each(|default| default.compile(problems));
        let mut users = vec![Vec::new(); defaults.len()];
        for (user, default) in defaults.values().enumerate() {
            let references = default.references().into_iter().filter(|(_, reference)| reference.root == Root::Vars);
            references.filter_map(|(_, var)| defaults.get_index_of(&var.name)).for_each(|used| users[used].push(user));
        }
        let mut room = Some(yaml::MAX_EXPANSION);
        for index in graph::order(&users) {
            let (name, default) = defaults.get_index_mut(index).expect("the order is of these vars");
            let mut value = Value::Unknown;
            if let Some(left) = room {
                self.meter(default, problems);
                value = default.evaluate(self, problems).value;
                room = left.checked_sub(value.weight());
                problems.extend(room.is_none().then(|| default.at.problem("the vars expand past 32 MiB, the limit")));
            }
            self.vars.insert(name.clone(), value);
        }
        defaults.retain(|name, _| !self.vars.contains_key(name));
        for (name, default) in defaults {
            problems.push(default.at.problem(format!("the var `{name}` rests on a circle of vars")));
            self.vars.insert(name, Value::Unknown);
        }
    }

    /// Counts what a value's expressions may copy out of the vars. Past the limit, it becomes unknown.
    pub(super) fn meter(&mut self, node: &mut Node, problems: &mut Vec<Problem>) {
        for (at, reference) in node.references().into_iter().filter(|(_, reference)| reference.root == Root::Vars) {
            if !self.is_overdrawn() {
                let part = self.vars.get(&reference.name).and_then(|var| reference.part_of(var).ok());
                self.copied += part.map_or(0, Value::weight);
                let cause = "the plan's expressions copy more than 256 MiB out of its vars, the limit";
                problems.extend(self.is_overdrawn().then(|| at.problem(cause)));
            }
        }
        if self.is_overdrawn() && !node.references().is_empty() {
            node.value = Value::Unknown;
        }
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        self.copied > MAX_COPIED
    }

    /// What is wrong with a name, whether or not its value is ever asked for.
    pub(super) fn misspelling(&self, reference: &Reference) -> Option<String> {
        if reference.root == Root::Vars && self.vars.contains_key(&reference.name) {
            return None;
        }
        if let Err(Fault::Wrong(cause)) = self.lookup(reference) { Some(cause) } else { None }
    }
}

/// Text as it is typed, unless the default shows that a list or a map is wanted.
fn override_value(default: &Node, given: &Value) -> Result<Value, String> {
    match (&default.value, given) {
        (Value::List(_) | Value::Map(_), Value::Plain(text)) => {
            let mut problems = Vec::new();
            let parsed =
                yaml::parse(text, 0, &mut problems).and_then(|node| problems.pop().map_or(Ok(node.value), Err));
            parsed.map_err(|problem| problem.message)
        }
        _ => Ok(given.clone()),
    }
}
