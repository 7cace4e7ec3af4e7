//! Chooses among mirrors while they run.
//!
//! They start in order, the next one as soon as all that run are failing, silent or crawling. A
//! silent one is left running, as it may still be the best; of several that send, the one that
//! will finish first is kept.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, MissedTickBehavior};

use super::attempt::Fetched;
use super::mirror::{Mirror, Pace};
use super::record::Version;
use super::{Fault, Job};
use crate::error::{Error, ErrorKind, Result};
use crate::events::Flow;

const TICK: Duration = Duration::from_millis(50);
/// The silence after which the next mirror is started too.
const HEDGE: Duration = Duration::from_millis(500);
/// The same, where the next mirror has lost to this one before.
const SECOND_HEDGE: Duration = Duration::from_secs(5);
/// Rates are compared over this long.
const WINDOW: Duration = Duration::from_secs(2);
/// In bytes a second: below this, a mirror that has not been tried is worth trying.
const CRAWL: f64 = 100e3;
/// In bytes a second: above this, a transfer outlasts the default deadline.
const MIN_RATE: f64 = 10e3;
/// A transfer that ends sooner shows no bar.
const BAR_AFTER: Duration = Duration::from_millis(200);

struct Runner<'a> {
    index: usize,
    mirror: &'a Mirror,
    attempt: BoxFuture<'a, Result<Option<Fetched>, Fault>>,
    gauge: Gauge,
}

/// Measures a mirror's rate, window by window.
struct Gauge {
    since: Instant,
    received: u64,
    furthest: u64,
    /// Over the last whole window.
    rate: Option<f64>,
}

impl Gauge {
    fn start(pace: &Pace, now: Instant) -> Self {
        Self { since: now, received: pace.received, furthest: pace.furthest, rate: None }
    }

    fn rate_so_far(&self, pace: &Pace, now: Instant) -> f64 {
        pace.received.saturating_sub(self.received) as f64 / (now - self.since).as_secs_f64()
    }

    /// True at the end of a window in which the transfer has earned more time.
    fn advance(&mut self, pace: &Pace, now: Instant) -> bool {
        let elapsed = now - self.since;
        if elapsed < WINDOW {
            return false;
        }
        let earned = (pace.furthest - self.furthest) as f64 / elapsed.as_secs_f64() >= MIN_RATE;
        *self = Self { rate: Some(self.rate_so_far(pace, now)), ..Self::start(pace, now) };
        earned
    }
}

impl Runner<'_> {
    /// Why another mirror should start. `fresh` if that one has not run before.
    fn lapse(&self, fresh: bool) -> Option<&'static str> {
        let pace = self.mirror.pace();
        match () {
            () if pace.finishing => None,
            () if pace.failing => Some("failing"),
            () if pace.last_heard.elapsed() >= if fresh { HEDGE } else { SECOND_HEDGE } => Some("silent"),
            () if fresh && self.gauge.rate.is_some_and(|rate| rate < CRAWL) => Some("slow"),
            () => None,
        }
    }

    /// `None` unless it is sending.
    fn seconds_left(&self, total: u64) -> Option<f64> {
        let pace = self.mirror.pace();
        let rate = self.gauge.rate.filter(|rate| *rate > 0.0 && !pace.finishing && !pace.failing)?;
        Some(total.saturating_sub(pace.received) as f64 / rate)
    }
}

