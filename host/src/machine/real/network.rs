//! HTTP and TCP.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::net::SocketAddr;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::Client;
use url::Url;

use super::tls;
use crate::error::{Error, Result};
use crate::grants::address::Reach;
use crate::machine::{Exchange, Network, Proxy, Reply, Route};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CLIENTS: usize = 64;

#[derive(Default)]
pub struct RealNetwork {
    /// By route, and by whether it needs TLS: loading the machine's roots is slow.
    clients: Mutex<HashMap<(Route, bool), Client>>,
    proxies: OnceLock<Matcher>,
}

impl RealNetwork {
    fn client(&self, route: &Route, url: &Url) -> Result<Client> {
        let secure =
            url.scheme() == "https" || route.proxy.as_ref().is_some_and(|proxy| proxy.url.starts_with("https"));
        let key = (route.clone(), secure);
        let mut clients = self.clients.lock().unwrap();
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        let client = build_client(route, secure)?;
        clients.insert(key, client.clone());
        Ok(client)
    }
}

fn build_client(route: &Route, secure: bool) -> Result<Client> {
    let mut builder = Client::builder()
        .user_agent(concat!("bootwright/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .tls_backend_preconfigured(tls::config(&route.tls, secure, route.multiplex)?)
        // Without pings, every later request would queue on a shared connection whose peer is gone.
        .http2_keep_alive_interval(Duration::from_secs(10))
        .http2_keep_alive_timeout(Duration::from_secs(10))
        .no_proxy();
    builder = match &route.proxy {
        // Only the proxy's own name is resolved here, and it may well be private.
        Some(proxy) => {
            let through =
                reqwest::Proxy::all(&proxy.url).map_err(|_| Error::invalid("the proxy is not an HTTP URL"))?;
            let through = proxy.authorization.iter().cloned().fold(through, reqwest::Proxy::custom_http_auth);
            builder.proxy(through).dns_resolver(Resolver(Reach::Private))
        }
        None => builder.dns_resolver(Resolver(route.reach)),
    };
    builder.build().map_err(explain)
}

/// Judges what a name resolves to, and hands the connection exactly those addresses.
struct Resolver(Reach);

impl reqwest::dns::Resolve for Resolver {
    fn resolve(&self, name: reqwest::dns::Name) -> reqwest::dns::Resolving {
        let reach = self.0;
        Box::pin(
            async move { Ok(Box::new(resolve(name.as_str(), 0, reach).await?.into_iter()) as reqwest::dns::Addrs) },
        )
    }
}

async fn resolve(host: &str, port: u16, reach: Reach) -> Result<Vec<SocketAddr>> {
    let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
    let found = found.map_err(|cause| Error::transient(format!("cannot resolve {host}: {cause}")))?;
    admitted(host, found.collect(), reach)
}

fn admitted(host: &str, mut addresses: Vec<SocketAddr>, reach: Reach) -> Result<Vec<SocketAddr>> {
    let mut refusal = None;
    addresses.retain(|address| {
        let verdict = reach.admit(Reach::of(address.ip()));
        verdict.map_err(|reason| refusal = Some(format!("denied: {host} is {}, {reason}", address.ip()))).is_ok()
    });
    match refusal {
        Some(refusal) if addresses.is_empty() => Err(Error::denied(refusal)),
        _ => Ok(addresses),
    }
}

/// The deepest cause is the telling one.
fn explain(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let mut cause: &(dyn StdError + 'static) = &error;
    loop {
        if let Some(ours) = cause.downcast_ref::<Error>() {
            return ours.clone();
        }
        if let Some(refusal) = cause.downcast_ref::<rustls::Error>() {
            return tls::explain(refusal);
        }
        // An I/O error's `source` skips the error that it wraps.
        let wrapped = cause.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref());
        match wrapped.map(|inner| inner as &(dyn StdError + 'static)).or_else(|| cause.source()) {
            Some(deeper) => cause = deeper,
            None if error.is_builder() => return Error::invalid(cause),
            None if error.is_connect() => return Error::transient(format!("cannot connect: {cause}")),
            None => return Error::transient(cause),
        }
    }
}

#[async_trait]
impl Network for RealNetwork {
    fn proxy_for(&self, url: &Url) -> Option<Proxy> {
        let origin = url.origin().ascii_serialization().parse().ok()?;
        let found = self.proxies.get_or_init(Matcher::from_env).intercept(&origin)?;
        Some(Proxy { url: found.uri().to_string(), authorization: found.basic_auth().cloned() })
    }

    async fn exchange(&self, route: &Route, exchange: Exchange) -> Result<Reply> {
        let Exchange { method, url, headers, body } = exchange;
        let mut request = self.client(route, &url)?.request(method.clone(), url).headers(headers);
        if !body.is_empty() {
            request = request.body(body);
        } else if !method.is_safe() {
            // Some servers answer 411 without it.
            request = request.header(http::header::CONTENT_LENGTH, 0);
        }
        let mut response = request.send().await.map_err(explain)?;
        Ok(Reply {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            peer: response.remote_addr().filter(|_| route.proxy.is_none()).map(|address| address.ip()),
            body: futures_util::stream::try_unfold(response, async |mut response| {
                Ok(response.chunk().await.map_err(explain)?.map(|chunk| (chunk, response)))
            })
            .boxed(),
        })
    }

    async fn connect(&self, host: &str, port: u16, reach: Reach) -> Result<()> {
        let addresses = resolve(host, port, reach).await?;
        match tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::TcpStream::connect(&*addresses)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(cause)) => Err(Error::transient(format!("cannot connect to {host}:{port}: {cause}"))),
            Err(_) => Err(Error::transient(format!("{host}:{port} does not answer"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_judged_by_what_it_resolves_to() {
        let [metadata, private] = ["169.254.169.254:80", "10.0.0.1:80"].map(|text| text.parse().unwrap());
        let refusal = admitted("dl.example", vec![metadata], Reach::Private).unwrap_err();
        assert!(refusal.message.contains("dl.example is 169.254.169.254, a metadata address"));
        assert_eq!(admitted("dl.example", vec![metadata, private], Reach::Private).unwrap(), [private]);
        assert!(admitted("dl.example", vec![private], Reach::Public).unwrap_err().message.contains("private"));
    }
}
