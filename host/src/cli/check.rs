//! `bootwright check`.

use std::collections::BTreeSet;

use serde_json::{Map, Value as Json, json};

use super::session::{PlanArgs, Session, StateArgs, block_on};
use super::{Exit, terminal};
use crate::error::Result;
use crate::grants::Grants;
use crate::grants::risks::risks;
use crate::machine::real;
use crate::plan::expr::Root;
use crate::plan::{Step, Uses};
use crate::runner::Asked;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    plan: PlanArgs,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    /// Fail if an outside plugin has a grant that is wider than it looks
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    state: StateArgs,
}

/// One plugin of one step.
struct Entry<'a> {
    step: &'a Step,
    uses: &'a Uses,
    asked: &'a Asked,
    risks: Vec<String>,
}

pub fn check(args: Args) -> Result<Exit> {
    let state = args.state.state()?;
    let mut session = block_on(async { Session::open(args.plan.load(), real::machine(&state)?, state).await })?;
    let entries = entries(&session);
    let strict = entries.iter().filter(|entry| args.strict && entry.uses.is_outside());
    let too_wide = strict.flat_map(|entry| {
        entry.risks.iter().map(|risk| entry.step.at.problem(format!("step {}: --strict: {risk}", entry.step.name)))
    });
    let too_wide: Vec<_> = too_wide.collect();
    let text: String = entries.iter().map(Entry::text).collect();
    let steps = entries.iter().fold(Map::new(), |mut steps, entry| {
        steps
            .entry(&entry.step.name)
            .or_insert(json!([]))
            .as_array_mut()
            .into_iter()
            .for_each(|list| list.push(entry.json()));
        steps
    });
    session.problems.extend(too_wide);
    let (ok, secrets) = (session.problems.is_empty(), &session.runner.secrets);
    if args.json {
        let steps = secrets.mask_json(&steps.into());
        terminal::json(
            &json!({"status": if ok { "ok" } else { "failed" }, "errors": session.errors(), "steps": steps}),
        );
    } else if ok || !text.is_empty() {
        let verdict = if ok { format!("ok: {} step(s)", session.runner.plan.steps.len()) } else { String::new() };
        terminal::result(&terminal::harmless(&secrets.mask(&(text + &verdict))));
    }
    Ok(if ok { Exit::Ok } else { session.refuse() })
}

fn entries(session: &Session) -> Vec<Entry<'_>> {
    let steps = session.runner.plan.steps.iter().zip(&session.preflight.asked);
    let plugins = steps.filter(|(step, asked)| step.uses.len() == asked.len()).flat_map(|(step, asked)| {
        step.uses.iter().zip(asked).map(move |(uses, asked)| Entry { step, uses, asked, risks: Vec::new() })
    });
    let mut entries: Vec<Entry> = plugins.filter(|entry| !matches!(entry.asked, Asked::Invalid)).collect();
    let all: Vec<(&str, &Grants)> =
        entries.iter().filter_map(|entry| Some((&*entry.step.name, entry.most()?))).collect();
    for entry in &mut entries {
        // A built-in's writes are the plan's own words, and one step's file is often the next one's input.
        let outside = entry.uses.is_outside() || entry.step.steered_by.is_some();
        let others = all.iter().copied().filter(|(name, _)| outside && *name != entry.step.name);
        entry.risks = entry.most().map(|grants| risks(grants, others)).unwrap_or_default();
    }
    entries
}

impl<'a> Entry<'a> {
    fn grants(&self) -> Option<&'a Grants> {
        match self.asked {
            Asked::Exactly(grants) | Asked::AtLeast(grants) => Some(grants),
            _ => None,
        }
    }

    /// The most that it can get. A plugin may answer otherwise at run time, so that is its ceiling.
    fn most(&self) -> Option<&'a Grants> {
        let ceiling = self.step.allow.as_deref().filter(|_| self.step.ceiling(self.uses).is_some());
        ceiling.or(self.grants()).filter(|_| !matches!(self.asked, Asked::NotRun))
    }

    fn secrets(&self) -> Vec<&str> {
        let references =
            self.step.with.references().into_iter().filter(|(_, reference)| reference.root == Root::Secrets);
        references.map(|(_, reference)| &*reference.name).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn remark(&self) -> Option<&'static str> {
        match self.asked {
            Asked::AtLeast(_) => Some("more may be decided at run time"),
            Asked::Later => Some("decided at run time"),
            Asked::NotRun => Some("not run: its `if` is false"),
            Asked::Exactly(_) | Asked::Invalid => None,
        }
    }

    /// Valid YAML, so that the block can be pasted into the plan.
    fn text(&self) -> String {
        let mut lines = vec![format!("{}:", self.step.name), format!("  uses: {}", self.uses.written)];
        match self.grants().map(Grants::lines) {
            Some(grants) if grants.is_empty() => lines.push("  allow: {}".into()),
            Some(grants) => {
                lines.extend(["  allow:".into()].into_iter().chain(grants.iter().map(|line| format!("    {line}"))))
            }
            None => {}
        }
        lines.extend(self.remark().map(|remark| format!("  # {remark}")));
        let secrets = self.secrets();
        lines.extend((!secrets.is_empty()).then(|| format!("  # is given the secrets: {}", secrets.join(", "))));
        lines.extend(self.risks.iter().map(|risk| format!("  # wide: {}", risk.replace('\n', " "))));
        lines.join("\n") + "\n"
    }

    fn json(&self) -> Json {
        let grants = self.grants().map(Grants::lines);
        json!({"uses": self.uses.written, "allow": grants, "remark": self.remark(), "secrets": self.secrets(), "wide": self.risks})
    }
}
