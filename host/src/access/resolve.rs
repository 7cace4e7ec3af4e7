//! From a path to a directory handle, and the verdict on where that is.

#[cfg(test)]
mod properties;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Access;
use crate::error::{Error, IoContext, Result, optional};
use crate::grants::{Grants, Use};
use crate::machine::{Directory, File, FileKind, Machine, Stat};
use crate::paths;

const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Follow {
    All,
    /// A link in the last place is itself the subject.
    Parents,
}

/// Where a path leads: `directory`, then `missing` directories, then `name`.
pub struct Place {
    pub directory: Arc<dyn Directory>,
    pub(super) missing: Vec<String>,
    pub name: String,
    /// The whole path, with no link in it.
    pub path: String,
    /// Why the walk could not go on. It is told only after the verdict, as it says what exists.
    obstacle: Option<io::Error>,
    links_followed: usize,
}

impl Place {
    pub fn stat(&self) -> io::Result<Option<Stat>> {
        if self.missing.is_empty() { optional(self.directory.stat(&self.name)) } else { Ok(None) }
    }

    /// Another name in the same directory.
    pub(super) fn beside(&self, name: &str) -> Self {
        Self { name: name.into(), path: paths::join(paths::split(&self.path).0, name), ..self.again() }
    }

    fn existing_parent(&self) -> io::Result<&dyn Directory> {
        if self.missing.is_empty() { Ok(&*self.directory) } else { Err(rustix::io::Errno::NOENT.into()) }
    }

    pub fn open(&self) -> io::Result<Box<dyn File>> {
        self.existing_parent()?.open(&self.name)
    }

    pub fn enter(&self) -> io::Result<Arc<dyn Directory>> {
        self.existing_parent()?.enter(&self.name)
    }

    /// Afterwards `directory` is the parent.
    pub fn make_parents(&mut self) -> io::Result<()> {
        for name in std::mem::take(&mut self.missing) {
            self.directory = self.directory.enter_or_make(&name, 0o755)?;
        }
        Ok(())
    }

    /// A second handle, whose parents can be made without changing this one.
    pub(super) fn again(&self) -> Self {
        let (directory, missing) = (self.directory.clone(), self.missing.clone());
        Self { directory, missing, name: self.name.clone(), path: self.path.clone(), obstacle: None, ..*self }
    }

    fn reached(mut self) -> io::Result<Self> {
        self.obstacle.take().map_or(Ok(self), Err)
    }
}

/// Finds a path for the host's own use, with no verdict.
pub fn locate(machine: &Machine, path: &str, follow: Follow) -> io::Result<Place> {
    walk(machine, path, follow, &mut |_, _, _| true).reached()
}

/// The real path of each symlink that resolving `path` follows, and then that of the result, which need not exist.
pub(super) fn trace_path(machine: &Machine, path: &str) -> Vec<String> {
    let mut real_paths = Vec::new();
    let resolved = walk(machine, path, Follow::All, &mut |_, _, link| {
        real_paths.push(link.to_owned());
        true
    });
    real_paths.push(resolved.path);
    real_paths
}

/// A process's directory gives away its environment and its memory.
pub(super) fn is_in_process_directory(path: &str) -> bool {
    matches!(paths::components(path).take(2).collect::<Vec<_>>()[..], ["proc", id] if is_process_id(id))
}

fn is_process_id(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_digit())
}

/// Is asked about each link: its directory, its name and its real path.
type Trust<'a> = dyn FnMut(&dyn Directory, &str, &str) -> bool + 'a;

fn walk(machine: &Machine, path: &str, follow: Follow, trust: &mut Trust<'_>) -> Place {
    let mut entered: Vec<(String, Arc<dyn Directory>)> = Vec::new();
    let mut ahead: Vec<String> = paths::components(path).rev().map(Into::into).collect();
    let (mut links_followed, mut wants_directory) = (0, false);
    let real_path = |entered: &[(String, _)], rest: &[String]| {
        let names: Vec<&str> =
            entered.iter().map(|(name, _)| name).chain(rest.iter().rev()).map(|name| &**name).collect();
        paths::join("/", &names.join("/"))
    };
    let stopped = loop {
        let Some(name) = ahead.last().cloned() else {
            // A link led to `/`, or ended in `..`: step back so that the directory has a name.
            ahead.push(entered.pop().map_or_else(|| ".".into(), |(name, _)| name));
            break None;
        };
        if name == ".." {
            entered.pop();
            ahead.pop();
            continue;
        }
        let here = entered.last().map_or(&machine.root, |(_, directory)| directory);
        let mut not_entered = None;
        if ahead.len() > 1 {
            match here.enter(&name) {
                Ok(directory) => {
                    entered.push((name, directory));
                    ahead.pop();
                    continue;
                }
                Err(error) => not_entered = Some(error),
            }
        } else if follow == Follow::Parents {
            break None;
        }
        if !here.stat(&name).is_ok_and(|stat| stat.kind == FileKind::Link) {
            let is_file = || here.stat(&name).is_ok_and(|stat| stat.kind != FileKind::Directory);
            break not_entered.or_else(|| (wants_directory && is_file()).then(|| rustix::io::Errno::NOTDIR.into()));
        }
        links_followed += 1;
        if links_followed > MAX_LINKS {
            break Some(rustix::io::Errno::LOOP.into());
        }
        if !trust(&**here, &name, &real_path(&entered, std::slice::from_ref(&name))) {
            break Some(io::Error::other("the link is not trusted"));
        }
        match here.read_link(&name) {
            Err(error) => break Some(error),
            Ok(target) => {
                if target.starts_with('/') {
                    entered.clear();
                }
                ahead.pop();
                wants_directory |= ahead.is_empty() && (target.ends_with('/') || target.ends_with("/."));
                ahead.extend(paths::components(&target).rev().map(String::from));
            }
        }
    };
    // Missing directories can be made, unless a link wants to climb out of one.
    let makeable =
        |error: &io::Error| error.kind() == io::ErrorKind::NotFound && !ahead.iter().any(|name| name == "..");
    let obstacle = stopped.filter(|error| !makeable(error));
    let path = real_path(&entered, &ahead);
    ahead.reverse();
    let name = ahead.pop().unwrap_or_default();
    let directory = entered.pop().map_or_else(|| machine.root.clone(), |(_, directory)| directory);
    Place { directory, missing: ahead, name, path, obstacle, links_followed }
}

