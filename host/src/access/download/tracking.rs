//! Tells a step's edits from damage: an entry that changes while a step that may write it is running is an edit.
//!
//! Each download registers its entries once they are correct. Each step that may write some of them takes a
//! snapshot of those before it runs, and records the differences afterwards.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::Target;
use super::cursor::Cursor;
use super::edits::{ContentChange, Edits, Persistence};
use crate::access::Access;
use crate::access::resolve::{Follow, locate};
use crate::error::Result;
use crate::machine::{FileKind, Machine, Stat};
use crate::paths;
use crate::plan::{Step, When};
use crate::state::State;

/// The downloads that this process has installed or verified, and the steps that are running.
#[derive(Default)]
pub struct Registry {
    plan_steps: OnceLock<HashSet<String>>,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    /// By step and destination.
    installations: BTreeMap<(String, String), Arc<Installation>>,
    trackers: Vec<Weak<Tracker>>,
}

struct Installation {
    step: String,
    root: String,
    /// Real paths, `root` among them.
    paths: BTreeSet<String>,
    records: State,
    edits_record_name: String,
    edits: Mutex<Edits>,
}

/// What the plan says of the step whose edits are tracked.
#[derive(Clone, Copy)]
pub struct Editor {
    when: When,
    has_guard: bool,
    is_external: bool,
}

struct Tracker {
    access: Arc<Access>,
    /// The real paths of the trees that the step may write.
    writable_trees: OnceLock<HashSet<String>>,
    snapshots: Mutex<Vec<Snapshot>>,
}

struct Snapshot {
    /// Expires when the download runs again, whose own changes are no edits.
    installation: Weak<Installation>,
    stats: Vec<(String, Stat)>,
}

impl Editor {
    pub fn of_step(step: &Step) -> Self {
        let has_guard = ["creates", "unless"].iter().any(|key| step.with.get(key).is_some());
        Self { when: step.when, has_guard, is_external: step.has_outside_plugin() }
    }
}

impl Registry {
    pub fn set_plan_steps(&self, names: HashSet<String>) {
        self.plan_steps.get_or_init(|| names);
    }

    pub(super) fn is_in_plan(&self, step: &str) -> bool {
        self.plan_steps.get().is_some_and(|names| names.contains(step))
    }

    pub(super) fn has_path(&self, path: &str) -> bool {
        self.members.lock().unwrap().installations.values().any(|installation| installation.paths.contains(path))
    }
}

impl Tracker {
    fn resolve_writable_trees(&self) -> HashSet<String> {
        let Access { grants, .. } = &*self.access;
        if grants.unconfined {
            return ["/".into()].into();
        }
        let mut trees = HashSet::new();
        for grant in &grants.write {
            for follow in [Follow::Parents, Follow::All] {
                trees.extend(locate(self.access.machine(), grant, follow).map(|place| place.path));
            }
        }
        trees
    }

    fn take_snapshot(&self, installation: &Arc<Installation>) {
        if installation.step == self.access.log().step {
            return;
        }
        let trees = self.writable_trees.get_or_init(|| self.resolve_writable_trees());
        if !trees.iter().any(|tree| paths::overlap(tree, &installation.root)) {
            return;
        }
        let (mut cursor, mut stats) = (Cursor::new(self.access.machine()), Vec::new());
        for path in &installation.paths {
            if paths::ancestors(path).any(|tree| trees.contains(tree))
                && let Ok(Some(stat)) = cursor.stat(path)
            {
                stats.push((path.clone(), stat));
            }
        }
        self.snapshots.lock().unwrap().push(Snapshot { installation: Arc::downgrade(installation), stats });
    }

