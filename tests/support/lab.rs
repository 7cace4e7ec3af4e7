//! Where a case does its work: a temporary directory, and if it asks, a private machine around that.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::boot::Boot;
use super::namespaces::{Inside, Namespaces};
use super::{BOOTWRIGHT, Run};

pub const NOBODY: u32 = 65534;
/// By how their names start.
const KEPT_VARIABLES: [&str; 6] = ["PATH", "HOME", "TMPDIR", "CARGO", "RUST", "PYENV"];

pub struct Lab {
    // Each ends before the next.
    pub(super) boot: Option<Boot>,
    namespaces: Option<Namespaces>,
    directory: tempfile::TempDir,
}

impl Lab {
    /// On this machine, as this user: a plan may touch only the lab's directory.
    pub fn new() -> Self {
        Self::under(std::env::temp_dir())
    }

    pub fn under(parent: impl AsRef<Path>) -> Self {
        let directory = tempfile::Builder::new().prefix("bootwright-").tempdir_in(parent).unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        Self { boot: None, namespaces: None, directory }
    }

    /// A copy-on-write view of this machine with its own mounts, processes and loopback. Needs root.
    pub fn isolated() -> Self {
        Self::new().isolate()
    }

    pub fn isolate(self) -> Self {
        Self { namespaces: Some(Namespaces::start(self.dir())), ..self }
    }

    fn inside(&self) -> Option<Inside> {
        self.boot.as_ref().map(|boot| boot.inside).or(self.namespaces.as_ref().map(|namespaces| namespaces.inside))
    }

    /// The same inside and outside.
    pub fn dir(&self) -> &Path {
        self.directory.path()
    }

    /// Where the test process finds a path of the lab's. A relative one starts at its directory.
    pub fn path(&self, path: &str) -> PathBuf {
        match (self.inside(), path.strip_prefix('/')) {
            (Some(inside), Some(path)) => inside.root().join(path),
            _ => self.dir().join(path),
        }
    }

    /// Puts the lab's directory in place of `$DIR`.
    pub fn fill(&self, text: &str) -> String {
        text.replace("$DIR", self.dir().to_str().unwrap())
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|cause| panic!("{path}: {cause}"))
    }

    /// A link counts, wherever it leads.
    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    #[track_caller]
    pub fn mode(&self, path: &str) -> u32 {
        self.path(path).metadata().unwrap().permissions().mode() & 0o7777
    }

    /// A program that will run in the lab, in its directory. Of the caller's environment it gets only what
    /// finds programs and crates, so that no proxy, locale or shell of theirs changes a verdict.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match self.inside() {
            Some(inside) => inside.command(self.dir(), program.as_ref()),
            None => Command::new(program),
        };
        let is_kept = |name: &str| KEPT_VARIABLES.iter().any(|start| name.starts_with(start));
        // One by one: a benchmark copies a command's changes, and could not see an `env_clear`.
        for (name, _) in std::env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_kept)) {
            command.env_remove(name);
        }
        command.env("LANG", "C.UTF-8").current_dir(self.dir());
        command
    }

    /// Runs a shell script that must succeed, and gives what it printed, trimmed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Run::of(self.command("bash").args(["-ec", &self.fill(script)])).ok().stdout.trim().into()
    }

    pub fn bootwright(&self, arguments: &[&str]) -> Run {
        Run::of(self.command(BOOTWRIGHT).args(arguments))
    }

    /// `bootwright test`, with the lab's cache of compiled plugins.
    pub fn test(&self, arguments: &[&str]) -> Run {
        self.bootwright(&[&["test", "--state-dir", "state"], arguments].concat())
    }

    /// Writes `plan.yaml`. The text follows its `version` line.
    pub fn write_plan(&self, text: &str) {
        self.write("plan.yaml", format!("version: 1\n{}", self.fill(text.trim_start_matches('\n'))));
    }

    /// `bootwright run --json`, with the state in the lab.
    pub fn run_command(&self, plan: impl AsRef<OsStr>) -> Command {
        let mut command = self.command(BOOTWRIGHT);
        command.args(["run", "--json", "--state-dir", "state"]).arg(plan);
        command
    }

    /// Writes the plan and runs it.
    pub fn run(&self, plan: &str) -> Run {
        self.write_plan(plan);
        self.run_again(&[])
    }

    pub fn run_again(&self, arguments: &[&str]) -> Run {
        Run::of(self.run_command("plan.yaml").args(arguments))
    }

    /// The lab's network namespace, as the test process finds it.
    pub(super) fn network_file(&self) -> PathBuf {
        self.inside().expect("the lab is not isolated").root().with_file_name("ns/net")
    }

    /// Does something on the lab's network, such as binding a socket, which then stays on it.
    pub fn on_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter_and_work = || {
            self.inside().into_iter().for_each(Inside::join_network);
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter_and_work).join().unwrap())
    }
}
