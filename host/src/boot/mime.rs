//! MIME, as far as user-data uses it. Each piece knows its line, for messages.

use std::collections::BTreeMap;

use super::packing::from_base64;

/// Text in an archive, and how many lines come before it.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub text: &'a str,
    pub above: usize,
}

/// An archive, or one of its parts.
pub struct Entity<'a> {
    /// By their names in lower case.
    headers: BTreeMap<String, String>,
    pub body: Span<'a>,
}

#[derive(Default)]
pub struct Parts<'a> {
    pub spans: Vec<Span<'a>>,
    /// The first line with text that lies in no part.
    pub stray_line: Option<usize>,
    pub is_closed: bool,
}

pub fn is_archive(text: &str) -> bool {
    let name = text.split(':').next().unwrap_or_default();
    ["content-type", "mime-version"].iter().any(|header| name.eq_ignore_ascii_case(header))
}

impl<'a> Entity<'a> {
    /// The error is the line that is neither a header nor the blank one that ends them.
    pub fn parse(span: Span<'a>) -> Result<Self, usize> {
        let (mut headers, mut body, mut last) = (BTreeMap::<String, String>::new(), span, String::new());
        let is_name = |name: &str| (1..=128).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic());
        loop {
            let (line, text) = body.text.split_once('\n').unwrap_or((body.text, ""));
            body = Span { text, above: body.above + 1 };
            match line.split_once(':') {
                _ if line.trim().is_empty() => return Ok(Self { headers, body }),
                _ if line.starts_with([' ', '\t']) && !last.is_empty() => {
                    *headers.entry(last.clone()).or_default() += line
                }
                Some((name, value)) if is_name(name) => {
                    last = name.to_ascii_lowercase();
                    headers.insert(last.clone(), value.into());
                }
                _ => return Err(body.above),
            }
        }
    }

    pub fn has_header(&self, name: &str) -> bool {
        self.headers.contains_key(name)
    }

    /// In lower case, less its parameters.
    pub fn header(&self, name: &str) -> String {
        self.headers.get(name).and_then(|text| text.split(';').next()).unwrap_or_default().trim().to_ascii_lowercase()
    }

    pub fn parameter(&self, header: &str, name: &str) -> Option<&str> {
        let mut parameters = self.headers.get(header)?.split(';').filter_map(|parameter| parameter.split_once('='));
        parameters
            .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim().trim_matches('"'))
    }

    /// `None` if the body stands as it is. The error completes "the part is ...".
    pub fn decoded(&self) -> Result<Option<Vec<u8>>, String> {
        match &*self.header("content-transfer-encoding") {
            "" | "7bit" | "8bit" | "binary" => Ok(None),
            "base64" => from_base64(self.body.text).map(Some),
            other => Err(format!("encoded as {other}: use 7bit, 8bit or base64")),
        }
    }

    pub fn parts(&self, boundary: &str) -> Parts<'a> {
        let (mut parts, mut open, mut offset) = (Parts::default(), None, 0);
        let up_to = |end: usize, (start, above): (usize, usize)| {
            // The line break before a boundary belongs to the boundary.
            let text = self.body.text.get(start..end).unwrap_or_default();
            Span { text: text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text), above }
        };
        for (line, number) in self.body.text.split_inclusive('\n').zip(self.body.above + 1..) {
            match line.trim_end().strip_prefix("--").and_then(|rest| rest.strip_prefix(boundary)) {
                Some(mark) if mark == "--" || mark.is_empty() && !parts.is_closed => {
                    parts.spans.extend(open.map(|open| up_to(offset, open)));
                    parts.is_closed = mark == "--";
                    open = (!parts.is_closed).then_some((offset + line.len(), number));
                }
                _ if open.is_some() || line.trim().is_empty() => {}
                _ => parts.stray_line = parts.stray_line.or(Some(number)),
            }
            offset += line.len();
        }
        parts.spans.extend(open.map(|open| up_to(offset, open)));
        parts
    }
}
