//! The host's retry policy: exponential backoff with jitter, and `Retry-After`.

use std::time::{Duration, SystemTime};

use http::header::{DATE, HeaderMap, RETRY_AFTER};

use crate::machine::Machine;

const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub struct Backoff {
    first_delay: Duration,
    max_delay: Duration,
    delay: Duration,
    has_jitter: bool,
}

impl Backoff {
    pub fn new(first_delay: Duration, max_delay: Duration) -> Self {
        Self { first_delay, max_delay, delay: first_delay, has_jitter: true }
    }

    /// Disables jitter on a simulated machine, so that a test case is deterministic.
    pub fn for_machine(self, machine: &Machine) -> Self {
        Self { has_jitter: machine.facts.virtual_time.is_none(), ..self }
    }

    pub fn reset(&mut self) {
        self.delay = self.first_delay;
    }

    /// Doubles with each call, up to `max_delay`. Jitter shortens it by up to half and extends `retry_after` by up
    /// to a quarter, so that machines that fail together do not retry together.
    pub fn next_delay(&mut self, retry_after: Option<Duration>) -> Duration {
        let delay = self.delay;
        self.delay = (delay * 2).min(self.max_delay);
        let retry_after = Duration::from_millis(retry_after.unwrap_or_default().as_micros().div_ceil(1000) as u64);
        (delay - self.draw_jitter(delay / 2)).max(retry_after + self.draw_jitter(retry_after / 4))
    }

    /// In whole milliseconds, as messages show the delay.
    fn draw_jitter(&self, max: Duration) -> Duration {
        Duration::from_millis(if self.has_jitter { fastrand::u64(..=max.as_millis() as u64) } else { 0 })
    }
}

/// An HTTP date is compared with the response's `Date`, since the local clock may be wrong during a boot.
pub fn read_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let retry_after = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let date = headers.get(DATE).and_then(|date| date.to_str().ok());
    let delay = match retry_after.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let now = date.and_then(|date| httpdate::parse_http_date(date).ok()).unwrap_or_else(SystemTime::now);
            httpdate::parse_http_date(retry_after).ok()?.duration_since(now).ok()?
        }
    };
    Some(delay.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn delays_are_spread_within_bounds() {
        let sample_delays = |retry_after| -> BTreeSet<u128> {
            let backoff = Backoff::new(Duration::from_secs(4), Duration::from_secs(4));
            (0..200).map(|_| { backoff }.next_delay(retry_after).as_millis()).collect()
        };
        for (retry_after, bounds) in [(None, 2000..=4000), (Some(Duration::from_secs(8)), 8000..=10_000)] {
            let delays = sample_delays(retry_after);
            assert!(delays.len() > 100 && delays.iter().all(|delay| bounds.contains(delay)), "{delays:?}");
        }
    }
}
