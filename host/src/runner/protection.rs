//! Derives from a plan what its external steps may not change, and rejects steps that would run what they may.

use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::plugin::Task;
use crate::access::{ExternalStep, Follow, InputKind, Protection, locate};
use crate::boot::{PLAN_DIRECTORY, PLAN_FILE};
use crate::error::{Error, Result};
use crate::grants::Grants;
use crate::grants::invocation::Invocation;
use crate::machine::{FileKind, Machine};
use crate::paths;
use crate::plan::expr::Root;
use crate::plan::{Lock, Plan, SecretSource, Shelf, Step};

const UNIT_DIRECTORIES: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

pub fn build_protection(plan: &Plan, machine: &Machine) -> Protection {
    let mut protection = Protection::default();
    if !plan.steps.iter().any(Step::has_outside_plugin) {
        return protection;
    }
    for (path, kind) in list_plan_inputs(plan).into_iter().chain(list_secret_inputs(plan, machine)) {
        protection.add_input(machine, &path.to_string_lossy(), kind);
    }
    for step in &plan.steps {
        let untrusted_step = match step.steered_by {
            _ if step.has_outside_plugin() && !step.trusted => step,
            Some(source) => &plan.steps[source],
            None => continue,
        };
        let Some(allow) = &step.allow else { continue };
        for path in allow.write.iter().chain(allow.mount.iter().map(|mount| &mount.at)) {
            protection.add_untrusted_write(machine, path, &untrusted_step.name);
        }
    }
    protection
}

fn list_plan_inputs(plan: &Plan) -> Vec<(PathBuf, InputKind)> {
    // `boot` prefers this plan to the user-data, so it is protected even if it does not exist.
    let mut plan_files = vec![Path::new(PLAN_DIRECTORY).join(PLAN_FILE)];
    for source in &plan.sources.0 {
        plan_files.push(source.path());
        // As it was given, with the symlinks that lead to its directory.
        plan_files.extend(std::path::absolute(&source.name).ok().filter(|path| path.exists()));
    }
    let mut inputs = Vec::new();
    for file in plan_files {
        inputs.push((Lock::path(&file), InputKind::LockFile));
        inputs.push((Shelf::beside(&file).0, InputKind::Plugin));
        inputs.push((file, InputKind::Plan));
    }
    let plugins = plan.steps.iter().flat_map(|step| &step.uses).filter_map(|uses| uses.file.clone());
    inputs.extend(plugins.map(|path| (path, InputKind::Plugin)));
    if let Ok(binary) = std::env::current_exe() {
        // The kernel appends this to the path of a binary that has been replaced since it started.
        inputs.push((binary.to_string_lossy().trim_end_matches(" (deleted)").into(), InputKind::Binary));
    }
    inputs
}

fn list_secret_inputs(plan: &Plan, machine: &Machine) -> Vec<(PathBuf, InputKind)> {
    let is_directory = |path: &str| {
        let stat = locate(machine, path, Follow::All).and_then(|resolved| resolved.stat());
        stat.is_ok_and(|stat| stat.is_some_and(|stat| stat.kind == FileKind::Directory))
    };
    let (mut files, mut commands) = (Vec::new(), Vec::new());
    for source in plan.secrets.values() {
        match source {
            SecretSource::File(path) => files.push((path.into(), InputKind::SecretFile)),
            SecretSource::Command(argv) => {
                let executed = Invocation { argv, ..Invocation::default() }.list_executed_paths();
                let programs = executed.into_iter().filter(|path| !is_directory(path));
                commands.extend(programs.map(|path| (path.into(), InputKind::SecretCommand)));
            }
            SecretSource::Env(_) | SecretSource::Unknown { .. } => {}
        }
    }
    [files, commands].concat()
}

impl Task<'_> {
    /// `None` for a built-in that takes no value from an untrusted plugin.
    pub(super) fn get_external_step(&self) -> Option<ExternalStep> {
        let step = self.step;
        let is_steered = step.steered_by.is_some();
        if !self.uses.is_outside() && !is_steered {
            return None;
        }
        let is_untrusted_plugin = self.uses.is_outside() && !step.trusted;
        let references = step.with.get("env").unwrap_or(&step.with).references();
        let is_environment_steered = is_steered && references.iter().any(|(_, value)| value.root == Root::Steps);
        Some(ExternalStep {
            is_trusted: !is_untrusted_plugin && !is_steered,
            has_untrusted_environment: is_untrusted_plugin || is_environment_steered,
        })
    }

    /// Refuses grants with which the step would run, unconfined, what an untrusted plugin may write.
    pub(super) fn check_executed_paths(&self, grants: &Grants) -> Result<()> {
        let (protection, machine) = (&self.round.shared.protection, &self.round.shared.machine);
        if !protection.has_untrusted_writes() {
            return Ok(());
        }
        if grants.unconfined
            && let Some((path, writer)) = self.find_untrusted_code(grants)
        {
            return Err(Error::denied(format!(
                "denied: it runs unconfined and may execute {path}, which the external plugin of step {writer} may \
                 write. Confine {} with an `allow` block, narrow the `write` grant, or set `trusted: true` on {writer}",
                self.step.name
            )));
        }
        for path in list_unit_paths(grants) {
            let writer = protection.find_untrusted_writer(machine, &path);
            if let Some(writer) = writer.or_else(|| protection.find_untrusted_writer_below(&path)) {
                return Err(Error::denied(format!(
                    "denied: systemd starts its service as {path} defines, which the external plugin of step {writer} \
                     may write. Narrow the `write` grant, or set `trusted: true` on {writer}"
                )));
            }
        }
        Ok(())
    }

    /// A path that the step may execute, and the step whose untrusted plugin may write it.
    pub(super) fn find_untrusted_code(&self, grants: &Grants) -> Option<(String, &str)> {
        let (protection, machine) = (&self.round.shared.protection, &self.round.shared.machine);
        if !protection.has_untrusted_writes() || grants.run.is_empty() {
            return None;
        }
        for path in self.list_executed_paths(grants) {
            if let Some(writer) = protection.find_untrusted_writer(machine, &path) {
                return Some((path, writer));
            }
        }
        None
    }

    /// Grants hold only the arguments of a command. Built-ins take the rest from `env`, `cwd` and `stdin`.
    fn list_executed_paths(&self, grants: &Grants) -> Vec<String> {
        let config: Json = serde_json::from_str(&self.config).unwrap_or_default();
        let variables = config["env"].as_object().into_iter().flatten();
        let env: Vec<_> = variables.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.into()))).collect();
        let cwd = config["cwd"].as_str().map(|cwd| paths::join(self.directory, cwd));
        let stdin = config["stdin"].as_str().unwrap_or_default();
        let mut executed = Vec::new();
        for pattern in &grants.run {
            let invocation = Invocation { argv: pattern.get_argv(), env: &env, cwd: cwd.as_deref(), stdin };
            executed.extend(invocation.list_executed_paths());
        }
        executed
    }
}

/// The unit files and drop-in directories that decide what each granted service runs.
fn list_unit_paths(grants: &Grants) -> Vec<String> {
    let mut unit_paths = Vec::new();
    for name in &grants.service {
        for directory in UNIT_DIRECTORIES {
            let unit = format!("{directory}/{name}.service");
            unit_paths.extend([format!("{unit}.d"), unit, format!("{directory}/service.d")]);
        }
    }
    unit_paths
}
