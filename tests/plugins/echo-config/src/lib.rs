//! An external plugin that outputs its config, under a schema that a test patches in.
#![cfg(target_arch = "wasm32")]

use bootwright_sdk::bindings::{Description, Guest, Outcome, export_bindings};
use bootwright_sdk::{Grants, Result};

/// A test overwrites these bytes in the compiled module with JSON, padded with spaces.
static SCHEMA: [u8; 16 << 10] = [b'@'; 16 << 10];

struct EchoConfig;

impl Guest for EchoConfig {
    fn describe() -> Description {
        Description {
            name: "echo-config".into(),
            version: "1".into(),
            config_schema: String::from_utf8_lossy(std::hint::black_box(&SCHEMA)).into(),
            outputs_schema: "{}".into(),
        }
    }

    fn grants(_config: String) -> Result<Grants> {
        Ok(Grants::default())
    }

    fn run(config: String) -> Result<Outcome> {
        Ok(Outcome::Done(config))
    }
}

export_bindings!(EchoConfig with_types_in bootwright_sdk::bindings);
