//! Grants that are wider than they look.

use super::{Grants, Use};
use crate::paths;

/// What root runs or obeys. Writing here is as good as being root.
const ROOT_OBEYS: [&str; 16] = [
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/proc",
    "/root",
    "/run/systemd",
    "/sbin",
    "/sys",
    "/usr",
    "/var/lib/cloud",
    "/var/lib/dpkg",
    "/var/lib/kubelet",
    "/var/spool/cron",
];

/// Where the clouds serve credentials and user-data.
const CREDENTIAL_PATHS: [&str; 11] = [
    "/latest/meta-data/iam",
    "/latest/meta-data/identity-credentials",
    "/latest/user-data",
    "/computeMetadata/v1/instance/service-accounts",
    "/computeMetadata/v1/instance/attributes",
    "/metadata/identity",
    "/metadata/instance/compute/userData",
    "/metadata/v1/user-data",
    "/metadata/v1.json",
    "/hetzner/v1/userdata",
    "/openstack",
];

/// One sentence for each risk. `others` are the plan's other steps.
pub fn risks<'a>(grants: &Grants, others: impl Iterator<Item = (&'a str, &'a Grants)>) -> Vec<String> {
    let mut found = Vec::new();
    if grants.unconfined {
        found.push("unconfined: its programs can do all that bootwright can".into());
    }
    if grants.network {
        found.push("network: its programs can reach any address, the metadata service too".into());
    }
    for path in &grants.privileged_write {
        found.push(format!("privileged-write {path}: it can install setuid programs, which run as root"));
    }
    for path in &grants.write {
        if let Some(place) = ROOT_OBEYS.iter().find(|place| paths::overlap(path, place)) {
            found.push(format!("write {path}: root runs or obeys files under {place}"));
        }
    }
    for program in programs(grants).filter(|program| grants.names_path(program, Use::Write)) {
        found.push(format!("write overlaps run: it can replace {program}, and so run anything"));
    }
    for (step, theirs) in others {
        let mut inputs = theirs.read.iter().map(String::as_str).chain(programs(theirs));
        if let Some(input) = inputs.find(|input| grants.write.iter().any(|path| paths::overlap(path, input))) {
            found.push(format!("write overlaps {input}, which step {step} reads or runs"));
        }
    }
    for grant in grants.http.iter().filter(|grant| grant.is_metadata()) {
        // AWS serves the same tree under every dated version.
        let path = match paths::components(grant.path()).collect::<Vec<_>>().split_first() {
            Some((version, rest)) if version.starts_with(char::is_numeric) => paths::join("/latest", &rest.join("/")),
            _ => paths::join("/", grant.path()),
        };
        if CREDENTIAL_PATHS.iter().any(|secret| paths::overlap(&path, secret)) {
            found.push(format!("http {grant}: this part of the metadata service holds credentials"));
        }
    }
    found.dedup();
    found
}

fn programs(grants: &Grants) -> impl Iterator<Item = &str> {
    grants.run.iter().map(|pattern| pattern.program()).filter(|program| program.starts_with('/'))
}
