//! Whether a service that a step ensured still lives, and if not, what it last said.

use std::io::{self, Read, Seek, SeekFrom};

use sha2::{Digest, Sha256};

use super::Shared;
use super::resolve::{Follow, Place, locate};
use crate::digest::feed;
use crate::error::{Error, Result, optional};
use crate::machine::{FileKind, Instance};

const LOG_LINES: usize = 15;
const LOG_BYTES: u64 = 256 << 10;

/// The `restart-on` paths of a service, each with the digest of its content.
pub(super) type Inputs = Vec<(String, [u8; 32])>;

/// A service as a step left it.
#[derive(Clone)]
pub struct Ensured {
    pub name: String,
    pub(super) instance: Option<Instance>,
    /// A one-shot unit that has done its work, and is well without a process.
    pub(super) finished: bool,
    /// The log file, and its length before this life began.
    pub(super) log: Option<(String, u64)>,
    pub(super) inputs: Inputs,
}

impl Ensured {
    pub(super) fn is_alive(&self, shared: &Shared) -> bool {
        self.finished || self.instance.is_some_and(|instance| shared.machine.services.is_alive(instance))
    }

    /// `None` for a one-shot unit, which has no process.
    pub fn get_instance(&self) -> Option<Instance> {
        self.instance
    }

    pub fn list_inputs(&self) -> impl Iterator<Item = String> {
        self.inputs.iter().map(|(path, _)| path.clone())
    }

    /// Whether a `restart-on` file differs from the one that the service was ensured with.
    pub fn has_changed_input(&self, shared: &Shared) -> bool {
        self.inputs.iter().any(|(path, digest)| {
            locate(&shared.machine, path, Follow::All).and_then(|place| digest_input(&place)).ok() != Some(*digest)
        })
    }

    /// Fails, with the end of its log, if it has exited.
    pub async fn check(&self, shared: &Shared) -> Result<()> {
        let machine = &shared.machine;
        if self.is_alive(shared) {
            return Ok(());
        }
        let (source, text) = match &self.log {
            None => ("its journal", machine.services.journal(&self.name).await),
            Some((path, start)) => {
                // The path had no link in it, and one put there since must not be followed.
                let place = locate(machine, path, Follow::Parents).ok().filter(|place| place.path == *path);
                (&**path, place.and_then(|place| end_of(&place, *start).ok()).unwrap_or_default())
            }
        };
        let lines: Vec<&str> = text.lines().collect();
        let end = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n");
        let said = if end.is_empty() {
            format!("It wrote nothing to {source}")
        } else {
            format!("The end of {source}:\n{end}")
        };
        Err(Error::failed(format!("the service {} has exited. {said}", self.name)))
    }
}

/// Hashes a file, or the names and contents of all files below a directory. A missing path gives zeros.
pub(super) fn digest_input(place: &Place) -> io::Result<[u8; 32]> {
    let mut digest = Sha256::new();
    match place.stat()? {
        None => return Ok([0; 32]),
        Some(stat) if stat.kind != FileKind::Directory => feed(&mut place.open()?, &mut digest)?,
        Some(_) => {
            let mut pending = vec![(place.directory.clone(), place.name.clone())];
            while let Some((parent, name)) = pending.pop() {
                let directory = parent.enter(&name)?;
                let mut entries = directory.list()?;
                entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
                digest.update(format!("{name}/\0"));
                // Hidden files are those of editors and of atomic replacements.
                for (name, kind) in entries.into_iter().filter(|(name, _)| !name.starts_with('.') || name == "..data") {
                    digest.update(format!("{name}\0"));
                    match kind {
                        FileKind::Directory => pending.push((directory.clone(), name)),
                        FileKind::Link => digest.update(directory.read_link(&name)?),
                        FileKind::File => {
                            if let Some(mut file) = optional(directory.open(&name))? {
                                feed(&mut file, &mut digest)?;
                            }
                        }
                        FileKind::Other => {}
                    }
                }
            }
        }
    }
    Ok(digest.finalize().into())
}

fn end_of(place: &Place, start: u64) -> io::Result<String> {
    let mut file = place.open()?;
    let from = file.stat()?.size.saturating_sub(LOG_BYTES).max(start);
    file.seek(SeekFrom::Start(from))?;
    let mut bytes = Vec::new();
    file.take(LOG_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    // A cut line could hold the unmaskable end of a secret.
    Ok(if from > start { text.split_once('\n').unwrap_or_default().1.into() } else { text.into() })
}
