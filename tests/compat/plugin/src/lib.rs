//! A plugin for WIT 0.1.0. It imports every function of that release, so it loads only if the host still has them all.
//!
//! It requests its whole `allow` block, writes the `files` of its config, ensures its `services`, and outputs how
//! often it has run.
#![cfg(target_arch = "wasm32")]

use bootwright::step::{fs, http, kernel, mount, process, step, types};
use serde_json::{Value as Json, json};

wit_bindgen::generate!({ path: "../wit", world: "plugin" });

struct Plugin;

macro_rules! retain_imports {
    ($($interface:ident: $($function:ident),+;)+) => {
        std::hint::black_box([$($($interface::$function as *const ()),+),+])
    };
}

fn create_error(message: impl ToString) -> Error {
    Error { kind: types::ErrorKind::Invalid, message: message.to_string() }
}

impl Guest for Plugin {
    fn describe() -> Description {
        retain_imports! {
            fs: read, read_range, list, stat, write, make_directory, link, rename, remove, set_attributes;
            http: send, send_all, connect, download;
            kernel: set, load_module, disable_swap;
            mount: probe, format, mount, mount_briefly, unmount, bind, persist, list;
            process: run, ensure_service, ensure_unit, check_service;
            step: current, is_dry_run, log, progress, changed, mark_secret, mark_secret_whole, pause, take_turn;
            step: recall, remember;
        };
        let properties = json!({
            "files": {"type": "object", "additionalProperties": {"type": "string"}},
            "services": {"type": "array", "items": {"type": "string"}},
        });
        Description {
            name: "compat".into(),
            version: "0.1.0".into(),
            config_schema: json!({"type": "object", "properties": properties}).to_string(),
            outputs_schema: json!({"type": "object", "properties": {"run-count": {"type": "integer"}}}).to_string(),
        }
    }

    fn grants(_: String) -> Result<GrantSet, Error> {
        step::current().allow.ok_or_else(|| create_error("the step has no `allow` block"))
    }

    fn run(config: String) -> Result<Outcome, Error> {
        let config: Json = serde_json::from_str(&config).map_err(create_error)?;
        for (path, text) in config["files"].as_object().into_iter().flatten() {
            let content = fs::Content::Bytes(text.as_str().unwrap_or_default().into());
            let attributes = fs::Attributes { mode: None, owner: None };
            fs::write(&[fs::NewFile { path: path.clone(), content, attributes }])?;
        }
        for name in config["services"].as_array().into_iter().flatten().filter_map(Json::as_str) {
            let env = vec![("SERVICE".into(), name.into())];
            process::ensure_service(&process::Service {
                name: name.into(),
                command: process::Command { argv: vec!["sleep".into(), "infinity".into()], env, cwd: None, user: None },
                open_files: None,
                log: None,
                restart_on: Vec::new(),
                data: Vec::new(),
            })?;
        }
        let run_count = step::recall("runs")?.unwrap_or_default().len() + 1;
        step::remember("runs", Some(&vec![b'x'; run_count]))?;
        Ok(Outcome::Done(json!({"run-count": run_count}).to_string()))
    }
}

export!(Plugin);
