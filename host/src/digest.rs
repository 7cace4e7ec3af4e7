//! Hashes as names and as checks.

use std::fmt;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use sha2::digest::DynDigest;
use sha2::{Digest as _, Sha256};

/// The SHA-256 of a plugin, of its manifest or of a binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn hex(self) -> String {
        hex::encode(self.0)
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bytes = text.strip_prefix("sha256:").and_then(|digits| hex::decode(digits).ok()?.try_into().ok());
        bytes.map(Self).ok_or_else(|| format!("{text:?} is no digest: that is `sha256:` and 64 hex digits"))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

/// A name for text that is too long or too secret to be stored.
pub fn fingerprint(parts: &[&str]) -> String {
    hex::encode(&Sha256::digest(parts.join("\0"))[..16])
}

/// Hashes all that is left of the input.
pub fn feed(input: &mut dyn Read, hasher: &mut dyn DynDigest) -> io::Result<()> {
    let mut buffer = vec![0; 256 << 10];
    while let length @ 1.. = input.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(())
}
