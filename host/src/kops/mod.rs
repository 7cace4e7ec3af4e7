//! From kops' user-data to a plan. Nothing is executed, and nothing here has effects.
//!
//! `container` takes the wrappers off, `shell` splits the script into statements, `script` says what
//! they mean, and `render` prints the plan. `script` translates settings itself, with `proxy` for kops' proxy block.
//! The other commands are parsed by `syntax`, and `model` works out their effects.

#![cfg_attr(not(test), deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod archive;
mod container;
#[cfg(test)]
mod fuzz;
mod model;
mod proxy;
mod render;
mod script;
mod shape;
mod shell;
mod syntax;

use std::fmt::Display;

/// For the input, and for each thing in it once decompressed.
pub const MAX_INPUT: usize = crate::boot::packing::MAX_UNPACKED;
/// For one machine's user-data, and for its conf files together. Keeps the plan under a plan's own limit.
const MAX_USER_DATA: usize = 1 << 20;

pub struct Import {
    pub plan: String,
    /// Where the plan departs from this script in a way of its own.
    pub notes: Vec<String>,
}

#[derive(Debug)]
pub struct Refusal {
    /// From 1.
    pub line: Option<usize>,
    pub message: String,
}

type Read<T> = Result<T, Refusal>;

impl Refusal {
    fn at(line: usize, message: impl Display) -> Self {
        Self { line: Some(line), message: message.to_string() }
    }

    fn whole(message: impl Display) -> Self {
        Self { line: None, message: message.to_string() }
    }

    /// For text that stands as it is in another, after so many lines.
    fn below(self, lines: usize) -> Self {
        Self::at(self.line.unwrap_or(1) + lines, self.message)
    }

    /// For text that was decoded, whose lines are not those of the file.
    fn inside(self, subject: &str, start: Option<usize>) -> Self {
        let place = self.line.map_or_else(|| format!("in {subject}"), |line| format!("line {line} of {subject}"));
        Self { line: start, message: format!("{place}: {}", self.message) }
    }
}

/// `name` picks one script from a YAML map of several.
pub fn import(input: &[u8], name: Option<&str>) -> Read<Import> {
    let user_data = container::open(input, name)?;
    Ok(Import { plan: render::plan(&user_data), notes: user_data.notes() })
}

/// A name that is the same in a path, in a plan's key and in a message.
fn is_plain_name(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=128).contains(&name.len()) && name.bytes().all(plain) && !matches!(name, "." | "..")
}

/// A script whose first line ends in CRLF could not have run: an editor did that to every line.
fn with_unix_line_ends(script: &str) -> String {
    match script.split('\n').next().is_some_and(|first| first.ends_with('\r')) {
        true => script.replace("\r\n", "\n").trim_end_matches('\r').into(),
        false => script.into(),
    }
}
