//! Gets a verified copy from one mirror.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use http::StatusCode;
use http::header::{ACCEPT_ENCODING, HeaderValue, IF_NONE_MATCH};

use super::decode::Compression;
use super::mirror::Mirror;
use super::pipeline::{Content, Pipeline, Recipe, SPOOL, joined};
use super::receive::{Body, Receiver, status_error};
use super::record::Version;
use super::scratch::Scratch;
use super::spool::Spool;
use super::{Fault, Job};
use crate::access::resolve::Follow;
use crate::digest::fingerprint;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::grants::Use;
use crate::machine::FileKind;

/// A body that may be truncated or of two versions is rejected for good after this many consecutive
/// attempts fail verification at one length.
const MAX_EQUAL_FAILURES: u32 = 5;

/// What one mirror's earlier attempts imply for the next.
#[derive(Default)]
struct AttemptHistory {
    is_splitting_disabled: bool,
    failed_length: u64,
    equal_failure_count: u32,
}

impl AttemptHistory {
    /// Makes a verification failure transient, if `cause` may explain it.
    fn classify_failure(&mut self, error: Error, length: u64, cause: &str) -> Error {
        self.is_splitting_disabled = true;
        self.equal_failure_count = if length == self.failed_length { self.equal_failure_count + 1 } else { 1 };
        self.failed_length = length;
        if self.equal_failure_count >= MAX_EQUAL_FAILURES {
            return error;
        }
        Error::transient(format!("{} ({cause})", error.message))
    }
}

pub struct Fetched {
    pub from: String,
    pub scratch: Scratch,
    pub content: Content,
    pub version: Option<Version>,
    /// The source is a file that other users cannot read.
    pub private: bool,
}

/// A pipeline on a thread of its own, which stops before its scratch directory is removed.
///
/// It is no blocking task of tokio's, as it waits for the network: that would hold a paused clock still.
struct Working {
    spool: Arc<Spool>,
    thread: Option<JoinHandle<Result<Content, Fault>>>,
    /// Closed when the thread ends.
    running: Option<mpsc::Receiver<()>>,
}

impl Working {
    fn start(
        recipe: &Arc<Recipe>,
        scratch: &Scratch,
        spool: Spool,
        own_spool: bool,
        encoding: Option<Compression>,
    ) -> Self {
        let (recipe, scratch, spool) = (recipe.clone(), scratch.directory.clone(), Arc::new(spool));
        let (shared, (alive, running)) = (spool.clone(), mpsc::channel());
        let thread = thread::spawn(move || {
            let _alive = alive;
            Pipeline { recipe: &recipe, spool: &shared, own_spool, scratch: &*scratch }.run(encoding)
        });
        Self { spool, thread: Some(thread), running: Some(running) }
    }

    async fn finish(mut self) -> Result<Content, Fault> {
        self.spool.complete();
        let running = self.running.take();
        drop(tokio::task::spawn_blocking(move || running.map(|running| running.recv())).await);
        joined(self.thread.take().expect("only `drop` takes it too").join())
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        self.spool.abandon();
        drop(self.thread.take().map(JoinHandle::join));
    }
}

