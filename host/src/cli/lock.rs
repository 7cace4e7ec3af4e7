//! `bootwright lock`.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::session::{PlanArgs, Session, StateArgs, block_on, warnings};
use super::{Exit, terminal};
use crate::digest::Digest;
use crate::error::{IoContext, Result, optional};
use crate::grants::Grants;
use crate::machine::real;
use crate::plan::{Lock, Locked, Plan, Remote, Shelf, Uses};
use crate::remote::{self, Packages};
use crate::runner::Asked;
use crate::state::State;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    plan: PlanArgs,
    /// Also copy the plugins beside the plan, for machines with no registry
    #[arg(long)]
    vendor: bool,
    /// Keep the pins that the lock file has, and only add those that it lacks
    #[arg(long)]
    keep: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    state: StateArgs,
}

/// One remote plugin, before and after.
struct Entry {
    written: String,
    now: Locked,
    /// With its reference, which differs if the plan now names another tag.
    before: Option<(String, Locked)>,
    /// What it asks for that it did not, and the other way round.
    differences: Vec<String>,
}

pub fn lock(args: Args) -> Result<Exit> {
    let state = args.state.state()?;
    block_on(async {
        let (mut plan, mut problems) = args.plan.load();
        let path = std::path::absolute(&args.plan.plan).cannot("find the plan")?;
        let old = Lock::read(&path).unwrap_or_else(|problem| {
            problems.extend(problems.is_empty().then_some(problem));
            None
        });
        if !problems.is_empty() {
            plan.steps.clear();
        }
        for uses in all_uses(&mut plan).filter(|uses| uses.remote.is_some()) {
            uses.file = None;
            if !args.keep {
                uses.remote = Remote::parse(&uses.written).ok();
            }
        }
        let packages = remote::complete(&plan, Packages::new(), warnings()).await?;
        let sound = problems.is_empty();
        let session = Session::with((plan, problems), real::machine(&state)?, state.clone(), &packages).await?;
        let Some(mut entries) = entries(&session, &packages, old.as_ref()).filter(|_| sound) else {
            if args.json {
                terminal::json(&json!({"status": "failed", "errors": session.errors()}));
            }
            return Ok(session.refuse());
        };
        if entries.iter().any(Entry::has_moved) {
            let earlier = session_before(&args.plan, &entries, &state).await;
            for entry in entries.iter_mut().filter(|entry| entry.has_moved()) {
                entry.differences = differences(&entry.written, &session, earlier.as_ref().ok());
            }
        }
        let dropped = save(&args, &path, old, &entries, &packages)?;
        report(&args, &session, &entries, &dropped);
        Ok(Exit::Ok)
    })
}

fn all_uses(plan: &mut Plan) -> impl Iterator<Item = &mut Uses> {
    plan.steps.iter_mut().flat_map(|step| &mut step.uses)
}

/// `None` unless every remote plugin has loaded.
fn entries(session: &Session, packages: &Packages, old: Option<&Lock>) -> Option<Vec<Entry>> {
    let entry = |uses: &Uses| {
        let (plugin, digest) = (session.runner.plugin(uses)?, packages[&uses.written].as_ref().ok()?.pin());
        let old = || old.into_iter().flat_map(|old| &old.plugins);
        let replaced = || old().find(|(other, locked)| locked.name == plugin.name && !packages.contains_key(*other));
        let before = old().find(|(other, _)| **other == uses.written).or_else(replaced);
        Some(Entry {
            written: uses.written.clone(),
            now: Locked { name: plugin.name.clone(), version: plugin.version.clone(), digest },
            before: before.map(|(written, locked)| (written.clone(), locked.clone())),
            differences: Vec::new(),
        })
    };
    session.runner.plan.remotes().map(|(_, uses, _)| entry(uses)).collect()
}

/// Today's plan with the earlier plugins, so that a difference is the plugin's and not the config's.
async fn session_before(args: &PlanArgs, entries: &[Entry], state: &State) -> Result<Session> {
    let (mut plan, _) = args.load();
    let vendored = Shelf::beside(&args.plan);
    for step in &mut plan.steps {
        step.uses.retain_mut(|uses| {
            let moved = entries.iter().find(|entry| entry.written == uses.written && entry.has_moved());
            let Some((written, Locked { digest, .. })) = moved.and_then(|entry| entry.before.as_ref()) else {
                return false;
            };
            uses.remote = Remote::parse(written).ok().map(|remote| Remote { pin: Some(*digest), ..remote });
            uses.file = Some(vendored.wasm(*digest)).filter(|file| file.is_file());
            uses.remote.is_some()
        });
    }
    Session::open((plan, Vec::new()), real::machine(state)?, state.clone()).await
}

/// What a step's plugin asks for, and whether that is all.
fn asked<'a>(session: &'a Session, step: usize, written: &str) -> Option<(&'a Grants, bool)> {
    let (uses, asked) = (&session.runner.plan.steps.get(step)?.uses, &session.preflight.asked[step]);
    let place = uses.iter().position(|uses| uses.written == written).filter(|_| uses.len() == asked.len())?;
    match &asked[place] {
        Asked::Exactly(grants) => Some((grants, true)),
        Asked::AtLeast(grants) => Some((grants, false)),
        _ => None,
    }
}

