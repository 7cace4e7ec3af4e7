//! A metadata service, which early in a boot may be unreachable, slow or throttled.

use std::cell::Cell;

use bootwright_sdk::http::{self, Request, Response, Transport};
use bootwright_sdk::prelude::*;

/// A dropped packet is retried, not waited for.
const TIMEOUT: Duration = Duration::seconds(5);

pub struct Metadata {
    addresses: Vec<String>,
    /// The address that answered last.
    current: Cell<usize>,
    timeout: Duration,
}

impl Metadata {
    /// `defaults` are the service's addresses, such as one for IPv4 and one for IPv6.
    pub fn new(endpoint: Option<&str>, defaults: &[&str]) -> Self {
        let addresses = match endpoint.map(|url| url.trim_end_matches('/')) {
            Some(url) if url.contains("://") => vec![url.into()],
            Some(host) => vec![format!("http://{host}")],
            None => defaults.iter().map(|url| (*url).into()).collect(),
        };
        Self { addresses, current: Cell::new(0), timeout: TIMEOUT }
    }

    /// For each request.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Adds these paths, at each address.
    pub fn grant(&self, grants: Grants, methods: &str, paths: &[&str]) -> Grants {
        paths.iter().flat_map(|path| self.urls(path)).fold(grants, |grants, url| grants.http(methods, &url))
    }

    /// As [`Metadata::grant`], for a request that changes nothing though it is no GET, such as one for a token.
    pub fn grant_safe(&self, grants: Grants, method: &str, path: &str) -> Grants {
        self.urls(path).fold(grants, |grants, url| grants.http_safe(method, &url, None))
    }

    fn urls(&self, path: &str) -> impl Iterator<Item = String> {
        self.addresses.iter().map(move |address| format!("{address}{path}"))
    }

    /// One attempt, through no proxy. The request's URL is a path. Any status is a response.
    pub fn send(&self, request: &Request) -> Result<Response> {
        self.at_any_address(|address| {
            let request = Request { url: format!("{address}{}", request.url), ..request.clone() };
            http::send(&Transport::direct(), &request.timeout(self.timeout))
        })
    }

    /// Sends the request until it gets a 2xx or a lasting refusal, or the step's time is up. `judge`
    /// sees each response first, for what is particular to the cloud. 404 is `NotFound`.
    pub fn fetch(&self, request: &Request, judge: impl Fn(Response) -> Result<Response>) -> Result<Response> {
        Self::retry(|| Self::success(request, judge(self.send(request)?)))
    }

    pub fn retry<T>(attempt: impl FnMut() -> Result<T>) -> Result<T> {
        wait::retry("the metadata service", attempt)
    }

    /// As [`Response::success`], naming the request.
    pub fn success(request: &Request, response: Result<Response>) -> Result<Response> {
        let path = request.url.split('?').next().unwrap_or_default();
        response.and_then(Response::success).context(format_args!("{} {path}", request.method))
    }

    fn at_any_address<T>(&self, mut attempt: impl FnMut(&str) -> Result<T>) -> Result<T> {
        let mut causes = Vec::new();
        for index in (0..self.addresses.len()).map(|turn| (self.current.get() + turn) % self.addresses.len()) {
            match attempt(&self.addresses[index]) {
                Err(error) if error.kind == ErrorKind::Transient => causes.push(error.message),
                result => {
                    self.current.set(index);
                    return result;
                }
            }
        }
        Err(Error::transient(causes.join("; ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_that_answers_is_kept() {
        let metadata = Metadata::new(None, &["four", "six"]);
        let mut tried = Vec::new();
        for _ in 0..2 {
            let answer = metadata.at_any_address(|address| {
                tried.push(address.to_owned());
                if address == "six" { Ok(()) } else { Err(Error::transient("unreachable")) }
            });
            assert!(answer.is_ok());
        }
        assert_eq!(tried, ["four", "six", "six"]);
        let outage = metadata.at_any_address::<()>(|address| Err(Error::transient(format!("{address} is down"))));
        assert_eq!(outage.unwrap_err().message, "six is down; four is down");
    }
}
