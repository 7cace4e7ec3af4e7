//! Opens the directories of many real paths in turn, following no link.

use std::io;
use std::sync::Arc;

use crate::error::optional;
use crate::machine::{Directory, File, FileKind, Machine, Stat};
use crate::paths;

/// Keeps the way to the last directory open: paths come sorted, so the next shares most of it.
pub struct Cursor {
    root: Arc<dyn Directory>,
    entered: Vec<(String, Arc<dyn Directory>)>,
}

impl Cursor {
    pub fn new(machine: &Machine) -> Self {
        Self { root: machine.root.clone(), entered: Vec::new() }
    }

    pub fn parent(&mut self, path: &str) -> io::Result<Arc<dyn Directory>> {
        let names = || paths::components(paths::split(path).0);
        let shared = names().zip(&self.entered).take_while(|(name, (entered, _))| name == entered).count();
        self.entered.truncate(shared);
        for name in names().skip(shared) {
            self.entered.push((name.into(), self.here().enter(name)?));
        }
        Ok(self.here().clone())
    }

    fn here(&self) -> &Arc<dyn Directory> {
        self.entered.last().map_or(&self.root, |(_, directory)| directory)
    }

    /// `None` if the path is missing, or lies below a file or a link.
    pub fn stat(&mut self, path: &str) -> io::Result<Option<Stat>> {
        match self.parent(path).and_then(|parent| parent.stat(paths::split(path).1)) {
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok(None),
            result => optional(result),
        }
    }

    pub fn open(&mut self, path: &str) -> io::Result<Box<dyn File>> {
        self.parent(path)?.open(paths::split(path).1)
    }

    pub fn list(&mut self, path: &str) -> io::Result<Vec<(String, FileKind)>> {
        self.parent(path)?.enter(paths::split(path).1)?.list()
    }
}
