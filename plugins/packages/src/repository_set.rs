//! Writes the plan's repositories, and rolls back a change that the package manager rejects.

use bootwright_sdk::fs::NewFile;
use bootwright_sdk::prelude::*;

use crate::Manager;
use crate::repository::Repository;
use crate::source::{Definition, Source};

/// The prefix of the record that holds the digest of a repository's last verified configuration.
const VERIFIED_RECORD: &str = "repository";
/// Replaces that digest from before a change until the change is verified.
const PENDING: &[u8] = b"pending";

/// `definitions` and `sources` have one item for each repository.
pub struct RepositorySet<'a> {
    manager: &'a dyn Manager,
    definitions: Vec<Definition<'a>>,
    pub sources: Vec<Source>,
    changes: Vec<Change>,
}

/// A repository that is not verified yet.
struct Change {
    index: usize,
    /// What a rollback restores.
    backup: Files,
}

/// The content of a repository's files. `None` is an absent file.
#[derive(Default, PartialEq)]
struct Files {
    key: Option<Vec<u8>>,
    source: Option<Vec<u8>>,
}

impl<'a> RepositorySet<'a> {
    pub fn apply(manager: &'a dyn Manager, repositories: &'a [Repository], is_installing: bool) -> Result<Self> {
        let (mut definitions, mut records) = (Vec::new(), Vec::new());
        for repository in repositories {
            let record = step::recall(&repository.format_record_key(VERIFIED_RECORD))?;
            let is_outdated = record.as_ref().is_some_and(|digest| *digest != repository.compute_digest());
            definitions.push(repository.load_definition(manager, is_installing || is_outdated)?);
            records.push((record, is_outdated));
        }
        let sources = if definitions.is_empty() { Vec::new() } else { manager.render_sources(&definitions)? };
        let mut changes = Vec::new();
        for (index, (record, is_outdated)) in records.into_iter().enumerate() {
            let Definition { repository, key, .. } = &definitions[index];
            let old = Files::read(manager, &repository.name)?;
            let kept_key = old.key.clone().filter(|_| repository.has_key());
            let source = sources[index].content.clone().map(String::into_bytes);
            let new = Files { key: key.clone().map(String::into_bytes).or(kept_key), source };
            if new != old || is_outdated {
                step::remember(&repository.format_record_key(VERIFIED_RECORD), Some(PENDING))?;
                // Files that an interrupted run wrote are not known to work.
                let is_unverified = new == old && record.as_deref() == Some(PENDING);
                changes.push(Change { index, backup: if is_unverified { Files::default() } else { old } });
            } else if record.is_none() {
                record_verified(repository)?;
            }
            new.write(manager, &repository.name)?;
        }
        Ok(Self { manager, definitions, sources, changes })
    }

    /// Has the package manager load the changed repositories, and rolls back those that it rejects.
    pub fn verify(&self) -> Result<()> {
        if self.changes.is_empty() {
            return Ok(());
        }
        let sources: Vec<&Source> = self.changes.iter().map(|change| &self.sources[change.index]).collect();
        let mut failures = Vec::new();
        for (change, error) in self.changes.iter().zip(self.manager.check_sources(&sources)?) {
            let repository = self.definitions[change.index].repository;
            match error {
                Some(error) if error.kind != ErrorKind::Transient => {
                    change.backup.write(self.manager, &repository.name)?;
                    failures.push(error.message);
                }
                outage => {
                    outage.into_iter().for_each(|error| step::warn(error.message));
                    record_verified(repository)?;
                }
            }
        }
        if failures.is_empty() {
            return Ok(());
        }
        Err(Error::failed(format!(
            "{}\nThe change to the repository was rolled back. Check its `url`, `suite` and key",
            failures.join("\n")
        )))
    }

    /// After an installation, which has verified every repository. A package may have added its vendor's own entry
    /// for a repository, which then conflicts with the step's.
    pub fn confirm_installation(&self) -> Result<()> {
        for change in &self.changes {
            record_verified(self.definitions[change.index].repository)?;
        }
        if self.definitions.is_empty() {
            return Ok(());
        }
        for source in self.manager.render_sources(&self.definitions)? {
            let old = Files::read(self.manager, &source.name)?;
            Files { source: source.content.map(String::into_bytes), ..old }.write(self.manager, &source.name)?;
        }
        Ok(())
    }
}

fn record_verified(repository: &Repository) -> Result<()> {
    step::remember(&repository.format_record_key(VERIFIED_RECORD), Some(&repository.compute_digest()))
}

impl Files {
    fn read(manager: &dyn Manager, name: &str) -> Result<Self> {
        let key = fs::optional(fs::read(&manager.key_path(name)))?;
        Ok(Self { key, source: fs::optional(fs::read(&manager.source_path(name)))? })
    }

    /// The order ensures that a source file never refers to an absent key.
    fn write(&self, manager: &dyn Manager, name: &str) -> Result<()> {
        let (key_path, source_path) = (manager.key_path(name), manager.source_path(name));
        let mut files = Vec::new();
        if let Some(key) = &self.key {
            files.push(NewFile::new(&key_path, key.clone(), Attributes::mode(0o644)));
        }
        match &self.source {
            Some(source) => {
                // A password in the URL is for root alone.
                let attributes = if source.contains(&b'@') { Attributes::mode(0o600) } else { Attributes::default() };
                files.push(NewFile::new(&source_path, source.clone(), attributes));
            }
            None => drop(fs::remove(&source_path)?),
        }
        fs::write_all(&files)?;
        if self.key.is_none() {
            fs::remove(&key_path)?;
        }
        Ok(())
    }
}
