//! The order of steps: edges from references, circles, and whose outputs reach whom.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::expr::{Reference, Root};
use super::source::MAX_PROBLEMS;
use super::{Location, Node, Plan, Problem, Step, When, did_you_mean};

pub fn link(plan: &mut Plan, problems: &mut Vec<Problem>) {
    let places: HashMap<String, usize> =
        plan.steps.iter().enumerate().map(|(i, step)| (step.name.clone(), i)).collect();
    let instance_references = plan.instance.iter().flat_map(Node::references).collect();
    let instance_steps = referred_steps(plan, &places, instance_references, problems);
    let mut inputs = Vec::new();
    for index in 0..plan.steps.len() {
        if problems.len() >= MAX_PROBLEMS {
            return;
        }
        let mut own = Vec::new();
        let referred = referred_steps(plan, &places, plan.steps[index].references(), &mut own);
        let step = &mut plan.steps[index];
        let ending_only = |(other, ending): &&(usize, bool)| *ending && step.after.contains(other);
        let needed: Vec<usize> = referred.iter().filter(|entry| !ending_only(entry)).map(|(other, _)| *other).collect();
        step.needs.extend(needed);
        if step.when == When::PerInstance {
            step.after.extend(instance_steps.iter().map(|(other, _)| other));
            own.extend(
                plan.instance.is_none().then(|| step.at.problem("`when: per-instance` needs the plan's `instance`")),
            );
        }
        step.needs.sort_unstable();
        step.needs.dedup();
        step.flawed |= !own.is_empty();
        problems.extend(own.into_iter().map(|problem| problem.about(format_args!("step {}", step.name))));
        inputs.push(referred);
    }
    match sorted(&plan.steps) {
        Ok(order) => trace_outside_outputs(&mut plan.steps, &order, &inputs, problems),
        Err(circle) => {
            let names: Vec<&str> = circle.iter().chain(circle.first()).map(|index| &*plan.steps[*index].name).collect();
            let message = format!("steps wait for one another in a circle: {}", names.join(" -> "));
            problems.push(plan.steps[circle[0]].at.problem(message));
        }
    }
}

/// Checks every name, in whichever branch it stands. Gives the steps, each with whether only its ending is asked for.
fn referred_steps(
    plan: &Plan,
    places: &HashMap<String, usize>,
    references: Vec<(Location, &Reference)>,
    problems: &mut Vec<Problem>,
) -> Vec<(usize, bool)> {
    let mut steps = Vec::new();
    for (at, reference) in references {
        if problems.len() >= MAX_PROBLEMS {
            break;
        }
        let name = &reference.name;
        let mut unknown = |noun, valid: Vec<&str>| {
            problems.push(at.problem(format!("there is no {noun} `{name}`. {}", did_you_mean(name, valid))));
        };
        match (reference.root, places.get(name)) {
            (Root::Steps, Some(index)) => steps.push((*index, reference.is_about_ending())),
            (Root::Steps, None) => unknown("step", plan.steps.iter().map(|step| &*step.name).collect()),
            (Root::Secrets, _) if plan.secrets.contains_key(name) => {}
            (Root::Secrets, _) => unknown("secret", plan.secrets.keys().map(|key| &**key).collect()),
            _ => problems.extend(plan.globals.misspelling(reference).map(|cause| at.problem(cause))),
        }
    }
    steps
}

/// For each step, the steps that wait for it.
pub fn successors(steps: &[Step]) -> Vec<Vec<usize>> {
    let mut successors = vec![Vec::new(); steps.len()];
    for (index, step) in steps.iter().enumerate() {
        step.predecessors().for_each(|before| successors[before].push(index));
    }
    successors
}

/// Which of `count` things lie at or beyond `starts`.
pub fn reachable<'a>(count: usize, starts: &[usize], next: impl Fn(usize) -> &'a [usize]) -> Vec<bool> {
    let (mut reached, mut pending) = (vec![false; count], starts.to_vec());
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut reached[index], true) {
            pending.extend(next(index));
        }
    }
    reached
}

/// An order in which each comes before its successors. What rests on a circle is left out.
pub fn order(successors: &[Vec<usize>]) -> Vec<usize> {
    let mut waiting = vec![0; successors.len()];
    successors.iter().flatten().for_each(|after| waiting[*after] += 1);
    let mut order: Vec<usize> = (0..successors.len()).filter(|index| waiting[*index] == 0).collect();
    let mut done = 0;
    while let Some(&next) = order.get(done) {
        done += 1;
        for &after in &successors[next] {
            waiting[after] -= 1;
            order.extend((waiting[after] == 0).then_some(after));
        }
    }
    order
}

/// An order in which the steps could run, or else a circle.
fn sorted(steps: &[Step]) -> Result<Vec<usize>, Vec<usize>> {
    let order = order(&successors(steps));
    let mut is_left = vec![true; steps.len()];
    order.iter().for_each(|index| is_left[*index] = false);
    let Some(mut current) = is_left.iter().position(|is_left| *is_left) else { return Ok(order) };
    // Each step that is left waits for another that is left, so following them must come round.
    let mut trail = IndexSet::new();
    while trail.insert(current) {
        current = steps[current].predecessors().find(|before| is_left[*before]).unwrap_or(current);
    }
    Err(trail.into_iter().skip_while(|index| *index != current).collect())
}

/// A built-in gets whatever it asks for, so one that an outside plugin can steer needs a ceiling.
fn trace_outside_outputs(
    steps: &mut [Step],
    order: &[usize],
    inputs: &[Vec<(usize, bool)>],
    problems: &mut Vec<Problem>,
) {
    for &index in order {
        let steers = |&(other, _): &(usize, bool)| {
            (steps[other].has_outside_plugin() && !steps[other].trusted).then_some(other).or(steps[other].steered_by)
        };
        steps[index].steered_by = inputs[index].iter().find_map(steers);
        let step = &steps[index];
        if let Some(source) =
            step.steered_by.filter(|_| step.allow.is_none() && step.uses.iter().any(|uses| !uses.is_outside()))
        {
            let (name, source) = (&step.name, &steps[source].name);
            problems.push(step.at.problem(format!(
                "step {name}: it takes values from the outside plugin of step {source}, which could steer it anywhere. \
                 Give {name} an `allow` block, or mark {source} `trusted: true`"
            )));
        }
    }
}
