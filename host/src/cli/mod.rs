//! The command line: arguments in, rendering out. Each command has a file.

mod bar_terminal;
mod boot;
mod check;
mod import;
mod inlining;
mod install;
mod lock;
mod manual;
mod output;
mod plugin;
mod progress;
mod reference;
mod run;
mod schema;
mod session;
mod status;
mod terminal;
mod test;
mod timeline;
mod r#try;
mod user_data;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::error::{Error, ErrorKind, Result};
use crate::{jail, resources};

/// Bootstraps Linux machines with sandboxed WebAssembly steps.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 success; 1 a step failed; 2 the plan or the usage is wrong, and nothing was changed."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a plan on this machine
    Run(run::Args),
    /// Validate a plan, and show what each step would be granted
    Check(check::Args),
    /// Run a plan in a throwaway machine, and list what it changed
    Try(r#try::Args),
    /// Run test cases on a simulated machine, with no privileges
    Test(test::Args),
    /// Show the last run: each step's state, time and error, and the critical path
    Status(status::Args),
    /// Run this machine's plan, or the one in its user-data, until it succeeds
    Boot(boot::Args),
    /// Make `boot` part of this machine's boot, or of an image's
    Install(install::Args),
    /// Print a plan, with the files that it reads, as user-data for a launch template
    UserData(user_data::Args),
    /// Make a plan from another tool's user-data
    #[command(subcommand)]
    Import(import::Command),
    /// Pin a plan's remote plugins in its lock file
    Lock(lock::Args),
    /// Write, inspect and publish plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Print a JSON Schema of plans, for editors
    Schema,
    /// Print a shell's completions for these commands
    Completions {
        /// The shell that will load them
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man {
        /// Where to put them, such as /usr/local/share/man/man1
        directory: std::path::PathBuf,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Ok = 0,
    Failed = 1,
    /// The plan or the usage is wrong, and nothing was changed.
    Refused = 2,
}

pub fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == jail::LAUNCH) {
        return jail::launch(arguments.next().map(Into::into));
    }
    // SAFETY: it installs no handler. If the parent left SIGCHLD ignored, no program's exit status could be read.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let mut exit = resources::run_within_limits(run_command).unwrap_or_else(|Error { kind, message }| {
        terminal::error(&message);
        if kind == ErrorKind::Invalid { Exit::Refused } else { Exit::Failed }
    });
    if let Err(error) = terminal::check_results() {
        terminal::error(&error.message);
        if exit == Exit::Ok {
            exit = Exit::Failed;
        }
    }
    output::flush_stderr();
    ExitCode::from(exit as u8)
}

fn run_command() -> Result<Exit> {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(usage_error) if usage_error.use_stderr() => usage_error.exit(),
        // clap would ignore a failure to print `--help` or `--version`.
        Err(help) => {
            let help = help.render();
            let text = if console::colors_enabled() { help.ansi().to_string() } else { help.to_string() };
            return terminal::product("the result", text.as_bytes()).map(|()| Exit::Ok);
        }
    };
    match command {
        Command::Run(args) => run::run(args),
        Command::Check(args) => check::check(args),
        Command::Try(args) => r#try::try_plan(args),
        Command::Test(args) => test::test(args),
        Command::Status(args) => status::status(args),
        Command::Boot(args) => boot::boot(args),
        Command::Install(args) => install::install(args),
        Command::UserData(args) => user_data::user_data(args),
        Command::Import(command) => import::import(command),
        Command::Lock(args) => lock::lock(args),
        Command::Plugin(command) => plugin::plugin(command),
        Command::Schema => schema::schema(),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { directory } => manual::man(&directory),
    }
}
