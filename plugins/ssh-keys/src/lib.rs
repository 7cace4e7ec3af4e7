//! SSH public keys, as sshd reads them from `authorized_keys` and as clouds serve them.
//!
//! `ssh-key` decodes the key data. Lines are split here, because its `authorized_keys` parser rejects a space in a
//! quoted option, such as `command="rsync --server"`.

mod expiry;
mod metadata;
mod options;

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
pub use metadata::{normalize_keys, split_user, summarize_line};
use ssh_key::{Algorithm, PublicKey};

const SEPARATORS: [char; 2] = [' ', '\t'];
/// The base64 length of the type field of an Ed25519 key. A real key has at least 68 characters.
const MAX_PLACEHOLDER_LENGTH: usize = 20;

/// The fields of an `authorized_keys` line: `[OPTIONS] TYPE DATA [COMMENT]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AuthorizedKey<'a> {
    /// Empty if the line has none.
    pub options: &'a str,
    pub key_type: &'a str,
    /// The key material, which identifies the key: sshd accepts only canonical base64.
    pub data: &'a str,
    pub comment: &'a str,
}

/// Why sshd would ignore a line.
#[derive(Debug, PartialEq)]
pub enum KeyError {
    Syntax,
    ControlCharacter,
    InvalidOption(String),
    InvalidData,
    TypeMismatch,
    InvalidExpiry,
}

impl fmt::Display for KeyError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Syntax => "expected `[OPTIONS] TYPE KEY [COMMENT]`, with a TYPE such as ssh-ed25519",
            Self::ControlCharacter => "a key must be one line, without control characters",
            Self::InvalidOption(name) => {
                return write!(formatter, "unknown or malformed option `{name}`; see AUTHORIZED_KEYS in sshd(8)");
            }
            Self::InvalidData => "the key data is truncated or corrupt",
            Self::TypeMismatch => "the key type does not match the key data",
            Self::InvalidExpiry => "the google-ssh comment is not JSON with an RFC 3339 `expireOn`",
        })
    }
}

impl<'a> AuthorizedKey<'a> {
    /// Splits a line without validating its fields. `None` for a blank line, a comment or a line without a key type.
    pub fn split(line: &'a str) -> Option<Self> {
        let line = line.trim_ascii();
        if line.starts_with('#') {
            return None;
        }
        let (options, key) = match split_field(line) {
            (first_field, _) if is_key_type(first_field) => ("", line),
            _ => options::split_unquoted(line, &SEPARATORS),
        };
        let (key_type, remainder) = split_field(key);
        let (data, comment) = split_field(remainder);
        (is_key_type(key_type) && !data.is_empty()).then_some(Self { options, key_type, data, comment })
    }

    /// Splits and validates a line. A placeholder passes; see [`Self::is_placeholder`].
    pub fn parse(line: &'a str) -> Result<Self, KeyError> {
        if line.trim_ascii().contains(|character: char| character.is_ascii_control() && character != '\t') {
            return Err(KeyError::ControlCharacter);
        }
        let key = Self::split(line).ok_or(KeyError::Syntax)?;
        options::validate_options(key.options)?;
        if !key.is_placeholder() {
            key.validate_data()?;
        }
        key.parse_expiry()?;
        Ok(key)
    }

    /// Whether the data is a short word, as in `ssh-ed25519 KEY`. Test cases use such keys, and sshd ignores them.
    pub fn is_placeholder(&self) -> bool {
        self.data.len() <= MAX_PLACEHOLDER_LENGTH && self.data.bytes().all(|byte| byte.is_ascii_alphanumeric())
    }

    pub fn has_option(&self, name: &str) -> bool {
        options::parse_options(self.options).any(|(option_name, _)| option_name.eq_ignore_ascii_case(name))
    }

    fn validate_data(&self) -> Result<(), KeyError> {
        let blob = BASE64_STANDARD.decode(self.data).map_err(|_| KeyError::InvalidData)?;
        PublicKey::from_bytes(&blob).map_err(|_| KeyError::InvalidData)?;
        // sshd accepts the RSA signature algorithms as aliases of the key type.
        let expected_type = self.key_type.replace("rsa-sha2-256", "ssh-rsa").replace("rsa-sha2-512", "ssh-rsa");
        if read_key_type(&blob) != Some(expected_type.as_str()) {
            return Err(KeyError::TypeMismatch);
        }
        Ok(())
    }
}

fn split_field(text: &str) -> (&str, &str) {
    let text = text.trim_start_matches(SEPARATORS);
    let (field, remainder) = text.split_once(SEPARATORS).unwrap_or((text, ""));
    (field, remainder.trim_start_matches(SEPARATORS))
}

fn is_key_type(field: &str) -> bool {
    // `Algorithm` accepts any `NAME@DOMAIN`, which includes an option such as `principals="ops@example.com"`.
    !field.contains(['"', ':']) && Algorithm::new(field).is_ok()
}

/// The first field of an encoded key: a 32-bit length, then the name.
fn read_key_type(blob: &[u8]) -> Option<&str> {
    let (length, remainder) = blob.split_first_chunk()?;
    str::from_utf8(remainder.get(..u32::from_be_bytes(*length) as usize)?).ok()
}
