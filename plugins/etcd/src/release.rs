//! What differs from one release of etcd to the next.

use bootwright_cluster::Flags;
use bootwright_sdk::prelude::*;

use crate::version::Version;

/// Flags, or with a last `*` their starts, and the minor version of etcd 3 that dropped each.
const DROPPED: [(&str, u32, &str); 7] = [
    ("debug", 5, "use --log-level=debug"),
    ("log-output", 5, "use --log-outputs"),
    ("log-package-levels", 5, "use --log-level"),
    ("enable-v2", 6, "delete it"),
    ("experimental-enable-v2v3", 6, "delete it"),
    ("proxy*", 6, "delete it"),
    ("experimental-*", 7, "drop `experimental-`, or use --feature-gates"),
];

/// The flag with which 3.4 takes the data of 3.5, and the first release that has it.
const DOWNGRADE: (&str, Version) = ("next-cluster-version-compatible", Version(3, 4, 32));

/// Finds the flags that would keep etcd from starting, while the last one still runs.
pub fn check_flags(flags: &Flags, version: Version) -> Result<()> {
    for (name, _) in flags.iter() {
        let fits = |pattern: &str| pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start));
        let dropped = DROPPED.iter().find(|(pattern, minor, _)| version.series() >= (3, *minor) && fits(pattern));
        if let Some((_, minor, remedy)) = dropped {
            return Err(Error::invalid(format!(
                "flags: --{name} was removed in etcd 3.{minor}, and the binary is {version}: {remedy}. \
                 Nothing was restarted"
            )));
        }
    }
    if (Version(3, 5, 0)..=Version(3, 5, 2)).contains(&version) {
        step::warn(format!("etcd {version} can corrupt its data: use a later 3.5"));
    }
    Ok(())
}

/// Adds those that the flags do not have. 3.6 takes two spellings of each, and exits if it is given both.
pub fn add_safeguards(flags: &mut Flags, version: Version) {
    const CHECK: &str = "experimental-initial-corrupt-check";
    const PROGRESS: [&str; 2] = ["experimental-watch-progress-notify-interval", "watch-progress-notify-interval"];
    let is_new = version.series() >= (3, 6);
    if version >= Version(3, 4, 14) && !PROGRESS.iter().any(|name| flags.has(name)) {
        flags.set(PROGRESS[usize::from(is_new)], "5s");
    }
    if is_new && !flags.has(CHECK) {
        let gates = flags.get("feature-gates").unwrap_or_default().to_owned();
        if !gates.contains("InitialCorruptCheck") {
            flags.set("feature-gates", format!("InitialCorruptCheck=true,{gates}").trim_end_matches(','));
        }
    } else if !is_new && version.series() >= (3, 4) {
        for name in [CHECK, "pre-vote"] {
            if !flags.has(name) {
                flags.set(name, true);
            }
        }
    }
}

/// Three releases refuse a data directory of any mode but 0700. The others only warn, so a mode that may be deliberate
/// is kept: only the root of a dedicated file system, which mkfs leaves open to all users, is restricted.
pub fn fit_directory(data_dir: &Path, version: Version) -> Result<()> {
    let Some(metadata) = fs::stat(data_dir)?.filter(|metadata| metadata.mode & 0o077 != 0) else { return Ok(()) };
    let entries = fs::list(data_dir)?;
    let is_dedicated = entries.iter().any(|entry| entry.name == "lost+found")
        && entries.iter().all(|entry| ["lost+found", "member", "waiting"].contains(&entry.name.as_str()));
    let is_mkfs_default = entries.len() == 1 || metadata.mode & 0o007 != 0;
    if is_dedicated && is_mkfs_default || (Version(3, 4, 10)..=Version(3, 4, 12)).contains(&version) {
        fs::set_attributes(data_dir, Attributes::mode(0o700))?;
    }
    Ok(())
}

/// Why `binary` may not run on data of the version `data`.
pub fn objection(data: Version, binary: Version, flags: &Flags) -> Option<String> {
    let (major, minor) = data.series();
    let both = format!("its data is of etcd {major}.{minor}, and the binary is {binary}");
    let is_downgrade = flags.has(DOWNGRADE.0) && binary >= DOWNGRADE.1 && data.series() == (3, 5);
    if binary.series() < data.series() && !is_downgrade {
        return Some(format!("{both}, which is older. Use {major}.{minor}, or follow etcd's downgrade procedure"));
    }
    // A new cluster calls itself 3.0 until its members have compared versions.
    let next = minor.saturating_add(1);
    if minor > 0 && binary.series() > (major, next) {
        return Some(format!("{both}. etcd moves one minor version at a time: run {major}.{next} first"));
    }
    None
}
