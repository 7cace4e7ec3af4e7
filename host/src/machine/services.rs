//! Programs that outlive a run.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Program;
use crate::error::Result;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub program: Program,
    pub open_files: Option<u64>,
    /// An existing file, by a path with no link in it.
    pub log: Option<String>,
    /// Mount points without which it must not start.
    pub mounts: Vec<String>,
    /// Its arguments hold a secret.
    pub private: bool,
}

/// One life of a service.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub pid: u32,
    /// Tells it from a later process with the same id.
    pub started: u64,
}

#[async_trait]
pub trait Services: Send + Sync {
    /// Where output goes if a service names no log. `None` if the machine keeps a journal.
    fn default_log(&self, name: &str) -> Option<String>;
    fn max_open_files(&self) -> u64;
    /// The path of the service's definition, if bootwright did not write it. Such a service must not be installed or removed.
    async fn find_foreign_definition(&self, _name: &str) -> Result<Option<String>> {
        Ok(None)
    }
    /// Stores the definition for later boots. True if it differs from the stored one.
    async fn install(&self, service: &Service) -> Result<bool>;
    async fn running(&self, name: &str) -> Result<Option<Instance>>;
    /// Stops the service if it runs, and starts it. `None` if it has exited already.
    async fn restart(&self, service: &Service) -> Result<Option<Instance>>;
    /// Stops the service, and deletes its definition. Its data and its log are kept.
    async fn remove(&self, name: &str) -> Result<()>;
    fn is_alive(&self, instance: Instance) -> bool;
    async fn wait_for_exit(&self, instance: Instance);
    /// The value of a variable in the environment that the process started with.
    fn read_variable(&self, _: Instance, _name: &str) -> Option<String> {
        None
    }
    /// The end of the journal of a service with no log file.
    async fn journal(&self, name: &str) -> String;
    /// `None` if the machine has no service manager.
    fn units(&self) -> Option<&dyn Units> {
        None
    }
}

/// Services whose definition is someone else's, such as a package's.
#[async_trait]
pub trait Units: Send + Sync {
    /// Makes its latest definition the one in force. Fails if it is missing or masked.
    async fn load_unit(&self, name: &str) -> Result<()>;
    /// Makes it start on later boots.
    async fn enable(&self, name: &str) -> Result<()>;
    /// Undoes `enable`, and with `stop` also stops it. A unit that no longer exists is no error.
    async fn disable(&self, name: &str, stop: bool) -> Result<()>;
    async fn is_enabled(&self, name: &str) -> Result<bool>;
    /// It may be, with no process: a one-shot unit that has done its work.
    async fn is_active(&self, name: &str) -> Result<bool>;
    /// Stops it if it runs, and starts it.
    async fn restart_unit(&self, name: &str) -> Result<()>;
}
