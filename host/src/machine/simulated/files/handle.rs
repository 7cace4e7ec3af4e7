//! An open file.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;

use super::{Node, next_number};
use crate::machine::{File, FileKind, Owner, Stat};

pub struct Handle {
    pub node: Node,
    pub position: u64,
}

impl File for Handle {
    fn stat(&self) -> io::Result<Stat> {
        Ok(self.node.metadata())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let data = self.node.data();
        if data.kind == FileKind::Directory {
            return Err(Errno::ISDIR.into());
        }
        data.bytes.get(offset as usize..).unwrap_or_default().read(buffer)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut data = self.node.data();
        let end = offset.saturating_add(bytes.len() as u64);
        let growth = end.saturating_sub(data.bytes.len() as u64);
        self.node
            .0
            .device
            .free
            .try_update(Relaxed, Relaxed, |free| free.checked_sub(growth))
            .map_err(|_| Errno::NOSPC)?;
        let length = data.bytes.len() + growth as usize;
        data.bytes.resize(length, 0);
        data.bytes[offset as usize..end as usize].copy_from_slice(bytes);
        (data.charged, data.modified) = (data.charged + growth, next_number());
        Ok(())
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.node.data().mode = mode;
        Ok(())
    }

    fn set_owner(&self, owner: Owner) -> io::Result<()> {
        self.node.data().owner = owner;
        Ok(())
    }

    fn set_modified(&self, time: u64) -> io::Result<()> {
        self.node.data().modified = time;
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Handle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_at(buffer, self.position).inspect(|count| self.position += *count as u64)
    }
}

impl Write for Handle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all_at(bytes, self.position)?;
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Handle {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
            SeekFrom::End(distance) => self.node.metadata().size.checked_add_signed(distance),
        };
        self.position = position.ok_or(Errno::INVAL)?;
        Ok(self.position)
    }
}
