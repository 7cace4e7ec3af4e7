//! Fills a spool from one mirror: over one connection or several, and across cuts.
//!
//! The file is handed out in pieces from its start, so that the pipeline can follow close behind.
//! A connection whose next piece adjoins its last just reads on.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use tokio::time::Instant;

use super::mirror::Mirror;
use super::spool::Spool;
use super::{Fault, Job};
use crate::access::is_transient;
use crate::backoff::read_retry_after;
use crate::error::{Error, ErrorKind, Result};
use crate::events::Level;
use crate::machine::{Exchange, Reply};

const CONNECTIONS: u64 = 8;
/// The most that a connection holds in memory, and the smallest piece.
const BATCH_BYTES: u64 = 1 << 20;
const SAMPLE: Duration = Duration::from_millis(25);
/// More connections do not repay their handshakes on less than this.
const WORTH_SPLITTING: (u64, Duration) = (4 << 20, Duration::from_millis(250));
/// Above this many bytes a second, the limit is this machine.
const FAST_ENOUGH: f64 = 400e6;
/// A longer transfer asks for all its pieces at once, before a signature can expire.
const LONG: Duration = Duration::from_secs(300);

/// What a reply says of the whole file.
#[derive(PartialEq)]
pub struct Body {
    pub length: Option<u64>,
    pub encoding: Option<String>,
    pub etag: Option<String>,
    modified: Option<String>,
    /// The value for `If-Range`.
    pub validator: Option<HeaderValue>,
}

fn header(reply: &Reply, name: HeaderName) -> Option<&str> {
    reply.headers.get(name)?.to_str().ok()
}

/// `bytes FIRST-LAST/LENGTH`.
fn content_range(reply: &Reply) -> Option<(Range<u64>, u64)> {
    let (range, length) = header(reply, header::CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    Some((first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?, length.parse().ok()?))
}

/// A strong ETag, or else `Last-Modified`. A file that was modified in the second of the response's `Date`
/// can change again without a new `Last-Modified`.
fn select_validator(reply: &Reply) -> Option<HeaderValue> {
    let etag = reply.headers.get(header::ETAG).filter(|etag| !etag.as_bytes().starts_with(b"W/"));
    let modified =
        reply.headers.get(header::LAST_MODIFIED).filter(|time| Some(*time) != reply.headers.get(header::DATE));
    etag.or(modified).cloned()
}

impl Body {
    pub fn of(reply: &Reply) -> Self {
        let length = match reply.status {
            StatusCode::PARTIAL_CONTENT => content_range(reply).map(|(_, length)| length),
            _ => header(reply, header::CONTENT_LENGTH).and_then(|length| length.parse().ok()),
        };
        let encoding = header(reply, header::CONTENT_ENCODING).map(str::to_ascii_lowercase);
        let [etag, modified] = [header::ETAG, header::LAST_MODIFIED].map(|name| header(reply, name).map(String::from));
        let encoding = encoding.filter(|name| !matches!(&**name, "" | "identity"));
        Self { length, encoding, etag, modified, validator: select_validator(reply) }
    }

    /// By the tags that both have: a reply to a range may leave one out.
    fn is_same_file(&self, other: &Self) -> bool {
        let agree = |one: &Option<String>, other: &Option<String>| one.is_none() || other.is_none() || one == other;
        (self.length, &self.encoding) == (other.length, &other.encoding)
            && agree(&self.etag, &other.etag)
            && agree(&self.modified, &other.modified)
    }

    /// Whether `reply`, to a request with `If-Range`, confirms that it is of this version. A server may ignore
    /// `If-Range`, so the validator must be repeated; only a 206 may omit `Last-Modified`.
    fn is_confirmed_by(&self, reply: &Reply) -> bool {
        let Some(validator) = &self.validator else { return false };
        if self.etag.as_ref().is_some_and(|etag| validator == etag) {
            return reply.headers.get(header::ETAG) == Some(validator);
        }
        reply.status == StatusCode::PARTIAL_CONTENT || reply.headers.get(header::LAST_MODIFIED) == Some(validator)
    }
}

pub fn status_error(status: StatusCode) -> Error {
    let kind = match status.as_u16() {
        404 | 410 => ErrorKind::NotFound,
        code if is_transient(code) => ErrorKind::Transient,
        _ => ErrorKind::Failed,
    };
    Error::new(kind, format!("status {status}"))
}

impl Job<'_> {
    pub(super) async fn get(&self, mirror: &Mirror, headers: HeaderMap) -> Result<Reply> {
        let request = Exchange { method: Method::GET, url: mirror.url.clone(), headers, body: Bytes::new() };
        let reply = mirror.patiently(self.access.open(&self.connector, request)).await?;
        if is_transient(reply.status.as_u16()) {
            let retry_after = read_retry_after(&reply.headers);
            let mut pace = mirror.pace();
            pace.retry_after = pace.retry_after.max(retry_after);
        }
        Ok(reply)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    Alone,
    /// Pieces get smaller towards the end, so that all connections finish together.
    Tapering,
    Fixed(u64),
}

/// What no connection has taken on.
struct Pieces {
    /// The start and the end of each stretch.
    open: BTreeMap<u64, u64>,
    sharing: Sharing,
}

impl Pieces {
    fn take(&mut self) -> Option<Range<u64>> {
        let (start, end) = self.open.pop_first()?;
        let size = match self.sharing {
            Sharing::Alone => BATCH_BYTES,
            Sharing::Tapering => (end - start) / (2 * CONNECTIONS),
            Sharing::Fixed(size) => size,
        };
        let middle = end.min(start.saturating_add(size.max(BATCH_BYTES)));
        self.give_back(middle..end);
        Some(start..middle)
    }

    fn give_back(&mut self, piece: Range<u64>) {
        if !piece.is_empty() {
            self.open.insert(piece.start, piece.end);
        }
    }
}

/// A reply's body, with where in the file it stands.
struct Stream {
    body: BoxStream<'static, Result<Bytes>>,
    left: Range<u64>,
    /// Read, and beyond the last piece.
    held: Bytes,
}

impl Stream {
    fn new(reply: Reply, left: Range<u64>) -> Self {
        Self { body: reply.body, left, held: Bytes::new() }
    }
}

pub struct Receiver<'a> {
    job: &'a Job<'a>,
    mirror: &'a Mirror,
    headers: HeaderMap,
    body: &'a Body,
    /// `u64::MAX` if it is unknown.
    length: u64,
    spool: &'a Arc<Spool>,
    pieces: Mutex<Pieces>,
    /// A response was joined to the first one with only the checksum to detect a changed file.
    has_unconfirmed_range: AtomicBool,
}

