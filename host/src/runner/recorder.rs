//! Keeps the record of a run as its events pass.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Phase, Report, RunRecord, Runner, StepRecord};
use crate::error::Result;
use crate::events::{Event, Level, Observer};
use crate::state::State;

const FLUSH_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Recorder {
    next: Arc<dyn Observer>,
    state: State,
    start: Instant,
    record: Mutex<RunRecord>,
    /// The latest warning of each running step, which often says more than its progress.
    warnings: Mutex<HashMap<String, String>>,
    changed: Notify,
}

impl Recorder {
    pub fn new(runner: &Runner, next: Arc<dyn Observer>, note: Option<String>) -> Self {
        let steps = &runner.plan.steps;
        let mut record = RunRecord::new(Phase::Running, note);
        record.plan = runner.plan.sources.0.first().map(|source| source.name.display().to_string());
        for step in steps {
            let waited_for = step.predecessors().map(|index| steps[index].name.clone()).collect();
            record.steps.insert(
                step.name.clone(),
                StepRecord { waited_for, is_optional: step.optional, ..StepRecord::default() },
            );
        }
        let (record, warnings, changed) = (Mutex::new(record), Mutex::default(), Notify::new());
        Self { next, state: runner.shared.state.clone(), start: Instant::now(), record, warnings, changed }
    }

    pub fn flush(&self) {
        let mut record = self.record.lock().unwrap();
        if !record.has_ended() {
            record.duration_ms = self.start.elapsed().as_millis() as u64;
            // The next flush tries again, and the last one reports its failure.
            let _ = record.store(&self.state);
        }
    }

    pub async fn keep_flushing(&self) {
        loop {
            self.changed.notified().await;
            tokio::time::sleep(FLUSH_INTERVAL).await;
            self.flush();
        }
    }

    /// Records a verdict. Later rounds of a loop are stored only if they fail anew, or recover.
    pub fn conclude(&self, runner: &Runner, report: &Report, status: Phase) -> Result<()> {
        let mut record = self.record.lock().unwrap();
        let (first, mut news) = (!record.has_ended(), record.status != status);
        for (step, result) in record.steps.values_mut().zip(&report.results) {
            let error = result.error().map(|error| runner.secrets.mask(error));
            let running = result.services.iter().filter(|service| error.is_none() && service.get_instance().is_some());
            let mut services: Vec<String> = running.map(|service| service.name.clone()).collect();
            services.sort();
            if first || step.error != error || step.services != services {
                news = true;
                (step.services, step.note) = (services, result.note.clone());
                (step.status, step.error, step.doing) = (Some(result.status), error, None);
            }
        }
        news |= record.orphans != report.cleanup.orphans;
        record.orphans.clone_from(&report.cleanup.orphans);
        record.status = status;
        if first {
            record.duration_ms = report.took.as_millis() as u64;
        }
        if news { record.store(&self.state) } else { Ok(()) }
    }

    fn note(&self, name: &str, event: &Event<'_>) {
        let mut record = self.record.lock().unwrap();
        if record.has_ended() {
            return;
        }
        let Some(step) = record.steps.get_mut(name) else { return };
        let mut warnings = self.warnings.lock().unwrap();
        match *event {
            // The error of the attempt before stays, so that `status` can tell what keeps failing.
            Event::Started { .. } => {
                (step.status, step.started_ms) = (None, Some(self.start.elapsed().as_millis() as u64))
            }
            Event::Log(Level::Warning, text) => {
                warnings.insert(name.into(), text.into());
                step.doing = Some(text.into());
            }
            Event::Progress(text) => {
                let warning = warnings.get(name).filter(|warning| !text.contains(*warning));
                step.doing = Some(warning.map_or(text.into(), |warning| format!("{text}\nearlier: {warning}")));
            }
            Event::Ended { status, detail, took, .. } => {
                warnings.remove(name);
                (step.status, step.duration_ms, step.doing) = (Some(status), took.as_millis() as u64, None);
                step.error = detail.filter(|_| !status.is_ok()).map(Into::into);
            }
            _ => return,
        }
        self.changed.notify_one();
    }
}

impl Observer for Recorder {
    fn observe(&self, step: &str, event: Event<'_>) {
        self.note(step, &event);
        self.next.observe(step, event);
    }
}
