//! A fenced block, and the ways to cover one.

use std::cell::Cell;
use std::fs;

use super::shell::Shell;
use super::shown;
use crate::support::{Lab, Run, installing, repository};

#[derive(Clone, Copy, Debug)]
pub enum Cover {
    /// Commands or a plan, really or under `try`.
    Ran,
    Simulated,
    /// A file that the page's commands then use.
    Input,
    /// Shown output or quoted source, beside the real thing.
    Compared,
    /// Too costly to run twice: another test or CI runs it.
    Elsewhere,
}

pub struct Block {
    /// `PAGE:LINE`.
    pub place: String,
    language: String,
    pub text: String,
    cover: Cell<Option<Cover>>,
}

impl Block {
    pub fn new(place: String, language: Option<&str>, text: &str) -> Self {
        Self { place, language: language.unwrap_or_default().into(), text: format!("{text}\n"), cover: Cell::new(None) }
    }

    pub fn cover(&self) -> Option<Cover> {
        self.cover.get()
    }

    pub fn covered(&self, cover: Cover) {
        self.cover.set(Some(cover));
    }

    /// The text with a stand-in for each of these parts, which it must have.
    pub fn with(&self, stand_ins: &[(&str, &str)]) -> String {
        stand_ins.iter().fold(self.text.clone(), |text, (part, stand_in)| {
            assert!(text.contains(part), "{}: there is no {part:?}", self.place);
            text.replace(part, stand_in)
        })
    }

    fn expect(&self, code: i32, run: Run) -> String {
        assert_eq!(run.code, Some(code), "{}:\n{}{}", self.place, run.stderr, run.stdout);
        run.stdout
    }

    /// Runs its commands, and gives what they printed.
    pub fn run(&self, shell: &Shell) -> String {
        self.run_with(shell, &[])
    }

    pub fn run_with(&self, shell: &Shell, stand_ins: &[(&str, &str)]) -> String {
        self.exits(0, shell, stand_ins)
    }

    pub fn exits(&self, code: i32, shell: &Shell, stand_ins: &[(&str, &str)]) -> String {
        let script = self.with(stand_ins);
        assert!(!names_another_host(&script), "{}: give its URL a stand-in on loopback", self.place);
        self.covered(Cover::Ran);
        self.expect(code, shell.attempt(&script))
    }

    pub fn save(&self, lab: &Lab, path: &str) {
        lab.write(path, &self.text);
        self.covered(Cover::Input);
    }

    /// Saves a plan that the walk goes on to run.
    pub fn save_plan(&self, lab: &Lab, path: &str) {
        lab.write(path, versioned(&self.text));
        self.covered(Cover::Ran);
    }

    /// Runs this plan, which holds the block, on the simulated machine. `case` is the rest of a test case.
    pub fn simulate(&self, lab: &Lab, plan: &str, case: &str) {
        lab.write("simulated/plan.yaml", versioned(plan));
        lab.write("simulated/page.test.yaml", format!("version: 1\nplan: plan.yaml\n{case}"));
        self.expect(0, lab.test(&["simulated"]));
        self.covered(Cover::Simulated);
    }

    /// It is an excerpt of this.
    pub fn shows(&self, actual: &str) {
        let missing = match &*self.language {
            "json" => shown::missing_json(&self.text, actual),
            _ => shown::missing_line(&self.text, actual),
        };
        assert!(missing.is_none(), "{}: it shows {}, which is not in:\n{actual}", self.place, missing.unwrap());
        self.covered(Cover::Compared);
    }

    /// Each of its commands is a line of CI's script.
    pub fn left_to_ci(&self) {
        let script = source(".ci/run");
        for command in self.text.lines().map(|line| line.split(" #").next().unwrap().trim()) {
            assert!(script.lines().any(|line| line == command), "{}: .ci/run does not run {command}", self.place);
        }
        self.covered(Cover::Elsewhere);
    }

    fn assert_exists(&self, case: &str) {
        let exists = crate::cases::all().into_iter().any(|other| other.into_trial().name() == case);
        assert!(exists, "{}: there is no case {case}", self.place);
    }

    /// The case reads this very block, below this heading of `docs/installing.md`, and runs it.
    pub fn read_by(&self, case: &str, heading: &str) {
        self.assert_exists(case);
        let module = source(&format!("tests/cases/{}.rs", case.split("::").next().unwrap()));
        let is_read = module.contains(&format!("block({heading:?}, {:?})", self.language));
        assert!(
            is_read && installing::block(heading, &self.language) == self.text,
            "{}: {case} does not read it",
            self.place
        );
        self.covered(Cover::Ran);
    }

    /// The case exists, and these parts of the block are in `file`, which is where that case runs them.
    pub fn left_to(&self, case: &str, file: &str, parts: &[&str]) {
        self.assert_exists(case);
        let source = source(file);
        for part in parts {
            assert!(
                self.text.contains(part) && source.contains(part),
                "{}: it and {file} differ in {part:?}",
                self.place
            );
        }
        self.covered(Cover::Elsewhere);
    }

    /// A test case, or a whole plan that needs no network.
    pub fn run_if_self_contained(&self) {
        let has_key = |key: &str| self.language == "yaml" && self.text.lines().any(|line| line.starts_with(key));
        let reaches_out = names_another_host(&self.text)
            || ["uses: cloud", "uses: packages"].iter().any(|part| self.text.contains(part));
        let lab = Lab::new();
        if has_key("plan:") {
            lab.write("page.test.yaml", &self.text);
            self.expect(0, lab.test(&[]));
            self.covered(Cover::Simulated);
        } else if has_key("steps:") && !reaches_out {
            self.save_plan(&lab, "plan.yaml");
            self.expect(0, lab.bootwright(&["try", "plan.yaml"]));
        }
    }
}

pub fn source(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap_or_else(|cause| panic!("{path}: {cause}"))
}

/// A page may leave `version` out of a part of a plan.
fn versioned(plan: &str) -> String {
    if plan.lines().any(|line| line.starts_with("version:")) { plan.into() } else { format!("version: 1\n{plan}") }
}

fn names_another_host(text: &str) -> bool {
    text.split("://").skip(1).any(|rest| !rest.starts_with("127.0.0.1:") && !rest.starts_with('/'))
}
