//! A filesystem by paths, as a case sets it up.

use std::io;
use std::sync::Arc;

use rustix::io::Errno;

use super::{Device, Node, next_number};
use crate::machine::{Directory, FileKind, Owner};
use crate::paths;

/// So that a plugin that writes without end meets a full disk, and not the end of our memory.
const DEFAULT_FREE_SPACE: u64 = 2 << 30;

/// Only [`Tree::make_way`] follows links.
#[derive(Clone)]
pub struct Tree(pub Node);

impl Tree {
    pub fn new() -> Self {
        Self::with_space(DEFAULT_FREE_SPACE)
    }

    fn with_space(bytes: u64) -> Self {
        Self(Node::new(&Arc::new(Device { id: next_number(), free: bytes.into() }), FileKind::Directory, 0o755))
    }

    pub fn root(&self) -> Arc<dyn Directory> {
        Arc::new(self.0.clone())
    }

    pub fn device(&self) -> u64 {
        self.0.0.device.id
    }

    /// Makes what is missing.
    pub fn directory(&self, path: &str) -> io::Result<Node> {
        paths::components(path).try_fold(self.0.clone(), |directory, name| match directory.child(name) {
            Ok(child) => child.into_directory(),
            Err(_) => directory.add(name, FileKind::Directory, 0o755),
        })
    }

    /// As [`Tree::directory`], but it follows up to `links` links, and what it makes is the `maker`'s.
    /// Gives the path with no link in it.
    pub fn make_way(&self, path: &str, maker: Owner, links: u8) -> io::Result<String> {
        paths::components(path).try_fold("/".to_owned(), |above, name| {
            let parent = self.directory(&above)?;
            match parent.child(name) {
                Ok(child) if child.kind() == FileKind::Link => {
                    let target = paths::join(&above, &parent.read_link(name)?);
                    return self.make_way(&target, maker, links.checked_sub(1).ok_or(Errno::LOOP)?);
                }
                Ok(_) => {}
                Err(_) => parent.add(name, FileKind::Directory, 0o755)?.set(0o755, maker),
            }
            Ok(paths::join(&above, name))
        })
    }

    fn replace(&self, path: &str, kind: FileKind, bytes: &[u8], mode: u32, owner: Owner) -> io::Result<()> {
        let path = paths::join("/", path);
        let (parent, name) = paths::split(&path);
        let parent = self.directory(parent)?;
        parent.data().entries.remove(name);
        let node = parent.add(name, kind, mode)?;
        node.set(mode, owner);
        node.data().bytes = bytes.into();
        Ok(())
    }

    pub fn write(&self, path: &str, bytes: &[u8], mode: u32, owner: Owner) -> io::Result<()> {
        self.replace(path, FileKind::File, bytes, mode, owner)
    }

    pub fn link(&self, path: &str, target: &str, owner: Owner) -> io::Result<()> {
        self.replace(path, FileKind::Link, target.as_bytes(), 0o777, owner)
    }

    pub fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        Ok(paths::components(path)
            .try_fold(self.0.clone(), |directory, name| directory.child(name))?
            .data()
            .bytes
            .clone())
    }

    /// Shows the real directory of this path.
    pub fn show(&self, path: &str) -> io::Result<()> {
        self.directory(path).map(|directory| directory.data().unread = Some(path.into()))
    }

    /// Makes the directory a filesystem of its own, with this much room beyond what a case puts there.
    pub fn limit(&self, path: &str, bytes: u64) -> io::Result<()> {
        self.directory(path).map(|directory| directory.cover(Some(Self::with_space(bytes).0)))
    }
}
