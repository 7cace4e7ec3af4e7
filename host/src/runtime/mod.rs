//! wasmtime: loads plugins, links the imports, and holds each call to its limits.

mod engine;
mod imports;
mod instance;
mod ticker;
mod wasm;

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock};

use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Config, Engine, Strategy};

pub use self::instance::{Call, Code, Shape};
use self::instance::{Host, MAX_MEMORY};
use self::ticker::Ticker;
pub use self::wasm::Wasm;
use crate::error::{Error, IoContext, Result};
use crate::state::State;
use crate::{resources, wit};

/// Each built-in's name, the one that it is compressed against, and its precompiled code.
static BUILT_INS: &[(&str, Option<&str>, &[u8])] = include!(concat!(env!("OUT_DIR"), "/built_ins.rs"));

/// A larger plugin is mostly a language's runtime, of which a step runs little. Winch compiles it
/// several times as fast as Cranelift, into slower code.
const LARGE_BYTES: usize = 2 << 20;
/// Under a limit on address space. A linear memory that outgrows its reservation is copied to a larger one.
const SMALL_RESERVATION_BYTES: usize = 8 << 20;
const WIT_PACKAGE: &str = "bootwright:step/";
const WIT_VERSION: &str = "0.1";

pub fn built_in_names() -> impl Iterator<Item = &'static str> {
    BUILT_INS.iter().map(|(name, ..)| *name)
}

/// `None` if there is no such built-in.
fn precompiled(name: &str) -> Option<Cow<'static, [u8]>> {
    let &(_, base, bytes) = BUILT_INS.iter().find(|(other, ..)| *other == name)?;
    let Some(base) = base else { return Some(bytes.into()) };
    let mut code = Vec::with_capacity(zstd::zstd_safe::get_frame_content_size(bytes).ok()?? as usize);
    zstd::zstd_safe::DCtx::create().decompress_using_dict(&mut code, bytes, &precompiled(base)?).ok()?;
    Some(code.into())
}

pub struct Runtime {
    cranelift: Backend,
    /// Made on first use. `None` if it does not know this CPU.
    winch: OnceLock<Option<Backend>>,
    cache: State,
    /// Compiled in this process, by their key in the cache.
    unsaved: Mutex<HashMap<String, Component>>,
}

/// Code runs only in the engine that compiled it.
struct Backend {
    engine: Engine,
    linker: Linker<Host>,
    ticker: Arc<Ticker>,
}

fn failure(cause: wasmtime::Error) -> Error {
    Error::failed(format!("{cause:#}"))
}

/// Adds the settings that depend on this process's limits. They do not affect the compiled code.
fn build_config() -> Config {
    let mut config = engine::settings();
    let reservation = if resources::get_address_space_limit().is_some() { SMALL_RESERVATION_BYTES } else { MAX_MEMORY };
    config.memory_reservation_for_growth(reservation as u64);
    // The compiler's pool has a thread for each CPU.
    config.parallel_compilation(resources::get_worker_count() == resources::get_cpu_count());
    config
}

fn crc32(code: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(code);
    crc.sum()
}

impl Runtime {
    pub fn new(state: &State) -> Result<Self> {
        let cranelift = Backend::new(engine::engine(build_config(), env!("BOOTWRIGHT_TARGET")))?;
        Ok(Self { cranelift, winch: OnceLock::new(), cache: state.part("cache"), unsaved: Mutex::default() })
    }

    /// `None` if there is none of this name.
    pub fn built_in(&self, name: &str) -> Option<Result<Code>> {
        let code = precompiled(name)?;
        // SAFETY: these bytes are part of this binary, and its build made them.
        let component = unsafe { Component::deserialize(&self.cranelift.engine, &*code) };
        Some(component.map_err(failure).and_then(|component| self.cranelift.link(&component)))
    }