fn differences(written: &str, now: &Session, before: Option<&Session>) -> Vec<String> {
    let steps = now.runner.plan.steps.iter().enumerate();
    let mut lines = Vec::new();
    for (index, step) in steps.filter(|(_, step)| step.uses.iter().any(|uses| uses.written == written)) {
        let marked = |mark, grants: &Grants| grants.lines().into_iter().map(move |line| format!("  {mark} {line}"));
        let (verdict, details) = match (asked(now, index, written), before.and_then(|s| asked(s, index, written))) {
            (None, _) => ("cannot be asked before a run; its `allow` block still binds it", Vec::new()),
            (Some((new, _)), None) => {
                ("asks for this; what it asked for before cannot be had", marked('+', new).collect())
            }
            (Some((new, whole)), Some((old, _))) => {
                let (more, less) = (new.beyond(old), old.beyond(new));
                let verdict = match (more.lines().is_empty(), whole) {
                    (false, _) => "asks for more",
                    (true, true) => "asks for nothing more",
                    (true, false) => "asks for nothing more so far; the rest is decided at run time",
                };
                (verdict, marked('+', &more).chain(marked('-', &less)).collect())
            }
        };
        lines.push(format!("step {} {verdict}", step.name));
        lines.extend(details);
    }
    lines.iter().map(|line| now.runner.secrets.mask(line)).collect()
}

/// Gives the references that are no longer pinned.
fn save(args: &Args, plan: &Path, old: Option<Lock>, entries: &[Entry], packages: &Packages) -> Result<Vec<String>> {
    if old.is_none() && entries.is_empty() {
        return Ok(Vec::new());
    }
    let (old, mut lock) = (old.unwrap_or_default().plugins, Lock::default());
    lock.plugins.extend(old.clone().into_iter().filter(|_| args.keep));
    lock.plugins.extend(entries.iter().map(|entry| (entry.written.clone(), entry.now.clone())));
    // Once a plan has vendored plugins, machines may rely on them.
    let vendored = Shelf::beside(plan);
    if args.vendor || vendored.0.is_dir() {
        packages.values().flatten().try_for_each(|package| package.put(&vendored, 0o644))?;
    }
    let is_pinned = |digest: &Digest| lock.plugins.values().any(|locked| locked.digest == *digest);
    let stale: Vec<Digest> = old.values().map(|locked| locked.digest).filter(|digest| !is_pinned(digest)).collect();
    let dropped = old.into_keys().filter(|written| !lock.plugins.contains_key(written)).collect();
    let path = Lock::path(plan);
    real::replace_file(&path, lock.into_text().as_bytes(), 0o644).cannot(format_args!("write {}", path.display()))?;
    for path in stale.into_iter().flat_map(|digest| [vendored.wasm(digest), vendored.manifest(digest)]) {
        optional(fs::remove_file(&path)).cannot(format_args!("remove {}", path.display()))?;
    }
    Ok(dropped)
}

fn report(args: &Args, session: &Session, entries: &[Entry], dropped: &[String]) {
    if args.json {
        let plugins: serde_json::Map<_, _> =
            entries.iter().map(|entry| (entry.written.clone(), entry.json())).collect();
        let json = json!({"status": "ok", "plugins": plugins, "dropped": dropped, "errors": session.errors()});
        return terminal::json(&json);
    }
    let lines = entries.iter().map(Entry::text).chain(dropped.iter().map(|written| format!("dropped {written}")));
    let text = lines.collect::<Vec<_>>().join("\n");
    terminal::result(&terminal::harmless(if text.is_empty() { "The plan has no remote plugin." } else { &text }));
    for error in session.errors() {
        terminal::note(&format!("The plan will not run yet: {}", terminal::indented(&error)));
    }
}

impl Entry {
    fn has_moved(&self) -> bool {
        self.before.as_ref().is_some_and(|(_, before)| before.digest != self.now.digest)
    }

    fn status(&self) -> &'static str {
        match &self.before {
            _ if self.has_moved() => "updated",
            Some((written, _)) if *written == self.written => "unchanged",
            _ => "pinned",
        }
    }

    fn text(&self) -> String {
        let Locked { name, version, digest } = &self.now;
        let before = self.before.iter().filter(|_| self.has_moved());
        let from: String = before.map(|(_, before)| format!("{} -> ", before.version)).collect();
        // The name and the version are the plugin's own words, and must not pass for a line of ours.
        let about = format!("{name} {from}{version}").replace('\n', " ");
        let differences: String = self.differences.iter().map(|line| format!("\n  {line}")).collect();
        format!("{} {}: {about}, {digest}{differences}", self.status(), self.written)
    }

    fn json(&self) -> serde_json::Value {
        let mut json = json!(self.now);
        (json["status"], json["grants"]) = (self.status().into(), json!(self.differences));
        json
    }
}
