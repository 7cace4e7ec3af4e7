//! The `process` import: from a plugin's command to a program that the machine may start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Access;
use super::placeholder::mark_placeholder;
use super::resolve::{Follow, Place, is_in_process_directory, locate};
use super::write::Wanted;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::events::Level;
use crate::grants::{Grants, RunPattern, Use};
use crate::machine::{Confinement, Exposed, FileKind, Machine, Output, Owner, Program, STANDARD_PATH};
use crate::paths;
use crate::wit::process::Command;

/// The path to run a program by. Links are left in it: many programs act on their name.
pub fn find_program(machine: &Machine, name: &str) -> Result<String> {
    let stat = |path: &str| locate(machine, path, Follow::All).and_then(|place| place.stat()).ok().flatten();
    let runnable = |path: &String| stat(path).is_some_and(|stat| stat.kind == FileKind::File && stat.mode & 0o111 != 0);
    if !name.contains('/') {
        let found = STANDARD_PATH.split(':').map(|directory| format!("{directory}/{name}")).find(runnable);
        return found.ok_or_else(|| {
            Error::not_found(format!("there is no program {name} in {STANDARD_PATH}: install it, or give its path"))
        });
    }
    let path = paths::normal(name)?;
    match stat(&path) {
        _ if runnable(&path) => Ok(path),
        Some(_) => Err(Error::failed(format!("{path} is not an executable file: give it a mode such as 0755"))),
        None => Err(Error::not_found(format!("there is no program {path}: install it in a step that this one needs"))),
    }
}

/// What becomes of a `write` path that does not exist when a confined program starts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MissingPaths {
    Make,
    /// For a command that changes nothing.
    Leave,
}

impl Access {
    pub async fn run(self: &Arc<Self>, command: Command, stdin: &[u8], limit: Option<Duration>) -> Result<Output> {
        self.judge_command(&command.argv)?;
        let is_safe = |grants: &Grants| grants.run.iter().any(|run| run.is_safe() && run.matches(&command.argv));
        if !self.all_layers(is_safe) {
            self.withhold_result(format_args!("run {}", command.argv.join(" ")))?;
        }
        let missing = if is_safe(&self.grants) { MissingPaths::Leave } else { MissingPaths::Make };
        let mut program = self.blocking(move |access| access.confine(access.program(&command)?, missing)).await?;
        if let Some(confinement) = &mut program.confinement {
            self.adapt_to_single_run(confinement);
        }
        let name = &program.argv[0];
        self.round.unflushed.fetch_or(missing == MissingPaths::Make, Relaxed);
        let complains = |line: &str| *self.round.complaint.lock().unwrap() = format!("; its last message: {line}");
        let running = self.machine().programs.run(&program, stdin, &complains);
        let result = match limit {
            None => running.await,
            Some(limit) => tokio::time::timeout(limit, running).await.unwrap_or_else(|_| {
                let limit = humantime::format_duration(limit);
                Err(Error::transient(format!("{name} did not end in {limit}, and was killed")))
            }),
        };
        self.round.complaint.lock().unwrap().clear();
        let output = result?;
        self.track_program_inputs(&program, &output);
        for stream in [&output.stdout, &output.stderr].into_iter().filter(|stream| !stream.is_empty()) {
            self.log().log(Level::Debug, &format!("{name}: {}", String::from_utf8_lossy(stream).trim_end()));
        }
        if let Some(confinement) = program.confinement.as_ref().filter(|_| output.status != 0) {
            self.explain_failure(confinement, &String::from_utf8_lossy(&output.stderr));
        }
        Ok(output)
    }

    /// [`Self::confine`] gives a service's confinement, which a dry run must compute as a real run does.
    fn adapt_to_single_run(&self, confinement: &mut Confinement) {
        confinement.seal_parents = false;
        for exposed in confinement.exposed.iter_mut().filter(|exposed| exposed.writable && self.is_dry_run()) {
            (exposed.writable, exposed.connectable) = (false, true);
        }
    }

    /// Warns if the program's error may come from a restriction that its `write` grants do not show.
    fn explain_failure(&self, confinement: &Confinement, stderr: &str) {
        let stderr = stderr.to_lowercase();
        if let Some(path) = confinement.protected.first().filter(|_| stderr.contains("read-only file system")) {
            self.log().warn(&format!(
                "{path} is protected from external steps, so their programs cannot change it or create entries beside \
                 it. Grant `write` for another directory"
            ));
        }
        if stderr.contains("is a directory") && confinement.exposed.iter().any(|exposed| exposed.writable) {
            self.log().warn(
                "a missing `write` path is created as a directory. For a program to create a file, grant its parent",
            );
        }
    }

    pub(super) fn judge_command(&self, argv: &[String]) -> Result<()> {
        let exactly = RunPattern::new(argv.to_vec())?;
        if !self.grants.permits_command(argv) {
            return Err(Grants { run: [exactly].into(), ..Grants::default() }.denial(format_args!("run {}", argv[0])));
        }
        Ok(())
    }

