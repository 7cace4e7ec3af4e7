//! One source of a download, and how it has fared.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use http::header::{HeaderMap, RANGE};
use tokio::time::Instant;
use url::Url;

use crate::access::http::{header_map, parse_url};
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::grants::shown_url;
use crate::machine::Machine;
use crate::wit::http as wit;

/// The silence after which a connection is given up. It doubles each time, for the sake of a
/// cache that fetches the whole file before it answers.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const MAX_PATIENCE: Duration = Duration::from_secs(160);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

pub struct Mirror {
    pub url: Url,
    pub headers: HeaderMap,
    /// The path of a `file:` URL.
    pub path: Option<String>,
    /// Fit for a message.
    pub name: String,
    pace: Mutex<Pace>,
}

pub struct Pace {
    /// Of the current attempt.
    pub received: u64,
    pub total: Option<u64>,
    /// The most that any attempt has received: starting over is no progress.
    pub furthest: u64,
    pub last_heard: Instant,
    /// Every byte is here, and only work on this machine is left.
    pub finishing: bool,
    /// Nothing has arrived since the last error.
    pub failing: bool,
    pub error: Option<Error>,
    pub patience: Duration,
    /// The latest `Retry-After` since the last backoff.
    pub retry_after: Option<Duration>,
    backoff: Backoff,
}

impl Mirror {
    pub fn parse(given: &wit::Mirror, machine: &Machine) -> Result<Self> {
        let (url, headers) = (parse_url(&given.url)?, header_map(&given.headers)?);
        if headers.contains_key(RANGE) {
            return Err(Error::invalid("the header \"Range\" is set by the host alone in a download"));
        }
        let path = (url.scheme() == "file").then(|| {
            let path = url.to_file_path().ok().and_then(|path| path.into_os_string().into_string().ok());
            path.ok_or_else(|| Error::invalid(format!("{} names no path on this machine", shown_url(&url))))
        });
        let path = path.transpose()?;
        let name = path.clone().unwrap_or_else(|| shown_url(&url));
        let mut pace = Pace::new();
        pace.backoff = pace.backoff.for_machine(machine);
        Ok(Self { url, headers, path, name, pace: Mutex::new(pace) })
    }

    pub fn pace(&self) -> MutexGuard<'_, Pace> {
        self.pace.lock().unwrap()
    }

    pub fn naming(&self, error: Error) -> Error {
        if error.message.contains(&self.name) { error } else { error.about(&self.name) }
    }

    /// Gives up on `waiting` after a silence.
    pub async fn patiently<T>(&self, waiting: impl Future<Output = Result<T>>) -> Result<T> {
        let patience = self.pace().patience;
        tokio::time::timeout(patience, waiting).await.unwrap_or_else(|_| {
            self.pace().patience = (patience * 2).min(MAX_PATIENCE);
            Err(Error::transient(format!("stalled: nothing came for {}", humantime::format_duration(patience))))
        })
    }
}

impl Pace {
    pub fn new() -> Self {
        Self {
            received: 0,
            total: None,
            furthest: 0,
            last_heard: Instant::now(),
            finishing: false,
            failing: false,
            error: None,
            patience: FIRST_PATIENCE,
            retry_after: None,
            backoff: Backoff::new(FIRST_BACKOFF, MAX_BACKOFF),
        }
    }

    /// `new` of the bytes that just came had not come before in this attempt.
    pub fn heard(&mut self, new: u64) {
        (self.last_heard, self.failing) = (Instant::now(), false);
        self.received += new;
        if self.received > self.furthest {
            self.furthest = self.received;
            self.backoff.reset();
        }
    }

    pub fn next_backoff(&mut self) -> Duration {
        self.backoff.next_delay(self.retry_after.take())
    }
}
