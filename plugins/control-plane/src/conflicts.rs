//! Merges the user's flags into the defaults, without the defaults that the program rejects next to them.

use bootwright_cluster::{Flags, Layout};
use bootwright_sdk::prelude::*;

/// A flag, and a default that is mutually exclusive with it.
const MUTUALLY_EXCLUSIVE: [(&str, &str); 4] = [
    ("authorization-config", "authorization-mode"),
    ("service-account-signing-endpoint", "service-account-key-file"),
    ("service-account-signing-endpoint", "service-account-signing-key-file"),
    ("admission-control", "enable-admission-plugins"),
];

/// The controller manager's signers, as in `--cluster-signing-SIGNER-cert-file`.
const SIGNERS: [&str; 4] = ["kube-apiserver-client", "kubelet-client", "kubelet-serving", "legacy-unknown"];

const STORE_OVERRIDES: &str = "etcd-servers-overrides";

pub fn merge_flags(mut defaults: Flags, user_flags: &Flags) -> Flags {
    for (flag, default) in MUTUALLY_EXCLUSIVE {
        if user_flags.has(flag) && user_flags.get(flag) != Some("") {
            defaults.remove(default);
        }
    }
    let disabled_plugins = list_items(user_flags, "disable-admission-plugins");
    if defaults.get("enable-admission-plugins").is_some_and(|plugin| disabled_plugins.contains(&plugin)) {
        defaults.remove("enable-admission-plugins");
    }
    split_signers(&mut defaults, user_flags);

    let events_override = defaults.get(STORE_OVERRIDES).map(String::from);
    let mut flags = defaults;
    flags.overlay(user_flags);
    // An override for another resource must not cancel `events-etcd`.
    let overrides = list_items(user_flags, STORE_OVERRIDES);
    if let Some(events_override) = events_override
        && !overrides.is_empty()
        && !overrides.iter().any(|item| item.starts_with("/events#"))
    {
        flags.set(STORE_OVERRIDES, format!("{events_override},{}", overrides.join(",")));
    }
    flags
}

/// The items of a comma-separated flag, which may be repeated.
fn list_items<'a>(flags: &'a Flags, flag: &str) -> Vec<&'a str> {
    let lists = flags.iter().filter(|(name, _)| *name == flag).filter_map(|(_, list)| list);
    lists.flat_map(|list| list.split(',')).filter(|item| !item.is_empty()).collect()
}

/// A flag for one signer excludes the pair for all signers. The other signers keep the default CA through flags of
/// their own; without those they would be disabled.
fn split_signers(defaults: &mut Flags, user_flags: &Flags) {
    let format_flag = |signer: &str, file: &str| format!("cluster-signing-{signer}-{file}");
    if !SIGNERS.iter().any(|signer| user_flags.has(&format_flag(signer, "cert-file"))) {
        return;
    }
    for file in ["cert-file", "key-file"] {
        let shared_flag = format!("cluster-signing-{file}");
        let Some(path) = defaults.get(&shared_flag).map(String::from) else { continue };
        defaults.remove(&shared_flag);
        if !user_flags.names().any(|name| name == shared_flag) {
            for signer in SIGNERS {
                defaults.set(&format_flag(signer, file), &path);
            }
        }
    }
}

/// With an external CA there is no `ca.key`, and the controller manager runs without its signers, as under kubeadm.
pub fn remove_keyless_signers(flags: &mut Flags, pki: &Layout) -> Result<()> {
    let ca_key = pki.key("ca");
    let uses_ca_key = |name: &&str| name.starts_with("cluster-signing-") && flags.get(name) == Some(&*ca_key);
    let key_flags: Vec<String> = flags.names().filter(uses_ca_key).map(String::from).collect();
    if key_flags.is_empty() || fs::exists(&ca_key)? {
        return Ok(());
    }
    step::warn(format!("{ca_key} does not exist, so kube-controller-manager signs no certificate requests with it"));
    for name in key_flags {
        flags.remove(&name.replace("-key-file", "-cert-file"));
        flags.remove(&name);
    }
    Ok(())
}