impl<'a> Receiver<'a> {
    pub fn new(
        job: &'a Job<'a>,
        mirror: &'a Mirror,
        headers: HeaderMap,
        body: &'a Body,
        spool: &'a Arc<Spool>,
    ) -> Self {
        let length = body.length.unwrap_or(u64::MAX);
        let mut pieces = Pieces { open: BTreeMap::new(), sharing: Sharing::Alone };
        pieces.give_back(0..length);
        mirror.pace().total = body.length;
        Self {
            job,
            mirror,
            headers,
            body,
            length,
            spool,
            pieces: Mutex::new(pieces),
            has_unconfirmed_range: false.into(),
        }
    }

    pub fn has_unconfirmed_range(&self) -> bool {
        self.has_unconfirmed_range.load(Relaxed)
    }

    /// Whether pieces of two replies may be joined: something must show if they are of two files.
    fn is_joinable(&self) -> bool {
        self.body.length.is_some() && (self.job.recipe.checksum.is_some() || self.body.validator.is_some())
    }

    pub async fn receive(&self, reply: Reply, may_split: bool) -> Result<(), Fault> {
        let may_split = may_split && self.is_joinable() && header(&reply, header::ACCEPT_RANGES) == Some("bytes");
        let mut first = Some(Stream::new(reply, 0..self.length));
        loop {
            self.pieces.lock().unwrap().sharing = Sharing::Alone;
            let mut connections = FuturesUnordered::from_iter([self.work(first.take())]);
            let mut splitting = pin!(self.worth_splitting().fuse());
            let mut last_error = None;
            loop {
                tokio::select! {
                    ended = connections.next() => match ended {
                        None => break,
                        Some(Ok(())) => {}
                        // The others take over its piece. A server may well allow fewer connections.
                        Some(Err(Fault::Request(error))) if self.is_joinable() => last_error = Some(error),
                        Some(Err(fault)) => return Err(fault),
                    },
                    Some(sharing) = &mut splitting, if may_split => {
                        self.job.access.log().log(Level::Debug, &format!("using {CONNECTIONS} connections"));
                        self.pieces.lock().unwrap().sharing = sharing;
                        connections.extend((1..CONNECTIONS).map(|_| self.work(None)));
                    }
                }
            }
            let unfinished = !self.pieces.lock().unwrap().open.is_empty();
            match last_error.filter(|_| unfinished) {
                None => return Ok(()),
                Some(error) if error.kind == ErrorKind::Transient => self.job.back_off(self.mirror, error).await,
                Some(error) => return Err(Fault::Mirror(error)),
            }
        }
    }

    /// Waits until one connection is seen to be the limit, and a second one to be served a range.
    /// Before that, the first is never left: it may be the only one that the server gives.
    async fn worth_splitting(&self) -> Option<Sharing> {
        let (started, before) = (Instant::now(), self.mirror.pace().received);
        let (left, seconds_left) = loop {
            tokio::time::sleep(SAMPLE).await;
            let received = self.mirror.pace().received;
            let (left, rate) = (self.length - received, (received - before) as f64 / started.elapsed().as_secs_f64());
            if left < WORTH_SPLITTING.0 {
                return None;
            } else if rate > 0.0 && rate < FAST_ENOUGH && left as f64 / rate > WORTH_SPLITTING.1.as_secs_f64() {
                break (left, left as f64 / rate);
            }
        };
        let mut probe = self.request(self.length - 1..self.length).await.ok().filter(|stream| stream.left.start > 0)?;
        // Read, so that its connection is used again.
        self.mirror.patiently(async { probe.body.next().await.transpose() }).await.ok()?;
        Some(if seconds_left > LONG.as_secs_f64() {
            Sharing::Fixed(left.div_ceil(CONNECTIONS))
        } else {
            Sharing::Tapering
        })
    }

