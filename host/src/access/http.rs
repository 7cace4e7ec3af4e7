//! The `http` import: requests, judged at every hop.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use hyper_util::client::proxy::matcher::Matcher;
use tokio::time::Instant;
use url::{Host, Url};

use super::{Access, Round};
use crate::backoff::read_retry_after;
use crate::error::{Error, Result};
use crate::grants::address::Reach;
use crate::grants::{Grants, UrlGrant, shown_url};
use crate::machine::{self, Exchange, Reply, Route, Tls};
use crate::wit::http::{Proxy, Request, Response, Transport};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;
const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_CONCURRENCY: usize = 64;

/// These describe what is wanted and not who wants it, so they may go to another origin.
const HARMLESS_HEADERS: [HeaderName; 5] =
    [header::ACCEPT, header::ACCEPT_ENCODING, header::RANGE, header::IF_RANGE, header::USER_AGENT];

/// A judged [`Transport`].
pub(super) struct Connector {
    tls: Arc<Tls>,
    proxy: Proxy,
    /// Off, each concurrent request has a connection of its own.
    pub multiplex: bool,
    follows_redirects: bool,
}

pub(super) fn parse_url(text: &str) -> Result<Url> {
    Url::parse(text).map_err(|cause| Error::invalid(format!("a URL is malformed: {cause}")))
}

pub(super) fn header_map(headers: &[(String, String)]) -> Result<HeaderMap> {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        let invalid = |cause| Error::invalid(format!("the header {name:?} {cause}"));
        let name = HeaderName::try_from(name).map_err(|_| invalid("has a malformed name"))?;
        // Another Host would reach a site that no grant names; the other two would frame a second request.
        if [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(&name) {
            return Err(invalid("is set by the host alone"));
        }
        let value = HeaderValue::from_bytes(value.as_bytes())
            .map_err(|_| invalid("holds a line break or a control character"))?;
        map.try_append(name, value).map_err(|_| invalid("is one too many"))?;
    }
    Ok(map)
}

/// Where one request of a chain of redirects may go.
struct Hop {
    /// A grant with `+redirects` covered an earlier hop.
    roaming: bool,
    /// The class of the address that sent us here.
    from: Option<Reach>,
}

impl Hop {
    /// The verdict, before the name is resolved: the addresses that the request may end up at.
    fn judge(&mut self, grants: &Grants, method: &Method, url: &Url) -> Result<Reach> {
        let granted: Vec<&UrlGrant> = grants.http.iter().filter(|grant| grant.permits(method.as_str(), url)).collect();
        let reading = matches!(*method, Method::GET | Method::HEAD);
        let redirect = if self.from.is_some() { "a redirect to " } else { "" };
        let request = format_args!("{redirect}{method} {}", shown_url(url));
        if granted.is_empty() && !(self.roaming && reading) || !matches!(url.scheme(), "http" | "https") {
            let lacking = Grants { http: [UrlGrant::exactly(method.as_str(), url)].into(), ..Grants::default() };
            return Err(lacking.denial(request));
        }
        self.roaming |= granted.iter().any(|grant| grant.follows_redirects());
        let reach = match self.from {
            Some(Reach::Public) => Reach::Public,
            _ if granted.iter().any(|grant| grant.is_metadata()) => Reach::Metadata,
            _ => Reach::Private,
        };
        let class = url.host().and_then(|host| Reach::of_host(&host)).unwrap_or(Reach::Public);
        reach.admit(class).map_err(|reason| Error::denied(format!("denied: {request}: it is {reason}")))?;
        Ok(reach)
    }
}

impl Round {
    /// How much is left of the longest `Retry-After` that the step has received.
    pub fn get_retry_after(&self) -> Option<Duration> {
        self.retry_at.lock().unwrap().map(|retry_at| retry_at.saturating_duration_since(Instant::now()))
    }
}

impl Access {
    pub(super) fn connector(&self, transport: Transport) -> Result<Connector> {
        let Transport { ca, identity, server_name, skip_verify, proxy } = transport;
        if let Proxy::Url(proxy) | Proxy::UrlExcept((proxy, _)) = &proxy {
            let url = parse_url(proxy)?;
            url.password().into_iter().for_each(|password| self.log().secrets.add(password));
            self.judge_tcp(url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())?;
        }
        let tls = Arc::new(Tls { ca, identity, server_name, skip_verify });
        Ok(Connector { tls, proxy, multiplex: true, follows_redirects: true })
    }

