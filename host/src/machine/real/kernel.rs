//! Settings, modules and swap.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use async_trait::async_trait;

use super::programs::RealPrograms;
use crate::error::{Error, IoContext, Result, optional};
use crate::machine::Kernel;

const HOSTNAME: &str = "/proc/sys/kernel/hostname";

pub struct RealKernel(pub(super) RealPrograms);

#[async_trait]
impl Kernel for RealKernel {
    fn setting(&self, path: &str) -> Option<String> {
        fs::read_to_string(path).ok()
    }

    fn set(&self, path: &str, value: &str) -> Result<()> {
        let written = match path {
            // A container may name itself though its /proc/sys is read-only.
            HOSTNAME => rustix::system::sethostname(value.as_bytes()).map_err(io::Error::from),
            _ => fs::File::options()
                .write(true)
                .open(path)
                .and_then(|mut file| file.write_all(format!("{value}\n").as_bytes())),
        };
        match written {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(Error::not_found(format!(
                "this kernel has no {path}. Check the name, and load the module that it belongs to"
            ))),
            written => written.cannot(format_args!("set {path} to {value:?}")),
        }
    }

    fn has_module(&self, name: &str) -> bool {
        Path::new("/sys/module").join(name.replace('-', "_")).exists()
    }

    async fn load_module(&self, name: &str) -> Result<bool> {
        if self.has_module(name) {
            return Ok(false);
        }
        self.0.tool_checked(&["modprobe", name]).await?;
        // What is built into the kernel may have no entry.
        Ok(self.has_module(name))
    }

    fn is_swapping(&self) -> Result<bool> {
        // A kernel without swap has no such file. The first line is a heading.
        let table = optional(fs::read("/proc/swaps")).cannot("read /proc/swaps")?.unwrap_or_default();
        Ok(table.trim_ascii().contains(&b'\n'))
    }

    async fn stop_swap(&self) -> Result<()> {
        self.0.tool_checked(&["swapoff", "--all"]).await?;
        if self.is_swapping()? {
            return Err(Error::failed("swap is still on after swapoff: see /proc/swaps"));
        }
        Ok(())
    }
}