impl Access {
    /// Finds a path that the step named, and judges where it led.
    pub(super) fn reach(&self, path: &str, purpose: Use, follow: Follow) -> Result<Place> {
        let path = paths::normal(path)?;
        let place = walk(self.machine(), &path, follow, &mut |_, _, _| true);
        self.judge(&path, &place, purpose)?;
        // The caller may replace or remove the entry itself.
        if purpose == Use::Write && follow == Follow::Parents {
            self.check_no_input_below(&place.path)?;
        }
        if purpose == Use::Read {
            self.note_reading(&place);
        }
        place.reached().cannot(format_args!("{} {path}", purpose.name()))
    }

    pub(super) fn judge(&self, path: &str, place: &Place, purpose: Use) -> Result<()> {
        let verb = purpose.name();
        if self.is_protected(&place.path) || purpose == Use::Read && self.is_in_other_proc_mount(&place.path) {
            return Err(Error::denied(format!("denied: {verb} {path}. No grant reaches bootwright's own state")));
        }
        if self.all_layers(|grants| self.holds(grants, path, place, purpose)) {
            return self.check_input_access(&place.path, purpose);
        }
        self.path_denied.store(true, Relaxed);
        // Where a link leads is told only to a step that holds the link.
        let by_link = place.path != path && self.grants.names_path(path, purpose);
        let mut lacking = Grants::default();
        let set = if purpose == Use::Read { &mut lacking.read } else { &mut lacking.write };
        set.insert(if by_link { place.path.clone() } else { path.into() });
        Err(match by_link {
            true => {
                lacking.denial(format_args!("{verb} {path}, as a link leads it out of the grants to {}", place.path))
            }
            false => lacking.denial(format_args!("{verb} {path}")),
        })
    }

    pub(super) fn is_protected(&self, path: &str) -> bool {
        is_in_process_directory(path) || self.shared().protected.iter().any(|tree| paths::within(path, tree))
    }

    /// Whether `path` is in a process's directory under another mount of /proc, such as that of a chroot.
    fn is_in_other_proc_mount(&self, path: &str) -> bool {
        paths::ancestors(path).map(paths::split).filter(|(_, name)| is_process_id(name)).any(|(parent, _)| {
            let marker = locate(self.machine(), &paths::join(parent, "thread-self"), Follow::Parents);
            marker.is_ok_and(|marker| marker.stat().is_ok_and(|stat| stat.is_some()))
        })
    }

    /// Refuses to move, or hand to another user, a directory with bootwright's state or a protected input below it.
    pub(super) fn spare_state(&self, place: &Place) -> Result<()> {
        match self.shared().protected.iter().find(|tree| paths::within(tree, &place.path)) {
            Some(tree) => Err(Error::denied(format!("denied: {} holds bootwright's own {tree}", place.path))),
            None => self.check_no_input_below(&place.path),
        }
    }

    fn holds(&self, grants: &Grants, path: &str, place: &Place, purpose: Use) -> bool {
        // The real path has no link in it, so a grant that names it, or a parent, is real too.
        if grants.names_path(&place.path, purpose) {
            return true;
        }
        let leads_here = |grant: &String| {
            let arrives = |follow| self.resolve_grant(grant, follow).is_ok_and(|g| paths::within(&place.path, &g.path));
            arrives(Follow::All) || arrives(Follow::Parents)
        };
        // The likely grants first: a step may hold thousands.
        let named = paths::ancestors(path).filter_map(|tree| {
            grants.write.get(tree).or_else(|| grants.read.get(tree).filter(|_| purpose == Use::Read))
        });
        named.filter(|_| place.links_followed > 0).chain(grants.paths(purpose)).any(leads_here)
    }

    /// Follows a grant's own links, but none that another user or an outside step could have made.
    pub(super) fn resolve_grant(&self, grant: &str, follow: Follow) -> Result<Place> {
        let mut distrusted = None;
        let place = walk(self.machine(), grant, follow, &mut |directory, name, path| {
            let trusted = self.is_trusted_link(directory, name, path);
            distrusted = (!trusted).then(|| path.to_owned());
            trusted
        });
        match distrusted {
            Some(link) => Err(Error::denied(format!(
                "denied: {grant} passes through the link {link}, which another user or an outside step could have \
                 made. Name the real path"
            ))),
            None => place.reached().cannot(format_args!("reach {grant}")),
        }
    }

    fn is_trusted_link(&self, directory: &dyn Directory, name: &str, path: &str) -> bool {
        let (Ok(link), Ok(parent)) = (directory.stat(name), directory.stat(".")) else { return false };
        let trusted = |stat: Stat| self.machine().facts.trusted_users.contains(&stat.owner.uid);
        let sticky = parent.mode & 0o1000 != 0;
        let open_to_others =
            parent.mode & 0o002 != 0 || parent.mode & 0o020 != 0 && parent.owner.gid != self.machine().facts.user.gid;
        trusted(link)
            && trusted(parent)
            && (sticky || !open_to_others)
            && !self.shared().outside_writes.iter().any(|tree| path != tree && paths::within(path, tree))
    }
}
