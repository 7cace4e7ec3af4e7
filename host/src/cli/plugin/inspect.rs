//! `bootwright plugin inspect`.

use serde_json::{Value as Json, json};

use super::{describer, to_json};
use crate::cli::reference::{self, Field};
use crate::cli::session::{block_on, warnings};
use crate::cli::terminal;
use crate::error::{Error, IoContext, Result};
use crate::plan::Uses;
use crate::remote::{Client, Package, Packages};
use crate::runner::Plugin;

#[derive(clap::Args)]
pub struct Args {
    /// As `uses` names one: a built-in, a .wasm file, or an oci:// or https:// reference
    plugin: String,
    /// Print it as JSON, with the whole schemas
    #[arg(long)]
    json: bool,
}

pub fn inspect(args: Args) -> Result<String> {
    let directory = std::env::current_dir().cannot("find the working directory")?;
    let uses = Uses::parse(Default::default(), &args.plugin, &directory.to_string_lossy()).map_err(Error::invalid)?;
    let (plugin, pin) = block_on(async {
        let (mut packages, mut pin) = (Packages::new(), None);
        if let Some(remote) = &uses.remote {
            let package = Package::fetch(&Client::new(&uses.written, None, warnings())?, remote).await?;
            pin = Some(package.pin());
            packages.insert(uses.written.clone(), Ok(package));
        }
        Ok((describer().await?.load(&uses, &packages).await?, pin))
    })?;
    if args.json {
        let mut json = to_json(&plugin);
        (json["imports"], json["digest"]) = (json!(plugin.shape().imports), json!(pin));
        return Ok(terminal::harmless_json(&json));
    }
    let pin = pin.map(|pin| format!(" {pin}")).unwrap_or_default();
    let about = reference::description(&plugin.config_schema);
    let sections = [
        ("Config", fields(&plugin.config_schema, true)),
        ("Outputs", fields(&plugin.outputs_schema, false)),
        ("Imports", imports(&plugin)),
    ];
    let sections = sections.iter().filter(|(_, rows)| !rows.is_empty()).map(|(title, rows)| section(title, rows));
    Ok(format!("{} {}{pin}\n{about}{}", plugin.name, plugin.version, sections.collect::<String>()))
}

fn fields(schema: &Json, is_input: bool) -> Vec<(String, String)> {
    let row = |Field { path, kind, meaning }| (path, format!("({kind}) {meaning}"));
    reference::fields(schema, "", is_input).into_iter().map(row).collect()
}

/// WASI is linked with nothing behind it, so its functions are of no interest.
fn imports(plugin: &Plugin) -> Vec<(String, String)> {
    let row = |(interface, functions): (String, Vec<String>)| {
        let functions = if interface.starts_with("wasi:") { String::new() } else { functions.join(", ") };
        (interface, functions)
    };
    plugin.shape().imports.into_iter().filter(|(_, functions)| !functions.is_empty()).map(row).collect()
}

fn section(title: &str, rows: &[(String, String)]) -> String {
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0).min(48);
    let lines = rows.iter().map(|(name, text)| format!("\n  {name:width$}  {text}").trim_end().to_owned());
    format!("\n\n{title}{}", lines.collect::<String>())
}
