//! The `kernel` import.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::resolve::Follow;
use super::{Access, fstab};
use crate::error::{Error, Result};
use crate::grants::Use;
use crate::paths;

const SETTINGS: &str = "/proc/sys/";

/// For each step, the paths that it has set in this run and what the kernel then held.
pub(super) type AppliedSettings = Mutex<BTreeMap<String, BTreeMap<String, String>>>;

impl Access {
    pub fn set_kernel(&self, path: &str, value: &str) -> Result<bool> {
        let path = self.reach(path, Use::Write, Follow::Parents)?.path;
        let name =
            path.strip_prefix(SETTINGS).ok_or_else(|| Error::invalid(format!("{path} is not under {SETTINGS}")))?;
        let kernel = &self.machine().kernel;
        let mut applied = self.shared().kernel_settings.lock().unwrap();
        let before = kernel.setting(&path);
        let mut after = before.clone();
        let is_current = before.as_ref().is_some_and(|old| old.split_whitespace().eq(value.split_whitespace()));
        if !is_current {
            if self.withholds(format_args!("set {} to {value}", name.replace('/', "."))) {
                return Ok(true);
            }
            kernel.set(&path, value)?;
            after = kernel.setting(&path);
        }
        // The kernel may spell the same value another way, such as in decimal.
        let changed = before.is_none() || after != before;
        if changed {
            self.log().changed(&format!("set {} to {value}", name.replace('/', ".")));
        }
        for (step, settings) in applied.iter_mut().filter(|(step, _)| **step != self.log().step) {
            if settings.remove(&path).is_some() && changed {
                self.log().warn(&format!("step {step} sets another value for {path}, so both change it on every run"));
            }
            if changed {
                self.restore_settings(settings)?;
            }
        }
        if let Some(actual) = after {
            if is_shortfall(value, &actual) {
                return Err(Error::failed(format!(
                    "the kernel reduced {path} from {value} to {}. Choose a value that it can provide",
                    actual.trim()
                )));
            }
            applied.entry(self.log().step.clone()).or_default().insert(path, actual);
        }
        Ok(changed)
    }

    /// One write can reset other settings, as `net.ipv4.ip_forward` resets the `forwarding` of each interface.
    fn restore_settings(&self, settings: &BTreeMap<String, String>) -> Result<()> {
        let kernel = &self.machine().kernel;
        for (path, expected) in settings {
            if kernel.setting(path).is_some_and(|actual| actual != *expected) {
                kernel.set(path, expected.trim())?;
                self.log().changed(&format!("restored {path} to {}", expected.trim()));
            }
        }
        Ok(())
    }

    pub async fn load_module(&self, name: &str) -> Result<bool> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        if !plain || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(Error::invalid(format!("{name:?} is no module's name: use letters, digits, `_` and `-`")));
        }
        self.reach(&paths::join("/sys/module", name), Use::Write, Follow::Parents)?;
        if self.is_dry_run() {
            return Ok(
                !self.machine().kernel.has_module(name) && self.withholds(format_args!("load the module {name}"))
            );
        }
        let loaded = self.machine().kernel.load_module(name).await?;
        if loaded {
            self.log().changed(&format!("loaded the module {name}"));
        }
        Ok(loaded)
    }

    pub async fn disable_swap(&self) -> Result<bool> {
        self.reach("/proc/swaps", Use::Write, Follow::Parents)?;
        self.reach(fstab::PATH, Use::Write, Follow::All)?;
        let stopped = self.machine().kernel.is_swapping()?;
        if stopped && !self.withholds("turn swap off") {
            self.machine().kernel.stop_swap().await?;
            self.log().changed("turned swap off");
        }
        let _held = self.shared().lock("mounts".into()).await;
        let unlisted = self.edit_fstab(|old| Ok(fstab::without_swap(old)))?;
        if unlisted && !self.is_dry_run() {
            self.log().changed(&format!("commented out the swap in {}", fstab::PATH));
        }
        Ok(stopped || unlisted)
    }
}

/// Whether the kernel accepted a number and holds a smaller one, as with more huge pages than there is memory for.
/// It rounds many settings up.
fn is_shortfall(requested: &str, actual: &str) -> bool {
    let is_octal = requested.starts_with('0');
    !is_octal
        && matches!((requested.parse::<u64>(), actual.trim().parse::<u64>()), (Ok(requested), Ok(actual)) if actual < requested)
}
