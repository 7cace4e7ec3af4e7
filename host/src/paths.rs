//! Paths as text. Nothing here looks at a filesystem.

use crate::error::{Error, Result};

pub const MAX_LENGTH: usize = 4096;

pub fn components(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split('/').filter(|name| !matches!(*name, "" | "."))
}

/// Checks a path that a plugin gave, and drops `.` and spare slashes.
pub fn normal(path: &str) -> Result<String> {
    if path.len() > MAX_LENGTH {
        return Err(Error::invalid(format!("a path of {} bytes is past the limit of {MAX_LENGTH}", path.len())));
    }
    if !path.starts_with('/') || path.contains('\0') || components(path).any(|name| name == "..") {
        return Err(Error::invalid(format!("{path:?} is not an absolute path free of `..`")));
    }
    Ok(join("/", path))
}

/// Follows `other` from the directory `base`, taking `..` at its word.
pub fn join(base: &str, other: &str) -> String {
    let base = if other.starts_with('/') { "" } else { base };
    let mut names = Vec::new();
    for name in components(base).chain(components(other)) {
        if name == ".." {
            names.pop();
        } else {
            names.push(name);
        }
    }
    format!("/{}", names.join("/"))
}

/// The directory and the name. The root is `.` in itself.
pub fn split(path: &str) -> (&str, &str) {
    match path.rsplit_once('/') {
        Some(("", "")) | None => ("/", "."),
        Some(("", name)) => ("/", name),
        Some(parts) => parts,
    }
}

/// The path, then each directory above it.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (*path != "/").then(|| split(path).0))
}

/// Whether `path` is `tree` or lies below it. Both are normal.
pub fn within(path: &str, tree: &str) -> bool {
    tree == "/" || path.strip_prefix(tree).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn overlap(one: &str, other: &str) -> bool {
    within(one, other) || within(other, one)
}

const FIELD_ESCAPES: [(&str, &str); 5] =
    [("\\", "\\134"), (" ", "\\040"), ("\t", "\\011"), ("\n", "\\012"), ("\r", "\\015")];

/// As a field of fstab or of mountinfo.
pub fn escape_field(text: &str) -> String {
    FIELD_ESCAPES.iter().fold(text.into(), |text: String, (plain, escaped)| text.replace(plain, escaped))
}

pub fn unescape_field(field: &str) -> String {
    FIELD_ESCAPES.iter().rev().fold(field.into(), |text: String, (plain, escaped)| text.replace(escaped, plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_holds_whole_names_only() {
        assert!(within("/opt/acme", "/opt/acme") && within("/opt/acme/bin", "/opt/acme") && within("/x", "/"));
        assert!(!within("/opt/acme-evil", "/opt/acme") && !within("/opt", "/opt/acme"));
    }

    #[test]
    fn a_plugins_path_is_absolute_and_never_climbs() {
        assert_eq!(normal("//etc/./hosts/").unwrap(), "/etc/hosts");
        for bad in ["etc", "", "/opt/../etc", "/a\0b"] {
            assert!(normal(bad).unwrap_err().message.contains("not an absolute path"), "{bad:?}");
        }
    }
}
