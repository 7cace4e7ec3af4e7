//! A file that is written in any order and read from its start, both at once.
//!
//! The network never waits for the reader, and what arrives early costs no memory.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};

use bytes::Bytes;

use crate::machine::File;

pub struct Spool {
    file: Box<dyn File>,
    extent: Mutex<Extent>,
    grown: Condvar,
    abandoned: AtomicBool,
}

#[derive(Default)]
struct Extent {
    /// Every byte before this one is written.
    ready: u64,
    /// The start and the end of each written stretch beyond a gap.
    ahead: BTreeMap<u64, u64>,
    complete: bool,
}

impl Spool {
    pub fn empty(file: Box<dyn File>) -> Self {
        Self { file, extent: Mutex::default(), grown: Condvar::new(), abandoned: false.into() }
    }

    /// For a file that is whole already.
    pub fn whole(file: Box<dyn File>) -> Self {
        Self {
            extent: Mutex::new(Extent { ready: u64::MAX, complete: true, ..Extent::default() }),
            ..Self::empty(file)
        }
    }

    /// No byte may be written twice: it could change after it was hashed.
    pub fn write(&self, start: u64, chunks: &[Bytes]) -> io::Result<u64> {
        let mut end = start;
        for chunk in chunks {
            self.file.write_all_at(chunk, end)?;
            end += chunk.len() as u64;
        }
        let extent = &mut *self.extent.lock().unwrap();
        extent.ahead.insert(start, end);
        while let Some(end) = extent.ahead.remove(&extent.ready) {
            extent.ready = end;
        }
        self.grown.notify_all();
        Ok(end)
    }

    pub fn complete(&self) {
        self.extent.lock().unwrap().complete = true;
        self.grown.notify_all();
    }

    /// Makes every reader fail.
    pub fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
        self.complete();
    }

    pub fn check_wanted(&self) -> io::Result<()> {
        if self.abandoned.load(Relaxed) { Err(io::Error::other("the transfer was given up")) } else { Ok(()) }
    }

    pub fn reader(&self) -> impl Read + Send {
        Reader { spool: self, at: 0 }
    }
}

struct Reader<'a> {
    spool: &'a Spool,
    at: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Spool { file, extent, grown, .. } = self.spool;
        let caught_up = |extent: &mut Extent| extent.ready == self.at && !extent.complete;
        let ready = grown.wait_while(extent.lock().unwrap(), caught_up).unwrap().ready;
        self.spool.check_wanted()?;
        let length = (ready - self.at).min(buffer.len() as u64) as usize;
        let count = file.read_at(&mut buffer[..length], self.at)?;
        self.at += count as u64;
        Ok(count)
    }
}
