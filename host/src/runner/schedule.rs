//! Starts each step as soon as those before it have ended, and again when a loop or a retry says so.

#[cfg(test)]
mod properties;
mod reruns;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::recorder::Recorder;
use super::scope::Earlier;
use super::watch::Alarm;
use super::{Cleanup, Phase, Report, Runner, StepResult};
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::events::{Event, Observer, Status};
use crate::plan::{Plan, reachable, successors};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(32);

pub struct Options {
    /// Run only these steps and what they need. Empty for all.
    pub only: Vec<usize>,
    /// Keep steps with `every` or `watch` going, and restart services that exit or whose `restart-on` files change.
    pub watch: bool,
    /// Also remove orphaned services and mounts.
    pub prune: bool,
    /// After a transient failure, go on from the steps that failed, for as long as it takes.
    pub persist: bool,
    /// It only prepares another run, for this purpose, so its end is no verdict.
    pub preparing: Option<String>,
    pub observer: Arc<dyn Observer>,
}

impl Options {
    /// Every step, once.
    pub fn once(observer: Arc<dyn Observer>) -> Self {
        Self { only: Vec::new(), watch: false, prune: false, persist: false, preparing: None, observer }
    }
}

enum Wake {
    Ended(usize, Box<StepResult>, Option<Alarm>),
    Due(usize),
    /// A `restart-on` file of one of the step's services has changed. The backoff applies to its next change.
    InputChanged(usize, Backoff),
    ServiceExited(usize, Error),
    Retry,
}

#[derive(Default)]
struct Slot {
    /// Of its latest round.
    result: Option<Arc<StepResult>>,
    /// How many of the steps before it have no result.
    waiting_for: usize,
    /// It is in the queue, or running.
    busy: bool,
    running: bool,
    /// A round of its loop is due, and waits for a step before it that a retry has opened again.
    overdue: bool,
    /// A step before it has changed something since its latest round began.
    is_stale: bool,
    /// It has kept a service in this process, so it is retried until it succeeds.
    is_supervised: bool,
    input_backoff: Option<Backoff>,
    /// The tasks that wait for its next round to be due.
    triggers: Vec<AbortHandle>,
    successes: u64,
}

struct Schedule {
    runner: Arc<Runner>,
    options: Options,
    recorder: Arc<Recorder>,
    selected: Vec<bool>,
    successors: Vec<Vec<usize>>,
    slots: Vec<Slot>,
    ready: VecDeque<usize>,
    running: usize,
    /// How many steps have no result.
    open: usize,
    /// The verdict of this pass, once all steps have ended.
    phase: Phase,
    cleanup: Cleanup,
    backoff: Backoff,
    tasks: JoinSet<Wake>,
    start: Instant,
}

impl Runner {
    /// Runs the plan until it is done, or until `stop`. Fails only if the state directory does.
    pub async fn run(self: &Arc<Self>, options: Options, stop: impl Future<Output = ()>) -> Result<Report> {
        let _held = self.shared.state.lock()?;
        if self.shared.state.is_on_disk() {
            self.save_cache()?;
        }
        self.open_inventory().await?;
        let recorder = Arc::new(Recorder::new(self, options.observer.clone(), options.preparing.clone()));
        recorder.flush();
        let mut schedule = Schedule {
            runner: self.clone(),
            recorder: recorder.clone(),
            selected: selection(&self.plan, &options.only),
            options,
            successors: successors(&self.plan.steps),
            slots: self.plan.steps.iter().map(|_| Slot::default()).collect(),
            ready: VecDeque::new(),
            running: 0,
            open: 0,
            phase: Phase::Running,
            cleanup: Cleanup::default(),
            backoff: Backoff::new(FIRST_BACKOFF, LONGEST_BACKOFF).for_machine(self.machine()),
            tasks: JoinSet::new(),
            start: Instant::now(),
        };
        let interrupted = tokio::select! {
            biased;
            () = stop => true,
            () = recorder.keep_flushing() => false,
            result = schedule.drive() => result.map(|()| false)?,
        };
        // Dropping a step kills its programs.
        schedule.tasks.shutdown().await;
        let report = schedule.report(interrupted);
        if interrupted {
            recorder.conclude(self, &report, if report.is_ok(&self.plan) { Phase::Ok } else { Phase::Failed })?;
        }
        Ok(report)
    }
}

fn selection(plan: &Plan, only: &[usize]) -> Vec<bool> {
    let count = plan.steps.len();
    if only.is_empty() { vec![true; count] } else { reachable(count, only, |index| &plan.steps[index].needs) }
}

