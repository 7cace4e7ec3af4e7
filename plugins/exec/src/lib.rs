//! The `exec` step.

mod creates;
mod stdout;

use std::collections::BTreeMap;

use bootwright_sdk::prelude::*;
use bootwright_sdk::process::Argv;
use creates::Creates;
use stdout::{decode_stdout, load_stdout, store_stdout};

/// Runs one program, with no shell. A non-zero exit fails the step. The program is confined to the
/// step's `allow` block, and unconfined without one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    /// The program and its arguments.
    command: Argv,
    /// Added to an environment that holds only `PATH` and `HOME`. A `PATH` here is searched first for the program.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// The working directory; `/` without it.
    cwd: Option<Path>,
    /// `USER` or `USER:GROUP` to run as.
    user: Option<String>,
    /// Text for its standard input.
    stdin: Option<String>,
    /// Do not run if this path exists, unless it is as an attempt that failed or was cut off left it.
    creates: Option<Path>,
    /// Do not run if this command exits 0.
    unless: Option<Argv>,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// What it printed, less the last newline. If `creates` or `unless` skips the program, what it printed last time,
    /// or empty if it never ran. If that exceeds 128 KiB or is not UTF-8, a step that uses it fails.
    #[schemars(extend("x-error-if-null" = "it exceeds 128 KiB or is not UTF-8, or an earlier run could not store it \
        because it contains a secret. Redirect the output to a file"))]
    stdout: Option<String>,
}

impl Config {
    fn command(&self, argv: &Argv) -> Command {
        Command {
            argv: argv.0.clone(),
            env: self.env.clone().into_iter().collect(),
            cwd: self.cwd.as_ref().map(Path::to_string),
            user: self.user.clone(),
        }
    }

    fn is_needless(&self) -> Result<bool> {
        self.unless.as_ref().map_or(Ok(false), |argv| Ok(self.command(argv).output(&[], None)?.status == 0))
    }
}

fn grants(config: &Config) -> Result<Grants> {
    let grants = Grants::as_allowed().run(&config.command.0);
    let grants = config.unless.iter().fold(grants, |grants, argv| grants.run(&argv.0));
    Ok(config.creates.iter().fold(grants, Grants::read))
}

/// To a confined program, what it was not granted looks absent.
fn mention_confinement(error: Error) -> Error {
    if Grants::as_allowed().unconfined {
        return error;
    }
    Error::new(error.kind, format!("{}\nIt saw only what the step's `allow` block grants", error.message))
}

fn run(config: Config) -> Result<Outcome<Outputs>> {
    let creates = config.creates.as_ref().map(Creates::look).transpose()?;
    if creates.as_ref().is_some_and(|creates| creates.is_whole) || config.is_needless()? {
        creates.map(Creates::accept).transpose()?;
        return done(Outputs { stdout: load_stdout()? });
    }
    let command = config.command(&config.command);
    step::progress(format!("running {}", command.argv[0]));
    let input = config.stdin.as_deref().unwrap_or_default().as_bytes();
    let attempt = || {
        let output = command.check(command.output(input, None)?).map_err(mention_confinement)?;
        let stdout = decode_stdout(&output.stdout);
        if config.creates.is_some() || config.unless.is_some() {
            store_stdout(stdout)?;
        }
        Ok(stdout.map(String::from))
    };
    let stdout = creates.map_or_else(attempt, |creates| creates.during(attempt))?;
    step::changed(format!("ran {}", command.argv[0]));
    done(Outputs { stdout })
}

plugin!("exec", grants, run);
