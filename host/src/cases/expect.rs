//! What a case expects, beside what happened.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use super::Mismatch;
use crate::access::{Follow, locate};
use crate::error::{IoContext, Result};
use crate::events::{Status, duration};
use crate::machine::FileKind;
use crate::machine::simulated::script::{Mode, Time};
use crate::machine::simulated::{World, command_matches, request_matches};
use crate::paths;
use crate::runner::{Report, Runner, StepResult};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Expect {
    status: Verdict,
    errors: Vec<String>,
    steps: BTreeMap<String, ExpectedStep>,
    files: BTreeMap<String, ExpectedFile>,
    mounts: BTreeMap<String, String>,
    /// An empty map means none at all.
    services: Option<BTreeMap<String, Vec<String>>>,
    /// In this order, among others. An empty list means none at all.
    commands: Option<Vec<Vec<String>>>,
    requests: Option<Vec<String>>,
    log: Vec<String>,
    takes_at_least: Option<Time>,
    takes_at_most: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    #[default]
    Ok,
    Failed,
    Refused,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ExpectedStep {
    status: Option<Status>,
    error: Option<String>,
    /// Of any shape, since the reader of a map would drop an output that is expected to be null.
    #[schemars(with = "Json")]
    outputs: BTreeMap<String, Json>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum ExpectedFile {
    Content(String),
    Details(FileDetails),
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct FileDetails {
    absent: bool,
    content: Option<String>,
    contains: Option<String>,
    link: Option<String>,
    mode: Option<Mode>,
    owner: Option<String>,
}

pub struct Seen<'a> {
    pub runner: &'a Runner,
    pub world: &'a World,
    pub directory: &'a str,
    /// Why the plan was refused, if there is no report.
    pub errors: &'a [String],
    pub report: Option<&'a Report>,
    pub log: &'a [String],
}

#[derive(Default)]
struct Findings(Vec<Mismatch>);

impl Findings {
    fn unless(&mut self, holds: bool, subject: impl ToString, expected: impl ToString, actual: impl ToString) {
        let (subject, expected, actual) = (subject.to_string(), expected.to_string(), actual.to_string());
        self.0.extend((!holds).then_some(Mismatch { subject, expected, actual }));
    }

    fn equal(&mut self, subject: impl ToString, expected: Option<impl ToString>, actual: impl ToString) {
        if let Some(expected) = expected.map(|expected| expected.to_string()) {
            self.unless(expected == actual.to_string(), subject, expected, actual);
        }
    }

    fn contains(&mut self, subject: impl ToString, part: Option<&String>, actual: &str) {
        if let Some(part) = part {
            self.unless(actual.contains(part), subject, format!("text with {part:?} in it"), or_nothing(actual.into()));
        }
    }
}

fn or_nothing(text: String) -> String {
    if text.is_empty() { "nothing".into() } else { text }
}

/// Whether each pattern fits one of the items, in order.
fn in_order<P, I>(patterns: &[P], items: &[I], fits: impl Fn(&P, &I) -> bool) -> bool {
    let mut rest = items.iter();
    if patterns.is_empty() {
        items.is_empty()
    } else {
        patterns.iter().all(|pattern| rest.any(|item| fits(pattern, item)))
    }
}

/// A map need only hold what is expected, and a scalar is compared by its spelling.
fn includes(actual: &Json, expected: &Json) -> bool {
    match (actual, expected) {
        (Json::Object(actual), Json::Object(expected)) => {
            expected.iter().all(|(key, value)| includes(actual.get(key).unwrap_or(&Json::Null), value))
        }
        (Json::Array(actual), Json::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, e)| includes(a, e))
        }
        (Json::String(actual), Json::Number(_) | Json::Bool(_)) => actual.as_str() == expected.to_string().as_str(),
        _ => actual == expected,
    }
}

impl Seen<'_> {
    pub fn unscripted(&self) -> Vec<Mismatch> {
        let mut calls = self.world.journal.lock().unwrap().unscripted.clone();
        calls.dedup();
        let mismatch = |actual| Mismatch {
            subject: "an unscripted call".into(),
            expected: "a rule for it in `http` or `programs`".into(),
            actual,
        };
        calls.into_iter().map(mismatch).collect()
    }

    fn verdict(&self) -> (Verdict, String) {
        match self.report {
            None => (Verdict::Refused, format!("refused: {}", self.errors.join("\n"))),
            Some(report) => (
                if report.is_ok(&self.runner.plan) { Verdict::Ok } else { Verdict::Failed },
                report.summary(self.runner),
            ),
        }
    }

    fn step(&self, name: &str) -> Option<&StepResult> {
        Some(&self.report?.results[self.runner.plan.steps.iter().position(|step| step.name == name)?])
    }
}