impl Job<'_> {
    /// `None` if a mirror says that `have` is current.
    pub(super) async fn race(&self, mirrors: &[Mirror], have: Option<&Version>) -> Result<Option<Fetched>> {
        let mut waiting: Vec<usize> = (0..mirrors.len()).collect();
        let mut outrun = vec![false; mirrors.len()];
        let mut runners: Vec<Runner<'_>> = Vec::new();
        let started = Instant::now();
        let mut ticks = tokio::time::interval_at(started + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if let Some(&index) = waiting.first()
                && let Some(lapses) =
                    runners.iter().map(|runner| runner.lapse(!outrun[index])).collect::<Option<Vec<_>>>()
            {
                let mirror = &mirrors[waiting.remove(0)];
                if let Some((runner, lapse @ ("silent" | "slow"))) = runners.last().zip(lapses.last().copied()) {
                    self.access.log().warn(&format!("{} is {lapse}: trying {} too", runner.mirror.name, mirror.name));
                }
                let mut pace = mirror.pace();
                (pace.received, pace.last_heard, pace.failing) = (0, Instant::now(), false);
                let gauge = Gauge::start(&pace, Instant::now());
                runners.push(Runner { index, mirror, attempt: self.persist(index, mirror, have).boxed(), gauge });
            }
            if runners.is_empty() {
                return Err(self.all_failed(mirrors));
            }
            self.show(mirrors, &runners, started.elapsed() >= BAR_AFTER);
            let ended = tokio::select! {
                biased;
                ended = first_to_end(&mut runners) => Some(ended),
                _ = ticks.tick() => None,
            };
            match ended {
                Some((_, Ok(fetched))) => return Ok(fetched),
                Some((_, Err(Fault::Transfer(error)))) => return Err(error),
                Some((mirror, Err(Fault::Request(error) | Fault::Mirror(error)))) => match mirrors {
                    [_] => return Err(mirror.naming(error)),
                    _ => self.report(mirror, error),
                },
                None => {
                    self.measure(&mut runners);
                    // Only once, so that two mirrors cannot take turns at starting over.
                    if let Some(slowest) = slowest(&runners).filter(|slowest| !outrun[runners[*slowest].index]) {
                        let index = runners.remove(slowest).index;
                        outrun[index] = true;
                        waiting.push(index);
                    }
                }
            }
        }
    }

    fn measure(&self, runners: &mut [Runner<'_>]) {
        let deadline = &self.access.round.deadline;
        for runner in runners {
            if runner.gauge.advance(&runner.mirror.pace(), Instant::now()) {
                deadline.keep_off(deadline.limit());
            }
        }
    }

    /// A time-out quotes the progress, so that holds each error that still stands.
    fn show(&self, mirrors: &[Mirror], runners: &[Runner<'_>], with_bar: bool) {
        let log = self.access.log();
        let rank = |runner: &&Runner<'_>| {
            let pace = runner.mirror.pace();
            (pace.finishing, !pace.failing, pace.received)
        };
        let Some(leader) = runners.iter().max_by_key(rank) else { return };
        let (finishing, healthy, received) = rank(&leader);
        let name = &leader.mirror.name;
        match errors(mirrors) {
            _ if finishing && self.recipe.unpacks() => log.progress(&format!("unpacking {name}")),
            errors if errors.is_empty() || healthy && received > 0 => log.progress(&format!("downloading {name}")),
            errors => log.progress(&format!("downloading {name}, after: {}", joined_messages(&errors))),
        }
        let pace = leader.mirror.pace();
        let flow = (with_bar && received > 0 && !finishing).then(|| {
            let rate = leader.gauge.rate.unwrap_or_else(|| leader.gauge.rate_so_far(&pace, Instant::now()));
            Flow { received, total: pace.total, rate: rate as u64 }
        });
        log.transfer(flow);
    }

    fn all_failed(&self, mirrors: &[Mirror]) -> Error {
        let errors = errors(mirrors);
        let kind = errors
            .iter()
            .map(|error| error.kind)
            .reduce(|one, other| if one == other { one } else { ErrorKind::Failed });
        let message = format!("no mirror gave {}: {}", self.recipe.to, joined_messages(&errors));
        Error::new(kind.unwrap_or(ErrorKind::Failed), message)
    }
}

fn errors(mirrors: &[Mirror]) -> Vec<Error> {
    mirrors.iter().filter_map(|mirror| mirror.pace().error.clone()).collect()
}

fn joined_messages(errors: &[Error]) -> String {
    errors.iter().map(|error| &*error.message).collect::<Vec<_>>().join("; ")
}

/// Takes the runner that ends out of the list.
async fn first_to_end<'a>(runners: &mut Vec<Runner<'a>>) -> (&'a Mirror, Result<Option<Fetched>, Fault>) {
    poll_fn(|context| {
        for position in 0..runners.len() {
            if let Poll::Ready(result) = runners[position].attempt.poll_unpin(context) {
                return Poll::Ready((runners.remove(position).mirror, result));
            }
        }
        Poll::Pending
    })
    .await
}

/// The position of the one that will finish last, if several are sending.
fn slowest(runners: &[Runner<'_>]) -> Option<usize> {
    // With no length to go by, the rates alone decide.
    let total = runners.iter().filter_map(|runner| runner.mirror.pace().total).max().unwrap_or(u64::MAX);
    let sending: Vec<_> =
        runners.iter().enumerate().filter_map(|(at, runner)| Some((at, runner.seconds_left(total)?))).collect();
    sending.iter().max_by(|one, other| one.1.total_cmp(&other.1)).filter(|_| sending.len() > 1).map(|(at, _)| *at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_bytes_above_the_minimum_rate_earn_time() {
        let (mut pace, start) = (Pace::new(), Instant::now());
        let mut gauge = Gauge::start(&pace, start);
        let mut window = |number: u32, pace: &Pace| gauge.advance(pace, start + WINDOW * number);
        pace.heard(1_000_000);
        assert!(window(1, &pace));
        pace.heard(19_000);
        assert!(!window(2, &pace), "a trickle");
        pace.received = 0;
        pace.heard(1_000_000);
        assert!(!window(3, &pace), "the same bytes again");
        pace.heard(40_000);
        assert!(window(4, &pace));
    }
}
