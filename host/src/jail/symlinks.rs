//! Follows a granted symlink after the host has given it a new target, as certificate renewal does.

use std::fs;
use std::path::{Path, PathBuf};

const MAX_SYMLINKS: usize = 40;

/// The symlinks through which a granted path was authorized. No other user or external step can replace them.
pub struct AuthorizedSymlinks(Vec<PathBuf>);

impl AuthorizedSymlinks {
    /// `None` if `granted_path` no longer resolves to `real_path`.
    pub fn record(granted_path: &Path, real_path: &Path) -> Option<Self> {
        let (symlinks, target) = trace_symlinks(granted_path)?;
        (fs::canonicalize(target).ok()? == real_path).then_some(Self(symlinks))
    }

    /// The current target, as a path without symlinks. `None` if resolution passes through any other symlink.
    pub fn resolve_target(&self, granted_path: &Path) -> Option<PathBuf> {
        let (symlinks, target) = trace_symlinks(granted_path)?;
        symlinks.iter().all(|symlink| self.0.contains(symlink)).then_some(target)
    }
}

/// The real path of each symlink that `path` passes through, and the result, which may contain `..`.
fn trace_symlinks(path: &Path) -> Option<(Vec<PathBuf>, PathBuf)> {
    let (mut symlinks, mut path) = (Vec::new(), path.to_owned());
    while symlinks.len() <= MAX_SYMLINKS {
        let Some(outermost) = path.ancestors().filter(|ancestor| ancestor.is_symlink()).last() else {
            return Some((symlinks, path));
        };
        let directory = fs::canonicalize(outermost.parent()?).ok()?;
        symlinks.push(directory.join(outermost.file_name()?));
        let mut next = directory.join(fs::read_link(outermost).ok()?);
        next.extend(path.strip_prefix(outermost).ok()?);
        path = next;
    }
    None
}
