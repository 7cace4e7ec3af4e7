//! Reads an archive that is not yet verified.
//!
//! None of its names touches the disk here. Each file is stored under a number, and directories
//! and links exist only in the [`Tree`], so there is nothing for an entry to climb out through.

mod tar;
mod zip;

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::ops::Range;

use super::Fault;
use super::pipe::{BUFFER_BYTES, Outlet, fill};
use super::pipeline::Recipe;
use crate::error::{Error, Result};
use crate::machine::Directory;
use crate::paths;

const MAX_ENTRIES: usize = 500_000;
const MAX_NAME_BYTES: usize = 4096;
/// For all names together, which are held in memory.
const MAX_TOTAL_NAME_BYTES: usize = 64 << 20;
const DIRECTORY_MODE: u32 = 0o755;
pub const SETUID_BITS: u32 = 0o6000;

/// As in tar, a name that exists on this machine takes precedence over the id.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ArchiveOwner {
    pub uid: u32,
    pub gid: u32,
    pub user: String,
    pub group: String,
}

#[derive(Clone, Default)]
pub struct Metadata {
    pub mode: u32,
    pub owner: Option<Box<ArchiveOwner>>,
    /// The value of `security.capability`.
    pub capabilities: Option<Vec<u8>>,
}

#[derive(Clone)]
pub enum Item {
    Directory { metadata: Metadata },
    File { number: usize, crc: u32, size: u64, metadata: Metadata },
    Link { target: String },
}

/// The number of entries whose metadata is not preserved.
#[derive(Default)]
pub struct DroppedCounts {
    pub setuid: usize,
    pub capabilities: usize,
    /// Entries that do not belong to root.
    pub owners: usize,
}

/// Items by absolute path, every parent among them, and so parents first.
#[derive(Default)]
pub struct Tree {
    pub items: BTreeMap<String, Item>,
    /// Device nodes and pipes, by name.
    pub left_out: Vec<String>,
    pub dropped: DroppedCounts,
    name_bytes: usize,
}

pub fn refusal(name: &str, reason: impl std::fmt::Display) -> Error {
    Error::failed(format!("the archive is refused: its entry {:?} {reason}", name))
}

impl Tree {
    /// As in tar, a later entry replaces an earlier one.
    pub fn add(&mut self, path: &str, item: Item) -> Result<()> {
        let is_directory = |item: &Item| matches!(item, Item::Directory { .. });
        let name = path.trim_start_matches('/');
        for above in paths::ancestors(path).skip(1) {
            match self.items.get(above) {
                Some(Item::Directory { .. }) => break,
                Some(_) => return Err(refusal(name, format_args!("lies under {:?}, a link or a file", &above[1..]))),
                None => {
                    let metadata = Metadata { mode: DIRECTORY_MODE, ..Metadata::default() };
                    self.insert(above, Item::Directory { metadata })?;
                }
            }
        }
        if self.items.get(path).is_some_and(|old| is_directory(old) != is_directory(&item)) {
            return Err(refusal(name, "is both a directory and something else"));
        }
        self.insert(path, item)
    }

    fn insert(&mut self, path: &str, item: Item) -> Result<()> {
        self.count_name(path.len() + if let Item::Link { target } = &item { target.len() } else { 0 })?;
        self.items.insert(path.into(), item);
        Ok(())
    }

    fn count_name(&mut self, length: usize) -> Result<()> {
        self.name_bytes += length;
        if self.items.len() + self.left_out.len() >= MAX_ENTRIES || self.name_bytes > MAX_TOTAL_NAME_BYTES {
            return Err(too_many());
        }
        Ok(())
    }
}

fn too_many() -> Error {
    Error::failed(format!("the archive is refused: it has more than {MAX_ENTRIES} entries or 64 MiB of names"))
}

