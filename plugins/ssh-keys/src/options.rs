//! The options field of an `authorized_keys` line.

use crate::KeyError;

/// sshd also accepts each of these with the prefix `no-`.
const NEGATABLE_FLAGS: [&str; 7] =
    ["agent-forwarding", "port-forwarding", "pty", "touch-required", "user-rc", "verify-required", "x11-forwarding"];
const FLAGS: [&str; 2] = ["cert-authority", "restrict"];
const VALUE_OPTIONS: [&str; 8] =
    ["command", "environment", "expiry-time", "from", "permitlisten", "permitopen", "principals", "tunnel"];

/// Splits at the first separator outside double quotes. `\"` is the only escape sequence.
pub fn split_unquoted<'a>(text: &'a str, separators: &[char]) -> (&'a str, &'a str) {
    let mut is_quoted = false;
    for (index, character) in text.char_indices() {
        if character == '"' && !text[..index].ends_with('\\') {
            is_quoted = !is_quoted;
        } else if !is_quoted && separators.contains(&character) {
            return (&text[..index], &text[index + character.len_utf8()..]);
        }
    }
    (text, "")
}

/// The name of each option, and its value with the quotes.
pub fn parse_options(mut options: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    std::iter::from_fn(move || {
        if options.is_empty() {
            return None;
        }
        let (option, remainder) = split_unquoted(options, &[',']);
        options = remainder;
        Some(option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value))))
    })
}

pub fn validate_options(options: &str) -> Result<(), KeyError> {
    for (name, value) in parse_options(options) {
        let name = name.to_ascii_lowercase();
        let is_valid = match value {
            Some(value) => VALUE_OPTIONS.contains(&&*name) && value.starts_with('"') && value.ends_with('"'),
            None => name.is_empty() || FLAGS.contains(&&*name) || NEGATABLE_FLAGS.contains(&name.trim_prefix("no-")),
        };
        if !is_valid {
            return Err(KeyError::InvalidOption(name));
        }
    }
    Ok(())
}
