//! `bootwright plugin build`.

use std::ffi::OsString;
use std::path::PathBuf;

use indicatif::DecimalBytes;

use super::{describer, read_component};
use crate::cli::session::block_on;
use crate::error::{IoContext, Result};
use crate::machine::real;
use crate::project;

#[derive(clap::Args)]
pub struct Args {
    /// The project
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// Where to write the component [default: NAME.wasm in the project]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// More arguments for `cargo build`
    #[arg(last = true, value_name = "CARGO-ARG")]
    cargo: Vec<OsString>,
}

pub fn build(args: Args) -> Result<String> {
    let module = project::compile(&args.directory, &args.cargo)?;
    let name = module.file_name().unwrap_or_default().to_string_lossy().replace('_', "-");
    let wasm = read_component(&module, &name)?;
    let plugin = block_on(async { describer().await?.load_outside(&wasm, &name).await })?;
    let output = args.output.unwrap_or_else(|| args.directory.join(name));
    let written = std::path::absolute(&output).and_then(|path| real::replace_file(&path, &wasm.bytes, 0o644));
    written.cannot(format_args!("write {}", output.display()))?;
    let size = DecimalBytes(wasm.bytes.len() as u64);
    Ok(format!("Built {}: {} {}, {size}", output.display(), plugin.name, plugin.version))
}
