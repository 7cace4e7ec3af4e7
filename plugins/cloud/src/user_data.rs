//! User-data as text, however it was packed.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use bootwright_sdk::prelude::*;

use crate::plan::resembles_plan;

/// Leaves room in a step's 1 MiB of outputs for JSON's escapes.
const MAX_KIB: usize = 768;
/// Tools such as Terraform pack what is packed already.
const MAX_LAYERS: usize = 4;
const GZIP: &[u8] = b"\x1f\x8b\x08";
const GZIP_IN_BASE64: &[u8] = b"H4sI";
const BOM: &[u8] = "\u{feff}".as_bytes();

fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.trim_prefix(BOM)
}

pub fn from_base64(encoded: &[u8]) -> Result<Vec<u8>> {
    let unwrapped: Vec<u8> = without_bom(encoded).iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    STANDARD_PAD_INDIFFERENT.decode(unwrapped).context("the user-data is damaged base64")
}

/// Stops just past the limit.
fn unpack(mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    for _ in 0..=MAX_LAYERS {
        if without_bom(&bytes).trim_ascii().starts_with(GZIP_IN_BASE64) {
            bytes = from_base64(&bytes)?;
        }
        if !bytes.starts_with(GZIP) {
            return Ok(bytes);
        }
        let mut unpacked = Vec::new();
        let mut reader = flate2::bufread::MultiGzDecoder::new(&bytes[..]).take((MAX_KIB as u64 + 1) << 10);
        reader.read_to_end(&mut unpacked).context("the user-data is damaged gzip")?;
        if unpacked.len() > MAX_KIB << 10 {
            return Ok(unpacked);
        }
        bytes = unpacked;
    }
    Err(refusal(&format!("is gzipped more than {MAX_LAYERS} times, the limit. Pack it once")))
}

fn refusal(cause: &str) -> Error {
    Error::failed(format!("the user-data {cause}, or set `user-data: false`"))
}

/// `None` if it is empty, or binary data for another tool. Damage is an error: it must not pass for "no user-data".
pub fn text(given: &[u8], warn: fn(&str)) -> Result<Option<String>> {
    let bytes = unpack(given.into())?;
    let is_too_long = bytes.len() > MAX_KIB << 10;
    match str::from_utf8(without_bom(&bytes)).ok().filter(|text| !text.contains('\0')) {
        None if matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => {
            Err(refusal("is UTF-16, as PowerShell's `>` writes. Save it as UTF-8"))
        }
        _ if is_too_long && (!bytes.contains(&0) || bytes.starts_with(GZIP)) => {
            Err(refusal(&format!("unpacks to more than {MAX_KIB} KiB, the limit. Shorten it")))
        }
        None if resembles_plan(&bytes) => Err(refusal("is a plan, but not UTF-8 text. Save it as that")),
        None => {
            warn("the user-data is not UTF-8 text, so `user-data` is null");
            Ok(None)
        }
        Some(text) => Ok((!text.trim().is_empty()).then(|| text.into())),
    }
}
