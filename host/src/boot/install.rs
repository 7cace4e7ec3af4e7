//! Puts bootwright into the boot of a machine or of an image, and takes it out again.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::PLAN_DIRECTORY;
use super::bundle::Bundle;
use crate::error::{Error, IoContext, Result, optional};
use crate::machine::real;
use crate::paths;

pub const BINARY: &str = "/usr/local/bin/bootwright";
pub const UNIT: &str = "/etc/systemd/system/bootwright.service";
pub const ENABLING_LINK: &str = "/etc/systemd/system/multi-user.target.wants/bootwright.service";
/// Where the .deb puts the two.
const PACKAGED_BINARY: &str = "/usr/bin/bootwright";
const PACKAGED_UNIT: &str = "/usr/lib/systemd/system/bootwright.service";
const UNIT_TEXT: &str = include_str!("bootwright.service");

/// The root of a machine or of an image.
pub struct Root(pub PathBuf);

impl Root {
    /// Where a path of the image lies here. An absolute link in the image stays in the image.
    fn directory(&self, path: &str) -> io::Result<PathBuf> {
        let root = fs::File::open(&self.0)?;
        match rustix::fs::openat2(&root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT) {
            Ok(found) => fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&found)))
                .map_err(|cause| io::Error::other(format!("/proc must be mounted: {cause}"))),
            Err(rustix::io::Errno::NOENT) if path != "/" => {
                let (parent, name) = paths::split(path);
                let missing = self.directory(parent)?.join(name);
                if missing.is_symlink() {
                    Err(io::Error::other(format!("{path} is a link to nothing")))
                } else {
                    Ok(missing)
                }
            }
            Err(cause) => Err(cause.into()),
        }
    }

    /// A link in the last place is not followed.
    fn file(&self, path: &str) -> Result<PathBuf> {
        let (parent, name) = paths::split(path);
        Ok(self.directory(parent).cannot(format_args!("find {parent} in {}", self.0.display()))?.join(name))
    }

    /// Fails if something else has our unit's name.
    fn own_unit(&self) -> Result<PathBuf> {
        let unit = self.file(UNIT)?;
        let mark = UNIT_TEXT.lines().next().unwrap_or_default();
        match optional(fs::read(&unit)).cannot(format_args!("read {}", unit.display()))? {
            Some(text) if !text.starts_with(mark.as_bytes()) => Err(Error::failed(format!(
                "{} was not written by `bootwright install`, and is left alone. Remove it, or unmask the unit",
                unit.display()
            ))),
            _ => Ok(unit),
        }
    }

    /// Whether the package has put this very binary here.
    fn has_packaged(&self, binary: &[u8]) -> bool {
        let read = |path| fs::read(self.file(path).ok()?).ok();
        read(PACKAGED_UNIT).is_some() && read(PACKAGED_BINARY).is_some_and(|packaged| packaged == binary)
    }

    /// Says what it changed. The unit is enabled last, when all that it needs is there.
    pub fn install(&self, plan: Option<&Bundle>) -> Result<Vec<String>> {
        let unit = self.own_unit()?;
        let plan_directory = || self.directory(PLAN_DIRECTORY).cannot(format_args!("find {PLAN_DIRECTORY}"));
        if plan.is_some() {
            Bundle::check_room(&plan_directory()?)?;
        }
        let binary = fs::read("/proc/self/exe").cannot("read bootwright's own binary")?;
        let mut done = Vec::new();
        let packaged = self.has_packaged(&binary);
        if !packaged {
            for (path, bytes, mode) in [(self.file(BINARY)?, &binary[..], 0o755), (unit, UNIT_TEXT.as_bytes(), 0o644)] {
                let written =
                    real::replace_file(&path, bytes, mode).cannot(format_args!("write {}", path.display()))?;
                done.extend(written.then(|| format!("wrote {}", path.display())));
            }
        } else if unit.exists() {
            // A copy in /usr/local would hide the package's upgrades.
            done = self.uninstall()?;
        }
        if let Some(plan) = plan {
            let directory = plan_directory()?;
            plan.install(&directory)?;
            done.push(format!("stored the plan in {}", directory.display()));
        }
        let link = self.file(ENABLING_LINK)?;
        if !link.is_symlink() {
            let wants = link.parent().unwrap_or(&link);
            let unit = if packaged { PACKAGED_UNIT } else { UNIT };
            let enable =
                real::make_directories(wants).and_then(|wants| symlink(unit, &link).and_then(|()| wants.sync()));
            enable.cannot(format_args!("make {}", link.display()))?;
            done.push(format!("linked {}", link.display()));
        }
        Ok(done)
    }

    /// The plan, the state and the services that steps made stay. So does the binary, if one of those starts through it.
    pub fn uninstall(&self) -> Result<Vec<String>> {
        let unit = self.own_unit()?;
        let needs_binary = |path: &Path| {
            path != unit
                && fs::read_to_string(path).is_ok_and(|text| text.contains(&format!("ExecStart=\":{BINARY}\"")))
        };
        let units = unit.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
        let user = units.map(|entry| entry.path()).find(|path| needs_binary(path));
        let mut done =
            Vec::from_iter(user.iter().map(|user| format!("kept {BINARY}, which {} starts through", user.display())));
        for path in
            [self.file(ENABLING_LINK)?, unit.clone()].into_iter().chain(user.is_none().then_some(self.file(BINARY)?))
        {
            let removed = optional(fs::remove_file(&path)).cannot(format_args!("remove {}", path.display()))?;
            done.extend(removed.map(|()| format!("removed {}", path.display())));
        }
        Ok(done)
    }
}
