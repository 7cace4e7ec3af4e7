//! What a block device is and what it holds, from blkid's answer, sysfs and its own bytes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};

use rustix::fs::{major, minor};
use rustix::thread::UnshareFlags;

use super::processes;
use crate::machine::disks::uuid_text;
use crate::machine::{Filesystem, Remains, Signature};

const MIB: u64 = 1 << 20;
const SAMPLE_BYTES: u64 = 64 << 10;
const SECTOR: usize = 512;

/// Where each kind of disk tells its serial number, or what it is made of.
const SERIALS: [&str; 7] =
    ["wwid", "serial", "device/wwid", "device/serial", "dm/uuid", "md/uuid", "loop/backing_file"];

fn sysfs(id: u64) -> String {
    format!("/sys/dev/block/{}:{}", major(id), minor(id))
}

pub fn identity(id: u64) -> Option<String> {
    let read = |name: &str| fs::read_to_string(format!("{}/{name}", sysfs(id))).ok().filter(|t| !t.trim().is_empty());
    let start = read("start");
    let of_whole = |name: &str| read(&format!("{}{name}", if start.is_some() { "../" } else { "" }));
    // The kernel numbers each attachment, which holds for one boot.
    let serial =
        SERIALS.into_iter().find_map(of_whole).or_else(|| Some(processes::boot_id() + &of_whole("diskseq")?))?;
    Some(serial + &read("size")? + &start.unwrap_or_default())
}

/// Whether another device is built on `node`, as a multipath device is on each path. Both then show one filesystem.
pub fn is_component(node: &str) -> bool {
    let holders = fs::metadata(node).and_then(|metadata| fs::read_dir(format!("{}/holders", sysfs(metadata.rdev()))));
    holders.is_ok_and(|mut holders| holders.next().is_some())
}

/// From `blkid --output export`. `None` if it tells only where a partition lies.
pub fn signature(export: &str) -> Option<Signature> {
    let fields: HashMap<&str, &str> = export.lines().filter_map(|line| line.split_once('=')).collect();
    let is_place = |key: &&str| *key == "DEVNAME" || key.starts_with("PART_ENTRY_");
    Some(match (fields.get("TYPE"), fields.get("PTTYPE")) {
        (Some(kind), _) if fields.get("USAGE") == Some(&"filesystem") => Signature::Filesystem(Filesystem {
            kind: (*kind).into(),
            uuid: fields.get("UUID").copied().unwrap_or_default().into(),
        }),
        (Some(kind), _) => Signature::Other(format!("it holds {kind}")),
        (None, Some(table)) => Signature::Other(format!("it holds a {table} partition table")),
        (None, None) if fields.contains_key("PART_ENTRY_NUMBER") && fields.keys().all(is_place) => return None,
        (None, None) => Signature::Other("blkid sees something on it".into()),
    })
}

/// Whether it is mounted, or held by a device or a program.
fn is_busy(device: &str) -> io::Result<bool> {
    let try_to_hold = || {
        // Else a program that another step is starting would inherit our hold, and keep mkfs out.
        // SAFETY: this thread uses no descriptor but its own. Where it is refused, only that risk remains.
        let _ = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FILES) };
        match File::options().read(true).custom_flags(libc::O_EXCL).open(device) {
            Err(cause) if cause.kind() == io::ErrorKind::ResourceBusy => Ok(true),
            file => file.map(|_| false),
        }
    };
    std::thread::scope(|scope| scope.spawn(try_to_hold).join().expect("it does not panic"))
}

pub fn examine_unsigned(device: &str, id: u64, size: u64) -> io::Result<Signature> {
    if is_busy(device)? {
        return Ok(Signature::Busy);
    }
    let file = File::open(device)?;
    if fs::read_dir(sysfs(id)).into_iter().flatten().flatten().any(|entry| entry.path().join("partition").exists()) {
        return Ok(Signature::Other("the kernel knows partitions on it".into()));
    }
    for sample in landmarks(size).chain(spread(size)) {
        if !is_zeros(&read(&file, size, sample)?) {
            return Ok(Signature::Noise);
        }
    }
    Ok(Signature::Zeros)
}

/// mke2fs writes its first superblock last. mkfs.xfs writes its own early, with a mark that it clears last.
pub fn remains(device: &str) -> io::Result<Remains> {
    const XFS_IN_PROGRESS: usize = 126;
    let mut file = File::open(device)?;
    let size = file.seek(SeekFrom::End(0))?;
    let start = read(&file, size, (0, 2048))?;
    if let Some(uuid) = xfs_uuid(&start).filter(|_| start.get(XFS_IN_PROGRESS) == Some(&1)) {
        return Ok(Remains::InProgress { uuid, busy: is_busy(device)? });
    }
    let mut written = 0;
    for sample in spread(size) {
        written += usize::from(!is_zeros(&read(&file, size, sample)?));
    }
    if !is_zeros(&start) || written > spread(size).count() / 2 {
        return Ok(Remains::Other);
    }
    let mut spare_uuids = Vec::new();
    for sample in landmarks(size).chain(spread(size)) {
        let bytes = read(&file, size, sample)?;
        spare_uuids.extend(bytes.chunks(SECTOR).filter_map(|sector| xfs_uuid(sector).or_else(|| ext_uuid(sector))));
    }
    Ok(Remains::Sparse { spare_uuids })
}

fn xfs_uuid(superblock: &[u8]) -> Option<String> {
    superblock.get(32..48).filter(|_| superblock.starts_with(b"XFSB")).map(uuid_text)
}

fn ext_uuid(superblock: &[u8]) -> Option<String> {
    superblock.get(104..120).filter(|_| superblock[56..58] == [0x53, 0xef]).map(uuid_text)
}

fn read(file: &File, size: u64, (offset, length): (u64, u64)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length.min(size.saturating_sub(offset)) as usize];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes)
}

fn is_zeros(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|chunk| ZEROS.starts_with(chunk))
}

/// Both ends, and the places of ext's spare superblocks, which outlive a wiped start.
fn landmarks(size: u64) -> impl Iterator<Item = (u64, u64)> {
    let ext = [8 * MIB, 128 * MIB].into_iter().flat_map(|group| [1, 3, 5, 7, 9, 25, 27, 49].map(|index| index * group));
    [(0, 4 * MIB), (size.saturating_sub(4 * MIB), 4 * MIB)].into_iter().chain(ext.map(|offset| (offset, SAMPLE_BYTES)))
}

/// Points at even distances, which take in XFS's spare superblocks.
fn spread(size: u64) -> impl Iterator<Item = (u64, u64)> {
    (1..64).map(move |part| ((size / 64 * part).saturating_sub(SAMPLE_BYTES / 2) & !4095, SAMPLE_BYTES))
}
