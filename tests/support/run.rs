//! A command that has ended, and what to assert of it.

use std::process::{Command, Stdio};

use serde_json::Value as Json;

use super::assert_contains;

pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        Self::from(command.stdin(Stdio::null()).output().unwrap_or_else(|cause| panic!("{command:?}: {cause}")))
    }

    pub fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stderr, self.stdout);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Exit 1, with this in the step's error.
    #[track_caller]
    pub fn fails(self, step: &str, reason: &str) -> Self {
        let run = self.exits(1);
        assert_eq!(run.status(step), "failed", "{}", run.stderr);
        assert_contains(&run.error(step), reason);
        run
    }

    /// Exit 2, with this among the errors.
    #[track_caller]
    pub fn refused(self, reason: &str) -> Self {
        assert_contains(&self.stderr, reason);
        self.exits(2)
    }

    /// Exit 0, and no step changed anything.
    #[track_caller]
    pub fn unchanged(self) -> Self {
        let run = self.ok();
        for (name, step) in run.json()["steps"].as_object().unwrap() {
            assert!(step["status"] == "unchanged" || step["status"] == "skipped", "{name} changed:\n{}", run.stderr);
        }
        run
    }

    #[track_caller]
    pub fn json(&self) -> Json {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON in:\n{}\n{}", self.stdout, self.stderr))
    }

    #[track_caller]
    pub fn status(&self, step: &str) -> String {
        self.json()["steps"][step]["status"].as_str().unwrap_or_else(|| panic!("no step {step}")).into()
    }

    pub fn error(&self, step: &str) -> String {
        self.json()["steps"][step]["error"].as_str().unwrap_or_default().into()
    }

    pub fn output(&self, step: &str, name: &str) -> Json {
        self.json()["steps"][step]["outputs"][name].take()
    }
}
