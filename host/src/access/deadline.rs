//! When a step's time is up.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Deadline {
    at: Mutex<Instant>,
    limit: Duration,
    movable: bool,
}

impl Deadline {
    /// `written` is the step's `timeout`, if it has one.
    pub fn start(written: Option<Duration>) -> Self {
        Self { movable: written.is_none(), ..Self::movable(written.unwrap_or(DEFAULT_TIMEOUT)) }
    }

    pub fn movable(limit: Duration) -> Self {
        Self { at: Mutex::new(Instant::now() + limit), limit, movable: true }
    }

    pub fn limit(&self) -> Duration {
        self.limit
    }

    /// Keeps the default deadline at least this far off. A written one never moves.
    pub fn keep_off(&self, distance: Duration) {
        if self.movable {
            let mut at = self.at.lock().unwrap();
            *at = (*at).max(Instant::now() + distance);
        }
    }

    pub async fn passed(&self) {
        loop {
            let at = *self.at.lock().unwrap();
            if at <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(at).await;
        }
    }
}
