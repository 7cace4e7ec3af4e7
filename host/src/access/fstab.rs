//! The text of /etc/fstab.

use crate::error::{Error, Result};
use crate::paths::{self, escape_field as escape, unescape_field as unescape};

pub const PATH: &str = "/etc/fstab";

/// Marks our lines. mount(8) ignores options that start with `x-`.
const OURS: &str = "x-bootwright";

pub struct Entry<'a> {
    pub source: &'a str,
    pub at: String,
    pub kind: &'a str,
    pub options: Vec<&'a str>,
}

pub fn entry(line: &[u8]) -> Option<Entry<'_>> {
    let mut fields = str::from_utf8(line).ok()?.split_ascii_whitespace();
    let source = fields.next().filter(|source| !source.starts_with('#'))?;
    let at = paths::normal(&unescape(fields.next()?)).ok()?;
    let kind = fields.next().unwrap_or_default();
    Some(Entry { source, at, kind, options: fields.next().unwrap_or_default().split(',').collect() })
}

/// systemd copies a mount point into a unit as it is, where these would end or continue its line.
pub fn check_point(at: &str) -> Result<()> {
    if at.contains(|c: char| c.is_control() && c != '\t') || at.ends_with([' ', '\t', '\\']) {
        return Err(Error::invalid(format!(
            "{at:?} is no mount point: choose one with no control character, and no space or backslash at its end"
        )));
    }
    Ok(())
}

/// The mount points that a boot mounts.
pub fn expected_mounts(fstab: &[u8]) -> Vec<String> {
    let entries = fstab.split(|byte| *byte == b'\n').filter_map(entry);
    entries.filter(|entry| !entry.options.contains(&"noauto")).map(|entry| entry.at).collect()
}

/// The entries that bootwright did not write.
pub fn list_foreign_entries(fstab: &[u8]) -> Vec<Entry<'_>> {
    fstab.split(|byte| *byte == b'\n').filter_map(entry).filter(|entry| !entry.options.contains(&OURS)).collect()
}

/// The options of bootwright's line for the mount point `at`.
pub fn find_own_options(fstab: &[u8], at: &str) -> Option<Vec<String>> {
    let mut entries = fstab.split(|byte| *byte == b'\n').filter_map(entry);
    let own_entry = entries.find(|entry| entry.at == at && entry.options.contains(&OURS))?;
    Some(own_entry.options.into_iter().map(Into::into).collect())
}

/// `source` is already escaped.
pub fn format_line(source: &str, at: &str, kind: &str, options: &[String]) -> String {
    let mut options: Vec<&str> = options.iter().map(String::as_str).filter(|option| *option != "nofail").collect();
    options.extend(["nofail", OURS]);
    format!("{source} {} {} {} 0 2\n", escape(at), escape(kind), options.join(","))
}

/// The file with `new_line` in place of bootwright's lines for the mount point `at`. Every other byte is kept.
/// The line precedes those of the mount points below it, because `mount -a` follows the order of the file.
pub fn replace_own_line(fstab: &[u8], at: &str, mut new_line: Option<&str>) -> Vec<u8> {
    let mut text = Vec::new();
    for line in fstab.split_inclusive(|byte| *byte == b'\n') {
        let entry = entry(line).filter(|entry| paths::within(&entry.at, at));
        if entry.is_some() {
            text.extend(new_line.take().unwrap_or_default().bytes());
        }
        if !entry.is_some_and(|entry| entry.at == at && entry.options.contains(&OURS)) {
            text.extend(line);
        }
    }
    if let Some(line) = new_line {
        text.extend(text.last().filter(|byte| **byte != b'\n').map(|_| b'\n'));
        text.extend(line.bytes());
    }
    text
}

/// The source and the mount point of each line that bootwright wrote.
pub fn list_own_lines(fstab: &[u8]) -> Vec<(String, String)> {
    let entries = fstab.split(|byte| *byte == b'\n').filter_map(entry);
    entries.filter(|entry| entry.options.contains(&OURS)).map(|entry| (entry.source.into(), entry.at)).collect()
}

/// The file with each swap line commented out.
pub fn without_swap(fstab: &[u8]) -> Vec<u8> {
    let is_swap = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        !line.trim_start().starts_with('#') && line.split_ascii_whitespace().nth(2) == Some("swap")
    };
    let lines = fstab.split_inclusive(|byte| *byte == b'\n');
    lines.flat_map(|line| [if is_swap(line) { &b"# "[..] } else { &[] }, line]).flatten().copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(fstab: &str, uuid: &str, at: &str) -> String {
        let line = format_line(&format!("UUID={uuid}"), at, "ext4", &["nodev".into()]);
        String::from_utf8(replace_own_line(fstab.as_bytes(), at, Some(&line))).unwrap()
    }

    #[test]
    fn a_mount_point_stays_one_field_and_has_one_line() {
        let at = "/mnt/a b\n\\040";
        let once = add("# mine\r\n/dev/a / ext4 rw 0 1", "1", at);
        let line = "UUID=1 /mnt/a\\040b\\012\\134040 ext4 nodev,nofail,x-bootwright 0 2\n";
        assert_eq!(once, format!("# mine\r\n/dev/a / ext4 rw 0 1\n{line}"));
        assert_eq!(add(&once, "2", at), once.replace("UUID=1", "UUID=2"));
        assert_eq!(expected_mounts(once.as_bytes()), ["/", at]);
    }

    #[test]
    fn parent_line_precedes_child_line() {
        let child = "LABEL=wal /data/wal ext4 defaults 0 0\n";
        assert_eq!(add(child, "1", "/data"), format!("UUID=1 /data ext4 nodev,nofail,x-bootwright 0 2\n{child}"));
    }
}
