//! An outside plugin's bytes.

use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use wasmtime::{Engine, Module};

use super::engine;
use crate::digest::Digest;
use crate::error::{Error, IoContext, Result};
use crate::plan::open_regular;

#[derive(Clone)]
pub struct Wasm {
    pub bytes: Bytes,
    pub digest: Digest,
}

impl Wasm {
    pub const MAX_BYTES: u64 = 128 << 20;

    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let file = open_regular(path)?;
            let mut bytes = Vec::with_capacity(file.metadata()?.len().min(Self::MAX_BYTES) as usize);
            file.take(Self::MAX_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
        };
        match read().cannot(format_args!("read {}", path.display()))? {
            bytes if bytes.len() as u64 > Self::MAX_BYTES => Err(Self::too_large(path.display())),
            bytes => Ok(Self::new(bytes)),
        }
    }

    pub fn too_large(subject: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{subject} is larger than 128 MiB, the limit"))
    }

    fn new(bytes: Vec<u8>) -> Self {
        Self { digest: Digest::of(&bytes), bytes: bytes.into() }
    }

    /// Wraps a core module, as cargo builds one.
    pub fn to_component(&self) -> Result<Self> {
        match *self.bytes {
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
                // The encoder panics on a module that is cut short.
                let valid =
                    Engine::new(&super::build_config()).and_then(|engine| Module::validate(&engine, &self.bytes));
                valid.map_err(|cause| Error::invalid(format!("{cause:#}")))?;
                engine::componentize(&self.bytes).map(Self::new).map_err(Error::invalid)
            }
            [0, b'a', b's', b'm', ..] => Ok(self.clone()),
            _ => Err(Error::invalid("it is not WebAssembly")),
        }
    }
}
