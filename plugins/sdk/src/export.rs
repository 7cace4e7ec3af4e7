//! Joins a plugin's two functions to the component's exports.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bindings::{self, Description};
use crate::{Context, Error, Grants, Result, step};

/// How a step ended, with its outputs.
pub enum Outcome<Outputs = ()> {
    Done(Outputs),
    Skipped(String),
}

/// Ends the step with these outputs: a struct, or `()`.
pub fn done<O>(outputs: O) -> Result<Outcome<O>> {
    Ok(Outcome::Done(outputs))
}

/// Ends the step as one that does not apply to this machine.
pub fn skip<O>(reason: impl Into<String>) -> Result<Outcome<O>> {
    Ok(Outcome::Skipped(reason.into()))
}

type Run<C, O> = fn(C) -> Result<Outcome<O>>;

pub fn describe<C: JsonSchema, O: JsonSchema>(name: &str, version: &str, _: Run<C, O>) -> Description {
    Description {
        name: name.into(),
        version: version.into(),
        config_schema: schema_of::<C>(),
        outputs_schema: schema_of::<O>(),
    }
}

fn schema_of<T: JsonSchema>() -> String {
    let generator = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator();
    serde_json::to_string(&generator.into_root_schema_for::<T>()).expect("a schema is JSON")
}

pub fn grants<C: DeserializeOwned>(config: &str, grants: fn(&C) -> Result<Grants>) -> Result<Grants> {
    grants(&start(config)?)
}

pub fn run<C: DeserializeOwned, O: Serialize>(config: &str, run: Run<C, O>) -> Result<bindings::Outcome> {
    Ok(match run(start(config)?)? {
        Outcome::Done(outputs) => bindings::Outcome::Done(serde_json::to_string(&outputs).context("the outputs")?),
        Outcome::Skipped(reason) => bindings::Outcome::Skipped(reason),
    })
}

fn start<C: DeserializeOwned>(config: &str) -> Result<C> {
    // A panic is a bare trap on this target, so its message has to leave by the log.
    std::panic::set_hook(Box::new(|panic| step::warn(panic.to_string())));
    serde_json::from_str(config).map_err(|error| {
        // The position is one in JSON that the user never sees.
        let position = format!(" at line {} column {}", error.line(), error.column());
        Error::invalid(error.to_string().trim_end_matches(&position))
    })
}

/// Makes the crate a plugin: `plugin!("name", grants, run)`.
#[macro_export]
macro_rules! plugin {
    ($name:literal, $grants:path, $run:path) => {
        pub struct Exports;

        impl $crate::bindings::Guest for Exports {
            fn describe() -> $crate::bindings::Description {
                $crate::export::describe($name, env!("CARGO_PKG_VERSION"), $run)
            }

            fn grants(config: String) -> $crate::Result<$crate::Grants> {
                $crate::export::grants(&config, $grants)
            }

            fn run(config: String) -> $crate::Result<$crate::bindings::Outcome> {
                $crate::export::run(&config, $run)
            }
        }

        // Native builds exist for unit tests, and their linker rejects the exports' names.
        #[cfg(target_arch = "wasm32")]
        $crate::bindings::export_bindings!(Exports with_types_in $crate::bindings);
    };
}
