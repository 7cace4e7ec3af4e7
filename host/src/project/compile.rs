//! Builds a project with cargo.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value as Json;

use crate::error::{Error, IoContext, Result};

/// As the built-ins are built, so that a project needs no profile of its own.
const PROFILE: [&str; 6] =
    ["inherits='release'", "opt-level='s'", "lto=true", "codegen-units=1", "panic='abort'", "strip=true"];

/// Runs cargo, whose messages go to stderr, and gives the path of the core module.
pub fn compile(directory: &Path, cargo_arguments: &[OsString]) -> Result<PathBuf> {
    let manifest = directory.join("Cargo.toml").canonicalize().map_err(|_| {
        Error::invalid(format!("{} holds no Cargo.toml: `bootwright plugin new` makes a project", directory.display()))
    })?;
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--profile=plugin", "--target=wasm32-unknown-unknown"]);
    cargo.args(PROFILE.map(|setting| format!("--config=profile.plugin.{setting}")));
    cargo.arg("--message-format=json-render-diagnostics").args(cargo_arguments);
    let output = cargo.current_dir(directory).stderr(Stdio::inherit()).output();
    let output = output.cannot("run cargo, which https://rustup.rs installs")?;
    if !output.status.success() {
        return Err(Error::failed("cargo could not build the plugin"));
    }
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Json>().map_while(Result::ok);
    let is_ours = |path: &str| fs::canonicalize(path).is_ok_and(|path| path == manifest);
    let mut ours = messages.filter(|message| message["manifest_path"].as_str().is_some_and(is_ours));
    let module = ours.find_map(|message| {
        let mut files = message["filenames"].as_array()?.iter().filter_map(Json::as_str);
        files.find(|file| file.ends_with(".wasm")).map(PathBuf::from)
    });
    module.ok_or_else(|| Error::invalid("the crate makes no module: give its [lib] `crate-type = [\"cdylib\"]`"))
}
