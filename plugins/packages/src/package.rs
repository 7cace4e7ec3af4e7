//! Names and versions that no package manager takes for an option, a file or a removal.

use std::ops::Deref;

use bootwright_sdk::prelude::*;

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._:".contains(c));
        // To apt, `NAME-` means "remove it".
        if !plain || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || name.ends_with('-') {
            return Err(format!("{name:?} is no name: use letters, digits and `+-._`, one name to an item"));
        }
        Ok(Self(name))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Package {
    pub name: Name,
    pub version: Option<String>,
}

impl TryFrom<String> for Package {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let Some((name, version)) = written.split_once('=') else {
            return Ok(Self { name: written.try_into()?, version: None });
        };
        let fixed = version.trim_suffix('*');
        let plain = fixed.chars().all(|c| c.is_ascii_alphanumeric() || "+-._:~^".contains(c));
        if fixed.is_empty() || !plain || version.ends_with('-') {
            return Err(format!("{written:?} has no valid version: write NAME=1.2.3-1 or NAME=1.2.*"));
        }
        Ok(Self { name: name.to_owned().try_into()?, version: Some(version.into()) })
    }
}

impl Package {
    pub fn accepts(&self, version: &str) -> bool {
        self.version.as_deref().is_none_or(|wanted| match wanted.strip_suffix('*') {
            Some(start) => version.starts_with(start),
            None => version == wanted,
        })
    }

    pub fn has_version_range(&self) -> bool {
        self.version.as_ref().is_some_and(|version| version.ends_with('*'))
    }

    pub fn spelled(&self, separator: char) -> String {
        self.version.iter().fold(self.name.0.clone(), |name, version| format!("{name}{separator}{version}"))
    }
}
