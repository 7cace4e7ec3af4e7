//! The machine that `try` runs in: namespaces, and a root in memory that ends with them.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::mount::MountFlags;
use rustix::process::{Pid, Signal, getegid, geteuid};

use super::changes::{Change, Layer, Snapshot};
use super::mounts::{self, Permit};
use super::root::{self, NewRoot, STAGE};
use super::{apparmor, namespaces, seccomp};
use crate::error::{IoContext, Result};

/// Ctrl-C goes to the whole process group, and is the run's to handle.
const LEFT_TO_THE_RUN: [Signal; 1] = [Signal::INT];

const EMPTY_DIRECTORIES: [&str; 9] =
    ["/root", "/home", "/mnt", "/opt", "/srv", "/var/lib", "/var/log", "/var/cache", "/var/mail"];

/// What it shows of this machine, besides programs and the public part of /etc.
pub struct Visible {
    /// Directories that may be written, though no write reaches the original.
    pub copies: BTreeSet<PathBuf>,
    pub read_only: BTreeSet<PathBuf>,
    pub network: bool,
}

pub struct Throwaway {
    /// Holds all that is written.
    stage: OwnedFd,
    layers: Vec<Layer>,
    before: Snapshot,
    /// Only root can map every user.
    pub owners_simulated: bool,
}

impl Throwaway {
    /// Returns inside the new machine, in a new process. Those outside wait, and exit as it does.
    pub fn enter(visible: &Visible) -> Result<Self> {
        let add_remedy = apparmor::prepare_remedy();
        Self::enter_namespaces(visible).map_err(add_remedy)
    }

    fn enter_namespaces(visible: &Visible) -> Result<Self> {
        let own = (geteuid().as_raw(), getegid().as_raw());
        let owners_simulated = own.0 != 0;
        let (mut outer, mut inner) = UnixStream::pair().cannot("make a socket")?;
        if let Some(child) = namespaces::fork().cannot("fork")? {
            drop(inner);
            // The child says why, if it never gets this far.
            if outer.read_exact(&mut [0]).is_ok() {
                map_users(child, own).and_then(|()| outer.write_all(&[0])).cannot("map users into a namespace")?;
            }
            namespaces::wait_and_exit(child, &LEFT_TO_THE_RUN);
        }
        drop(outer);
        namespaces::unshare(true, !visible.network)
            .cannot("make namespaces, which `try` needs (some systems allow them only to root)")?;
        inner.write_all(&[0]).and_then(|()| inner.read_exact(&mut [0])).cannot("have users mapped")?;
        drop(inner);
        namespaces::continue_in_child(&LEFT_TO_THE_RUN).cannot("fork")?;
        let (stage, layers) = build_root(visible)?;
        if owners_simulated {
            seccomp::pretend_to_change_owners().cannot("filter system calls")?;
        }
        namespaces::continue_in_child(&[]).cannot("fork")?;
        let before = Snapshot::take(&stage_path(&stage), &layers);
        Ok(Self { stage, layers, before, owners_simulated })
    }

    pub fn changes(&self) -> Vec<Change> {
        Snapshot::take(&stage_path(&self.stage), &self.layers).since(&self.before)
    }
}

fn stage_path(stage: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", stage.as_raw_fd()).into()
}

fn map_users(child: Pid, own: (u32, u32)) -> io::Result<()> {
    let child = child.as_raw_nonzero().to_string();
    if own.0 != 0 {
        return namespaces::map_one(&child, (0, 0), own);
    }
    for map in ["uid_map", "gid_map"] {
        let ours = fs::read_to_string(format!("/proc/self/{map}"))?;
        let ranges = ours.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let same = ranges.filter_map(|range| Some(format!("{0} {0} {1}\n", range.first()?, range.get(2)?)));
        fs::write(format!("/proc/{child}/{map}"), same.collect::<String>())?;
    }
    Ok(())
}