    async fn request(&self, range: Range<u64>) -> Result<Stream, Fault> {
        let mut headers = self.headers.clone();
        let last = if range.end == self.length { String::new() } else { (range.end - 1).to_string() };
        headers.insert(header::RANGE, format!("bytes={}-{last}", range.start).try_into().expect("it is ASCII"));
        headers.extend(self.body.validator.clone().map(|validator| (header::IF_RANGE, validator)));
        let reply = self.job.get(self.mirror, headers).await.map_err(Fault::Request)?;
        let start_over = |reason| Fault::Mirror(Error::transient(format!("{reason}, so it starts over")));
        let sent = match reply.status {
            StatusCode::OK => Some(0..self.length),
            StatusCode::PARTIAL_CONTENT => content_range(&reply).map(|(sent, _)| sent),
            StatusCode::RANGE_NOT_SATISFIABLE => None,
            status => return Err(Fault::Request(status_error(status))),
        };
        let sent =
            sent.filter(|sent| sent.contains(&range.start)).ok_or_else(|| start_over("a range was not served"))?;
        if !self.body.is_same_file(&Body::of(&reply)) {
            return Err(start_over("the file changed on the server"));
        }
        if !self.body.is_confirmed_by(&reply) {
            if self.job.recipe.checksum.is_none() {
                return Err(start_over("the response to a range request has no matching ETag or Last-Modified"));
            }
            self.has_unconfirmed_range.store(true, Relaxed);
        }
        Ok(Stream::new(reply, sent))
    }

    /// One connection's life: it takes pieces until none is left, or a request brings nothing.
    async fn work(&self, mut stream: Option<Stream>) -> Result<(), Fault> {
        loop {
            let (piece, sharing) = {
                let mut pieces = self.pieces.lock().unwrap();
                (pieces.take(), pieces.sharing)
            };
            let Some(mut piece) = piece else { return Ok(()) };
            let start = piece.start;
            let result = async {
                let mut current =
                    match stream.take().filter(|stream| stream.left.start == start && !stream.left.is_empty()) {
                        Some(adjoining) => adjoining,
                        None if sharing == Sharing::Alone => self.request(start..self.length).await?,
                        None => self.request(piece.clone()).await?,
                    };
                self.fill(&mut piece, &mut current).await.map(|()| current)
            };
            let result = result.await;
            let gained = piece.start > start;
            self.pieces.lock().unwrap().give_back(piece);
            match result {
                Ok(current) => stream = Some(current),
                Err(Fault::Request(error)) if gained && self.is_joinable() => self.job.report(self.mirror, error),
                Err(fault) => return Err(fault),
            }
        }
    }

    /// Stores as much of the piece as the stream has, and leaves the rest in `piece`.
    async fn fill(&self, piece: &mut Range<u64>, stream: &mut Stream) -> Result<(), Fault> {
        while !piece.is_empty() && !stream.left.is_empty() {
            let mut batch = Vec::new();
            let end = piece.end.min(stream.left.end).min(piece.start + BATCH_BYTES);
            let more = self.gather(piece.start..end, stream, &mut batch).await;
            if !batch.is_empty() {
                let (spool, start) = (self.spool.clone(), piece.start);
                let written = tokio::task::spawn_blocking(move || spool.write(start, &batch)).await;
                piece.start = self.job.local(written.unwrap_or_else(|cause| Err(cause.into())))?;
            }
            match more {
                Ok(true) => {}
                Ok(false) if self.body.length.is_none() => {
                    piece.end = piece.start;
                    self.pieces.lock().unwrap().open.clear();
                }
                Ok(false) => return Err(Fault::Request(Error::transient("the connection was cut"))),
                Err(error) => return Err(Fault::Request(error.about("the transfer broke off"))),
            }
        }
        Ok(())
    }

    /// False if the stream ends first. A server without ranges sends what lies before `wanted` too.
    async fn gather(&self, wanted: Range<u64>, stream: &mut Stream, batch: &mut Vec<Bytes>) -> Result<bool> {
        while stream.left.start < wanted.end {
            if stream.held.is_empty() {
                let Some(chunk) = self.mirror.patiently(async { stream.body.next().await.transpose() }).await? else {
                    return Ok(false);
                };
                stream.held = chunk;
            }
            let mut chunk =
                stream.held.split_to((wanted.end - stream.left.start).min(stream.held.len() as u64) as usize);
            let unwanted = wanted.start.saturating_sub(stream.left.start).min(chunk.len() as u64);
            stream.left.start += chunk.len() as u64;
            chunk.advance(unwanted as usize);
            self.mirror.pace().heard(chunk.len() as u64);
            batch.extend(Some(chunk).filter(|chunk| !chunk.is_empty()));
        }
        Ok(true)
    }
}
