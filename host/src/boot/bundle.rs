//! A plan with all the files that it reads, as one text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::PLAN_FILE;
pub use super::user_data::BUNDLE_HEADER as HEADER;
use super::user_data::{plan_in, resembles_plan};
use crate::error::{Error, IoContext, Result, optional};
use crate::machine::real;
use crate::paths;

const VERSION: &str = "1";
/// Beside the plan, this holds all its other files, and nothing else.
const FILES: &str = "files";
/// How the plan that includes those files starts.
const GATHERED: &str = r#"{"version":1,"include":["#;
/// Stands in for that plan while it has yet to be written.
const UNFINISHED: &str = ".unfinished";
const MAX_BYTES: usize = 256 << 20;

/// By path from the plan's directory. `plan.yaml` is where it starts.
#[derive(Serialize, Deserialize)]
pub struct Bundle(BTreeMap<String, Entry>);

/// A file has one of `text` and `base64`, and a directory neither.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
    mode: u32,
}

impl Entry {
    fn is_file(&self) -> bool {
        self.text.is_some() || self.base64.is_some()
    }

    /// `None` for a directory.
    fn bytes(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let decoded = self.base64.as_ref().map(|text| BASE64_STANDARD.decode(text)).transpose();
        let decoded = decoded.map_err(|_| damaged(format_args!("{name:?} is bad base64")))?;
        Ok(decoded.or_else(|| self.text.clone().map(String::into_bytes)))
    }
}

fn damaged(cause: impl Display) -> Error {
    Error::invalid(format!("the bundle is damaged: {cause}"))
}

impl Bundle {
    fn of_plan(text: String) -> Self {
        Self([(PLAN_FILE.into(), Entry { text: Some(text), base64: None, mode: 0o600 })].into())
    }

