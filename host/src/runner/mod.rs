//! Runs a plan: checks it, schedules its steps, keeps their state and reports events.

mod inputs;
mod mount_order;
mod once;
mod orphans;
mod ownership;
mod plugin;
mod preflight;
mod protection;
mod record;
mod recorder;
mod report;
mod schedule;
mod scope;
mod secrecy;
mod step;
mod supervision;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;

pub use self::orphans::{Cleanup, Orphan};
pub use self::plugin::Plugin;
pub use self::preflight::{Asked, Preflight};
pub use self::record::{Phase, RunRecord, StepRecord};
pub use self::report::{Report, StepResult};
pub use self::schedule::Options;
use self::scope::SecretValues;
pub use self::step::ALL_SKIPPED;
use crate::access::{Round, Shared};
use crate::error::{Error, Result};
use crate::events::{Observer, Silence, StepLog};
use crate::inventory::Description;
use crate::machine::{Machine, real};
use crate::plan::{Plan, Problem, SecretSource, Step, Uses, did_you_mean};
use crate::remote::{self, Package, Packages};
use crate::runtime::{Runtime, Wasm, built_in_names};
use crate::secrets::Secrets;
use crate::state::State;

pub struct Runner {
    pub plan: Plan,
    pub secrets: Arc<Secrets>,
    /// `None` for a plan that has no identity.
    description: Option<Description>,
    runtime: Arc<Runtime>,
    shared: Arc<Shared>,
    /// By [`plugin_key`].
    plugins: HashMap<String, Plugin>,
    secret_values: SecretValues,
    /// The indexes of two steps with mounts, in plan order, where a mount point comes from an output.
    unchecked_mount_pairs: Vec<(usize, usize)>,
    /// The remote plugins that the cache lacks.
    fetched: Vec<Package>,
}

fn plugin_key(uses: &Uses) -> String {
    uses.file.as_ref().map_or_else(|| uses.written.clone(), |path| path.to_string_lossy().into())
}

impl Runner {
    /// Loads the plan's plugins, and changes nothing. Those that do not load are added to `problems`.
    pub async fn new(
        plan: Plan,
        machine: Machine,
        state: State,
        runtime: Arc<Runtime>,
        packages: &Packages,
        problems: &mut Vec<Problem>,
    ) -> Result<Self> {
        let outside = plan.steps.iter().filter(|step| step.has_outside_plugin() || step.steered_by.is_some());
        let outside_writes = outside.filter_map(|step| step.allow.as_ref()).flat_map(|allow| &allow.write);
        let state_path = state.top().to_string_lossy().into_owned();
        let mut shared = Shared::new(machine, state, &[&state_path, real::SERVICE_FILES], outside_writes);
        shared.protection = protection::build_protection(&plan, &shared.machine);
        let shared = Arc::new(shared);
        let secrets = Arc::new(Secrets::default());
        shared.downloads.set_plan_steps(plan.steps.iter().map(|step| step.name.clone()).collect());
        // A plan could also reach these through `env`, before their first use as secrets.
        for source in plan.secrets.values() {
            if let SecretSource::Env(name) = source {
                plan.globals.env.get(name).into_iter().for_each(|value| secrets.add(value));
            }
        }
        secrecy::register_steps(&plan, &secrets);
        shared.write_claims.register_steps(&plan.steps);
        let fetched = packages.values().flatten().filter(|package| package.fetched).cloned().collect();
        let mut runner = Self {
            secret_values: plan.secrets.keys().map(|name| (name.clone(), Default::default())).collect(),
            description: Description::new(&plan),
            plan,
            fetched,
            unchecked_mount_pairs: Vec::new(),
            secrets,
            runtime,
            shared,
            plugins: HashMap::new(),
        };
        runner.identify_plan();
        let mut loaded = HashMap::new();
        for step in &runner.plan.steps {
            for uses in &step.uses {
                let key = plugin_key(uses);
                if !loaded.contains_key(&key) {
                    loaded.insert(key.clone(), runner.load(uses, packages).await);
                }
                if let Err(error) = &loaded[&key] {
                    problems.push(uses.at.problem(format!("step {}: {}", step.name, error.message)));
                }
            }
        }
        runner.plugins = loaded.into_iter().filter_map(|(key, plugin)| Some((key, plugin.ok()?))).collect();
        Ok(runner)
    }

    pub async fn load(&self, uses: &Uses, packages: &Packages) -> Result<Plugin> {
        let name = &uses.written;
        match (&uses.remote, packages.get(name), &uses.file) {
            (Some(_), Some(Ok(package)), _) => self.load_outside(&package.wasm, name).await,
            (Some(_), Some(Err(error)), _) => Err(error.clone().about(name)),
            (Some(_), None, _) => Err(Error::invalid(format!(
                "{name} is not vendored, and there is no network here: run `bootwright lock --keep --vendor` on the \
                 plan. `try` can also fetch it, with --online"
            ))),
            (None, _, Some(path)) => self.load_outside(&Wasm::read(path)?, &path.to_string_lossy()).await,
            (None, _, None) => self.load_built_in(name).await,
        }
    }

    /// `name` is for messages.
    pub async fn load_outside(&self, wasm: &Wasm, name: &str) -> Result<Plugin> {
        Plugin::describe(self.runtime.outside(wasm, name)?, self.quiet_round("")).await
    }

    async fn load_built_in(&self, name: &str) -> Result<Plugin> {
        let unknown =
            || Err(Error::invalid(format!("there is no plugin `{name}`. {}", did_you_mean(name, built_in_names()))));
        Plugin::describe(self.runtime.built_in(name).unwrap_or_else(unknown)?, self.quiet_round("")).await
    }

    pub fn machine(&self) -> &Machine {
        &self.shared.machine
    }

    pub fn is_dry_run(&self) -> bool {
        self.shared.state.is_read_only()
    }

    /// Every built-in, whether or not the plan uses it.
    pub async fn built_ins(&self) -> Result<Vec<Plugin>> {
        let mut plugins = Vec::new();
        for name in built_in_names() {
            plugins.push(self.load_built_in(name).await?);
        }
        Ok(plugins)
    }

    /// `None` if it did not load.
    pub fn plugin(&self, uses: &Uses) -> Option<&Plugin> {
        self.plugins.get(&plugin_key(uses))
    }

    /// Only a run that holds the state directory may call this.
    fn save_cache(&self) -> Result<()> {
        self.fetched.iter().try_for_each(|package| package.put(&remote::cache(&self.shared.state), 0o600))?;
        self.runtime.save_cache()
    }

    /// The step's plugins, as far as they loaded.
    fn plugins_of<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = (&'a Uses, &'a Plugin)> {
        step.uses.iter().filter_map(|uses| Some((uses, self.plugin(uses)?)))
    }

    fn round(&self, step: &Step, observer: Arc<dyn Observer>) -> Arc<Round> {
        Round::start(self.shared.clone(), StepLog::new(&step.name, self.secrets.clone(), observer), step.timeout)
    }

    /// For the calls before a run, which have nothing to wait for.
    fn quiet_round(&self, step: &str) -> Arc<Round> {
        let log = StepLog::new(step, self.secrets.clone(), Arc::new(Silence));
        Round::start(self.shared.clone(), log, Some(std::time::Duration::from_secs(10)))
    }
}
