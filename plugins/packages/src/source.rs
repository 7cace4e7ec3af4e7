//! The types that describe a repository to a package manager, and the source files that the machine already has.

use bootwright_sdk::fs::FileKind;
use bootwright_sdk::prelude::*;

use crate::repository::Repository;

/// A repository of the plan, with the files that it refers to.
pub struct Definition<'a> {
    pub repository: &'a Repository,
    /// The content of the vendor's `.list`, `.sources` or `.repo` file, if `url` names one.
    pub vendor_file: Option<String>,
    /// The armored key. `None` if there is none, or if the installed key file is current.
    pub key: Option<String>,
}

/// A repository as one package manager lists it.
pub struct Source {
    pub name: String,
    /// The content of its source file. `None` if other files already list all of it.
    pub content: Option<String>,
    pub listings: Vec<Listing>,
}

pub struct Listing {
    /// How the package manager's messages name it: dnf's repository ID, or apt's `HOST/PATH SUITE`.
    pub id: String,
    /// The file that lists it.
    pub path: String,
}

/// The path and content of each file in `directory` that ends in one of `extensions` and is not in `excluded_paths`.
pub fn read_source_files(
    directory: &str,
    extensions: &[&str],
    excluded_paths: &[String],
) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    for entry in ignore_unreadable(fs::list(directory))?.unwrap_or_default() {
        let path = format!("{directory}/{}", entry.name);
        let has_extension = extensions.iter().any(|extension| path.ends_with(extension));
        if has_extension && entry.kind != FileKind::Directory && !excluded_paths.contains(&path) {
            files.extend(read_source_file(&path)?.map(|content| (path, content)));
        }
    }
    Ok(files)
}

pub fn read_source_file(path: &str) -> Result<Option<String>> {
    Ok(ignore_unreadable(fs::read(path))?.map(String::from_utf8_lossy_owned))
}

/// A conflict with a file outside the grants is detected by the package manager, and is then rolled back.
fn ignore_unreadable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::Denied => Ok(None),
        result => fs::optional(result),
    }
}
