//! Ties a program's process group to this process, so that no kill of ours leaves it running.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;

use tokio::process::Command;

const F_SETSIG: libc::c_int = 10;

/// Both ends of a pipe, each set to send the group SIGKILL when the other closes. The kernel closes
/// them however this process ends, and unlike a parent-death signal this reaches grandchildren.
pub struct Tether(PipeReader, PipeWriter);

impl Tether {
    /// The command must start a process group. Dropping the tether kills that.
    pub fn tie(command: &mut Command) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let ends = [reader.as_raw_fd(), writer.as_raw_fd()];
        // In the child, so that there is no moment at which it runs untied.
        let arm = move || {
            let group = -rustix::process::getpid().as_raw_nonzero().get();
            let settings = [(libc::F_SETOWN, group), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
            for (end, (setting, value)) in ends.into_iter().flat_map(|end| settings.map(|setting| (end, setting))) {
                // SAFETY: the descriptor is open, and each setting takes a number.
                if unsafe { libc::fcntl(end, setting, value) } == -1 {
                    return Err(io::Error::last_os_error());
                }
            }
            Ok(())
        };
        // SAFETY: only system calls, which allocate nothing and take no lock.
        unsafe { command.pre_exec(arm) };
        Ok(Self(reader, writer))
    }

    /// Lets live what the program left behind on purpose.
    pub fn untie(self) -> io::Result<()> {
        rustix::fs::fcntl_setfl(&self.0, rustix::fs::OFlags::empty())?;
        Ok(rustix::fs::fcntl_setfl(&self.1, rustix::fs::OFlags::empty())?)
    }
}