impl Job<'_> {
    /// Goes on while the errors are transient. `None` if the mirror says that `have` is current.
    pub(super) async fn persist(
        &self,
        index: usize,
        mirror: &Mirror,
        have: Option<&Version>,
    ) -> Result<Option<Fetched>, Fault> {
        let source = fingerprint(&[mirror.url.as_str()]);
        let have = have.filter(|version| version.source == source).map(|version| &*version.tag);
        let mut history = AttemptHistory::default();
        loop {
            let scratch = self.local(self.scratch.child(index.to_string()))?;
            let result = match &mirror.path {
                Some(path) => self.copy(mirror, path, &scratch, have).await,
                None => self.fetch(mirror, &scratch, have, &mut history).await,
            };
            match result {
                Ok(None) => return Ok(None),
                Ok(Some((content, tag, private))) => {
                    let version = tag.map(|tag| Version { source, tag });
                    return Ok(Some(Fetched { from: mirror.name.clone(), scratch, content, version, private }));
                }
                Err(Fault::Request(error) | Fault::Mirror(error)) if error.kind == ErrorKind::Transient => {
                    drop(scratch);
                    self.back_off(mirror, error).await;
                    mirror.pace().received = 0;
                }
                Err(fault) => return Err(fault),
            }
        }
    }

    pub(super) fn local<T>(&self, result: std::io::Result<T>) -> Result<T, Fault> {
        result.cannot(format_args!("write {}", self.recipe.to)).map_err(Fault::Transfer)
    }

    /// Notes an error, and tells it unless it is the same again.
    pub(super) fn report(&self, mirror: &Mirror, error: Error) {
        let error = mirror.naming(error);
        let mut pace = mirror.pace();
        if pace.error.as_ref().is_none_or(|last| last.message != error.message) {
            self.access.log().warn(&error.message);
        }
        (pace.failing, pace.finishing, pace.error) = (true, false, Some(error));
    }

    pub(super) async fn back_off(&self, mirror: &Mirror, error: Error) {
        self.report(mirror, error);
        let pause = mirror.pace().next_backoff();
        tokio::time::sleep(pause).await;
    }

    async fn copy(
        &self,
        mirror: &Mirror,
        path: &str,
        scratch: &Scratch,
        have: Option<&str>,
    ) -> Result<Option<Made>, Fault> {
        let open = || {
            let file = self.access.reach(path, Use::Read, Follow::All)?.open().cannot(format_args!("read {path}"))?;
            match file.stat().cannot(format_args!("read {path}"))? {
                stat if stat.kind == FileKind::File => Ok((file, stat)),
                _ => Err(Error::failed(format!("cannot read {path}: it is a directory"))),
            }
        };
        let (file, stat) = open().map_err(Fault::Mirror)?;
        let tag = format!("{}-{}-{}", stat.inode, stat.size, stat.modified);
        if have == Some(&tag) {
            return Ok(None);
        }
        mirror.pace().finishing = true;
        let content = Working::start(&self.recipe, scratch, Spool::whole(file), false, None).finish().await?;
        Ok(Some((content, Some(tag), stat.mode & 0o004 == 0)))
    }

    async fn fetch(
        &self,
        mirror: &Mirror,
        scratch: &Scratch,
        have: Option<&str>,
        history: &mut AttemptHistory,
    ) -> Result<Option<Made>, Fault> {
        let mut headers = mirror.headers.clone();
        // What is compressed already gains nothing, and a compressed reply seldom comes in ranges.
        let stores_gzip =
            !self.recipe.unpacks() && [".gz", ".tgz"].iter().any(|suffix| self.recipe.to.ends_with(suffix));
        if !self.recipe.unpacks() && !stores_gzip {
            headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static(Compression::ACCEPTED_ENCODINGS));
        }
        let mut first = headers.clone();
        first.extend(have.and_then(|tag| tag.try_into().ok()).map(|tag| (IF_NONE_MATCH, tag)));
        let reply = self.get(mirror, first).await.map_err(Fault::Mirror)?;
        match reply.status {
            StatusCode::OK => {}
            StatusCode::NOT_MODIFIED if have.is_some() => return Ok(None),
            status => return Err(Fault::Mirror(status_error(status))),
        }
        let body = Body::of(&reply);
        let encoding = body.encoding.as_deref().and_then(Compression::of_encoding);
        // Object stores repeat whatever the uploader put there, so with a hash it is worth a try.
        if let (Some(name), None, None) = (&body.encoding, encoding, &self.recipe.checksum) {
            return Err(Fault::Mirror(Error::failed(format!("the reply has the unknown Content-Encoding {name:?}"))));
        }
        // Servers label a gzip file as an encoding of its content. With a checksum, the pipeline tries both.
        let is_mislabelled = stores_gzip && encoding == Some(Compression::Gzip) && self.recipe.checksum.is_none();
        let encoding = encoding.filter(|_| !is_mislabelled);
        let spool = Spool::empty(self.local(scratch.directory.create(SPOOL))?);
        let working = Working::start(&self.recipe, scratch, spool, true, encoding);
        let receiver = Receiver::new(self, mirror, headers, &body, &working.spool);
        let received = receiver.receive(reply, !history.is_splitting_disabled).await;
        // Servers behind one name may each have their own tag for the same file.
        history.is_splitting_disabled |= received.is_err();
        received?;
        let possible_cause = match body.length {
            None => Some("the response has no Content-Length and may be truncated"),
            Some(_) => receiver.has_unconfirmed_range().then_some("the file may have changed between range requests"),
        };
        drop(receiver);
        mirror.pace().finishing = true;
        let content = match (working.finish().await, possible_cause) {
            (Err(Fault::Mirror(error)), Some(cause)) => {
                return Err(Fault::Mirror(history.classify_failure(error, mirror.pace().received, cause)));
            }
            (result, _) => result?,
        };
        if !matches!(content, Content::File(SPOOL)) {
            // Before anything is synced, so that it need never reach the disk.
            self.local(scratch.directory.remove_file(SPOOL))?;
        }
        Ok(Some((content, body.etag, false)))
    }
}

/// The content, the source's tag for it, and whether it is private.
type Made = (Content, Option<String>, bool);
