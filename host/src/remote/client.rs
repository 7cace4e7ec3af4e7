//! The host's own requests. They take the way that a step's take, each with a grant for just its URL.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;
use url::Url;

use crate::access::is_transient;
use crate::access::{Access, Round, Shared};
use crate::backoff::Backoff;
use crate::digest::Digest;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::events::{Event, Observer, StepLog};
use crate::grants::{Grants, UrlGrant, shown_url};
use crate::machine::real;
use crate::plan::is_loopback;
use crate::runtime::Wasm;
use crate::state::State;
use crate::wit::fs::Attributes;
use crate::wit::http::{Algorithm, Checksum, Mirror, Proxy, Request, Response, Transfer, Transport, Unpack};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

pub type Headers = Vec<(String, String)>;

pub struct Client {
    subject: String,
    /// How long it goes on while nothing works.
    pub patience: Duration,
    shared: Arc<Shared>,
    watcher: Arc<Watcher>,
    /// Not in the state directory, which `check` and a dry run leave alone.
    scratch: tempfile::TempDir,
}

/// Tells when a server has sent more than any plugin can be.
struct Watcher {
    observer: Arc<dyn Observer>,
    too_much: Notify,
}

impl Observer for Watcher {
    fn observe(&self, subject: &str, event: Event<'_>) {
        if matches!(event, Event::Transfer(Some(flow)) if flow.received > Wasm::MAX_BYTES) {
            self.too_much.notify_one();
        }
        self.observer.observe(subject, event);
    }
}

impl Client {
    pub fn new(subject: &str, patience: Option<Duration>, observer: Arc<dyn Observer>) -> Result<Self> {
        let scratch = std::env::temp_dir().canonicalize().and_then(tempfile::tempdir_in);
        let scratch = scratch.cannot("make a temporary directory (TMPDIR says where)")?;
        let state = State::at(scratch.path().join("state"));
        Ok(Self {
            subject: subject.into(),
            patience: patience.unwrap_or(DEFAULT_PATIENCE),
            shared: Arc::new(Shared::new(real::machine(&state)?, state, &[], [].iter())),
            watcher: Arc::new(Watcher { observer, too_much: Notify::new() }),
            scratch,
        })
    }

    fn access(&self, url: &Url) -> Result<(Arc<Access>, Transport)> {
        let grant = UrlGrant::parse(&format!("* {} +redirects", shown_url(url)))?;
        if grant.is_metadata() {
            return Err(Error::denied(format!("denied: {} is a metadata address", shown_url(url))));
        }
        let write = [self.scratch.path().to_string_lossy().into()].into();
        let grants = Grants { http: [grant].into(), write, ..Grants::default() };
        let log = StepLog::new(&self.subject, Arc::default(), self.watcher.clone());
        let proxy = if is_loopback(url) { Proxy::Direct } else { Proxy::Environment };
        Ok((
            Access::for_run(Round::patient(self.shared.clone(), log, self.patience), grants, None),
            Transport { ca: None, identity: None, server_name: None, skip_verify: false, proxy },
        ))
    }

    /// Tries again after an outage or a busy server. Any other status is a response. Only a `GET` follows redirects.
    pub async fn send(&self, method: &str, url: &Url, headers: Headers, body: &[u8]) -> Result<Response> {
        let (access, transport) = self.access(url)?;
        let timeout = if body.is_empty() { self.patience } else { UPLOAD_TIMEOUT };
        let timeout_ms = timeout.as_millis().try_into().ok();
        let request = Request { method: method.into(), url: url.to_string(), headers, body: body.into(), timeout_ms };
        let (start, mut backoff) = (Instant::now(), Backoff::new(FIRST_BACKOFF, MAX_BACKOFF));
        let mut has_warned = false;
        loop {
            let result = match method {
                "GET" => access.send(transport.clone(), request.clone()).await,
                _ => access.send_without_redirects(transport.clone(), request.clone()).await,
            };
            let error = match result {
                Ok(Response { status, .. }) if is_transient(status) => {
                    Error::transient(format!("{method} {}: status {status}", shown_url(url)))
                }
                Err(error) if error.kind == ErrorKind::Transient => error,
                result => return result,
            };
            let delay = backoff.next_delay(access.round.get_retry_after());
            if start.elapsed() + delay > self.patience {
                return Err(error);
            }
            if !std::mem::replace(&mut has_warned, true) {
                let patience = humantime::format_duration(self.patience);
                access.log().warn(&format!("{}; trying for up to {patience}", error.message));
            }
            tokio::time::sleep(delay).await;
        }
    }

    pub async fn download(&self, url: &Url, headers: Headers, digest: Option<Digest>) -> Result<Wasm> {
        let (access, transport) = self.access(url)?;
        let to = self.scratch.path().join("plugin.wasm");
        let transfer = Transfer {
            mirrors: vec![Mirror { url: url.to_string(), headers }],
            checksum: digest.map(|digest| Checksum { algorithm: Algorithm::Sha256, hex: digest.hex() }),
            checksum_of_decompressed: false,
            to: to.to_string_lossy().into(),
            unpack: Unpack::None,
            max_unpacked: Some(Wasm::MAX_BYTES),
            attributes: Attributes { mode: Some(0o600), owner: None },
        };
        tokio::select! {
            done = access.round.bounded(access.download(transport, transfer)) => done.and_then(|_| Wasm::read(&to)),
            () = self.watcher.too_much.notified() => Err(Wasm::too_large(shown_url(url))),
        }
    }
}
