//! Detects unordered steps that write one path differently. Both would succeed, and scheduling would pick the result.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;

use super::Access;
use super::resolve::Place;
use super::write::Wanted;
use crate::error::{Error, Result};
use crate::grants::Use;
use crate::machine::FileKind;
use crate::plan::{Step, reachable};

/// Bounds the memory that a plugin can take by reading distinct paths.
const MAX_READ_COUNT: usize = 16 << 10;

/// What a step declares for a path.
pub(super) struct Claim {
    content_hash: u64,
    attributes: Wanted,
}

#[derive(Default)]
pub struct WriteClaims(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    step_indices: HashMap<String, usize>,
    /// By step index: its name, and the indices of its direct predecessors.
    steps: Vec<(String, Vec<usize>)>,
    /// By real path: the index of the last step to write it, and its claim.
    claims: HashMap<String, (usize, Claim)>,
    /// Step indices and real paths. A step that reads a file before it writes it edits the file, and claims nothing.
    reads: HashSet<(usize, String)>,
}

impl Claim {
    /// `content` identifies a file's bytes or a link's target.
    pub fn new(kind: FileKind, content: impl Hash, attributes: Wanted) -> Self {
        let mut hasher = DefaultHasher::new();
        (kind as u8, content).hash(&mut hasher);
        Self { content_hash: hasher.finish(), attributes }
    }

    /// Returns the name of the property that the two claims disagree on.
    fn find_conflict(&self, other: &Self) -> Option<&'static str> {
        if self.content_hash != other.content_hash {
            Some("content")
        } else if self.attributes.mode.zip(other.attributes.mode).is_some_and(|(left, right)| left != right) {
            Some("mode")
        } else if self.attributes.owner.zip(other.attributes.owner).is_some_and(|(left, right)| left != right) {
            Some("owner")
        } else {
            None
        }
    }
}

impl WriteClaims {
    pub fn register_steps(&self, steps: &[Step]) {
        let mut registry = self.0.lock().unwrap();
        registry.step_indices = steps.iter().enumerate().map(|(index, step)| (step.name.clone(), index)).collect();
        registry.steps = steps.iter().map(|step| (step.name.clone(), step.predecessors().collect())).collect();
    }

    /// Records all of `claims`, keyed by real path, or none of them if one conflicts.
    pub(super) fn claim_paths(&self, step: &str, mut claims: BTreeMap<String, Claim>) -> Result<()> {
        let mut registry = self.0.lock().unwrap();
        let Some(&index) = registry.step_indices.get(step) else { return Ok(()) };
        claims.retain(|path, _| !registry.reads.contains(&(index, path.clone())));
        let mut ordered_steps = HashSet::from([index]);
        for (path, claim) in &claims {
            if let Some((other, other_claim)) = registry.claims.get(path)
                && let Some(property) = claim.find_conflict(other_claim)
                && ordered_steps.insert(*other)
                && !registry.runs_after(index, *other)
                && !registry.runs_after(*other, index)
            {
                return Err(Error::invalid(format!(
                    "steps {} and {step} both write {path}, with different {property} and in no defined order; remove \
                     one of the entries, or order the steps with `needs`",
                    registry.steps[*other].0
                )));
            }
        }
        registry.claims.extend(claims.into_iter().map(|(path, claim)| (path, (index, claim))));
        Ok(())
    }
}

impl Registry {
    fn runs_after(&self, later: usize, earlier: usize) -> bool {
        reachable(self.steps.len(), &[later], |index| &self.steps[index].1)[earlier]
    }
}

impl Access {
    pub(super) fn check_write_conflict(&self, place: &Place, claim: Claim) -> Result<()> {
        self.shared().write_claims.claim_paths(&self.log().step, BTreeMap::from([(place.path.clone(), claim)]))
    }

    /// Notes that the step reads a file that it may also write.
    pub(super) fn note_editable_read(&self, place: &Place) {
        if self.grants.paths(Use::Write).next().is_none() {
            return;
        }
        let mut registry = self.shared().write_claims.0.lock().unwrap();
        if let Some(&index) = registry.step_indices.get(&self.log().step)
            && registry.reads.len() < MAX_READ_COUNT
        {
            registry.reads.insert((index, place.path.clone()));
        }
    }
}
