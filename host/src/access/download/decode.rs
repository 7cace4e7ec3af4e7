//! Decompression, as readers.

use std::io::{self, BufRead, Read};

use flate2::bufread::{DeflateDecoder, GzDecoder, ZlibDecoder};

/// The stream names its own window. This admits `xz -9`, and zstd's own default admits `--long`.
const MAX_WINDOW_BYTES: u32 = 160 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    Gzip,
    Bzip2,
    /// As in zip, with no header.
    RawDeflate,
    Zlib,
    Xz,
    Zstd,
}

impl Compression {
    pub const ACCEPTED_ENCODINGS: &str = "gzip, zstd, deflate";

    pub fn of_encoding(name: &str) -> Option<Self> {
        match name {
            "gzip" | "x-gzip" => Some(Self::Gzip),
            "deflate" => Some(Self::Zlib),
            "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// By a file's first bytes, as a URL's name need not tell.
    pub fn of_content(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..0x60, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => Some(Self::Bzip2),
            _ => None,
        }
    }

    pub fn decode<'a>(self, mut input: Box<dyn BufRead + 'a>) -> Box<dyn Read + 'a> {
        match self {
            Self::Gzip => Box::new(Gzip(Some(GzDecoder::new(input)))),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            // Some servers omit the zlib header from `Content-Encoding: deflate`.
            Self::Zlib if input.fill_buf().is_ok_and(|start| start.first().is_some_and(|byte| byte & 0x0f == 8)) => {
                Box::new(ZlibDecoder::new(input))
            }
            Self::Zlib | Self::RawDeflate => Box::new(DeflateDecoder::new(input)),
            Self::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(input, true, MAX_WINDOW_BYTES >> 10)),
            Self::Zstd => Box::new(zstd::stream::zio::Reader::new(
                input,
                zstd::stream::raw::Decoder::new().expect("there is memory"),
            )),
        }
    }
}

/// Every member, and then the zeros with which bsdtar pads its output.
struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let more = skip_zeros(member.get_mut())?;
            self.0 = self.0.take().filter(|_| more).map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}

/// True if something else follows.
fn skip_zeros(input: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = input.fill_buf()?;
        match bytes.iter().take_while(|byte| **byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => input.consume(zeros),
        }
    }
}
