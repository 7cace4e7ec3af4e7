//! The `service` step.

use std::collections::BTreeMap;

use bootwright_sdk::Probe;
use bootwright_sdk::prelude::*;
use bootwright_sdk::process::{Argv, Limits, Service};
use bootwright_sdk::step::Stopwatch;

/// How long a service with no probe must live to count as started.
const SETTLE_TIME: Duration = Duration::millis(250);
/// How long a new service must live if its port answered at once. The answer may come from another process, in which
/// case the service exits when it fails to bind.
const BIND_TIME: Duration = Duration::seconds(1);

/// Keeps a daemon running: as a systemd unit where systemd runs, and as a detached process elsewhere.
/// It is confined to the step's `allow` block, and unconfined without one. Give `name` and `command`,
/// or `unit`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Config {
    name: Option<String>,
    /// A systemd service that a package installed, to enable and start. It runs as its own unit file
    /// says, and goes only with `restart-on` and `ready`.
    unit: Option<String>,
    /// The program and its arguments. It must stay in the foreground.
    command: Option<Argv>,
    /// `USER` or `USER:GROUP` to run as.
    user: Option<String>,
    /// Kept in a file that only root reads.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// The working directory; `/` without it.
    cwd: Option<Path>,
    #[serde(default)]
    limits: Limits,
    /// The file that its output is appended to.
    log: Option<Path>,
    /// Files or directories whose change restarts it, as a change of its definition or its program does.
    #[serde(default)]
    restart_on: Vec<Path>,
    /// Directories that hold its data; missing ones are made. It never starts while a disk that
    /// held one is not mounted.
    #[serde(default)]
    data: Vec<Path>,
    /// The step ends when this passes, as in `wait`. Without it, the service must live for 250 ms.
    ready: Option<Probe>,
}

impl Config {
    /// The name, and the command unless it is a packaged unit.
    fn subject(&self) -> Result<(&str, Option<&Argv>)> {
        let defines = self.user.is_some()
            || self.cwd.is_some()
            || self.log.is_some()
            || self.limits.open_files.is_some()
            || !self.env.is_empty()
            || !self.data.is_empty();
        match (&self.name, &self.command, &self.unit) {
            (Some(name), Some(command), None) => Ok((name, Some(command))),
            (None, None, Some(unit)) if !defines => Ok((unit.trim_suffix(".service"), None)),
            (_, _, Some(_)) => Err(Error::invalid(
                "`unit` goes only with `restart-on` and `ready`. To change the unit, write a drop-in with `files`",
            )),
            _ => Err(Error::invalid("give `name` and `command`, or `unit`")),
        }
    }
}

fn grants(config: &Config) -> Result<Grants> {
    let (name, command) = config.subject()?;
    let runs_a_program = command.is_some() || config.ready.as_ref().is_some_and(Probe::runs_a_program);
    let grants = if runs_a_program { Grants::as_allowed() } else { Grants::default() };
    // The host stops the step's earlier service only if the grants omit it, and `allow` may still list it.
    let grants = Grants { service: vec![name.into()], ..grants };
    let grants = command.iter().fold(grants, |grants, command| grants.run(&command.0));
    let grants = config.log.iter().chain(&config.data).fold(grants, Grants::write);
    let grants = config.restart_on.iter().fold(grants, Grants::read);
    match &config.ready {
        Some(probe) => probe.grant(grants),
        None => Ok(grants),
    }
}

fn run(config: Config) -> Result<Outcome> {
    let texts = |paths: &[Path]| paths.iter().map(Path::to_string).collect::<Vec<_>>();
    let (name, command) = config.subject()?;
    let started = match command {
        None => process::ensure_unit(name, &texts(&config.restart_on))?,
        Some(command) => process::ensure_service(&Service {
            name: name.into(),
            command: Command {
                argv: command.0.clone(),
                env: config.env.clone().into_iter().collect(),
                cwd: config.cwd.as_ref().map(Path::to_string),
                user: config.user.clone(),
            },
            open_files: config.limits.open_files,
            log: config.log.as_ref().map(Path::to_string),
            restart_on: texts(&config.restart_on),
            data: texts(&config.data),
        })?,
    };
    let lifetime = Stopwatch::start();
    let mut min_lifetime = match &config.ready {
        _ if !started => Duration::millis(0),
        Some(probe) if probe.uses_network() => BIND_TIME,
        Some(_) => Duration::millis(0),
        None => SETTLE_TIME,
    };
    let mut has_passed = false;
    process::await_ready(name, || {
        if let Some(probe) = config.ready.as_ref().filter(|_| !has_passed) {
            // Nothing else answers on the port, so the answer that follows is the service's own.
            probe.check().inspect_err(|_| min_lifetime = Duration::millis(0))?;
            has_passed = true;
        }
        if lifetime.elapsed() < min_lifetime { Err(Error::transient("it has only just started")) } else { Ok(()) }
    })?;
    done(())
}

plugin!("service", grants, run);
