//! A plugin's Rust project: making one, and building it.

mod compile;
mod create;

pub use self::compile::compile;
pub use self::create::{create, write_sdk};
