//! What a confined daemon sees of the machine.

use bootwright_sdk::fs::FileKind;
use bootwright_sdk::prelude::*;

use crate::Flags;

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sandbox {
    /// More files and directories to read, such as those that a config file names, or a socket's directory.
    #[serde(default)]
    read: Vec<Path>,
    /// More to write. A missing one is made as a directory.
    #[serde(default)]
    write: Vec<Path>,
    /// Run with all of bootwright's rights, as a kernel without Landlock needs.
    #[serde(default)]
    unconfined: bool,
}

impl Sandbox {
    /// For a daemon with these flags.
    pub fn grant(&self, grants: Grants, flags: &Flags) -> Result<Grants> {
        let grants = if self.unconfined { grants.unconfined() } else { grants.network() };
        let read = inputs(flags).into_iter().chain(named(flags, Use::Browsed)).chain(self.read.iter().cloned());
        Ok(self.written(flags)?.iter().fold(read.fold(grants, Grants::read), Grants::write))
    }

    fn written(&self, flags: &Flags) -> Result<Vec<Path>> {
        let mut paths = self.write.clone();
        paths.extend(named(flags, Use::Filled));
        for file in named(flags, Use::Rotated) {
            if &*file.parent() == "/" {
                return Err(Error::invalid(format!("{file} would open all of / to writing: put it in a directory")));
            }
            paths.push(file.parent());
        }
        Ok(paths)
    }

    /// The directories that it writes. As a service's `data`, none is made under a disk that is not mounted.
    pub fn directories(&self, flags: &Flags) -> Result<Vec<String>> {
        let mut directories = Vec::new();
        for path in self.written(flags)? {
            if fs::stat(&path)?.is_none_or(|found| found.kind == FileKind::Directory) {
                directories.push(path.to_string());
            }
        }
        Ok(directories)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// A file that is read at the start.
    Input,
    /// A directory or a socket, which may not exist.
    Browsed,
    /// A directory that is written.
    Filled,
    /// A file that is made anew or renamed, which takes its directory.
    Rotated,
}

/// By the name alone, since a value such as `--etcd-prefix=/registry` looks like a path too.
fn use_of(flag: &str) -> Option<Use> {
    const INPUTS: [&str; 5] = ["file", "config", "-certificate", "-certificate-authority", "-key"];
    match flag {
        "audit-log-path" | "debug-socket-path" | "log-outputs" => Some(Use::Rotated),
        "cert-dir" => Some(Use::Filled),
        "flex-volume-plugin-dir" | "service-account-signing-endpoint" => Some(Use::Browsed),
        "auth-token" => Some(Use::Input),
        _ => (INPUTS.iter().any(|end| flag.ends_with(end)) || flag.contains("-filepath-")).then_some(Use::Input),
    }
}

fn paths_in<'a>(flag: &str, value: &'a str) -> Vec<&'a str> {
    match flag {
        "log-outputs" => value.split(',').collect(),
        // CERTIFICATE,KEY:NAMES
        "tls-sni-cert-key" => value.split(':').take(1).flat_map(|pair| pair.split(',')).collect(),
        // jwt,pub-key=PATH,priv-key=PATH
        "auth-token" => value.split(',').filter_map(|option| Some(option.split_once("-key=")?.1)).collect(),
        _ => vec![value],
    }
}

fn named(flags: &Flags, wanted: Use) -> Vec<Path> {
    let values = flags.iter().filter(|(flag, _)| use_of(flag) == Some(wanted));
    let paths = values.flat_map(|(flag, value)| paths_in(flag, value.unwrap_or_default()));
    // It has these of its own.
    let is_own = |path: &str| ["/dev/std", "/dev/null", "/dev/fd/", "/proc/"].iter().any(|own| path.starts_with(own));
    let mut paths: Vec<_> = paths.filter(|path| path.starts_with('/') && !is_own(path)).map(Path::new).collect();
    paths.sort();
    paths.dedup();
    paths
}

/// The files that the flags tell a daemon to read.
pub fn inputs(flags: &Flags) -> Vec<Path> {
    named(flags, Use::Input)
}
