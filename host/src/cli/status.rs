//! `bootwright status`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use super::session::{StateArgs, block_on};
use super::{Exit, terminal, timeline};
use crate::boot::install::ENABLING_LINK;
use crate::error::{Error, IoContext, Result};
use crate::machine::real;
use crate::runner::{Phase, RunRecord};
use crate::state::State;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// Wait until the run has ended. Where bootwright is installed, that is this boot's run
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "30m", value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Print it as one JSON object
    #[arg(long)]
    json: bool,
    /// Also draw the timeline in this file
    #[arg(long, value_name = "FILE.svg")]
    timeline: Option<PathBuf>,
    #[command(flatten)]
    state: StateArgs,
}

pub fn status(args: Args) -> Result<Exit> {
    args.state.get_sudo_hint().inspect(|hint| terminal::note(&format!("note: {hint}")));
    let state = args.state.state()?;
    let (record, timed_out) = if args.wait { await_end(&state, &args)? } else { (RunRecord::load(&state)?, false) };
    let mut record =
        record.ok_or_else(|| Error::failed(format!("no run is on record in {}", state.top().display())))?;
    if record.has_services() {
        block_on(async { record.check_services(&*real::machine(&state)?.services).await })?;
    }
    if let Some(path) = &args.timeline {
        std::fs::write(path, timeline::svg(&record)).cannot(format_args!("write {}", path.display()))?;
    }
    if args.json {
        terminal::json(&to_json(&record))
    } else {
        terminal::result(&timeline::text(&record))
    }
    Ok(if record.status == Phase::Ok && !timed_out { Exit::Ok } else { Exit::Failed })
}

/// The record, and whether the wait timed out.
fn await_end(state: &State, args: &Args) -> Result<(Option<RunRecord>, bool)> {
    let boot_is_due = args.state.is_default() && Path::new(ENABLING_LINK).is_symlink();
    let start = Instant::now();
    loop {
        let record =
            RunRecord::load(state).map(|found| found.filter(|record| !boot_is_due || record.is_of_this_boot()));
        match &record {
            Ok(Some(found)) if found.has_ended() && !(boot_is_due && is_superseded(found)) => {
                // The unit may have ended, with a record of its own, since that was read.
                if let Some(now) = RunRecord::load(state)?.filter(RunRecord::has_ended) {
                    return Ok((Some(now), false));
                }
            }
            // A power cut can leave the record damaged, until this boot's run replaces it.
            Err(_) if !boot_is_due || !state.is_private() => return Ok((record?, false)),
            _ if start.elapsed() >= args.timeout => {
                terminal::error(&format!("no run has ended after {}", humantime::format_duration(args.timeout)));
                return Ok((record?, true));
            }
            _ => {}
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Whether the unit has been started again, and its new run has yet to replace this record.
fn is_superseded(record: &RunRecord) -> bool {
    let shown = Command::new("systemctl").args(["show", "--property=MainPID,Job", "bootwright.service"]).output();
    let shown = shown.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&shown).lines().any(|line| match line.split_once('=') {
        Some(("MainPID", pid)) => pid.parse().is_ok_and(|pid| pid != 0 && !record.is_by(pid)),
        Some(("Job", job)) => !matches!(job, "" | "0"),
        _ => false,
    })
}

fn to_json(record: &RunRecord) -> Json {
    let steps = record.steps.iter().map(|(name, step)| {
        let entry = json!({
            "status": timeline::state_of(step), "error": step.error, "doing": step.doing, "note": step.note,
            "started_ms": step.started_ms, "duration_ms": step.duration_ms,
        });
        (name.clone(), entry)
    });
    json!({
        "status": record.status, "note": record.note, "plan": record.plan, "started_at": timeline::start_time(record),
        "this_boot": record.is_of_this_boot(), "duration_ms": record.duration_ms, "critical_path": record.critical_path(),
        "orphans": record.orphans, "steps": steps.collect::<serde_json::Map<_, _>>(),
    })
}
