//! Evaluates a script's commands against a model of a machine, and records their effects. Nothing is executed.
//!
//! Each download, decompression and hash comparison can succeed or fail. Every combination is explored, by replaying
//! the script with another list of outcomes. A path ends when it reaches a loop in a state that was already explored.

mod expand;
mod options;
mod programs;
mod transfer;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::mem;

use indexmap::IndexMap;

use super::syntax::{Command, Node, Simple, Value, Word};
use super::{Read, Refusal};

pub use programs::is_modelled;

// A value that only the machine knows is a placeholder that starts with `shell::ACTIVE`.
const UNKNOWN: &str = "\0unknown";
const CREDENTIAL: &str = "\0credential";
/// Followed by the path of the file.
const DIGEST: &str = "\0sha256:";
/// The content of a downloaded `.sha256` file.
pub const SIDECAR: &str = "\0sidecar";

/// For one host. kops' scripts take under 50,000.
const MAX_STEPS: usize = 1_000_000;
const MAX_STACK_DEPTH: usize = 100;
/// Variables that change the behaviour of bash or of a program without being exported by the script.
const SPECIAL_VARIABLES: [&str; 9] =
    ["PATH", "HOME", "IFS", "CDPATH", "PS4", "PWD", "GLOBIGNORE", "EXECIGNORE", "POSIXLY_CORRECT"];

#[derive(Default)]
pub struct Program {
    pub commands: Vec<Command>,
    pub functions: BTreeMap<String, Command>,
    /// Each exported variable, with the line that exports it.
    pub exports: BTreeMap<String, usize>,
}

/// The facts of a machine that a script may branch on.
#[derive(Clone, Copy)]
pub struct Host {
    /// The output of `uname -m`.
    pub machine: &'static str,
    pub has_toolbox: bool,
}

/// What the script does on any path. Each entry has the line that first caused it.
#[derive(Default)]
pub struct Effects {
    pub directories: BTreeMap<(DirectoryUse, String), usize>,
    /// In the order in which the script tries them when every download fails.
    pub urls: IndexMap<String, usize>,
    pub s3_region: Option<String>,
    pub launches: IndexMap<Launch, usize>,
    /// The names and values of the `NODEUP_` variables that were read.
    pub variables_read: BTreeSet<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DirectoryUse {
    Create,
    WriteConf,
    Download,
}

/// A run of nodeup.
#[derive(PartialEq, Eq, Hash)]
pub struct Launch {
    pub installation: Installation,
    pub hash: String,
    /// `None` for a program that was on the machine already.
    pub source: Option<(String, Encoding)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Installation {
    pub root: String,
    pub is_flat: bool,
    /// Those besides `--install-systemd-unit` and `--conf`.
    pub args: Vec<String>,
}

/// Whether the download is compressed, and if so which form the hash is of.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Encoding {
    #[default]
    Plain,
    HashOfCompressed,
    HashOfDecompressed,
}

/// nodeup, its archive or its sidecar.
#[derive(Clone, Default, Hash)]
struct File {
    /// `None` for a file that was on the machine already.
    url: Option<String>,
    is_executable: bool,
    /// The hash that it was found to have.
    hash: Option<String>,
    encoding: Encoding,
}

/// All that decides how a path continues.
#[derive(Default, Hash)]
struct State {
    /// The global scope, then one for each function call. `@` holds the positional parameters.
    scopes: Vec<BTreeMap<String, Vec<String>>>,
    working_directory: Option<String>,
    /// `None` for a path that is known to be absent.
    files: BTreeMap<String, Option<File>>,
    /// The addresses of the commands in progress, and the index of each `for` loop.
    stack: Vec<usize>,
    has_failed: bool,
    has_launched: bool,
}

/// Ends a command early. A `bool` is an exit status: `true` is 0.
enum Interrupt {
    Break,
    Continue,
    Return(bool),
    Exit(bool),
    AlreadyExplored,
    Refused(Refusal),
}

type Evaluation<T> = Result<T, Interrupt>;

/// What outlasts one path.
#[derive(Default)]
struct Exploration {
    effects: Effects,
    pending_paths: Vec<Vec<bool>>,
    hasher: RandomState,
    explored_states: HashSet<u64>,
    step_count: usize,
}

struct Interpreter<'a> {
    program: &'a Program,
    host: Host,
    exploration: &'a mut Exploration,
    outcomes: Vec<bool>,
    outcome_index: usize,
    state: State,
    line: usize,
    /// Where a failure does not end the script, as in the condition of an `if`.
    ignores_failure: bool,
    stdin: String,
    stdout: String,
}

