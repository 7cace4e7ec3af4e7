//! A machine in memory, for `test`. Its programs and servers answer as a case scripts them.

mod accounts;
mod disks;
mod files;
mod network;
mod programs;
pub mod script;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use tokio::time::Instant;

use self::files::Tree;
pub use self::network::matches as request_matches;
pub use self::programs::matches as command_matches;
use self::script::Script;
use super::{Facts, Identity, Machine, Owner};
use crate::error::{IoContext, Result};
use crate::paths;

const ROOT: Owner = Owner { uid: 0, gid: 0 };
const MAX_LINKS: u8 = 40;
const DIRECTORIES: [&str; 10] =
    ["/etc", "/home", "/mnt", "/opt", "/root", "/run", "/tmp", "/usr/bin", "/var/lib", "/var/log"];

/// What was asked of the machine, apart from its files.
#[derive(Default)]
pub struct Journal {
    pub commands: Vec<Vec<String>>,
    /// `METHOD URL`, or `tcp://HOST:PORT`.
    pub requests: Vec<String>,
    /// The command of each service that has been started.
    pub services: BTreeMap<String, Vec<String>>,
    /// Calls that the case has no answer for.
    pub unscripted: Vec<String>,
}

/// What the parts of the machine share.
pub struct World {
    script: Script,
    tree: Tree,
    pub journal: Mutex<Journal>,
    start: Instant,
}

impl Script {
    pub fn facts(&self) -> Facts {
        Facts {
            arch: self.machine.arch.clone().unwrap_or_else(|| "amd64".into()),
            hostname: self.machine.hostname.clone().unwrap_or_else(|| "node1".into()),
            user: ROOT,
            trusted_users: vec![ROOT.uid],
            virtual_time: None,
        }
    }
}

impl World {
    /// `shown` are real directories, which are read when they are first looked at and never written.
    pub fn new(script: Script, shown: &[&str]) -> Result<Arc<Self>> {
        let tree = Tree::new();
        let furnish = || {
            DIRECTORIES.iter().try_for_each(|path| tree.directory(path).map(drop))?;
            shown.iter().filter(|path| **path != "/").try_for_each(|path| tree.show(path))?;
            script.free_space.iter().try_for_each(|(path, bytes)| tree.limit(path, *bytes))
        };
        furnish().cannot("set up the machine")?;
        let world = Self { script, tree, journal: Mutex::default(), start: Instant::now() };
        accounts::furnish(&world)?;
        programs::furnish(&world)?;
        world.write_all(&world.tree, &world.script.files, &world.script.directory, ROOT)?;
        Ok(Arc::new(world))
    }

    pub fn machine(self: &Arc<Self>) -> Result<Machine> {
        let start_time = self.script.machine.clock.map_or_else(SystemTime::now, |clock| clock.0);
        Ok(Machine {
            facts: Facts { virtual_time: Some((start_time, self.start)), ..self.script.facts() },
            root: self.tree.root(),
            programs: Box::new(programs::ScriptedPrograms::new(self.clone())),
            services: Box::new(programs::ScriptedServices::new(self.clone())),
            network: Box::new(network::ScriptedNetwork::new(self.clone())),
            kernel: Box::new(super::rehearsal::RehearsalKernel::new(Arc::default())),
            disks: Box::new(disks::SimulatedDisks::new(self)?),
        })
    }

    /// What a scripted program or service leaves behind. It belongs to `user`, or without one to root.
    fn leave(&self, files: &script::Files, user: Option<&Identity>) -> Result<()> {
        let maker = user.map_or(ROOT, |user| Owner { uid: user.uid, gid: user.gid });
        self.write_all(&self.tree, files, &self.script.directory, maker)
    }

    /// Relative paths start at `base`.
    fn write_all(&self, tree: &Tree, files: &script::Files, base: &str, maker: Owner) -> Result<()> {
        files.iter().try_for_each(|(path, entry)| {
            let (path, entry) = (&paths::join(base, path), entry.in_full());
            let (parent, name) = paths::split(path);
            let parent = tree.make_way(parent, maker, MAX_LINKS).cannot(format_args!("make {parent}"))?;
            let path = &paths::join(&parent, name);
            let owner = entry.owner.as_deref().map_or(Ok(maker), |name| accounts::owner(self, name))?;
            let mode = entry.mode.map(|mode| mode.0);
            match (&entry.link, entry.directory) {
                (Some(target), _) => tree.link(path, target, owner),
                (None, true) => tree.directory(path).map(|directory| directory.set(mode.unwrap_or(0o755), owner)),
                (None, false) => tree.write(path, &entry.bytes(&self.script.directory)?, mode.unwrap_or(0o644), owner),
            }
            .cannot(format_args!("make {path}"))
        })
    }

    /// `USER` or `USER:GROUP`, as the machine knows them now.
    pub fn owner(&self, text: &str) -> Result<Owner> {
        accounts::owner(self, text)
    }

    fn unscripted<T>(&self, call: String) -> Result<T> {
        let error = crate::error::Error::denied(format!("the case scripts no answer to {call}"));
        self.journal.lock().unwrap().unscripted.push(call);
        Err(error)
    }
}