    /// Sends a request and follows redirects, up to the start of the last reply's body.
    /// It has no time limit of its own.
    pub(super) async fn open(&self, connector: &Connector, request: Exchange) -> Result<Reply> {
        let Exchange { mut method, mut url, mut headers, mut body } = request;
        let mut tls = connector.tls.clone();
        let mut hop = Hop { roaming: false, from: None };
        for _ in 0..=MAX_REDIRECTS {
            let reach = hop.judge(&self.grants, &method, &url)?;
            if !self.all_layers(|grants| grants.http.iter().any(|grant| grant.deems_safe(method.as_str(), &url)))
                && !matches!(method, Method::GET | Method::HEAD)
            {
                self.withhold_result(format_args!("send {method} {}", shown_url(&url)))?;
            }
            let proxy = match &connector.proxy {
                _ if reach == Reach::Metadata => None,
                Proxy::Direct => None,
                Proxy::Environment => self.machine().network.proxy_for(&url),
                Proxy::UrlExcept((_, hosts)) if is_listed(hosts, &url) => None,
                Proxy::Url(url) | Proxy::UrlExcept((url, _)) => {
                    Some(machine::Proxy { url: url.clone(), authorization: None })
                }
            };
            // HTTP/2 forbids that header.
            let multiplex = connector.multiplex && !headers.contains_key(header::CONNECTION);
            let route = Route { tls: tls.clone(), proxy, reach, multiplex };
            let exchange =
                Exchange { method: method.clone(), url: url.clone(), headers: headers.clone(), body: body.clone() };
            let reply = self.machine().network.exchange(&route, exchange).await;
            let reply = reply.map_err(|error| error.about(format_args!("{method} {}", shown_url(&url))))?;
            if is_transient(reply.status.as_u16()) {
                let mut retry_at = self.round.retry_at.lock().unwrap();
                *retry_at = (*retry_at).max(read_retry_after(&reply.headers).map(|delay| Instant::now() + delay));
            }
            let Some(mut next) = redirect_target(&reply, &url)? else { return Ok(reply) };
            let named_class = url.host().and_then(|host| Reach::of_host(&host));
            if !connector.follows_redirects {
                return Ok(reply);
            }
            hop.from = Some(reply.peer.map(Reach::of).or(named_class).unwrap_or(Reach::Public));
            if next.origin() != url.origin() {
                headers = headers
                    .iter()
                    .filter(|(name, _)| HARMLESS_HEADERS.contains(name))
                    .map(|(n, v)| (n.clone(), v.clone()))
                    .collect();
                tls = Arc::new(Tls { ca: tls.ca.clone(), ..Tls::default() });
            } else if next.username().is_empty() && next.password().is_none() {
                // Like headers, the URL's credentials hold for the whole origin. The setters accept any HTTP URL.
                let _ = next.set_username(url.username());
                let _ = next.set_password(url.password());
            }
            if reply.status == StatusCode::SEE_OTHER && method != Method::HEAD
                || matches!(reply.status.as_u16(), 301 | 302) && method == Method::POST
            {
                (method, body) = (Method::GET, Default::default());
            }
            url = next;
        }
        Err(Error::failed(format!("{method} {}: more than {MAX_REDIRECTS} redirects", shown_url(&url))))
    }

    async fn fetch(&self, connector: &Connector, request: Request, received: &AtomicUsize) -> Result<Response> {
        let method = Method::try_from(&*request.method);
        let method = method.map_err(|_| Error::invalid(format!("{:?} is no HTTP method", request.method)))?;
        let url = parse_url(&request.url)?;
        let subject = format!("{method} {}", shown_url(&url));
        let exchange = Exchange { method, url, headers: header_map(&request.headers)?, body: request.body.into() };
        let whole = async {
            let mut reply = self.open(connector, exchange).await?;
            let mut body = Vec::new();
            while let Some(chunk) = reply.body.next().await {
                let chunk = chunk.map_err(|error| error.about(&subject))?;
                if received.fetch_add(chunk.len(), Relaxed) + chunk.len() > MAX_BODY_BYTES {
                    return Err(Error::failed(format!(
                        "{subject}: the reply is past the limit of 64 MiB. Download it"
                    )));
                }
                body.extend_from_slice(&chunk);
            }
            let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
            let headers = reply.headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect();
            Ok(Response { status: reply.status.as_u16(), headers, body })
        };
        let limit = request.timeout_ms.map_or(DEFAULT_TIMEOUT, Duration::from_millis);
        let late = |_| Error::transient(format!("{subject}: no full reply in {}", humantime::format_duration(limit)));
        tokio::time::timeout(limit, whole).await.map_err(late)?
    }

    pub async fn send(&self, transport: Transport, request: Request) -> Result<Response> {
        self.fetch(&self.connector(transport)?, request, &AtomicUsize::new(0)).await
    }

    /// A redirect is returned as the response.
    pub async fn send_without_redirects(&self, transport: Transport, request: Request) -> Result<Response> {
        let connector = Connector { follows_redirects: false, ..self.connector(transport)? };
        self.fetch(&connector, request, &AtomicUsize::new(0)).await
    }

