//! The scheduler against a model, with the real `exec` on a simulated machine, whose clock is exact.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value as Json, json};

use super::Options;
use crate::events::{Event, Observer, Status};
use crate::machine::simulated::World;
use crate::machine::simulated::script::Script;
use crate::plan::{self, Globals};
use crate::property::cases;
use crate::runner::{Report, Runner};
use crate::runtime::Runtime;
use crate::state::State;

const MOST_STEPS: usize = 7;

/// How a step rests on an earlier one.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Edge {
    None,
    Needs,
    After,
    Both,
    /// It refers to an output.
    Reads,
    /// It comes `after`, and runs only if the other failed.
    IfFailed,
}

#[derive(Clone, Debug)]
struct Step {
    /// To each step before it.
    edges: Vec<Edge>,
    enabled: bool,
    fails: bool,
    optional: bool,
    seconds: u64,
}

/// Each start and each end, in order.
#[derive(Default)]
struct Events(Mutex<Vec<(String, Option<Status>)>>);

impl Observer for Events {
    fn observe(&self, step: &str, event: Event<'_>) {
        match event {
            Event::Started { .. } => self.0.lock().unwrap().push((step.into(), None)),
            Event::Ended { status, .. } => self.0.lock().unwrap().push((step.into(), Some(status))),
            _ => {}
        }
    }
}

struct Ran {
    runner: Arc<Runner>,
    report: Report,
    commands: Vec<Vec<String>>,
}

/// `steps` is YAML. The run is stopped after an hour of the machine's time.
fn run(steps: &str, programs: Json, options: Options) -> Ran {
    static RUNTIME: LazyLock<Arc<Runtime>> = LazyLock::new(|| Runtime::new(&State::in_memory()).unwrap().into());
    let script: Script = serde_json::from_value(json!({"programs": programs})).unwrap();
    let text = format!("version: 1\nsteps:\n{steps}");
    let (plan, mut problems) = plan::load_text(&text, Globals::new(Default::default(), script.facts()));
    let threads = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    threads.block_on(async {
        let world = World::new(script, &[]).unwrap();
        let (machine, packages) = (world.machine().unwrap(), Default::default());
        let runner = Runner::new(plan, machine, State::in_memory(), RUNTIME.clone(), &packages, &mut problems);
        let runner = Arc::new(runner.await.unwrap());
        assert_eq!(problems, [], "{text}");
        let report = runner.run(options, tokio::time::sleep(Duration::from_secs(3600))).await.unwrap();
        let commands = world.journal.lock().unwrap().commands.clone();
        Ran { runner, report, commands }
    })
}

impl Step {
    fn earlier(&self, kinds: &[Edge]) -> Vec<usize> {
        (0..self.edges.len()).filter(|other| kinds.contains(&self.edges[*other])).collect()
    }

    fn needs(&self) -> Vec<usize> {
        self.earlier(&[Edge::Needs, Edge::Both, Edge::Reads])
    }

    fn waits_for(&self) -> Vec<usize> {
        (0..self.edges.len()).filter(|other| self.edges[*other] != Edge::None).collect()
    }

    fn yaml(&self, index: usize) -> String {
        let each = |kinds: &[Edge], form: &str| -> Vec<String> {
            self.earlier(kinds).iter().map(|other| form.replace('#', &other.to_string())).collect()
        };
        let condition = [vec![self.enabled.to_string()], each(&[Edge::IfFailed], "steps.s#.status == 'failed'")];
        let step = json!({
            "uses": "exec",
            "needs": each(&[Edge::Needs, Edge::Both], "s#"),
            "after": each(&[Edge::After, Edge::Both, Edge::IfFailed], "s#"),
            "if": condition.concat().join(" && "),
            "optional": self.optional,
            "with": {"command": [format!("s{index}")], "stdin": each(&[Edge::Reads], "${{ steps.s#.stdout ?? '' }}").concat()},
        });
        format!("  s{index}: {step}\n")
    }
}

/// For each step: how it ends, and the seconds at which it starts and ends.
fn model(steps: &[Step], only: Option<usize>) -> Vec<(Status, u64, u64)> {
    fn is_needed(steps: &[Step], index: usize, by: usize) -> bool {
        index == by || steps[by].needs().into_iter().any(|other| is_needed(steps, index, other))
    }
    let mut fates: Vec<(Status, u64, u64)> = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let start = step.waits_for().into_iter().map(|other| fates[other].2).max().unwrap_or(0);
        let is_lost = |other: usize| matches!(fates[other].0, Status::Failed | Status::Blocked);
        let has_failed = |other: usize| fates[other].0 == Status::Failed;
        fates.push(if only.is_some_and(|only| !is_needed(steps, index, only)) {
            (Status::Skipped, start, start)
        } else if step.needs().into_iter().any(is_lost) {
            (Status::Blocked, start, start)
        } else if !step.enabled || !step.earlier(&[Edge::IfFailed]).into_iter().all(has_failed) {
            (Status::Skipped, start, start)
        } else {
            (if step.fails { Status::Failed } else { Status::Changed }, start, start + step.seconds)
        });
    }
    fates
}

