//! Times contenders in turn, and prints their medians.

use std::cell::RefCell;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::chart::Lead;
use crate::support::Run;

pub struct Bench {
    /// One round at the smallest size, to show that the benchmark still runs.
    pub smoke: bool,
    pub leads: RefCell<Vec<Lead>>,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: Duration,
    /// Of the largest single process.
    pub peak_kib: Option<u64>,
}

/// A name, and a function that prepares, measures once, and checks the result.
pub type Contender<'a> = (&'a str, &'a dyn Fn() -> Sample);

impl Sample {
    /// Times a command that must succeed.
    pub fn of(command: &mut Command) -> Self {
        let start = Instant::now();
        Run::of(command).ok();
        Self { time: start.elapsed(), peak_kib: None }
    }

    /// As [`Sample::of`], under GNU time, which adds about half a millisecond. A child of the
    /// benchmark itself would inherit the benchmark's peak.
    pub fn with_memory(command: &mut Command) -> Self {
        let mut timed = Command::new("time");
        timed.args(["--format", "%M"]).arg(command.get_program()).args(command.get_args()).stdout(Stdio::null());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => timed.env(name, value),
                None => timed.env_remove(name),
            };
        }
        timed.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        let start = Instant::now();
        let run = Run::of(&mut timed).ok();
        Self { time: start.elapsed(), peak_kib: run.stderr.lines().last().and_then(|line| line.parse().ok()) }
    }
}

impl Bench {
    /// All of them, or for a smoke run the first.
    pub fn sizes<'a, T>(&self, sizes: &'a [T]) -> &'a [T] {
        if self.smoke { &sizes[..1] } else { sizes }
    }

    /// Each round runs every contender once, so that they share the machine's moods. Ratios are to the first.
    pub fn compare(&self, title: &str, rounds: usize, contenders: &[Contender<'_>]) {
        let rounds = if self.smoke { 1 } else { rounds };
        let mut samples = vec![Vec::new(); contenders.len()];
        for _ in 0..rounds {
            samples.iter_mut().zip(contenders).for_each(|(samples, (_, measure))| samples.push(measure()));
        }
        println!("\n{title} (median of {rounds})");
        samples.iter_mut().for_each(|samples| samples.sort_by_key(|sample| sample.time));
        for ((name, _), own) in contenders.iter().zip(&samples) {
            let [median, first] = [own, &samples[0]].map(|samples| samples[rounds / 2].time.as_secs_f64());
            let peak = own.iter().filter_map(|sample| sample.peak_kib).max();
            let peak = peak.map(|kib| format!("{:7.1} MB", kib as f64 * 1.024e-3)).unwrap_or_default();
            println!("  {name:44} {:10.1} ms {:8.2}x {peak}", median * 1e3, median / first);
        }
        let medians = contenders.iter().zip(&samples).map(|((name, _), own)| (own[rounds / 2].time, *name));
        let fastest_peer =
            medians.filter(|(_, name)| !name.starts_with("bootwright") && !name.starts_with("floor")).min();
        if let Some((time, peer)) = fastest_peer.filter(|_| contenders[0].0 == "bootwright") {
            let ratio = time.div_duration_f64(samples[0][rounds / 2].time);
            self.leads.borrow_mut().push(Lead { work: title.into(), peer: peer.into(), ratio });
        }
    }
}
