//! The machine's local accounts.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;

use bootwright_sdk::prelude::*;

pub const PASSWD: &str = "/etc/passwd";
pub const GROUP: &str = "/etc/group";
pub const SHADOW: &str = "/etc/shadow";
pub const USERADD_DEFAULTS: &str = "/etc/default/useradd";
pub const DEFAULT_HOME_BASE: &str = "/home";

/// A name that no account tool can take for an option, a number or a list.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(description = "")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        if starts_well && name.len() <= 32 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
            return Ok(Self(name));
        }
        Err(format!("{name:?} is no user or group name: use up to 32 letters, digits, _ - and ., from a letter"))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub home: Path,
    pub shell: String,
}

#[derive(Default)]
pub struct Group {
    /// `None` for a group that was created after the files were read.
    pub gid: Option<u32>,
    pub members: HashSet<String>,
}

/// The account files, indexed by name. As in libc, the first entry for a name applies.
pub struct Accounts {
    users: HashMap<String, Account>,
    pub groups: HashMap<String, Group>,
    /// The directory in which `useradd` creates home directories.
    pub home_base: Path,
}

impl Accounts {
    pub fn read() -> Result<Self> {
        Ok(Self::parse(&read_lossy(PASSWD)?, &read_lossy(GROUP)?))
    }

    /// For `grants`: no accounts while the files may not be read.
    pub fn peek() -> Result<Self> {
        match Self::read() {
            Err(error) if error.kind == ErrorKind::Denied => Ok(Self::parse("", "")),
            result => result,
        }
    }

    fn parse(passwd: &str, group: &str) -> Self {
        let mut accounts = Self { users: HashMap::new(), groups: HashMap::new(), home_base: read_home_base() };
        for line in passwd.lines().rev() {
            if let [name, _, uid, gid, _, home, shell, ..] = split_fields(line)[..]
                && let (Ok(uid), Ok(gid)) = (uid.parse(), gid.parse())
            {
                let home = Path::new("/").join(home);
                accounts.users.insert(name.into(), Account { uid, gid, home, shell: shell.into() });
            }
        }
        for line in group.lines().rev() {
            if let [name, _, gid, members, ..] = split_fields(line)[..] {
                let members = members.split(',').filter(|member| !member.is_empty()).map(Into::into).collect();
                accounts.groups.insert(name.into(), Group { gid: gid.parse().ok(), members });
            }
        }
        accounts
    }

    pub fn get_user(&self, name: &str) -> Option<&Account> {
        self.users.get(name)
    }

    pub fn is_member(&self, user: &str, group: &str) -> bool {
        self.groups.get(group).is_some_and(|group| group.members.contains(user))
    }
}

/// A password field that starts with `!`. Without PAM, sshd rejects such an account even with a key.
#[derive(Clone, Copy, PartialEq)]
pub enum PasswordLock {
    /// `!` or `!!`, which `useradd` writes when it is given no password.
    NeverSet,
    /// `!` before another value, as `usermod --lock` writes.
    Explicit,
}

/// By user name. Empty if the shadow file is missing or unreadable.
pub fn read_password_locks() -> HashMap<String, PasswordLock> {
    let mut locks = HashMap::new();
    for line in read_lossy(SHADOW).unwrap_or_default().lines() {
        match split_fields(line)[..] {
            [name, "!" | "!!", ..] => locks.insert(name.into(), PasswordLock::NeverSet),
            [name, password, ..] if password.starts_with('!') => locks.insert(name.into(), PasswordLock::Explicit),
            _ => continue,
        };
    }
    locks
}

/// A comment may be in any encoding.
pub fn read_lossy(path: &str) -> Result<String> {
    fs::read(path).map(String::from_utf8_lossy_owned)
}

fn read_home_base() -> Path {
    let defaults = read_lossy(USERADD_DEFAULTS).unwrap_or_default();
    let configured = defaults.lines().rev().find_map(|line| line.strip_prefix("HOME="));
    Path::new(configured.filter(|path| path.starts_with('/')).unwrap_or(DEFAULT_HOME_BASE))
}

fn split_fields(line: &str) -> Vec<&str> {
    line.split(':').collect()
}
