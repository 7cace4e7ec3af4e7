//! Reads a plan and the files that it includes.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};

use super::node::Key;
use super::source::{MAX_PROBLEMS, Source};
use super::{Globals, Location, Node, Plan, Problem, SecretSource, Sources, Value};
use super::{graph, lock, reachable, read_text, slips, step, yaml};
use crate::paths;

const MAX_FILES: usize = 256;
/// For all of a plan's files together.
const MAX_BYTES: usize = 64 << 20;
const MAX_NAME_BYTES: usize = 128;
const MAX_STEPS: usize = 10_000;
const KEYS: [&str; 7] = ["version", "name", "include", "vars", "secrets", "instance", "steps"];

/// Gives all the plan that could be made out, so that later checks can add their problems to these.
pub fn load(path: &Path, globals: Globals, overrides: &[(String, Value)]) -> (Plan, Vec<Problem>) {
    let mut loader = Loader::default();
    loader.file(path, None);
    let (plan, problems) = assemble(loader, globals, overrides);
    (Plan { file: Some(path.into()), ..plan }, problems)
}

/// A plan of the host's own making.
pub fn load_text(text: &str, globals: Globals) -> (Plan, Vec<Problem>) {
    let mut loader = Loader::default();
    let source = Source { name: "bootwright's own plan".into(), directory: "/".into(), text: text.into() };
    let parsed = loader.parse_source(source).map(Some);
    loader.document(parsed, Path::new("/"), true);
    assemble(loader, globals, &[])
}

/// Reads a file that is no plan, but may hold one.
pub fn read_document(path: &Path) -> (Sources, Option<Node>, Vec<Problem>) {
    let mut loader = Loader::default();
    let document = loader.parse(path, None).map_err(|problem| loader.problems.push(problem)).ok().flatten();
    (loader.sources, document, loader.problems)
}

/// A plan that stands inside the one document of `sources`, whose version speaks for it.
pub fn load_inline(
    sources: Sources,
    plan: Node,
    globals: Globals,
    overrides: &[(String, Value)],
) -> (Plan, Vec<Problem>) {
    let path = sources.0[0].name.clone();
    let mut loader = Loader { sources, ..Loader::default() };
    loader.document(Ok(Some(plan)), &path, false);
    assemble(loader, globals, overrides)
}

fn assemble(mut loader: Loader, mut globals: Globals, overrides: &[(String, Value)]) -> (Plan, Vec<Problem>) {
    if loader.steps.len() > MAX_STEPS {
        loader
            .problems
            .push(Problem::general(format!("the plan has {} steps, and the limit is {MAX_STEPS}", loader.steps.len())));
        loader.incomplete = true;
    }
    let vars = if loader.incomplete { IndexMap::new() } else { loader.winning_vars() };
    let Loader { sources, name, secrets, mut instance, steps, mut problems, incomplete, .. } = loader;
    if incomplete {
        // Whatever refers to the missing part would be reported too, and wrongly.
        return (Plan { sources, ..Plan::empty(globals) }, problems);
    }
    globals.define(vars, overrides, &mut problems);
    let name = name.and_then(|name| read_name(name, &mut globals, &mut problems));
    let directory = |at: Location| sources.0[at.file].directory.as_str();
    let secrets = secrets.into_iter().map(|(name, (key, mut node))| {
        node.compile(&mut problems);
        globals.meter(&mut node, &mut problems);
        let node = node.evaluate(&globals, &mut problems);
        let unknown = SecretSource::Unknown { is_file: node.get("file").is_some() || node.map().is_err() };
        if !node.is_known() {
            return (name, unknown);
        }
        let source = secret_source(&node, directory(key.at));
        (
            name.clone(),
            source.map_err(|problem| problems.push(problem.about(format_args!("secret {name}")))).unwrap_or(unknown),
        )
    });
    let secrets = secrets.collect();
    instance.iter_mut().for_each(|node| node.compile(&mut problems));
    instance.iter_mut().for_each(|node| globals.meter(node, &mut problems));
    let names: IndexSet<&str> = steps.keys().map(String::as_str).collect();
    let read_step = |(key, node): &(Key, Node)| {
        let goes_on = problems.len() < MAX_PROBLEMS;
        goes_on.then(|| step::read(key, node, directory(key.at), &mut globals, &names, &mut problems))
    };
    let steps = steps.values().map(read_step).collect::<Option<_>>().filter(|_| !globals.is_overdrawn());
    let steps = steps.unwrap_or_default();
    let mut plan = Plan { file: None, name, sources, extra_files: Vec::new(), globals, secrets, instance, steps };
    if plan.steps.len() == names.len() {
        graph::link(&mut plan, &mut problems);
    }
    if problems.len() >= MAX_PROBLEMS {
        problems.truncate(MAX_PROBLEMS - 1);
        problems.push(Problem::general(format!("checking stopped at {MAX_PROBLEMS} errors: there may be more")));
        plan.steps.clear();
    }
    problems.extend(lock::apply(&mut plan).err());
    (plan, problems)
}

