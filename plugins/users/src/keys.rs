//! Reconciles `authorized_keys` with the declared keys, by key material.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hasher};

use bootwright_sdk::prelude::*;
use bootwright_ssh_keys::AuthorizedKey;

use crate::accounts::Account;
use crate::config::User;

/// The store key of the hashes of the lines that the previous run declared.
const DECLARED_LINES: &str = "declared-lines";

/// Validates the user's keys, and returns them in order, without comment lines.
pub fn parse_keys(user: &User) -> Result<Vec<AuthorizedKey<'_>>> {
    let mut keys = Vec::new();
    for (index, line) in user.ssh_keys.iter().enumerate() {
        let line = line.trim();
        if line.starts_with('#') && !line.contains(['\n', '\r']) {
            continue;
        }
        let describe_error =
            |cause| Error::invalid(format!("user {}: invalid ssh-keys[{index}]: {cause}", &*user.name));
        keys.push(AuthorizedKey::parse(line).map_err(describe_error)?);
    }
    Ok(keys)
}

/// The lines that the step declares, in this run and in the previous one. They distinguish an edited comment in the
/// plan, which is applied, from another owner's line for the same key, which is kept.
pub struct Declarations {
    stored: Vec<u8>,
    previous: HashSet<[u8; 8]>,
    current: Vec<u8>,
}

impl Declarations {
    pub fn load() -> Result<Self> {
        let stored = step::recall(DECLARED_LINES)?.unwrap_or_default();
        let previous = stored.as_chunks().0.iter().copied().collect();
        Ok(Self { stored, previous, current: Vec::new() })
    }

    pub fn save(&self) -> Result<()> {
        if self.current == self.stored {
            return Ok(());
        }
        step::remember(DECLARED_LINES, (!self.current.is_empty()).then_some(&self.current[..]))
    }
}

/// A collision, or another algorithm in a later build, only affects which comment a line has.
fn hash_line(name: &str, line: &[u8]) -> [u8; 8] {
    let mut hasher = DefaultHasher::new();
    hasher.write(name.as_bytes());
    hasher.write(line);
    hasher.finish().to_le_bytes()
}

/// A line of `authorized_keys`. The comment of an existing line may be in any encoding.
struct Line {
    options: String,
    bytes: Vec<u8>,
}

/// The lines for one key, in order: sshd uses the first whose options match the connection.
#[derive(Default)]
struct KeyLines {
    declared: Vec<Line>,
    existing: Vec<Line>,
}

impl KeyLines {
    fn declare(&mut self, key: &AuthorizedKey<'_>) {
        let options = match key.format_expiry_option() {
            Some(expiry) if key.options.is_empty() => expiry,
            Some(expiry) => format!("{expiry},{}", key.options),
            None => key.options.into(),
        };
        if self.declared.iter().any(|line| line.options == options) {
            return;
        }
        // An earlier line without options would match every connection, so that this restriction never applied.
        if !key.options.is_empty() && !key.has_option("cert-authority") {
            self.declared.retain(|line| !line.options.is_empty());
        }
        let bytes = [options.as_str(), key.key_type, key.data, key.comment].join(" ").trim().into();
        self.declared.push(Line { options, bytes });
    }

    /// Whether the existing lines grant exactly the declared access.
    fn has_same_options(&self) -> bool {
        self.declared.iter().map(|line| &line.options).eq(self.existing.iter().map(|line| &line.options))
    }
}

pub fn ensure_keys(
    user: &User,
    account: Option<&Account>,
    directory: &Path,
    declarations: &mut Declarations,
) -> Result<()> {
    let name: &str = &user.name;
    let mut entries: Vec<KeyLines> = Vec::new();
    let mut indexes = HashMap::<&str, usize>::new();
    for key in parse_keys(user)? {
        if key.is_placeholder() {
            step::warn(format!("user {name}: `{} {}` is a placeholder, which sshd ignores", key.key_type, key.data));
        }
        let index = *indexes.entry(key.data).or_insert(entries.len());
        if index == entries.len() {
            entries.push(KeyLines::default());
        }
        entries[index].declare(&key);
    }

    let path = directory.join("authorized_keys");
    let content = fs::optional(fs::read(&path))?.unwrap_or_default();
    for bytes in content.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
        let text = String::from_utf8_lossy(bytes);
        if let Some(key) = AuthorizedKey::split(&text)
            && let Some(index) = indexes.get(key.data)
        {
            // sshd ignores an invalid line, so that one never counts as the declared key.
            let is_valid =
                entries[*index].declared.iter().any(|line| line.bytes == bytes) || AuthorizedKey::parse(&text).is_ok();
            let options = if is_valid { key.options } else { &text };
            entries[*index].existing.push(Line { options: options.into(), bytes: bytes.into() });
        }
    }

    let (mut lines, mut replaces) = (Vec::new(), Vec::new());
    for entry in entries {
        declarations.current.extend(entry.declared.iter().flat_map(|line| hash_line(name, &line.bytes)));
        let can_keep = |(existing, declared): (&Line, &Line)| {
            let is_foreign = || !declarations.previous.contains(&hash_line(name, &existing.bytes));
            existing.bytes == declared.bytes || is_foreign() && str::from_utf8(&existing.bytes).is_ok()
        };
        let selected = if entry.has_same_options() && entry.existing.iter().zip(&entry.declared).all(can_keep) {
            entry.existing
        } else {
            replaces.extend(entry.existing.into_iter().map(|line| line.bytes));
            entry.declared
        };
        lines.extend(selected.into_iter().map(|line| String::from_utf8_lossy_owned(line.bytes)));
    }
    // The host scans /etc/passwd for each owner that it is given, so an owner that is already correct is omitted.
    let create_attributes = |path: &str, mode| {
        let current_owner = fs::stat(path).ok().flatten().map(|metadata| (metadata.uid, metadata.gid));
        let has_owner = account.is_some_and(|account| current_owner == Some((account.uid, account.gid)));
        Attributes::mode(mode).owned_by((!has_owner).then_some(name))
    };
    let file_attributes = create_attributes(&path, 0o600);
    fs::make_directory(directory, create_attributes(directory, 0o700))?;
    fs::ensure_lines(&path, &lines, &replaces, file_attributes).map(drop)
}
