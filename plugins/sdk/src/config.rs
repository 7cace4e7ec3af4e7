//! Types for config fields. Their schemas let the host point at a wrong value in the plan.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, step};

macro_rules! text_schema {
    ($type:ty, $format:literal) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                $format.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "format": $format})
            }
        }
    };
}

text_schema!(Path, "path");
text_schema!(Mode, "mode");
text_schema!(Duration, "duration");
text_schema!(Size, "size");

/// An absolute path with no `.` or `..`. In a config, a relative one starts at the plan's directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Path(String);

impl Path {
    pub fn new(path: &str) -> Self {
        let base = if path.starts_with('/') { String::new() } else { step::current().directory };
        Self(base).join(path)
    }

    /// An absolute `other` replaces this path.
    pub fn join(&self, other: &str) -> Self {
        let base = if other.starts_with('/') { "" } else { &self.0 };
        let mut names = Vec::new();
        for name in base.split('/').chain(other.split('/')) {
            match name {
                "" | "." => {}
                ".." => drop(names.pop()),
                name => names.push(name),
            }
        }
        Self(format!("/{}", names.join("/")))
    }

    pub fn parent(&self) -> Self {
        self.join("..")
    }
}

impl Deref for Path {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Path {
    fn as_ref(&self) -> &str {
        self
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl<'de> Deserialize<'de> for Path {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.as_str() {
            "" => Err(D::Error::custom("a path is empty")),
            path => Ok(Self::new(path)),
        }
    }
}

/// Permission bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub u32);

impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u32::from_str_radix(&String::deserialize(deserializer)?, 8).map(Self).map_err(D::Error::custom)
    }
}

/// A length of time, written as `500ms`, `30s` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duration(pub std::time::Duration);

impl Duration {
    pub const fn seconds(seconds: u64) -> Self {
        Self(std::time::Duration::from_secs(seconds))
    }

    pub const fn millis(milliseconds: u64) -> Self {
        Self(std::time::Duration::from_millis(milliseconds))
    }

    pub fn as_millis(self) -> u64 {
        self.0.as_millis().try_into().unwrap_or(u64::MAX)
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        humantime::parse_duration(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

/// A number of bytes, written as `4096`, `500MB` or `40GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = Error;

    fn from_str(size: &str) -> Result<Self, Error> {
        const UNITS: [(&str, u64); 10] = [
            ("", 1),
            ("B", 1),
            ("KB", 1_000),
            ("MB", 1_000_000),
            ("GB", 1_000_000_000),
            ("TB", 1_000_000_000_000),
            ("KiB", 1 << 10),
            ("MiB", 1 << 20),
            ("GiB", 1 << 30),
            ("TiB", 1 << 40),
        ];

        let number = size.trim_end_matches(char::is_alphabetic);
        let unit = UNITS.iter().find(|(unit, _)| unit.eq_ignore_ascii_case(&size[number.len()..]));
        let bytes =
            number.trim().parse::<u64>().ok().zip(unit).and_then(|(number, (_, unit))| number.checked_mul(*unit));
        bytes.map(Self).ok_or_else(|| Error::invalid(format!("{size:?} is no size. Write it as `500MB` or `40GiB`")))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(|error: Error| D::Error::custom(error.message))
    }
}

#[cfg(test)]
mod tests {
    use super::Path;

    #[test]
    fn joining_normalises() {
        let base = Path::new("/etc//kubernetes/");
        assert_eq!(&*base.join("./pki/../admin.conf"), "/etc/kubernetes/admin.conf");
        assert_eq!(&*base.join("/srv"), "/srv");
        assert_eq!(&*base.join("../../.."), "/");
    }
}
