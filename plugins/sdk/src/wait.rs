//! Waiting and retrying. Each repeats an attempt while its error is transient, and returns any
//! other error at once. The step's deadline bounds them all, and quotes the last error.
//! None repeats an attempt before the `Retry-After` of a response that the attempt received.

use crate::step::{self, Stopwatch};
use crate::{Duration, Error, ErrorKind, Result, backoff};

/// Polls for something near that is on its way, such as a daemon that is starting.
pub fn until<T>(subject: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    repeat(subject, None, poll_interval, attempt)
}

/// As [`until`], but after `limit` it returns the last error, still transient.
pub fn within<T>(limit: Duration, subject: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    repeat(subject, Some(limit), poll_interval, attempt)
}

/// Retries a call to something that others share, backing off from 100 ms to 10 s, with jitter.
pub fn retry<T>(subject: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    repeat(subject, None, get_backoff_interval, attempt)
}

/// As [`retry`], but after `limit` it returns the last error, still transient.
pub fn retry_within<T>(limit: Duration, subject: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    repeat(subject, Some(limit), get_backoff_interval, attempt)
}

/// A hundredth of the wait so far: a quick start is noticed quickly, and a long wait is cheap.
fn poll_interval(waited_ms: u64) -> u64 {
    (waited_ms / 100).clamp(10, 500)
}

fn get_backoff_interval(waited_ms: u64) -> u64 {
    backoff::apply_jitter(waited_ms.clamp(100, 10_000))
}

/// For a plugin's own retry loop: `delay` with jitter, or longer if a response since the last call had `Retry-After`.
pub fn get_retry_delay(delay: Duration) -> Duration {
    let retry_after_ms = backoff::get_delay_until(backoff::take_retry_time());
    Duration::millis(backoff::apply_jitter(delay.as_millis()).max(retry_after_ms))
}

fn repeat<T>(
    subject: &str,
    limit: Option<Duration>,
    interval: fn(u64) -> u64,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let stopwatch = Stopwatch::start();
    loop {
        // An enclosing loop's `Retry-After` is for another server.
        let outer_retry_at_ms = backoff::take_retry_time();
        let result = attempt();
        let retry_at_ms = backoff::take_retry_time();
        backoff::defer_retry(outer_retry_at_ms);
        let cause = match result {
            Err(error) if error.kind == ErrorKind::Transient => error.message,
            result => return result,
        };
        let waited = stopwatch.elapsed().as_millis();
        let retry_after_ms = backoff::get_delay_until(retry_at_ms);
        let mut pause = interval(waited).max(retry_after_ms);
        if let Some(limit) = limit {
            let remaining_ms = limit.as_millis().saturating_sub(waited);
            if remaining_ms == 0 || retry_after_ms > remaining_ms {
                backoff::defer_retry(retry_at_ms);
                let reason = if remaining_ms == 0 { " after" } else { ", whose Retry-After exceeds the limit of" };
                return Err(Error::transient(format!("gave up on {subject}{reason} {limit}: {cause}")));
            }
            pause = pause.min(remaining_ms);
        }
        step::progress(format!("waiting for {subject}: {cause}"));
        step::pause(Duration::millis(pause));
    }
}
