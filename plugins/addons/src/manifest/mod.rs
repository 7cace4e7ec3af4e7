//! Reads manifests as kubectl reads them.

mod documents;
mod indicators;
mod lenient;
mod object;
mod scalar;
#[cfg(test)]
pub mod tests;
mod yaml;

use std::collections::BTreeSet;

use bootwright_cluster::at_most;
use bootwright_sdk::fs::FileKind;
use bootwright_sdk::prelude::*;

use crate::digest::Digest;

pub use documents::Text;
pub use object::{CLUSTER_SERVICE_LABEL, LAST_APPLIED, Label, MODE_LABEL, Object};

const MAX_FILE_MEBIBYTES: usize = 32;
/// Of all objects together, as JSON. A pass holds them in memory, and a second time as requests.
const MAX_TOTAL_MEBIBYTES: usize = 48;
/// Those that are in error count too.
const MAX_OBJECTS: usize = 20_000;
/// A file with so many is not a manifest at all, and the rest of it is not read.
const MAX_ERRORS_IN_FILE: usize = 100;
/// Emacs' locks, macOS' resource forks, temporary copies, and the revisions in a ConfigMap or Secret volume.
const IGNORED_PREFIXES: [&str; 6] = [".#", "._", ".~", "~$", ".ansible_tmp", ".."];
/// Directories that hold earlier versions of the files.
const IGNORED_DIRECTORIES: [&str; 9] =
    [".git", ".hg", ".svn", ".history", ".ipynb_checkpoints", ".snapshot", ".snapshots", ".stversions", "lost+found"];
/// The link to the current revision in a ConfigMap or Secret volume.
const VOLUME_REVISION: &str = "..data";

/// All that lies under one path.
#[derive(Default)]
pub struct Manifests {
    pub objects: Vec<Object>,
    /// What could not be read or parsed, one line each.
    pub errors: Vec<String>,
    /// Blank files, hidden files that are no manifests, and links that were not entered: what they stand for is unknown.
    pub hollow: Vec<String>,
    /// Of every name and byte that was read.
    digest: Digest,
    body_bytes: usize,
}

impl Manifests {
    pub fn read(root: &Path) -> Result<Self> {
        let mut listing = Listing::of(root)?;
        let (errors, hollow) = (listing.errors.clone(), std::mem::take(&mut listing.other_links));
        let mut manifests = Self { errors, hollow, ..Self::default() };
        manifests.digest = listing.read(|file, content| match content {
            content if is_hidden(root, file) && is_other_content(&content) => {
                manifests.hollow.push(file.into());
                Ok(())
            }
            Ok(bytes) => manifests.add(file, &bytes).context(root),
            Err(error) => {
                manifests.errors.push(error.message);
                Ok(())
            }
        })?;
        Ok(manifests)
    }

    /// Whether reading them again gives the same.
    pub fn are_still_at(&self, root: &Path) -> bool {
        Listing::of(root).and_then(|listing| listing.read(|_, _| Ok(()))).is_ok_and(|digest| digest == self.digest)
    }