    /// `name` is for messages.
    pub fn outside(&self, wasm: &Wasm, name: &str) -> Result<Code> {
        let key = wasm.digest.hex();
        let winch =
            || self.winch.get_or_init(|| Backend::new(Engine::new(build_config().strategy(Strategy::Winch))).ok());
        let winch = (wasm.bytes.len() > LARGE_BYTES).then(winch).and_then(Option::as_ref);
        let unsaved = self.unsaved.lock().unwrap().get(&key).cloned();
        let is_cached = unsaved.is_none() && self.cache.is_private() && self.is_intact(&key);
        let cached = winch.into_iter().chain([&self.cranelift]).find_map(|backend| match &unsaved {
            Some(component) => Engine::same(component.engine(), &backend.engine).then(|| (backend, component.clone())),
            None if !is_cached => None,
            // SAFETY: only this user can write to the cache, no grant reaches it, and its files are replaced,
            // never changed. One made by another version or for another CPU fails to load, and is made anew.
            None => {
                Some((backend, unsafe { Component::deserialize_file(&backend.engine, self.cache.path(&key)) }.ok()?))
            }
        });
        let (backend, component) = match cached {
            Some(cached) => cached,
            None => {
                let compiled =
                    self.compile(wasm, winch).map_err(|error| error.about(format_args!("{name} is no plugin")))?;
                self.unsaved.lock().unwrap().insert(key, compiled.1.clone());
                compiled
            }
        };
        backend.link(&component).map_err(|error| error.about(name))
    }

    /// Damaged machine code would run outside any sandbox.
    fn is_intact(&self, key: &str) -> bool {
        let Ok(Some(stored)) = self.cache.load::<u32>(&format!("{key}.crc32")) else { return false };
        // SAFETY: the cache's files are replaced, never changed.
        let mapped = File::open(self.cache.path(key)).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
        mapped.is_ok_and(|code| crc32(&code) == stored)
    }

    /// Only a run that holds the state directory may call this.
    pub fn save_cache(&self) -> Result<()> {
        let unsaved = std::mem::take(&mut *self.unsaved.lock().unwrap());
        unsaved.iter().try_for_each(|(key, component)| {
            let code = component.serialize().map_err(failure)?;
            self.cache.write(key, &code)?;
            self.cache.save(&format!("{key}.crc32"), &crc32(&code))
        })
    }

    fn compile<'a>(&'a self, wasm: &Wasm, preferred: Option<&'a Backend>) -> Result<(&'a Backend, Component)> {
        let bytes = wasm.to_component()?.bytes;
        let with = |backend: &'a Backend| Component::new(&backend.engine, &bytes).map(|component| (backend, component));
        // Winch lacks some of WebAssembly's newer instructions.
        preferred.and_then(|backend| with(backend).ok()).map_or_else(|| with(&self.cranelift).map_err(failure), Ok)
    }
}

impl Backend {
    fn new(engine: wasmtime::Result<Engine>) -> Result<Self> {
        let engine = engine.map_err(failure)?;
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker).map_err(failure)?;
        wit::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |host| host).map_err(failure)?;
        let ticker = Ticker::start(&engine).cannot("start a thread")?;
        Ok(Self { engine, linker, ticker })
    }

    fn link(&self, component: &Component) -> Result<Code> {
        let shape = component.component_type();
        let versions = shape
            .imports(&self.engine)
            .filter_map(|(name, _)| Some(name.strip_prefix(WIT_PACKAGE)?.split_once('@')?.1));
        for version in versions {
            if version.rsplit_once('.').is_none_or(|(series, _)| series != WIT_VERSION) {
                return Err(Error::invalid(format!(
                    "it was built for bootwright:step {version}, and this bootwright has {WIT_VERSION}: get a build for that"
                )));
            }
        }
        let linked = self.linker.instantiate_pre(component).and_then(wit::PluginPre::new);
        let linked =
            linked.map_err(|cause| Error::invalid(format!("it does not fit bootwright's interface: {cause:#}")))?;
        Ok(Code { linked, ticker: self.ticker.clone() })
    }
}
