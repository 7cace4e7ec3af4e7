//! Getting a plan onto a machine and into its boot.

pub mod bundle;
#[cfg(test)]
mod fuzz;
pub mod install;
pub mod installer;
pub mod mime;
pub mod packing;
pub mod user_data;
pub mod user_data_cache;

/// A plan here is the one that `boot` runs. Without it, `boot` looks in the user-data.
pub const PLAN_DIRECTORY: &str = "/etc/bootwright";
/// Holds the plan from the user-data, for a boot on which that cannot be fetched.
pub const USER_DATA_DIRECTORY: &str = "/etc/bootwright/user-data";
pub const PLAN_FILE: &str = "plan.yaml";