    /// `text` is the plan's. `others` are files and trees, which keep their places relative to it.
    /// `vet` may refuse any path that is reached.
    pub fn gather(
        plan: &Path,
        text: &str,
        others: &BTreeSet<PathBuf>,
        vars: serde_json::Value,
        vet: &dyn Fn(&Path) -> Result<()>,
    ) -> Result<Self> {
        if others.is_empty() && vars.as_object().is_none_or(|vars| vars.is_empty()) {
            return Ok(Self::of_plan(text.into()));
        }
        let top = plan.ancestors().skip(1).find(|top| others.iter().all(|path| path.starts_with(top))).unwrap_or(plan);
        let name =
            |path: &Path| Path::new(FILES).join(path.strip_prefix(top).unwrap_or(path)).to_string_lossy().into_owned();
        // An including file's vars win, which makes `--var` last.
        let (include, vars) = (serde_json::Value::from(name(plan)), vars.to_string().replace("${{", "$${{"));
        let mut bundle = Self::of_plan(format!(r#"{GATHERED}{include}],"vars":{vars}}}"#));
        let (mut pending, mut size) = (Vec::from_iter(others.iter().cloned().chain([plan.into()])), 0);
        while let Some(path) = pending.pop() {
            vet(&path)?;
            let entry = read_entry(&path, &mut pending, &mut size).cannot(format_args!("read {}", path.display()))?;
            bundle.0.insert(name(&path).trim_end_matches('/').into(), entry);
        }
        Ok(bundle)
    }

    /// The files besides the one where it starts.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let files = self.0.iter().filter(|(_, entry)| entry.is_file());
        files.filter_map(|(name, _)| name.strip_prefix(FILES)?.strip_prefix('/'))
    }

    /// A plan that needs no other file stays as it was written, unless it would pass for another tool's.
    pub fn to_text(&self) -> String {
        match self.0.get(PLAN_FILE) {
            Some(Entry { text: Some(text), .. }) if self.0.len() == 1 && resembles_plan(text.as_bytes()) => {
                text.clone()
            }
            _ => format!("{HEADER}{VERSION}\n{}\n", serde_json::to_string(self).expect("a bundle is JSON")),
        }
    }

    /// From user-data. All of it is checked here, so that a damaged bundle never replaces part of a sound one.
    pub fn from_text(user_data: &str) -> Result<Self> {
        let text = plan_in(user_data)?.ok_or_else(|| Error::invalid("the user-data holds no plan"))?;
        let Some(rest) = text.trim_start().strip_prefix(HEADER) else { return Ok(Self::of_plan(text)) };
        let (version, json) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        if version != VERSION {
            let version: String = version.chars().take(20).collect();
            return Err(Error::invalid(format!("this bootwright reads bundles of version {VERSION}, not {version:?}")));
        }
        let bundle: Self = serde_json::from_str(json).map_err(damaged)?;
        for (name, entry) in &bundle.0 {
            let is_ours = name == PLAN_FILE
                || paths::normal(&format!("/{name}"))
                    .is_ok_and(|path| paths::within(&path, "/files") && path[1..] == *name);
            if !is_ours || entry.bytes(name)?.is_some() && bundle.holds_below(name) {
                return Err(damaged(format_args!("it holds the path {name:?}")));
            }
        }
        match bundle.0.get(PLAN_FILE).is_some_and(Entry::is_file) {
            true => Ok(bundle),
            false => Err(damaged(format_args!("it holds no {PLAN_FILE}"))),
        }
    }

    fn holds_below(&self, directory: &str) -> bool {
        let start = format!("{directory}/");
        self.0.range(start.clone()..).next().is_some_and(|(name, _)| name.starts_with(&start))
    }

    /// For a directory where people keep plans too: refuses if [`Bundle::store`] would remove files of theirs.
    pub fn check_room(directory: &Path) -> Result<()> {
        let files = directory.join(FILES);
        let is_ours = directory.join(UNFINISHED).exists()
            || fs::read(directory.join(PLAN_FILE)).is_ok_and(|plan| plan.starts_with(GATHERED.as_bytes()));
        if !is_ours && fs::read_dir(&files).is_ok_and(|mut entries| entries.next().is_some()) {
            let files = files.display();
            return Err(Error::failed(format!("{files} belongs to no stored plan, and is left alone. Move it away")));
        }
        Ok(())
    }

    /// As [`Bundle::store`], so that [`Bundle::check_room`] lets a later attempt finish one that was cut off.
    pub fn install(&self, directory: &Path) -> Result<()> {
        let marker = directory.join(UNFINISHED);
        real::make_directories(directory).cannot(format_args!("make {}", directory.display()))?;
        real::replace_file(&marker, b"", 0o600).cannot(format_args!("write {}", marker.display()))?;
        self.store(directory)?;
        fs::remove_file(&marker).cannot(format_args!("remove {}", marker.display()))
    }

    /// Makes `directory` hold exactly this plan. The plan itself is written last.
    pub fn store(&self, directory: &Path) -> Result<()> {
        let action = format!("store the plan in {}", directory.display());
        // Any file may hold a secret. Each keeps its mode, which a copy of it takes.
        real::make_directories(directory).cannot(&action)?;
        if self.0.len() > 1 {
            real::make_directories(directory).and_then(|top| top.enter_or_make(FILES, 0o700)).cannot(&action)?;
        }
        self.remove_stale(directory, Path::new(FILES)).cannot(&action)?;
        for (name, entry) in self.0.iter().filter(|(name, _)| *name != FILES) {
            let (path, mode) = (directory.join(name), if name == PLAN_FILE { 0o600 } else { entry.mode & 0o755 });
            match entry.bytes(name)? {
                Some(bytes) => real::replace_file(&path, &bytes, mode).map(drop).cannot(&action)?,
                None => real::make_directories(&path).map(drop).cannot(&action)?,
            }
        }
        Ok(())
    }

    /// Removes what [`Bundle::store`] put there.
    pub fn remove(directory: &Path) -> Result<()> {
        let removed = optional(fs::remove_file(directory.join(PLAN_FILE)))
            .and(optional(fs::remove_dir_all(directory.join(FILES))));
        removed.map(drop).cannot(format_args!("remove the plan in {}", directory.display()))
    }

    /// A manifest that left the bundle must leave the machine too, or it would be applied for ever.
    fn remove_stale(&self, directory: &Path, part: &Path) -> io::Result<()> {
        for entry in optional(fs::read_dir(directory.join(part)))?.into_iter().flatten() {
            let entry = entry?;
            let path = part.join(entry.file_name());
            let name = path.to_string_lossy();
            let is_file = self.0.get(&*name).is_some_and(Entry::is_file);
            match entry.file_type()?.is_dir() {
                true if !is_file && (self.0.contains_key(&*name) || self.holds_below(&name)) => {
                    self.remove_stale(directory, &path)?
                }
                true => fs::remove_dir_all(entry.path())?,
                false if is_file => {}
                false => fs::remove_file(entry.path())?,
            }
        }
        Ok(())
    }
}

/// Adds what a directory holds to `pending`. A link to a directory is entered only where it was named.
fn read_entry(path: &Path, pending: &mut Vec<PathBuf>, size: &mut usize) -> io::Result<Entry> {
    if path.file_name().is_some_and(|name| name.to_str().is_none()) {
        return Err(io::Error::other("its name is not UTF-8: rename it"));
    }
    let found = fs::metadata(path)?;
    let mode = found.mode() & 0o777;
    if found.is_dir() {
        for entry in fs::read_dir(path)? {
            pending.extend(Some(entry?.path()).filter(|inner| !inner.is_symlink() || inner.is_file()));
        }
        return Ok(Entry { mode, ..Entry::default() });
    }
    *size += found.len() as usize;
    if !found.is_file() || *size > MAX_BYTES {
        return Err(io::Error::other("a plan's files must be regular files, of 256 MiB in all"));
    }
    Ok(match String::from_utf8(fs::read(path)?) {
        Ok(text) => Entry { text: Some(text), base64: None, mode },
        Err(binary) => Entry { text: None, base64: Some(BASE64_STANDARD.encode(binary.as_bytes())), mode },
    })
}
