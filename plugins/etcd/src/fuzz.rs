use bootwright_fuzz::fuzz;

use crate::{bolt, wal};

/// What follows the metadata makes no difference, since only a segment's start is read.
#[test]
fn wal() {
    let checksum = b"\x04\0\0\0\0\0\0\x84\x08\x04\x10\0\0\0\0\0";
    let metadata = b"\x0c\0\0\0\0\0\0\x84\x08\x01\x10\x07\x1a\x06\x08\xff\x01\x10\x80\x01\0\0\0\0";
    fuzz("wal", [[&checksum[..], metadata].concat()], |bytes| {
        let Some(identity) = wal::metadata(bytes) else { return false };
        assert!(wal::metadata(&[bytes, b"more"].concat()) == Some(identity));
        true
    });
}

/// Small, so that most changes hit a byte that counts.
const PAGE: usize = 128;

fn page(kind: u32, count: u32, words: &[u32], rest: &[u8]) -> Vec<u8> {
    let words = [0, 0, kind | count << 16, 0].into_iter().chain(words.iter().copied());
    words.flat_map(u32::to_le_bytes).chain(rest.iter().copied()).collect()
}

fn leaf(key: &str, value: &[u8]) -> Vec<u8> {
    page(2, 1, &[0, 16, key.len() as u32, value.len() as u32], &[key.as_bytes(), value].concat())
}

/// One bucket lies inline, and the other on a page of its own.
fn database() -> Vec<u8> {
    let meta = |transaction| page(4, 0, &[0xED0C_DAED, 2, PAGE as u32, 0, 2, 0, 0, 0, 0, 0, 6, 0, transaction], &[]);
    let root = page(1, 2, &[0, 0, 3, 0, 0, 0, 4, 0], &[]);
    let inline = leaf("a", &[&[0; 16], &leaf("b", b"c")[..]].concat());
    let pages = [meta(1), meta(2), root, inline, leaf("d", &5u128.to_le_bytes()), leaf("e", b"f")];
    pages.into_iter().flat_map(|page| page.into_iter().chain([0; PAGE]).take(PAGE)).collect()
}

#[test]
fn bolt() {
    fuzz("bolt", [database()], |bytes| {
        // No fuzzer would guess the checksums.
        let mut file = bytes.to_vec();
        for meta in file.as_chunks_mut::<PAGE>().0.iter_mut().take(2) {
            let checksum = bolt::checksum(&meta[16..72]);
            meta[72..80].copy_from_slice(&checksum.to_le_bytes());
        }
        let read = |offset: u64, length: u64| {
            let rest = file.get(offset as usize..).unwrap_or_default();
            Ok(rest[..rest.len().min(length as usize)].to_vec())
        };
        bolt::read_buckets(&read, ["a", "d"]).is_ok_and(|buckets| buckets.iter().all(|bucket| !bucket.is_empty()))
    });
}
