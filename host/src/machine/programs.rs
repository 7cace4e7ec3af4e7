//! Programs that a step runs to their end.

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::error::Result;
pub use crate::wit::process::Output;

/// Where a bare program name is looked up, whatever bootwright's own `PATH` is.
pub const STANDARD_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A program that has been judged and found.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub path: String,
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub cwd: String,
    pub user: Option<Identity>,
    pub confinement: Option<Confinement>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// What a confined program sees besides the system's programs and libraries.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Confinement {
    pub exposed: Vec<Exposed>,
    /// Directories to cover, should a grant hold them.
    pub hidden: Vec<String>,
    pub network: bool,
    // The fields below are omitted when unused, so that an upgrade leaves a service's definition unchanged.
    /// Paths under a writable grant that the program must not create, change or move.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub protected: BTreeSet<String>,
    /// Whether the directory of each `protected` path accepts no new entries. The kernel detaches the read-only mount
    /// of a file that the host replaces, so a long-running program needs this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub seal_parents: bool,
    /// Files under a grant that the program must not read.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub masked: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Exposed {
    /// As the grant has it.
    pub named: String,
    /// With no link in it.
    pub real: String,
    pub writable: bool,
    /// Whether the program may connect to Unix sockets here although the path is not writable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub connectable: bool,
}

/// Told the latest whole line of a program's standard error, as it comes.
pub type Listener<'a> = &'a (dyn Fn(&str) + Sync);

#[async_trait]
pub trait Programs: Send + Sync {
    /// Dropping the future, or the end of this process, kills the program's process group.
    async fn run(&self, program: &Program, stdin: &[u8], complains: Listener<'_>) -> Result<Output>;
}
