//! Patterns over statements. A pattern is written as bash, in which `…` stands for any plain text
//! within a word.

use std::collections::BTreeSet;

use super::shell::{self, Statement, is_text};

#[derive(Clone)]
pub enum Shape {
    One(Vec<String>),
    All(Vec<Shape>),
    Any(Vec<Shape>),
}

macro_rules! all {
    ($($shape:expr),* $(,)?) => { Shape::All(vec![$(Shape::from($shape)),*]) };
}

macro_rules! any {
    ($($shape:expr),* $(,)?) => { Shape::Any(vec![$(Shape::from($shape)),*]) };
}

pub(super) use {all, any};

impl From<&str> for Shape {
    fn from(pattern: &str) -> Self {
        let each = |statements: Vec<Statement>| statements.into_iter().map(|one| Self::One(one.tokens)).collect();
        shell::statements(pattern).map(each).map_or(any![], Self::All)
    }
}

impl From<String> for Shape {
    fn from(pattern: String) -> Self {
        pattern.as_str().into()
    }
}

impl Shape {
    /// How many statements at the start have this shape, or else the index of the first that cannot.
    pub fn measure(&self, statements: &[Statement]) -> Result<usize, usize> {
        let mut furthest = 0;
        self.ends(statements, [0].into(), &mut furthest).pop_last().ok_or(furthest)
    }

    /// All the ways are followed at once, so no input makes it backtrack.
    fn ends(&self, statements: &[Statement], starts: BTreeSet<usize>, furthest: &mut usize) -> BTreeSet<usize> {
        match self {
            Self::One(pattern) => {
                *furthest = starts.last().map_or(*furthest, |last| *last.max(furthest));
                let fitting = |at: &usize| statements.get(*at).is_some_and(|one| fit(pattern, &one.tokens).is_some());
                starts.into_iter().filter(fitting).map(|at| at + 1).collect()
            }
            Self::All(shapes) => shapes.iter().fold(starts, |starts, shape| shape.ends(statements, starts, furthest)),
            Self::Any(shapes) => {
                shapes.iter().flat_map(|shape| shape.ends(statements, starts.clone(), furthest)).collect()
            }
        }
    }
}

impl Statement {
    /// What stood for the first `…`, if it fits.
    pub fn value(&self, pattern: &str) -> Option<String> {
        fit(&shell::statements(pattern).ok()?.first()?.tokens, &self.tokens)?.into_iter().next()
    }
}

fn fit(pattern: &[String], tokens: &[String]) -> Option<Vec<String>> {
    let (mut values, mut tokens) = (Vec::new(), tokens.iter().peekable());
    for wanted in pattern {
        if let Some((before, after)) = wanted.split_once('…') {
            let value = tokens.next()?.strip_circumfix(before, after).filter(|value| is_text(value))?;
            values.push(value.into());
        } else {
            tokens.next_if_eq(&wanted)?;
        }
    }
    tokens.next().is_none().then_some(values)
}
