//! Finds the result of `etcdctl member update`, which etcd 3.5 before 3.5.20 does not store in its database. It is in
//! the write-ahead log as JSON, and later in the newest snapshot.

use bootwright_cluster::Endpoint;
use bootwright_sdk::prelude::*;
use memchr::memmem;

use crate::wal;

const CHUNK_BYTES: u64 = 1 << 20;
/// Longer than a marker and the URLs that follow it. Chunks overlap by this much.
const MAX_MATCH_BYTES: u64 = 4096;

/// Whether the latest peer URLs of `member_id`, which is hexadecimal, include `peer_url`.
pub fn is_registered(data_dir: &Path, member_id: &str, peer_url: &Endpoint) -> Result<bool> {
    let decimal_id = u64::from_str_radix(member_id, 16).context("the member's id")?;
    let sources = [
        ("member/wal", ".wal", format!("{{\"id\":{decimal_id},\"peerURLs\":[")),
        // `Path` is only in the current tree. The history of events that follows it has former URLs too.
        ("member/snap", ".snap", format!("\"Path\":\"/0/members/{member_id}/raftAttributes\"")),
    ];
    for (directory, extension, marker) in sources {
        for path in wal::list_files(&data_dir.join(directory), extension)?.iter().rev() {
            if let Some(text) = read_after_last(path, &marker)? {
                let list = text.split("\"]").next().unwrap_or_default();
                return Ok(list.split(['"', '\\']).any(|url| url.parse().as_ref() == Ok(peer_url)));
            }
        }
    }
    Ok(false)
}

/// The text that follows the last `marker` in a file.
fn read_after_last(path: &Path, marker: &str) -> Result<Option<String>> {
    let size = fs::stat(path)?.map_or(0, |metadata| metadata.size);
    for index in (0..size.div_ceil(CHUNK_BYTES)).rev() {
        // A running etcd deletes old files.
        let chunk = fs::optional(fs::read_range(path, index * CHUNK_BYTES, CHUNK_BYTES + MAX_MATCH_BYTES))?;
        let chunk = chunk.unwrap_or_default();
        if let Some(offset) = memmem::rfind(&chunk, marker.as_bytes()) {
            return Ok(Some(String::from_utf8_lossy(&chunk[offset + marker.len()..]).into_owned()));
        }
    }
    Ok(None)
}
