//! The options of `download-with-options`.

use crate::error::{Error, Result};

/// The privileged metadata that an extracted archive keeps.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Preserve {
    pub owners: bool,
    /// Setgid bits too.
    pub setuid: bool,
    pub capabilities: bool,
}

impl Preserve {
    pub fn parse_options(options: &[(String, String)]) -> Result<Self> {
        let mut preserve = Self::default();
        for (key, value) in options {
            match (key.as_str(), value.as_str()) {
                ("preserve", "owners") => preserve.owners = true,
                ("preserve", "setuid") => preserve.setuid = true,
                ("preserve", "capabilities") => preserve.capabilities = true,
                _ => {
                    let version = env!("CARGO_PKG_VERSION");
                    return Err(Error::invalid(format!(
                        "bootwright {version} does not support the download option `{key:.64}: {value:.64}`"
                    )));
                }
            }
        }
        Ok(preserve)
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}