/// Steps that rest only on earlier ones, and the order in which the plan lists them.
fn graph() -> impl Strategy<Value = (Vec<Step>, Vec<usize>)> {
    let kinds = &[Edge::Needs, Edge::Needs, Edge::After, Edge::After, Edge::Both, Edge::Reads, Edge::IfFailed][..];
    let edges = vec(prop_oneof![3 => Just(Edge::None), 2 => select(kinds)], MOST_STEPS);
    let step = (edges, prop::bool::weighted(0.85), prop::bool::weighted(0.3), prop::bool::weighted(0.5), 0..4u64)
        .prop_map(|(edges, enabled, fails, optional, seconds)| Step { edges, enabled, fails, optional, seconds });
    (vec(step, 2..=MOST_STEPS), Just((0..MOST_STEPS).collect::<Vec<_>>()).prop_shuffle()).prop_map(
        |(mut steps, mut listed)| {
            steps.iter_mut().enumerate().for_each(|(index, step)| step.edges.truncate(index));
            listed.retain(|index| *index < steps.len());
            (steps, listed)
        },
    )
}

proptest! {
    #![proptest_config(cases(96))]

    #[test]
    fn each_step_runs_once_as_soon_as_it_may((steps, listed) in graph(), only in 0..4 * MOST_STEPS) {
        let only = Some(only).filter(|only| *only < steps.len());
        let text: String = listed.iter().map(|index| steps[*index].yaml(*index)).collect();
        let programs = steps.iter().enumerate().map(|(index, step)| {
            let reply = json!({"status": u8::from(step.fails), "takes": format!("{}s", step.seconds)});
            json!({"command": [format!("s{index}")], "reply": reply})
        });
        let events = Arc::new(Events::default());
        let chosen = listed.iter().position(|index| Some(*index) == only).into_iter().collect();
        let ran = run(&text, programs.collect(), Options { only: chosen, ..Options::once(events.clone()) });
        let (fates, events) = (model(&steps, only), events.0.lock().unwrap());
        let first_event = |index: usize| events.iter().position(|(name, _)| *name == format!("s{index}"));
        let last_event = |index: usize| events.iter().rposition(|(name, _)| *name == format!("s{index}"));
        for (&index, result) in listed.iter().zip(&ran.report.results) {
            let (status, start, _) = fates[index];
            prop_assert_eq!(result.status, status, "s{}: {:?}", index, result.reason);
            let runs = ran.commands.iter().filter(|argv| argv[0].ends_with(&format!("s{index}"))).count();
            prop_assert_eq!(runs, usize::from(matches!(status, Status::Changed | Status::Failed)), "s{}", index);
            prop_assert!(runs == 0 || result.started.as_secs() == start, "s{index} started at {:?}", result.started);
            for other in steps[index].waits_for() {
                let in_order = last_event(other).zip(first_event(index)).is_none_or(|(end, start)| end < start);
                prop_assert!(in_order, "s{index} did not wait for s{other}: {events:?}");
            }
        }
        let is_fine = |(step, (status, ..)): (&Step, &(Status, u64, u64))| {
            step.optional || matches!(status, Status::Changed | Status::Skipped)
        };
        prop_assert_eq!(ran.report.is_ok(&ran.runner.plan), steps.iter().zip(&fates).all(is_fine));
        prop_assert_eq!(Some(ran.report.took.as_secs()), fates.iter().map(|(.., end)| *end).max());
    }
}

#[test]
fn a_loop_waits_while_a_retry_runs_what_it_needs_again() {
    let steps = "
  flaky: {uses: exec, timeout: 1s, with: {command: [flaky]}}
  slow: {uses: exec, after: flaky, timeout: 1h, with: {command: [slow]}}
  loop: {uses: exec, every: 10m, with: {command: [loop], stdin: '${{ steps.slow.stdout }}'}}";
    let programs = json!([
        {"command": ["flaky"], "first": [{"takes": "1m"}]},
        {"command": ["slow"], "first": [{}], "reply": {"takes": "15m"}},
        {"command": ["loop"]},
    ]);
    let events = Arc::new(Events::default());
    run(steps, programs, Options { watch: true, persist: true, ..Options::once(events.clone()) });
    let events = events.0.lock().unwrap();
    let endings: Vec<_> = events.iter().filter_map(|(step, status)| Some((&**step, status.as_ref()?.name()))).collect();
    let [slow, again] = [("slow", "changed"), ("loop", "changed")];
    assert_eq!(endings[..7], [("flaky", "failed"), slow, again, ("flaky", "changed"), slow, again, again]);
}
