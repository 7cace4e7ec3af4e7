//! The `run` grant: a program, and patterns for its arguments.

use crate::error::{Error, Result};

/// `*` is any one argument, and a last `**` is all the rest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunPattern {
    words: Vec<String>,
    safe: bool,
}

/// As a pattern's first word, it says that the command changes nothing, and so may run in a dry run.
pub const SAFE: &str = "+safe";

impl RunPattern {
    pub fn new(mut words: Vec<String>) -> Result<Self> {
        let safe = words.first().is_some_and(|first| first == SAFE);
        words.drain(..usize::from(safe));
        match words.first().map(String::as_str) {
            None | Some("" | "*" | "**") => Err(Error::invalid("a command starts with the name of its program")),
            Some(program) if program.contains('/') && !program.starts_with('/') => {
                Err(Error::invalid(format!("the program {program} is neither an absolute path nor a bare name")))
            }
            Some(_) => Ok(Self { words, safe }),
        }
    }

    /// As it is written.
    pub fn words(&self) -> Vec<String> {
        self.safe.then(|| SAFE.into()).into_iter().chain(self.words.iter().cloned()).collect()
    }

    /// The program and the argument patterns, without the `+safe` mark.
    pub fn get_argv(&self) -> &[String] {
        &self.words
    }

    pub fn is_safe(&self) -> bool {
        self.safe
    }

    pub fn program(&self) -> &str {
        &self.words[0]
    }

    /// The words before a last `**`, and whether there is one.
    fn fixed(&self) -> (&[String], bool) {
        match self.words.split_last() {
            Some((last, fixed)) if last == "**" => (fixed, true),
            _ => (&self.words, false),
        }
    }

    pub fn matches(&self, argv: &[String]) -> bool {
        let (fixed, open) = self.fixed();
        let fits = if open { argv.len() >= fixed.len() } else { argv.len() == fixed.len() };
        fits && fixed.iter().zip(argv).all(|(pattern, word)| pattern == "*" || pattern == word)
    }

    /// Whether this matches every command that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let (fixed, open) = other.fixed();
        self.matches(fixed) && (!open || self.fixed().1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split(' ').map(Into::into).collect()
    }

    fn pattern(text: &str) -> RunPattern {
        RunPattern::new(words(text)).unwrap()
    }

    #[test]
    fn a_star_is_one_argument_and_two_are_the_rest() {
        assert!(pattern("git * -q").matches(&words("git pull -q")));
        assert!(!pattern("git *").matches(&words("git pull -q")) && !pattern("git *").matches(&words("git")));
        assert!(pattern("git **").matches(&words("git")) && pattern("git **").matches(&words("git a b")));
        assert!(!pattern("git **").matches(&words("/tmp/git a")));
    }

    #[test]
    fn a_pattern_covers_only_narrower_ones() {
        assert!(pattern("git **").covers(&pattern("git pull **")) && pattern("git *").covers(&pattern("git pull")));
        assert!(!pattern("git *").covers(&pattern("git **")) && !pattern("git pull").covers(&pattern("git *")));
        assert!(!pattern("git * **").covers(&pattern("git **")));
    }
}
