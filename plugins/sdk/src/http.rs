//! Requests and downloads.

use serde::de::DeserializeOwned;

use crate::bindings::bootwright::step::http as host;
use crate::{Context, Duration, Error, ErrorKind, Result, backoff, error_body};

pub use host::{Algorithm, Checksum, Mirror, Proxy, Request, Response, Transfer, Transport, Unpack};
pub use host::{connect, download, download_with_options};

/// Any status is a response, and a failure to connect is a transient error. Nothing is retried here;
/// an enclosing [`wait`](crate::wait) loop honours the response's `Retry-After`.
pub fn send(transport: &Transport, request: &Request) -> Result<Response> {
    host::send(transport, request).inspect(backoff::record_retry_after)
}

/// As [`send`], up to `concurrency` at a time (64 at most). Results are in the order of the requests.
pub fn send_all(transport: &Transport, requests: &[Request], concurrency: u32) -> Vec<Result<Response>> {
    let results = host::send_all(transport, requests, concurrency);
    results.iter().flatten().for_each(backoff::record_retry_after);
    results
}

impl Default for Transport {
    fn default() -> Self {
        Self { ca: None, identity: None, server_name: None, skip_verify: false, proxy: Proxy::Environment }
    }
}

impl Transport {
    /// With no proxy, as suits a daemon on this machine.
    pub fn direct() -> Self {
        Self { proxy: Proxy::Direct, ..Self::default() }
    }

    /// Sends the request; any status but 2xx is an error, as [`Response::success`] has it.
    pub fn fetch(&self, request: &Request) -> Result<Response> {
        send(self, request)?.success().context(format_args!("{} {}", request.method, bare_url(&request.url)))
    }
}

impl Transfer {
    /// Of a plain file, with no mirror or checksum yet.
    pub fn to(path: &str) -> Self {
        Self {
            mirrors: Vec::new(),
            checksum: None,
            checksum_of_decompressed: false,
            to: path.into(),
            unpack: Unpack::None,
            max_unpacked: None,
            attributes: Default::default(),
        }
    }
}

impl Request {
    pub fn new(method: &str, url: impl Into<String>) -> Self {
        Self { method: method.into(), url: url.into(), headers: Vec::new(), body: Vec::new(), timeout_ms: None }
    }

    pub fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout_ms: Some(timeout.as_millis()), ..self }
    }
}

impl Response {
    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).context("the reply is not the JSON expected")
    }

    /// Any status but 2xx is an error: 404 is `NotFound`; 408, 425, 429 and 5xx are `Transient`.
    /// The error quotes the cause from a text, JSON or XML body.
    pub fn success(self) -> Result<Self> {
        let kind = match self.status {
            200..300 => return Ok(self),
            404 => ErrorKind::NotFound,
            408 | 425 | 429 | 500.. => ErrorKind::Transient,
            _ => ErrorKind::Failed,
        };
        let reason = error_body::extract_cause(&self.text());
        Err(Error::new(kind, format!("status {} {reason}", self.status).trim_end()))
    }
}

/// The URL without credentials or a query, as a grant or a message holds it.
pub fn bare_url(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default().trim().replace(' ', "%20");
    let Some((scheme, rest)) = url.split_once("://") else { return url };
    let authority = rest.split('/').next().unwrap_or_default();
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

#[cfg(test)]
mod tests {
    use super::bare_url;

    #[test]
    fn a_bare_url_drops_credentials_and_query() {
        assert_eq!(bare_url("https://me:p@ss@host:8/a@b c?sig=x"), "https://host:8/a@b%20c");
    }
}
