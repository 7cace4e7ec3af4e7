//! Formatting: only a blank disk, or one whose format we began and did not finish.

use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use super::Access;
use crate::digest::fingerprint;
use crate::error::{Error, Result};
use crate::grants::{FormatGrant, Grants, MountGrant, format_covers};
use crate::machine::{Disk, Filesystem, Remains, Signature};
use crate::paths;
use crate::state::State;
use crate::wit::mount::Contents;

const NEW_UUID: &str = "/proc/sys/kernel/random/uuid";

/// Stored before mkfs starts, under the disk's identity, until the disk is seen to hold anything else.
#[derive(Serialize, Deserialize)]
struct Begun {
    uuid: String,
}

/// A disk that no other step may format meanwhile.
struct Held {
    disk: Disk,
    unfinished: Option<Begun>,
    _turn: OwnedMutexGuard<()>,
}

impl Held {
    fn contents(&self, accept_noise: bool) -> Contents {
        if self.unfinished.is_some() { Contents::Blank } else { contents(self.disk.signature.clone(), accept_noise) }
    }
}

impl Access {
    pub async fn probe(&self, device: &str) -> Result<Option<Contents>> {
        let device = paths::normal(device)?;
        let formats = || self.grants.format.iter().filter(|grant| grant.device == device);
        if formats().next().is_none() && !self.grants.mount.iter().any(|grant| grant.device == device) {
            let grant =
                MountGrant { device: device.clone(), at: "/mnt/POINT".into(), options: vec![], hide_files: false };
            return Err(Grants { mount: vec![grant], ..Grants::default() }.denial(format_args!("probe {device}")));
        }
        let accept_noise = formats().any(|grant| grant.accept_noise);
        let Some(disk) = self.disk(&device).await? else { return Ok(None) };
        Ok(Some(match self.begun(&disk)? {
            None => contents(disk.signature, accept_noise),
            Some(_) => self.hold(&device, disk.id).await?.contents(accept_noise),
        }))
    }

    pub async fn format(&self, device: &str, kind: &str, options: Vec<String>) -> Result<()> {
        let asked = FormatGrant { device: paths::normal(device)?, options, accept_noise: false };
        let covering: Vec<_> = self.grants.format.iter().filter(|grant| format_covers(grant, &asked)).collect();
        if covering.is_empty() {
            return Err(Grants { format: vec![asked], ..Grants::default() }.denial(format_args!("format {device}")));
        }
        if !matches!(kind, "ext4" | "xfs") {
            return Err(Error::invalid(format!("cannot format {device} as {kind:?}: use ext4 or xfs")));
        }
        let held = self.hold(&asked.device, self.attached(&asked.device).await?.id).await?;
        match held.contents(covering.iter().any(|grant| grant.accept_noise)) {
            Contents::Blank => {}
            Contents::Filesystem(found) => return Err(not_blank(device, &format!("it holds {}", found.kind))),
            Contents::Other(found) => return Err(not_blank(device, &found)),
        }
        // A disk that could not then be mounted is more likely the wrong disk.
        for grant in self.grants.mount.iter().filter(|grant| grant.device == asked.device) {
            self.check_vacant(&self.mount_point(&grant.at)?, grant)?;
        }
        if let Some(preview) =
            self.shared().preview.as_ref().filter(|_| self.withholds(format_args!("format {device} as {kind}")))
        {
            preview.formatted.lock().unwrap().insert(held.disk.id, Filesystem::made_up(kind, device));
            self.round.doubt(format!("only formatting {device} would give it a UUID"));
            return Ok(());
        }
        if held.unfinished.is_some() {
            self.log().warn(&format!("an earlier run did not finish formatting {device}, so it is formatted again"));
        }
        self.log().progress(&format!("formatting {device}"));
        let options = [self.begin(&held, kind, &asked.options)?, asked.options].concat();
        self.machine().disks.format(&held.disk, kind, &options).await?;
        self.forget_format(&held.disk)?;
        self.log().changed(&format!("formatted {device} as {kind}"));
        Ok(())
    }

