//! Write a bootwright step: a config struct, a grants function and a run function.
//!
//! ```ignore
//! use bootwright_sdk::prelude::*;
//!
//! /// Writes a greeting.
//! #[derive(Deserialize, JsonSchema)]
//! #[serde(deny_unknown_fields)]
//! struct Config {
//!     /// Where to write it.
//!     path: Path,
//! }
//!
//! fn grants(config: &Config) -> Result<Grants> {
//!     Ok(Grants::default().write(&config.path))
//! }
//!
//! fn run(config: Config) -> Result<Outcome> {
//!     fs::write(&config.path, "hello\n", Attributes::default())?;
//!     done(())
//! }
//!
//! plugin!("hello", grants, run);
//! ```

mod backoff;
mod config;
mod error;
mod error_body;
#[doc(hidden)]
pub mod export;
pub mod fs;
mod grants;
pub mod http;
pub mod process;
mod ready;
pub mod step;
pub mod wait;

#[doc(hidden)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "rust-plugin",
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_bindings",
    });
}

pub use bindings::bootwright::step::{kernel, mount};
pub use config::{Duration, Mode, Path, Size};
pub use error::{Context, Error, ErrorKind, Result};
pub use export::{Outcome, done, skip};
pub use grants::{FormatGrant, Grants, MountGrant};
pub use ready::Probe;

/// What nearly every plugin uses.
pub mod prelude {
    pub use crate::fs::Attributes;
    pub use crate::process::Command;
    pub use crate::{Context, Duration, Error, ErrorKind, Grants, Mode, Outcome, Path, Result};
    pub use crate::{done, fs, http, mount, plugin, process, skip, step, wait};
    pub use schemars::JsonSchema;
    pub use serde::{Deserialize, Serialize};
}
