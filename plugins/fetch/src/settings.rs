//! The config fields that say how to reach the mirrors.

use std::collections::BTreeMap;

use bootwright_sdk::http::{Proxy, Transport};
use bootwright_sdk::prelude::*;

// For `#[serde(flatten)]`. A doc comment here would replace the plugin's own description.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Settings {
    /// Sent to each `http` and `https` mirror, and not on to another host that one redirects to.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// A PEM file of the certificates to trust in place of the machine's.
    pub ca: Option<Path>,
    /// A proxy's URL, or `none`. Without it, `http_proxy`, `https_proxy` and `no_proxy` apply.
    pub proxy: Option<String>,
    /// With `proxy`: the hosts, domains and address ranges to reach directly, separated by commas.
    pub no_proxy: Option<String>,
    /// The region to ask first for an `s3://` URL; the machine's own without it. S3 corrects a wrong one.
    pub s3_region: Option<String>,
    /// The URL of the service for `s3://`, `gs://` and `azureblob://` URLs, in place of the cloud's public one.
    pub store_endpoint: Option<String>,
    /// The URL of the metadata service that gives the machine's identity, in place of the cloud's.
    pub metadata_endpoint: Option<String>,
}

impl Settings {
    /// As in curl, a proxy with no scheme is an HTTP one.
    pub fn proxy(&self) -> Proxy {
        match self.proxy.as_deref().map(str::trim) {
            None | Some("") => Proxy::Environment,
            Some("none") => Proxy::Direct,
            Some(url) if url.contains("://") => Proxy::Url(url.into()),
            Some(address) => Proxy::Url(format!("http://{address}")),
        }
    }

    pub(crate) fn grant(&self, grants: Grants) -> Grants {
        let grants = self.ca.iter().fold(grants, Grants::read);
        let Proxy::Url(url) = self.proxy() else { return grants };
        let url = http::bare_url(&url);
        let authority = url.split('/').nth(2).unwrap_or_default();
        match authority.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']')) {
            true => grants.tcp(authority),
            false => grants.tcp(&format!("{authority}:{}", if url.starts_with("https") { 443 } else { 80 })),
        }
    }

    pub(crate) fn transport(&self) -> Result<Transport> {
        Ok(Transport {
            ca: self.ca.as_deref().map(fs::read_text).transpose()?,
            proxy: match (self.proxy(), &self.no_proxy) {
                (Proxy::Url(url), Some(hosts)) => Proxy::UrlExcept((url, hosts.clone())),
                (proxy, _) => proxy,
            },
            ..Transport::default()
        })
    }
}
