//! Keeps an external step from gaining privileges through files that bootwright or an unconfined step later uses.
//!
//! An external step is one that runs an external plugin, or a built-in that takes values from an untrusted one.

use std::collections::BTreeMap;

use super::Access;
use super::resolve::{Follow, locate, trace_path};
use crate::error::{Error, Result};
use crate::grants::environment::{VariableKind, classify_variable};
use crate::grants::invocation::is_shell;
use crate::grants::{Grants, Use};
use crate::machine::Machine;
use crate::paths;
use crate::wit::process::Command;

#[derive(Clone, Copy)]
pub struct ExternalStep {
    pub is_trusted: bool,
    /// An untrusted plugin chooses the environment of the step's programs.
    pub has_untrusted_environment: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum InputKind {
    Plan,
    LockFile,
    Plugin,
    Binary,
    SecretCommand,
    SecretFile,
}

impl InputKind {
    fn get_description(self) -> &'static str {
        match self {
            Self::Plan => "a plan file",
            Self::LockFile => "a plan's lock file",
            Self::Plugin => "a plugin of the plan",
            Self::Binary => "the bootwright binary",
            Self::SecretCommand => "a secret's command",
            Self::SecretFile => "a secret's file",
        }
    }
}

struct Input {
    kind: InputKind,
    /// The path as the plan gives it.
    declared_path: String,
}

/// Both maps are keyed by real path.
#[derive(Default)]
pub struct Protection {
    /// The files that define the run, and each symlink that leads to one.
    inputs: BTreeMap<String, Input>,
    /// The trees that an untrusted plugin can write, each with the name of that plugin's step.
    untrusted_writes: BTreeMap<String, String>,
}

impl Protection {
    /// If two inputs share a path, the first one added applies.
    pub fn add_input(&mut self, machine: &Machine, path: &str, kind: InputKind) {
        for real_path in trace_path(machine, path) {
            self.inputs.entry(real_path).or_insert_with(|| Input { kind, declared_path: path.into() });
        }
    }

    pub fn add_untrusted_write(&mut self, machine: &Machine, path: &str, step_name: &str) {
        let real_paths = [Follow::All, Follow::Parents].map(|follow| locate(machine, path, follow));
        for tree in real_paths.into_iter().flatten().map(|resolved| resolved.path).chain([path.into()]) {
            self.untrusted_writes.insert(tree, step_name.into());
        }
    }

    pub fn has_untrusted_writes(&self) -> bool {
        !self.untrusted_writes.is_empty()
    }

    /// The name of a step whose untrusted plugin can change what `path` resolves to.
    pub fn find_untrusted_writer(&self, machine: &Machine, path: &str) -> Option<&str> {
        let real_paths = trace_path(machine, path);
        let mut trees = real_paths.iter().flat_map(|real_path| paths::ancestors(real_path));
        trees.find_map(|tree| self.untrusted_writes.get(tree)).map(String::as_str)
    }

    /// Also finds a step that can write only something below `directory`.
    pub fn find_untrusted_writer_below(&self, directory: &str) -> Option<&str> {
        list_below(&self.untrusted_writes, directory).next().map(|(_, step_name)| step_name.as_str())
    }
}

fn list_below<'a, T>(
    entries: &'a BTreeMap<String, T>,
    directory: &str,
) -> impl Iterator<Item = (&'a String, &'a T)> + use<'a, T> {
    let prefix = format!("{}/", directory.trim_end_matches('/'));
    entries.range(prefix.clone()..).take_while(move |(path, _)| path.starts_with(&prefix))
}

impl Access {
    /// Subjects this call to the checks of this module.
    pub fn mark_external(&self, step: ExternalStep) {
        self.external.get_or_init(|| step);
    }

    /// A secret's file or command is accessible only to a step whose `allow` block lists that exact path.
    fn is_input_denied(&self, input: &Input, purpose: Use) -> bool {
        let Some(step) = self.external.get() else { return false };
        let is_listed = |has_path: &dyn Fn(&Grants) -> bool| self.ceiling.as_deref().is_some_and(has_path);
        let path = &input.declared_path;
        match (input.kind, purpose) {
            (InputKind::SecretFile, Use::Read) => {
                !is_listed(&|allow| allow.read.contains(path) || allow.write.contains(path))
            }
            (_, Use::Read) => false,
            (InputKind::SecretFile | InputKind::SecretCommand, Use::Write) => {
                !(step.is_trusted && is_listed(&|allow| allow.write.contains(path)))
            }
            (_, Use::Write) => true,
        }
    }

