//! `bootwright test`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use console::style;

use super::Exit;
use super::session::StateArgs;
use super::terminal::{self, xml};
use crate::cases::{self, Outcome};
use crate::error::{IoContext, Result};
use crate::runtime::Runtime;

const SUFFIXES: [&str; 3] = [".test.yaml", ".test.yml", ".test.json"];

#[derive(clap::Args)]
pub struct Args {
    /// Cases, or directories to search for *.test.yaml
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
    /// Also write the results to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Show the log of every case, and not only of those that fail
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    state: StateArgs,
}

struct Tested {
    name: String,
    took: Duration,
    /// An error means that the case itself is wrong.
    outcome: Result<Outcome>,
}

pub fn test(args: Args) -> Result<Exit> {
    let mut files = Vec::new();
    for path in &args.paths {
        find(path, &mut files).cannot(format_args!("search {}", path.display()))?;
    }
    if files.is_empty() {
        terminal::error("there is no case here: a case's name ends in .test.yaml");
        return Ok(Exit::Refused);
    }
    // The state directory is only read, as a cache of plugins, so there need be none.
    let state = args.state.state().unwrap_or_else(|_| crate::state::State::in_memory());
    let runtime = Arc::new(Runtime::new(&state)?);
    let mut all = Vec::new();
    for path in files {
        let start = Instant::now();
        let outcome = cases::run(&path, &runtime, &state);
        let tested = Tested { name: path.display().to_string(), took: start.elapsed(), outcome };
        terminal::result(&tested.text(args.verbose));
        all.push(tested);
    }
    let failed = all.iter().filter(|tested| tested.failure().is_some()).count();
    terminal::result(&format!("{} passed, {failed} failed", all.len() - failed));
    if let Some(path) = &args.junit {
        std::fs::write(path, junit(&all)).cannot(format_args!("write {}", path.display()))?;
    }
    Ok(match failed {
        0 => Exit::Ok,
        _ if all.iter().any(|tested| tested.outcome.is_err()) => Exit::Refused,
        _ => Exit::Failed,
    })
}

fn find(path: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if !path.is_dir() {
        files.push(path.into());
        return Ok(());
    }
    let mut entries = std::fs::read_dir(path)?.collect::<std::io::Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_searched = entry.file_type()?.is_dir() && !name.starts_with('.') && name != "target";
        // Emacs names its lock files `.#NAME`, and macOS its metadata files `._NAME`.
        let is_metadata = name.starts_with(".#") || name.starts_with("._");
        if is_searched || !is_metadata && SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) {
            find(&entry.path(), files)?;
        }
    }
    Ok(())
}

impl Tested {
    fn failure(&self) -> Option<String> {
        let hang = |text: &str| text.replace('\n', "\n            ");
        let describe = |m: &cases::Mismatch| {
            format!("{}\n  expected: {}\n  actual:   {}", m.subject, hang(&m.expected), hang(&m.actual))
        };
        match &self.outcome {
            Err(error) => Some(format!("the case is wrong: {}", error.message)),
            Ok(outcome) if outcome.mismatches.is_empty() => None,
            Ok(outcome) => Some(outcome.mismatches.iter().map(describe).collect::<Vec<_>>().join("\n")),
        }
    }

    fn log(&self) -> String {
        self.outcome.as_ref().map(|outcome| outcome.log.join("\n")).unwrap_or_default()
    }

    fn text(&self, verbose: bool) -> String {
        let (failure, log) = (self.failure(), self.log());
        let mark = if failure.is_some() { style("FAIL").red() } else { style("ok  ").green() };
        let simulated =
            self.outcome.as_ref().map(|outcome| outcome.virtual_time).ok().filter(|time| time.as_secs() > 0);
        let simulated = simulated.map(|time| format!(", {} simulated", terminal::duration(time))).unwrap_or_default();
        let log = ((verbose || failure.is_some()) && !log.is_empty())
            .then(|| format!("its log\n  {}", log.replace('\n', "\n  ")));
        let head = format!("{} ({}{simulated})", self.name, terminal::duration(self.took));
        format!(
            "{mark} {}",
            terminal::indented(&[Some(head), failure, log].into_iter().flatten().collect::<Vec<_>>().join("\n"))
        )
    }
}

fn junit(all: &[Tested]) -> String {
    let errors = all.iter().filter(|tested| tested.outcome.is_err()).count();
    let failures = all.iter().filter_map(Tested::failure).count() - errors;
    let mut text = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"bootwright\" tests=\"{}\" failures=\"{failures}\" errors=\"{errors}\">\n",
        all.len()
    );
    for tested in all {
        text += &format!(
            "  <testcase classname=\"bootwright\" name=\"{}\" time=\"{:.3}\">\n",
            xml(&tested.name),
            tested.took.as_secs_f64()
        );
        if let Some(failure) = tested.failure() {
            let tag = if tested.outcome.is_err() { "error" } else { "failure" };
            text += &format!(
                "    <{tag} message=\"{}\">{}</{tag}>\n",
                xml(failure.lines().next().unwrap_or_default()),
                xml(&failure)
            );
        }
        text += &format!("    <system-out>{}</system-out>\n  </testcase>\n", xml(&tested.log()));
    }
    text + "</testsuite>\n"
}
