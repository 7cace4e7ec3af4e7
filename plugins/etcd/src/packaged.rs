//! Coexistence with a distribution's etcd package, which owns `etcd.service` and runs it on ports 2379 and 2380.

use bootwright_sdk::fs::FileKind;
use bootwright_sdk::prelude::*;

use crate::history::History;
use crate::member::Member;

pub const FALLBACK_SERVICE: &str = "etcd-bootwright";
pub const FALLBACK_PORT: u16 = 12379;

const SERVICE: &str = "etcd";
/// Exists if systemd is running.
const SYSTEMD_DIRECTORY: &str = "/run/systemd/system";
const PACKAGED_UNITS: [&str; 2] = ["/usr/lib/systemd/system/etcd.service", "/lib/systemd/system/etcd.service"];
/// Takes precedence over a packaged unit. bootwright writes its own here.
const LOCAL_UNIT: &str = "/etc/systemd/system/etcd.service";

pub fn grant(grants: Grants) -> Grants {
    [SYSTEMD_DIRECTORY, LOCAL_UNIT].into_iter().chain(PACKAGED_UNITS).fold(grants, Grants::read)
}

/// Whether a package has the service name of `member`. `None` without the paths of [`grant`].
pub fn detect_conflict(member: &Member, history: &History) -> Option<bool> {
    // A released version stored no service name, and never used the fallback.
    let has_run_as_etcd =
        history.cluster.is_some() && history.member.as_ref().is_none_or(|last| last.service == SERVICE);
    if member.service() != SERVICE || has_run_as_etcd || step::current().allow.is_some() {
        return Some(false);
    }
    let is_file = |path: &str| matches!(fs::stat(path), Ok(Some(metadata)) if metadata.kind == FileKind::File);
    let has_systemd = fs::exists(SYSTEMD_DIRECTORY).ok()?;
    Some(has_systemd && PACKAGED_UNITS.into_iter().any(is_file) && !is_file(LOCAL_UNIT))
}
