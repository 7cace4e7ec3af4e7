//! What lies beside `NAME.yaml`: the lock file `NAME.lock`, and the vendored plugins in `NAME.vendor`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Plan, Problem, read_text};
use crate::digest::Digest;
use crate::error::optional;

const VERSION: u64 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct Lock {
    version: u64,
    /// By the reference as the plan has it.
    pub plugins: BTreeMap<String, Locked>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Locked {
    pub name: String,
    pub version: String,
    pub digest: Digest,
}

/// A directory of plugins, each under the digest that pins it.
pub struct Shelf(pub PathBuf);

impl Shelf {
    pub fn beside(plan: &Path) -> Self {
        Self(plan.with_extension("vendor"))
    }

    pub fn wasm(&self, pin: Digest) -> PathBuf {
        self.0.join(pin.hex()).with_extension("wasm")
    }

    /// A registry's pin is the digest of the manifest, which holds that of the plugin.
    pub fn manifest(&self, pin: Digest) -> PathBuf {
        self.wasm(pin).with_extension("json")
    }
}

impl Lock {
    pub fn path(plan: &Path) -> PathBuf {
        plan.with_extension("lock")
    }

    pub fn read(plan: &Path) -> Result<Option<Self>, Problem> {
        let path = Self::path(plan);
        let text = optional(read_text(&path));
        let text = text.map_err(|cause| Problem::general(format!("cannot read {}: {cause}", path.display())))?;
        let lock = text.as_deref().map(Self::parse).transpose();
        lock.map_err(|cause| Problem::general(format!("{} {cause}", path.display())))
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let damaged = |cause| format!("is damaged ({cause}): restore it, or remove it and run `bootwright lock`");
        let json: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
        match json["version"].as_u64() {
            Some(VERSION) | None => serde_json::from_value(json).map_err(damaged),
            Some(other) => Err(format!("is of version {other}, and this bootwright reads version {VERSION}")),
        }
    }

    pub fn into_text(self) -> String {
        serde_json::to_string_pretty(&Self { version: VERSION, ..self }).expect("its keys are text") + "\n"
    }
}

/// Gives the plan's remote plugins their pins, and their files if they are vendored. Any of the plan's
/// files may have a lock file, and an including one's wins.
pub fn apply(plan: &mut Plan) -> Result<(), Problem> {
    if plan.remotes().next().is_none() {
        return Ok(());
    }
    let (mut locks, mut shelves) = (Vec::new(), Vec::new());
    for source in &plan.sources.0 {
        let path = source.path();
        shelves.push(Shelf::beside(&path));
        if let Some(lock) = Lock::read(&path)? {
            locks.push(lock);
            plan.extra_files.push(Lock::path(&path));
        }
    }
    for uses in plan.steps.iter_mut().flat_map(|step| &mut step.uses) {
        let Some(remote) = &mut uses.remote else { continue };
        remote.pin = remote.pin.or_else(|| locks.iter().find_map(|lock| Some(lock.plugins.get(&uses.written)?.digest)));
        let Some(pin) = remote.pin else { continue };
        let Some(vendored) = shelves.iter().find(|shelf| shelf.wasm(pin).is_file()) else { continue };
        uses.file = Some(vendored.wasm(pin));
        let manifest = vendored.manifest(pin);
        if manifest.is_file() && !plan.extra_files.contains(&manifest) {
            plan.extra_files.push(manifest);
        }
    }
    Ok(())
}
