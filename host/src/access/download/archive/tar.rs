//! The entries of a tar archive, read as it arrives.

use std::cell::Cell;
use std::collections::HashMap;
use std::io::{self, Read};
use std::ops::Range;

use tar::{Entry, EntryType};

use super::{ArchiveOwner, EntryKind, Fault, Header, Metadata, Unpacker, decode_name, describe_damage, refusal};

/// The library reads a long name or an extended header into memory, whatever its size.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: usize = 512;

/// Reads no more than its allowance.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(count as u64);
        self.1.set(left.ok_or_else(|| io::Error::other("a header is larger than 1 MiB"))?);
        Ok(count)
    }
}

fn damaged(cause: io::Error) -> Fault {
    describe_damage("tar", cause)
}

pub(super) fn read_entries(input: impl Read, unpacker: &mut Unpacker<'_>) -> Result<(), Fault> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(Rationed(input, &allowance));
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        // Neither is a file: `git archive` notes its commit in the first, and the second is a volume's label.
        let is_file = !matches!(entry.header().entry_type().as_byte(), b'g' | b'V');
        let header = is_file.then(|| read_header(&mut entry, unpacker.recipe.preserve.capabilities)).transpose()?;
        allowance.set(u64::MAX);
        if let Some(header) = header {
            unpacker.add_entry(header, &mut entry)?;
        }
        io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
        allowance.set(MAX_HEADER_BYTES);
    }
    // A compressed stream's own checksum is at its very end.
    io::copy(&mut archive.into_inner().0, &mut io::sink()).map(drop).map_err(damaged)
}

fn read_header(entry: &mut Entry<'_, impl Read>, preserves_capabilities: bool) -> Result<Header, Fault> {
    let (mut pax, mut has_unparsed_record) = (HashMap::new(), false);
    for record in entry.pax_extensions().map_err(damaged)?.into_iter().flatten() {
        match record {
            Ok(record) => drop(pax.insert(record.key().unwrap_or_default().to_owned(), record.value_bytes().to_vec())),
            Err(_) => has_unparsed_record = true,
        }
    }
    let name = match pax.get("GNU.sparse.name") {
        Some(name) => decode_name(name)?,
        None => decode_name(&entry.path_bytes())?,
    };
    let refused = |reason: &str| Fault::Mirror(refusal(&name, reason));
    // The library splits records at newlines, which a binary value may contain.
    if has_unparsed_record && preserves_capabilities {
        return Err(refused("has an unreadable pax record, which may hold its capabilities"));
    }
    let target = decode_name(&entry.link_name_bytes().unwrap_or_default())?;
    let kind = match entry.header().entry_type() {
        // The oldest format marks a directory by its name alone, and `D` is one of an incremental dump.
        kind if kind.is_dir() || kind.as_byte() == b'D' || kind.is_file() && name.ends_with('/') => {
            EntryKind::Directory
        }
        EntryType::Symlink => EntryKind::Symlink(target),
        EntryType::Link => EntryKind::HardLink(target),
        EntryType::Char | EntryType::Block | EntryType::Fifo => EntryKind::Special,
        EntryType::Regular if pax.keys().any(|key| key.starts_with("GNU.sparse.")) => {
            let parse_number = |key: &str| str::from_utf8(pax.get(key)?).ok()?.parse::<u64>().ok();
            let (Some(1), Some(size)) = (parse_number("GNU.sparse.major"), parse_number("GNU.sparse.realsize")) else {
                return Err(refused("is a sparse file in pax format 0.x; repack it with --sparse-version=1.0"));
            };
            EntryKind::File { size, segments: read_sparse_map(entry, size).map_err(damaged)? }
        }
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => EntryKind::dense_file(entry.size()),
        other => return Err(refused(&format!("is of the unknown type {:?}", other.as_byte() as char))),
    };
    let header = entry.header();
    let parse_id = |id: io::Result<u64>| id.ok().and_then(|id| u32::try_from(id).ok()).unwrap_or_default();
    let parse_account = |key: &str, field: Option<&[u8]>| {
        String::from_utf8_lossy(pax.get(key).map(Vec::as_slice).or(field).unwrap_or_default()).into_owned()
    };
    let owner = ArchiveOwner {
        uid: parse_id(header.uid()),
        gid: parse_id(header.gid()),
        user: parse_account("uname", header.username_bytes()),
        group: parse_account("gname", header.groupname_bytes()),
    };
    let metadata = Metadata {
        mode: header.mode().map_err(damaged)?,
        owner: Some(owner.into()),
        capabilities: pax.remove("SCHILY.xattr.security.capability"),
    };
    Ok(Header { name, kind, modified_seconds: header.mtime().unwrap_or_default(), metadata })
}

/// In pax format 1.0, a sparse file's content starts with decimal lines, padded to a whole block: the segment count,
/// then each segment's offset and length.
fn read_sparse_map(content: &mut dyn Read, size: u64) -> io::Result<Vec<Range<u64>>> {
    let invalid = || io::Error::other("invalid sparse map");
    let (mut numbers, mut number, mut block) = (Vec::new(), 0u64, [0; BLOCK_BYTES]);
    'blocks: loop {
        content.read_exact(&mut block)?;
        for byte in block {
            if byte == b'\n' {
                numbers.push(std::mem::take(&mut number));
                if numbers.len() as u64 > numbers[0].saturating_mul(2) {
                    break 'blocks;
                }
            } else {
                let digit = char::from(byte).to_digit(10).ok_or_else(invalid)?;
                number = number.saturating_mul(10).saturating_add(digit.into());
            }
        }
    }
    let (mut segments, mut previous_end) = (Vec::new(), 0);
    for &[offset, length] in numbers[1..].as_chunks::<2>().0 {
        let end =
            offset.checked_add(length).filter(|end| offset >= previous_end && *end <= size).ok_or_else(invalid)?;
        segments.push(offset..end);
        previous_end = end;
    }
    Ok(segments)
}
