//! Tells a path that the program has made from one that it only began to make.

use std::hash::{DefaultHasher, Hash, Hasher};

use bootwright_sdk::prelude::*;

/// Holds a mark of the path while the program runs, and after a failure a mark of what it left there.
const UNFINISHED: &str = "unfinished";

pub struct Creates<'a> {
    path: &'a Path,
    exists: bool,
    recorded: bool,
    pub is_whole: bool,
}

/// A digest, since the store takes no secret and a path may hold one.
fn mark(path: &Path, stamp: Option<(u64, u64)>) -> Vec<u8> {
    let mut hasher = DefaultHasher::new();
    (path.as_bytes(), stamp).hash(&mut hasher);
    hasher.finish().to_le_bytes().into()
}

fn stamp(path: &Path) -> Result<Option<(u64, u64)>> {
    Ok(fs::stat(path)?.map(|found| (found.size, found.modified)))
}

impl<'a> Creates<'a> {
    pub fn look(path: &'a Path) -> Result<Self> {
        let (stamp, left) = (stamp(path)?, step::recall(UNFINISHED)?);
        let as_left = left.as_ref().is_some_and(|left| [None, stamp].iter().any(|stamp| mark(path, *stamp) == *left));
        Ok(Self { path, exists: stamp.is_some(), recorded: left.is_some(), is_whole: stamp.is_some() && !as_left })
    }

    pub fn accept(self) -> Result<()> {
        if self.recorded { step::remember(UNFINISHED, None) } else { Ok(()) }
    }

    pub fn during<T>(self, attempt: impl FnOnce() -> Result<T>) -> Result<T> {
        let path = self.path;
        if self.exists {
            step::warn(format!("{path} is from an attempt that did not finish, so the program runs again"));
        }
        step::remember(UNFINISHED, Some(&mark(path, None)))?;
        let result = attempt();
        let left = if result.is_ok() { None } else { stamp(path)? };
        step::remember(UNFINISHED, left.map(|_| mark(path, left)).as_deref())?;
        result.map_err(|error| match self.exists {
            true => Error::new(
                error.kind,
                format!("{}\nAn earlier attempt left {path}: remove it, or if it is whole, touch it", error.message),
            ),
            false => error,
        })
    }
}
