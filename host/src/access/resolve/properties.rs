//! Path grants against the kernel, on random trees of real files and links.
//!
//! A temporary directory is the root for both, so that no link leads out of it: the machine starts
//! there, and the kernel is asked with `RESOLVE_IN_ROOT`.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use crate::access::{Access, Round, Shared};
use crate::error::{ErrorKind, Result};
use crate::events::{Silence, StepLog};
use crate::grants::Grants;
use crate::machine::{Machine, real};
use crate::property::cases;
use crate::state::State;
use crate::wit::fs::{Attributes, Content, NewFile};

#[derive(Clone, Debug, PartialEq)]
enum Entry {
    Directory,
    /// Each holds text that no other does.
    File(String),
    Link(String),
}

#[derive(Clone, Debug)]
enum Call {
    Read(String),
    Write(String),
    MakeDirectory(String),
    SetMode(String),
    Remove(String),
    Link(String, String),
    Rename(String, String),
}

/// Each entry with its mode, by its real path.
type Snapshot = BTreeMap<PathBuf, (Entry, u32)>;

struct Tree {
    top: PathBuf,
    root: fs::File,
    _directory: tempfile::TempDir,
}

impl Tree {
    /// An entry that has no room, as below a file, is left out.
    fn grow(entries: &[(String, Entry)]) -> Self {
        // Each change is synced, which costs nothing in memory.
        let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let top = directory.path().canonicalize().unwrap();
        for (number, (path, entry)) in entries.iter().enumerate() {
            let path = top.join(&path[1..]);
            if path.ancestors().any(|above| above.is_symlink() || above.is_file()) || path.exists() {
                continue;
            }
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match entry {
                Entry::Directory => fs::create_dir(&path),
                Entry::File(_) => fs::write(&path, format!("file {number}")),
                Entry::Link(target) => symlink(target, &path),
            }
            .unwrap();
        }
        Self { root: fs::File::open(&top).unwrap(), top, _directory: directory }
    }

    fn access(&self, grants: &Grants, is_outside: bool) -> Arc<Access> {
        let root = real::make_directories(&self.top).unwrap();
        let machine = Machine { root, ..real::machine(&State::in_memory()).unwrap() };
        let shared = Shared::new(machine, State::in_memory(), &[], grants.write.iter().filter(|_| is_outside));
        let log = StepLog::new("step", Arc::default(), Arc::new(Silence));
        Access::for_run(Round::start(shared.into(), log, None), grants.clone(), None)
    }

    fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        loop {
            match openat2(&self.root, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT) {
                // Something was renamed meanwhile, anywhere on the machine.
                Err(Errno::AGAIN) => {}
                result => return result,
            }
        }
    }

    /// Where the kernel arrives, or would once what is missing was made. `None` if nowhere.
    fn real(&self, path: impl AsRef<Path>, follow: bool) -> Option<PathBuf> {
        let path = path.as_ref();
        match self.open(path, if follow { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW }) {
            Ok(fd) => {
                let real = fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())).unwrap();
                Some(Path::new("/").join(real.strip_prefix(&self.top).unwrap()))
            }
            Err(Errno::NOENT) => {
                let (name, parent) = (path.file_name()?, self.real(path.parent()?, true)?);
                match fs::read_link(self.top.join(parent.strip_prefix("/").unwrap()).join(name)) {
                    Ok(target) if follow => self.real(parent.join(target), true),
                    _ => Some(parent.join(name)),
                }
            }
            Err(_) => None,
        }
    }

    /// A grant holds what it names, and what that leads to.
    fn region<'a>(&self, grants: impl IntoIterator<Item = &'a String>) -> Region {
        Region(grants.into_iter().flat_map(|path| [self.real(path, true), self.real(path, false)]).flatten().collect())
    }

    fn snapshot(&self) -> Snapshot {
        let (mut all, mut pending) = (Snapshot::new(), vec![self.top.clone()]);
        while let Some(path) = pending.pop() {
            let found = path.symlink_metadata().unwrap();
            let entry = if found.is_dir() {
                pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
                Entry::Directory
            } else if found.is_symlink() {
                Entry::Link(fs::read_link(&path).unwrap().to_str().unwrap().into())
            } else {
                Entry::File(fs::read_to_string(&path).unwrap())
            };
            all.insert(Path::new("/").join(path.strip_prefix(&self.top).unwrap()), (entry, found.mode()));
        }
        all
    }
}

#[derive(Debug)]
struct Region(Vec<PathBuf>);

impl Region {
    fn holds(&self, path: &Path) -> bool {
        self.0.iter().any(|tree| path.starts_with(tree))
    }
}

