//! A config with its defaults filled in and its rules checked.

use bootwright_cluster::{Endpoint, Flags};
use bootwright_sdk::Size;
use bootwright_sdk::prelude::*;

use crate::peers::Peers;
use crate::{Config, packaged};

/// The starts of flags that the checks on data and listeners depend on, and the key that sets each.
const RESERVED: [(&str, &str); 17] = [
    ("name", "use `name`"),
    ("data-dir", "use `data-dir`"),
    ("wal-dir", "use `data-dir`"),
    ("advertise-client-urls", "use `client-url`"),
    ("listen-client", "use `listen-url`"),
    ("listen-peer-urls", "use `peer-url`"),
    ("initial-advertise-peer-urls", "use `peer-url`"),
    ("cert-file", "use `pki`"),
    ("key-file", "use `pki`"),
    ("trusted-ca-file", "use `pki`"),
    ("client-cert-auth", "use `pki`"),
    ("peer-cert-file", "use `pki`"),
    ("peer-key-file", "use `pki`"),
    ("peer-trusted-ca-file", "use `pki`"),
    ("peer-client-cert-auth", "use `pki`"),
    ("config-file", "it would void every other flag"),
    ("discovery", "use `cluster` or `join`"),
];

pub struct Member<'a> {
    pub config: &'a Config,
    pub name: String,
    pub data_dir: Path,
    pub client_url: Endpoint,
    pub listen_url: Endpoint,
    pub peer_url: Endpoint,
    pub peers: Peers<'a>,
    /// The user's own.
    pub flags: Flags,
    /// A distribution's own etcd has the default service name and ports.
    is_beside_package: bool,
}

pub fn check_name(name: &str) -> Result<()> {
    if name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return Ok(());
    }
    Err(Error::invalid(format!("name: `{name}` may hold only letters, digits, `-`, `.` and `_`")))
}

/// With `pki` every URL is https, and without it every URL is on loopback.
pub fn check_protection(config: &Config, key: &str, url: &Endpoint) -> Result<()> {
    let cause = match (config.pki.is_some(), url.tls) {
        (true, false) => "must be https://, since `pki` is given",
        (false, true) => "needs `pki`",
        (false, false) if !url.is_loopback() => {
            "is beyond loopback, where anyone could read and change all data. \
             Give `pki`, which turns on TLS and client certificates"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("{key}: {url} {cause}")))
}

impl<'a> Member<'a> {
    pub fn new(config: &'a Config, is_beside_package: bool) -> Result<Self> {
        let name = config.name.clone().unwrap_or_else(|| step::current().name);
        check_name(&name)?;
        let peers = Peers::new(config, &name)?;
        let tls = config.pki.is_some();
        let default_port = if is_beside_package { packaged::FALLBACK_PORT } else { 2379 };
        let port = config.listen_url.as_ref().map_or(default_port, |url| url.port);
        let listened = config.listen_url.as_ref().map(Endpoint::dialled);
        let given = peers.own.map(|own| own.client_url()).or(config.client_url.clone());
        let client_url = given.or(listened).unwrap_or(Endpoint::loopback(tls, port));
        let listen_url = config.listen_url.clone().unwrap_or_else(|| listener(&client_url));
        let peer_url = peers.own.map(|own| own.peer_url.clone()).or(config.peer_url.clone());
        let member = Self {
            data_dir: config.data_dir.clone().unwrap_or_else(|| Path::new("/var/lib/etcd").join(&name)),
            peer_url: peer_url.unwrap_or(Endpoint::loopback(tls, listen_url.port.wrapping_add(1))),
            flags: Flags::from_map(&config.flags).context("flags")?,
            config,
            name,
            client_url,
            listen_url,
            peers,
            is_beside_package,
        };
        if let Some(Size(bytes @ ..1_000_000)) = config.quota {
            return Err(Error::invalid(format!(
                "quota: {bytes} bytes would be full at once. Give a unit, as in `4GiB`"
            )));
        }
        member.check_listeners()?;
        if member.peer_url.is_loopback() && member.peers.contacts.iter().any(|url| !url.is_loopback()) {
            return Err(Error::invalid(format!(
                "peer-url: other machines cannot reach {}. Give this machine's address",
                member.peer_url
            )));
        }
        member.check_flags()?;
        member.check_election()?;
        Ok(member)
    }

    pub fn service(&self) -> String {
        if self.is_beside_package {
            packaged::FALLBACK_SERVICE.into()
        } else if self.name.starts_with("etcd") {
            self.name.clone()
        } else {
            format!("etcd-{}", self.name)
        }
    }

    pub fn pinned_cluster(&self) -> Option<String> {
        self.config.cluster_id.as_deref().map(normalize_cluster_id)
    }

    /// Whether the plan permits a new, empty cluster instead of `cluster`.
    pub fn may_replace(&self, cluster: &str) -> bool {
        self.config.replace_cluster.as_deref().map(normalize_cluster_id).is_some_and(|id| id == "any" || id == cluster)
    }

    fn check_listeners(&self) -> Result<()> {
        let urls = [("listen-url", &self.listen_url), ("client-url", &self.client_url), ("peer-url", &self.peer_url)];
        // The default listener follows from `client-url`, which is then the key to name.
        for (key, url) in urls.into_iter().skip(usize::from(self.config.listen_url.is_none())) {
            check_protection(self.config, key, url)?;
            if key == "listen-url" && url.ip().is_none() {
                return Err(Error::invalid(format!("{key}: {url} must have an IP address")));
            }
        }
        Ok(())
    }

    fn check_flags(&self) -> Result<()> {
        for name in self.flags.names() {
            let is_safe = |url: &str| {
                url.parse::<Endpoint>().is_ok_and(|url| url.is_loopback() || url.tls && self.listen_url.tls)
            };
            let cause = match name {
                "initial-cluster" | "initial-cluster-state" => Some("use `cluster` or `join`"),
                "listen-metrics-urls" if self.flags.get(name).is_some_and(|urls| !urls.split(',').all(is_safe)) => {
                    Some("beyond loopback it needs https:// and `pki`")
                }
                _ => RESERVED.iter().find(|(start, _)| name.starts_with(start)).map(|(_, remedy)| *remedy),
            };
            if let Some(cause) = cause {
                return Err(Error::invalid(format!("flags: --{name} is refused: {cause}")));
            }
        }
        Ok(())
    }

    /// etcd would find this out only once the running member has been stopped.
    fn check_election(&self) -> Result<()> {
        let milliseconds =
            |name, default| self.flags.get(name).map_or(Some(default), |value| value.parse::<u64>().ok());
        match (milliseconds("heartbeat-interval", 100), milliseconds("election-timeout", 1000)) {
            (Some(beat @ 1..), Some(timeout @ ..=50_000)) if timeout / 5 >= beat => Ok(()),
            _ => Err(Error::invalid(
                "flags: election-timeout (1000 by default) must be at least 5 times heartbeat-interval (100) \
                 and at most 50000. Both are milliseconds, with no unit",
            )),
        }
    }
}

fn normalize_cluster_id(id: &str) -> String {
    id.trim().trim_start_matches('0').to_lowercase()
}

/// etcd binds addresses only, so a URL with a name listens on all of them.
pub fn listener(url: &Endpoint) -> Endpoint {
    if url.ip().is_some() { url.clone() } else { Endpoint { host: "0.0.0.0".into(), ..*url } }
}
