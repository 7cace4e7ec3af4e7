//! Where the API server is and who we are to it.

use std::net::IpAddr;

use bootwright_cluster::read_credential;
use bootwright_sdk::http::{Proxy, Transport};
use bootwright_sdk::prelude::*;

use crate::config::InCluster;
use crate::preview::DRY_RUN;

const POD_CREDENTIALS: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub enum Material {
    Inline(String),
    File(Path),
}

impl Material {
    fn load(&self) -> Result<String> {
        match self {
            Self::Inline(text) => Ok(text.clone()),
            Self::File(path) => read_credential(path),
        }
    }

    fn load_secret(&self) -> Result<String> {
        let secret = self.load()?.trim().to_owned();
        step::mark_secret(&secret);
        Ok(secret)
    }
}

#[derive(Default)]
pub struct Access {
    /// With no slash at the end.
    pub server: String,
    pub server_name: Option<String>,
    pub skip_verify: bool,
    pub proxy: Option<String>,
    pub ca: Option<Material>,
    pub certificate_and_key: Option<(Material, Material)>,
    pub token: Option<Material>,
}

impl Access {
    pub fn in_cluster(pod: &InCluster) -> Option<Self> {
        let host = pod.host.as_deref().filter(|host| !host.is_empty())?;
        let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
        let directory = pod.directory.clone().unwrap_or_else(|| Path::new(POD_CREDENTIALS));
        Some(Self {
            server: format!("https://{host}:{}", pod.port.unwrap_or(443)),
            ca: Some(Material::File(directory.join("ca.crt"))),
            token: Some(Material::File(directory.join("token"))),
            ..Self::default()
        })
    }

    pub fn grant(&self, mut grants: Grants) -> Grants {
        let identity = self.certificate_and_key.iter().flat_map(|(certificate, key)| [certificate, key]);
        for material in self.ca.iter().chain(&self.token).chain(identity) {
            if let Material::File(path) = material {
                grants = grants.read(path);
            }
        }
        if let Some(proxy) = &self.proxy {
            let (host, port) = host_and_port(proxy);
            grants = grants.tcp(&format!("{host}:{port}"));
        }
        // Never DELETE: the server ignores the query of one that has a body.
        grants.http("GET,POST,PUT,PATCH,DELETE", &self.server).http_safe("POST,PATCH", &self.server, Some(DRY_RUN))
    }

    pub fn token(&self) -> Result<Option<String>> {
        let token = self.token.as_ref().map(Material::load_secret).transpose()?;
        if token.as_ref().is_some_and(|token| token.contains(char::is_control)) {
            return Err(Error::failed("the token holds a line break or a control character: keep it on one line"));
        }
        Ok(token)
    }

    pub fn transport(&self) -> Result<Transport> {
        let host = host_and_port(&self.server).0;
        let is_loopback =
            host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        Ok(Transport {
            ca: self.ca.as_ref().map(Material::load).transpose()?,
            identity: match &self.certificate_and_key {
                Some((certificate, key)) => Some(format!("{}\n{}\n", certificate.load()?, key.load_secret()?)),
                None => None,
            },
            server_name: self.server_name.clone(),
            skip_verify: self.skip_verify,
            proxy: match &self.proxy {
                Some(url) => Proxy::Url(url.clone()),
                None if is_loopback => Proxy::Direct,
                None => Proxy::Environment,
            },
        })
    }
}

fn host_and_port(url: &str) -> (&str, &str) {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let authority = rest.split('/').next().and_then(|authority| authority.rsplit('@').next()).unwrap_or_default();
    match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, port),
        _ => (authority, if scheme == "https" { "443" } else { "80" }),
    }
}
