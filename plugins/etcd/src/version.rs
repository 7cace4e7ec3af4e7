//! etcd's versions.

use std::fmt;

use crate::health::find_metric;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// Takes `3.5.21` and `3.6.0-rc.1`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim().split(['.', '-', '+']).map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next()??))
    }

    /// Reads the output of `etcd --version`.
    pub fn reported(output: &str) -> Option<Self> {
        output.lines().find_map(|line| Self::parse(line.strip_prefix("etcd Version:")?))
    }

    /// Reads the body of `/metrics`.
    pub fn parse_metrics(metrics: &str) -> Option<Self> {
        Self::parse(find_metric(metrics, "etcd_server_version{server_version=\"")?)
    }

    /// The part that decides the format of the data.
    pub fn series(self) -> (u32, u32) {
        (self.0, self.1)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}
