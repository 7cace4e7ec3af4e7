//! The `packages` step.

mod apt;
mod dnf;
mod holds;
mod key;
mod package;
mod repository;
mod repository_set;
mod source;
mod tool;

use std::collections::BTreeMap;

use bootwright_sdk::prelude::*;
use holds::Holds;
use package::{Name, Package};
use repository::Repository;
use repository_set::RepositorySet;
use source::{Definition, Source};
use tool::Tools;

/// The record that exists while the package manager runs a transaction.
const TRANSACTION_RECORD: &str = "transaction";

/// Installs packages with apt or dnf, waiting for their locks and retrying their downloads. It never
/// removes one, and uses no network unless a package is missing or a repository is new or edited.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    /// Each is `NAME` or `NAME=VERSION`, and a version may end in `*`. A package that is there, in a
    /// version that fits, is not upgraded.
    #[serde(default)]
    install: Vec<Package>,
    /// Sources to add.
    #[serde(default)]
    repositories: Vec<Repository>,
    /// Packages to keep from upgrades. A new version in `install` still moves them. A hold that the step
    /// placed is released when it leaves this list. dnf needs its versionlock plugin for this.
    #[serde(default)]
    hold: Vec<Name>,
    /// Variables for the package manager, such as `https_proxy`.
    #[serde(default)]
    env: BTreeMap<String, String>,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// `apt` or `dnf`.
    manager: &'static str,
}

