//! The `addons` step. A pass reads (`manifest`, `discovery`, `live`, `inventory`), decides (`plan`)
//! and only then writes (`write`), or in a dry run asks what that would do (`preview`).

mod access;
mod adopt;
mod api;
mod config;
mod digest;
mod discovery;
#[cfg(test)]
mod fuzz;
mod gate;
mod identity;
mod inventory;
mod kubeconfig;
mod live;
mod manifest;
mod pass;
mod plan;
mod preview;
mod report;
mod startup;
mod write;

use bootwright_sdk::prelude::*;

use api::Api;
use config::Config;
use kubeconfig::Choice;
use manifest::Listing;
use report::{Outputs, Report};
use startup::{Attempt, Source};

fn grants(config: &Config) -> Result<Grants> {
    config.check()?;
    let choice = Choice::of(config)?;
    let mut grants = choice.files.iter().fold(Grants::default(), Grants::read);
    for root in [&config.path].into_iter().chain(&config.namespace_file).chain(&config.admission_controls) {
        // What cannot be listed yet, or at all, is for the run to report.
        let links = Listing::of(root).unwrap_or_default().linked_files;
        grants = links.iter().fold(grants.read(root), Grants::read);
    }
    // The host calls again once a denied file may be read.
    let peek = |path: &str| match fs::read(path) {
        Err(error) if error.kind == ErrorKind::Denied => Ok(None),
        result => fs::optional(result),
    };
    Ok(match choice.access(config, peek)? {
        Some(access) => access.grant(grants),
        None => grants,
    })
}

fn connect(config: &Config) -> Result<Api> {
    let choice = Choice::of(config)?;
    let Some(access) = choice.access(config, |path| fs::optional(fs::read(path)))? else {
        let files: Vec<&str> = choice.files.iter().map(|file| &**file).collect();
        return Err(Error::failed(match files[..] {
            [] => "`in-cluster` has no host, so this is no pod: give `kubeconfig`".into(),
            _ => format!("there is no kubeconfig at {}", files.join(" or ")),
        }));
    };
    Api::new(&access)
}

fn run(config: Config) -> Result<Outcome<Outputs>> {
    let context = step::current();
    let api = connect(&config)?;
    let mut report = Report::default();

    let has_service_account = gate::await_server(&api)?;
    let mut unfinished = Vec::new();
    if context.round == 0 {
        let mut begin = |source: Option<_>| {
            let is_unfinished =
                |source: &Source| !matches!(source.apply(&api, &config, &mut report, Attempt::First), Ok(true));
            unfinished.extend(source.filter(is_unfinished));
        };
        begin(Source::namespace_file(&config));
        if !has_service_account {
            gate::await_service_account(&api)?;
        }
        begin(Source::admission_controls(&config));
    }

    let identity = config.identity.as_ref().unwrap_or(&context.hostname);
    let addons = wait::retry("a steady pass", || {
        // A follower does not skip: the host would not count the round, and start-up would never end.
        let reason_to_follow = if config.leader_election { gate::reason_to_follow(&api, identity)? } else { None };
        report.outputs.leader = reason_to_follow.is_none();
        let Some(reason) = reason_to_follow else { return pass::run(&api, &config, &mut report) };
        report.notes.push(format!("the addons are left to the leader: {reason}"));
        Ok(())
    });
    if let Err(error) = addons {
        report.fail(error);
    }
    for source in unfinished {
        if let Err(error) = source.apply(&api, &config, &mut report, Attempt::Last) {
            report.fail(error);
        }
    }
    done(report.finish()?)
}

plugin!("addons", grants, run);
