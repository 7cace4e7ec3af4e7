//! Fedora, Red Hat, Amazon Linux and their kin.

mod sources;

use bootwright_sdk::prelude::*;

pub use self::sources::SOURCE_DIRECTORY;
use crate::Manager;
use crate::package::Package;
use crate::source::{Definition, Source};
use crate::tool::Tools;

pub const PROGRAMS: [&str; 1] = ["dnf"];
pub const QUERY: [&str; 3] = ["rpm", "--query", "**"];

/// Where dnf 4 and dnf 5 keep their version locks. Asking dnf itself would load every repository.
pub const LOCK_LISTS: [&str; 2] = ["/etc/dnf/plugins/versionlock.list", "/etc/dnf/versionlock.toml"];

pub struct Dnf(pub Tools);

impl Dnf {
    fn find_installed_version(&self, package: &Package) -> Result<Option<String>> {
        // Each way to write a version.
        let format =
            "--queryformat=%{VERSION} %{VERSION}-%{RELEASE} %{EPOCHNUM}:%{VERSION} %{EPOCHNUM}:%{VERSION}-%{RELEASE}\n";
        // A name alone is also met by a package that provides it.
        for way in [&[][..], &["--whatprovides"]].into_iter().take(if package.version.is_some() { 1 } else { 2 }) {
            let argv = [&["rpm", "--query", format], way, &[&package.name]].concat();
            let output = self.0.command(&argv).output(&[], None)?;
            let table = output.text();
            let mut rows = table.lines().filter(|_| output.status == 0);
            if let Some(row) = rows.find(|row| row.split_whitespace().any(|version| package.accepts(version))) {
                return Ok(row.split_whitespace().last().map(Into::into));
            }
        }
        Ok(None)
    }

    /// If dnf cannot load a repository, runs it again without those that are unavailable and not in `required_sources`.
    fn run_with_available_sources(&self, argv: &[&str], required_sources: &[Source]) -> Result<()> {
        let listings = required_sources.iter().flat_map(|source| &source.listings);
        let mut options = vec!["--setopt=*.skip_if_unavailable=1".to_owned()];
        options.extend(listings.map(|listing| format!("--setopt={}.skip_if_unavailable=0", listing.id)));
        let tolerant_argv: Vec<&str> = argv.iter().copied().chain(options.iter().map(String::as_str)).collect();
        wait::retry("dnf", || match self.0.attempt(argv) {
            Err(error) if error.message.contains("Failed to download metadata") => {
                self.0.attempt(&tolerant_argv)?;
                step::warn(format!("dnf could not load every repository: {}", error.message));
                Ok(())
            }
            result => result.map(drop),
        })
    }

    fn versionlock(&self, action: &str, name: &str) -> Result<()> {
        self.run_with_available_sources(&["dnf", "versionlock", action, name], &[])
            .context("`hold` (it needs dnf's versionlock plugin)")
    }
}

impl Manager for Dnf {
    fn name(&self) -> &'static str {
        "dnf"
    }

    fn source_path(&self, repository: &str) -> String {
        format!("/etc/yum.repos.d/bootwright-{repository}.repo")
    }

    fn key_path(&self, repository: &str) -> String {
        format!("/etc/pki/rpm-gpg/bootwright-{repository}.asc")
    }

    fn render_sources(&self, definitions: &[Definition<'_>]) -> Result<Vec<Source>> {
        sources::render_sources(self, definitions)
    }

    fn check_sources(&self, sources: &[&Source]) -> Result<Vec<Option<Error>>> {
        let mut errors = Vec::new();
        for source in sources {
            let ids: Vec<&str> = source.listings.iter().map(|listing| listing.id.as_str()).collect();
            let selection = format!("--repo={}", ids.join(","));
            let argv = ["dnf", "makecache", "--assumeyes", "--refresh", "--setopt=*.skip_if_unavailable=0", &selection];
            let result = if ids.is_empty() { Ok(()) } else { self.0.attempt(&argv).map(drop) };
            errors.push(result.context(format_args!("repository {}", source.name)).err());
        }
        Ok(errors)
    }

    fn find_installed_versions(&self, packages: &[Package]) -> Result<Vec<Option<String>>> {
        packages.iter().map(|package| self.find_installed_version(package)).collect()
    }

    fn install(&self, packages: &[Package], held: &[&str], sources: &[Source]) -> Result<()> {
        let mut unlocked = Vec::new();
        for name in held {
            if self.is_held(name)? {
                self.versionlock("delete", name)?;
                unlocked.push(name);
            }
        }
        let names: Vec<String> = packages.iter().map(|package| package.spelled('-')).collect();
        let argv: Vec<&str> = ["dnf", "install", "--assumeyes", "--refresh"]
            .into_iter()
            .chain(names.iter().map(String::as_str))
            .collect();
        let installed = self.run_with_available_sources(&argv, sources);
        // After a failure too, so that the old version stays held.
        let relocked = unlocked.into_iter().try_for_each(|name| self.hold(name));
        installed.and(relocked)
    }

    fn is_held(&self, name: &str) -> Result<bool> {
        // `NAME-EPOCH:VERSION-RELEASE.*`, or `name = "NAME"`.
        let locks = |line: &str| {
            line.split_once(':').and_then(|(start, _)| start.rsplit_once('-')).is_some_and(|(locked, _)| locked == name)
                || line == format!("name = \"{name}\"")
        };
        for path in LOCK_LISTS {
            if fs::optional(fs::read_text(path))?.unwrap_or_default().lines().any(locks) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn hold(&self, name: &str) -> Result<()> {
        self.versionlock("add", name)?;
        match self.is_held(name)? {
            true => Ok(()),
            false => Err(Error::failed(format!("dnf has put no lock on {name}: check the name"))),
        }
    }

    fn release_hold(&self, name: &str) -> Result<()> {
        self.versionlock("delete", name)
    }
}
