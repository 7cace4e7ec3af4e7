//! User-data, sidecars and scripts as editors and tools leave them.

use std::io::Write;

use ::base64::prelude::{BASE64_STANDARD, Engine};

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).and_then(|()| encoder.finish()).unwrap()
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn wrapped_base64(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().chunks(57).map(|line| base64(line) + "\n").collect()
}

/// Each part is its name, its type and its text.
pub fn archive(parts: &[(&str, &str, &str)]) -> String {
    let part = |(name, kind, text): &(&str, &str, &str)| {
        format!(
            "--CUT\r\nContent-Disposition: attachment;\r\n filename=\"{name}\"\r\nContent-Type: text/{kind}\r\n\r\n{text}\r\n"
        )
    };
    let parts: String = parts.iter().map(part).collect();
    format!("Content-Type: multipart/mixed; boundary=\"CUT\"\r\nMIME-Version: 1.0\r\n\r\n{parts}--CUT--\r\n")
}

/// The text itself, as Windows saves it, and with no last newline.
pub fn saved(text: &str) -> [String; 3] {
    [text.into(), format!("\u{feff}{}", text.replace("\r\n", "\n").replace('\n', "\r\n")), text.trim_end().into()]
}

/// Those of [`saved`], and the text with spaces at the end of each line.
pub fn saved_or_padded(text: &str) -> impl Iterator<Item = String> + use<> {
    saved(text).into_iter().chain([text.lines().map(|line| format!("{line}  \n")).collect()])
}

/// As PowerShell's `>` writes it, and as its `BigEndianUnicode` does.
pub fn utf16(text: &str) -> [Vec<u8>; 2] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [u16::to_le_bytes, u16::to_be_bytes].map(|bytes| text.encode_utf16().flat_map(bytes).collect())
}

pub fn latin1(text: &str) -> Vec<u8> {
    text.chars().map(|c| u8::try_from(c).unwrap()).collect()
}
