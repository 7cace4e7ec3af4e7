//! Starting programs.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Stdio;
use std::sync::LazyLock;

use async_trait::async_trait;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::tether::Tether;
use crate::error::{Error, IoContext, Result};
use crate::jail::{self, Launch};
use crate::machine::{Listener, Output, Program, Programs, STANDARD_PATH};

const KEPT_OUTPUT: usize = 1 << 20;
const LONGEST_LINE: usize = 2 << 10;

#[derive(Clone, Copy)]
pub struct RealPrograms {
    /// As bootwright was started with: some programs break under a higher one.
    open_files: Rlimit,
}

impl RealPrograms {
    /// Raises this process's own limit on open files, which many steps at once need.
    pub fn new() -> Self {
        // `boot` makes several machines, and a later one would find the raised limit.
        static AT_START: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));
        let open_files = *AT_START;
        // If it is refused, the old limit stands.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
        Self { open_files }
    }

    pub fn max_open_files(self) -> u64 {
        self.open_files.maximum.unwrap_or(u64::MAX)
    }

    /// Starts a command in a session of its own: no terminal, and a process group to kill.
    pub fn spawn(self, mut command: Command) -> io::Result<Child> {
        // SAFETY: two system calls, which allocate nothing and take no lock.
        unsafe {
            command.pre_exec(move || {
                rustix::process::setsid()?;
                Ok(setrlimit(Resource::Nofile, self.open_files)?)
            });
        }
        command.stdin(Stdio::piped()).spawn()
    }

    /// Runs one of the system's tools for the host itself.
    pub async fn tool(self, argv: &[&str]) -> Result<Output> {
        let mut candidates = STANDARD_PATH.split(':').map(|directory| format!("{directory}/{}", argv[0]));
        let path = candidates.find(|path| Path::new(path).exists());
        let program = Program {
            path: path.ok_or_else(|| Error::failed(format!("{} is needed, and is not installed", argv[0])))?,
            argv: argv.iter().map(|word| (*word).into()).collect(),
            env: vec![("PATH".into(), STANDARD_PATH.into())],
            cwd: "/".into(),
            user: None,
            confinement: None,
        };
        self.run(&program, &[], &|_| ()).await
    }

    /// Gives what the tool printed. A non-zero status is an error.
    pub async fn tool_checked(self, argv: &[&str]) -> Result<String> {
        match self.tool(argv).await? {
            output if output.status == 0 => Ok(String::from_utf8_lossy_owned(output.stdout)),
            output => Err(complaint(argv[0], &output)),
        }
    }
}

pub fn complaint(tool: &str, output: &Output) -> Error {
    let said = String::from_utf8_lossy(&output.stderr);
    // A summary shows the last line of a log that starts on its own line.
    let separator = if said.trim().contains('\n') { '\n' } else { ' ' };
    Error::failed(format!("{tool} exited with status {}:{separator}{}", output.status, said.trim()))
}

#[async_trait]
impl Programs for RealPrograms {
    async fn run(&self, program: &Program, stdin: &[u8], complains: Listener<'_>) -> Result<Output> {
        let (command, preamble) = match program.user.is_some() || program.confinement.is_some() {
            true => (jail::launcher()?, Launch { program: program.clone(), open_files: None }.preamble()),
            false => (jail::plain_command(program), Vec::new()),
        };
        let mut command = Command::from(command);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let action = format!("run {} in {}", program.path, program.cwd);
        let tether = Tether::tie(&mut command).cannot(&action)?;
        let mut child = self.spawn(command).cannot(&action)?;
        let (input, mut out, mut err) =
            (child.stdin.take(), Tail::new(child.stdout.take()), Tail::new(child.stderr.take()));
        let feed = async {
            if let Some(mut input) = input {
                // A program need not read its input.
                let _ = input.write_all(&[&preamble, stdin].concat()).await;
            }
        };
        // The program's end is the end: a daemon that it left behind may hold the pipes for ever.
        let status = tokio::select! {
            status = child.wait() => status,
            _ = async { tokio::join!(feed, out.follow(&|_| ()), err.follow(complains)) } => child.wait().await,
        };
        tether.untie().cannot(&action)?;
        let status = jail::exit_code(status.cannot(&action)?).into();
        let ((stdout, cut_out), (stderr, cut_err)) = (out.finish(), err.finish());
        match stderr.strip_prefix(jail::FAILURE_PREFIX.as_bytes()) {
            Some(reason) if status == u32::from(jail::FAILURE_STATUS) => {
                Err(Error::failed(String::from_utf8_lossy(reason).trim()))
            }
            _ => Ok(Output { status, stdout, stderr, truncated: cut_out || cut_err }),
        }
    }
}

fn has_writer(pipe: &impl AsFd) -> bool {
    let mut descriptors = [PollFd::new(pipe, PollFlags::IN)];
    poll(&mut descriptors, Some(&Timespec::default())).is_ok() && !descriptors[0].revents().contains(PollFlags::HUP)
}

/// A background process that holds `pipe` would die of SIGPIPE at its next write. `cat` reads until that one exits.
fn discard_remaining_output(pipe: Stdio) {
    let mut command = Command::new("cat");
    command.env_clear().env("PATH", STANDARD_PATH).current_dir("/").process_group(0);
    // Without `cat`, the pipe is closed.
    let _ = command.stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
}

/// The end of what a pipe gives.
struct Tail<R> {
    pipe: Option<R>,
    bytes: Vec<u8>,
    cut: bool,
}

impl<R: AsyncRead + Unpin + AsFd + TryInto<Stdio>> Tail<R> {
    fn new(pipe: Option<R>) -> Self {
        Self { pipe, bytes: Vec::new(), cut: false }
    }

    async fn follow(&mut self, listener: Listener<'_>) {
        while let Some(pipe) = &mut self.pipe
            && pipe.read_buf(&mut self.bytes).await.is_ok_and(|count| count > 0)
        {
            self.trim(2 * KEPT_OUTPUT);
            // Whole lines only: a secret cut in two could not be masked.
            let start = self.bytes.len().saturating_sub(LONGEST_LINE);
            let lines: Vec<_> = self.bytes[start..].split(|byte| *byte == b'\n').skip(usize::from(start > 0)).collect();
            if let Some(line) = lines.iter().rev().skip(1).find(|line| !line.is_empty()) {
                listener(String::from_utf8_lossy(line).trim_end());
            }
        }
    }

    fn trim(&mut self, above: usize) {
        if self.bytes.len() > above {
            // At a line's end where there is one: the rest of a secret cut in two could not be masked.
            let start = self.bytes.len() - KEPT_OUTPUT;
            let line = self.bytes[start..].iter().position(|byte| *byte == b'\n').filter(|at| *at < KEPT_OUTPUT / 2);
            self.bytes.drain(..start + line.map_or(0, |at| at + 1));
            self.cut = true;
        }
    }

    /// Takes what lies in the pipe, without waiting for more.
    fn finish(mut self) -> (Vec<u8>, bool) {
        if let Some(pipe) = self.pipe.take() {
            let mut rest = vec![0; rustix::io::ioctl_fionread(&pipe).unwrap_or(0) as usize];
            let count = rustix::io::read(&pipe, &mut rest).unwrap_or(0);
            self.bytes.extend(&rest[..count]);
            if has_writer(&pipe)
                && let Ok(pipe) = pipe.try_into()
            {
                discard_remaining_output(pipe);
            }
        }
        self.trim(KEPT_OUTPUT);
        (self.bytes, self.cut)
    }
}