    /// What is wrong with the file goes to `errors`. An error means that all files together are too much.
    pub fn add(&mut self, file: &str, bytes: &[u8]) -> Result<()> {
        let text = Text::decode(bytes);
        if text.is_blank() {
            self.hollow.push(file.into());
        }
        let earlier_errors = self.errors.len();
        for document in text.documents() {
            let (line, items) = match document {
                Ok(document) => (document.line, object::flatten(document.value)),
                Err(error) => (error.line, Err(error.cause)),
            };
            let items: Vec<_> = items.map_or_else(|cause| vec![Err(cause)], |all| all.into_iter().map(Ok).collect());
            for item in items {
                match item.and_then(|item| Object::new(item, file, line)) {
                    Ok(object) => {
                        self.body_bytes += object.body.len();
                        self.objects.push(object);
                    }
                    Err(cause) => self.errors.push(format!("{file}:{line}: {cause}")),
                }
                self.check_size()?;
                if self.errors.len() - earlier_errors == MAX_ERRORS_IN_FILE {
                    self.errors.push(format!("{file}: after {MAX_ERRORS_IN_FILE} errors, the rest is not read"));
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn check_size(&self) -> Result<()> {
        if self.objects.len() + self.errors.len() > MAX_OBJECTS {
            Err(Error::failed(format!("it holds more than {MAX_OBJECTS} objects")))
        } else if self.body_bytes > MAX_TOTAL_MEBIBYTES << 20 {
            Err(Error::failed(format!("its objects are more than {MAX_TOTAL_MEBIBYTES} MiB as JSON")))
        } else {
            Ok(())
        }
    }
}

fn is_hidden(root: &str, file: &str) -> bool {
    file.strip_prefix(root).is_some_and(|relative| relative.contains("/."))
}

/// Whether it is a dangling link or a file that cannot be a manifest, such as a tool's settings.
fn is_other_content(content: &Result<Vec<u8>>) -> bool {
    match content {
        Ok(bytes) => !Text::decode(bytes).contains("apiVersion"),
        Err(error) => error.kind == ErrorKind::NotFound,
    }
}

/// The files under a path, in name order.
#[derive(Default)]
pub struct Listing {
    files: Vec<Path>,
    /// Those of `files` that are links, and so may need a grant of their own.
    pub linked_files: Vec<Path>,
    other_links: Vec<String>,
    errors: Vec<String>,
}

impl Listing {
    pub fn of(root: &Path) -> Result<Self> {
        let mut listing = Self::default();
        match fs::stat(root)? {
            None => return Err(Error::new(ErrorKind::NotFound, format!("{root} does not exist"))),
            Some(metadata) if metadata.kind == FileKind::Directory => listing.enter(root)?,
            Some(_) => listing.files.push(root.clone()),
        }
        Ok(listing)
    }

    /// Hands over one file at a time, and gives the digest of all that was found.
    fn read(&self, mut take: impl FnMut(&str, Result<Vec<u8>>) -> Result<()>) -> Result<Digest> {
        let mut digest = Digest::of(&self.errors);
        for file in &self.files {
            let content = fs::read(file).and_then(|bytes| at_most(MAX_FILE_MEBIBYTES, file, bytes));
            let found = content.as_ref().map_or_else(|error| error.message.as_bytes(), Vec::as_slice);
            digest = Digest::of(&[digest.to_string().as_bytes(), file.as_bytes(), found]);
            take(file, content)?;
        }
        Ok(digest)
    }

    fn enter(&mut self, directory: &Path) -> Result<()> {
        let entries = fs::list(directory)?;
        // Such a volume has a link for each entry of its current revision.
        let is_volume = entries.iter().any(|entry| entry.name == VOLUME_REVISION && entry.kind == FileKind::Link);
        let revision = if is_volume { fs::list(&directory.join(VOLUME_REVISION))? } else { Vec::new() };
        let subdirectories = revision.into_iter().filter(|entry| entry.kind == FileKind::Directory);
        let linked_directories: BTreeSet<String> = subdirectories.map(|entry| entry.name).collect();
        for entry in entries {
            if IGNORED_PREFIXES.iter().any(|prefix| entry.name.starts_with(prefix))
                || IGNORED_DIRECTORIES.contains(&entry.name.as_str())
            {
                continue;
            }
            let path = directory.join(&entry.name);
            let is_manifest = [".json", ".yaml", ".yml"].iter().any(|extension| entry.name.ends_with(extension));
            match entry.kind {
                kind if kind == FileKind::Directory || linked_directories.contains(&entry.name) => {
                    self.enter(&path).unwrap_or_else(|error| self.errors.push(error.message));
                }
                FileKind::Link if is_manifest => {
                    self.linked_files.push(path.clone());
                    self.files.push(path);
                }
                FileKind::Link => self.other_links.push(path.to_string()),
                _ if is_manifest => self.files.push(path),
                _ => {}
            }
        }
        Ok(())
    }
}