#[derive(Default)]
struct Loader {
    sources: Sources,
    /// That of the main file. An included file's `name` applies only when that file is run itself.
    name: Option<Node>,
    /// The real path of each file, and its place in `sources`.
    seen: Vec<(PathBuf, usize)>,
    /// Each with all its definitions.
    vars: IndexMap<String, Vec<(Key, Node)>>,
    secrets: IndexMap<String, (Key, Node)>,
    instance: Option<Node>,
    steps: IndexMap<String, (Key, Node)>,
    problems: Vec<Problem>,
    incomplete: bool,
    /// A limit has been passed.
    is_full: bool,
    /// Each file, with one that it includes.
    includes: HashSet<(usize, usize)>,
    tally: yaml::Tally,
}

impl Loader {
    fn file(&mut self, path: &Path, included_at: Option<Location>) {
        let parsed = self.parse(path, included_at);
        self.document(parsed, path, included_at.is_none());
    }

    fn document(&mut self, parsed: Result<Option<Node>, Problem>, path: &Path, is_main: bool) {
        let document = match parsed {
            Ok(Some(document)) => document,
            Ok(None) => return,
            Err(problem) => {
                self.is_full |= problem.message.ends_with("the limit");
                self.problems.push(problem);
                self.incomplete = true;
                return;
            }
        };
        self.problems.extend(document.check_keys(&KEYS));
        match document.get("version") {
            Some(version) if version.value.scalar() != Some("1") => {
                let found = version.value.shown();
                self.problems
                    .push(version.at.problem(format!("this bootwright reads plans of version 1, not {found}")));
            }
            None if is_main => self.problems.push(document.at.problem("a plan starts with `version: 1`")),
            _ => {}
        }
        if is_main {
            self.name = document.get("name").cloned();
        }
        for (key, default) in self.section(&document, "vars") {
            self.vars.entry(key.name.clone()).or_default().push((key, default));
        }
        for include in document.get("include").map(Node::one_or_more).unwrap_or_default() {
            match include.text() {
                // The limits are shared, so the next file would pass them too.
                Ok(_) if self.problems.len() >= MAX_PROBLEMS || self.is_full => self.incomplete = true,
                Ok(name) => self.file(&path.parent().unwrap_or(path).join(name), Some(include.at)),
                Err(problem) => self.problems.push(problem),
            }
        }
        for (section, noun) in [("secrets", "secret"), ("steps", "step")] {
            for (key, node) in self.section(&document, section) {
                let known = if section == "steps" { &mut self.steps } else { &mut self.secrets };
                if let Some((first, _)) = known.insert(key.name.clone(), (key.clone(), node)) {
                    self.twice(noun, &key, first.at);
                }
            }
        }
        if let Some(instance) = document.get("instance")
            && let Some(first) = self.instance.replace(instance.clone())
        {
            self.twice("key", &Key::new(instance.at, "instance".into()), first.at);
        }
    }

    /// A file's vars win over those of the files that it includes, whichever way those were first reached.
    fn winning_vars(&mut self) -> IndexMap<String, Node> {
        let mut included = vec![Vec::new(); self.sources.0.len()];
        self.includes.iter().for_each(|(file, other)| included[*file].push(*other));
        let below: Vec<Vec<bool>> =
            (0..included.len()).map(|file| reachable(included.len(), &[file], |file| &included[file])).collect();
        let mut winners = IndexMap::new();
        for (name, mut rivals) in std::mem::take(&mut self.vars) {
            let beats = |one: &Key, other: &Key| below[one.at.file][other.at.file];
            let best = (0..rivals.len()).fold(0, |best, next| {
                let (holder, challenger) = (&rivals[best].0, &rivals[next].0);
                if beats(challenger, holder) && !beats(holder, challenger) { next } else { best }
            });
            let (winner, default) = rivals.swap_remove(best);
            for (key, _) in rivals.iter().filter(|(key, _)| !beats(&winner, key)) {
                self.twice("var", key, default.at);
            }
            winners.insert(name, default);
        }
        winners
    }

