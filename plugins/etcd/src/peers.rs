//! The other members, as the config names them.

use bootwright_cluster::Endpoint;
use bootwright_sdk::prelude::*;

use crate::Config;
use crate::member::{check_name, check_protection};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Listed {
    /// That member's `name`.
    pub name: String,
    /// Where other members reach it.
    pub peer_url: Endpoint,
    /// Where clients reach it. Without it, the port before `peer-url`'s.
    client_url: Option<Endpoint>,
}

impl Listed {
    pub fn client_url(&self) -> Endpoint {
        let before = || Endpoint { port: self.peer_url.port - 1, ..self.peer_url.clone() };
        self.client_url.clone().unwrap_or_else(before)
    }
}

pub struct Peers<'a> {
    pub own: Option<&'a Listed>,
    pub others: Vec<&'a Listed>,
    /// The client URLs at which to look for the cluster.
    pub contacts: Vec<Endpoint>,
    /// The one member that may found the cluster, if any may.
    pub founder: Option<&'a str>,
}

impl<'a> Peers<'a> {
    pub fn new(config: &'a Config, name: &str) -> Result<Self> {
        check_list(&config.cluster)?;
        let (own, others): (Vec<_>, Vec<_>) = config.cluster.iter().partition(|listed| listed.name == name);
        let own = own.first().copied();
        match own {
            Some(own) => check_own(config, own)?,
            None if others.is_empty() => {}
            None => {
                let names: Vec<_> = others.iter().map(|listed| &*listed.name).collect();
                let names = names.join(", ");
                return Err(Error::invalid(format!("name: `{name}` is not in `cluster`, which lists {names}")));
            }
        }
        let listed = config.cluster.iter().flat_map(|listed| [listed.peer_url.clone(), listed.client_url()]);
        listed.into_iter().try_for_each(|url| check_reachable(config, "cluster", &url))?;
        config.join.iter().try_for_each(|url| check_reachable(config, "join", url))?;

        let mut contacts: Vec<_> = others.iter().map(|listed| listed.client_url()).collect();
        let own_url = own.map(Listed::client_url).or(config.client_url.clone());
        for url in &config.join {
            if !contacts.contains(url) && Some(url) != own_url.as_ref() {
                contacts.push(url.clone());
            }
        }
        if contacts.is_empty() && !config.join.is_empty() {
            return Err(Error::invalid("join: it names only this member. Give the client URL of another"));
        }
        let may_found = config.join.is_empty() && config.cluster_id.is_none();
        let founder = config.cluster.first().filter(|_| may_found).map(|listed| &*listed.name);
        Ok(Self { own, others, contacts, founder })
    }

    pub fn exist(&self) -> bool {
        !self.contacts.is_empty()
    }
}

fn check_list(cluster: &[Listed]) -> Result<()> {
    let mut urls = Vec::new();
    for (index, listed) in cluster.iter().enumerate() {
        check_name(&listed.name).context("cluster")?;
        if cluster[..index].iter().any(|earlier| earlier.name == listed.name) {
            return Err(Error::invalid(format!("cluster: `{}` is listed twice", listed.name)));
        }
        for url in [listed.peer_url.clone(), listed.client_url()] {
            if urls.contains(&url) {
                return Err(Error::invalid(format!("cluster: {url} is listed twice. Give each member its own URLs")));
            }
            urls.push(url);
        }
    }
    Ok(())
}

fn check_own(config: &Config, own: &Listed) -> Result<()> {
    let urls =
        [("peer-url", &config.peer_url, own.peer_url.clone()), ("client-url", &config.client_url, own.client_url())];
    for (key, given, listed) in urls {
        if let Some(given) = given.as_ref().filter(|given| **given != listed) {
            return Err(Error::invalid(format!(
                "{key}: it is {given}, but the other members take {listed} from `cluster`. Give it only there"
            )));
        }
    }
    Ok(())
}

fn check_reachable(config: &Config, key: &str, url: &Endpoint) -> Result<()> {
    if url.dialled() != *url {
        return Err(Error::invalid(format!("{key}: {url} is no machine's address")));
    }
    check_protection(config, key, url)
}