impl Expect {
    pub fn check(&self, seen: &Seen<'_>) -> Result<Vec<Mismatch>> {
        let mut findings = Findings(seen.unscripted());
        let (verdict, summary) = seen.verdict();
        findings.unless(verdict == self.status, "the run", format!("{:?}", self.status).to_lowercase(), summary);
        self.errors.iter().for_each(|part| findings.contains("the plan's errors", Some(part), &seen.errors.join("\n")));
        if verdict == Verdict::Refused && self.status != verdict {
            return Ok(findings.0);
        }
        for (name, expected) in &self.steps {
            match seen.step(name) {
                Some(result) => expected.check(&format!("step {name}"), result, &mut findings),
                None => findings.unless(false, format!("step {name}"), "a step that was run", "no such step"),
            }
        }
        for (path, expected) in &self.files {
            let details = match expected {
                ExpectedFile::Content(text) => FileDetails { content: Some(text.clone()), ..FileDetails::default() },
                ExpectedFile::Details(details) => details.clone(),
            };
            details.check(&paths::join(seen.directory, path), seen, &mut findings)?;
        }
        let mounts = seen.runner.machine().disks.mounts()?;
        for (at, device) in &self.mounts {
            let source = mounts.iter().rfind(|mount| mount.at == *at).map_or("nothing", |mount| &mount.source);
            findings.equal(format!("the mount at {at}"), Some(device), source);
        }
        self.check_calls(seen, &mut findings);
        self.log.iter().for_each(|part| findings.contains("the log", Some(part), &seen.log.join("\n")));
        let took = seen.report.map(|report| report.took).unwrap_or_default();
        for (limit, word, holds) in [(self.takes_at_least, "least", true), (self.takes_at_most, "most", false)] {
            if let Some(Time(limit)) = limit {
                findings.unless(
                    took == limit || (took > limit) == holds,
                    "the run's time",
                    format!("at {word} {}", duration(limit)),
                    duration(took),
                );
            }
        }
        Ok(findings.0)
    }

    fn check_calls(&self, seen: &Seen<'_>, findings: &mut Findings) {
        let journal = seen.world.journal.lock().unwrap();
        let lines = |commands: &[Vec<String>]| {
            or_nothing(commands.iter().map(|argv| argv.join(" ")).collect::<Vec<_>>().join("\n"))
        };
        if let Some(commands) = &self.commands {
            let holds =
                in_order(commands, &journal.commands, |pattern, argv| command_matches(pattern, seen.directory, argv));
            findings.unless(holds, "commands", lines(commands), lines(&journal.commands));
        }
        if let Some(requests) = &self.requests {
            let holds = in_order(requests, &journal.requests, |pattern, request| request_matches(pattern, request));
            findings.unless(
                holds,
                "requests",
                or_nothing(requests.join("\n")),
                or_nothing(journal.requests.join("\n")),
            );
        }
        if self.services.as_ref().is_some_and(BTreeMap::is_empty) {
            let started: Vec<&str> = journal.services.keys().map(String::as_str).collect();
            findings.unless(started.is_empty(), "services", "nothing", started.join(", "));
        }
        for (name, words) in self.services.iter().flatten() {
            let argv = journal.services.get(name);
            let holds = argv.is_some_and(|argv| words.iter().all(|word| argv.contains(word)));
            findings.unless(
                holds,
                format!("service {name}"),
                format!("started with {}", words.join(" ")),
                argv.map_or("not started".into(), |argv| argv.join(" ")),
            );
        }
    }
}

impl ExpectedStep {
    fn check(&self, subject: &str, result: &StepResult, findings: &mut Findings) {
        if let Some(status) = self.status {
            let reason = result.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            findings.unless(
                status == result.status,
                subject,
                status.name(),
                format!("{}{reason}", result.status.name()),
            );
        }
        findings.contains(format!("{subject}: error"), self.error.as_ref(), result.error().unwrap_or_default());
        for (name, expected) in &self.outputs {
            let actual = result.outputs.get(name).unwrap_or(&Json::Null);
            findings.unless(includes(actual, expected), format!("{subject}: output {name}"), expected, actual);
        }
    }
}

impl FileDetails {
    fn check(&self, path: &str, seen: &Seen<'_>, findings: &mut Findings) -> Result<()> {
        let machine = seen.runner.machine();
        let follow = if self.absent || self.link.is_some() { Follow::Parents } else { Follow::All };
        let found = locate(machine, path, follow).ok().and_then(|place| Some((place.stat().ok()??, place)));
        let presence = |absent| if absent { "absent" } else { "present" };
        findings.equal(path, Some(presence(self.absent)), presence(found.is_none()));
        let Some((stat, place)) = found.filter(|_| !self.absent) else { return Ok(()) };
        let bytes = if stat.kind == FileKind::File { machine.read_file(path)? } else { None };
        let text = bytes.map_or_else(|| "[not a file]".into(), String::from_utf8_lossy_owned);
        findings.equal(path, self.content.as_ref().map(|content| format!("{content:?}")), format!("{text:?}"));
        findings.contains(path, self.contains.as_ref(), &text);
        let target = (stat.kind == FileKind::Link).then(|| place.directory.read_link(&place.name)).transpose();
        findings.equal(
            format!("{path}: link"),
            self.link.as_ref(),
            target.cannot("read a link")?.unwrap_or("no link".into()),
        );
        findings.equal(
            format!("{path}: mode"),
            self.mode.map(|mode| format!("{:04o}", mode.0)),
            format!("{:04o}", stat.mode),
        );
        if let Some(owner) = &self.owner {
            let holds = seen.world.owner(owner).is_ok_and(|owner| owner == stat.owner);
            findings.unless(holds, format!("{path}: owner"), owner, format!("{}:{}", stat.owner.uid, stat.owner.gid));
        }
        Ok(())
    }
}