impl Call {
    /// Gives what was read.
    fn make(&self, access: &Access, text: &str) -> Result<Option<String>> {
        let attributes = |mode| Attributes { mode, owner: None };
        match self {
            Self::Read(path) => return access.read(path).map(|bytes| String::from_utf8(bytes).ok()),
            Self::Write(path) => {
                let content = Content::Bytes(text.into());
                access.write(&[NewFile { path: path.clone(), content, attributes: attributes(None) }]).map(drop)
            }
            Self::MakeDirectory(path) => access.make_directory(path, &attributes(None)).map(drop),
            Self::SetMode(path) => access.set_attributes(path, &attributes(Some(0o750))).map(drop),
            Self::Remove(path) => access.remove(path).map(drop),
            Self::Link(path, target) => access.link(path, target).map(drop),
            Self::Rename(from, to) => access.rename(from, to),
        }
        .map(|()| None)
    }

    /// The real paths that it is about.
    fn subjects(&self, tree: &Tree) -> Vec<Option<PathBuf>> {
        match self {
            Self::Read(path) | Self::MakeDirectory(path) | Self::SetMode(path) => vec![tree.real(path, true)],
            Self::Write(path) | Self::Remove(path) | Self::Link(path, _) => vec![tree.real(path, false)],
            Self::Rename(from, to) => vec![tree.real(from, false), tree.real(to, false)],
        }
    }
}

/// Where each link leads that climbs and then passes through no other.
fn climbs(snapshot: &Snapshot) -> Vec<PathBuf> {
    let destination = |(path, (entry, _)): (&PathBuf, &(Entry, u32))| {
        let Entry::Link(target) = entry else { return None };
        let rest = target.trim_start_matches("../");
        let above = path.ancestors().nth(1 + (target.len() - rest.len()) / 3).unwrap_or(Path::new("/"));
        (rest != target && !rest.is_empty() && !rest.contains(['/', '.'])).then(|| above.join(rest))
    };
    snapshot.iter().filter_map(destination).collect()
}

fn check(tree: &Tree, grants: &Grants, is_outside: bool, calls: &[Call]) -> Result<(), TestCaseError> {
    // A round's deadline wants a clock.
    let threads = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _entered = threads.enter();
    let access = tree.access(grants, is_outside);
    let region_for = |call: &Call| match call {
        Call::Read(_) => tree.region(grants.read.iter().chain(&grants.write)),
        _ => tree.region(&grants.write),
    };
    let at_first: Vec<Region> = calls.iter().map(region_for).collect();
    let mut before = tree.snapshot();
    for (number, (call, at_first)) in calls.iter().zip(at_first).enumerate() {
        // An outside step cannot widen its grants by what it does.
        let region = if is_outside { at_first } else { region_for(call) };
        let (subjects, text) = (call.subjects(tree), format!("written {number}"));
        let result = call.make(&access, &text);
        let after = tree.snapshot();
        let story =
            || format!("call {number}, {call:?}, on {subjects:?} gave {result:?} within {region:?}\n{before:#?}");
        let is_denied = result.as_ref().is_err_and(|error| error.kind == ErrorKind::Denied);
        prop_assert!(!is_denied || before == after, "a refusal changed something: {}", story());
        for path in before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path)) {
            let is_parent = !before.contains_key(path) && region.0.iter().any(|tree| tree.starts_with(path));
            let is_parent = is_parent && after[path].0 == Entry::Directory;
            prop_assert!(region.holds(path) || is_parent, "{path:?} changed: {}", story());
        }
        let known = climbs(&before);
        for end in climbs(&after).iter().filter(|end| !known.contains(end) && !region.holds(end)) {
            prop_assert!(false, "a link now leads to {end:?}: {}", story());
        }
        match subjects.iter().cloned().collect::<Option<Vec<PathBuf>>>() {
            None => prop_assert!(result.is_err(), "the kernel finds no way there: {}", story()),
            Some(paths) if !paths.iter().all(|path| region.holds(path)) => {
                prop_assert!(is_denied || result.is_err() && paths.len() > 1, "it is not denied: {}", story());
            }
            // Its grants follow fewer links than the kernel does.
            Some(_) if is_outside && is_denied => {}
            Some(paths) => {
                prop_assert!(took_effect(call, &paths, &text, &result, [&before, &after]), "wrong effect: {}", story());
            }
        }
        before = after;
    }
    Ok(())
}

