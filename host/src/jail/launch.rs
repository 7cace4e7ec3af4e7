//! The launcher: bootwright started anew, to become a program under its user, limits and confinement.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use rustix::process::{Gid, Resource, Rlimit, Uid};
use rustix::thread;
use serde::{Deserialize, Serialize};

use crate::error::{IoContext, Result};
use crate::machine::{Identity, Program};

/// The hidden command that starts the launcher. Units hold it, so it cannot change.
pub const LAUNCH: &str = "__launch";
/// How the launcher says that the program never started.
pub const FAILURE_PREFIX: &str = "bootwright: ";
pub const FAILURE_STATUS: u8 = 125;

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub program: Program,
    pub open_files: Option<u64>,
}

impl Launch {
    /// What the launcher reads from its standard input, which then is the program's. It goes this
    /// way because arguments are public, and variables would act on the launcher itself.
    pub fn preamble(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a launch is JSON")
    }
}

pub fn launcher() -> Result<Command> {
    const OWN_BINARY: &str = "/proc/self/exe";
    std::fs::read_link(OWN_BINARY).cannot("start a service, or confine a program or change its user, without /proc")?;
    let mut command = Command::new(OWN_BINARY);
    command.arg0("bootwright").arg(LAUNCH).env_clear();
    Ok(command)
}

/// The program as it is, without its user or confinement.
pub fn plain_command(program: &Program) -> Command {
    let mut command = Command::new(&program.path);
    command.arg0(&program.argv[0]).args(&program.argv[1..]).current_dir(&program.cwd);
    command.env_clear().envs(program.env.iter().cloned());
    command
}

/// Returns only if the program could not be started.
pub fn launch(file: Option<PathBuf>) -> ExitCode {
    let Err(error) = read(file).cannot("learn what to launch").and_then(become_program);
    eprintln!("{FAILURE_PREFIX}{}", error.message);
    FAILURE_STATUS.into()
}

fn read(file: Option<PathBuf>) -> io::Result<Launch> {
    let source: Box<dyn Read> = match file {
        Some(path) => Box::new(io::Cursor::new(std::fs::read(path)?)),
        // Unbuffered, so that nothing after the closing brace is taken from the program.
        None => Box::new(File::from(io::stdin().as_fd().try_clone_to_owned()?)),
    };
    Ok(Launch::deserialize(&mut serde_json::Deserializer::from_reader(source))?)
}

fn become_program(Launch { mut program, open_files }: Launch) -> Result<!> {
    if open_files.is_some() {
        let limit = Rlimit { current: open_files, maximum: open_files };
        rustix::process::setrlimit(Resource::Nofile, limit).cannot("set the limit on open files")?;
    }
    match &program.confinement {
        Some(confinement) => super::confine::enter(confinement, program.user.as_ref()).map_err(|error| {
            error.about(format_args!("{} is not run, as this machine cannot confine it", program.path))
        })?,
        None => program.user.as_ref().map_or(Ok(()), assume)?,
    }
    // A `read` grant of / or /tmp covers the sandbox's own /tmp with the host's.
    if program.confinement.is_some()
        && rustix::fs::access("/tmp", rustix::fs::Access::WRITE_OK) == Err(rustix::io::Errno::ROFS)
        && !program.env.iter().any(|(name, _)| name == "TMPDIR")
    {
        program.env.push(("TMPDIR".into(), "/dev/shm".into()));
    }
    Err(plain_command(&program).exec()).cannot(format_args!("run {} in {}", program.path, program.cwd))
}

pub fn assume(user: &Identity) -> Result<()> {
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    let groups: Vec<Gid> = user.groups.iter().map(|group| Gid::from_raw(*group)).collect();
    thread::set_thread_groups(&groups)
        .and_then(|()| thread::set_thread_res_gid(gid, gid, gid))
        .and_then(|()| thread::set_thread_res_uid(uid, uid, uid))
        .cannot(format_args!("become user {}", user.uid))
}
