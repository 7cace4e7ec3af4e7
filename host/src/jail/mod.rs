//! Namespaces, Landlock and seccomp: the throwaway machine of `try`, and confined programs.
//!
//! `launch` and `Throwaway::enter` fork and unshare, so they need a process with one thread.

mod apparmor;
mod bindings;
mod changes;
mod confine;
mod file_access;
mod launch;
pub mod mounts;
mod namespaces;
mod protect;
mod refresh;
mod root;
mod seccomp;
mod symlinks;
mod throwaway;

pub use self::changes::Change;
pub use self::launch::{FAILURE_PREFIX, FAILURE_STATUS, LAUNCH, Launch, launch, launcher, plain_command};
pub use self::namespaces::exit_code;
pub use self::throwaway::{Throwaway, Visible};
