//! A plan's files, places in them, and what is wrong at a place.

use std::cmp::Reverse;
use std::fmt::Display;
use std::path::{Path, PathBuf};

const MAX_EXCERPT: usize = 160;
/// Reading stops here: one mistake in a generated plan can recur in every step, and each costs a search for a hint.
pub const MAX_PROBLEMS: usize = 100;
/// How many names are compared with a misspelt one.
const MAX_CANDIDATES: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub file: usize,
    /// From 1, as is the column.
    pub line: usize,
    pub column: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub at: Option<Location>,
    pub message: String,
}

impl Location {
    pub fn problem(self, message: impl Display) -> Problem {
        Problem { at: Some(self), message: message.to_string() }
    }
}

impl Problem {
    /// One that lies in no file.
    pub fn general(message: impl Display) -> Self {
        Self { at: None, message: message.to_string() }
    }

    pub fn about(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

pub struct Source {
    /// As the user would write it.
    pub name: PathBuf,
    pub directory: String,
    pub text: String,
}

impl Source {
    /// Its name in its real directory.
    pub fn path(&self) -> PathBuf {
        Path::new(&self.directory).join(self.name.file_name().unwrap_or_default())
    }
}

#[derive(Default)]
pub struct Sources(pub Vec<Source>);

impl Sources {
    pub fn place(&self, at: Location) -> String {
        format!("{}:{}:{}", self.0[at.file].name.display(), at.line, at.column)
    }

    /// `FILE:LINE:COLUMN: MESSAGE`.
    pub fn describe(&self, problem: &Problem) -> String {
        problem.at.map_or_else(|| problem.message.clone(), |at| format!("{}: {}", self.place(at), problem.message))
    }

    pub fn line(&self, at: Location) -> Option<&str> {
        self.0[at.file].text.lines().nth(at.line.checked_sub(1)?)
    }

    /// The line with a mark under the place, unless it is too long to be of help.
    pub fn excerpt(&self, at: Location) -> Option<String> {
        let line = self.line(at).filter(|line| line.len() <= MAX_EXCERPT)?.replace('\t', " ");
        Some(format!("  {line}\n  {:>1$}", "^", at.column.min(MAX_EXCERPT + 1)))
    }
}

/// The end of a message about an unknown name: the nearest valid one, or else all of them.
pub fn did_you_mean<'a>(name: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let mut valid: Vec<&str> = valid.into_iter().collect();
    let name: String = name.chars().take(64).collect();
    if valid.len() > MAX_CANDIDATES {
        // A slip leaves the start and the end of a name as they were.
        let same = |(one, other): &(u8, u8)| one == other;
        valid.sort_by_cached_key(|other| {
            let start = name.bytes().zip(other.bytes()).take_while(same).count();
            Reverse(start + name.bytes().rev().zip(other.bytes().rev()).take_while(same).count())
        });
        valid.truncate(MAX_CANDIDATES);
    }
    let scored = valid.iter().map(|other| (strsim::osa_distance(&name, other), other));
    match scored.min() {
        None => "There are none".into(),
        Some((distance, nearest)) if distance <= name.len().div_ceil(3).max(2) || valid.len() > 20 => {
            format!("Did you mean `{nearest}`?")
        }
        Some(_) => format!("Choose from `{}`", valid.join("`, `")),
    }
}
