//! Requests and connections.

use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use url::Url;

use crate::error::Result;
use crate::grants::address::Reach;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    pub ca: Option<String>,
    pub identity: Option<String>,
    pub server_name: Option<String>,
    pub skip_verify: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Proxy {
    pub url: String,
    pub authorization: Option<HeaderValue>,
}

/// Requests on equal routes share connections.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    pub tls: Arc<Tls>,
    pub proxy: Option<Proxy>,
    /// The addresses that the host's name may resolve to.
    pub reach: Reach,
    /// Concurrent requests may share one HTTP/2 connection.
    pub multiplex: bool,
}

/// One request, which is not redirected.
pub struct Exchange {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Who answered; unknown behind a proxy.
    pub peer: Option<IpAddr>,
    pub body: BoxStream<'static, Result<Bytes>>,
}

#[async_trait]
pub trait Network: Send + Sync {
    /// The proxy that the environment names for this URL.
    fn proxy_for(&self, url: &Url) -> Option<Proxy>;
    async fn exchange(&self, route: &Route, exchange: Exchange) -> Result<Reply>;
    async fn connect(&self, host: &str, port: u16, reach: Reach) -> Result<()>;
}
