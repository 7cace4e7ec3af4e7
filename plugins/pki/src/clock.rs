//! Validity periods on a machine whose clock is wrong, or was wrong when a certificate was issued.

use std::ops::Range;

use bootwright_sdk::prelude::*;
use bootwright_sdk::step::Stopwatch;

use crate::certificate::Certificate;

/// 2026-01-01. This code is newer, so an earlier time is that of an unset clock.
const EARLIEST_PLAUSIBLE_TIME: u64 = 1_767_225_600;
/// 2016-01-01. A ten-year CA that starts earlier has expired by [`EARLIEST_PLAUSIBLE_TIME`].
const EARLIEST_PLAUSIBLE_CA_START: u64 = 1_451_606_400;
/// Lets a machine whose clock is a little behind accept a new certificate.
const BACKDATING_SECONDS: u64 = 300;
/// How far a plausible clock may lag, as one that starts at the build date of an old image does.
const MAX_LAG_SECONDS: u64 = 5 * 365 * 86_400;
const SYNCHRONIZATION_TIMEOUT: Duration = Duration::seconds(5);

/// What to do about a certificate whose validity period suggests that the clock is wrong.
#[derive(Clone, Copy, PartialEq)]
pub enum ClockTrust {
    /// Return a transient error: time synchronization may be about to set the clock.
    Unconfirmed,
    /// Take the clock as right.
    Trusted,
}

pub fn await_plausible_time() -> Result<()> {
    wait::until("the clock to be set", || match step::unix_time() {
        EARLIEST_PLAUSIBLE_TIME.. => Ok(()),
        _ => Err(Error::transient("the system time is before 2026, so new certificates would expire too early")),
    })
}

/// Returns when the clock is stepped, or after [`SYNCHRONIZATION_TIMEOUT`].
pub fn await_synchronization(cause: &Error) {
    let (start_time, stopwatch) = (step::unix_time(), Stopwatch::start());
    step::progress(format!("waiting for time synchronization: {}", cause.message));
    let is_stepped = || step::unix_time().abs_diff(start_time + stopwatch.elapsed().0.as_secs()) > 2;
    while stopwatch.elapsed() < SYNCHRONIZATION_TIMEOUT && !is_stepped() {
        step::pause(Duration::millis(100));
    }
}

/// Whether it had expired before any plausible time, so that no cluster can depend on its dates.
pub fn is_from_unset_clock(ca: &Certificate) -> bool {
    let period = ca.get_validity_period();
    period.start < EARLIEST_PLAUSIBLE_CA_START && period.end < EARLIEST_PLAUSIBLE_TIME
}

/// The period of a new certificate, in Unix seconds. If the clock is outside the period of the one that it replaces,
/// either may be wrong, so the new period covers both and stays valid when the clock is corrected.
pub fn choose_validity_period(lifetime: Duration, replaced: Option<&Certificate>) -> Range<u64> {
    let now = step::unix_time();
    let mut period = now.saturating_sub(BACKDATING_SECONDS)..now.saturating_add(lifetime.0.as_secs());
    if let Some(old) = replaced.map(Certificate::get_validity_period) {
        if old.end <= now && old.start >= EARLIEST_PLAUSIBLE_TIME {
            period.start = period.start.min(old.start);
        }
        if now < old.start && old.start - now < MAX_LAG_SECONDS {
            period.end = period.end.max(old.end);
        }
    }
    period
}