enum EntryKind {
    Directory,
    /// `segments` are the ascending ranges that the content fills. The rest of the file is holes.
    File {
        size: u64,
        segments: Vec<Range<u64>>,
    },
    Symlink(String),
    HardLink(String),
    /// A device node, a pipe or a socket.
    Special,
}

impl EntryKind {
    fn dense_file(size: u64) -> Self {
        Self::File { size, segments: std::iter::once(0..size).collect() }
    }
}

/// An entry of either format.
struct Header {
    name: String,
    kind: EntryKind,
    modified_seconds: u64,
    metadata: Metadata,
}

struct Unpacker<'a> {
    recipe: &'a Recipe,
    strip: usize,
    scratch: &'a dyn Directory,
    /// `tar` or `zip`, for messages.
    format: &'static str,
    tree: Tree,
    buffer: Vec<u8>,
    entry_count: usize,
    written: u64,
}

fn describe_damage(format: &str, cause: impl std::fmt::Display) -> Fault {
    // The library quotes the bytes that it could not parse.
    let cause: String = cause.to_string().chars().take(80).flat_map(char::escape_default).collect();
    Fault::Mirror(Error::failed(format!("it is not a {format} archive, or a damaged one: {cause}")))
}

pub fn unpack(mut input: Outlet, strip: usize, recipe: &Recipe, scratch: &dyn Directory) -> Result<Tree, Fault> {
    let is_zip = input.fill_buf().is_ok_and(|start| matches!(start, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]));
    let mut unpacker = Unpacker {
        recipe,
        strip,
        scratch,
        format: if is_zip { "zip" } else { "tar" },
        tree: Tree::default(),
        buffer: vec![0; BUFFER_BYTES],
        entry_count: 0,
        written: 0,
    };
    if is_zip { zip::read_entries(input, &mut unpacker) } else { tar::read_entries(input, &mut unpacker) }?;
    if unpacker.tree.items.is_empty() {
        let hint =
            if strip > 0 { format!(" below {strip} directories: lower `strip-components`") } else { String::new() };
        return Err(Fault::Mirror(Error::failed(format!("the archive holds nothing{hint}"))));
    }
    Ok(unpacker.tree)
}

fn decode_name(bytes: &[u8]) -> Result<String, Fault> {
    match str::from_utf8(bytes) {
        Ok(text) if text.len() <= MAX_NAME_BYTES && !text.contains('\0') => Ok(text.into()),
        _ => Err(Fault::Mirror(refusal(
            &String::from_utf8_lossy(&bytes[..bytes.len().min(200)]),
            "has a name that is not UTF-8, or too long",
        ))),
    }
}

