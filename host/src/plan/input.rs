//! Reads the files that a user names, whatever they turn out to be.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, fcntl_setfl, open};

const MAX_FILE_BYTES: u64 = 16 << 20;
/// How long a named pipe may be without a writer. One that has a writer is read to its end.
const WRITER_PATIENCE: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

/// For content that is no text of a plan. Reading a pipe or a device might never end.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if path.metadata()?.is_file() { File::open(path) } else { Err(io::Error::other("it is not a regular file")) }
}

pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    // A blocking open would wait for a pipe's writer for ever.
    let file = File::from(open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    let is_pipe = file.metadata()?.file_type().is_fifo();
    if is_pipe {
        poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&WRITER_PATIENCE))?;
    }
    fcntl_setfl(&file, OFlags::empty())?;
    let mut bytes = Vec::new();
    match file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        0 if is_pipe => Err(io::Error::other("it is a pipe, and nothing was written to it")),
        0..=MAX_FILE_BYTES => Ok(bytes),
        _ => Err(io::Error::other("it is larger than 16 MiB, the limit")),
    }
}

pub fn read_text(path: &Path) -> io::Result<String> {
    let bytes = read_bytes(path)?;
    let text = str::from_utf8(&bytes).map_err(|cause| {
        let line = bytes[..cause.valid_up_to()].split(|byte| *byte == b'\n').count();
        io::Error::other(format!("line {line} is not UTF-8: save the file as that, and not as UTF-16 or Latin-1"))
    })?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
