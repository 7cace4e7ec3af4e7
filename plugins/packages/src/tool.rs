//! Runs a package manager's programs, and tells a passing failure from a lasting one.

use std::collections::BTreeMap;

use bootwright_sdk::prelude::*;
use bootwright_sdk::process::Output;

/// What apt, dpkg, dnf and rpm say when another of them is at work.
const LOCKED: [&str; 5] = [
    "Could not get lock",
    "is locked by another process",
    "was locked by another process",
    "Resource temporarily unavailable",
    "Failed to obtain rpm transaction lock",
];

/// What they say when a mirror is out of reach, overloaded, or in the middle of an update.
const UNREACHABLE: [&str; 21] = [
    "Temporary failure",
    "Could not resolve",
    "Could not connect",
    "Unable to connect",
    "Cannot initiate the connection",
    "Connection failed",
    "Connection timed out",
    "Error reading from server",
    "Mirror sync in progress",
    "is not valid yet",
    "  429  ",
    "  500  ",
    "  502  ",
    "  503  ",
    "  504  ",
    "Status code: 429",
    "Status code: 50",
    "Curl error (6)",
    "Curl error (7)",
    "Curl error (28)",
    "Curl error (56)",
];

const UNMET_DEPENDENCIES: &str = "The following packages have unmet dependencies";

pub struct Tools {
    env: Vec<(String, String)>,
}

impl Tools {
    pub fn new(env: &BTreeMap<String, String>) -> Self {
        // With no terminal to answer on, and messages that are the same everywhere.
        let quiet = [("DEBIAN_FRONTEND", "noninteractive"), ("LC_ALL", "C.UTF-8")];
        Self { env: quiet.into_iter().map(|(name, value)| (name.into(), value.into())).chain(env.clone()).collect() }
    }

    pub fn command(&self, argv: &[&str]) -> Command {
        Command { env: self.env.clone(), ..Command::new(argv) }
    }

    /// One attempt. A failure is transient if it is about a lock or a mirror.
    pub fn attempt(&self, argv: &[&str]) -> Result<Output> {
        let command = self.command(argv);
        let output = command.output(&[], None)?;
        // apt explains a dependency conflict on stdout, which an error does not quote.
        let stdout = output.text();
        let conflicts = stdout.find(UNMET_DEPENDENCIES).map(|start| stdout[start..].trim_end());
        command.check(output).map_err(|mut error| {
            error.message.extend(conflicts.into_iter().flat_map(|conflicts| ["\n", conflicts]));
            let passing = is_lock_conflict(&error.message) || is_outage(&error.message);
            if passing && error.kind == ErrorKind::Failed { Error::transient(error.message) } else { error }
        })
    }

    /// Attempts until a lock is free or a mirror is back.
    pub fn run(&self, argv: &[&str]) -> Result<Output> {
        wait::retry(argv[0], || self.attempt(argv))
    }
}

/// Whether apt got as far as a package's own script, whose words are not about a mirror.
pub fn is_from_a_script(message: &str) -> bool {
    message.contains("/dpkg returned an error")
}

pub fn is_outage(message: &str) -> bool {
    !is_from_a_script(message) && UNREACHABLE.iter().any(|text| message.contains(text))
}

pub fn is_lock_conflict(message: &str) -> bool {
    LOCKED.iter().any(|text| message.contains(text))
}

/// Whether apt's or dnf's resolver rejected the transaction.
pub fn is_dependency_conflict(message: &str) -> bool {
    [UNMET_DEPENDENCIES, "Unable to satisfy dependencies", "Problem"].iter().any(|text| message.contains(text))
}