    /// Judges a command, and finds its program and its user. It is not fit to run before [`Self::confine`].
    pub(super) fn program(&self, command: &Command) -> Result<Program> {
        let Command { argv, env, cwd, user } = command;
        self.judge_command(argv)?;
        if argv.iter().chain(env.iter().map(|(_, value)| value)).any(|text| text.contains('\0')) {
            return Err(Error::invalid(format!("{}: an argument or a variable holds a NUL character", argv[0])));
        }
        if let Some((name, _)) = env.iter().find(|(name, _)| !is_variable_name(name)) {
            return Err(Error::invalid(format!("{name:?} is no variable name: use letters, digits and `_`")));
        }
        let path = self.resolve_program(command)?;
        self.authorize_environment(command, &path)?;
        let own = self.machine().facts.user;
        let account = self.account(&user.clone().unwrap_or_else(|| format!("{}:{}", own.uid, own.gid)))?;
        let standard = [("PATH", STANDARD_PATH), ("HOME", account.home.as_deref().unwrap_or("/"))];
        let mut variables: BTreeMap<String, String> = standard.map(|(name, value)| (name.into(), value.into())).into();
        variables.extend(env.iter().cloned());
        Ok(Program {
            argv: argv.clone(),
            env: variables.into_iter().collect(),
            cwd: paths::normal(cwd.as_deref().unwrap_or("/"))?,
            user: (account.owner != own).then(|| self.identity(&account)).transpose()?,
            confinement: None,
            path,
        })
    }

    pub(super) fn confine(&self, program: Program, missing: MissingPaths) -> Result<Program> {
        let user = program.user.as_ref().map(|user| Owner { uid: user.uid, gid: user.gid });
        let user = user.unwrap_or(self.machine().facts.user);
        let confinement = (!self.grants.unconfined).then(|| self.confinement(&program.path, user, missing));
        Ok(Program { confinement: confinement.transpose()?, ..program })
    }

    fn confinement(&self, program: &str, user: Owner, missing: MissingPaths) -> Result<Confinement> {
        let mut exposed = Vec::new();
        let mut expose = |named: &str, place: Place, writable: bool| {
            // Without an `allow` block the grants are a built-in's own, and `sandbox.read` may name a socket's directory.
            let is_file = || place.stat().is_ok_and(|stat| stat.is_some_and(|stat| stat.kind == FileKind::File));
            let connectable = !writable && self.ceiling.is_none() && !is_file();
            exposed.push(Exposed { named: named.into(), real: place.path, writable, connectable });
        };
        for (grant, purpose) in (self.grants.read.iter().map(|grant| (grant, Use::Read)))
            .chain(self.grants.write.iter().map(|grant| (grant, Use::Write)))
        {
            let mut place = match self.resolve_grant(grant, Follow::All) {
                // The program has its own /proc/self, to which /proc/mounts and /proc/net lead.
                Ok(place) if is_in_process_directory(&place.path) => continue,
                Ok(place) => place,
                // The link may still lead into another grant, and is followed there.
                Err(error) if error.kind == ErrorKind::Denied => continue,
                Err(error) => return Err(error),
            };
            self.judge(grant, &place, purpose)?;
            match place.stat().cannot(format_args!("look at {grant}"))? {
                Some(_) => {}
                None if missing == MissingPaths::Leave => continue,
                None if purpose == Use::Read
                    || self.is_dry_run()
                    || paths::ancestors(grant).skip(1).any(|up| self.grants.write.contains(up)) =>
                {
                    continue;
                }
                // Only what exists can be shown to a program.
                None => {
                    self.create_directory(&mut place, Wanted { mode: None, owner: Some(user) })
                        .cannot(format_args!("make {grant}"))?;
                    mark_placeholder(&place);
                }
            }
            expose(grant, place, purpose == Use::Write);
        }
        let others = self.grants.run.iter().map(RunPattern::program).filter(|other| other.starts_with('/'));
        for program in others.chain([program]) {
            let is_file = |place: &Place| {
                place.stat().is_ok_and(|stat| stat.is_some_and(|s| s.kind == FileKind::File && s.mode & 0o111 != 0))
            };
            if let Some(place) = self.resolve_grant(program, Follow::All).ok().filter(is_file) {
                expose(program, place, false);
            }
        }
        let (mut protected, mut masked) = (BTreeSet::new(), BTreeSet::new());
        for Exposed { real, writable, .. } in &exposed {
            masked.extend(self.list_denied_inputs(real, Use::Read));
            if *writable {
                protected.extend(self.list_denied_inputs(real, Use::Write));
            }
        }
        let (hidden, network) = (self.shared().protected.clone(), self.grants.network);
        Ok(Confinement { exposed, hidden, network, seal_parents: !protected.is_empty(), protected, masked })
    }
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
