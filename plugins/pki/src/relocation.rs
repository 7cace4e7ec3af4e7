//! Refuses a changed `dir` that would make a second CA for a cluster that trusts the first.

use bootwright_cluster::Layout;
use bootwright_sdk::prelude::*;

use crate::Config;

/// The key under which the step stores its `dir`.
const DIRECTORY: &str = "dir";

/// The last run's `dir`, if the plan has changed it. A step with an `allow` block may read only what that lists.
fn get_previous_layout(config: &Config) -> Option<Layout> {
    let directory = String::from_utf8(step::recall(DIRECTORY).ok()??).ok()?;
    let is_relevant = directory != *config.dir.0 && config.ca.is_none() && step::current().allow.is_none();
    is_relevant.then(|| Layout(Path::new(&directory)))
}

pub fn grant(config: &Config, grants: Grants) -> Grants {
    get_previous_layout(config).iter().fold(grants, |grants, previous| grants.read(previous.certificate("ca")))
}

pub fn check(config: &Config) -> Result<()> {
    let Some(previous) = get_previous_layout(config) else { return Ok(()) };
    if fs::exists(&config.dir.certificate("ca"))? || !fs::exists(&previous.certificate("ca"))? {
        return Ok(());
    }
    Err(Error::failed(format!(
        "{} has no CA, but this step's last `dir`, {previous}, has one. To keep that CA, move the directory or set \
         `ca: {}`. To make a new one, rename the step or move {previous} away",
        config.dir.0,
        previous.pki(),
        previous = previous.0,
    )))
}

pub fn save_directory(config: &Config) -> Result<()> {
    let directory = config.dir.0.as_bytes();
    if step::recall(DIRECTORY)?.as_deref() == Some(directory) {
        Ok(())
    } else {
        step::remember(DIRECTORY, Some(directory))
    }
}
