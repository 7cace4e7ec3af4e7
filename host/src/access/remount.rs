//! Applies a step's mount options to a filesystem that is already mounted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::mount::hardened;
use super::{Access, fstab};
use crate::error::{Error, Result};
use crate::machine::{Mount, is_userspace_option};

/// The record of the options that the step last applied, by mount point.
const OPTIONS_RECORD: &str = "host-mount-options";
const ATIME_MODES: [&str; 3] = ["noatime", "relatime", "strictatime"];
/// The kernel lists only their opposites.
const DEFAULT_FLAGS: [&str; 5] = ["suid", "dev", "exec", "atime", "diratime"];

#[derive(Serialize, Deserialize)]
struct AppliedOptions {
    requested: Vec<String>,
    /// What the kernel listed afterwards. It omits defaults, and spells some options differently.
    observed: Vec<String>,
}

impl Access {
    /// The caller holds the `mounts` lock. `nosuid` and `nodev` are implied only for a mount that bootwright made.
    pub(super) fn update_mount_options(&self, mount: &Mount, options: &[String]) -> Result<bool> {
        let at = &mount.at;
        let applied = self.load_applied_options()?.remove(at);
        let fstab = self.machine().read_file(fstab::PATH)?.unwrap_or_default();
        let own_line_options = fstab::find_own_options(&fstab, at);
        let is_own = match &applied {
            Some(applied) => hardened(applied.requested.clone()) == applied.requested,
            None => own_line_options.is_some(),
        };
        let requested = if is_own { hardened(options.to_vec()) } else { options.to_vec() };
        if applied.as_ref().is_some_and(|applied| applied.requested == requested && applied.observed == mount.options) {
            return Ok(false);
        }
        let mut removed = applied.map(|applied| applied.requested).or(own_line_options).unwrap_or_default();
        removed.retain(|option| !requested.contains(option) && mount.options.contains(option));
        let is_declared = |option: &str| requested.iter().chain(&removed).any(|other| other == option);
        if mount.options.iter().any(|option| matches!(&**option, "ro" | "emergency_ro"))
            && !is_declared("ro")
            && !is_read_only_kind(mount)
        {
            return Err(Error::failed(format!(
                "{} is mounted read-only at {at}. Check `dmesg` for filesystem errors and remount it, or add `ro` to `options`",
                mount.source
            )));
        }
        if removed.is_empty() && requested.iter().all(|option| is_in_effect(option, &mount.options)) {
            return self.record_mount_options(at, requested).map(|_| false);
        }
        if self.withholds(format_args!("remount {at} with the options {}", requested.join(","))) {
            return Ok(true);
        }
        self.remount(mount, &requested, &removed)?;
        let observed = self.record_mount_options(at, requested.clone())?;
        let kept_options = removed.iter().filter(|option| observed.contains(option) && *option != "relatime");
        for option in kept_options.chain(requested.iter().filter(|option| !is_in_effect(option, &observed))) {
            self.log()
                .warn(&format!("the kernel shows no change to the option {option} of {at}: it may need a new mount"));
        }
        if observed != mount.options {
            self.log().changed(&format!("remounted {at} with the options {}", observed.join(",")));
        }
        Ok(observed != mount.options)
    }

    fn remount(&self, mount: &Mount, requested: &[String], removed: &[String]) -> Result<()> {
        let sets_atime = requested.iter().chain(removed).any(|option| ATIME_MODES.contains(&&**option));
        let mut kept = mount.options.clone();
        kept.retain(|option| !removed.contains(option) && !(sets_atime && ATIME_MODES.contains(&&**option)));
        // A remount keeps the access time mode and the filesystem's own options, unless it names others.
        kept.extend(sets_atime.then(|| "relatime".into()));
        let reverts_discard = removed.iter().any(|option| option == "discard") && mount.kind != "xfs";
        let options = [&Vec::from_iter(reverts_discard.then(|| "nodiscard".to_owned()))[..], requested].concat();
        self.machine().disks.remount(&mount.at, &kept, &options)
    }

    /// Returns the options that the kernel lists.
    pub(super) fn record_mount_options(&self, at: &str, requested: Vec<String>) -> Result<Vec<String>> {
        let mount = self.machine().disks.mounts()?.into_iter().rfind(|mount| mount.at == at);
        let observed = mount.map(|mount| mount.options).unwrap_or_default();
        let mut applied = self.load_applied_options()?;
        applied.insert(at.into(), AppliedOptions { requested, observed: observed.clone() });
        self.records().save(OPTIONS_RECORD, &applied).map(|()| observed)
    }

    fn load_applied_options(&self) -> Result<BTreeMap<String, AppliedOptions>> {
        Ok(self.records().load(OPTIONS_RECORD)?.unwrap_or_default())
    }
}

fn is_read_only_kind(mount: &Mount) -> bool {
    matches!(&*mount.kind, "iso9660" | "squashfs" | "erofs")
}

fn is_in_effect(option: &str, observed: &[String]) -> bool {
    let is_listed = |expected: &str| observed.iter().any(|listed| listed == expected);
    match option {
        "rw" => !is_listed("ro"),
        _ if DEFAULT_FLAGS.contains(&option) => !is_listed(&format!("no{option}")),
        _ => is_userspace_option(option) || is_listed(option),
    }
}
