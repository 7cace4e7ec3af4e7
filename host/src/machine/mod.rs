//! The seam below which effects happen. A machine judges nothing: `access` has done that.

mod acl;
mod disks;
mod files;
mod kernel;
pub mod metadata;
mod network;
mod programs;
pub mod real;
pub mod rehearsal;
pub mod selinux;
mod services;
pub mod simulated;
mod staged;

use std::sync::Arc;

pub use self::disks::{Disk, Disks, Filesystem, Mount, MountPoint, Remains, Signature, Tag, is_userspace_option};
pub use self::files::{Directory, File, FileKind, Owner, Stat};
pub use self::kernel::Kernel;
pub use self::network::{Exchange, Network, Proxy, Reply, Route, Tls};
pub use self::programs::{Confinement, Exposed, Identity, Listener, Output, Program, Programs, STANDARD_PATH};
pub use self::services::{Instance, Service, Services, Units};
pub use self::staged::Staged;

pub struct Machine {
    pub facts: Facts,
    pub root: Arc<dyn Directory>,
    pub programs: Box<dyn Programs>,
    pub services: Box<dyn Services>,
    pub network: Box<dyn Network>,
    pub disks: Box<dyn Disks>,
    pub kernel: Box<dyn Kernel>,
}

#[derive(Clone)]
pub struct Facts {
    pub arch: String,
    pub hostname: String,
    /// Who bootwright runs as.
    pub user: Owner,
    /// The users whose links a grant follows.
    pub trusted_users: Vec<u32>,
    /// On a machine whose clock leaps: the date at one instant of that clock.
    pub virtual_time: Option<(std::time::SystemTime, tokio::time::Instant)>,
}