    pub async fn send_all(
        &self,
        transport: Transport,
        requests: Vec<Request>,
        concurrency: usize,
    ) -> Vec<Result<Response>> {
        let connector = match self.connector(transport) {
            Ok(connector) => connector,
            Err(error) => return vec![Err(error); requests.len()],
        };
        let (connector, received) = (&connector, &AtomicUsize::new(0));
        // Unordered, so that one slow reply does not hold the window.
        let mut results: Vec<_> = stream::iter(requests.into_iter().enumerate())
            .map(|(index, request)| async move { (index, self.fetch(connector, request, received).await) })
            .buffer_unordered(concurrency.clamp(1, MAX_CONCURRENCY))
            .collect()
            .await;
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    pub async fn connect(&self, host: &str, port: u16) -> Result<()> {
        let (host, reach) = self.judge_tcp(host, port)?;
        self.machine().network.connect(&host, port, reach).await
    }

    fn judge_tcp(&self, host: &str, port: u16) -> Result<(String, Reach)> {
        let host = Host::parse(host).map_err(|cause| Error::invalid(format!("{host:?} is no host: {cause}")))?;
        let url = parse_url(&format!("tcp://{host}:{port}"))?;
        match self.grants.http.iter().find(|grant| grant.permits("GET", &url)) {
            Some(grant) => Ok((host.to_string(), if grant.is_metadata() { Reach::Metadata } else { Reach::Private })),
            None => {
                let lacking = Grants { http: [UrlGrant::exactly("GET", &url)].into(), ..Grants::default() };
                Err(lacking.denial(format_args!("connect to {host}:{port}")))
            }
        }
    }
}

/// Whether a list written like `no_proxy` covers the URL's host.
fn is_listed(hosts: &str, url: &Url) -> bool {
    let matcher = Matcher::builder().all("http://proxy").no(hosts).build_lossy();
    url.origin().ascii_serialization().parse().is_ok_and(|origin| matcher.intercept(&origin).is_none())
}

fn redirect_target(reply: &Reply, from: &Url) -> Result<Option<Url>> {
    let location =
        reply.headers.get(header::LOCATION).filter(|_| matches!(reply.status.as_u16(), 301..=303 | 307 | 308));
    let Some(location) = location else { return Ok(None) };
    let next = from.join(&String::from_utf8_lossy(location.as_bytes()));
    let next =
        next.map_err(|cause| Error::failed(format!("{} redirects to a malformed URL: {cause}", shown_url(from))))?;
    if from.scheme() == "https" && next.scheme() != "https" {
        return Err(Error::denied(format!(
            "denied: {} redirects to {}, which has no TLS",
            shown_url(from),
            shown_url(&next)
        )));
    }
    Ok(Some(next))
}

/// Whether a request that got this status may fare better later.
pub fn is_transient(status: u16) -> bool {
    matches!(status, 408 | 425 | 429 | 500..)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges a first request, then a redirect from an address of class `from`.
    fn redirect(grants: &[&str], method: Method, from: Reach, to: &str) -> Result<Reach> {
        let grants = Grants { http: grants.iter().map(|g| UrlGrant::parse(g).unwrap()).collect(), ..Grants::default() };
        let mut hop = Hop { roaming: false, from: None };
        hop.judge(&grants, &method, &parse_url("http://dl.example/a")?)?;
        hop.from = Some(from);
        hop.judge(&grants, &method, &parse_url(to)?)
    }

    #[test]
    fn a_roaming_redirect_never_goes_further_in() {
        let grants = ["* http://dl.example +redirects"];
        let refusal = |from, to| redirect(&grants, Method::GET, from, to).unwrap_err().message;
        assert_eq!(redirect(&grants, Method::GET, Reach::Public, "http://cdn.example/").unwrap(), Reach::Public);
        assert!(refusal(Reach::Public, "http://10.0.0.1/").contains("came from a public one"));
        for metadata in ["http://169.254.169.254/", "http://2852039166/", "http://metadata.google.internal/"] {
            assert!(refusal(Reach::Private, metadata).contains("a metadata address"), "{metadata}");
        }
        let refusal = redirect(&grants, Method::PUT, Reach::Public, "http://cdn.example/").unwrap_err();
        assert!(refusal.message.contains("a redirect to PUT http://cdn.example/"));
    }

    #[test]
    fn only_its_own_grant_reaches_a_metadata_address() {
        let grants = ["GET http://dl.example", "GET http://169.254.169.254/latest"];
        let to = "http://169.254.169.254/latest/meta-data";
        assert_eq!(redirect(&grants, Method::GET, Reach::Private, to).unwrap(), Reach::Metadata);
        assert!(redirect(&grants, Method::GET, Reach::Public, to).unwrap_err().message.contains("a metadata address"));
    }
}
