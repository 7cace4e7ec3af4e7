//! The URL of a server.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint {
    pub tls: bool,
    /// In lower case, and without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    pub fn loopback(tls: bool, port: u16) -> Self {
        Self { tls, host: Ipv4Addr::LOCALHOST.to_string(), port }
    }

    pub fn ip(&self) -> Option<IpAddr> {
        if self.host == "localhost" { Some(Ipv4Addr::LOCALHOST.into()) } else { self.host.parse().ok() }
    }

    pub fn is_loopback(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// Where this machine reaches a server that listens here.
    pub fn dialled(&self) -> Self {
        let host = match self.ip() {
            Some(IpAddr::V4(Ipv4Addr::UNSPECIFIED) | IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => "127.0.0.1",
            _ => &self.host,
        };
        Self { host: host.into(), ..*self }
    }

    pub fn is_among(&self, urls: &[String]) -> bool {
        urls.iter().any(|url| url.parse().as_ref() == Ok(self))
    }

    pub fn at(&self, path: &str) -> String {
        format!("{self}{path}")
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (scheme, rest) = text.trim().split_once("://")?;
            let tls = ["http", "https"].iter().position(|known| scheme.eq_ignore_ascii_case(known))? == 1;
            let (host, port) = rest.trim_end_matches('/').rsplit_once(':')?;
            let host = match host.strip_prefix('[') {
                Some(address) => address.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.to_string(),
                None if host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) => host.to_lowercase(),
                None => return None,
            };
            let port = port.parse().ok().filter(|port| *port != 0 && !host.is_empty())?;
            Some(Self { tls, host, port })
        };
        parse().ok_or_else(|| format!("`{text}` is not https://HOST:PORT or http://HOST:PORT"))
    }
}

impl TryFrom<String> for Endpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        let scheme = if self.tls { "https" } else { "http" };
        if host.contains(':') { write!(f, "{scheme}://[{host}]:{port}") } else { write!(f, "{scheme}://{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn only_loopback_addresses_count_as_loopback() {
        let loopback = |url: &str| url.parse::<Endpoint>().unwrap().is_loopback();
        assert!(["http://127.0.0.2:1", "http://LOCALHOST:1/", "https://[0::1]:1"].into_iter().all(loopback));
        assert!(!["http://0.0.0.0:1", "http://[::]:1", "http://127.0.0.1.example:1"].into_iter().any(loopback));
    }

    #[test]
    fn nothing_but_one_origin_parses() {
        for url in ["127.0.0.1:1", "http://:1", "http://a", "http://a:0", "http://a:1/b", "http://a:1,http://b:2"] {
            assert!(url.parse::<Endpoint>().is_err(), "{url}");
        }
    }
}
