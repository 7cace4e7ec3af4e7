//! SSH keys, and logins to a real sshd.

use serde_json::{Value as Json, json};

use super::packing::base64;
use super::{Lab, Run};

/// A well-formed Ed25519 public key without a comment. Each `index` gives a different key.
pub fn create_public_key(index: u32) -> String {
    let blob = [&b"\0\0\0\x0bssh-ed25519\0\0\0\x20"[..], &[7; 28], &index.to_be_bytes()].concat();
    format!("ssh-ed25519 {}", base64(&blob))
}

/// A plan whose only step, `accounts`, declares `users`.
pub fn create_users_plan(users: Json) -> String {
    format!("steps: {}", json!({"accounts": {"uses": "users", "with": {"users": users}}}))
}

impl Lab {
    /// Writes the private key to the file `name`, and returns the public key.
    pub fn generate_ssh_key(&self, name: &str, key_type: &str) -> String {
        self.sh(&format!("ssh-keygen -q -t {key_type} -N '' -C {name}@example -f {name}; cat {name}.pub"))
    }

    /// Runs `whoami` as `user`. sshd serves this one connection over a pipe, with the directive `sshd_option`.
    pub fn run_ssh_login(&self, user: &str, key_file: &str, sshd_option: &str) -> Run {
        self.sh("mkdir -p /run/sshd; [ -e host-key ] || ssh-keygen -q -t ed25519 -N '' -f host-key");
        self.write(
            "sshd_config",
            self.fill(&format!("HostKey $DIR/host-key\nKexAlgorithms curve25519-sha256\n{sshd_option}\n")),
        );
        let proxy = self.fill("ProxyCommand=/usr/sbin/sshd -i -e -f $DIR/sshd_config");
        let options = [
            proxy.as_str(),
            "BatchMode=yes",
            "IdentitiesOnly=yes",
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
        ];
        let mut command = self.command("ssh");
        command.args(["-F", "none", "-i", key_file, "-l", user]);
        Run::of(command.args(options.iter().flat_map(|option| ["-o", *option])).args(["127.0.0.1", "whoami"]))
    }
}
