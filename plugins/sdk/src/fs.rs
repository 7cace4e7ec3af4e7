//! Files. A function that changes something returns whether it did.

use crate::bindings::bootwright::step::fs as host;
use crate::{Context, ErrorKind, Mode, Result};

pub use host::{Attributes, Content, Entry, FileKind, Metadata, NewFile};
pub use host::{link, list, read, read_range, remove, rename, stat, write as write_all};

impl Default for Attributes {
    fn default() -> Self {
        Self::new(None, None)
    }
}

impl Attributes {
    pub fn new(mode: Option<Mode>, owner: Option<String>) -> Self {
        Self { mode: mode.map(|mode| mode.0), owner }
    }

    pub fn mode(mode: u32) -> Self {
        Self::new(Some(Mode(mode)), None)
    }

    pub fn owned_by(self, owner: Option<&str>) -> Self {
        Self { owner: owner.map(Into::into), ..self }
    }
}

impl NewFile {
    pub fn new(path: &str, bytes: impl Into<Vec<u8>>, attributes: Attributes) -> Self {
        Self { path: path.into(), content: Content::Bytes(bytes.into()), attributes }
    }
}

/// Replaces one file atomically. For several, [`write_all`] is faster.
pub fn write(path: &str, bytes: impl Into<Vec<u8>>, attributes: Attributes) -> Result<bool> {
    write_all(&[NewFile::new(path, bytes, attributes)])
}

/// Declares all of the step's `lines` in a file that others edit too, and removes the lines in `replaces`.
/// The host removes a line that it added once no step declares it.
pub fn ensure_lines(path: &str, lines: &[String], replaces: &[Vec<u8>], attributes: Attributes) -> Result<bool> {
    host::ensure_lines(path, lines, replaces, &attributes)
}

pub fn make_directory(path: &str, attributes: Attributes) -> Result<bool> {
    host::make_directory(path, &attributes)
}

pub fn set_attributes(path: &str, attributes: Attributes) -> Result<bool> {
    host::set_attributes(path, &attributes)
}

pub fn exists(path: &str) -> Result<bool> {
    Ok(stat(path)?.is_some())
}

/// Reads UTF-8, less a byte-order mark.
pub fn read_text(path: &str) -> Result<String> {
    let text = String::from_utf8(read(path)?).context(format_args!("{path} is not UTF-8 text"))?;
    Ok(text.strip_prefix('\u{feff}').map(Into::into).unwrap_or(text))
}

/// Turns "not found" into `None`: `optional(read_text(path))?`.
pub fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// For a `grants` function: `None` while the file is missing, or not granted yet. Ask for the file
/// and carry on without it; the host calls again once it may be read.
pub fn peek_text(path: &str) -> Result<Option<String>> {
    match read_text(path) {
        Err(error) if error.kind == ErrorKind::Denied => Ok(None),
        result => optional(result),
    }
}
