//! The entries of a zip archive. Its index is at its end, so it is stored before it is read.

use std::io::{self, BufReader, Read};

use rawzip::extra_fields::ExtraFieldId;
use rawzip::time::{UtcDateTime, ZipDateTimeKind};
use rawzip::{CompressionMethod, CreatorSystem, ReaderAt, ZipFileHeaderRecord, ZipLocator};
use rustix::fs::FileType;

use super::super::decode::Compression;
use super::{
    ArchiveOwner, DIRECTORY_MODE, EntryKind, Fault, Header, MAX_NAME_BYTES, Metadata, Outlet, Unpacker, decode_name,
    describe_damage, refusal,
};
use crate::machine::File;

const STORED_NAME: &str = "zip";
const FILE_MODE: u32 = 0o644;

struct StoredArchive(Box<dyn File>);

impl ReaderAt for StoredArchive {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.read_at(buffer, offset)
    }
}

fn damaged(cause: impl std::fmt::Display) -> Fault {
    describe_damage("zip", cause)
}

pub(super) fn read_entries(mut input: Outlet, unpacker: &mut Unpacker<'_>) -> Result<(), Fault> {
    let file = unpacker.recipe.store(&mut input, unpacker.scratch, STORED_NAME)?;
    // The open handle is enough, and an unlinked file is never synced.
    let size = unpacker.scratch.remove_file(STORED_NAME).and_then(|()| file.stat()).map_err(damaged)?.size;
    let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
    let archive = ZipLocator::new().locate_in_reader(StoredArchive(file), &mut buffer, size);
    let archive = archive.map_err(|(_, cause)| damaged(cause))?;
    let mut records = archive.entries(&mut buffer);
    while let Some(record) = records.next_entry().map_err(damaged)? {
        let name = read_name(&record)?;
        let refused = |reason: &str| Fault::Mirror(refusal(&name, reason));
        if record.flags().is_encrypted() {
            return Err(refused("is encrypted"));
        }
        let compression = match record.compression_method() {
            CompressionMethod::STORE => None,
            CompressionMethod::DEFLATE => Some(Compression::RawDeflate),
            CompressionMethod::BZIP2 => Some(Compression::Bzip2),
            CompressionMethod::XZ => Some(Compression::Xz),
            CompressionMethod::ZSTD => Some(Compression::Zstd),
            other => return Err(refused(&format!("uses the unsupported compression method {other}"))),
        };
        let entry = archive.get_entry(record.wayfinder()).map_err(damaged)?;
        let decoded: Box<dyn Read> = match compression {
            Some(compression) => compression.decode(Box::new(BufReader::with_capacity(64 << 10, entry.reader()))),
            None => Box::new(entry.reader()),
        };
        let mut content = entry.verifying_reader(decoded);
        let unix_mode = read_unix_mode(&record);
        let kind = match unix_mode.map(FileType::from_raw_mode) {
            _ if name.ends_with('/') => EntryKind::Directory,
            Some(FileType::Directory) => EntryKind::Directory,
            Some(FileType::Symlink) => {
                let mut target = Vec::new();
                content.by_ref().take(MAX_NAME_BYTES as u64 + 1).read_to_end(&mut target).map_err(damaged)?;
                EntryKind::Symlink(decode_name(&target)?)
            }
            Some(FileType::BlockDevice | FileType::CharacterDevice | FileType::Socket) => EntryKind::Special,
            // Info-ZIP gives an entry that it read from a pipe the pipe's type.
            _ => EntryKind::dense_file(record.uncompressed_size_hint()),
        };
        let default_mode = if matches!(kind, EntryKind::Directory) { DIRECTORY_MODE } else { FILE_MODE };
        let metadata =
            Metadata { mode: unix_mode.unwrap_or(default_mode), owner: read_owner(&record), capabilities: None };
        let modified_seconds = read_modified_seconds(&record).unwrap_or_default();
        unpacker.add_entry(Header { name, kind, modified_seconds, metadata }, &mut content)?;
    }
    Ok(())
}

fn is_from_unix(record: &ZipFileHeaderRecord<'_>) -> bool {
    matches!(record.version_made_by().creator_system(), CreatorSystem::UNIX | CreatorSystem::MACOS)
}

/// Some Windows tools separate components with a backslash.
fn read_name(record: &ZipFileHeaderRecord<'_>) -> Result<String, Fault> {
    let name = decode_name(record.file_path().as_bytes())?;
    Ok(if is_from_unix(record) { name } else { name.replace('\\', "/") })
}

fn read_unix_mode(record: &ZipFileHeaderRecord<'_>) -> Option<u32> {
    Some(record.external_attributes() >> 16).filter(|mode| *mode != 0 && is_from_unix(record))
}

/// From Info-ZIP's extra field: a version, then each id after its length. Writers use 4 bytes for an id.
fn read_owner(record: &ZipFileHeaderRecord<'_>) -> Option<Box<ArchiveOwner>> {
    let (_, field) = record.extra_fields().find(|(id, _)| *id == ExtraFieldId::INFO_ZIP_UNIX_UID_GID)?;
    let (uid, rest) = field.strip_prefix(&[1, 4])?.split_first_chunk()?;
    let gid = rest.strip_prefix(&[4])?.first_chunk()?;
    let (uid, gid) = (u32::from_le_bytes(*uid), u32::from_le_bytes(*gid));
    Some(ArchiveOwner { uid, gid, user: String::new(), group: String::new() }.into())
}

/// A time without a zone is read as UTC.
fn read_modified_seconds(record: &ZipFileHeaderRecord<'_>) -> Option<u64> {
    let time: ZipDateTimeKind = record.last_modified();
    let (year, month, day) = (time.year(), time.month(), time.day());
    let time = UtcDateTime::from_components(year, month, day, time.hour(), time.minute(), time.second(), 0)?;
    time.to_unix().try_into().ok()
}
