//! The retry policy: jitter, and `Retry-After`.

use std::cell::Cell;
use std::time::UNIX_EPOCH;

use crate::bindings::wasi::clocks::monotonic_clock;
use crate::bindings::wasi::random::insecure;
use crate::http::Response;
use crate::step;

const MAX_RETRY_AFTER_SECONDS: u64 = 3600;

thread_local! {
    /// The monotonic time in milliseconds before which a server has asked for no retry. 0 if none has.
    static RETRY_AT_MS: Cell<u64> = const { Cell::new(0) };
}

fn get_monotonic_ms() -> u64 {
    monotonic_clock::now() / 1_000_000
}

/// A random value in `0..=max`. The simulated machine's generator returns `u64::MAX`, which gives 0.
fn draw_jitter(max: u64) -> u64 {
    !insecure::get_insecure_random_u64() % (max + 1)
}

/// Shortens `delay_ms` by up to half, so that machines that fail together do not retry together.
pub fn apply_jitter(delay_ms: u64) -> u64 {
    delay_ms - draw_jitter(delay_ms / 2)
}

/// In seconds. A date is compared with the response's `Date`, since the local clock may be wrong during a boot.
fn parse_retry_after(response: &Response) -> Option<u64> {
    let parse_date =
        |text: &str| Some(httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs());
    let value = response.header("retry-after")?.trim();
    if let Ok(seconds) = value.parse() {
        return Some(seconds);
    }
    let now = response.header("date").and_then(parse_date).unwrap_or_else(step::unix_time);
    Some(parse_date(value)?.saturating_sub(now))
}

/// Records the `Retry-After` of an error response, extended by up to a quarter.
pub fn record_retry_after(response: &Response) {
    if response.status >= 400
        && let Some(seconds) = parse_retry_after(response)
    {
        let delay_ms = seconds.min(MAX_RETRY_AFTER_SECONDS) * 1000;
        defer_retry(get_monotonic_ms() + delay_ms + draw_jitter(delay_ms / 4));
    }
}

pub fn defer_retry(retry_at_ms: u64) {
    RETRY_AT_MS.set(RETRY_AT_MS.get().max(retry_at_ms));
}

/// The latest retry time that was recorded since the last call.
pub fn take_retry_time() -> u64 {
    RETRY_AT_MS.take()
}

pub fn get_delay_until(retry_at_ms: u64) -> u64 {
    retry_at_ms.saturating_sub(get_monotonic_ms())
}
