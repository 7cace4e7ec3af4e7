//! Parameter expansion, command substitution and pattern matching.

use super::{Evaluation, Interpreter, UNKNOWN};
use crate::kops::shell::is_text;
use crate::kops::syntax::{Part, Word};

impl Interpreter<'_> {
    /// One value, or one for each element if the word is an array.
    pub(super) fn expand_word(&mut self, word: &Word) -> Evaluation<Vec<String>> {
        let mut text = String::new();
        for part in word {
            let values = match part {
                Part::Text(text) => vec![text.clone()],
                Part::Parameter(expression) => self.expand_parameter(expression)?,
                Part::Substitution(command) => {
                    let line = self.line;
                    let (status, output) = self.capture_output(command)?;
                    (self.state.has_failed, self.line) = (!status, line);
                    vec![output.trim_end_matches('\n').into()]
                }
            };
            self.count_steps(values.iter().map(|value| value.len() + 8).sum::<usize>() / 32)?;
            if word.len() == 1 {
                return Ok(values);
            }
            text += &values.join(" ");
        }
        Ok(vec![text])
    }

    pub(super) fn expand_text(&mut self, word: &Word) -> Evaluation<String> {
        Ok(self.expand_word(word)?.join(" "))
    }

    /// The lexer drops quotes, so a word is split at white space if it is a single expansion other than `NAME[@]`.
    pub(super) fn expand_and_split(&mut self, word: &Word) -> Evaluation<Vec<String>> {
        let values = self.expand_word(word)?;
        Ok(match word.as_slice() {
            [Part::Parameter(expression)] if expression.contains('@') => values,
            [Part::Parameter(_) | Part::Substitution(_)] => {
                values.iter().flat_map(|value| value.split_whitespace()).map(String::from).collect()
            }
            _ => values,
        })
    }

    pub(super) fn expand_list(&mut self, words: &[Word]) -> Evaluation<Vec<String>> {
        let mut values = Vec::new();
        for word in words {
            values.extend(self.expand_and_split(word)?);
        }
        Ok(values)
    }

    pub(super) fn get_variable(&mut self, name: &str) -> Vec<String> {
        let values = self.state.scopes.iter().rev().find_map(|scope| scope.get(name)).cloned();
        if name.starts_with("NODEUP_") {
            let value = values.unwrap_or_default().concat();
            self.exploration.effects.variables_read.insert((name.into(), value.clone()));
            return vec![value];
        }
        values.unwrap_or_else(|| vec![UNKNOWN.into()])
    }

    fn expand_parameter(&mut self, expression: &str) -> Evaluation<Vec<String>> {
        let name_length = expression.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(expression.len());
        let (name, rest) = expression.split_at(name_length);
        let (variable, index, operator) = match (name, name.parse::<usize>(), rest.strip_prefix('[')) {
            ("", ..) if matches!(rest, "*" | "@") => ("@", None, ""),
            ("" | "0", ..) if rest.len() <= 1 => return Ok(vec![UNKNOWN.into()]),
            (_, Ok(position), _) => ("@", Some(position.saturating_sub(1)), rest),
            (_, _, Some(subscript)) => match subscript.split_once(']') {
                Some(("@" | "*", operator)) => (name, None, operator),
                Some((digits, operator)) if digits.parse::<usize>().is_ok() => (name, digits.parse().ok(), operator),
                _ => (name, Some(0), rest),
            },
            _ => (name, Some(0), rest),
        };
        let mut values = self.get_variable(variable);
        self.count_steps(values.iter().map(|value| value.len() + operator.len() + 8).sum::<usize>() / 64)?;
        if let Some(index) = index {
            values = vec![values.into_iter().nth(index).unwrap_or_default()];
        }
        let expanded: Option<Vec<String>> = values.iter().map(|value| apply_operator(value, operator)).collect();
        expanded.ok_or_else(|| self.refuse(format!("unsupported parameter expansion ${{{expression}}}")))
    }

    /// Matches as `case` does, with `*` and `?`.
    pub(super) fn match_pattern(&mut self, text: &str, pattern: &str) -> Evaluation<bool> {
        if !is_text(text) || !is_text(pattern) || pattern.contains('[') {
            return Err(self.refuse("the result of this comparison is not known until the script runs"));
        }
        self.count_steps((text.len() + 1).saturating_mul(pattern.len()) / 256)?;
        // Whether the pattern so far matches the prefix of each length.
        let mut prefix_matches: Vec<bool> = (0..=text.len()).map(|length| length == 0).collect();
        for expected in pattern.bytes() {
            let mut previous = false;
            for (is_match, byte) in prefix_matches.iter_mut().zip([0].into_iter().chain(text.bytes())) {
                if expected == b'*' {
                    *is_match |= previous;
                    previous = *is_match;
                } else {
                    previous = std::mem::replace(is_match, previous && (expected == b'?' || expected == byte));
                }
            }
        }
        Ok(prefix_matches.last() == Some(&true))
    }
}

/// `operator` is what follows the name in `${NAME…}`. A pattern is a literal, with at most one `*` at its outer end.
fn apply_operator(value: &str, operator: &str) -> Option<String> {
    if operator.is_empty() || operator.starts_with(":?") || operator.starts_with('?') {
        return Some(value.into());
    } else if let Some(default) = operator.strip_prefix(":-") {
        return Some(if value.is_empty() { default } else { value }.into());
    } else if let Some(suffix) = operator.strip_prefix("/%/") {
        return Some(format!("{value}{suffix}"));
    }
    let pattern = operator.trim_start_matches(['#', '%']);
    let literal = pattern.trim_matches('*');
    if literal.contains(['*', '?', '[']) {
        return None;
    }
    let remainder = match (operator.strip_suffix(pattern)?, pattern.starts_with('*'), pattern.ends_with('*')) {
        ("#" | "##", false, false) => value.strip_prefix(literal),
        ("%" | "%%", false, false) => value.strip_suffix(literal),
        ("#", true, false) => value.split_once(literal).map(|(_, after)| after),
        ("##", true, false) => value.rsplit_once(literal).map(|(_, after)| after),
        ("%", false, true) => value.rsplit_once(literal).map(|(before, _)| before),
        ("%%", false, true) => value.split_once(literal).map(|(before, _)| before),
        _ => return None,
    };
    Some(if is_text(value) { remainder.unwrap_or(value) } else { UNKNOWN }.into())
}
