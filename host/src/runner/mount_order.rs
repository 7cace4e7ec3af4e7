//! Orders the steps that could hide one another's mounts or files.

use super::scope::Earlier;
use super::{Asked, Preflight, Runner};
use crate::access::{Follow, locate};
use crate::error::{Error, Result};
use crate::grants::{Grants, MountGrant};
use crate::paths;
use crate::plan::expr::{Fault, Reference, Root, Scope};
use crate::plan::{Globals, Node, Step, Value};

/// Starts the placeholder of a value that only a run provides.
const PLACEHOLDER: &str = "/.unknown-";

/// Gives each output and secret its own placeholder, so that two paths below one output are still comparable.
struct PlaceholderScope<'a>(&'a Globals);

impl Scope for PlaceholderScope<'_> {
    fn lookup(&self, reference: &Reference) -> Result<Value, Fault> {
        let field = reference.field.as_deref().unwrap_or_default();
        match reference.root {
            Root::Steps | Root::Secrets => Ok(Value::Text(format!("{PLACEHOLDER}{}.{field}", reference.name))),
            _ => self.0.lookup(reference),
        }
    }
}

struct PlannedMount {
    step_index: usize,
    device: String,
    mount_point: String,
}

impl PlannedMount {
    fn is_known(&self) -> bool {
        !self.mount_point.contains(PLACEHOLDER)
    }
}

impl Runner {
    /// Adds dependencies so that a mount precedes the mounts and writes below it, and reports the plans that forbid it.
    pub fn order_mounts(&mut self, preflight: &mut Preflight) {
        let mut mounts = Vec::new();
        for (step_index, (step, asked)) in self.plan.steps.iter().zip(&preflight.asked).enumerate() {
            for MountGrant { device, at, .. } in self.predict_mounts(step, asked) {
                mounts.push(PlannedMount { step_index, device, mount_point: self.resolve_mount_point(at) });
            }
        }
        let pairs = mounts
            .iter()
            .enumerate()
            .flat_map(|(index, first)| mounts[index + 1..].iter().map(move |second| (first, second)));
        let (overlapping_pairs, other_pairs): (Vec<_>, Vec<_>) = pairs
            .filter(|(first, second)| first.step_index != second.step_index)
            .partition(|(first, second)| paths::overlap(&first.mount_point, &second.mount_point));
        for (first, second) in overlapping_pairs {
            if let Err(message) = order_overlapping_mounts(&mut self.plan.steps, first, second) {
                let step = &self.plan.steps[second.step_index];
                preflight.problems.push((second.step_index, step.at.problem(format!("step {}: {message}", step.name))));
            }
        }
        for (first, second) in other_pairs.into_iter().filter(|(first, second)| !first.is_known() || !second.is_known())
        {
            order_unknown_mounts(&mut self.plan.steps, first.step_index, second.step_index);
            self.unchecked_mount_pairs.push((first.step_index, second.step_index));
        }
        for mount in mounts.iter().filter(|mount| mount.is_known()) {
            order_writers(&mut self.plan.steps, &preflight.asked, mount);
        }
    }

    /// Fails if `step` would mount below a mount point that a later step is yet to mount. This covers the mount points
    /// that come from outputs.
    pub(super) async fn check_mount_order(&self, step: &Step, with: &Node, earlier: &Earlier) -> Result<()> {
        let steps = &self.plan.steps;
        for &(first_index, second_index) in &self.unchecked_mount_pairs {
            let later_step = &steps[second_index];
            if steps[first_index].name != step.name || depends_on(steps, first_index, second_index) {
                continue;
            }
            // A step that cannot be evaluated yet is checked when it mounts.
            let Ok(later_with) = self.evaluate(&later_step.with, earlier).await else { continue };
            if let Some(condition) = &later_step.condition
                && !self.evaluate(condition, earlier).await.is_ok_and(|node| node.boolean() == Ok(true))
            {
                continue;
            }
            let (children, mounted) = (read_declared_mounts(step, with), self.machine().disks.mounts()?);
            for parent in read_declared_mounts(later_step, &later_with) {
                let is_below = |child: &&MountGrant| child.at != parent.at && paths::within(&child.at, &parent.at);
                let parent_path = self.resolve_mount_point(parent.at.clone());
                if let Some(child) = children.iter().find(is_below)
                    && !mounted.iter().any(|mount| mount.at == parent_path)
                {
                    return Err(Error::invalid(format!(
                        "step {0} would mount {1} over {2}. Add `needs: [{0}]` to this step",
                        later_step.name, parent.at, child.at
                    )));
                }
            }
        }
        Ok(())
    }

    fn predict_mounts(&self, step: &Step, asked: &[Asked]) -> Vec<MountGrant> {
        let mut mounts: Vec<MountGrant> = list_known_grants(asked).flat_map(|grants| grants.mount.clone()).collect();
        if mounts.is_empty() && asked.iter().any(|asked| matches!(asked, Asked::Later | Asked::AtLeast(_))) {
            let with = step.with.evaluate(&PlaceholderScope(&self.plan.globals), &mut Vec::new());
            mounts = read_declared_mounts(step, &with);
        }
        mounts
    }

