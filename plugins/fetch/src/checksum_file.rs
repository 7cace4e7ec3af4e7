//! Finds a file's hash in a checksum file: a bare digest, or the output of `sha256sum`, BSD's `sha256`,
//! `openssl dgst` or `gpg --print-md`.

use bootwright_sdk::http::{Algorithm, Checksum};
use bootwright_sdk::prelude::*;

use crate::hash;

/// Room for a list of 10,000 files.
pub const MAX_BYTES: usize = 1 << 20;

/// For the first of `paths` that is listed. Without `algorithm`, the strongest listed hash is returned.
pub fn find_checksum(bytes: &[u8], paths: &[String], algorithm: Option<Algorithm>) -> Result<Checksum> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::failed("the sidecar is larger than 1 MiB, the limit"));
    } else if bytes.contains(&0) {
        return Err(Error::failed("the sidecar is binary, or UTF-16 as PowerShell's `>` writes: save it as UTF-8"));
    }
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Err(Error::failed("the sidecar is empty"));
    } else if text.starts_with('<') {
        return Err(Error::failed("the sidecar is an HTML or XML page, not a hash"));
    }
    let mut entries: Vec<(Checksum, &str)> = text.split(['\r', '\n']).filter_map(parse_line).collect();
    if entries.is_empty() {
        entries.extend(parse_grouped_digest(text));
    }
    entries.retain(|(checksum, _)| algorithm.is_none_or(|algorithm| checksum.algorithm == algorithm));
    for path in paths {
        let matches = entries.iter().rev().filter_map(|(checksum, name)| Some((rank_match(name, path)?, checksum)));
        if let Some((_, checksum)) = matches.max_by_key(|(rank, checksum)| (*rank, checksum.hex.len())) {
            return Ok(checksum.clone());
        }
    }
    let file_name = paths.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    match (&entries[..], algorithm) {
        ([(checksum, _)], _) => Ok(checksum.clone()),
        ([], Some(Algorithm::Sha256)) => Err(Error::failed("the sidecar holds no SHA-256 hash")),
        ([], Some(_)) => Err(Error::failed("the sidecar holds no hash of the algorithm that `hash` names")),
        ([], None) => Err(Error::failed("the sidecar holds no hash")),
        _ => Err(Error::failed(format!("the sidecar lists several files, and none is {file_name}"))),
    }
}

/// `None` if the file names differ. A `name` that is a suffix of `path` ranks highest, then the one with the most
/// trailing components in common.
fn rank_match(name: &str, path: &str) -> Option<(bool, usize)> {
    let components = || name.rsplit(['/', '\\']).filter(|component| !matches!(*component, "" | "."));
    let common_count = components().zip(path.rsplit('/')).take_while(|(left, right)| left == right).count();
    (common_count > 0).then(|| (common_count == components().count(), common_count))
}

fn parse_line(line: &str) -> Option<(Checksum, &str)> {
    // sha256sum starts a line with a backslash if it has escaped the name.
    let line = line.trim().trim_start_matches('\\');
    parse_tagged_line(line).or_else(|| {
        let (hex, name) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        Some((hash::checksum(hex).ok()?, name.trim_start().trim_start_matches('*')))
    })
}

/// `SHA256 (NAME) = HEX`, or `SHA2-256(NAME)= HEX`.
fn parse_tagged_line(line: &str) -> Option<(Checksum, &str)> {
    let (tag, rest) = line.split_once('(')?;
    let (name, hex) = rest.rsplit_once('=')?;
    let (algorithm, checksum) = (hash::parse_algorithm(tag.trim())?, hash::checksum(hex.trim()).ok()?);
    (checksum.algorithm == algorithm).then_some((checksum, name.trim_end().strip_suffix(')')?))
}

/// `NAME: HEX HEX …` over several lines, as Apache projects publish.
fn parse_grouped_digest(text: &str) -> Option<(Checksum, &str)> {
    let (name, groups) = text.split_once(':')?;
    Some((hash::checksum(&groups.split_whitespace().collect::<String>()).ok()?, name))
}
