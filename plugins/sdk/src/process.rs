//! Programs and services.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::bindings::bootwright::step::process as host;
use crate::{Duration, Error, Path, Result, wait};

pub use host::{Command, Output, Service, check_service, ensure_service, ensure_unit};

const QUOTED_LINE_COUNT: usize = 20;
const ERROR_MARKERS: [&str; 3] = ["error:", "fatal:", "[error"];
const NOISE_PREFIXES: [&str; 8] = ["warn", "[warn", "w: ", "n: ", "note:", "hint:", "try '", "to see the stack trace"];

/// A config field for a program and its arguments. A program with a `/` is a [`Path`].
#[derive(Clone, Debug)]
pub struct Argv(pub Vec<String>);

impl<'de> Deserialize<'de> for Argv {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut argv = Vec::<String>::deserialize(deserializer)?;
        let program = argv.first_mut().filter(|program| !program.is_empty());
        let program = program.ok_or_else(|| D::Error::custom("a command names no program"))?;
        *program = locate(program);
        Ok(Self(argv))
    }
}

impl JsonSchema for Argv {
    fn schema_name() -> Cow<'static, str> {
        "argv".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "array", "items": {"type": "string"}, "minItems": 1})
    }
}

/// A program as a plan names it: a bare name stays one, and anything with a `/` is a [`Path`].
pub fn locate(program: &str) -> String {
    if program.contains('/') { Path::new(program).to_string() } else { program.into() }
}

impl Command {
    pub fn new(argv: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let argv = argv.into_iter().map(|word| word.as_ref().into()).collect();
        Self { argv, env: Vec::new(), cwd: None, user: None }
    }

    /// Runs it; a non-zero status is an error that quotes the end of its output.
    pub fn run(&self) -> Result<Output> {
        self.check(self.output(&[], None)?)
    }

    /// Runs it, whatever its status.
    pub fn output(&self, stdin: &[u8], timeout: Option<Duration>) -> Result<Output> {
        host::run(self, stdin, timeout.map(Duration::as_millis))
    }

    /// Turns a non-zero status into an error.
    pub fn check(&self, output: Output) -> Result<Output> {
        if output.status == 0 {
            return Ok(output);
        }
        let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        // A program may report its failure on stdout, with nothing but warnings on stderr.
        let is_on_stdout = stderr.lines().all(is_noise) && !stdout.trim().is_empty();
        let mut lines: Vec<&str> = stderr.trim().lines().collect();
        if is_on_stdout {
            lines.extend(stdout.trim().lines());
        }
        let mut message =
            format!("{} exited with status {}", self.argv.first().map_or("", String::as_str), output.status);
        let tail = &lines[lines.len().saturating_sub(QUOTED_LINE_COUNT)..];
        if let Some(cause) = find_cause(&lines) {
            message += &format!(": {}", cause.trim());
            let rest = tail.strip_prefix(&[cause]);
            if rest.is_none() {
                message += "\nIts output ends with:";
            }
            message.extend(rest.unwrap_or(tail).iter().map(|line| format!("\n{line}")));
        }
        Err(Error::failed(message))
    }
}

/// The line that most probably explains a failure, for the first line of the error, which a summary shows alone.
fn find_cause<'a>(lines: &[&'a str]) -> Option<&'a str> {
    let candidates = || lines.iter().copied().rev().filter(|line| !is_noise(line));
    let is_error = |line: &&str| {
        let line = line.to_ascii_lowercase();
        line.starts_with("e: ") || ERROR_MARKERS.iter().any(|marker| line.contains(marker))
    };
    candidates().take(QUOTED_LINE_COUNT).find(is_error).or_else(|| candidates().next()).or(lines.last().copied())
}

/// Whether a line is blank, a warning or a hint.
fn is_noise(line: &str) -> bool {
    let line = line.trim().to_ascii_lowercase();
    line.is_empty() || line.contains("warning:") || NOISE_PREFIXES.iter().any(|prefix| line.starts_with(prefix))
}

impl Output {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }
}

impl Service {
    pub fn new(name: &str, command: Command) -> Self {
        Self { name: name.into(), command, open_files: None, log: None, restart_on: Vec::new(), data: Vec::new() }
    }
}

/// A config field for a service's resource limits.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Limits {
    /// The most open files. Capped at the machine's hard limit, with a note.
    pub open_files: Option<u64>,
}

/// Polls until `probe` stops failing transiently, and fails at once if the service exits.
pub fn await_ready<T>(service: &str, mut probe: impl FnMut() -> Result<T>) -> Result<T> {
    wait::until(service, || {
        let result = probe();
        // After the probe, since an answer from another process on the same port proves nothing.
        check_service(service)?;
        result
    })
}
