//! The compiler's settings. The build script shares them: precompiled code loads only if they agree.

use wasmtime::{Config, Engine};

/// Naming the target, even our own, compiles for its baseline CPU.
pub fn engine(mut config: Config, target: &str) -> wasmtime::Result<Engine> {
    Engine::new(config.target(target)?)
}

pub fn settings() -> Config {
    let mut config = Config::new();
    config.epoch_interruption(true).generate_address_map(false).native_unwind_info(false);
    // Explicit bounds checks. Eliding them takes over 4 GiB of address space for each linear memory.
    config.memory_reservation(0).memory_guard_size(64 << 10);
    config
}

/// A plugin built for `wasm32-unknown-unknown` is a core module that carries its WIT.
pub fn componentize(module: &[u8]) -> Result<Vec<u8>, String> {
    let encode = || wit_component::ComponentEncoder::default().module(module)?.validate(true).encode();
    encode().map_err(|cause| format!("{cause:#}"))
}
