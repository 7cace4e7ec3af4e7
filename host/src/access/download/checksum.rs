//! The digest that a download must have.

use std::fmt;

use sha2::Digest;
use sha2::digest::DynDigest;

use crate::error::{Error, Result};
use crate::wit::http::{self, Algorithm};

pub struct Checksum {
    algorithm: Algorithm,
    digest: Vec<u8>,
}

pub type Hasher = Box<dyn DynDigest + Send>;

impl Checksum {
    pub fn parse(given: &http::Checksum) -> Result<Self> {
        let checksum = Self { algorithm: given.algorithm, digest: hex::decode(&given.hex).unwrap_or_default() };
        let length = checksum.hasher().output_size();
        if checksum.digest.len() != length {
            let (name, hex) = (checksum.name(), &given.hex);
            return Err(Error::invalid(format!("{hex:?} is no {name} hash: that has {} hex digits", length * 2)));
        }
        Ok(checksum)
    }

    fn name(&self) -> &'static str {
        match self.algorithm {
            Algorithm::Md5 => "md5",
            Algorithm::Sha1 => "sha1",
            Algorithm::Sha256 => "sha256",
            Algorithm::Sha512 => "sha512",
        }
    }

    pub fn hasher(&self) -> Hasher {
        match self.algorithm {
            Algorithm::Md5 => Box::new(md5::Md5::new()),
            Algorithm::Sha1 => Box::new(sha1::Sha1::new()),
            Algorithm::Sha256 => Box::new(sha2::Sha256::new()),
            Algorithm::Sha512 => Box::new(sha2::Sha512::new()),
        }
    }

    pub fn verify(&self, hasher: Hasher) -> Result<()> {
        let found = Self { algorithm: self.algorithm, digest: hasher.finalize().into() };
        if found.digest != self.digest {
            return Err(Error::failed(format!("hash mismatch: got {found}, expected {self}")));
        }
        Ok(())
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name(), hex::encode(&self.digest))
    }
}
