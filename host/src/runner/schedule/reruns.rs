//! Under `--watch`: schedules a step again after a change before it, or after one of its services has exited.

use std::time::Duration;

use tokio::time::Instant;

use super::{Schedule, Wake};
use crate::backoff::Backoff;
use crate::error::Error;
use crate::plan::When;
use crate::runner::supervision::{self, RESTART_DELAY};

/// A `restart-on` file that changes this soon after a round may have been written by the service or by a dependent
/// step. Each such restart is delayed for longer, so that the cycle does not keep the service down.
const FEEDBACK_WINDOW: Duration = Duration::from_secs(5);
const FIRST_INPUT_DELAY: Duration = Duration::from_millis(250);
const MAX_INPUT_DELAY: Duration = Duration::from_secs(600);

impl Schedule {
    /// Under `watch`, waits for a reason to run a step that keeps services again.
    pub(super) fn supervise(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        let is_repeatable = self.options.watch && self.runner.plan.steps[index].when == When::Always;
        let Some(result) = slot.result.clone().filter(|_| is_repeatable) else { return };
        if result.status.is_ok() {
            slot.is_supervised = !result.services.is_empty();
        }
        // Retrying the same definition would stop the restored service again.
        if !slot.is_supervised || result.is_rolled_back {
            return;
        }
        let mut backoff = slot.input_backoff.unwrap_or(Backoff::new(FIRST_INPUT_DELAY, MAX_INPUT_DELAY));
        let shared = self.runner.shared.clone();
        self.add_trigger(index, async move {
            if !result.status.is_ok() {
                tokio::time::sleep(RESTART_DELAY).await;
                return Wake::Due(index);
            }
            let input_change = async {
                let start = Instant::now();
                supervision::wait_for_input_change(&shared, &result.services).await;
                if start.elapsed() < FEEDBACK_WINDOW {
                    tokio::time::sleep(backoff.next_delay(None)).await;
                } else {
                    backoff.reset();
                }
                Wake::InputChanged(index, backoff)
            };
            tokio::select! {
                error = supervision::wait_for_exit(&shared, &result.services) => Wake::ServiceExited(index, error),
                wake = input_change => wake,
            }
        });
    }

    pub(super) fn handle_service_exit(&mut self, index: usize, error: &Error) {
        // A round that has begun may have stopped the service itself.
        if !self.slots[index].busy {
            self.fail_step(index, error);
            self.supervise(index);
        }
    }

    /// Runs these steps again, each once no step before it is running or stale.
    pub(super) fn mark_stale(&mut self, indices: &[usize]) {
        for &index in indices {
            let slot = &mut self.slots[index];
            slot.is_stale = slot.result.is_some() || slot.running;
        }
        indices.iter().for_each(|index| self.enqueue_if_stale(*index));
    }

    pub(super) fn enqueue_if_stale(&mut self, index: usize) {
        let is_pending = |other: usize| self.slots[other].busy || self.slots[other].is_stale;
        if self.slots[index].is_stale && !self.runner.plan.steps[index].predecessors().any(is_pending) {
            self.enqueue(index);
        }
    }
}
