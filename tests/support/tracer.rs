//! Follows a run and all its children under ptrace, to see each effect and to act just before one.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use super::{BOOTWRIGHT, Lab};

/// A system call that is about to change the machine. Paths are the lab's.
#[derive(Clone, Debug)]
pub enum Effect {
    /// The content, mode, owner or time of a file or a directory.
    Write(String),
    /// A new file, directory or link.
    Create(String),
    Remove(String),
    Rename(String, String),
    Sync(String),
    SyncAll,
    /// A mount, a signal or a new program.
    Other,
}

pub struct Moment {
    pub effect: Effect,
    /// The name of the program that makes the call.
    pub program: String,
}

pub enum Then {
    GoOn,
    /// Sends bootwright alone SIGKILL, and holds the caller where it is until that has ended.
    Kill,
}

impl Lab {
    /// Runs `plan.yaml` with its state in `state`. Gives the exit status, or `None` if it was killed.
    pub fn trace(&self, state: &str, decide: impl FnMut(Moment) -> Then + Send) -> Option<i32> {
        self.trace_with(&["--state-dir", state], decide)
    }

    /// As [`Self::trace`], with these `arguments` for `run`.
    pub fn trace_with(&self, arguments: &[&str], decide: impl FnMut(Moment) -> Then + Send) -> Option<i32> {
        let inner = self.command(BOOTWRIGHT);
        let mut command = Command::new("sh");
        command.args(["-c", "read -r _; exec \"$@\"", "sh"]).arg(inner.get_program()).args(inner.get_args());
        command.args(["run", "plan.yaml"]).args(arguments).current_dir(self.dir()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).stdin(Stdio::piped()).stdout(Stdio::null());
        command.stderr(File::create(self.path(TRACE_LOG)).unwrap());
        // When its thread ends, the kernel lets go of the services that it followed.
        std::thread::scope(|scope| scope.spawn(|| follow(command, decide)).join().unwrap())
    }
}

pub const TRACE_LOG: &str = "traced.log";

fn ptrace(request: libc::c_uint, pid: i32, address: usize, data: usize) -> bool {
    // SAFETY: the one request that writes here is given a buffer and its size.
    unsafe { libc::ptrace(request, pid, address, data) != -1 }
}

#[expect(clippy::zombie_processes, reason = "waitpid reaps it, with the tracees")]
fn follow(mut command: Command, mut decide: impl FnMut(Moment) -> Then) -> Option<i32> {
    let mut child = command.spawn().unwrap();
    let first = child.id() as i32;
    let options = libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEEXEC;
    assert!(ptrace(libc::PTRACE_SEIZE, first, 0, options as usize), "{}", std::io::Error::last_os_error());
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    let (mut bootwright, mut killed) = (None, false);
    loop {
        let mut status = 0;
        // SAFETY: it writes one number. The flag leaves the children of other cases alone.
        let pid = unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) };
        assert!(pid > 0, "{}", std::io::Error::last_os_error());
        if pid == first && !libc::WIFSTOPPED(status) {
            return (!killed).then(|| libc::WEXITSTATUS(status));
        } else if !libc::WIFSTOPPED(status) {
            continue;
        }
        let (stop, event) = (libc::WSTOPSIG(status), status >> 16);
        let is_call = stop == libc::SIGTRAP | 0x80;
        if event == libc::PTRACE_EVENT_EXEC && bootwright.is_none() {
            bootwright = (program_of(pid) == "bootwright").then_some(pid);
        }
        if let Some(run) = bootwright.filter(|_| is_call && !killed)
            && let Some(effect) = effect_of(pid)
            && !is_launcher(pid)
            && let Then::Kill = decide(Moment { effect, program: program_of(pid) })
        {
            // SAFETY: no memory is involved.
            killed = unsafe { libc::kill(run, libc::SIGKILL) } == 0;
            continue;
        }
        let signal = if is_call || event != 0 { 0 } else { stop };
        // It may have been killed meanwhile.
        ptrace(libc::PTRACE_SYSCALL, pid, 0, signal as usize);
    }
}

/// By its file, since threads have names of their own.
fn program_of(pid: i32) -> String {
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    program.file_name().unwrap_or_default().to_string_lossy().into()
}

/// It builds a confined program's root, which is in memory and no part of the machine.
fn is_launcher(pid: i32) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(b"bootwright\0__launch"))
}

/// `None` on the way out of a call, and for one that changes nothing.
fn effect_of(pid: i32) -> Option<Effect> {
    // The kernel's `ptrace_syscall_info`: the kind of stop, two registers, then the call's number and arguments.
    let mut info = [0u64; 11];
    ptrace(libc::PTRACE_GET_SYSCALL_INFO, pid, size_of_val(&info), info.as_mut_ptr() as usize).then_some(())?;
    let [kind, _, _, number, arguments @ ..] = info;
    (kind as u8 == libc::PTRACE_SYSCALL_INFO_ENTRY).then_some(())?;
    let opened = |index: usize| {
        let link = match arguments[index] as i32 {
            libc::AT_FDCWD => format!("/proc/{pid}/cwd"),
            descriptor => format!("/proc/{pid}/fd/{descriptor}"),
        };
        fs::read_link(link).ok()?.into_os_string().into_string().ok().filter(|path| path.starts_with('/'))
    };
    let named = |index: usize| {
        let mut bytes = [0; 256];
        File::open(format!("/proc/{pid}/mem")).ok()?.read_at(&mut bytes, arguments[index + 1]).ok()?;
        let name = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?;
        Some(std::path::Path::new(&opened(index)?).join(name).to_str()?.to_owned())
    };
    let is_kept = |path: &String| ![TRACE_LOG, "/dev/null", "/proc/", "/memfd:"].iter().any(|part| path.contains(part));
    Some(match number as libc::c_long {
        libc::SYS_write | libc::SYS_pwrite64 | libc::SYS_writev | libc::SYS_fallocate | libc::SYS_ftruncate => {
            Effect::Write(opened(0).filter(is_kept)?)
        }
        libc::SYS_fchmod | libc::SYS_fchown | libc::SYS_utimensat => Effect::Write(opened(0)?),
        libc::SYS_openat if arguments[2] as i32 & libc::O_CREAT != 0 => Effect::Create(named(0).filter(is_kept)?),
        libc::SYS_mkdirat => Effect::Create(named(0)?),
        libc::SYS_symlinkat => Effect::Create(named(1)?),
        libc::SYS_linkat => Effect::Create(named(2)?),
        libc::SYS_unlinkat => Effect::Remove(named(0)?),
        libc::SYS_renameat | libc::SYS_renameat2 => Effect::Rename(named(0)?, named(2)?),
        libc::SYS_fsync | libc::SYS_fdatasync => Effect::Sync(opened(0)?),
        libc::SYS_syncfs | libc::SYS_sync => Effect::SyncAll,
        libc::SYS_mount | libc::SYS_umount2 | libc::SYS_kill | libc::SYS_execve | libc::SYS_fchownat => Effect::Other,
        _ => return None,
    })
}
