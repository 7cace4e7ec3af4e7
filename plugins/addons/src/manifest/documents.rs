//! A file's bytes as a series of documents, split as kubectl splits them.

use std::borrow::Cow;
use std::iter;

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use super::indicators::count_flow_indicators;
use super::scalar::narrow;
use super::yaml::{self, SyntaxError};

/// The commas, colons and opening brackets of one document's flow collections. They bound the memory that it takes to
/// parse, which the number of bytes does not: the YAML parser holds every token between two brackets at once.
const MAX_MARKS: usize = 250_000;

pub struct Document {
    /// Where it starts, from 1.
    pub line: usize,
    pub value: Value,
}

type Parsed = Result<Document, SyntaxError>;

pub struct Text<'a> {
    text: Cow<'a, str>,
    /// Some bytes were not UTF-8, and were replaced.
    is_lossy: bool,
}

impl<'a> Text<'a> {
    pub fn decode(bytes: &'a [u8]) -> Self {
        let utf16 = |text: String| Self { text: text.into(), is_lossy: false };
        match bytes {
            [0xff, 0xfe, rest @ ..] => utf16(String::from_utf16le_lossy(rest)),
            [0xfe, 0xff, rest @ ..] => utf16(String::from_utf16be_lossy(rest)),
            [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
                let text = String::from_utf8_lossy(rest);
                Self { is_lossy: matches!(text, Cow::Owned(_)), text }
            }
        }
    }

    pub fn is_blank(&self) -> bool {
        self.text.trim_start().is_empty()
    }

    pub fn contains(&self, pattern: &str) -> bool {
        self.text.contains(pattern)
    }

    /// One at a time, so that a large file is never in memory as a whole tree.
    pub fn documents(&self) -> impl Iterator<Item = Parsed> {
        // In a comment such bytes do no harm. kubectl would store the replacement in a value, too.
        split(&self.text).map(|parsed| match parsed {
            Ok(Document { line, value }) if self.is_lossy && value.to_string().contains('\u{fffd}') => {
                Err(SyntaxError { line, cause: "it holds text that is not UTF-8: save the file as UTF-8".into() })
            }
            parsed => parsed,
        })
    }
}

impl From<Text<'_>> for String {
    fn from(text: Text) -> Self {
        text.text.into()
    }
}

fn split(text: &str) -> Box<dyn Iterator<Item = Parsed> + '_> {
    if !text.trim_start().starts_with('{') {
        return Box::new(each_yaml(text));
    }
    match Deserializer::from_str(text).into_iter::<IgnoredAny>().find_map(Result::err) {
        None => Box::new(each_json(text)),
        // YAML may start with a brace too. If it is neither, the JSON error is the apt one.
        Some(_) if each_yaml(text).next().is_some_and(|first| first.is_ok()) => Box::new(each_yaml(text)),
        Some(error) => Box::new(iter::once(Err(SyntaxError { line: error.line(), cause: error.to_string() }))),
    }
}

/// `source` starts at `line` of its file.
fn parse(source: &str, line: usize, parser: fn(&str) -> Result<Value, SyntaxError>) -> Parsed {
    if source.len() > MAX_MARKS && count_flow_indicators(source) > MAX_MARKS {
        let cause = format!("it has more than {MAX_MARKS} commas, colons and brackets: split it into documents");
        return Err(SyntaxError { line, cause });
    }
    match parser(source) {
        Ok(value) => Ok(Document { line, value }),
        Err(error) => Err(SyntaxError { line: line + error.line.saturating_sub(1), ..error }),
    }
}

fn each_json(text: &str) -> impl Iterator<Item = Parsed> {
    let mut stream = Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut line = 1;
    iter::from_fn(move || {
        let start = stream.byte_offset();
        stream.next()?.ok()?;
        let source = &text[start..stream.byte_offset()];
        line += source.matches('\n').count();
        let source = source.trim_start();
        Some(parse(source, line - source.matches('\n').count(), json))
    })
}

fn json(source: &str) -> Result<Value, SyntaxError> {
    let mut value = serde_json::from_slice(source.as_bytes()).map_err(|error| {
        let message = error.to_string();
        let cause = match message.split(" at line ").next().unwrap_or_default() {
            "recursion limit exceeded" => yaml::too_deep(),
            cause => cause.into(),
        };
        SyntaxError { line: error.line(), cause }
    })?;
    narrow_numbers(&mut value);
    Ok(value)
}

fn narrow_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => *value = narrow(number.as_f64().unwrap_or_default()),
        Value::Array(items) => items.iter_mut().for_each(narrow_numbers),
        Value::Object(map) => map.values_mut().for_each(narrow_numbers),
        _ => {}
    }
}

/// Ends at a fault after which it is not known where the next document starts.
fn each_yaml(text: &str) -> impl Iterator<Item = Parsed> {
    // Files that were joined keep their byte-order marks.
    let mut rest = Some(text.lines().map(|line| line.trim_start_matches('\u{feff}')).zip(1..).peekable());
    iter::from_fn(move || {
        let mut lines = rest.take()?;
        let first = lines.peek()?.1;
        let mut source = String::new();
        for (line, number) in lines.by_ref() {
            let cause = match line.strip_prefix("---").map(str::trim) {
                Some(after) if after.is_empty() || after.starts_with('#') => break,
                Some(_) => "only a comment may follow `---` on its line",
                // The parser takes a NUL for the end, and would drop what follows.
                None if line.contains('\0') => {
                    "it holds a NUL byte, so it is not text, or UTF-16 with no byte-order mark"
                }
                None => {
                    source.extend([line, "\n"]);
                    continue;
                }
            };
            return Some(Err(SyntaxError { line: number, cause: cause.into() }));
        }
        rest = Some(lines);
        Some(parse(&source, first, yaml::parse))
    })
}
