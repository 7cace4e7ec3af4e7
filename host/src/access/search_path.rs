//! Resolves a command's program through the `PATH` that the command itself sets.

use super::Access;
use super::process::find_program;
use super::resolve::{Follow, locate};
use crate::error::{Error, Result};
use crate::grants::RunPattern;
use crate::paths;
use crate::wit::process::Command;

impl Access {
    /// A bare name is searched in the command's `PATH`, and then in the standard one. A bare name in a `run` grant
    /// means the program in the standard `PATH`, so any other result needs a grant for its own path.
    pub(super) fn resolve_program(&self, command: &Command) -> Result<String> {
        let name = &command.argv[0];
        let standard = find_program(self.machine(), name);
        let Some(path) = self.search_command_path(command) else { return standard };
        let resolve_directory =
            |path: &str| locate(self.machine(), paths::split(path).0, Follow::All).map(|directory| directory.path).ok();
        if standard.as_ref().is_ok_and(|standard| resolve_directory(standard) == resolve_directory(&path)) {
            return standard;
        }
        let argv = [std::slice::from_ref(&path), &command.argv[1..]].concat();
        let permits = |pattern: &RunPattern| pattern.matches(&argv) && (pattern.is_safe() || !self.is_dry_run());
        let is_granted = self.ceiling.as_ref().is_none_or(|limit| limit.run.iter().any(permits));
        // The checks of the plan saw only the name, so they could not tell that an external step may replace it.
        let is_replaceable = self.shared().protection.find_untrusted_writer(self.machine(), &path).is_some();
        if is_granted && !(is_replaceable && self.grants.unconfined) {
            return Ok(path);
        }
        Err(Error::denied(format!(
            "denied: the command's PATH resolves {name} to {path}, which the step may not run under that name. Write \
             {path} as the program, in the command and in any `run` grant"
        )))
    }

    fn search_command_path(&self, command: &Command) -> Option<String> {
        let name = command.argv.first().filter(|name| !name.contains('/'))?;
        let (_, search_path) = command.env.iter().rfind(|(variable, _)| variable == "PATH")?;
        let working_directory = command.cwd.as_deref().unwrap_or("/");
        search_path.split(':').find_map(|directory| {
            find_program(self.machine(), &paths::join(&paths::join(working_directory, directory), name)).ok()
        })
    }
}
