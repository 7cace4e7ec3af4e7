//! Runs a plan of sandboxed steps on a Linux machine. `docs/architecture.md` is the map.

mod access;
mod backoff;
mod boot;
mod cases;
pub mod cli;
mod digest;
mod error;
mod events;
mod grants;
mod inventory;
mod jail;
mod kops;
mod machine;
mod paths;
mod plan;
mod project;
#[cfg(test)]
mod property;
mod remote;
mod resources;
mod runner;
mod runtime;
mod secrets;
mod state;
mod wit;