    /// Denies access to a protected input, or to anything below one.
    pub(super) fn check_input_access(&self, real_path: &str, purpose: Use) -> Result<()> {
        let inputs = &self.shared().protection.inputs;
        let mut enclosing = paths::ancestors(real_path).filter_map(|tree| inputs.get(tree));
        let denied = enclosing.find(|input| self.is_input_denied(input, purpose));
        denied.map_or(Ok(()), |input| Err(build_denial(purpose, real_path, input)))
    }

    /// Denies replacing, moving, mounting over or changing the attributes of a protected input's ancestor.
    pub(super) fn check_no_input_below(&self, real_path: &str) -> Result<()> {
        let mut below = list_below(&self.shared().protection.inputs, real_path).map(|(_, input)| input);
        let denied = below.find(|input| self.is_input_denied(input, Use::Write));
        denied.map_or(Ok(()), |input| Err(build_denial(Use::Write, real_path, input)))
    }

    pub(super) fn check_entry_replaceable(&self, real_path: &str) -> Result<()> {
        self.check_input_access(real_path, Use::Write)?;
        self.check_no_input_below(real_path)
    }

    /// An archive may contain the directories above a protected input, but no symlink or file in place of one.
    pub(super) fn check_archive_entry(&self, real_path: &str, is_directory: bool) -> Result<()> {
        if is_directory {
            self.check_input_access(real_path, Use::Write)
        } else {
            self.check_entry_replaceable(real_path)
        }
    }

    /// The real paths of the inputs below `directory` that this step may not use for `purpose`.
    pub(super) fn list_denied_inputs(&self, directory: &str, purpose: Use) -> impl Iterator<Item = String> {
        let below = list_below(&self.shared().protection.inputs, directory);
        below.filter(move |(_, input)| self.is_input_denied(input, purpose)).map(|(path, _)| path.clone())
    }

    /// Denies variables through which an untrusted plugin would run other code than its `run` grant names.
    pub(super) fn authorize_environment(&self, command: &Command, program_path: &str) -> Result<()> {
        if !self.external.get().is_some_and(|step| step.has_untrusted_environment) {
            return Ok(());
        }
        let is_untrusted_directory = |directory: &str| {
            let protection = &self.shared().protection;
            // /proc and /dev lead to the working directory and to standard input.
            !directory.starts_with('/')
                || trace_path(self.machine(), directory).iter().any(|path| {
                    paths::within(path, "/proc")
                        || paths::within(path, "/dev")
                        || protection.find_untrusted_writer(self.machine(), path).is_some()
                        || protection.find_untrusted_writer_below(path).is_some()
                })
        };
        let widening = command.env.iter().find(|(name, value)| match classify_variable(name, value) {
            VariableKind::Data => false,
            VariableKind::SearchPath => value.split([':', ';']).any(is_untrusted_directory),
            VariableKind::Code => true,
        });
        match widening {
            Some((name, _)) if !self.may_run_any_code(&command.argv[0], program_path) => Err(Error::denied(format!(
                "denied: run {} with the variable {name}, which can make it run code that the `run` grant does not \
                 name. To permit it, set `trusted: true` on the external plugin's step",
                command.argv[0]
            ))),
            _ => Ok(()),
        }
    }

    /// Whether the grants already let the step replace the program, or pass it any script.
    fn may_run_any_code(&self, program: &str, program_path: &str) -> bool {
        let any_script = [program, "-c", "*"].map(String::from);
        self.grants.names_path(program_path, Use::Write)
            || is_shell(program) && self.grants.permits_command(&any_script)
    }
}

fn build_denial(purpose: Use, real_path: &str, input: &Input) -> Error {
    let Input { kind, declared_path } = input;
    let remedy = match (kind, purpose) {
        (_, Use::Read) => "To permit it, list that exact path in the step's `read`",
        (InputKind::SecretFile | InputKind::SecretCommand, Use::Write) => {
            "To permit it, list that exact path in the step's `write` and set `trusted: true`"
        }
        (_, Use::Write) => "Use another path",
    };
    Error::denied(format!(
        "denied: {} {real_path}. {declared_path} is {}, which is protected from external steps. {remedy}",
        purpose.name(),
        kind.get_description()
    ))
}
