//! What the commands that take a plan share: loading it, checking it, and saying what is wrong.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::{Exit, output, terminal};
use crate::error::{Error, IoContext, Result};
use crate::events::{Event, Level, Observer};
use crate::machine::{Machine, real};
use crate::plan::{self, Globals, Plan, Problem, Value};
use crate::remote::{self, Packages};
use crate::runner::{Preflight, Runner};
use crate::runtime::Runtime;
use crate::state::{ROOT_STATE, State};

const MAX_SHOWN_PROBLEMS: usize = 100;

#[derive(clap::Args)]
pub struct PlanArgs {
    /// The plan, in YAML or JSON
    pub plan: PathBuf,
    /// Override one of the plan's vars
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment)]
    pub vars: Vec<(String, String)>,
}

#[derive(clap::Args, Default)]
pub struct StateArgs {
    /// Where to keep state [default: /var/lib/bootwright for root, else ~/.local/state/bootwright]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

pub fn globals() -> Globals {
    let mut globals = Globals::new(Default::default(), real::facts());
    for (name, value) in std::env::vars_os() {
        match (name.into_string(), value.into_string()) {
            (Ok(name), Ok(value)) => _ = globals.env.insert(name, value),
            (Ok(name), Err(_)) => _ = globals.non_utf8_env.insert(name),
            (Err(_), _) => {}
        }
    }
    globals
}

impl PlanArgs {
    fn overrides(&self) -> Vec<(String, Value)> {
        self.vars.iter().map(|(name, text)| (name.clone(), Value::Plain(text.clone()))).collect()
    }

    pub fn load(&self) -> (Plan, Vec<Problem>) {
        plan::load(&self.plan, globals(), &self.overrides())
    }

    /// For a plan that is to run on another machine, whose environment is not this one's.
    pub fn load_for_elsewhere(&self) -> (Plan, Vec<Problem>) {
        plan::load(&self.plan, globals().without_env(), &self.overrides())
    }
}

impl StateArgs {
    pub fn is_default(&self) -> bool {
        self.state_dir.is_none()
    }

    /// For `status`, where a user who is not root sees their own runs, and probably means the machine's.
    pub fn get_sudo_hint(&self) -> Option<&'static str> {
        let is_user_state = self.is_default() && !rustix::process::geteuid().is_root();
        let has_own_state = || self.state().is_ok_and(|state| state.top().exists());
        let is_relevant = is_user_state && (std::path::Path::new(ROOT_STATE).exists() || !has_own_state());
        is_relevant.then_some("the runs of root, which include the boot's, need `sudo bootwright status`")
    }

    pub fn state(&self) -> Result<State> {
        let of_user = || {
            let base = std::env::var_os("XDG_STATE_HOME").filter(|base| !base.is_empty()).map(PathBuf::from);
            let base = base.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
            base.map(|base| base.join("bootwright"))
                .ok_or_else(|| Error::failed("there is no home to keep state in: give --state-dir"))
        };
        let directory = match &self.state_dir {
            Some(directory) => directory.clone(),
            None if rustix::process::geteuid().is_root() => ROOT_STATE.into(),
            None => of_user()?,
        };
        Ok(State::at(std::path::absolute(directory).cannot("find the state directory")?))
    }
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(crate::resources::get_worker_count()).enable_all();
    let runtime = builder.build().cannot("start threads")?;
    let result = runtime.block_on(work);
    // A look-up of a name, or a read of a dead disk, must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_secs(2));
    output::flush_stderr();
    result
}

/// For the host's own work on a plugin, which is quiet while it goes well.
pub fn warnings() -> Arc<dyn Observer> {
    struct Warnings;
    impl Observer for Warnings {
        fn observe(&self, subject: &str, event: Event<'_>) {
            if let Event::Log(Level::Warning, text) = event {
                terminal::note(&terminal::indented(&format!("warning: {subject}: {text}")));
            }
        }
    }
    Arc::new(Warnings)
}

/// A plan with its plugins loaded, and all that is known to be wrong with it.
pub struct Session {
    pub runner: Runner,
    pub preflight: Preflight,
    pub problems: Vec<Problem>,
}

impl Session {
    /// Fetches the remote plugins that are neither vendored nor in the cache.
    pub async fn open(loaded: (Plan, Vec<Problem>), machine: Machine, state: State) -> Result<Self> {
        let packages = remote::complete(&loaded.0, remote::at_hand(&loaded.0, &state), warnings()).await?;
        Self::with(loaded, machine, state, &packages).await
    }

    pub async fn with(
        (plan, mut problems): (Plan, Vec<Problem>),
        machine: Machine,
        state: State,
        packages: &Packages,
    ) -> Result<Self> {
        let runtime = Runtime::new(&state)?.into();
        let mut runner = Runner::new(plan, machine, state, runtime, packages, &mut problems).await?;
        let mut preflight = runner.preflight().await;
        runner.order_mounts(&mut preflight);
        problems.extend(preflight.problems.iter().map(|(_, problem)| problem.clone()));
        problems.sort();
        problems.dedup();
        Ok(Self { runner, preflight, problems })
    }

    fn describe(&self, problem: &Problem) -> String {
        self.runner.secrets.mask(&self.runner.plan.sources.describe(problem))
    }

    pub fn errors(&self) -> Vec<String> {
        self.problems.iter().map(|problem| self.describe(problem)).collect()
    }

    /// Prints the problems.
    pub fn refuse(&self) -> Exit {
        for problem in self.problems.iter().take(MAX_SHOWN_PROBLEMS) {
            terminal::error(&self.describe(problem));
            if let Some(excerpt) = problem.at.and_then(|at| self.runner.plan.sources.excerpt(at)) {
                terminal::note(&terminal::harmless(&self.runner.secrets.mask(&excerpt)));
            }
        }
        let count = self.problems.len();
        terminal::note(&format!(
            "The plan has {count} error{}. Nothing was changed.",
            if count == 1 { "" } else { "s" }
        ));
        Exit::Refused
    }

    /// The refusal in the shape of a run's report.
    pub fn refusal_json(&self) -> Json {
        let own: HashMap<usize, &Problem> =
            self.preflight.problems.iter().rev().map(|(index, problem)| (*index, problem)).collect();
        let steps = self.runner.plan.steps.iter().enumerate().map(|(index, step)| {
            let (status, error) =
                own.get(&index).map_or(("blocked", "the plan has errors".into()), |p| ("failed", self.describe(p)));
            (step.name.clone(), json!({"status": status, "outputs": {}, "error": error, "duration_ms": 0}))
        });
        json!({"status": "failed", "errors": self.errors(), "steps": steps.collect::<serde_json::Map<_, _>>()})
    }
}
