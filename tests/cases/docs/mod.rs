//! The docs, read from the Markdown itself. A walk follows some pages as their reader would, and must cover each of
//! their fenced blocks. Pages that share a costly machine share a walk.

mod block;
mod examples;
mod failures;
mod guides;
mod moving;
mod page;
mod prose;
mod reference;
mod shell;
mod shown;

use self::page::Page;
use crate::support::registry::REGISTRY;
use crate::support::{BOOTABLE, Case, Need};

macro_rules! walks {
    ($([$($need:expr),*] $module:ident::$walk:ident: $($page:literal),+;)*) => {
        const WALKED: &[&str] = &[$($($page),+),*];

        fn walks() -> Vec<Case> {
            vec![$(Case::new(module_path!(), stringify!($walk), &[$($need),*], || {
                let pages = [$(Page::read($page)),+];
                $module::$walk(&pages);
                pages.iter().for_each(Page::finish);
            })),*]
        }
    };
}

walks! {
    [Need::Root] guides::a_first_plan: "README.md", "docs/commands.md", "docs/boot.md";
    [REGISTRY] guides::from_nothing_to_a_published_plugin: "docs/writing-plugins.md", "docs/plans.md";
    [] guides::installing: "docs/installing.md";
    [] guides::the_layout: "docs/architecture.md";
    [Need::Root, BOOTABLE] failures::a_failed_boot_is_put_right: "docs/when-a-boot-fails.md";
    [Need::Root, BOOTABLE] moving::from_cloud_init: "docs/from-cloud-init.md";
    [Need::Root] moving::from_kops: "docs/from-kops.md", "docs/kops.md";
    [Need::Root, Need::Cluster] moving::from_kubemark: "docs/from-kubemark.md";
    [Need::Root, Need::Cluster] examples::a_control_plane_and_its_addons:
        "examples/control-plane/README.md", "docs/from-addon-manager.md", "docs/addons.md";
    [Need::Root] examples::outside_plugins:
        "examples/acme-agent/README.md", "examples/cloud-hetzner/README.md", "examples/python-step/README.md";
    [Need::Root] examples::masters_and_workers:
        "examples/multi-cloud/README.md", "examples/ha-control-plane/README.md", "examples/kubeadm-worker/README.md";
    [] reference::clouds: "docs/clouds.md";
    [] reference::downloads: "docs/downloads.md";
    [] reference::packages_and_units: "docs/system.md";
    [] reference::three_masters: "docs/three-masters.md";
}

pub fn cases() -> Vec<Case> {
    let others = Case::new(module_path!(), "the_other_pages_hold_only_plans_and_cases_that_run", &[], || {
        Page::all().iter().filter(|page| !WALKED.contains(&&*page.path)).for_each(Page::finish);
    });
    walks().into_iter().chain([others]).chain(prose::cases()).chain(shown::cases()).collect()
}
