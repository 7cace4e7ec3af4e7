//! The user's flags for one component.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use bootwright_cluster::{FlagMap, Flags, at_most};
use bootwright_sdk::prelude::*;

const NO_PLAIN_PORT: &str =
    "was removed in Kubernetes 1.24, with the plain HTTP port: use --secure-port and --bind-address";

/// Flags of old start-up scripts that no supported release takes.
const REMOVED: [(&str, &str); 9] = [
    ("address", NO_PLAIN_PORT),
    ("port", NO_PLAIN_PORT),
    ("insecure-bind-address", NO_PLAIN_PORT),
    ("insecure-port", NO_PLAIN_PORT),
    ("basic-auth-file", "was removed in Kubernetes 1.19: use client certificates or --token-auth-file"),
    ("target-ram-mb", "was removed in Kubernetes 1.24: set `nodes`"),
    ("log-file", "was removed in Kubernetes 1.26: set `log-dir`"),
    ("log-dir", "was removed in Kubernetes 1.26: set `log-dir`"),
    ("logtostderr", "was removed in Kubernetes 1.26: delete it"),
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Overrides {
    /// Files of flags, which override the defaults, and later files earlier ones. They are split into words
    /// as by a shell, with quotes and `#` comments; nothing is expanded.
    #[serde(default)]
    pub flag_files: Vec<Path>,
    /// Flags by name, which override the defaults and the files. A literal `null` removes a flag. A default that
    /// is mutually exclusive with a given flag is dropped.
    #[serde(default)]
    flags: FlagMap,
    /// Environment variables.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

/// Reads a file, or gives `None` while it cannot be read yet.
pub type Reader = fn(&str) -> Result<Option<String>>;

impl Overrides {
    pub fn flags(&self, key: &str, read: Reader) -> Result<Flags> {
        let mut flags = Flags::default();
        for path in &self.flag_files {
            let text = read(path).context(format_args!("{key}.flag-files"))?.unwrap_or_default();
            flags.overlay(&Flags::parse(&at_most(1, path, text)?).and_then(still_exist).context(path)?);
        }
        flags.overlay(&Flags::from_map(&self.flags).and_then(still_exist).context(format_args!("{key}.flags"))?);
        Ok(flags)
    }
}

fn still_exist(flags: Flags) -> Result<Flags> {
    let causes = flags.iter().filter_map(|(name, value)| match name {
        "master" if !value.unwrap_or_default().starts_with("https://") => {
            Some("--master names the plain HTTP port, which was removed in Kubernetes 1.24: delete it".into())
        }
        _ => REMOVED.iter().find(|(removed, _)| *removed == name).map(|(_, cause)| format!("--{name} {cause}")),
    });
    let causes: Vec<String> = causes.collect();
    if causes.is_empty() { Ok(flags) } else { Err(Error::invalid(causes.join("; "))) }
}

/// Has the program itself parse the flags, so that a wrong one never takes down a running component.
/// That costs a start of the program, so it is done once for each program and set of flags.
pub fn rehearse(name: &str, program: &Path, flags: &Flags) -> Result<()> {
    let file = fs::stat(program)?;
    let file = file.ok_or_else(|| Error::failed(format!("{program} is missing: check `bin-dir`")))?;
    let arguments: Vec<String> = flags.arguments().collect();
    if arguments.is_empty() {
        return Ok(());
    }
    let mut hasher = DefaultHasher::new();
    (program, file.size, file.modified, &arguments).hash(&mut hasher);
    let fingerprint = hasher.finish().to_le_bytes();
    if step::recall(name)?.is_some_and(|known| known == fingerprint) {
        return Ok(());
    }
    let command = Command::new([program.to_string(), "--version".into()].into_iter().chain(arguments));
    let output = command.output(&[], Some(Duration::seconds(60)))?;
    let said = String::from_utf8_lossy(&output.stderr);
    if let Some(cause) = said.lines().find_map(|line| line.strip_prefix("Error: ")) {
        return Err(Error::invalid(format!(
            "{name} refuses its flags: {cause}. `{program} --help` lists those of this release. Nothing was restarted"
        )));
    }
    check_admission(flags, &command.check(output)?.text())?;
    step::remember(name, Some(&fingerprint))
}

/// The program looks its admission plugins up only when it starts. `version` is as `Kubernetes v1.34.3`.
fn check_admission(flags: &Flags, version: &str) -> Result<()> {
    let minor = version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    let mut lists = flags.iter().filter(|(name, _)| name.contains("admission")).filter_map(|(_, list)| list);
    if minor >= Some(31) && lists.any(|list| list.split(',').any(|plugin| plugin == "PersistentVolumeLabel")) {
        return Err(Error::invalid(
            "the admission plugin PersistentVolumeLabel was removed in Kubernetes 1.31: take it off the list. \
             Nothing was restarted",
        ));
    }
    Ok(())
}
