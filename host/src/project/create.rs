//! Writes a new project, and the copy of the SDK that it builds on.

use std::fs;
use std::path::Path;

use crate::error::{Error, IoContext, Result};

/// The WIT and the libraries for plugins, each file by its path in the repository.
const SDK: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk.rs"));
const WORKSPACE: &str = include_str!("../../../Cargo.toml");

const PLACEHOLDER: &str = "PLUGIN-NAME";
const TEMPLATE: &[(&str, &str)] = &[
    (".gitignore", "/target\n/*.wasm\n"),
    ("Cargo.toml", include_str!("template/manifest.toml")),
    ("src/lib.rs", include_str!("template/lib.rs")),
    ("plan.yaml", include_str!("template/plan.yaml")),
    ("plan.test.yaml", include_str!("template/case.yaml")),
];

/// The directory's name is the plugin's.
pub fn create(directory: &Path) -> Result<()> {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    let plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if !plain || !name.starts_with(|c: char| c.is_ascii_lowercase()) || name.ends_with('-') || name.len() > 64 {
        return Err(Error::invalid(format!(
            "{name:?} is no name for a plugin: use up to 64 small letters and digits, with `-` between words, and \
             start with a letter"
        )));
    }
    write_new(directory, TEMPLATE.iter().map(|(path, text)| (*path, text.replace(PLACEHOLDER, &name))))?;
    write_sdk(&directory.join("sdk"))
}

pub fn write_sdk(directory: &Path) -> Result<()> {
    // The libraries inherit their versions and dependencies from these tables.
    let tables = WORKSPACE.split("\n\n").filter(|table| table.starts_with("[workspace."));
    let manifest = tables
        .fold("[workspace]\nresolver = \"3\"\nmembers = [\"plugins/*\"]\n".into(), |text: String, table| {
            format!("{text}\n{table}\n")
        });
    write_new(directory, SDK.iter().map(|(path, text)| (*path, (*text).into())).chain([("Cargo.toml", manifest)]))
}

fn write_new<'a>(directory: &Path, files: impl Iterator<Item = (&'a str, String)>) -> Result<()> {
    if directory.is_file() || fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::invalid(format!("{} exists: move it, or choose another name", directory.display())));
    }
    for (path, text) in files {
        let path = directory.join(path);
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text));
        written.cannot(format_args!("write {}", path.display()))?;
    }
    Ok(())
}