    fn twice(&mut self, noun: &str, key: &Key, first: Location) {
        let message = format!("the {noun} `{}` is also defined at {}: keep one", key.name, self.sources.place(first));
        self.problems.push(key.at.problem(message));
    }

    fn section(&mut self, document: &Node, name: &str) -> Vec<(Key, Node)> {
        let entries = document.get(name).map_or(Ok(&[][..]), Node::map);
        entries.map_err(|problem| self.problems.push(problem.about(name))).unwrap_or_default().to_vec()
    }

    /// `None` for a file that has been read already.
    fn parse(&mut self, path: &Path, included_at: Option<Location>) -> Result<Option<Node>, Problem> {
        let unreadable =
            |cause: io::Error| Problem { at: included_at, message: format!("cannot read {}: {cause}", path.display()) };
        let absolute = std::path::absolute(path).map_err(unreadable)?;
        let directory = absolute.parent().unwrap_or(&absolute).canonicalize().map_err(unreadable)?;
        let identity = directory.join(path.file_name().unwrap_or_default());
        if identity.to_str().is_none() {
            // Its relative paths would start in a directory of another name.
            return Err(unreadable(io::Error::other(format!("the path {identity:?} is not UTF-8: rename it"))));
        }
        let known = self.seen.iter().find(|(other, _)| *other == identity).map(|(_, file)| *file);
        self.includes.extend(included_at.map(|at| (at.file, known.unwrap_or(self.sources.0.len()))));
        if known.is_some() {
            return Ok(None);
        }
        if self.sources.0.len() == MAX_FILES {
            return Err(unreadable(io::Error::other(format!("the plan has more than {MAX_FILES} files, the limit"))));
        }
        let text = read_text(path).map_err(unreadable)?;
        if self.sources.0.iter().map(|source| source.text.len()).sum::<usize>() + text.len() > MAX_BYTES {
            return Err(unreadable(io::Error::other("the plan's files together are larger than 64 MiB, the limit")));
        }
        self.seen.push((identity, self.sources.0.len()));
        self.parse_source(Source { name: path.into(), directory: directory.to_string_lossy().into(), text }).map(Some)
    }

    fn parse_source(&mut self, source: Source) -> Result<Node, Problem> {
        let file = self.sources.0.len();
        self.sources.0.push(source);
        let parsed = yaml::parse_part(&self.sources.0[file].text, file, &mut self.tally, &mut self.problems);
        parsed.map_err(|problem| {
            let line = problem.at.and_then(|at| self.sources.line(at));
            match line.filter(|_| problem.message.starts_with("not valid YAML")).and_then(slips::likely_cause) {
                Some(cause) => Problem { message: format!("{}. {cause}", problem.message), ..problem },
                None => problem,
            }
        })
    }
}

fn read_name(mut node: Node, globals: &mut Globals, problems: &mut Vec<Problem>) -> Option<String> {
    node.compile(problems);
    globals.meter(&mut node, problems);
    let node = node.evaluate(globals, problems);
    match node.value.scalar() {
        Some(name) if (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control) => {
            return Some(name.into());
        }
        _ if !node.is_known() => {}
        _ => problems.push(node.expected(&format!("one line of up to {MAX_NAME_BYTES} bytes")).about("name")),
    }
    None
}

fn secret_source(node: &Node, directory: &str) -> Result<SecretSource, Problem> {
    if let (Ok(_), Some(problem)) = (node.map(), node.check_keys(&["file", "env", "command"]).pop()) {
        return Err(problem);
    }
    match (node.get("file"), node.get("env"), node.get("command")) {
        (Some(path), None, None) => Ok(SecretSource::File(paths::join(directory, path.text()?))),
        (None, Some(name), None) => Ok(SecretSource::Env(name.text()?.into())),
        (None, None, Some(argv)) => Ok(SecretSource::Command(super::allow::command(argv, directory)?.words())),
        _ => Err(node.at.problem("give exactly one of {file: PATH}, {env: NAME} and {command: [...]}")),
    }
}