fn build_root(visible: &Visible) -> Result<(OwnedFd, Vec<Layer>)> {
    let mut root = NewRoot::begin()?;
    for path in
        visible.read_only.iter().map(PathBuf::as_path).chain([Path::new("/sys")].into_iter().filter(|sys| sys.exists()))
    {
        root.show(path, Permit::Reading)?;
    }
    root.stage()?;
    let furnish = || -> io::Result<()> {
        EMPTY_DIRECTORIES.iter().try_for_each(|path| fs::create_dir_all(root::staged(path.as_ref())))?;
        root::public_etc().try_for_each(|path| copy_public(&path, &fs::metadata(&path)?))
    };
    furnish().cannot("copy the public part of /etc")?;
    let mut layers = vec![Layer { directory: "root".into(), at: "/".into(), original: None }];
    let wanted: BTreeSet<PathBuf> = root::system_directories().chain(visible.copies.iter().cloned()).collect();
    for path in wanted.iter().filter(|path| !path.ancestors().skip(1).any(|above| wanted.contains(above))) {
        let number = layers.len();
        match overlay(path, number) {
            Ok(merged) => {
                root.show_at(root::open_path(&merged).cannot("open an overlay")?, path, Permit::Data)?;
                let original = root::open_path(path).and_then(|fd| mounts::clone_tree(fd, Permit::Reading)).ok();
                layers.push(Layer { directory: format!("{number}/upper").into(), at: path.into(), original });
            }
            // The kernel refuses an overlay of a directory that has mounts below it.
            Err(cause) => {
                eprintln!("note: {} is read-only in the throwaway machine: no overlay ({cause})", path.display());
                root.show(path, Permit::Reading)?;
            }
        }
    }
    let stage = root::open_path(STAGE.as_ref()).cannot("keep the new root")?;
    root.enter()?;
    // Root outside is root in here too, and these act on the whole machine.
    for path in
        ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"].map(Path::new).into_iter().filter(|p| p.exists())
    {
        mounts::bind_read_only(path).cannot(format_args!("protect {}", path.display()))?;
    }
    Ok((stage, layers))
}

/// Copies what everyone may read.
fn copy_public(path: &Path, found: &fs::Metadata) -> io::Result<()> {
    let copy = root::staged(path);
    copy.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut pending = vec![(path.to_owned(), found.clone())];
    while let Some((path, found)) = pending.pop() {
        let copy = root::staged(&path);
        if found.is_symlink() {
            symlink(fs::read_link(&path)?, copy)?;
        } else if found.is_file() && found.mode() & 0o004 != 0 {
            fs::copy(&path, copy)?;
        } else if found.is_dir() && found.mode() & 0o005 == 0o005 {
            fs::create_dir(copy)?;
            for entry in fs::read_dir(&path)? {
                let entry = entry?;
                pending.push((entry.path(), entry.metadata()?));
            }
        }
    }
    Ok(())
}

/// Mounts a copy-on-write view of a directory in the stage, and says where.
fn overlay(lower: &Path, number: usize) -> io::Result<PathBuf> {
    let [upper, work, merged] =
        ["upper", "work", "merged"].map(|name| PathBuf::from(format!("{STAGE}/{number}/{name}")));
    [&upper, &work, &merged].iter().try_for_each(fs::create_dir_all)?;
    fs::set_permissions(&upper, fs::metadata(lower)?.permissions())?;
    // A merged directory has the owner of its upper half. Without one, a user who is root only in
    // here could not put a program in /usr/local/bin.
    let usual = ["bin", "sbin", "lib", "share", "local/bin", "local/sbin", "local/lib", "local/share", "local/etc"];
    for name in
        usual.iter().filter(|name| lower == "/usr" && !lower.join(name).is_symlink() && lower.join(name).is_dir())
    {
        fs::create_dir_all(upper.join(name))?;
    }
    let escaped = ["\\", ",", ":"]
        .iter()
        .fold(lower.to_string_lossy().into_owned(), |path, c| path.replace(c, &format!("\\{c}")));
    let options = format!("lowerdir={escaped},upperdir={},workdir={},userxattr", upper.display(), work.display());
    rustix::mount::mount("overlay", &merged, "overlay", MountFlags::empty(), &*CString::new(options)?)?;
    Ok(merged)
}
