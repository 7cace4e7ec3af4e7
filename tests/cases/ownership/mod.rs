//! Plan identity, the inventory, and `run --prune`.

mod edits;
mod identity;
mod model;
mod orphans;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::{Case, Lab, wait_until};

pub fn cases() -> Vec<Case> {
    [edits::cases, identity::cases, model::cases, orphans::cases].into_iter().flat_map(|cases| cases()).collect()
}

/// Distinct Ed25519 public keys, the same on each call.
pub fn create_keys<const N: usize>() -> [String; N] {
    std::array::from_fn(|index| {
        let blob = [&b"\0\0\0\x0bssh-ed25519\0\0\0\x20"[..], &[index as u8 + 1; 32]].concat();
        format!("ssh-ed25519 {} key-{index}", BASE64_STANDARD.encode(blob))
    })
}

/// The argument of each `sleep` process, sorted. These tests use `sleep NUMBER` as a service.
pub fn list_sleep_arguments(lab: &Lab) -> String {
    // The launcher of a confined program stays as its parent.
    let count_starting =
        "for pid in $(pgrep -f '^[^ ]* __launch'); do pgrep -P $pid >/dev/null || echo $pid; done | wc -l";
    wait_until("each launcher has started its program", || lab.sh(count_starting) == "0");
    let mut arguments: Vec<String> = Vec::new();
    for line in lab.sh("ps -eo stat=,args= | grep -v ^Z").lines() {
        if let [_, program, argument] = line.split_whitespace().collect::<Vec<_>>()[..]
            && program.ends_with("sleep")
        {
            arguments.push(argument.into());
        }
    }
    arguments.sort();
    arguments.join(" ")
}

fn define_service(name: &str, number: u32) -> String {
    format!("{{uses: service, with: {{name: {name}, command: [sleep, {number}], ready: {{file: /}}}}}}")
}

fn define_disk(device: &str, mount_point: &str) -> String {
    format!("{{uses: disk, with: {{device: {device}, mount: {mount_point}, wait: 1ms}}}}")
}

fn define_keys(user: &str, keys: &[&String]) -> String {
    format!("{{uses: users, with: {{users: [{{name: {user}, ssh-keys: {keys:?}}}]}}}}")
}

fn list_mount_points(lab: &Lab) -> String {
    lab.sh("grep -o ' /mnt/[^ ]*' /proc/mounts | sort | xargs")
}

fn list_fstab_points(lab: &Lab) -> String {
    lab.sh("grep -o ' /mnt/[^ ]*' /etc/fstab | sort | xargs")
}
