//! What a step asks for, what it is allowed, and the verdict. Nothing here has effects.

pub mod address;
pub mod environment;
#[cfg(test)]
mod fuzz;
pub mod invocation;
#[cfg(test)]
mod properties;
mod requested;
pub mod risks;
mod run;
mod url;
mod yaml;

use std::collections::BTreeSet;
use std::fmt::Display;

pub use self::requested::RequestedGrants;
pub use self::run::{RunPattern, SAFE};
pub use self::url::{UrlGrant, shown_url};
use crate::error::{Error, Result};
use crate::paths;
pub use crate::wit::types::{FormatGrant, GrantSet, MountGrant};

/// The two ways to hold a path. Writing covers reading.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

impl Use {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

#[derive(Clone, Default)]
pub struct Grants {
    pub read: BTreeSet<String>,
    pub write: BTreeSet<String>,
    /// Where an extracted archive may keep its owners, setuid bits and capabilities.
    pub privileged_write: BTreeSet<String>,
    pub run: BTreeSet<RunPattern>,
    pub service: BTreeSet<String>,
    pub http: BTreeSet<UrlGrant>,
    pub mount: Vec<MountGrant>,
    pub format: Vec<FormatGrant>,
    pub network: bool,
    pub unconfined: bool,
}

impl Grants {
    /// Checks what a plugin asked for.
    pub fn parse(mut asked: GrantSet) -> Result<Self> {
        for mount in &mut asked.mount {
            mount.device = paths::normal(&mount.device)?;
            mount.at = paths::normal(&mount.at)?;
            mount.options.iter().try_for_each(|option| check_mount_option(option))?;
        }
        for format in &mut asked.format {
            format.device = paths::normal(&format.device)?;
        }
        Ok(Self {
            read: asked.read.iter().map(|path| paths::normal(path)).collect::<Result<_>>()?,
            write: asked.write.iter().map(|path| paths::normal(path)).collect::<Result<_>>()?,
            privileged_write: BTreeSet::new(),
            run: asked.run.into_iter().map(RunPattern::new).collect::<Result<_>>()?,
            service: asked.service.into_iter().map(service_name).collect::<Result<_>>()?,
            http: asked.http.iter().map(|grant| UrlGrant::parse(grant)).collect::<Result<_>>()?,
            mount: asked.mount,
            format: asked.format,
            network: asked.network,
            unconfined: asked.unconfined,
        })
    }

    pub fn to_wit(&self) -> GrantSet {
        GrantSet {
            read: self.read.iter().cloned().collect(),
            write: self.write.iter().cloned().collect(),
            run: self.run.iter().map(|pattern| pattern.words()).collect(),
            service: self.service.iter().cloned().collect(),
            http: self.http.iter().map(UrlGrant::to_string).collect(),
            mount: self.mount.clone(),
            format: self.format.clone(),
            network: self.network,
            unconfined: self.unconfined,
        }
    }

    /// What a plugin may do while it decides on its grants.
    pub fn reading_only(&self) -> Self {
        Self { read: self.paths(Use::Read).cloned().collect(), ..Self::default() }
    }

    pub fn paths(&self, purpose: Use) -> impl Iterator<Item = &String> {
        self.write.iter().chain(self.read.iter().filter(move |_| purpose == Use::Read))
    }

    /// Whether a grant holds the path as it is written. Links are the concern of `access`.
    pub fn names_path(&self, path: &str, purpose: Use) -> bool {
        paths::ancestors(path).any(|tree| self.write.contains(tree) || purpose == Use::Read && self.read.contains(tree))
    }

    pub fn permits_command(&self, argv: &[String]) -> bool {
        self.run.iter().any(|pattern| pattern.matches(argv))
    }

    /// The part of these grants that the ceiling does not cover.
    pub fn beyond(&self, ceiling: &Self) -> Self {
        fn keep<'a, T: Clone + 'a, C: FromIterator<T>>(
            items: impl IntoIterator<Item = &'a T>,
            covered: impl Fn(&T) -> bool,
        ) -> C {
            items.into_iter().filter(|item| !covered(item)).cloned().collect()
        }
        Self {
            read: keep(&self.read, |path| ceiling.names_path(path, Use::Read)),
            write: keep(&self.write, |path| ceiling.names_path(path, Use::Write)),
            privileged_write: keep(&self.privileged_write, |path| {
                ceiling.privileged_write.iter().any(|tree| paths::within(path, tree))
            }),
            run: keep(&self.run, |asked| ceiling.run.iter().any(|allowed| allowed.covers(asked))),
            service: keep(&self.service, |name| ceiling.service.contains(name)),
            http: keep(&self.http, |asked| ceiling.http.iter().any(|allowed| allowed.covers(asked))),
            mount: keep(&self.mount, |asked| ceiling.mount.iter().any(|allowed| mount_covers(allowed, asked))),
            format: keep(&self.format, |asked| ceiling.format.iter().any(|allowed| format_covers(allowed, asked))),
            network: self.network && !ceiling.network && !ceiling.unconfined,
            unconfined: self.unconfined && !ceiling.unconfined,
        }
    }

    /// The refusal of a request, with the line that would permit it: `self` is what it lacks.
    pub fn denial(&self, request: impl Display) -> Error {
        Error::denied(format!(
            "denied: {request}. To permit it, the plugin must ask for, and the step allow, `{}`",
            self.lines().join("` and `")
        ))
    }
}

pub fn mount_covers(allowed: &MountGrant, asked: &MountGrant) -> bool {
    (&allowed.device, &allowed.at) == (&asked.device, &asked.at)
        && asked.options.iter().all(|option| allowed.options.contains(option))
        && allowed.hide_files >= asked.hide_files
}

/// mkfs takes arguments that read and write other files, so they must match exactly.
pub fn format_covers(allowed: &FormatGrant, asked: &FormatGrant) -> bool {
    allowed.device == asked.device
        && (asked.options.is_empty() || allowed.options == asked.options)
        && allowed.accept_noise >= asked.accept_noise
}

/// A name that is safe as a file's, a unit's and an argument.
pub fn service_name(name: String) -> Result<String> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
    if plain && name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Ok(name);
    }
    Err(Error::invalid(format!("{name:?} is no service name: use up to 64 letters, digits, `-`, `_` and `.`")))
}

fn check_mount_option(option: &str) -> Result<()> {
    if option.is_empty() || !option.chars().all(|c| c.is_ascii_graphic() && !",#\\".contains(c)) {
        return Err(Error::invalid(format!("{option:?} is no mount option: one holds no space, `,`, `#` or `\\`")));
    }
    // An open quote would swallow the options after it, `nosuid` and `nofail` among them.
    if option.matches('"').count() % 2 == 1 {
        return Err(Error::invalid(format!("{option:?} is no mount option: close its quote")));
    }
    Ok(())
}
