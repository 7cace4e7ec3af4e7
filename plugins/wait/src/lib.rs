//! The `wait` step.

use bootwright_sdk::Probe;
use bootwright_sdk::prelude::*;

/// Waits until a probe passes, or until the step's `timeout`. Give exactly one of `http`, `tcp`,
/// `file` and `command`. A command is confined to the step's `allow` block, if it has one.
#[derive(Deserialize, JsonSchema)]
struct Config(Probe);

fn grants(Config(probe): &Config) -> Result<Grants> {
    probe.grant(if probe.runs_a_program() { Grants::as_allowed() } else { Grants::default() })
}

fn run(Config(probe): Config) -> Result<Outcome> {
    wait::until("the probe", || probe.check())?;
    done(())
}

plugin!("wait", grants, run);