impl Schedule {
    async fn drive(&mut self) -> Result<()> {
        self.runner.remove_unclaimable_orphans(&self.options, &mut self.cleanup).await;
        self.runner.vacate_mount_points(&self.options, &mut self.cleanup).await;
        self.open_pass();
        loop {
            while self.running < crate::resources::get_max_running_steps()
                && let Some(index) = self.ready.pop_front()
            {
                self.begin(index);
                if !self.ready.is_empty() {
                    // Waits for a free worker: each live instance makes every fork slower.
                    let _ = tokio::spawn(async {}).await;
                }
            }
            if self.open == 0
                && self.slots.iter().all(|slot| !slot.busy || slot.result.as_ref().is_some_and(|r| r.status.is_ok()))
            {
                self.conclude().await?;
            }
            match self.tasks.join_next().await {
                None => return Ok(()),
                Some(Ok(Wake::Due(index))) if self.slots[index].result.is_some() => self.enqueue(index),
                Some(Ok(Wake::Due(_))) => {}
                Some(Ok(Wake::InputChanged(index, backoff))) => {
                    self.slots[index].input_backoff = Some(backoff);
                    self.mark_stale(&[index]);
                }
                Some(Ok(Wake::ServiceExited(index, error))) => self.handle_service_exit(index, &error),
                Some(Ok(Wake::Retry)) => self.retry(),
                Some(Ok(Wake::Ended(index, result, alarm))) => {
                    self.running -= 1;
                    self.end(index, *result);
                    if let Some(alarm) = alarm {
                        self.add_trigger(index, async move {
                            alarm.rings().await;
                            Wake::Due(index)
                        });
                    }
                    self.supervise(index);
                }
                Some(Err(failure)) if failure.is_cancelled() => {}
                Some(Err(failure)) => std::panic::resume_unwind(failure.into_panic()),
            }
        }
    }

    /// Queues each step that has no result, once those before it have one.
    fn open_pass(&mut self) {
        let open: Vec<usize> = (0..self.slots.len()).filter(|index| self.slots[*index].result.is_none()).collect();
        for &index in &open {
            let before = self.runner.plan.steps[index].predecessors();
            self.slots[index].waiting_for = before.filter(|other| self.slots[*other].result.is_none()).count();
            if self.slots[index].waiting_for == 0 {
                self.enqueue(index);
            }
        }
        (self.open, self.phase) = (open.len(), Phase::Running);
    }

    fn enqueue(&mut self, index: usize) {
        if !std::mem::replace(&mut self.slots[index].busy, true) {
            self.ready.push_back(index);
        }
    }

    fn add_trigger(&mut self, index: usize, trigger: impl Future<Output = Wake> + Send + 'static) {
        let handle = self.tasks.spawn(trigger);
        self.slots[index].triggers.push(handle);
    }

    /// Makes a step that has succeeded count as failed.
    fn fail_step(&mut self, index: usize, error: &Error) {
        let Some(result) = self.slots[index].result.clone() else { return };
        let reason = Some(self.runner.secrets.mask(&error.message));
        let failed = StepResult { status: Status::Failed, reason, ..(*result).clone() };
        self.announce(index, &failed, false);
        self.slots[index].result = Some(failed.into());
    }

    fn begin(&mut self, index: usize) {
        self.slots[index].is_stale = false;
        let (runner, observer) = (self.runner.clone(), self.recorder.clone());
        let steps = &runner.plan.steps;
        if !self.selected[index] {
            return self.settle(index, StepResult::because(Status::Skipped, "it was not selected".into()));
        }
        if steps[index].predecessors().any(|other| self.slots[other].result.is_none()) {
            (self.slots[index].busy, self.slots[index].overdue) = (false, true);
            return;
        }
        let result_of = |other: usize| Some((steps[other].name.clone(), self.slots[other].result.clone()?));
        let mut needed = steps[index].needs.iter().filter_map(|other| result_of(*other));
        if let Some((name, result)) = needed.find(|(_, result)| !result.status.is_ok()) {
            let fate = if result.status == Status::Failed { "failed" } else { "is blocked" };
            return self.end(index, StepResult::because(Status::Blocked, format!("it needs {name}, which {fate}")));
        }
        let earlier: Earlier = steps[index].predecessors().filter_map(result_of).collect();
        let slot = &mut self.slots[index];
        let (again, successes, start, watch) = (slot.result.is_some(), slot.successes, self.start, self.options.watch);
        slot.running = true;
        slot.triggers.drain(..).for_each(|trigger| trigger.abort());
        self.running += 1;
        self.tasks.spawn(async move {
            let step = &runner.plan.steps[index];
            let (round, began) = (runner.round(step, observer), Instant::now());
            round.log.emit(Event::Started { again });
            // Set before the round, so that a change during it brings another.
            let alarm = (watch && step.repeats()).then(|| Alarm::set(step, &round.log));
            let result = runner.run_step(step, &earlier, &round, successes).await;
            Wake::Ended(index, StepResult { started: began - start, took: began.elapsed(), ..result }.into(), alarm)
        });
    }

    fn end(&mut self, index: usize, result: StepResult) {
        self.announce(index, &result, self.slots[index].result.is_some());
        self.settle(index, result);
    }

    fn announce(&self, index: usize, result: &StepResult, again: bool) {
        let event = Event::Ended { status: result.status, detail: result.reason.as_deref(), took: result.took, again };
        self.recorder.observe(&self.runner.plan.steps[index].name, event);
    }

