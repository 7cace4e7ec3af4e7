//! `bootwright boot`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::progress::Progress;
use super::run::{Stop, stop_signal};
use super::session::{Session, StateArgs, block_on, globals, warnings};
use super::{Exit, terminal};
use crate::backoff::Backoff;
use crate::boot::bundle::Bundle;
use crate::boot::{PLAN_DIRECTORY, PLAN_FILE, USER_DATA_DIRECTORY, user_data, user_data_cache};
use crate::error::{Error, Result};
use crate::events::{Event, Observer, Status};
use crate::machine::real;
use crate::plan::{self, Plan, Problem};
use crate::remote::{self, Packages};
use crate::runner::{ALL_SKIPPED, Options, Phase, Report, RunRecord, Runner};
use crate::state::State;

const FIRST_FETCH_BACKOFF: Duration = Duration::from_secs(1);
const MAX_FETCH_BACKOFF: Duration = Duration::from_secs(32);

#[derive(clap::Args)]
pub struct Args {
    /// The plugin that fetches the user-data
    #[arg(long, default_value = "cloud", value_name = "PLUGIN")]
    cloud: String,
    /// The URL to ask in place of that cloud's own
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// Also show what programs print, and plugins' debug lines
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    state: StateArgs,
}

enum Found {
    Plan(PathBuf),
    /// Why there is none.
    Nothing(String),
    Interrupted,
}

/// Shows the fetch of the user-data, for which a machine on no cloud is no failure.
struct Fetching(Progress);

impl Observer for Fetching {
    fn observe(&self, step: &str, mut event: Event<'_>) {
        if let Event::Ended { status, detail: Some(detail), .. } = &mut event
            && detail.starts_with(ALL_SKIPPED)
        {
            *status = Status::Skipped;
        }
        self.0.observe(step, event);
    }

    fn conclude(&self, verdict: &str) {
        self.0.conclude(verdict);
    }
}

pub fn boot(args: Args) -> Result<Exit> {
    let state = args.state.state()?;
    let ended = block_on(async {
        let stop = stop_signal()?;
        match args.find_plan(&state, &stop).await? {
            Found::Plan(path) => {
                let (runner, report) = args.run(plan::load(&path, globals(), &[]), &state, &stop, None, true).await?;
                Ok(if report.is_ok(&runner.plan) { Exit::Ok } else { Exit::Failed })
            }
            Found::Nothing(reason) => {
                let note = format!("no plan: there is no {PLAN_DIRECTORY}/{PLAN_FILE}, and {reason}");
                terminal::note(&note);
                RunRecord::conclude_without_plan(&state, Phase::Ok, note).map(|()| Exit::Ok)
            }
            Found::Interrupted => Ok(Exit::Failed),
        }
    });
    // If another run holds the state, the record is that one's.
    ended.inspect_err(|error| drop(RunRecord::conclude_without_plan(&state, Phase::Failed, error.message.clone())))
}

/// With `persist`, it waits out an outage however long that lasts.
async fn fetch_plugins(plan: &Plan, state: &State, persist: bool) -> Result<Packages> {
    let mut backoff = Backoff::new(FIRST_FETCH_BACKOFF, MAX_FETCH_BACKOFF);
    loop {
        match remote::complete(plan, remote::at_hand(plan, state), warnings()).await {
            Err(outage) if persist => {
                terminal::error(&outage.message);
                RunRecord::conclude_without_plan(state, Phase::Retrying, outage.message)?;
            }
            result => return result,
        }
        tokio::time::sleep(backoff.next_delay(None)).await;
    }
}

impl Args {
    async fn find_plan(&self, state: &State, stop: &Stop) -> Result<Found> {
        let own = Path::new(PLAN_DIRECTORY).join(PLAN_FILE);
        if own.symlink_metadata().is_ok() {
            return Ok(Found::Plan(own));
        }
        let directory = Path::new(USER_DATA_DIRECTORY);
        let copy = user_data_cache::find_plan(directory);
        // With a copy at hand, an outage is not worth waiting out.
        let step = json!({"uses": self.cloud, "with": {"endpoint": self.endpoint}, "timeout": if copy.is_some() { "15s" } else { "2m" }});
        let fetching = plan::load_text(&json!({"version": 1, "steps": {"user-data": step}}).to_string(), globals());
        let (_, report) = self.run(fetching, state, stop, Some("fetching the user-data"), copy.is_none()).await?;
        let result = &report.results[0];
        match (result.error(), copy) {
            _ if report.interrupted => Ok(Found::Interrupted),
            (Some(_), Some(copy)) => {
                terminal::note(&format!("The user-data cannot be fetched, so its copy runs: {}", copy.display()));
                Ok(Found::Plan(copy))
            }
            (_, None) if result.nothing_applied => {
                Ok(Found::Nothing("this machine is on no cloud that bootwright knows".into()))
            }
            (Some(cause), None) => Err(Error::failed(format!("cannot fetch the user-data: {cause}"))),
            (None, _) => {
                let text = result.outputs.get("user-data").and_then(|text| text.as_str());
                if let Some(plan) = text.map(user_data::plan_in).transpose()?.flatten() {
                    user_data_cache::store_plan(directory, &Bundle::from_text(&plan)?)?;
                    return Ok(Found::Plan(directory.join(PLAN_FILE)));
                }
                Bundle::remove(directory)?;
                Ok(Found::Nothing(
                    if text.is_some() { "the user-data is for another tool" } else { "no user-data" }.into(),
                ))
            }
        }
    }

    async fn run(
        &self,
        plan: (Plan, Vec<Problem>),
        state: &State,
        stop: &Stop,
        preparing: Option<&str>,
        persist: bool,
    ) -> Result<(Arc<Runner>, Report)> {
        let packages = tokio::select! {
            biased;
            packages = fetch_plugins(&plan.0, state, persist) => packages?,
            () = stop.clone() => return Err(Error::failed("stopped while fetching the plan's plugins")),
        };
        let session = Session::with(plan, real::machine(state)?, state.clone(), &packages).await?;
        if !session.problems.is_empty() {
            // No line of it is quoted: a console is no place for what user-data may hold.
            return Err(Error::invalid(format!(
                "the plan is wrong, and nothing was changed:\n{}",
                session.errors().join("\n")
            )));
        }
        let runner = Arc::new(session.runner);
        let progress = Progress::new(runner.plan.steps.iter().map(|step| &*step.name), self.verbose);
        let observer: Arc<dyn Observer> =
            if preparing.is_some() { Arc::new(Fetching(progress)) } else { Arc::new(progress) };
        // Without a loop the boot ends, and the service manager supervises the services.
        let watch = runner.plan.steps.iter().any(plan::Step::repeats);
        let options = Options { watch, persist, preparing: preparing.map(Into::into), ..Options::once(observer) };
        let report = runner.run(options, stop.clone()).await?;
        Ok((runner, report))
    }
}
