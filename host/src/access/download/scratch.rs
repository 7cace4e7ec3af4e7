//! The private directory in which a download waits to be verified.

use std::io;
use std::sync::Arc;

use super::Target;
use crate::access::Access;
use crate::access::resolve::{Follow, Place, locate};
use crate::digest::fingerprint;
use crate::error::optional;
use crate::machine::{Directory, FileKind};
use crate::paths;

/// Removed, with all that is in it, when dropped.
pub struct Scratch {
    pub directory: Arc<dyn Directory>,
    parent: Arc<dyn Directory>,
    name: String,
}

/// The same from run to run, so that a run finds what a killed one left.
fn name_for(access: &Access, place: &Place) -> String {
    format!(".bootwright-{}.tmp", fingerprint(&[&access.writer(), &place.path]))
}

impl Scratch {
    /// In the deepest directory that exists on the way to the target: that is on its filesystem,
    /// and a download that fails has made no parent.
    pub fn near(access: &Access, target: &Target) -> io::Result<Self> {
        let place = &target.place;
        let parent = match place.stat()? {
            Some(stat) if stat.kind == FileKind::Directory => place.enter()?,
            _ => place.directory.clone(),
        };
        Self::make(parent, name_for(access, place))
    }

    pub fn child(&self, name: String) -> io::Result<Self> {
        Self::make(self.directory.clone(), name)
    }

    fn make(parent: Arc<dyn Directory>, name: String) -> io::Result<Self> {
        parent.make_directory(&name, 0o700)?;
        Ok(Self { directory: parent.enter(&name)?, parent, name })
    }

    /// Durably: a step that is recorded as done would not sweep what a power cut brought back.
    pub fn remove(self) -> io::Result<()> {
        let parent = self.parent.clone();
        drop(self);
        parent.sync()
    }

    /// Removes what a killed run left, wherever `near` may have put it.
    pub fn sweep(access: &Access, place: &Place) -> io::Result<()> {
        let name = name_for(access, place);
        for above in paths::ancestors(&place.path) {
            let Ok(found) = locate(access.machine(), &paths::join(above, &name), Follow::Parents) else { continue };
            if found.stat().is_ok_and(|stat| stat.is_some_and(|stat| stat.kind == FileKind::Directory)) {
                remove_tree(&*found.directory, &name)?;
                found.directory.sync()?;
            }
        }
        Ok(())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The next run sweeps what cannot be removed now.
        let _ = remove_tree(&*self.parent, &self.name);
    }
}

fn remove_tree(parent: &dyn Directory, name: &str) -> io::Result<()> {
    let directory = parent.enter(name)?;
    for (entry, kind) in directory.list()? {
        optional(match kind {
            FileKind::Directory => remove_tree(&*directory, &entry),
            _ => directory.remove_file(&entry),
        })?;
    }
    parent.remove_directory(name)
}
