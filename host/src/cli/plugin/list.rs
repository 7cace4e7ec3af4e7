//! `bootwright plugin list`.

use super::{describer, to_json};
use crate::cli::session::block_on;
use crate::cli::{reference, terminal};
use crate::error::Result;
use crate::runner::Plugin;

#[derive(clap::Args)]
pub struct Args {
    /// Print each one's name, version and schemas as JSON
    #[arg(long)]
    json: bool,
    /// Print the whole reference as Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

pub fn list(args: Args) -> Result<String> {
    let plugins = block_on(async { describer().await?.built_ins().await })?;
    Ok(match (args.json, args.markdown) {
        (true, _) => terminal::harmless_json(&plugins.iter().map(to_json).collect()),
        (_, true) => reference::markdown(&plugins),
        _ => table(&plugins),
    })
}

fn table(plugins: &[Plugin]) -> String {
    let width = plugins.iter().map(|plugin| plugin.name.len()).max().unwrap_or(0);
    let row = |plugin: &Plugin| {
        let about = reference::description(&plugin.config_schema);
        format!("{:width$}  {}", plugin.name, about.split_inclusive(". ").next().unwrap_or_default().trim_end())
    };
    plugins.iter().map(row).collect::<Vec<_>>().join("\n")
}
