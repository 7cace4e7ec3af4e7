//! The imports of `wit/`, one module each. They only pass requests on to `access`.

mod fs;
mod http;
mod kernel;
mod mount;
mod process;
mod step;

impl crate::wit::types::Host for super::Host {}
