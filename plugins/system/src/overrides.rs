//! The configuration files that are applied after the step's own at boot, and so could override its sysctls.

use std::collections::BTreeMap;

use bootwright_sdk::prelude::*;

use crate::names::Sysctl;
use crate::sysctl::{Settings, format_late_file_path, format_late_value};
use crate::{own_file, store};

/// In order of precedence: a file masks those of the same name in later directories.
pub const DIRECTORIES: [&str; 4] = ["/etc/sysctl.d", "/run/sysctl.d", "/usr/local/lib/sysctl.d", "/usr/lib/sysctl.d"];
/// `sysctl --system` applies it after every directory.
pub const SYSCTL_CONF: &str = "/etc/sysctl.conf";
/// Sorts after the files of all steps. If several steps set one key, it has the value of the last that ran.
pub const SHARED_FILE: &str = "/etc/sysctl.d/zzz-bootwright.conf";
/// Distinguishes the lines that a step appended to a file.
const SEPARATOR: &str = "\t=\t";

struct Assignment {
    name: Sysctl,
    value: String,
    line: String,
}

#[derive(Default)]
pub struct Overrides {
    /// The new lines of the shared file. `None` if it has no line of this step, and needs no change.
    shared_lines: Option<Vec<String>>,
    sysctl_conf: AppendedLines,
}

#[derive(Default)]
struct AppendedLines {
    lines: Vec<String>,
    /// They are missing, out of order, or before a line that overrides them.
    must_move: bool,
}

impl Overrides {
    /// Fails if a file that bootwright did not write sorts after the step's, and has another value for a key.
    pub fn find(settings: &Settings) -> Result<Self> {
        if settings.is_empty() {
            return Ok(Self::default());
        }
        Ok(Self { shared_lines: plan_shared_file(settings)?, sysctl_conf: plan_sysctl_conf(settings)? })
    }

    pub fn store(&self) -> Result<()> {
        if let Some(lines) = &self.shared_lines {
            store(SHARED_FILE, lines.iter().flat_map(|line| [line.as_str(), "\n"]).collect())?;
        }
        if self.sysctl_conf.must_move && !step::is_dry_run() {
            fs::ensure_lines(SYSCTL_CONF, &[], &[], Attributes::default())?;
        }
        if !self.sysctl_conf.lines.is_empty() {
            fs::ensure_lines(SYSCTL_CONF, &self.sysctl_conf.lines, &[], Attributes::default())?;
        }
        Ok(())
    }
}

impl Assignment {
    fn parse(line: &str) -> Option<Self> {
        let (name, value) = line.split_once('=')?;
        let name = Sysctl::try_from(name.trim().trim_prefix('-').to_owned()).ok()?;
        Some(Self { name, value: value.trim().into(), line: line.trim().into() })
    }

    fn has_value(&self, value: &str) -> bool {
        let [own_value, value] = [self.value.as_str(), value].map(|value| format_late_value(&self.name, value));
        own_value.split_whitespace().eq(value.split_whitespace())
    }

    fn conflicts_with(&self, settings: &Settings) -> bool {
        settings.get(&self.name).is_some_and(|value| !self.has_value(value))
    }
}

