//! Links the binary statically, and small.
//!
//! `-C target-feature=+crt-static` would do the first, but a package cannot set it for itself, and
//! `cargo install --git` reads no `.cargo/config.toml`. So the linker is told directly. What it can do is
//! found out by linking a small program.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use super::Result;

/// Scripts that stand in for the shared libraries which the standard library asks for.
const STAND_INS: [(&str, &str); 3] = [
    ("libc.so", "GROUP(-l:libc.a -l:libgcc.a -l:libgcc_eh.a)"),
    ("libgcc_s.so", "GROUP(-l:libgcc.a -l:libgcc_eh.a)"),
    ("libm.so", "GROUP(-l:libm.a)"),
];

/// The standard library refers to these weakly, which takes nothing from an archive. Without the first, it
/// would start programs by the slower `fork`.
const WEAK: [&str; 2] = ["posix_spawn_file_actions_addchdir_np", "__cxa_thread_atexit_impl"];

/// A release aborts on a panic, so only a backtrace would read these tables, and it has no symbols to show.
const NO_UNWINDING: &str = "SECTIONS { /DISCARD/ : { *(.eh_frame) } } INSERT AFTER .text;";

const PROBE: &str = r#"
unsafe extern "C" {
    // Before glibc 2.34, a static program had to load the machine's libraries to resolve a name.
    fn _nss_dns_gethostbyname4_r();
}
fn main() {
    std::hint::black_box((_nss_dns_gethostbyname4_r as *const (), std::backtrace::Backtrace::force_capture()));
}
"#;

pub fn configure(out: &Path) -> Result<()> {
    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    if env::var("CARGO_CFG_TARGET_ENV")? != "gnu" || features.contains("crt-static") {
        return Ok(());
    }
    let directory = out.join("link");
    fs::create_dir_all(&directory)?;
    let sources = [("no-unwinding.ld", NO_UNWINDING), ("probe.rs", PROBE), ("shims.rs", include_str!("shims.rs"))];
    for (name, text) in STAND_INS.into_iter().chain(sources) {
        fs::write(directory.join(name), text)?;
    }
    if !rustc(&directory)?.args(["shims.rs", "--crate-type=lib", "--emit=obj", "-O"]).status()?.success() {
        return Err("build/shims.rs does not compile".into());
    }
    let at = directory.display();
    let mut arguments = vec!["-static-pie".into(), format!("-L{at}")];
    arguments.extend(["-Wl,--wrap=dlsym".into(), format!("{at}/shims.o"), "-lc".into()]);
    arguments.extend(WEAK.map(|symbol| format!("-Wl,--undefined={symbol}")));
    if !works(&directory, &arguments)? {
        println!("cargo::warning=bootwright will not be static: that needs the libc.a of glibc 2.34 or later");
        return Ok(());
    }
    if env::var("PROFILE")? == "release" && env::var("DEBUG")? == "false" {
        let script = format!("-T{at}/no-unwinding.ld");
        let mut savings = vec![vec!["-Wl,--icf=all"]];
        // Only a run shows whether these two work.
        if !super::is_cross()? {
            savings.push(vec!["-Wl,-z,pack-relative-relocs"]);
            savings.push(vec![&script, "-Wl,--no-eh-frame-hdr,--wrap=_Unwind_Backtrace"]);
        }
        for saving in savings {
            let more: Vec<String> = arguments.iter().cloned().chain(saving.into_iter().map(Into::into)).collect();
            if works(&directory, &more)? {
                arguments = more;
            }
        }
    }
    arguments.iter().for_each(|argument| println!("cargo::rustc-link-arg-bins={argument}"));
    Ok(())
}

/// Whether the probe links with these arguments and, if it is for this machine, runs.
fn works(directory: &Path, arguments: &[String]) -> Result<bool> {
    let mut rustc = rustc(directory)?;
    rustc.args(["probe.rs", "-Cstrip=symbols"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(arguments.iter().map(|argument| format!("-Clink-arg={argument}")));
    let runs = || Command::new(directory.join("probe")).output().is_ok_and(|output| output.status.success());
    Ok(rustc.output()?.status.success() && (super::is_cross()? || runs()))
}

fn rustc(directory: &Path) -> Result<Command> {
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.current_dir(directory).args(["--edition=2024", "--target", &env::var("TARGET")?]);
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    Ok(rustc)
}
