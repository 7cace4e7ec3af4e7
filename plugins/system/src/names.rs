//! Names that are safe as a path and as a line of a configuration file.

use std::fmt;
use std::hash::{Hash, Hasher};

use bootwright_sdk::prelude::*;

const MAX_HOSTNAME: usize = 64;
/// The kernel copies each from `net.ipv6.conf.all` to every interface.
const PROPAGATED_IPV6_SETTINGS: [&str; 5] =
    ["forwarding", "disable_ipv6", "disable_policy", "addr_gen_mode", "ignore_routes_with_linkdown"];

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Hostname(pub String);

impl TryFrom<String> for Hostname {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let full = written.trim().trim_end_matches('.');
        let name = if full.len() > MAX_HOSTNAME { full.split('.').next().unwrap_or_default() } else { full };
        let is_label = |label: &str| {
            label.starts_with(|c: char| c.is_ascii_alphanumeric())
                && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
        };
        if name.len() > MAX_HOSTNAME || !full.split('.').all(is_label) {
            return Err(format!("{written:?} is no host name: use up to 64 letters, digits, `-` and `.`"));
        }
        Ok(Self(name.into()))
    }
}

/// As sysctl.d has it: if the first separator is a dot, a slash stands for a dot in a name (`eth0/100`).
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Sysctl(String);

impl Sysctl {
    pub fn path(&self) -> String {
        let dotted = !self.has_path_syntax();
        let swapped = |c| match c {
            '.' if dotted => '/',
            '/' if dotted => '.',
            c => c,
        };
        "/proc/sys/".chars().chain(self.0.chars().map(swapped)).collect()
    }

    pub fn has_path_syntax(&self) -> bool {
        self.0.chars().find(|c| matches!(c, '.' | '/')) == Some('/')
    }

    /// Whether the kernel overwrites it when a setting for all interfaces changes.
    pub fn is_resettable(&self) -> bool {
        match self.path().trim_prefix("/proc/sys/net/").split('/').collect::<Vec<_>>()[..] {
            ["ipv4", "conf", "all", setting] => setting == "accept_redirects",
            ["ipv4", "conf", _, setting] => setting == "forwarding",
            ["ipv6", "conf", interface, setting] => interface != "all" && PROPAGATED_IPV6_SETTINGS.contains(&setting),
            _ => false,
        }
    }

    /// Whether it is such a setting for all interfaces.
    pub fn can_reset_others(&self) -> bool {
        match self.path().trim_prefix("/proc/sys/net/").split('/').collect::<Vec<_>>()[..] {
            ["ipv4", "ip_forward"] | ["ipv4", "conf", "all", "forwarding"] => true,
            ["ipv6", "conf", "all", setting] => PROPAGATED_IPV6_SETTINGS.contains(&setting),
            _ => false,
        }
    }
}

/// Both spellings of a name are the same setting.
impl PartialEq for Sysctl {
    fn eq(&self, other: &Self) -> bool {
        self.path() == other.path()
    }
}

impl Eq for Sysctl {}

impl Hash for Sysctl {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.path().hash(state);
    }
}

impl TryFrom<String> for Sysctl {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_part =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "_-@:".contains(c));
        if !name.contains(['.', '/']) || name.starts_with('-') || !name.split(['.', '/']).all(is_part) {
            return Err(format!("{name:?} is no sysctl: write it as net.ipv4.ip_forward"));
        }
        Ok(Self(name))
    }
}

impl fmt::Display for Sysctl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
