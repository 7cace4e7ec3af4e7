//! kubectl's parser ignores indentation inside brackets and quotes, and many manifests rely on it
//! (a closing `]` under its key, say). Ours holds to YAML 1.2, so it is given the blanks that it
//! asks for. They mean nothing in those places, and no line number changes.

use saphyr_parser::ScanError;

/// Deeper than any key is indented.
const PADDING: usize = 256;

/// The text with this complaint put right, if it is one that kubectl does not make.
pub fn mend(text: &str, error: &ScanError) -> Option<String> {
    let line_start: usize = text.split_inclusive('\n').take(error.marker().line().checked_sub(1)?).map(str::len).sum();
    let (column, _) = text[line_start..].char_indices().nth(error.marker().col())?;
    let (before, rest) = text.split_at(line_start + column);
    let padding = " ".repeat(PADDING);
    match error.info() {
        "invalid indentation" | "invalid indentation in flow construct" => Some([before, &padding, rest].concat()),
        "invalid indentation in quoted scalar" => {
            let (quoted, after) = rest.split_at(quoted_length(rest)?);
            Some([before, &quoted.replace('\n', &format!("\n{padding}")), after].concat())
        }
        "comments must be separated from other tokens by whitespace" => Some([before, " ", rest].concat()),
        _ => None,
    }
}

fn quoted_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let (quote, mut at) = (*bytes.first()?, 1);
    loop {
        match (quote, *bytes.get(at)?, bytes.get(at + 1)) {
            (b'"', b'\\', _) | (b'\'', b'\'', Some(b'\'')) => at += 2,
            (b'"', b'"', _) | (b'\'', b'\'', _) => return Some(at),
            _ => at += 1,
        }
    }
}
