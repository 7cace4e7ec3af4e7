//! Bindings for `wit/`. Its records are also the host's own words for a request.

wasmtime::component::bindgen!({
    path: "../wit",
    world: "plugin",
    imports: { default: async },
    exports: { default: async },
});

pub use bootwright::step::{fs, http, kernel, mount, process, step, types};
