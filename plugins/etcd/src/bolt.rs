//! Reads small buckets of etcd's bbolt database, a few pages at a time and without its lock.

use std::collections::BTreeMap;

use bootwright_sdk::prelude::*;

const MAGIC: u64 = 0xED0C_DAED;
const HEADER: usize = 16;
const ELEMENT: usize = 16;
const BRANCH_PAGE: u64 = 1;
const LEAF_PAGE: u64 = 2;
/// What is read and copied in all: far above what the buckets of members need. It ends the walk of a damaged file.
const MOST_MEBIBYTES: u64 = 8;

pub type Bucket = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Copy, PartialEq)]
struct Meta {
    page_size: u64,
    root: u64,
    transaction: u64,
}

/// Gives the bytes of the file at an offset, up to a length.
type Read<'a> = &'a dyn Fn(u64, u64) -> Result<Vec<u8>>;

/// The named buckets, as of one transaction. A missing bucket is empty.
pub fn buckets<const N: usize>(path: &str, names: [&str; N]) -> Result<[Bucket; N]> {
    wait::until(path, || read_buckets(&|offset, length| fs::read_range(path, offset, length), names))
}

pub fn read_buckets<const N: usize>(file: Read, names: [&str; N]) -> Result<[Bucket; N]> {
    let meta = latest_meta(file)?;
    let mut walk = Walk { file, page_size: meta.page_size, bytes_left: MOST_MEBIBYTES << 20 };
    let mut read = || {
        let top = walk.page(meta.root)?;
        let root = walk.entries(top)?;
        let mut buckets = names.map(|_| Bucket::new());
        for (bucket, name) in buckets.iter_mut().zip(names) {
            let Some(value) = root.get(name.as_bytes()) else { continue };
            let top = match number(value, 0, 8)? {
                0 => slice(value, HEADER, value.len().saturating_sub(HEADER))?.to_vec(),
                id => walk.page(id)?,
            };
            *bucket = walk.entries(top)?;
        }
        Ok(buckets)
    };
    let result = read();
    // A running etcd reuses the pages of old transactions.
    if latest_meta(file)? == meta { result } else { Err(Error::transient("it changed while it was read")) }
}

pub fn checksum(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}

fn latest_meta(file: Read) -> Result<Meta> {
    let meta_at = |offset| -> Result<Meta> {
        let bytes = file(offset + HEADER as u64, 64)?;
        if number(&bytes, 0, 4)? != MAGIC || number(&bytes, 56, 8)? != checksum(slice(&bytes, 0, 56)?) {
            return Err(damaged());
        }
        Ok(Meta { page_size: number(&bytes, 8, 4)?, root: number(&bytes, 16, 8)?, transaction: number(&bytes, 48, 8)? })
    };
    // There are two, written in turn, and a crash may have torn one.
    let first = meta_at(0);
    let second = meta_at(first.as_ref().map_or(4096, |meta| meta.page_size));
    match (first, second) {
        (Ok(first), Ok(second)) if second.transaction > first.transaction => Ok(second),
        (first, second) => first.or(second),
    }
}

struct Walk<'a> {
    file: Read<'a>,
    page_size: u64,
    bytes_left: u64,
}

impl Walk<'_> {
    /// Each piece counts for a little more than its bytes, so that empty ones end a walk too.
    fn spend(&mut self, bytes: u64) -> Result<()> {
        self.bytes_left = self.bytes_left.checked_sub(bytes.saturating_add(256)).ok_or_else(|| {
            Error::failed(format!("it is damaged: its list of members takes more than {MOST_MEBIBYTES} MiB to read"))
        })?;
        Ok(())
    }

    fn read(&mut self, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.spend(length)?;
        (self.file)(offset, length)
    }

    fn page(&mut self, id: u64) -> Result<Vec<u8>> {
        let offset = id.checked_mul(self.page_size).ok_or_else(damaged)?;
        let first = self.read(offset, self.page_size)?;
        match number(&first, 12, 4)? {
            0 => Ok(first),
            overflow => self.read(offset, (overflow + 1).saturating_mul(self.page_size)),
        }
    }

    fn entries(&mut self, top: Vec<u8>) -> Result<Bucket> {
        let mut found = Bucket::new();
        let mut pending = vec![top];
        while let Some(bytes) = pending.pop() {
            for index in 0..number(&bytes, 10, 2)? as usize {
                let at = HEADER + index * ELEMENT;
                let field = |offset| number(&bytes, at + offset, 4).map(|value| value as usize);
                match number(&bytes, 8, 2)? {
                    BRANCH_PAGE => pending.push(self.page(number(&bytes, at + 8, 8)?)?),
                    LEAF_PAGE => {
                        let start = at.saturating_add(field(4)?);
                        let key = slice(&bytes, start, field(8)?)?;
                        let value = slice(&bytes, start + key.len(), field(12)?)?;
                        self.spend((key.len() + value.len()) as u64)?;
                        found.insert(key.into(), value.into());
                    }
                    _ => return Err(damaged()),
                }
            }
        }
        Ok(found)
    }
}

fn slice(bytes: &[u8], start: usize, length: usize) -> Result<&[u8]> {
    bytes.get(start..).and_then(|rest| rest.get(..length)).ok_or_else(damaged)
}

fn number(bytes: &[u8], start: usize, length: usize) -> Result<u64> {
    Ok(slice(bytes, start, length)?.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

fn damaged() -> Error {
    Error::failed("it is damaged, or no etcd database")
}