pub fn explore(program: &Program, host: Host) -> Read<Effects> {
    let mut exploration = Exploration { pending_paths: vec![Vec::new()], ..Exploration::default() };
    while let Some(outcomes) = exploration.pending_paths.pop() {
        let mut interpreter = Interpreter {
            program,
            host,
            exploration: &mut exploration,
            outcomes,
            outcome_index: 0,
            state: State { scopes: vec![BTreeMap::new()], ..State::default() },
            line: 1,
            ignores_failure: false,
            stdin: String::new(),
            stdout: String::new(),
        };
        match interpreter.evaluate_sequence(&program.commands) {
            Err(Interrupt::Refused(refusal)) => return Err(refusal),
            Err(Interrupt::AlreadyExplored | Interrupt::Exit(false)) => {}
            _ if interpreter.state.has_launched => {}
            _ => return Err(Refusal::at(interpreter.line, "the script can end here without having run nodeup")),
        }
    }
    Ok(exploration.effects)
}

impl Interpreter<'_> {
    fn refuse(&self, cause: impl std::fmt::Display) -> Interrupt {
        Interrupt::Refused(Refusal::at(self.line, cause))
    }

    fn count_steps(&mut self, count: usize) -> Evaluation<()> {
        self.exploration.step_count = self.exploration.step_count.saturating_add(count);
        if self.exploration.step_count > MAX_STEPS {
            return Err(self.refuse(format!("analysis of the script exceeds the limit of {MAX_STEPS} steps")));
        }
        Ok(())
    }

    /// The outcome of an operation that can fail. Failure is explored first.
    fn choose_outcome(&mut self) -> Evaluation<bool> {
        if self.outcome_index == self.outcomes.len() {
            self.count_steps(self.outcomes.len() / 64)?;
            self.exploration.pending_paths.push([self.outcomes.as_slice(), &[true]].concat());
            self.outcomes.push(false);
        }
        self.outcome_index += 1;
        Ok(self.outcomes.get(self.outcome_index - 1) == Some(&true))
    }

    fn check_not_launched(&self) -> Evaluation<()> {
        match self.state.has_launched {
            true => Err(self.refuse("the `nodeup` step does nothing after it has run nodeup")),
            false => Ok(()),
        }
    }

    fn evaluate(&mut self, command: &Command) -> Evaluation<bool> {
        self.line = command.line;
        self.count_steps(1)?;
        if self.state.stack.len() > MAX_STACK_DEPTH {
            return Err(self.refuse(format!("commands and calls are nested more than {MAX_STACK_DEPTH} deep")));
        }
        self.state.stack.push(std::ptr::from_ref(command).addr());
        let result = self.evaluate_node(&command.node);
        self.state.stack.pop();
        self.state.has_failed = !result?;
        // Scripts set `errexit`, and a step stops at its first error.
        let can_exit =
            matches!(command.node, Node::Simple(_) | Node::Assign { .. } | Node::Pipeline(_) | Node::Subshell(_));
        if self.state.has_failed && can_exit && !self.ignores_failure {
            return Err(Interrupt::Exit(false));
        }
        Ok(!self.state.has_failed)
    }

    fn evaluate_node(&mut self, node: &Node) -> Evaluation<bool> {
        match node {
            Node::Simple(simple) => self.evaluate_simple(simple),
            Node::Assign { is_local, assignments } => self.evaluate_assignments(*is_local, assignments),
            Node::Sequence(commands) => self.evaluate_sequence(commands),
            Node::Pipeline(stages) => self.evaluate_pipeline(stages),
            Node::Subshell(command) => self.evaluate_subshell(command, self.ignores_failure),
            Node::If(commands) => {
                let [condition, on_success, on_failure] = &**commands;
                let branch = if self.evaluate_condition(condition)? { on_success } else { on_failure };
                self.evaluate(branch)
            }
            Node::Status(status) => Ok(*status),
            Node::While(commands) => {
                let [condition, body] = &**commands;
                while self.evaluate_condition(condition)? && self.evaluate_iteration(body, 0)? {}
                Ok(true)
            }
            Node::For { name, items, body } => {
                for (index, item) in self.expand_list(items)?.into_iter().enumerate() {
                    self.set_variable(name, vec![item], false)?;
                    if !self.evaluate_iteration(body, index)? {
                        break;
                    }
                }
                Ok(true)
            }
            Node::Case { subject, arms } => self.evaluate_case(subject, arms),
            Node::WriteConf(path) => {
                let path = self.expand_text(path)?;
                self.record_parent(DirectoryUse::WriteConf, &path).map(|_| true)
            }
            Node::Setting => self.check_not_launched().map(|()| true),
        }
    }

    fn evaluate_sequence(&mut self, commands: &[Command]) -> Evaluation<bool> {
        let mut status = true;
        for command in commands {
            status = self.evaluate(command)?;
        }
        Ok(status)
    }

    fn evaluate_condition(&mut self, condition: &Command) -> Evaluation<bool> {
        let outer = mem::replace(&mut self.ignores_failure, true);
        let result = self.evaluate(condition);
        self.ignores_failure = outer;
        result
    }

    /// Returns whether the loop continues.
    fn evaluate_iteration(&mut self, body: &Command, index: usize) -> Evaluation<bool> {
        let is_replay = self.outcome_index < self.outcomes.len();
        if !is_replay {
            self.count_steps(self.get_state_size())?;
            if !self.exploration.explored_states.insert(self.exploration.hasher.hash_one((&self.state, index))) {
                return Err(Interrupt::AlreadyExplored);
            }
        }
        self.state.stack.push(index);
        let result = self.evaluate(body);
        self.state.stack.pop();
        match result {
            Ok(_) | Err(Interrupt::Continue) => Ok(true),
            Err(Interrupt::Break) => Ok(false),
            Err(interrupt) => Err(interrupt),
        }
    }

    /// The cost of hashing or copying the state, in steps.
    fn get_state_size(&self) -> usize {
        let values = self.state.scopes.iter().flatten().flat_map(|(name, values)| values.iter().chain([name]));
        values.chain(self.state.files.keys()).map(|text| text.len() + 16).sum::<usize>() / 256
    }

    fn evaluate_case(&mut self, subject: &Word, arms: &[(Vec<Word>, Command)]) -> Evaluation<bool> {
        let subject = self.expand_text(subject)?;
        for (patterns, body) in arms {
            for pattern in patterns {
                let pattern = self.expand_text(pattern)?;
                if self.match_pattern(&subject, &pattern)? {
                    return self.evaluate(body);
                }
            }
        }
        Ok(true)
    }

    fn evaluate_subshell(&mut self, command: &Command, ignores_failure: bool) -> Evaluation<bool> {
        self.count_steps(self.get_state_size())?;
        let outer = (self.state.scopes.clone(), self.state.working_directory.clone(), self.ignores_failure);
        self.ignores_failure = ignores_failure;
        let result = self.evaluate(command);
        (self.state.scopes, self.state.working_directory, self.ignores_failure) = outer;
        match result {
            Err(Interrupt::Exit(status) | Interrupt::Return(status)) => Ok(status),
            Err(Interrupt::Break | Interrupt::Continue) => Ok(true),
            result => result,
        }
    }

    /// Returns the exit status and the standard output.
    fn capture_output(&mut self, command: &Command) -> Evaluation<(bool, String)> {
        let outer = mem::take(&mut self.stdout);
        let status = self.evaluate_subshell(command, true)?;
        Ok((status, mem::replace(&mut self.stdout, outer)))
    }

    /// As with `pipefail`.
    fn evaluate_pipeline(&mut self, stages: &[Command]) -> Evaluation<bool> {
        let mut all_succeeded = true;
        for stage in stages {
            let (status, output) = self.capture_output(stage)?;
            all_succeeded &= status;
            self.stdin = output;
        }
        self.stdout += &mem::take(&mut self.stdin);
        Ok(all_succeeded)
    }

    fn evaluate_assignments(&mut self, is_local: bool, assignments: &[(String, Value)]) -> Evaluation<bool> {
        // The status is that of the last command substitution.
        self.state.has_failed = false;
        for (name, value) in assignments {
            let values = match value {
                Value::Scalar(word) => vec![self.expand_text(word)?],
                Value::Array(words) => self.expand_list(words)?,
            };
            self.set_variable(name, values, is_local)?;
        }
        Ok(is_local || !self.state.has_failed)
    }

    fn set_variable(&mut self, name: &str, values: Vec<String>, is_local: bool) -> Evaluation<()> {
        let is_special = SPECIAL_VARIABLES.contains(&name)
            || ["BASH", "LD_", "SSL_", "CURL_"].iter().any(|prefix| name.starts_with(prefix))
            || name.to_ascii_lowercase().ends_with("_proxy");
        if is_special || self.program.exports.contains_key(name) {
            return Err(self.refuse(format!("assigning {name} changes the environment of other commands")));
        }
        self.store_variable(name, values, is_local);
        Ok(())
    }

    fn store_variable(&mut self, name: &str, values: Vec<String>, is_local: bool) {
        let scopes = &mut self.state.scopes;
        let index = scopes.iter().rposition(|scope| is_local || scope.contains_key(name)).unwrap_or(0);
        if let Some(scope) = scopes.get_mut(index) {
            scope.insert(name.into(), values);
        }
    }

    fn evaluate_simple(&mut self, simple: &Simple) -> Evaluation<bool> {
        let mut argv = Vec::new();
        for (index, word) in simple.words.iter().enumerate() {
            // A variable in the place of the name may hold a whole command.
            argv.extend(if index == 0 { self.expand_and_split(word)? } else { self.expand_word(word)? });
        }
        if let Some(word) = &simple.stdin {
            self.stdin = self.expand_text(word)?;
        }
        let field_separator = simple.field_separator.as_ref().map(|word| self.expand_text(word)).transpose()?;
        let Some((name, arguments)) = argv.split_first() else { return Ok(true) };
        let (program, output_length) = (self.program, self.stdout.len());
        let status = match program.functions.get(name) {
            Some(body) if field_separator.is_none() => self.call_function(body, arguments)?,
            _ => self.run_program(name, arguments, field_separator.as_deref())?,
        };
        if simple.discards_stdout {
            self.stdout.truncate(output_length);
        }
        Ok(status)
    }

    fn call_function(&mut self, body: &Command, arguments: &[String]) -> Evaluation<bool> {
        let call_line = self.line;
        self.state.scopes.push([("@".into(), arguments.to_vec())].into());
        let result = self.evaluate(body);
        self.state.scopes.pop();
        match result {
            Ok(status) | Err(Interrupt::Return(status)) => {
                self.line = call_line;
                Ok(status)
            }
            interrupt => interrupt,
        }
    }
}
