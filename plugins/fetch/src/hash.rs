//! A hash as a plan writes it.

use bootwright_sdk::http::{Algorithm, Checksum};
use bootwright_sdk::prelude::*;

use crate::location::{Location, has_scheme};

const ALGORITHMS: [(&str, Algorithm, usize); 4] = [
    ("sha256", Algorithm::Sha256, 64),
    ("sha512", Algorithm::Sha512, 128),
    ("sha1", Algorithm::Sha1, 40),
    ("md5", Algorithm::Md5, 32),
];

pub enum Hash {
    Given(Checksum),
    Sidecar,
    /// A checksum file, and the algorithm to select from it.
    Listed(Location, Option<Algorithm>),
    None,
}

impl Hash {
    pub fn parse(text: &str) -> Result<Self> {
        match text.trim() {
            "sidecar" => Ok(Self::Sidecar),
            "none" => Ok(Self::None),
            text => {
                let prefixed = text.split_once(':').and_then(|(name, url)| Some((parse_algorithm(name)?, url.trim())));
                match prefixed {
                    Some((algorithm, url)) if has_scheme(url) => {
                        Ok(Self::Listed(Location::parse(url)?, Some(algorithm)))
                    }
                    None if has_scheme(text) => Ok(Self::Listed(Location::parse(text)?, None)),
                    _ => checksum(text).map(Self::Given),
                }
            }
        }
    }
}

/// Also accepts the tags of checksum tools, such as `SHA256` and OpenSSL's `SHA2-256`.
pub fn parse_algorithm(name: &str) -> Option<Algorithm> {
    let name = name.to_ascii_lowercase().replace("sha2-", "sha").replace('-', "");
    ALGORITHMS.iter().find(|(known_name, ..)| *known_name == name).map(|(_, algorithm, _)| *algorithm)
}

/// `ALGORITHM:HEX`, or bare hex, whose length tells the algorithm.
pub fn checksum(text: &str) -> Result<Checksum> {
    let lower = text.to_ascii_lowercase();
    let (named, hex) = lower.split_once(':').map_or((None, &*lower), |(name, hex)| (Some(name), hex.trim()));
    let found = ALGORITHMS.iter().find(|(name, _, digits)| named.map_or(hex.len() == *digits, |named| named == *name));
    match found {
        Some(&(_, algorithm, digits)) if hex.len() == digits && hex.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            Ok(Checksum { algorithm, hex: hex.into() })
        }
        Some((name, _, digits)) => {
            Err(Error::invalid(format!("{text:?} is no {name} hash: that has {digits} hex digits")))
        }
        None => Err(Error::invalid(format!(
            "{text:?} is no hash: write `sha256:HEX`, `sha512:HEX`, the URL of a checksum file, `sidecar` or `none`"
        ))),
    }
}
