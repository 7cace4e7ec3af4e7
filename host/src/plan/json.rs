//! Readies JSON for the YAML parser.

use std::borrow::Cow;

/// YAML takes these only as escapes.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() && !matches!(character, '\t' | '\n' | '\r' | '\u{85}')
        || matches!(character, '\u{fffe}' | '\u{ffff}')
}

/// JSON is YAML but for two things: it spells a character past U+FFFF as two escapes, and a string may hold
/// unprintable ones as they are.
pub fn as_yaml(text: &str) -> Cow<'_, str> {
    let may_differ = text.contains("\\u") || text.contains(is_unprintable);
    if !may_differ || serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
        return text.into();
    }
    let (mut respelt, mut rest) = (String::new(), text);
    while let Some((start, found)) = rest.char_indices().find(|&(_, c)| c == '\\' || is_unprintable(c)) {
        respelt += &rest[..start];
        rest = &rest[start..];
        let pair = || serde_json::from_str::<char>(&format!("\"{}\"", rest.get(..12)?)).ok();
        let (spelling, length) = match found {
            '\\' if let Some(character) = pair() => (character.into(), 12),
            '\\' => (rest[..2].into(), 2),
            _ => (format!("\\u{:04x}", u32::from(found)), found.len_utf8()),
        };
        respelt += &spelling;
        rest = &rest[length..];
    }
    (respelt + rest).into()
}