trait Manager {
    fn name(&self) -> &'static str;
    /// Where a repository's definition goes.
    fn source_path(&self, repository: &str) -> String;
    fn key_path(&self, repository: &str) -> String;
    /// Returns one source for each definition, compatible with the machine's other source files.
    fn render_sources(&self, definitions: &[Definition<'_>]) -> Result<Vec<Source>>;
    /// Loads the index of each source, and returns its error if it has one.
    fn check_sources(&self, sources: &[&Source]) -> Result<Vec<Option<Error>>>;
    /// For each package, the fully installed version that satisfies it.
    fn find_installed_versions(&self, packages: &[Package]) -> Result<Vec<Option<String>>>;
    /// `held` are those of them that the plan holds, and so may move. Each of `sources` must be available.
    fn install(&self, packages: &[Package], held: &[&str], sources: &[Source]) -> Result<()>;
    fn recover_interrupted_installation(&self) -> Result<()> {
        Ok(())
    }
    fn is_held(&self, name: &str) -> Result<bool>;
    fn hold(&self, name: &str) -> Result<()>;
    fn release_hold(&self, name: &str) -> Result<()>;
}

/// In the order of preference, each with the program that tells it.
fn managers(config: &Config) -> [(&'static str, Box<dyn Manager>); 2] {
    let tools = || Tools::new(&config.env);
    [("/usr/bin/apt-get", Box::new(apt::Apt(tools()))), ("/usr/bin/dnf", Box::new(dnf::Dnf(tools())))]
}

fn grants(config: &Config) -> Result<Grants> {
    let programs = apt::PROGRAMS.iter().chain(&dnf::PROGRAMS);
    let mut grants = programs.fold(Grants::default().unconfined(), |grants, program| grants.run([program, "**"]));
    grants = dnf::LOCK_LISTS.iter().fold(grants.run_safe(apt::QUERY).run_safe(dnf::QUERY), Grants::read);
    if !config.repositories.is_empty() {
        let source_paths = [apt::SOURCE_LIST, apt::SOURCE_DIRECTORY, dnf::SOURCE_DIRECTORY];
        grants = source_paths.iter().fold(grants, Grants::read_if_allowed);
    }
    for (program, manager) in managers(config) {
        grants = grants.read(program);
        for (index, repository) in config.repositories.iter().enumerate() {
            if config.repositories[..index].iter().any(|other| other.name == repository.name) {
                return Err(Error::invalid(format!("two repositories are named {}", &*repository.name)));
            }
            grants = repository.grant(grants, &*manager)?;
        }
    }
    Ok(grants)
}

fn run(config: Config) -> Result<Outcome<Outputs>> {
    // Another step must not run the package manager on a repository that is about to be rolled back.
    step::take_turn("packages");
    for (program, manager) in managers(&config) {
        if fs::exists(program)? {
            converge(&config, &*manager)?;
            return done(Outputs { manager: manager.name() });
        }
    }
    Err(Error::failed("this machine has neither apt-get nor dnf in /usr/bin"))
}

fn converge(config: &Config, manager: &dyn Manager) -> Result<()> {
    if step::recall(TRANSACTION_RECORD)?.is_some() && !step::is_dry_run() {
        // A failure here recurs in the installation if it is relevant, where apt can also replace the package.
        if let Err(error) = manager.recover_interrupted_installation() {
            step::warn(format!("cannot finish the interrupted installation: {}", error.message));
        }
        step::remember(TRANSACTION_RECORD, None)?;
    }
    let versions = manager.find_installed_versions(&config.install)?;
    let missing = select_missing(&config.install, &versions);
    let repositories = RepositorySet::apply(manager, &config.repositories, !missing.is_empty())?;
    let mut holds = Holds::load(manager)?;
    if step::is_dry_run() {
        if !missing.is_empty() {
            step::changed(format!("would install {}", listed(&missing)));
        }
        holds.release_undeclared(&config.hold)?;
    } else if missing.is_empty() {
        repositories.verify()?;
        holds.release_undeclared(&config.hold)?;
    } else {
        let result = prepare_holds(config, manager, &mut holds, &missing)
            .and_then(|()| install_missing(config, manager, &versions, &repositories.sources));
        if result.is_err() {
            repositories.verify()?;
            return result;
        }
        repositories.confirm_installation()?;
    }
    config.hold.iter().try_for_each(|name| holds.ensure_held(name))
}

/// Holds what is installed before the transaction, which could otherwise upgrade it as a dependency.
fn prepare_holds(config: &Config, manager: &dyn Manager, holds: &mut Holds<'_>, missing: &[Package]) -> Result<()> {
    holds.release_undeclared(&config.hold)?;
    for name in config.hold.iter().filter(|name| !missing.iter().any(|package| package.name == **name)) {
        let is_installed = config.install.iter().any(|package| package.name == *name) || {
            let package = Package { name: name.clone(), version: None };
            manager.find_installed_versions(&[package])?.iter().all(Option::is_some)
        };
        if is_installed {
            holds.ensure_held(name)?;
        }
    }
    Ok(())
}

/// `versions` has the installed version of each package of `config.install`.
fn install_missing(
    config: &Config,
    manager: &dyn Manager,
    versions: &[Option<String>],
    sources: &[Source],
) -> Result<()> {
    let missing = select_missing(&config.install, versions);
    let held = config.hold.iter().filter(|name| missing.iter().any(|package| package.name == **name));
    let held: Vec<&str> = held.map(|name| &**name).collect();
    // A satisfied version constraint is part of the transaction, or a dependency could violate it. The installed version
    // is tried first, and then any version that the constraint permits.
    let (mut exact_request, mut relaxed_request) = (missing.clone(), missing.clone());
    for (package, version) in config.install.iter().zip(versions) {
        if package.version.is_some() && version.is_some() && !config.hold.contains(&package.name) {
            let installed = Package { name: package.name.clone(), version: version.clone() };
            relaxed_request.push(if package.has_version_range() { package.clone() } else { installed.clone() });
            exact_request.push(installed);
        }
    }
    step::progress(format!("installing {}", listed(&missing)));
    step::remember(TRANSACTION_RECORD, Some(b"started"))?;
    match manager.install(&exact_request, &held, sources) {
        Err(error) if tool::is_dependency_conflict(&error.message) && relaxed_request != exact_request => {
            manager.install(&relaxed_request, &held, sources)?;
        }
        result => result?,
    }
    step::remember(TRANSACTION_RECORD, None)?;
    step::changed(format!("installed {}", listed(&missing)));
    let still_missing = select_missing(&config.install, &manager.find_installed_versions(&config.install)?);
    if still_missing.is_empty() {
        return Ok(());
    }
    Err(Error::failed(format!(
        "{} succeeded, yet {} is not installed. Write the name and the version as it lists them",
        manager.name(),
        listed(&still_missing)
    )))
}

fn select_missing(packages: &[Package], versions: &[Option<String>]) -> Vec<Package> {
    packages.iter().zip(versions).filter(|(_, version)| version.is_none()).map(|(package, _)| package.clone()).collect()
}

fn listed(packages: &[Package]) -> String {
    packages.iter().map(|package| package.spelled('=')).collect::<Vec<_>>().join(", ")
}

plugin!("packages", grants, run);