/// The shared file has a line only while two steps' files disagree on its key.
fn plan_shared_file(settings: &Settings) -> Result<Option<Vec<String>>> {
    let own_paths = [own_file("sysctl.d"), format_late_file_path()];
    let own_file_name = own_paths[0].rsplit('/').next().unwrap_or_default();
    let shared_assignments = read_assignments(SHARED_FILE)?;
    let (mut overridden_names, mut other_assignments) = (Vec::<Sysctl>::new(), Vec::new());
    for (file_name, path) in list_files()? {
        let is_generated = file_name.starts_with("zz-bootwright-") || file_name.starts_with("zzz-bootwright-");
        let is_later = *file_name > *own_file_name;
        if !(is_generated || is_later) || path == SHARED_FILE || own_paths.contains(&path) {
            continue;
        }
        for assignment in read_assignments(&path)? {
            if !assignment.conflicts_with(settings) {
                other_assignments.push(assignment);
            } else if !is_generated {
                return Err(Error::failed(format!(
                    "{path} would override sysctl {} at boot, with {:?}. Remove that line, or rename the file so that \
                     it sorts before {own_file_name}",
                    assignment.name, assignment.value
                )));
            } else if is_later || shared_assignments.iter().any(|shared| shared.name == assignment.name) {
                overridden_names.push(assignment.name);
            }
        }
    }
    let mut lines = Vec::new();
    for shared in shared_assignments.iter().filter(|shared| !settings.contains_key(&shared.name)) {
        let mut assignments = other_assignments.iter().filter(|other| other.name == shared.name);
        let is_declared = assignments.clone().any(|other| other.has_value(&shared.value));
        if is_declared && assignments.any(|other| !other.has_value(&shared.value)) {
            lines.push(shared.line.clone());
        }
    }
    let is_unaffected = overridden_names.is_empty() && lines.len() == shared_assignments.len();
    let overridden_settings = settings.iter().filter(|(name, _)| overridden_names.contains(name));
    lines.extend(overridden_settings.map(|(name, value)| format_line(name, value)));
    lines.sort();
    Ok((!is_unaffected).then_some(lines))
}

/// The existing lines are kept, and take effect again when the setting leaves the plan.
fn plan_sysctl_conf(settings: &Settings) -> Result<AppendedLines> {
    let assignments = read_assignments(SYSCTL_CONF)?;
    let is_appended =
        |assignment: &Assignment| assignment.line.contains(SEPARATOR) && assignment.name.has_path_syntax();
    let has_resettable = settings.keys().any(Sysctl::is_resettable);
    let is_override = |assignment: &Assignment| {
        !is_appended(assignment)
            && (assignment.conflicts_with(settings) || has_resettable && assignment.name.can_reset_others())
    };
    let Some(last_override_index) = assignments.iter().rposition(is_override) else {
        return Ok(AppendedLines::default());
    };
    let overrides: Vec<&Sysctl> =
        assignments.iter().filter(|other| is_override(other)).map(|other| &other.name).collect();
    let is_reset = overrides.iter().any(|name| name.can_reset_others());
    let mut overridden_settings: Vec<(&Sysctl, &String)> =
        settings.iter().filter(|(name, _)| overrides.contains(name) || is_reset && name.is_resettable()).collect();
    overridden_settings.sort_by_key(|(name, _)| name.is_resettable());
    let lines: Vec<String> = overridden_settings.iter().map(|(name, value)| format_line(name, value)).collect();
    let is_own = |other: &&Assignment| is_appended(other) && settings.contains_key(&other.name);
    let is_last = assignments[last_override_index..].iter().filter(is_own).map(|other| &other.line).eq(&lines);
    Ok(AppendedLines { lines, must_move: !is_last })
}

fn format_line(name: &Sysctl, value: &str) -> String {
    format!("{}{SEPARATOR}{}", name.path().trim_prefix("/proc/sys/"), format_late_value(name, value)).trim_end().into()
}

/// The paths of the configuration files, by file name.
fn list_files() -> Result<BTreeMap<String, String>> {
    let mut paths = BTreeMap::new();
    for directory in DIRECTORIES {
        for entry in ignore_unreadable(fs::list(directory))?.into_iter().filter(|entry| entry.name.ends_with(".conf")) {
            let path = format!("{directory}/{}", entry.name);
            paths.entry(entry.name).or_insert(path);
        }
    }
    Ok(paths)
}

fn read_assignments(path: &str) -> Result<Vec<Assignment>> {
    let content = ignore_unreadable(fs::read(path))?;
    Ok(String::from_utf8_lossy(&content).lines().filter_map(Assignment::parse).collect())
}

/// A path is denied if the step's `allow` block lacks it, or if it is a link out of the directories, as to /dev/null.
fn ignore_unreadable<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Err(error) if matches!(error.kind, ErrorKind::Denied | ErrorKind::NotFound) => Ok(T::default()),
        result => result,
    }
}
