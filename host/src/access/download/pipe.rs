//! Carries bytes from one thread to the next, in a few buffers that go round.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::{Receiver, Sender, channel};

/// Small enough to stay in a core's cache between being filled and being hashed.
pub const BUFFER_BYTES: usize = 256 << 10;
const BUFFERS: usize = 8;

pub struct Inlet {
    full: Sender<(Vec<u8>, usize)>,
    spare: Receiver<Vec<u8>>,
}

/// Ends when the inlet is dropped, for whatever reason: the sender knows whether that is an error.
pub struct Outlet {
    full: Receiver<(Vec<u8>, usize)>,
    spare: Sender<Vec<u8>>,
    buffer: Vec<u8>,
    at: usize,
    end: usize,
}

pub fn pipe() -> (Inlet, Outlet) {
    let (full, spare) = (channel(), channel());
    for _ in 0..BUFFERS {
        spare.0.send(Vec::new()).expect("the receiver is right here");
    }
    let outlet = Outlet { full: full.1, spare: spare.0, buffer: Vec::new(), at: 0, end: 0 };
    (Inlet { full: full.0, spare: spare.1 }, outlet)
}

impl Inlet {
    /// Sends the first `length` bytes, and gives another buffer for this one. `None` if nobody reads.
    pub fn exchange(&self, buffer: Vec<u8>, length: usize) -> Option<Vec<u8>> {
        self.full.send((buffer, length)).ok()?;
        self.spare.recv().ok()
    }
}

impl BufRead for Outlet {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.at == self.end
            && let Ok((next, length)) = self.full.recv()
        {
            // The sender may have finished.
            let _ = self.spare.send(std::mem::replace(&mut self.buffer, next));
            (self.at, self.end) = (0, length);
        }
        Ok(&self.buffer[self.at..self.end])
    }

    fn consume(&mut self, count: usize) {
        self.at += count;
    }
}

impl Read for Outlet {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

/// Reads until the buffer is full or the input ends.
pub fn fill(input: &mut dyn Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut length = 0;
    while length < buffer.len() {
        match input.read(&mut buffer[length..])? {
            0 => break,
            count => length += count,
        }
    }
    Ok(length)
}
