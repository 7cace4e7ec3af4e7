//! Derives the byte patterns that reveal a secret: its encodings, its decoded form and its parts.

use base64::alphabet;
use base64::engine::general_purpose::{GeneralPurpose, PAD_INDIFFERENT};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// A shorter part of a secret, or of its encoding, would match unrelated text.
pub const MIN_PART_LENGTH: usize = 6;
const MIN_LINE_LENGTH: usize = 16;
/// A setting whose name contains one of these has a secret value.
const CREDENTIAL_NAMES: [&str; 3] = ["passw", "secret", "token"];

const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const LENIENT_BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, PAD_INDIFFERENT.with_decode_allow_trailing_bits(true));

#[derive(Clone, Copy, PartialEq)]
pub enum Granularity {
    /// For a document whose lines are not secret on their own.
    Whole,
    /// A log may quote one line of a key.
    Lines,
}

pub fn derive_patterns(secret: &str, granularity: Granularity) -> Vec<Vec<u8>> {
    let mut patterns = derive_text_patterns(secret, granularity);
    if let Some(decoded) = decode_base64(secret).filter(|decoded| decoded.len() >= MIN_PART_LENGTH) {
        match str::from_utf8(&decoded) {
            Ok(text) if text.trim().len() >= MIN_PART_LENGTH => {
                patterns.extend(derive_text_patterns(text, granularity))
            }
            _ => patterns.push(decoded),
        }
    }
    patterns
}

/// For the content of a file that other users cannot read, from which a plugin or a program may extract one value.
pub fn derive_file_patterns(content: &[u8]) -> Vec<Vec<u8>> {
    if content.trim_ascii().len() < MIN_PART_LENGTH {
        return Vec::new();
    }
    let Ok(text) = str::from_utf8(content) else { return vec![content.to_vec()] };
    let mut patterns = derive_patterns(text, Granularity::Lines);
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/_-".contains(c));
    patterns.extend(words.filter(|word| word.len() >= MIN_LINE_LENGTH && !word.starts_with(['/', '-'])).map(Vec::from));
    for (name, value) in text.split(['\n', ',']).filter_map(|setting| setting.split_once(['=', ':'])) {
        let name = name.to_ascii_lowercase();
        let value = value.trim_matches([' ', '\t', '\r', '"', '\'', '}']);
        if value.len() >= MIN_PART_LENGTH && CREDENTIAL_NAMES.iter().any(|part| name.contains(part)) {
            patterns.push(value.into());
        }
    }
    patterns
}

fn derive_text_patterns(secret: &str, granularity: Granularity) -> Vec<Vec<u8>> {
    let secret = secret.trim();
    let url = utf8_percent_encode(secret, URL_RESERVED).to_string();
    let strip_quotes = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let mut forms = vec![
        secret.to_owned(),
        url.replace("%20", "+"),
        lowercase_escapes(&url),
        url,
        utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string(),
        strip_quotes(serde_json::Value::from(secret).to_string()),
        strip_quotes(format!("{secret:?}")),
        BASE64_STANDARD_NO_PAD.encode(secret),
    ];
    // Inside longer base64 a secret starts at one of three offsets. At each, these characters depend on it alone.
    for offset in 0..3 {
        let shifted = [&[0; 2][..offset], secret.as_bytes()].concat();
        let encoded = BASE64_STANDARD_NO_PAD.encode(&shifted);
        let core = encoded.get((offset * 8).div_ceil(6)..shifted.len() * 8 / 6).unwrap_or_default();
        if core.len() >= MIN_PART_LENGTH {
            forms.extend([core.to_owned(), core.replace('+', "-").replace('/', "_")]);
        }
    }
    if granularity == Granularity::Lines {
        // PEM armour is the same in every key.
        let is_distinctive = |line: &&str| line.len() >= MIN_LINE_LENGTH && !line.starts_with("-----");
        forms.extend(secret.lines().map(str::trim).filter(is_distinctive).map(String::from));
    }
    forms.into_iter().map(String::into_bytes).collect()
}

/// Accepts both alphabets, line breaks and missing padding.
fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let compact: String = text.split_ascii_whitespace().collect();
    LENIENT_BASE64.decode(compact.replace('-', "+").replace('_', "/")).ok()
}

fn lowercase_escapes(url: &str) -> String {
    let mut text = url.to_owned();
    for (index, _) in url.match_indices('%') {
        text[index + 1..index + 3].make_ascii_lowercase();
    }
    text
}
