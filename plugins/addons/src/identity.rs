//! What tells one object from another, and where it is in the API.

use std::cmp::Ordering;
use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

/// Two ids that differ only in the version are the same object.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Id {
    pub api_version: String,
    pub kind: String,
    /// Empty for a kind that has no namespaces.
    pub namespace: String,
    pub name: String,
}

/// `("apps", "v1")`, or `("", "v1")` for the core group.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

impl Id {
    pub fn group_kind(&self) -> (&str, &str) {
        (split_api_version(&self.api_version).0, &self.kind)
    }

    pub fn is_namespace(&self) -> bool {
        self.group_kind() == ("", "Namespace")
    }

    pub fn is_definition(&self) -> bool {
        self.group_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Deleting it destroys data that no manifest can bring back.
    pub fn holds_data(&self) -> bool {
        let is_storage = matches!(self.group_kind(), ("", "PersistentVolume" | "PersistentVolumeClaim"));
        is_storage || self.is_namespace() || self.is_definition()
    }

    /// It stands in the way of other requests: a webhook, an admission policy or an API service.
    pub fn intercepts(&self) -> bool {
        matches!(self.group_kind().0, "admissionregistration.k8s.io" | "apiregistration.k8s.io")
    }

    fn key(&self) -> ((&str, &str), &str, &str) {
        (self.group_kind(), &self.namespace, &self.name)
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Id {}

impl PartialOrd for Id {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Id {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// How the API serves a kind.
#[derive(Clone, Debug)]
pub struct Resource {
    pub group: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    pub versions: Vec<String>,
}

impl Resource {
    /// From the `spec` of a CustomResourceDefinition. The server judges one that lacks a part.
    pub fn defined_by(spec: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().map(String::from);
        let served = spec["versions"].as_array()?.iter().filter(|version| version["served"] == true);
        Some(Self {
            group: text(&spec["group"])?,
            kind: text(&spec["names"]["kind"])?,
            plural: text(&spec["names"]["plural"]).filter(|plural| is_segment(plural))?,
            namespaced: spec["scope"] == "Namespaced",
            versions: served.filter_map(|version| text(&version["name"])).collect(),
        })
    }

    pub fn serves(&self, id: &Id) -> bool {
        self.versions.iter().any(|version| version == split_api_version(&id.api_version).1)
    }

    /// The collection that holds `id`, in this version.
    pub fn collection(&self, version: &str, id: &Id) -> String {
        let base = version_path(&self.group, version);
        match id.namespace.as_str() {
            "" => format!("{base}/{}", escape(&self.plural)),
            namespace => format!("{base}/namespaces/{}/{}", escape(namespace), escape(&self.plural)),
        }
    }
}

pub fn version_path(group: &str, version: &str) -> String {
    if group.is_empty() {
        format!("/api/{}", escape(version))
    } else {
        format!("/apis/{}/{}", escape(group), escape(version))
    }
}

pub fn member_path(collection: &str, id: &Id) -> String {
    format!("{collection}/{}", escape(&id.name))
}

/// Whether it can stand between two slashes of a URL's path, once escaped, as the API server sees it.
pub fn is_segment(text: &str) -> bool {
    !matches!(text, "." | "..") && !text.contains(['/', '%'])
}

pub fn escape(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, SEGMENT)
}
