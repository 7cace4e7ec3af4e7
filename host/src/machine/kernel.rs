//! Kernel settings, modules and swap.

use async_trait::async_trait;

use crate::error::Result;

#[async_trait]
pub trait Kernel: Send + Sync {
    /// The content of a file under /proc/sys. `None` if it cannot be read, as some can only be written.
    fn setting(&self, path: &str) -> Option<String>;
    fn set(&self, path: &str, value: &str) -> Result<()>;
    /// False if it was there already.
    async fn load_module(&self, name: &str) -> Result<bool>;
    fn has_module(&self, name: &str) -> bool;
    fn is_swapping(&self) -> Result<bool>;
    async fn stop_swap(&self) -> Result<()>;
}
