//! Debian and Ubuntu.

mod sources;
mod update;

use bootwright_sdk::prelude::*;

pub use self::sources::{SOURCE_DIRECTORY, SOURCE_LIST, parse_line};
use self::update::update_indexes;
use crate::Manager;
use crate::package::Package;
use crate::source::{Definition, Source};
use crate::tool::{self, Tools};

pub const PROGRAMS: [&str; 3] = ["apt-get", "apt-mark", "dpkg"];
pub const QUERY: [&str; 3] = ["dpkg-query", "--show", "**"];

/// Where the admin has edited a configuration file, their version stays.
const KEEP_EDITS: [&str; 2] = ["--force-confdef", "--force-confold"];

pub struct Apt(pub Tools);

impl Apt {
    fn install_once(&self, arguments: &[&str], sources: &[&Source]) -> Result<()> {
        let update = update_indexes(&self.0, sources)?;
        // Without its index, a package of the same name could come from another source.
        if let Some(error) = update.source_errors.into_iter().flatten().next() {
            return Err(error);
        }
        let unrelated_failures = update.unrelated_failures.join("\n");
        match self.run_install(arguments) {
            Ok(()) => {
                if !unrelated_failures.is_empty() {
                    step::warn(format!("apt could not update every source: {unrelated_failures}"));
                }
                Ok(())
            }
            Err(error) if error.message.contains("dpkg was interrupted") => {
                self.recover_interrupted_installation()?;
                Err(Error::transient("an earlier installation was interrupted, and has now been finished"))
            }
            // A package was unpacked before its dependencies.
            Err(error) if error.message.contains("--fix-broken") => {
                self.run_install(&["--fix-broken"])?;
                Err(Error::transient("an earlier installation left unmet dependencies, which are now installed"))
            }
            Err(error) if unrelated_failures.is_empty() || tool::is_from_a_script(&error.message) => Err(error),
            // The failed source may be the one that has the package.
            Err(error) => {
                let kind = if tool::is_outage(&unrelated_failures) { ErrorKind::Transient } else { error.kind };
                Err(Error::new(kind, format!("{}\n{unrelated_failures}", error.message)))
            }
        }
    }

    fn run_install(&self, arguments: &[&str]) -> Result<()> {
        let options = KEEP_EDITS.map(|option| format!("--option=Dpkg::Options::={option}"));
        let mut argv = vec!["apt-get", "install", "--quiet", "--yes", "--no-remove", "--allow-downgrades"];
        // Else an unknown name with a `.` or a `+` is a pattern for others.
        argv.push("--option=APT::Cmd::Pattern-Only=true");
        // So that the reason why a package's script failed is on the stream that an error quotes.
        argv.push("--option=Dpkg::Use-Pty=0");
        argv.extend(options.iter().map(String::as_str));
        argv.extend(arguments);
        self.0.attempt(&argv).map(drop)
    }
}

/// A row of `dpkg-query` for a fully installed package.
struct InstalledPackage<'a> {
    name: &'a str,
    architecture: &'a str,
    version: &'a str,
    provides: &'a str,
    /// Each architecture of it is a separate installation.
    is_coinstallable: bool,
}

impl<'a> InstalledPackage<'a> {
    fn parse(row: &'a str) -> Option<Self> {
        let columns: Vec<&str> = row.split('\t').collect();
        let ["installed", name, architecture, version, provides, ..] = columns[..] else { return None };
        Some(Self { name, architecture, version, provides, is_coinstallable: columns.get(5) == Some(&"same") })
    }

    fn satisfies(&self, package: &Package, native_architecture: Option<&str>) -> bool {
        let (name, has_architecture) = match package.name.split_once(':') {
            Some((name, expected)) => (name, [expected, "all"].contains(&self.architecture)),
            None => {
                let is_native = native_architecture.is_none_or(|native| native == self.architecture);
                (&*package.name, is_native || !self.is_coinstallable)
            }
        };
        let is_provided = || self.provides.split(',').any(|other| other.split_whitespace().next() == Some(name));
        has_architecture
            && (self.name == name && package.accepts(self.version) || package.version.is_none() && is_provided())
    }
}

impl Manager for Apt {
    fn name(&self) -> &'static str {
        "apt"
    }

    fn source_path(&self, repository: &str) -> String {
        format!("/etc/apt/sources.list.d/bootwright-{repository}.sources")
    }

    fn key_path(&self, repository: &str) -> String {
        format!("/etc/apt/keyrings/bootwright-{repository}.asc")
    }

    fn render_sources(&self, definitions: &[Definition<'_>]) -> Result<Vec<Source>> {
        sources::render_sources(self, definitions)
    }

    fn check_sources(&self, sources: &[&Source]) -> Result<Vec<Option<Error>>> {
        Ok(wait::retry("apt", || update_indexes(&self.0, sources))?.source_errors)
    }

    fn find_installed_versions(&self, packages: &[Package]) -> Result<Vec<Option<String>>> {
        let format =
            "--showformat=${db:Status-Status}\t${Package}\t${Architecture}\t${Version}\t${Provides}\t${Multi-Arch}\n";
        let table = self.0.run(&["dpkg-query", "--show", format])?.text();
        let rows: Vec<InstalledPackage<'_>> = table.lines().filter_map(InstalledPackage::parse).collect();
        let native_architecture = rows.iter().find(|row| row.name == "dpkg").map(|row| row.architecture);
        let find_version = |package: &Package| {
            rows.iter().find(|row| row.satisfies(package, native_architecture)).map(|row| row.version.to_owned())
        };
        Ok(packages.iter().map(find_version).collect())
    }

    fn install(&self, packages: &[Package], held: &[&str], sources: &[Source]) -> Result<()> {
        let names: Vec<String> = packages.iter().map(|package| package.spelled('=')).collect();
        // It applies to the named packages: the resolver still keeps every other hold.
        let mut arguments = Vec::from_iter((!held.is_empty()).then_some("--allow-change-held-packages"));
        arguments.extend(names.iter().map(String::as_str));
        let sources: Vec<&Source> = sources.iter().collect();
        wait::retry("apt", || self.install_once(&arguments, &sources))
    }

    fn recover_interrupted_installation(&self) -> Result<()> {
        match self.0.run(&[&["dpkg", "--configure", "--pending"][..], &KEEP_EDITS].concat()) {
            Err(error) if error.message.contains("dependency problems") => self.run_install(&["--fix-broken"])?,
            Err(error) => return Err(error),
            Ok(output) if output.stdout.is_empty() => return Ok(()),
            Ok(_) => {}
        }
        step::changed("finished an interrupted installation");
        Ok(())
    }

    fn is_held(&self, name: &str) -> Result<bool> {
        let query = self.0.command(&["dpkg-query", "--show", "--showformat=${db:Status-Want}\n", name]);
        Ok(query.output(&[], None)?.text().lines().any(|wanted| wanted == "hold"))
    }

    fn hold(&self, name: &str) -> Result<()> {
        self.0.run(&["apt-mark", "--option=APT::Cmd::Pattern-Only=true", "hold", name]).map(drop)
    }

    fn release_hold(&self, name: &str) -> Result<()> {
        self.0.run(&["apt-mark", "--option=APT::Cmd::Pattern-Only=true", "unhold", name]).map(drop)
    }
}