    /// Records that a format begins. Gives the options by which what it writes can be known as ours.
    fn begin(&self, held: &Held, kind: &str, options: &[String]) -> Result<Vec<String>> {
        let Some(key) = self.format_key(&held.disk) else { return Ok(Vec::new()) };
        let chosen = uuid_in(options);
        let uuid = match (&chosen, &held.unfinished) {
            (Some(uuid), _) | (None, Some(Begun { uuid })) => uuid.clone(),
            (None, None) => {
                String::from_utf8_lossy(&self.machine().read_file(NEW_UUID)?.unwrap_or_default()).trim().into()
            }
        };
        let mut ours = match (chosen, kind) {
            (Some(_), _) => Vec::new(),
            (None, "xfs") => vec!["-m".into(), format!("uuid={uuid}")],
            (None, _) => vec!["-U".into(), uuid.clone()],
        };
        // mkfs.xfs writes its signature first, and then refuses a disk that has one.
        let forced = options.iter().any(|option| option == "-f");
        ours.extend((kind == "xfs" && held.unfinished.is_some() && !forced).then(|| "-f".into()));
        self.formats().save(&key, &Begun { uuid }).map(|()| ours)
    }

    /// Two steps may know one disk by different names, so it is looked at again under the lock.
    async fn hold(&self, device: &str, id: u64) -> Result<Held> {
        let _turn = self.shared().lock(format!("disk {id}")).await;
        let disk = self.attached(device).await?;
        let Some(begun) = self.begun(&disk)? else { return Ok(Held { disk, unfinished: None, _turn }) };
        let is_ours = match (&disk.signature, self.machine().disks.remains(&disk).await?) {
            (Signature::Busy, _) | (_, Remains::InProgress { busy: true, .. }) => {
                return Err(Error::transient(format!("{device} is in use, perhaps by the mkfs of an earlier run")));
            }
            (Signature::Noise | Signature::Filesystem(_), Remains::InProgress { uuid, .. }) => uuid == begun.uuid,
            (Signature::Noise, Remains::Sparse { spare_uuids }) => spare_uuids.iter().all(|uuid| *uuid == begun.uuid),
            _ => false,
        };
        if !is_ours {
            self.forget_format(&disk)?;
        }
        Ok(Held { disk, unfinished: is_ours.then_some(begun), _turn })
    }

    /// From here on, whatever the disk holds may be someone's data.
    pub(super) fn forget_format(&self, disk: &Disk) -> Result<()> {
        self.format_key(disk).map_or(Ok(()), |key| self.formats().remove(&key))
    }

    fn begun(&self, disk: &Disk) -> Result<Option<Begun>> {
        self.format_key(disk).map_or(Ok(None), |key| self.formats().load(&key))
    }

    fn format_key(&self, disk: &Disk) -> Option<String> {
        self.machine().disks.identity(disk).map(|identity| fingerprint(&[&identity]))
    }

    fn formats(&self) -> State {
        self.shared().state.part("formats")
    }
}

/// The UUID that options for mkfs ask for: `-U X`, `-UX` or `-m uuid=X`.
fn uuid_in(options: &[String]) -> Option<String> {
    let words = options.iter().flat_map(|option| option.split([',', '='])).map(|word| word.trim_start_matches("-U"));
    let mut uuids = words.filter(|word| word.split('-').map(str::len).eq([8, 4, 4, 4, 12]));
    uuids.next().map(str::to_ascii_lowercase)
}

fn contents(signature: Signature, accept_noise: bool) -> Contents {
    match signature {
        Signature::Zeros => Contents::Blank,
        Signature::Noise if accept_noise => Contents::Blank,
        Signature::Noise => Contents::Other(
            "it has no known signature yet holds data, as a damaged filesystem does (for a new encrypted volume, set \
             `accept-noise: true`)"
                .into(),
        ),
        Signature::Busy => Contents::Other("it is in use: mounted, or held by another device or program".into()),
        Signature::Filesystem(filesystem) => Contents::Filesystem(filesystem),
        Signature::Other(found) => Contents::Other(found),
    }
}

fn not_blank(device: &str, found: &str) -> Error {
    Error::failed(format!("{device} is not blank, so it is not formatted: {found}"))
}
