//! `bootwright run`.

use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, Shared};
use serde_json::Value as Json;
use tokio::signal::unix::{SignalKind, signal};

use super::progress::Progress;
use super::session::{PlanArgs, Session, StateArgs, block_on};
use super::{Exit, terminal};
use crate::error::{IoContext, Result};
use crate::machine::real;
use crate::plan::{Problem, did_you_mean};
use crate::runner::{Options, Report, Runner};
use crate::secrets::Secrets;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunArgs,
    /// Keep running the steps that have `every` or `watch`, and supervise services, until stopped
    #[arg(long)]
    watch: bool,
    /// Also stop and remove the services and mounts of steps that have left the plan
    #[arg(long)]
    prune: bool,
    /// Show what it would change, and change nothing
    #[arg(long, conflicts_with = "watch")]
    dry_run: bool,
    #[command(flatten)]
    state: StateArgs,
}

/// What `run` and `try` share.
#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub plan: PlanArgs,
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
    /// Run only this step and the steps that it needs; may be repeated
    #[arg(long, value_name = "STEP")]
    only: Vec<String>,
    /// Also show what programs print, and plugins' debug lines
    #[arg(short, long)]
    pub verbose: bool,
}

/// The options that only `run` has.
#[derive(Default)]
pub struct Mode {
    watch: bool,
    prune: bool,
}

/// How a run ended, for people and for programs.
pub struct Verdict {
    pub exit: Exit,
    pub summary: String,
    pub json: Json,
    /// It was neither refused nor interrupted.
    pub ran_to_end: bool,
    pub secrets: Arc<Secrets>,
}

pub fn run(args: Args) -> Result<Exit> {
    let state = args.state.state()?;
    let state = if args.dry_run { state.read_only() } else { state };
    let verdict = block_on(async {
        let session = Session::open(args.run.plan.load(), real::machine(&state)?, state).await?;
        args.run.execute(session, Mode { watch: args.watch, prune: args.prune }).await
    })?;
    verdict.print(args.run.json);
    Ok(verdict.exit)
}

impl Verdict {
    pub fn print(&self, json: bool) {
        if json {
            terminal::json(&self.json);
        } else if !self.summary.is_empty() {
            terminal::result(&self.summary);
        }
    }
}

impl RunArgs {
    pub async fn execute(&self, mut session: Session, Mode { watch, prune }: Mode) -> Result<Verdict> {
        let names = || session.runner.plan.steps.iter().map(|step| step.name.as_str());
        let mut only = Vec::new();
        for wanted in &self.only {
            match names().position(|name| name == wanted) {
                Some(index) => only.push(index),
                None => session.problems.push(Problem::general(format!(
                    "--only {wanted}: no such step. {}",
                    did_you_mean(wanted, names())
                ))),
            }
        }
        if !session.problems.is_empty() {
            let (exit, json, secrets) = (session.refuse(), session.refusal_json(), session.runner.secrets.clone());
            return Ok(Verdict { exit, summary: String::new(), json, ran_to_end: false, secrets });
        }
        let observer = Arc::new(Progress::new(names(), self.verbose));
        let runner = Arc::new(session.runner);
        let report = runner.run(Options { only, watch, prune, ..Options::once(observer) }, stop_signal()?).await?;
        Ok(Verdict {
            exit: if report.is_ok(&runner.plan) { Exit::Ok } else { Exit::Failed },
            summary: terminal::harmless(&(withheld(&runner, &report) + &report.summary(&runner))),
            json: report.to_json(&runner.plan, &runner.secrets),
            ran_to_end: !report.interrupted,
            secrets: runner.secrets.clone(),
        })
    }
}

pub type Stop = Shared<BoxFuture<'static, ()>>;

/// From here on these signals no longer end the process, so a command keeps the one listener until it ends.
pub fn stop_signal() -> Result<Stop> {
    let listen = |kind| signal(kind).cannot("listen for signals");
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    for signal in [libc::SIGINT, libc::SIGTERM] {
        signal_hook::flag::register(signal, super::output::STOP_REQUESTED.clone()).cannot("listen for signals")?;
    }
    let either = async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    Ok(either.boxed().shared())
}

/// What a dry run would have done, by step.
fn withheld(runner: &Runner, report: &Report) -> String {
    let steps = runner.plan.steps.iter().zip(&report.results).filter(|_| runner.is_dry_run());
    let changes =
        steps.flat_map(|(step, result)| result.changes.iter().map(move |change| format!("{}: {change}", step.name)));
    let removals = report.cleanup.changes.iter().filter(|_| runner.is_dry_run());
    let changes = changes.chain(removals.map(|(step, change)| format!("{step}: {change}")));
    changes.map(|change| terminal::indented(&runner.secrets.mask(&change)) + "\n").collect()
}
