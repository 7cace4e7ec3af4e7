//! Builds the plugins in a target directory of their own, and precompiles them for embedding.

#[path = "src/runtime/engine.rs"]
mod engine;
#[path = "build/link.rs"]
mod link;

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

const WASM_TARGET: &str = "wasm32-unknown-unknown";
/// What `bootwright plugin new` copies into a project.
const SDK: [&str; 5] = ["LICENSE", "plugins/cloud", "plugins/sdk", "plugins/ssh-keys", "wit"];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    if let Err(error) = build() {
        // Cargo shows this line alone, and fails the build.
        println!("cargo::error={error}");
    }
    ExitCode::SUCCESS
}

fn build() -> Result<()> {
    let workspace = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let target = env::var("TARGET")?;
    // OUT_DIR is DIR/[TARGET/]PROFILE/build/PACKAGE/HASH/out. Every profile shares the precompiled code, and every
    // target the build of the plugins.
    let profiles = out.ancestors().nth(5).unwrap_or(&out);
    let target_dir = profiles.parent().filter(|_| profiles.ends_with(&target)).unwrap_or(profiles).join("plugins");
    println!("cargo::rustc-env=BOOTWRIGHT_TARGET={target}");
    println!("cargo::rustc-env=BOOTWRIGHT_PLUGIN_TARGET_DIR={}", target_dir.display());
    println!("cargo::rustc-env=BOOTWRIGHT_RELEASE={}", target_dir.with_file_name("release/bootwright").display());
    for input in ["plugins", "wit", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed=../{input}");
    }
    fs::write(out.join("sdk.rs"), format!("&[\n{}]", source_table(&workspace, &SDK)?))?;
    if cfg!(clippy) {
        // Nothing is linked or run.
        return Ok(fs::write(out.join("built_ins.rs"), "&[]")?);
    }
    link::configure(&out)?;
    require_wasm_target()?;
    let names = plugin_names(&workspace.join("plugins"))?;
    compile_plugins(&workspace, &target_dir, &names)?;
    let engine = engine::engine(engine::settings(), &target)
        .map_err(|cause| format!("{cause}: a cross build needs `--features cross`"))?;
    let module =
        |name: &str| fs::read(target_dir.join(format!("{WASM_TARGET}/plugin/step_{}.wasm", name.replace('-', "_"))));
    let precompile = |module: &[u8]| -> Result<_> { Ok(engine.precompile_component(&engine::componentize(module)?)?) };
    // The code of an empty module holds the compiler's version and settings.
    let compiler = engine.precompile_module(b"\0asm\x01\0\0\0")?;
    let cache = profiles.join("plugins/precompiled");
    let code = |name: &str| {
        let module = module(name)?;
        cached(&cache.join(name), (&compiler, &module), || precompile(&module))
    };
    let mut table = String::new();
    for name in names {
        let (mut bytes, base, embedded) = (code(&name)?, base_of(&name), out.join(format!("{name}.bin")));
        if let Some(base) = base.map(code).transpose()? {
            let pack = || Ok(zstd::bulk::Compressor::with_dictionary(19, &base)?.compress(&bytes)?);
            bytes = cached(&cache.join(format!("{name}.zst")), (&base, &bytes), pack)?;
        }
        fs::write(&embedded, bytes)?;
        table += &format!("({name:?}, {base:?}, include_bytes!({embedded:?})),\n");
    }
    Ok(fs::write(out.join("built_ins.rs"), format!("&[\n{table}]"))?)
}

fn is_cross() -> Result<bool> {
    Ok(env::var("TARGET")? != env::var("HOST")?)
}

/// A row of Rust for each file at or below these paths.
fn source_table(workspace: &Path, paths: &[impl AsRef<Path>]) -> Result<String> {
    let mut table = String::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let whole = workspace.join(path);
        if whole.is_dir() {
            let entries = fs::read_dir(whole)?.map(|entry| Ok(path.join(entry?.file_name())));
            let mut below = entries.collect::<Result<Vec<_>>>()?;
            // An editor's backup is no part of it.
            let is_source =
                |path: &Path| ["rs", "toml", "wit"].iter().any(|kind| path.extension() == Some(kind.as_ref()));
            below.retain(|path| is_source(path) || workspace.join(path).is_dir());
            below.sort();
            table += &source_table(workspace, &below)?;
        } else {
            table += &format!("({path:?}, include_str!({whole:?})),\n");
        }
    }
    Ok(table)
}

/// The built-in that this one is compressed against, as they share most code. All share the SDK. Those
/// with none are stored as they are, which loads fastest and leaves less for a download, but takes more disk.
fn base_of(name: &str) -> Option<&'static str> {
    match name {
        "cloud-aws" | "etcd" | "files" => None,
        "cloud-azure" | "cloud-gce" | "cloud-nocloud" => Some("cloud-aws"),
        "nodeup" => Some("download"),
        _ => Some("etcd"),
    }
}

fn require_wasm_target() -> Result<()> {
    let output =
        Command::new(env::var("RUSTC")?).args(["--print", "target-libdir", "--target", WASM_TARGET]).output()?;
    if Path::new(String::from_utf8(output.stdout)?.trim()).is_dir() {
        return Ok(());
    }
    Err(format!("Rust's {WASM_TARGET} target is missing: run `./dev setup`, or `rustup target add {WASM_TARGET}`")
        .into())
}

/// The crates under `plugins/` that make a component. The others are libraries for them.
fn plugin_names(directory: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if fs::read_to_string(entry.path().join("Cargo.toml")).is_ok_and(|manifest| manifest.contains("\"cdylib\"")) {
            names.push(entry.file_name().to_string_lossy().into());
        }
    }
    names.sort();
    Ok(names)
}

fn compile_plugins(workspace: &Path, target_dir: &Path, names: &[String]) -> Result<()> {
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.current_dir(workspace).args(["build", "--quiet", "--locked", "--profile", "plugin", "--target", WASM_TARGET]);
    cargo.arg("--target-dir").arg(target_dir).args(names.iter().map(|name| format!("--package=step-{name}")));
    // These are meant for the host's target, or for clippy.
    for variable in ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_BUILD_DIR"] {
        cargo.env_remove(variable);
    }
    let output = cargo.output()?;
    if !output.status.success() {
        String::from_utf8_lossy(&output.stderr).lines().for_each(|line| println!("cargo::warning={line}"));
        return Err("the plugins do not build".into());
    }
    Ok(())
}

/// Keeps the last result in `file`: the compiler is slow in a build script.
fn cached(file: &Path, inputs: impl Hash, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    let key = hasher.finish().to_le_bytes();
    if let Some(kept) = fs::read(file).unwrap_or_default().strip_suffix(&key) {
        return Ok(kept.into());
    }
    let made = make()?;
    fs::create_dir_all(file.parent().unwrap_or(file))?;
    // The key comes last, so that a cut file does not match.
    fs::write(file, [&made[..], &key].concat())?;
    Ok(made)
}
