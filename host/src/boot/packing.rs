//! gzip and base64, which user-data comes in.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use flate2::Compression;

pub const GZIP: &[u8] = b"\x1f\x8b\x08";
pub const MAX_UNPACKED: usize = 8 << 20;

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).expect("memory takes every write")
}

pub fn gunzip(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let mut plain = Vec::new();
    match flate2::read::MultiGzDecoder::new(bytes).take(MAX_UNPACKED as u64 + 1).read_to_end(&mut plain) {
        Ok(size) if size > MAX_UNPACKED => Err("it decompresses to more than 8 MiB, the limit".into()),
        Ok(_) => Ok(plain),
        Err(cause) => Err(format!("bad gzip: {cause}")),
    }
}

/// Less its line breaks, and the quotes that a cloud's command line prints it in.
pub fn base64_digits(text: &str) -> String {
    text.trim().trim_matches(['"', '\'']).split_ascii_whitespace().collect()
}

pub fn from_base64(text: &str) -> Result<Vec<u8>, String> {
    STANDARD_PAD_INDIFFERENT.decode(base64_digits(text)).map_err(|cause| format!("bad base64: {cause}"))
}
