//! From a spool to verified files in a scratch directory. Hashing, decompressing and writing each
//! have a thread, so the whole takes as long as the slowest.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::thread;

use super::Fault;
use super::archive::{self, Tree};
use super::checksum::Checksum;
use super::decode::Compression;
use super::options::Preserve;
use super::pipe::{BUFFER_BYTES, Inlet, Outlet, fill, pipe};
use super::spool::Spool;
use crate::error::{Error, IoContext, Result};
use crate::machine::{Directory, File};
use crate::wit::http::Unpack;

/// In a scratch directory: the bytes as they were sent, and the one file made from them.
pub const SPOOL: &str = "spool";
const OUTPUT: &str = "output";

/// What to make of the bytes, whichever mirror sends them.
pub struct Recipe {
    pub to: String,
    pub checksum: Option<Checksum>,
    pub hash_decompressed: bool,
    pub unpack: Unpack,
    pub max_unpacked: u64,
    pub preserve: Preserve,
}

/// What a scratch directory holds.
pub enum Content {
    File(&'static str),
    Tree(Tree),
}

pub struct Pipeline<'a> {
    pub recipe: &'a Recipe,
    pub spool: &'a Spool,
    /// The spool is [`SPOOL`] in `scratch`, and so may become the file itself.
    pub own_spool: bool,
    pub scratch: &'a dyn Directory,
}

impl Recipe {
    pub fn unpacks(&self) -> bool {
        !matches!(self.unpack, Unpack::None)
    }

    /// Whether hashing the file at `to` tells if it is correct.
    pub fn hashes_result(&self) -> bool {
        matches!((self.unpack, self.hash_decompressed), (Unpack::None, _) | (Unpack::Decompress, true))
    }

    /// Copies `input` to the new file `name` in `scratch`.
    pub fn store(&self, input: &mut Outlet, scratch: &dyn Directory, name: &str) -> Result<Box<dyn File>, Fault> {
        let mut write = || -> io::Result<_> {
            let mut file = scratch.create(name)?;
            while let bytes @ [_, ..] = input.fill_buf()? {
                let length = bytes.len();
                file.write_all(bytes)?;
                input.consume(length);
            }
            Ok(file)
        };
        write().cannot(format_args!("write {}", self.to)).map_err(Fault::Transfer)
    }

    pub fn too_large(&self) -> Error {
        let limit = indicatif::HumanBytes(self.max_unpacked);
        Error::failed(format!("it unpacks to more than {limit}, the limit: raise `max-unpacked` if that is right"))
    }
}

impl Pipeline<'_> {
    /// `encoding` is what the server says that it compressed the file with.
    pub fn run(&self, encoding: Option<Compression>) -> Result<Content, Fault> {
        let decoded = self.pass(encoding);
        // Some servers call a .gz file an encoding of itself. Only a hash or a decoder can tell.
        let checked = self.recipe.checksum.is_some() || self.recipe.unpacks();
        if !(matches!(decoded, Err(Fault::Mirror(_))) && encoding.is_some() && checked) {
            return decoded;
        }
        self.clear().cannot(format_args!("write {}", self.recipe.to)).map_err(Fault::Transfer)?;
        self.pass(None).or(decoded)
    }

    fn clear(&self) -> io::Result<()> {
        let made = self.scratch.list()?.into_iter().filter(|(name, _)| name != SPOOL);
        made.into_iter().try_for_each(|(name, _)| self.scratch.remove_file(&name))
    }

    fn pass(&self, encoding: Option<Compression>) -> Result<Content, Fault> {
        let recipe = self.recipe;
        let (early, late) = match recipe.hash_decompressed {
            true => (None, recipe.checksum.as_ref()),
            false => (recipe.checksum.as_ref(), None),
        };
        let mut sent: Box<dyn Read> = match encoding {
            Some(encoding) => encoding.decode(Box::new(BufReader::with_capacity(BUFFER_BYTES, self.spool.reader()))),
            None => Box::new(self.spool.reader()),
        };
        if self.own_spool && encoding.is_none() && !recipe.unpacks() {
            self.pump(&mut sent, false, recipe.checksum.as_ref(), None).map_err(Fault::Mirror)?;
            return Ok(Content::File(SPOOL));
        }
        let ((to_decoder, packed), (to_writer, unpacked)) = (pipe(), pipe());
        let (read, decoded, written) = thread::scope(|scope| {
            let decoder = scope.spawn(move || self.decompress(packed, late, to_writer));
            let writer = scope.spawn(move || self.write(unpacked));
            let read = self.pump(&mut sent, encoding.is_some(), early, Some(to_decoder));
            (read, joined(decoder.join()), joined(writer.join()))
        });
        // A stage that fails starves the next, so the first error is the cause. Once the hash has
        // been met, every mirror would give the same bytes, and so the same error.
        read.map_err(Fault::Mirror)?;
        decoded.map_err(if early.is_some() && encoding.is_none() { Fault::Transfer } else { Fault::Mirror })?;
        written.map_err(|fault| match fault {
            Fault::Mirror(error) if recipe.checksum.is_some() => Fault::Transfer(error),
            fault => fault,
        })
    }

    /// Passes the input on. With a checksum it reads to the end even if the next stage has given
    /// up, since wrong bytes are the better explanation.
    fn pump(
        &self,
        input: &mut dyn Read,
        expands: bool,
        checksum: Option<&Checksum>,
        mut next: Option<Inlet>,
    ) -> Result<()> {
        let mut hasher = checksum.map(Checksum::hasher);
        let (mut buffer, mut total) = (Vec::new(), 0);
        while next.is_some() || hasher.is_some() {
            buffer.resize(BUFFER_BYTES, 0);
            let length = self.spool.check_wanted().and_then(|()| fill(input, &mut buffer));
            let length = length.cannot(if expands { "decompress it" } else { "read it" })?;
            total += length as u64;
            if length == 0 {
                break;
            } else if expands && total > self.recipe.max_unpacked {
                return Err(self.recipe.too_large());
            }
            hasher.iter_mut().for_each(|hasher| hasher.update(&buffer[..length]));
            if let Some(inlet) = &next {
                match inlet.exchange(std::mem::take(&mut buffer), length) {
                    Some(spare) => buffer = spare,
                    None => next = None,
                }
            }
        }
        checksum.zip(hasher).map_or(Ok(()), |(checksum, hasher)| checksum.verify(hasher))
    }

    fn decompress(&self, mut input: Outlet, checksum: Option<&Checksum>, next: Inlet) -> Result<()> {
        let compression = match self.recipe.unpacks() {
            true => input.fill_buf().map(Compression::of_content).cannot("unpack it")?,
            false => None,
        };
        match (compression, self.recipe.unpack) {
            (Some(compression), _) => self.pump(&mut compression.decode(Box::new(input)), true, checksum, Some(next)),
            (None, Unpack::Decompress) => {
                Err(Error::failed("cannot decompress it: it is not gzip, xz or zstd, nor bzip2"))
            }
            (None, _) => self.pump(&mut input, false, checksum, Some(next)),
        }
    }

    fn write(&self, mut input: Outlet) -> Result<Content, Fault> {
        if let Unpack::Extract(strip) = self.recipe.unpack {
            return archive::unpack(input, strip as usize, self.recipe, self.scratch).map(Content::Tree);
        }
        self.recipe.store(&mut input, self.scratch, OUTPUT)?;
        Ok(Content::File(OUTPUT))
    }
}

pub fn joined<T>(result: thread::Result<T>) -> T {
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