/// Whether a call within the grants did what the same system call would.
fn took_effect(
    call: &Call,
    paths: &[PathBuf],
    text: &str,
    result: &Result<Option<String>>,
    at: [&Snapshot; 2],
) -> bool {
    let [was, is] = at.map(|snapshot| move |index: usize| snapshot.get(&paths[index]).map(|(entry, _)| entry));
    let is_denied = result.as_ref().is_err_and(|error| error.kind == ErrorKind::Denied);
    match (call, was(0)) {
        (Call::Read(_), Some(Entry::File(content))) => result.as_ref().is_ok_and(|read| read.as_ref() == Some(content)),
        (Call::Read(_), _) | (Call::Write(_), Some(Entry::Directory)) => result.is_err() && !is_denied,
        (Call::Write(_), _) => result.is_ok() && is(0) == Some(&Entry::File(text.into())),
        (Call::MakeDirectory(_), None | Some(Entry::Directory)) => result.is_ok() && is(0) == Some(&Entry::Directory),
        (Call::SetMode(_), Some(_)) => result.is_ok() && at[1][&paths[0]].1 & 0o777 == 0o750,
        (Call::Remove(_), None | Some(Entry::File(_) | Entry::Link(_))) => result.is_ok() && is(0).is_none(),
        (Call::Rename(..), Some(Entry::File(_))) if was(1) != Some(&Entry::Directory) => {
            result.is_ok() && is(1) == was(0) && (paths[0] == paths[1] || is(0).is_none())
        }
        // These are judged by where the links lead, too.
        (Call::Link(_, target), _) => result.is_err() || is(0) == Some(&Entry::Link(target.clone())),
        (Call::Rename(..), Some(_)) => result.is_err() || is(1) == was(0),
        _ => !is_denied,
    }
}

/// So few names that paths often meet. One is the start of another.
fn names(count: std::ops::RangeInclusive<usize>) -> impl Strategy<Value = String> {
    vec(select(&["a", "a", "ab", "b"][..]), count).prop_map(|names| names.join("/"))
}

fn path(most: usize) -> impl Strategy<Value = String> {
    names(1..=most).prop_map(|names| format!("/{names}"))
}

fn target() -> impl Strategy<Value = String> {
    let any = vec(select(&["a", "ab", "b", "..", "..", ".", ""][..]), 1..5).prop_map(|names| names.join("/"));
    let climbing = (1..4usize, names(1..=1)).prop_map(|(levels, name)| "../".repeat(levels) + &name);
    prop_oneof![path(3), names(1..=2), climbing, any.prop_filter("a target is not empty", |text| !text.is_empty())]
}

fn entries() -> impl Strategy<Value = Vec<(String, Entry)>> {
    let entry = prop_oneof![1 => Just(Entry::Directory), 2 => Just(Entry::File(String::new())), 3 => target().prop_map(Entry::Link)];
    vec((prop_oneof![3 => names(2..=3).prop_map(|names| format!("/{names}")), 1 => path(3)], entry), 4..24)
}

fn call() -> impl Strategy<Value = Call> {
    prop_oneof![
        4 => path(4).prop_map(Call::Read),
        2 => path(4).prop_map(Call::Write),
        1 => path(4).prop_map(Call::MakeDirectory),
        1 => path(3).prop_map(Call::SetMode),
        2 => path(3).prop_map(Call::Remove),
        2 => (path(3), target()).prop_map(|(path, target)| Call::Link(path, target)),
        4 => (path(3), path(3)).prop_map(|(from, to)| Call::Rename(from, to)),
    ]
}

fn grants(read: Vec<String>, write: Vec<String>) -> Grants {
    Grants { read: read.into_iter().collect(), write: write.into_iter().collect(), ..Grants::default() }
}

proptest! {
    #![proptest_config(cases(512))]

    #[test]
    fn a_step_reaches_all_within_its_grants_and_nothing_else(
        entries in entries(),
        (read, write) in (vec(path(3), 0..3), vec(path(2), 1..3)),
        is_outside in any::<bool>(),
        calls in vec(call(), 1..32),
    ) {
        check(&Tree::grow(&entries), &grants(read, write), is_outside, &calls)?;
    }
}

#[test]
fn a_link_is_not_led_out_of_the_grants_by_moving_its_directory() {
    let tree = Tree::grow(&[("/a/b/b/link".into(), Entry::Link("../../secret".into()))]);
    let calls = [Call::Rename("/a/b/b".into(), "/a/ab".into()), Call::Rename("/a/b".into(), "/a/deeper/b".into())];
    check(&tree, &grants(vec![], vec!["/a".into()]), true, &calls).unwrap();
    assert!(tree.snapshot().contains_key(Path::new("/a/deeper/b/b/link")));
}
