//! The `addons` step, against a real kube-apiserver.

mod access;
mod applying;
mod dry_run;
mod example;
mod existing_state;
mod limits;
mod manifests;
mod pruning;
mod site;
mod watching;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    let all = [
        watching::cases,
        manifests::cases,
        applying::cases,
        pruning::cases,
        existing_state::cases,
        limits::cases,
        access::cases,
        dry_run::cases,
        example::cases,
    ];
    all.into_iter().flat_map(|cases| cases()).collect()
}