    fn settle(&mut self, index: usize, result: StepResult) {
        let (slot, ok) = (&mut self.slots[index], result.status.is_ok());
        slot.successes += u64::from(matches!(result.status, Status::Changed | Status::Unchanged));
        (slot.busy, slot.running, slot.overdue) = (false, false, false);
        let has_news = slot.result.as_ref().is_some_and(|before| {
            result.status == Status::Changed || ok && before.status.is_ok() && before.outputs != result.outputs
        });
        let before = slot.result.replace(Arc::new(result));
        if has_news {
            let is_dependent = reachable(self.slots.len(), &self.successors[index], |other| &self.successors[other]);
            let dependents: Vec<usize> = (0..self.slots.len()).filter(|other| is_dependent[*other]).collect();
            self.mark_stale(&dependents);
        }
        self.enqueue_if_stale(index);
        self.open -= usize::from(before.is_none());
        for position in 0..self.successors[index].len() {
            let next = self.successors[index][position];
            let slot = &mut self.slots[next];
            let due = match (&before, &slot.result) {
                (None, None) => {
                    slot.waiting_for -= 1;
                    slot.waiting_for == 0
                }
                (None, Some(_)) => slot.overdue,
                // A loop has recovered, so what it blocked gets another chance. A blocked loop has no alarm.
                (Some(before), Some(theirs)) => ok && !before.status.is_ok() && theirs.status == Status::Blocked,
                _ => false,
            };
            if due {
                self.enqueue(next);
            }
            self.enqueue_if_stale(next);
        }
    }

    /// Every step has a result: gives the verdict, or sets the time of the next attempt.
    async fn conclude(&mut self) -> Result<()> {
        let fresh = self.phase == Phase::Running;
        if fresh {
            self.check_services().await?;
            let results = self.report(false).results;
            self.runner.settle_orphans(&self.options, &results, &mut self.cleanup).await?;
        }
        let report = self.report(false);
        let phase = match report.is_ok(&self.runner.plan) {
            true => Phase::Ok,
            false if self.phase == Phase::Retrying => Phase::Retrying,
            false if fresh && self.options.persist && report.results.iter().any(|result| result.transient) => {
                Phase::Retrying
            }
            false => Phase::Failed,
        };
        if fresh && phase == Phase::Retrying {
            let pause = self.backoff.next_delay(None);
            self.tasks.spawn(async move {
                tokio::time::sleep(pause).await;
                Wake::Retry
            });
            self.options.observer.conclude(&format!(
                "{}\nTrying again in {} s",
                report.summary(&self.runner),
                pause.as_secs_f64().round()
            ));
        } else if phase != self.phase && self.options.persist && self.options.preparing.is_none() {
            self.options.observer.conclude(&report.summary(&self.runner));
        }
        self.phase = phase;
        let is_verdict = self.options.preparing.is_none() || phase == Phase::Retrying;
        self.recorder.conclude(&self.runner, &report, if is_verdict { phase } else { Phase::Running })
    }

    /// Opens again the steps that did not succeed, those that waited to hear of them, and those whose
    /// services must be seen alive. What has succeeded is not repeated.
    fn retry(&mut self) {
        if self.phase != Phase::Retrying {
            return;
        }
        let unsure = |slot: &Slot| {
            slot.result.as_ref().is_some_and(|result| !result.status.is_ok() || !result.services.is_empty())
        };
        let mut pending: Vec<usize> = (0..self.slots.len()).filter(|index| unsure(&self.slots[*index])).collect();
        while let Some(index) = pending.pop() {
            let slot = &mut self.slots[index];
            if !slot.busy
                && let Some(result) = slot.result.take()
            {
                slot.triggers.drain(..).for_each(|trigger| trigger.abort());
                slot.is_stale = false;
                let listens =
                    |next: &&usize| !result.status.is_ok() && self.runner.plan.steps[**next].after.contains(&index);
                pending.extend(self.successors[index].iter().filter(listens));
            }
        }
        self.open_pass();
    }

    /// A service that died while later steps ran fails its step after all.
    async fn check_services(&mut self) -> Result<()> {
        for index in 0..self.slots.len() {
            let slot = &self.slots[index];
            let Some(result) = slot.result.clone().filter(|result| result.status.is_ok() && !slot.busy) else {
                continue;
            };
            for service in &result.services {
                if let Err(mut error) = service.check(&self.runner.shared).await {
                    if let Some(round) = &result.round {
                        round.roll_back(&mut error).await;
                    }
                    self.fail_step(index, &error);
                    self.runner.forget_done(&self.runner.plan.steps[index])?;
                    break;
                }
            }
        }
        Ok(())
    }

    fn report(&self, interrupted: bool) -> Report {
        let results = self.slots.iter().enumerate().map(|(index, slot)| {
            slot.result.clone().unwrap_or_else(|| {
                let status = if slot.running { Status::Failed } else { Status::Blocked };
                let result = StepResult::because(status, "the run was interrupted".into());
                self.announce(index, &result, false);
                result.into()
            })
        });
        Report { results: results.collect(), took: self.start.elapsed(), interrupted, cleanup: self.cleanup.clone() }
    }
}
