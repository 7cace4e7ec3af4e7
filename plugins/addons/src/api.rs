//! Requests to the API server: in batches, with its refusals parsed and its passing faults retried.

use std::cell::Cell;

use bootwright_sdk::http::{Request, Response, Transport};
use bootwright_sdk::prelude::*;
use bootwright_sdk::step::Stopwatch;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::access::Access;

const CONCURRENCY: u32 = 32;
/// The host holds a whole batch's replies at once.
const BATCH: usize = 512;
/// As client-go.
const MAX_RETRY_AFTERS: u32 = 10;
/// For faults with no Retry-After. It is short because the rest of the pass waits, and another pass follows.
const PATIENCE: Duration = Duration::seconds(2);

const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

const UNSERVED: &str = "the server could not find the requested resource";

pub type Reply = Result<Response, Refusal>;

/// Why a request did not succeed.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// 0 if the server did not answer.
    pub status: u16,
    pub error: Error,
    retry_after: Option<Duration>,
}

impl Refusal {
    /// A 404 for the whole kind or version, as after a stale lookup. It does not say that the object is gone.
    pub fn is_unserved(&self) -> bool {
        self.status == 404 && self.error.message.starts_with(UNSERVED)
    }

    /// The server has judged the request, and stored nothing.
    pub fn is_definite(&self) -> bool {
        self.status != 0 && self.error.kind != ErrorKind::Transient && !self.is_unserved()
    }

    fn of(response: &Response) -> Self {
        let body: Value = response.json().unwrap_or_default();
        let message = match body["message"].as_str() {
            Some(message) => message.split_whitespace().collect::<Vec<_>>().join(" "),
            None if response.body.starts_with(b"404 page not found") => UNSERVED.into(),
            None => format!("the API server answered with status {}", response.status),
        };
        let kind = match response.status {
            // An unknown or mistyped field: the status is 500, but the fault is the manifest's.
            500 if message.starts_with("failed to create typed patch object") => ErrorKind::Failed,
            408 | 429 | 500.. => ErrorKind::Transient,
            404 => ErrorKind::NotFound,
            _ => ErrorKind::Failed,
        };
        let retry_after = response.header("retry-after").and_then(|seconds| seconds.parse().ok());
        Self {
            status: response.status,
            error: Error::new(kind, message),
            retry_after: retry_after.map(Duration::seconds),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { status: 0, error, retry_after: None }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

/// The reply's JSON, or `None` for 404.
pub fn found<T: DeserializeOwned>(reply: Reply) -> Result<Option<T>> {
    match reply {
        Ok(response) => response.json().map(Some),
        Err(refusal) if refusal.status == 404 => Ok(None),
        Err(refusal) => Err(refusal.error),
    }
}

pub struct Api {
    server: String,
    transport: Transport,
    token: Option<String>,
    /// Falls when the server says that it is too much.
    concurrency: Cell<u32>,
}

impl Api {
    pub fn new(access: &Access) -> Result<Self> {
        Ok(Self {
            server: access.server.clone(),
            transport: access.transport()?,
            token: access.token()?,
            concurrency: CONCURRENCY.into(),
        })
    }

    fn request(&self, method: &str, path: &str, accept: &str) -> Request {
        let request = Request::new(method, format!("{}{path}", self.server)).header("accept", accept);
        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    pub fn get(&self, path: &str) -> Request {
        self.request("GET", path, "application/json")
    }

    pub fn get_metadata(&self, path: &str) -> Request {
        self.request("GET", path, METADATA)
    }

    pub fn list_metadata(&self, path: &str) -> Request {
        self.request("GET", path, METADATA_LIST)
    }

    /// The reply holds only the object's metadata.
    pub fn write(&self, method: &str, path: &str, content_type: &str, body: impl Into<Vec<u8>>) -> Request {
        self.request(method, path, METADATA).header("content-type", content_type).body(body)
    }

    /// For a caller that does its own waiting.
    pub fn send_once(&self, requests: &[Request]) -> Vec<Reply> {
        let judge = |result: Result<Response>| match result? {
            response if (200..300).contains(&response.status) => Ok(response),
            response => Err(Refusal::of(&response)),
        };
        let send = |batch| http::send_all(&self.transport, batch, self.concurrency.get());
        requests.chunks(BATCH).flat_map(send).map(judge).collect()
    }

    pub fn send(&self, request: Request) -> Reply {
        self.send_all(&[request]).remove(0)
    }

    /// Replies are in the order of the requests.
    pub fn send_all(&self, requests: &[Request]) -> Vec<Reply> {
        let mut replies = self.send_once(requests);
        let since_first_fault = Stopwatch::start();
        for attempt in 0..MAX_RETRY_AFTERS {
            let backoff = (since_first_fault.elapsed() < PATIENCE).then(|| Duration::millis(100 << attempt));
            let pause_for = |reply: &Reply| {
                let refusal = reply.as_ref().err().filter(|refusal| refusal.error.kind == ErrorKind::Transient)?;
                refusal.retry_after.or(backoff)
            };
            let Some(pause) = replies.iter().filter_map(pause_for).max() else { break };
            let pause = wait::get_retry_delay(pause);
            let again: Vec<usize> = (0..replies.len()).filter(|index| pause_for(&replies[*index]).is_some()).collect();
            if replies.iter().any(|reply| reply.as_ref().is_err_and(|refusal| refusal.status == 429)) {
                self.concurrency.update(|concurrency| concurrency.div_ceil(4));
            }
            step::progress(format!("the API server is busy: {} requests go again in {pause}", again.len()));
            step::pause(pause);
            let batch: Vec<Request> = again.iter().map(|index| requests[*index].clone()).collect();
            for (index, reply) in again.into_iter().zip(self.send_once(&batch)) {
                replies[index] = reply;
            }
        }
        replies
    }
}
