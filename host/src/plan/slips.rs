//! What editors and the clipboard do to YAML, unseen by its writer.

use std::collections::BTreeSet;

use super::json::is_unprintable;

/// What looks like a space, or like nothing, and is a letter to YAML.
fn is_false_space(character: char) -> bool {
    !character.is_ascii() && character.is_whitespace() || matches!(character, '\u{200b}' | '\u{2060}' | '\u{feff}')
}

fn false_space(character: char) -> String {
    format!("a no-break or invisible space (U+{:04X}), which YAML takes for a letter", u32::from(character))
}

/// Text pasted from a web page or a word processor has these where syntax was meant. YAML would
/// make them part of the value, so that `“/etc/motd”` is a relative path.
pub fn typography(plain: &str) -> Option<String> {
    if plain.is_ascii() {
        return None;
    }
    if let Some(quote) = plain.chars().next().filter(|first| "“”„‘’".contains(*first)) {
        return Some(format!(
            "{quote} is a typographic quote, which YAML takes for a letter: type \" or ' in its place, or put \
             those around the text to keep it"
        ));
    }
    let (_, space) = plain.char_indices().filter(|(_, c)| is_false_space(*c)).find(|(start, space)| {
        let (before, after) = (&plain[..*start], &plain[start + space.len_utf8()..]);
        matches!(before, "" | "-") || before.ends_with(':') || after.is_empty() || after.starts_with('#')
    })?;
    Some(format!("this holds {}: type a space in its place, or put the text in quotes to keep it", false_space(space)))
}

/// The parser says what it expected, which is seldom what the writer did wrong.
pub fn likely_cause(line: &str) -> Option<String> {
    if let Some(code) = line.chars().find(|character| is_unprintable(*character)).map(u32::from) {
        return Some(format!("The line holds U+{code:04X}: remove it, or write it as \\u{code:04x} in double quotes"));
    }
    match line.chars().find(|character| is_false_space(*character)) {
        Some(space) => Some(format!("The line holds {}", false_space(space))),
        None if line.trim_start_matches(' ').starts_with('\t') => Some("Indent with spaces, and not tabs".into()),
        None if line.contains(['“', '‘']) => Some("YAML takes typographic quotes for letters: type \" or '".into()),
        None => line
            .contains("${{")
            .then(|| "Put quotes around an expression that holds `: `, or stands inside { } or [ ]".into()),
    }
}

/// The numbers of the lines that end in a backslash and then white space. In double quotes, that
/// escapes the space where the line break was meant.
pub fn broken_continuations(text: &str) -> BTreeSet<usize> {
    let is_broken = |line: &str| {
        let kept = line.trim_end_matches([' ', '\t']);
        kept != line && (kept.len() - kept.trim_end_matches('\\').len()) % 2 == 1
    };
    (1..).zip(text.lines()).filter(|(_, line)| is_broken(line)).map(|(number, _)| number).collect()
}

/// The line and column of a comment in what is JSON up to there. YAML would take it for part of a key or a value.
pub fn json_comment(text: &str) -> Option<(usize, usize)> {
    let error = serde_json::from_str::<serde::de::IgnoredAny>(text).err()?;
    let line = text.lines().nth(error.line().checked_sub(1)?)?;
    let (before, rest) = line.split_at_checked(error.column().checked_sub(1)?)?;
    (rest.starts_with("//") || rest.starts_with("/*")).then(|| (error.line(), before.chars().count() + 1))
}
