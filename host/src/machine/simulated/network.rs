//! Scripted servers. Nothing is sent anywhere.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use url::Url;

use super::World;
use super::script::{Fault, HttpReply, HttpRule, Turn};
use crate::error::{Error, Result};
use crate::grants::address::Reach;
use crate::machine::{Exchange, Network, Proxy, Reply, Route};

pub struct ScriptedNetwork {
    world: Arc<World>,
    turns: Mutex<Vec<Turn>>,
}

/// A pattern with no query matches any, and one that ends in `*` all that starts so.
pub fn matches(pattern: &str, request: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => request.starts_with(start),
        None => request.strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with('?')),
    }
}

impl ScriptedNetwork {
    pub fn new(world: Arc<World>) -> Self {
        Self { turns: Mutex::new(vec![Turn::default(); world.script.http.len()]), world }
    }

    /// The reply of the first rule that fits, once its head would have come.
    async fn answer(&self, request: String, headers: &HeaderMap, body: &[u8]) -> Result<&HttpReply> {
        let world = &*self.world;
        world.journal.lock().unwrap().requests.push(request.clone());
        let fits = |rule: &HttpRule| {
            matches(&rule.request, &request)
                && rule.headers.iter().all(|(name, value)| headers.get(name).is_some_and(|sent| sent == value))
                && rule.body_contains.as_ref().is_none_or(|part| String::from_utf8_lossy(body).contains(part))
        };
        let Some((index, rule)) = world.script.http.iter().enumerate().find(|(_, rule)| fits(rule)) else {
            let nearly = world.script.http.iter().any(|rule| matches(&rule.request, &request));
            return world.unscripted(if nearly {
                format!("{request} with these headers and this body")
            } else {
                request
            });
        };
        let reply = self.turns.lock().unwrap()[index].next(&rule.first, HttpReply::span, world.start.elapsed());
        let reply = reply.unwrap_or(&rule.reply);
        tokio::time::sleep(reply.takes.0).await;
        match reply.fault {
            Some(Fault::Refuse) => Err(Error::transient("cannot connect: Connection refused (os error 111)")),
            Some(Fault::Silence) => std::future::pending().await,
            _ => Ok(reply),
        }
    }
}

#[async_trait]
impl Network for ScriptedNetwork {
    fn proxy_for(&self, _: &Url) -> Option<Proxy> {
        None
    }

    async fn exchange(&self, _: &Route, exchange: Exchange) -> Result<Reply> {
        let reply =
            self.answer(format!("{} {}", exchange.method, exchange.url), &exchange.headers, &exchange.body).await?;
        let malformed = |cause: &dyn std::fmt::Display| Error::invalid(format!("the case's reply: {cause}"));
        let bytes = Bytes::from(reply.bytes(&self.world.script.directory)?);
        let mut headers = HeaderMap::from_iter([(header::CONTENT_LENGTH, bytes.len().into())]);
        for (name, value) in &reply.headers {
            let name = HeaderName::try_from(name).map_err(|cause| malformed(&cause))?;
            headers.insert(name, HeaderValue::try_from(value).map_err(|cause| malformed(&cause))?);
        }
        let half = stream::iter([Ok(bytes.slice(..bytes.len() / 2))]);
        let body = match reply.fault {
            Some(Fault::Stall) => half.chain(stream::pending()).boxed(),
            Some(Fault::Cut) => half.chain(stream::iter([Err(Error::transient("the connection was cut"))])).boxed(),
            _ => stream::iter([Ok(bytes)]).boxed(),
        };
        let status = StatusCode::from_u16(reply.status.unwrap_or(200)).map_err(|cause| malformed(&cause))?;
        Ok(Reply { status, headers, peer: None, body })
    }

    async fn connect(&self, host: &str, port: u16, _: Reach) -> Result<()> {
        self.answer(format!("tcp://{host}:{port}"), &HeaderMap::new(), &[]).await.map(drop)
    }
}
