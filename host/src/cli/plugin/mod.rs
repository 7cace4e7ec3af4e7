//! `bootwright plugin`.

mod build;
mod inspect;
mod list;
mod push;

use std::path::{Path, PathBuf};

use super::session::{Session, globals};
use super::{Exit, terminal};
use crate::error::Result;
use crate::machine::real;
use crate::plan::Plan;
use crate::project;
use crate::runner::{Plugin, Runner};
use crate::runtime::Wasm;
use crate::state::State;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a Rust project for a plugin, with a plan and a test case
    New {
        /// The plugin's name, and the directory to make
        name: PathBuf,
    },
    /// Build a Rust project into a component
    Build(build::Args),
    /// Show a plugin's description, config, outputs and imports
    Inspect(inspect::Args),
    /// List the built-in plugins
    List(list::Args),
    /// Publish a plugin to an OCI registry
    Push(push::Args),
    /// Write the WIT and the Rust SDK of this bootwright into a new directory
    Sdk { directory: PathBuf },
}

pub fn plugin(command: Command) -> Result<Exit> {
    let report = match command {
        Command::New { name } => project::create(&name).map(|()| {
            format!("Made {0}. Next:\n  cd {0}\n  bootwright plugin build\n  bootwright test .", name.display())
        }),
        Command::Build(args) => build::build(args),
        Command::Inspect(args) => inspect::inspect(args),
        Command::List(args) => list::list(args),
        Command::Push(args) => push::push(args),
        Command::Sdk { directory } => project::write_sdk(&directory).map(|()| format!("Made {}", directory.display())),
    };
    terminal::result(&terminal::harmless(&report?));
    Ok(Exit::Ok)
}

/// Describing a plugin needs no plan and no state, and none is made.
pub(super) async fn describer() -> Result<Runner> {
    let state = State::at("/nonexistent".into());
    Ok(Session::open((Plan::empty(globals()), Vec::new()), real::machine(&state)?, state).await?.runner)
}

/// A core module, as cargo builds one, is wrapped.
fn read_component(path: &Path, name: &str) -> Result<Wasm> {
    Wasm::read(path)?.to_component().map_err(|error| error.about(format_args!("{name} is no plugin")))
}

fn to_json(plugin: &Plugin) -> serde_json::Value {
    let Plugin { name, version, config_schema, outputs_schema, .. } = plugin;
    serde_json::json!({"name": name, "version": version, "config": config_schema, "outputs": outputs_schema})
}
