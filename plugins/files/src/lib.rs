//! The `files` step.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use bootwright_sdk::fs::{Content, NewFile};
use bootwright_sdk::prelude::*;

/// Makes directories, then files, then links; a link comes first if another entry's path goes through it. Each write
/// is atomic and durable, keeps the old file's ACL and extended attributes, and makes missing parents.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    #[serde(default)]
    directories: Vec<Directory>,
    #[serde(default)]
    files: Vec<File>,
    #[serde(default)]
    links: Vec<Link>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Directory {
    path: Path,
    /// Without it, an existing directory keeps its mode and a new one is 0755.
    mode: Option<Mode>,
    /// `USER` or `USER:GROUP`.
    owner: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    /// A link here is replaced; a directory never is.
    path: Path,
    /// The file's text. Give exactly one of `content`, `base64` and `from`.
    content: Option<String>,
    /// The file's bytes, in base64.
    base64: Option<String>,
    /// A file to copy. It may be another entry of `files`.
    from: Option<Path>,
    /// Without it, an existing file keeps its mode, a copy has its source's, and any other is 0644.
    /// One that holds a secret is closed to other users.
    mode: Option<Mode>,
    /// `USER` or `USER:GROUP`.
    owner: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Link {
    /// Another link here is replaced; a file or a directory never is.
    path: Path,
    /// Stored as written, so a relative one starts at the link's directory.
    target: String,
}

impl File {
    fn content(&self) -> Result<Content> {
        let invalid = |cause: &dyn std::fmt::Display| Error::invalid(format!("{}: {cause}", self.path));
        match (&self.content, &self.base64, &self.from) {
            (Some(text), None, None) => Ok(Content::Bytes(text.clone().into())),
            (None, Some(encoded), None) => BASE64_STANDARD
                .decode(encoded.split_ascii_whitespace().collect::<String>())
                .map(Content::Bytes)
                .map_err(|cause| invalid(&format_args!("base64 does not decode: {cause}"))),
            (None, None, Some(source)) => Ok(Content::CopyOf(source.to_string())),
            _ => Err(invalid(&"give exactly one of content, base64 and from")),
        }
    }
}

fn grants(config: &Config) -> Result<Grants> {
    let directories = config.directories.iter().map(|directory| &directory.path);
    let files = config.files.iter().map(|file| &file.path);
    let links = config.links.iter().map(|link| &link.path);
    let mut grants = Grants::default();
    let mut seen = BTreeSet::new();
    for path in directories.chain(files).chain(links) {
        if !seen.insert(path) {
            return Err(Error::invalid(format!("{path} is listed twice: keep one")));
        }
        grants = grants.write(path);
    }
    for file in &config.files {
        if let Content::CopyOf(source) = file.content()? {
            grants = grants.read(source);
        }
    }
    Ok(config.links.iter().fold(grants, |grants, link| grants.write(link.path.parent().join(&link.target))))
}

/// Groups `files` so that each copy is written after the entry that is its source.
fn order_by_source(mut files: Vec<&File>) -> Result<Vec<Vec<&File>>> {
    let mut batches = Vec::new();
    while let Some(first) = files.first() {
        let pending: BTreeSet<&Path> = files.iter().map(|file| &file.path).collect();
        let is_ready =
            |file: &&File| file.from.as_ref().is_none_or(|from| *from == file.path || !pending.contains(from));
        let (ready, blocked): (Vec<&File>, Vec<&File>) = files.iter().copied().partition(is_ready);
        if ready.is_empty() {
            return Err(Error::invalid(format!("{}: its `from` leads to a cycle of copies", first.path)));
        }
        batches.push(ready);
        files = blocked;
    }
    Ok(batches)
}

/// Returns the paths that must resolve before the directories and files are written: their ancestors, and sources.
fn list_traversed_paths(config: &Config) -> BTreeSet<&str> {
    let sources = config.files.iter().filter_map(|file| file.from.as_deref());
    let directories = config.directories.iter().map(|directory| &*directory.path);
    let files = config.files.iter().map(|file| &*file.path);
    let links = config.links.iter().map(|link| &*link.path);
    let mut traversed: BTreeSet<&str> = sources.clone().collect();
    for path in sources.chain(directories).chain(files).chain(links) {
        traversed.extend(path.match_indices('/').map(|(index, _)| &path[..index]));
    }
    traversed
}

fn run(config: Config) -> Result<Outcome> {
    let batches = order_by_source(config.files.iter().collect())?;
    let traversed = list_traversed_paths(&config);
    let links: BTreeMap<&str, &str> = config.links.iter().map(|link| (&*link.path, &*link.target)).collect();
    for (path, target) in links.iter().filter(|(path, _)| traversed.contains(*path)) {
        fs::link(path, target)?;
    }
    for directory in &config.directories {
        fs::make_directory(&directory.path, Attributes::new(directory.mode, directory.owner.clone()))?;
    }
    for batch in batches {
        let files = batch.into_iter().map(|file| {
            let attributes = Attributes::new(file.mode, file.owner.clone());
            Ok(NewFile { path: file.path.to_string(), content: file.content()?, attributes })
        });
        fs::write_all(&files.collect::<Result<Vec<_>>>()?)?;
    }
    for link in config.links.iter().filter(|link| !traversed.contains(&*link.path)) {
        fs::link(&link.path, &link.target)?;
    }
    done(())
}

plugin!("files", grants, run);
