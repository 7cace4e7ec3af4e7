//! The things on a machine that a step can own.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::paths;

/// In the order of removal: a service stops before its mount is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Service,
    /// The enablement of a packaged unit.
    Unit,
    Mount,
    FstabLine,
    Fragment,
    /// Lines in a shared file, such as authorized keys.
    Lines,
}

impl Kind {
    /// Whether an orphan of this kind is kept until `--prune`.
    pub fn requires_prune(self) -> bool {
        !matches!(self, Self::Fragment | Self::Lines)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Resource {
    pub kind: Kind,
    /// A service name, or a path with no link in it.
    pub name: String,
}

impl Resource {
    pub fn new(kind: Kind, name: &str) -> Self {
        Self { kind, name: name.into() }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = match self.kind {
            Kind::Service => "service",
            Kind::Unit => "enabled unit",
            Kind::Mount => "mount",
            Kind::FstabLine => "fstab line for",
            Kind::Fragment => "fragment",
            Kind::Lines => "lines in",
        };
        write!(f, "{noun} {}", self.name)
    }
}

/// The evidence that a resource is still the one that the step created.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Claim {
    /// Of a fragment's content, or of each line. During a change it holds both the old and the new digests.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub digests: BTreeSet<String>,
    /// The device or the bound directory of a mount.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The filesystem of a mount. `None` for a bind mount.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// A unit that ran before the step enabled it is not stopped.
    pub was_running: bool,
    /// The resource's name appears in the step's config, so a step without it there is not its successor.
    pub is_named_in_config: bool,
}

/// Whether a file that a step creates at `path` is a configuration fragment rather than data.
pub fn is_fragment_path(path: &str) -> bool {
    let (directory, name) = paths::split(path);
    path.starts_with("/etc/") && (directory.ends_with(".d") || name.contains("bootwright"))
}

/// Whether the file has one of the names that built-in steps generate, so that an earlier release may have created it.
pub fn has_generated_name(path: &str) -> bool {
    ["bootwright-", "zz-bootwright-", "zzz-bootwright"].iter().any(|prefix| paths::split(path).1.starts_with(prefix))
}
