//! Writing for people. What a plugin or a server said cannot steer the terminal.

use std::sync::OnceLock;

use console::style;

use super::output;
use crate::error::{Error, IoContext, Result};

pub use crate::events::duration;

static RESULT_ERROR: OnceLock<Error> = OnceLock::new();

/// Shows control characters, and those that reorder text, as escapes.
pub fn harmless(text: &str) -> String {
    escaped(&text.replace("\r\n", "\n"), |c| c.escape_default().collect())
}

/// Prints a result for programs.
pub fn json(value: &serde_json::Value) {
    result(&harmless_json(value));
}

/// JSON need not escape all that a terminal obeys.
pub fn harmless_json(value: &serde_json::Value) -> String {
    escaped(&value.to_string(), |c| format!("\\u{:04x}", c as u32))
}

fn escaped(text: &str, escape: fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' => safe.push(c),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => safe += &escape(c),
            c if c.is_control() => safe += &escape(c),
            c => safe.push(c),
        }
    }
    safe
}

/// Later lines are indented, so that none can pass for a line of our own.
pub fn indented(text: &str) -> String {
    harmless(text).replace('\n', "\n    ")
}

/// As the content of an element or an attribute.
pub fn xml(text: &str) -> String {
    let text = harmless(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// The command continues after a failed write, and [`check_results`] then fails it.
pub fn result(text: &str) {
    if let Err(error) = product("the result", format!("{text}\n").as_bytes()) {
        RESULT_ERROR.get_or_init(|| error);
    }
}

/// Fails if any call of [`result`] could not write its text.
pub fn check_results() -> Result<()> {
    RESULT_ERROR.get().cloned().map_or(Ok(()), Err)
}

/// What a command exists to print. Half of it, on a full disk, must not pass for the whole.
pub fn product(what: &str, bytes: &[u8]) -> Result<()> {
    output::write_stdout(bytes).cannot(format_args!("print {what}"))
}

pub fn note(text: &str) {
    output::write_stderr(format!("{text}\n").into());
}

pub fn error(message: &str) {
    note(&format!("{} {}", style("error:").for_stderr().red().bold(), indented(message)));
}