    fn record_edits(&self, editor: Editor, has_succeeded: bool) -> Result<()> {
        let Access { grants, .. } = &*self.access;
        let step = &self.access.log().step;
        let runs_programs = !grants.run.is_empty();
        let persistence = match (editor.when, runs_programs) {
            (When::Always, _) if !editor.has_guard => Persistence::Repeated,
            (_, true) => Persistence::Derived,
            (_, false) => Persistence::Declared,
        };
        // A step that moves or deletes its input needs it again whenever it runs.
        let may_need_input = runs_programs || editor.is_external;
        let keeps_removals = has_succeeded && (!may_need_input || editor.when == When::Once || editor.has_guard);
        let snapshots = std::mem::take(&mut *self.snapshots.lock().unwrap());
        for snapshot in snapshots {
            let Some(installation) = snapshot.installation.upgrade() else { continue };
            let mut edits = installation.edits.lock().unwrap();
            let mut has_changed = false;
            for (path, change) in find_changes(self.access.machine(), snapshot.stats) {
                if change.content == Some(ContentChange::Removed) && !keeps_removals {
                    continue;
                }
                let edit = edits.by_path.entry(path).or_default();
                edit.steps.insert(step.clone());
                if change.content.is_some() {
                    (edit.content, edit.persistence) = (change.content, edit.persistence.max(persistence));
                }
                edit.has_mode |= change.has_mode;
                edit.has_owner |= change.has_owner;
                has_changed = true;
            }
            if !has_succeeded {
                // The step may have failed for lack of what it removed earlier, so the next run restores that.
                let edit_count = edits.by_path.len();
                edits
                    .by_path
                    .retain(|_, edit| edit.content != Some(ContentChange::Removed) || !edit.steps.contains(step));
                has_changed |= edits.by_path.len() < edit_count;
            }
            if has_changed {
                self.access.round.flush_programs();
                installation.records.save(&installation.edits_record_name, &*edits)?;
            }
        }
        Ok(())
    }
}

struct Change {
    content: Option<ContentChange>,
    has_mode: bool,
    has_owner: bool,
}

fn find_changes(machine: &Machine, stats: Vec<(String, Stat)>) -> Vec<(String, Change)> {
    let (mut cursor, mut changes) = (Cursor::new(machine), Vec::new());
    let get_identity =
        |stat: Stat| (stat.kind != FileKind::Directory).then_some((stat.inode, stat.size, stat.modified));
    for (path, before) in stats {
        let change = match cursor.stat(&path) {
            Err(_) => continue,
            Ok(None) => Change { content: Some(ContentChange::Removed), has_mode: false, has_owner: false },
            Ok(Some(after)) => Change {
                content: (get_identity(before) != get_identity(after)).then_some(ContentChange::Modified),
                has_mode: before.mode != after.mode,
                has_owner: before.owner != after.owner,
            },
        };
        if change.content.is_some() || change.has_mode || change.has_owner {
            changes.push((path, change));
        }
    }
    changes
}

impl Access {
    /// Runs a plugin's `call`, and records its edits to the downloads of other steps.
    pub async fn track_download_edits<T>(
        self: &Arc<Self>,
        editor: Editor,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let may_write = self.grants.unconfined || !self.grants.write.is_empty();
        // A mount hides entries without editing them.
        if self.is_dry_run() || !may_write || !self.grants.mount.is_empty() {
            return call.await;
        }
        let tracker =
            Arc::new(Tracker { access: self.clone(), writable_trees: OnceLock::new(), snapshots: Mutex::default() });
        let installations: Vec<_> = {
            let mut members = self.shared().downloads.members.lock().unwrap();
            members.trackers.retain(|tracker| tracker.strong_count() > 0);
            members.trackers.push(Arc::downgrade(&tracker));
            members.installations.values().cloned().collect()
        };
        if !installations.is_empty() {
            let tracker = tracker.clone();
            self.blocking(move |_| {
                installations.iter().for_each(|installation| tracker.take_snapshot(installation));
                Ok(())
            })
            .await?;
        }
        let result = call.await;
        let (has_succeeded, has_snapshots) = (result.is_ok(), !tracker.snapshots.lock().unwrap().is_empty());
        if has_snapshots {
            let recorded = self.blocking(move |_| tracker.record_edits(editor, has_succeeded)).await;
            return result.and_then(|value| recorded.map(|()| value));
        }
        result
    }

    /// From now on, other steps' changes to `paths` and to the destination itself are edits.
    pub(super) fn register_download(&self, target: &Target, paths: impl Iterator<Item = String>, edits: Edits) {
        let (step, root) = (self.log().step.clone(), target.place.path.clone());
        let installation = Arc::new(Installation {
            step: step.clone(),
            paths: paths.chain([root.clone()]).collect(),
            root: root.clone(),
            records: self.records(),
            edits_record_name: target.get_edits_record_name(),
            edits: Mutex::new(Edits { recipe: target.recipe_name(), ..edits }),
        });
        let trackers: Vec<_> = {
            let mut members = self.shared().downloads.members.lock().unwrap();
            members.installations.insert((step, root), installation.clone());
            members.trackers.iter().filter_map(Weak::upgrade).collect()
        };
        trackers.iter().for_each(|tracker| tracker.take_snapshot(&installation));
    }

    pub(super) fn unregister_download(&self, target: &Target) {
        let key = (self.log().step.clone(), target.place.path.clone());
        self.shared().downloads.members.lock().unwrap().installations.remove(&key);
    }
}
