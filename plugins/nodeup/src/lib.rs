//! The `nodeup` step.

mod config;
mod prepare;
mod proxy;
mod unit;

use std::collections::BTreeMap;

use bootwright_sdk::fs::{FileKind, NewFile};
use bootwright_sdk::prelude::*;
use sha2::{Digest, Sha256};

use self::config::{Config, Places, TOOLBOX};
use self::proxy::MachineProxy;
use self::unit::Unit;

/// Each holds the fingerprint of the inputs that nodeup last got so far with.
const INSTALLED: &str = "installed";
const SUCCEEDED: &str = "succeeded";

const CREDENTIAL_WORDS: [&str; 3] = ["SECRET", "TOKEN", "PASSWORD"];
/// Masking a shorter value would blot out innocent text.
const SHORTEST_CREDENTIAL: usize = 6;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Outputs {
    /// The directory that was used.
    install_dir: Path,
}

/// For every architecture and either directory, so that one `allow` block suits the whole cluster.
fn grants(config: &Config) -> Result<Grants> {
    config.check_conf_names()?;
    unit::check_variables(&config.env)?;
    let mut grants = unit::grant(Grants::default().unconfined().read(TOOLBOX));
    for places in [false, true].map(|has_toolbox| config.places(has_toolbox)) {
        let argv = config.argv(&places);
        unit::check_arguments(&argv)?;
        grants = grants.write(&places.root).run(argv);
        for architecture in config.architectures() {
            grants = config.download(&architecture, &places.nodeup)?.grant(grants);
        }
    }
    if config.machine_id {
        grants = prepare::grant_machine_id(grants);
    }
    if config.machine_proxy {
        MachineProxy::new(&config.settings)?;
        grants = MachineProxy::grant(grants);
    }
    prepare::grant_sysctls(grants, &config.sysctl)
}

fn run(config: Config) -> Result<Outcome<Outputs>> {
    // At --v=8, nodeup logs its environment.
    for (name, value) in &config.env {
        if value.len() >= SHORTEST_CREDENTIAL && CREDENTIAL_WORDS.iter().any(|word| name.contains(word)) {
            step::mark_secret(value);
        }
    }
    let places = config.places(fs::stat(TOOLBOX)?.is_some_and(|found| found.kind == FileKind::Directory));
    let download = config.download(&step::current().arch, &places.nodeup)?;
    let proxy = config.machine_proxy.then(|| MachineProxy::new(&config.settings)).transpose()?;

    let mut changed = proxy.as_ref().map_or(Ok(false), MachineProxy::apply)?;
    prepare::sysctls(&config.sysctl);
    if config.machine_id {
        prepare::machine_id();
    }
    // First, so that a failed download does not leave the old nodeup with a new one's conf for the next boot.
    changed |= download.run()?;
    let files =
        config.conf.iter().map(|(name, text)| NewFile::new(&places.conf.join(name), &**text, Attributes::default()));
    changed |= fs::make_directory(&places.conf, Attributes::default())? | fs::write_all(&files.collect::<Vec<_>>())?;

    let env: BTreeMap<_, _> = proxy.iter().flat_map(MachineProxy::variables).chain(config.env.clone()).collect();
    let cwd = Some(places.nodeup.parent().to_string());
    let command = Command { env: env.into_iter().collect(), cwd, ..Command::new(config.argv(&places)) };
    let (fingerprint, unit) = (fingerprint(&config, &places, &command)?, Unit::find()?);
    if changed || !is_done(&fingerprint, unit.as_ref())? {
        [SUCCEEDED, INSTALLED].into_iter().try_for_each(|key| step::remember(key, None))?;
        match &unit {
            Some(unit) => install(&config, &command, unit, &fingerprint)?,
            None => {
                run_nodeup(&command)?;
                step::warn("systemd is not running, so only nodeup's exit status is known");
            }
        }
    }
    if !has_reached(SUCCEEDED, &fingerprint)? {
        step::remember(SUCCEEDED, Some(&fingerprint))?;
    }
    done(Outputs { install_dir: places.root })
}

/// The program counts by its size and time: its bytes never pass through a plugin.
fn fingerprint(config: &Config, places: &Places, command: &Command) -> Result<Vec<u8>> {
    let program = fs::stat(&places.nodeup)?.map(|file| (file.size, file.modified));
    let inputs = serde_json::to_vec(&(program, &command.argv, &command.env, &config.conf)).context("the inputs")?;
    Ok(Sha256::digest(inputs).to_vec())
}

fn has_reached(stage: &str, fingerprint: &[u8]) -> Result<bool> {
    Ok(step::recall(stage)?.is_some_and(|stored| stored == fingerprint))
}

/// The unit may be at work: it runs on every boot, and outlives a run that timed out.
fn is_done(fingerprint: &[u8], unit: Option<&Unit>) -> Result<bool> {
    let succeeded = has_reached(SUCCEEDED, fingerprint)?;
    match unit {
        Some(unit) if has_reached(INSTALLED, fingerprint)? => {
            let state = unit.await_end()?;
            Ok(state.is_sound() && (succeeded || state.started().is_some()))
        }
        Some(_) => Ok(false),
        None => Ok(succeeded),
    }
}

fn run_nodeup(command: &Command) -> Result<()> {
    step::progress("running nodeup");
    command.run().map(|_| step::changed("ran nodeup"))
}

fn install(config: &Config, command: &Command, unit: &Unit, fingerprint: &[u8]) -> Result<()> {
    if config.machine_proxy {
        unit::systemctl(&["daemon-reexec"])?;
    }
    if config.restart_journald {
        unit::systemctl(&["restart", "systemd-journald"])?;
    }
    let before = unit.trace()?;
    run_nodeup(command).map_err(|error| unit.explain(error))?;
    unit.ensure_started(&before)?;
    step::remember(INSTALLED, Some(fingerprint))?;
    let state = unit.await_end()?;
    if state.is_sound() { Ok(()) } else { Err(state.failure()) }
}

plugin!("nodeup", grants, run);
