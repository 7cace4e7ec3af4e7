//! Reads whose data a directory holds from etcd's write-ahead log.

use std::collections::BTreeMap;

use bootwright_sdk::prelude::*;

const METADATA_RECORD: u64 = 1;

/// A snapshot that is restored next to a working cluster becomes a second cluster.
pub const RECOVERY_ADVICE: &str =
    "If the other members have a quorum, move the data away so that this one rejoins; otherwise restore a snapshot";

/// In hexadecimal, as etcdctl prints them.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub member: String,
    pub cluster: String,
}

/// `None` if there is no log.
pub fn identity(data_dir: &Path) -> Result<Option<Identity>> {
    let Some(path) = find_last_segment(data_dir)? else { return Ok(None) };
    match metadata(&fs::read_range(&path, 0, 512)?) {
        None => Err(Error::failed(format!("{path} is damaged, and is left alone. {RECOVERY_ADVICE}"))),
        found => Ok(found),
    }
}

/// When the log was last written. Whole seconds, since some ways to copy a file keep no more.
pub fn get_modified_seconds(data_dir: &Path) -> Result<Option<u64>> {
    let Some(path) = find_last_segment(data_dir)? else { return Ok(None) };
    Ok(fs::stat(&path)?.map(|metadata| metadata.modified / 1_000_000_000))
}

fn find_last_segment(data_dir: &Path) -> Result<Option<Path>> {
    Ok(list_files(&data_dir.join("member/wal"), ".wal")?.pop())
}

/// Oldest first.
pub fn list_files(directory: &Path, extension: &str) -> Result<Vec<Path>> {
    let entries = fs::optional(fs::list(directory))?.unwrap_or_default();
    Ok(entries
        .iter()
        .filter(|entry| entry.name.ends_with(extension))
        .map(|entry| directory.join(&entry.name))
        .collect())
}

/// Every segment starts with a checksum record and the metadata record.
pub fn metadata(mut bytes: &[u8]) -> Option<Identity> {
    loop {
        let (frame, rest) = bytes.split_first_chunk()?;
        let frame = u64::from_le_bytes(*frame);
        let (record, rest) = rest.split_at_checked(usize::try_from(frame << 8 >> 8).ok()?)?;
        bytes = rest.get((frame >> 56 & 7) as usize..)?;
        let (numbers, data) = fields(record)?;
        if numbers.get(&1) == Some(&METADATA_RECORD) {
            let (ids, _) = fields(data)?;
            return Some(Identity { member: format!("{:x}", ids.get(&1)?), cluster: format!("{:x}", ids.get(&2)?) });
        }
    }
}

/// A protobuf message's numbers by field, and its one field of bytes.
fn fields(mut message: &[u8]) -> Option<(BTreeMap<u64, u64>, &[u8])> {
    let (mut numbers, mut data) = (BTreeMap::new(), &[][..]);
    while !message.is_empty() {
        let (tag, value) = (varint(&mut message)?, varint(&mut message)?);
        match tag & 7 {
            0 => drop(numbers.insert(tag >> 3, value)),
            2 => (data, message) = message.split_at_checked(usize::try_from(value).ok()?)?,
            _ => return None,
        }
    }
    Some((numbers, data))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}