impl Unpacker<'_> {
    /// The path in the tree. `None` if stripping leaves nothing.
    fn path_of(&self, name: &str) -> Result<Option<String>, &'static str> {
        if name.starts_with('/') {
            return Err("an absolute path");
        } else if paths::components(name).any(|part| part == "..") {
            return Err("a path with `..`");
        }
        // As in GNU tar, a leading `.` counts.
        let parts: Vec<&str> = name.split('/').filter(|part| !part.is_empty()).skip(self.strip).collect();
        Ok(Some(paths::join("/", &parts.join("/"))).filter(|path| path != "/"))
    }

    fn add_entry(&mut self, header: Header, content: &mut dyn Read) -> Result<(), Fault> {
        let Header { name, kind, modified_seconds, metadata } = header;
        let number = self.entry_count;
        self.entry_count += 1;
        if number >= MAX_ENTRIES {
            return Err(Fault::Mirror(too_many()));
        }
        if let EntryKind::File { size, .. } = kind {
            self.written = self.written.saturating_add(size);
            if self.written > self.recipe.max_unpacked {
                return Err(Fault::Mirror(self.recipe.too_large()));
            }
        }
        let refused = |reason: String| Fault::Mirror(refusal(&name, reason));
        let Some(path) = self.path_of(&name).map_err(|what| refused(format!("is {what}")))? else { return Ok(()) };
        let recipe = self.recipe;
        let unwritable = |cause: io::Error| {
            let action = format!("write {}", paths::join(&recipe.to, &path[1..]));
            Fault::Transfer(Error::cannot(action, cause))
        };
        let item = match kind {
            EntryKind::Directory => {
                let mode = metadata.mode & 0o7777 | 0o700;
                Item::Directory { metadata: self.filter_metadata(Metadata { mode, capabilities: None, ..metadata })? }
            }
            EntryKind::Symlink(target) if target.is_empty() => return Err(refused("is a link to nothing".into())),
            EntryKind::Symlink(target) => Item::Link { target },
            EntryKind::HardLink(target) => {
                let original = self.path_of(&target).map_err(|what| refused(format!("is a hard link to {what}")))?;
                match original.and_then(|original| self.tree.items.get(&original)).cloned() {
                    Some(Item::File { number: original, crc, size, metadata }) => {
                        self.scratch.hard_link(&original.to_string(), &number.to_string()).map_err(unwritable)?;
                        self.count_metadata(&metadata)?;
                        Item::File { number, crc, size, metadata }
                    }
                    Some(link @ Item::Link { .. }) => link,
                    _ => return Err(refused(format!("is a hard link to {target:?}, which is no file before it"))),
                }
            }
            EntryKind::Special => {
                self.tree.count_name(name.len()).map_err(Fault::Mirror)?;
                self.tree.left_out.push(name);
                return Ok(());
            }
            EntryKind::File { size, segments } => {
                let file = self.scratch.create(&number.to_string()).map_err(unwritable)?;
                let (mut crc, mut offset) = (flate2::Crc::new(), 0);
                for segment in segments.into_iter().filter(|segment| !segment.is_empty()) {
                    offset = segment.start;
                    while offset < segment.end {
                        let chunk = &mut self.buffer[..(segment.end - offset).min(BUFFER_BYTES as u64) as usize];
                        if fill(content, chunk).map_err(|cause| describe_damage(self.format, cause))? < chunk.len() {
                            return Err(describe_damage(self.format, format_args!("it ends inside {name}")));
                        }
                        crc.update(chunk);
                        file.write_all_at(chunk, offset).map_err(unwritable)?;
                        offset += chunk.len() as u64;
                    }
                }
                // The file ends in a hole.
                if offset < size {
                    file.write_all_at(&[0], size - 1).map_err(unwritable)?;
                }
                file.set_modified(modified_seconds.saturating_mul(1_000_000_000)).map_err(unwritable)?;
                let metadata = self.filter_metadata(Metadata { mode: metadata.mode & 0o6777, ..metadata })?;
                Item::File { number, crc: crc.sum(), size, metadata }
            }
        };
        self.tree.add(&path, item).map_err(Fault::Mirror)
    }

    /// Removes and counts what the recipe does not preserve.
    fn filter_metadata(&mut self, mut metadata: Metadata) -> Result<Metadata, Fault> {
        let (preserve, dropped) = (self.recipe.preserve, &mut self.tree.dropped);
        if !preserve.setuid && metadata.mode & SETUID_BITS != 0 {
            metadata.mode &= !SETUID_BITS;
            dropped.setuid += 1;
        }
        if !preserve.capabilities && metadata.capabilities.take().is_some() {
            dropped.capabilities += 1;
        }
        if !preserve.owners && metadata.owner.take().is_some_and(|owner| (owner.uid, owner.gid) != (0, 0)) {
            dropped.owners += 1;
        }
        self.count_metadata(&metadata).map(|()| metadata)
    }

    fn count_metadata(&mut self, metadata: &Metadata) -> Result<(), Fault> {
        let owner_bytes = metadata.owner.as_ref().map_or(0, |owner| owner.user.len() + owner.group.len());
        self.tree.count_name(owner_bytes + metadata.capabilities.as_ref().map_or(0, Vec::len)).map_err(Fault::Mirror)
    }
}
