//! The unit that nodeup installs, which does the real work, often after nodeup has exited.

use std::collections::BTreeMap;

use bootwright_sdk::prelude::*;

const NAME: &str = "kops-configuration.service";
const SYSTEMD_RUNS: &str = "/run/systemd/system";
const PROPERTIES: &str = "--property=LoadState,ActiveState,Result,Job,InactiveExitTimestampMonotonic";
const QUOTED_LINES: usize = 10;
/// Each look starts two programs, on a machine that is busy booting.
const POLL_INTERVAL: Duration = Duration::millis(200);

/// Exists only where systemd runs.
pub struct Unit(());

/// What `systemctl show` said.
pub struct State(String);

/// Differs from an earlier one if the unit has run since.
pub struct Trace {
    started: Option<String>,
    job: Option<String>,
    last_entry: String,
}

pub fn grant(grants: Grants) -> Grants {
    grants
        .read(SYSTEMD_RUNS)
        .run(["systemctl", "**"])
        .run_safe(["systemctl", "show", PROPERTIES, NAME])
        .run_safe(journal_argv("*", "*"))
}

/// nodeup joins its arguments into the unit's `ExecStart` with no quoting.
pub fn check_arguments(argv: &[String]) -> Result<()> {
    let is_special = |c: char| c.is_control() || " \"'\\%$".contains(c);
    match argv.iter().find(|argument| matches!(&***argument, "" | ";") || argument.contains(is_special)) {
        Some(argument) => Err(Error::invalid(format!(
            "{argument:?} would not reach nodeup's unit as it is: in `args` and `install-dir`, use no space, quote, \
             line break, `\\`, `%` or `$`"
        ))),
        None => Ok(()),
    }
}

/// nodeup copies variables into the unit's `EnvironmentFile` with no quoting. A value may be a credential.
pub fn check_variables(env: &BTreeMap<String, String>) -> Result<()> {
    let is_changed = |value: &str| {
        value.contains(['\n', '\r', '\\']) || value.starts_with(['"', '\'']) || value.trim_ascii() != value
    };
    match env.iter().find(|(_, value)| is_changed(value)) {
        Some((name, _)) => Err(Error::invalid(format!(
            "env: {name} would not reach nodeup's unit as it is: a value cannot hold a line break or `\\`, start with \
             a quote, or have space around it"
        ))),
        None => Ok(()),
    }
}

pub fn systemctl(arguments: &[&str]) -> Result<String> {
    Ok(Command::new(["systemctl"].iter().chain(arguments)).run()?.text())
}

fn journal_argv<'a>(lines: &'a str, format: &'a str) -> [&'a str; 9] {
    ["journalctl", "--quiet", "--boot", "--unit", NAME, "--lines", lines, "--output", format]
}

/// Empty where there is no journal.
fn journal(lines: usize, format: &str) -> String {
    let command = Command::new(journal_argv(&lines.to_string(), format));
    command.run().map(|output| output.text().trim().into()).unwrap_or_default()
}

impl Unit {
    pub fn find() -> Result<Option<Self>> {
        Ok(fs::exists(SYSTEMD_RUNS)?.then_some(Self(())))
    }

    fn state(&self) -> Result<State> {
        // systemd does not answer while it is executing itself anew.
        let text = systemctl(&["show", PROPERTIES, NAME]).map_err(|error| match error.kind {
            ErrorKind::Failed => Error::transient(error.message),
            _ => error,
        });
        text.map(State)
    }

    fn await_state(&self) -> Result<State> {
        wait::until("systemd", || self.state())
    }

    pub fn trace(&self) -> Result<Trace> {
        let state = self.await_state()?;
        let [started, job] = [state.started(), state.get_job()].map(|value| value.map(String::from));
        Ok(Trace { started, job, last_entry: journal(1, "short-precise") })
    }

    /// Starts it, unless nodeup has since the trace was taken.
    pub fn ensure_started(&self, before: &Trace) -> Result<()> {
        let state = self.await_state()?;
        if !state.is_installed() {
            return Err(Error::failed(format!("nodeup exited with status 0, and has not installed {NAME}")));
        }
        // systemd forgets a unit that succeeded before it was enabled. The journal does not.
        // A job that was there before has read the earlier conf files, so neither it nor its log counts.
        let has_started = match state.started() {
            _ if state.get_job().is_some_and(|job| Some(job) != before.job.as_deref()) => true,
            Some(started) => Some(started) != before.started.as_deref(),
            None => before.job.is_none() && self.trace()?.last_entry != before.last_entry,
        };
        if !has_started {
            systemctl(&["restart", "--no-block", NAME])?;
        }
        Ok(())
    }

    /// It may retry for ever, so the time-out quotes its log.
    pub fn await_end(&self) -> Result<State> {
        wait::until(NAME, || match self.state()? {
            state if state.is_busy() => {
                step::pause(POLL_INTERVAL);
                Err(Error::transient(format!("it is still running: {}", journal(1, "cat"))))
            }
            state => Ok(state),
        })
    }

    /// Adds the end of its log, if it has failed.
    pub fn explain(&self, error: Error) -> Error {
        match self.state() {
            Ok(state) if state.get("ActiveState") == "failed" => {
                Error::new(error.kind, format!("{}\n{}", error.message, state.failure().message))
            }
            _ => error,
        }
    }
}

impl State {
    fn get(&self, name: &str) -> &str {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
    }

    fn is_installed(&self) -> bool {
        self.get("LoadState") == "loaded"
    }

    fn get_job(&self) -> Option<&str> {
        Some(self.get("Job")).filter(|job| !matches!(*job, "" | "0"))
    }

    fn is_busy(&self) -> bool {
        self.get_job().is_some() || !matches!(self.get("ActiveState"), "active" | "inactive" | "failed")
    }

    /// When it last started in this boot, if systemd remembers.
    pub fn started(&self) -> Option<&str> {
        Some(self.get("InactiveExitTimestampMonotonic")).filter(|time| !matches!(*time, "" | "0"))
    }

    pub fn is_sound(&self) -> bool {
        self.is_installed() && self.get("ActiveState") != "failed" && self.get("Result") == "success"
    }

    pub fn failure(&self) -> Error {
        let cause = self.get(if self.is_installed() { "Result" } else { "LoadState" });
        Error::failed(format!("{NAME} failed ({cause}). The end of its log:\n{}", journal(QUOTED_LINES, "cat")))
    }
}