    fn resolve_mount_point(&self, mount_point: String) -> String {
        locate(self.machine(), &mount_point, Follow::All).map_or(mount_point, |resolved| resolved.path)
    }
}

fn list_known_grants(asked: &[Asked]) -> impl Iterator<Item = &Grants> {
    asked.iter().filter_map(|asked| match asked {
        Asked::Exactly(grants) | Asked::AtLeast(grants) => Some(grants),
        _ => None,
    })
}

/// For a step whose plugin cannot be asked yet: the mount in the config of `disk`, or else those that the step allows.
fn read_declared_mounts(step: &Step, with: &Node) -> Vec<MountGrant> {
    if !uses_disk(step) {
        return step.allow.iter().flat_map(|allow| allow.mount.clone()).collect();
    }
    let read_path = |key: &str| match with.get(key).and_then(|node| node.value.scalar()) {
        Some(path) => paths::join(&step.directory, path),
        None => format!("{PLACEHOLDER}{}", step.name),
    };
    vec![MountGrant { device: read_path("device"), at: read_path("mount"), options: Vec::new(), hide_files: false }]
}

fn uses_disk(step: &Step) -> bool {
    step.uses.iter().any(|uses| uses.written == "disk")
}

/// Whether the step either mounts its disk or fails the run. Other steps may be alternatives for one mount point.
fn always_mounts(step: &Step) -> bool {
    let may_skip = step.with.get("if-missing").is_some_and(|action| action.value.scalar() != Some("fail"));
    uses_disk(step) && step.uses.len() == 1 && step.condition.is_none() && !step.optional && !may_skip
}

/// `first` precedes `second` in the plan.
fn order_overlapping_mounts(steps: &mut [Step], first: &PlannedMount, second: &PlannedMount) -> Result<(), String> {
    let is_certain = always_mounts(&steps[first.step_index]) && always_mounts(&steps[second.step_index]);
    if first.mount_point == second.mount_point {
        if is_certain && first.is_known() && first.device != second.device {
            let other_name = &steps[first.step_index].name;
            return Err(format!(
                "step {other_name} mounts another device at {}. Change one `mount`",
                first.mount_point
            ));
        }
        add_ordering(steps, first.step_index, second.step_index);
        return Ok(());
    }
    let (parent, child) =
        if paths::within(&second.mount_point, &first.mount_point) { (first, second) } else { (second, first) };
    if depends_on(steps, parent.step_index, child.step_index) {
        let (parent_name, child_name) = (&steps[parent.step_index].name, &steps[child.step_index].name);
        if is_certain && child.is_known() {
            return Err(format!(
                "step {parent_name} runs after step {child_name}, so its mount at {} would hide {}. Reverse the dependency",
                parent.mount_point, child.mount_point
            ));
        }
    } else if steps[parent.step_index].optional || !child.is_known() {
        add_ordering(steps, parent.step_index, child.step_index);
    } else if !steps[child.step_index].needs.contains(&parent.step_index) {
        steps[child.step_index].needs.push(parent.step_index);
    }
    Ok(())
}

/// The two run in plan order, and the first waits for the inputs of the second, which it needs to check that order.
fn order_unknown_mounts(steps: &mut [Step], first_index: usize, second_index: usize) {
    for input_index in steps[second_index].predecessors().collect::<Vec<_>>() {
        add_ordering(steps, input_index, first_index);
    }
    add_ordering(steps, first_index, second_index);
}

/// A file that is written before the mount would be hidden by it, or would prevent it.
fn order_writers(steps: &mut [Step], asked: &[Vec<Asked>], mount: &PlannedMount) {
    let is_dependency = mark_dependencies(steps, mount.step_index);
    for (index, asked) in asked.iter().enumerate().filter(|(index, _)| !is_dependency[*index]) {
        let mut written_paths = list_known_grants(asked).flat_map(|grants| &grants.write);
        if written_paths.any(|path| paths::within(path, &mount.mount_point))
            && !steps[index].predecessors().any(|other| other == mount.step_index)
        {
            steps[index].after.push(mount.step_index);
        }
    }
}

/// Does nothing if the plan has the opposite order.
fn add_ordering(steps: &mut [Step], earlier_index: usize, later_index: usize) {
    let exists = steps[later_index].predecessors().any(|other| other == earlier_index);
    if !exists && !depends_on(steps, earlier_index, later_index) {
        steps[later_index].after.push(earlier_index);
    }
}

fn depends_on(steps: &[Step], index: usize, other_index: usize) -> bool {
    mark_dependencies(steps, index)[other_index]
}

/// For each step, whether it is the one at `start_index` or must end before it.
fn mark_dependencies(steps: &[Step], start_index: usize) -> Vec<bool> {
    let (mut is_dependency, mut pending) = (vec![false; steps.len()], vec![start_index]);
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut is_dependency[index], true) {
            pending.extend(steps[index].predecessors());
        }
    }
    is_dependency
}
