//! Enters what a step creates into the inventory, before it is created.

use super::fs::read_bounded;
use super::resolve::Follow;
use super::{Access, fstab};
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::grants::Use;
use crate::inventory::{Claim, Kind, Resource, has_generated_name, is_fragment_path};
use crate::machine::Signature;
use crate::paths;
use crate::wit::fs::{Content, NewFile};

impl Access {
    fn add_claim(&self, resource: Resource, claim: Claim) -> Result<()> {
        self.shared().inventory.add_claims(&self.log().step, vec![(resource, claim)])
    }

    /// The step's own claim, then those of other steps, which this step may share.
    fn list_claims_on(&self, resource: &Resource) -> Vec<Claim> {
        let (inventory, step) = (&self.shared().inventory, &self.log().step);
        let others = inventory.list_other_claims(step, resource).into_iter().map(|other| other.claim);
        inventory.get_claim(step, resource).into_iter().chain(others).collect()
    }

    /// As [`Self::write`], and claims the fragments among `files`.
    pub fn write_and_claim(&self, files: &[NewFile]) -> Result<bool> {
        let is_candidate = |file: &&NewFile| paths::normal(&file.path).is_ok_and(|path| is_fragment_path(&path));
        let mut candidates = files.iter().filter(is_candidate).peekable();
        if candidates.peek().is_none() {
            return self.write(files);
        }
        let _guard = self.shared().file_claims.lock().unwrap();
        let (inventory, step) = (&self.shared().inventory, &self.log().step);
        let (mut claims_during, mut claims_after) = (Vec::new(), Vec::new());
        for (resource, digest) in candidates.filter_map(|file| self.identify_fragment(file)) {
            let mut claim = inventory.get_claim(step, &resource).unwrap_or_default();
            claim.digests.insert(digest.clone());
            claims_during.push((resource.clone(), claim));
            claims_after.push((resource, Claim { digests: [digest].into(), ..Claim::default() }));
        }
        inventory.add_claims(step, claims_during)?;
        let is_changed = self.write(files)?;
        inventory.add_claims(step, claims_after)?;
        Ok(is_changed)
    }

    /// Returns the fragment and the digest of its new content. `None` for a file that bootwright did not create,
    /// and for one that `write` is going to refuse.
    fn identify_fragment(&self, file: &NewFile) -> Option<(Resource, String)> {
        let place = self.reach(&file.path, Use::Write, Follow::Parents).ok()?;
        let resource = Resource::new(Kind::Fragment, &place.path);
        let exists = place.stat().ok()?.is_some();
        let is_ours = !exists || has_generated_name(&place.path) || self.shared().inventory.has_owner(&resource);
        // Through a link, the directory may be one that holds data.
        if !is_ours || !is_fragment_path(&place.path) {
            return None;
        }
        let digest = match &file.content {
            Content::Bytes(bytes) => Digest::of(bytes),
            Content::CopyOf(source) => {
                Digest::of(&read_bounded(&self.reach(source, Use::Read, Follow::All).ok()?).ok()?)
            }
        };
        Some((resource, digest.hex()))
    }

    /// A plugin may inspect its fragment, and leave it as it is.
    pub fn retain_fragment(&self, path: &str) {
        if is_fragment_path(path) {
            self.shared().inventory.mark_declared(&self.log().step, Resource::new(Kind::Fragment, path));
        }
    }

    /// Fails if another step needs the service with its present definition. The caller holds the service's lock.
    pub(super) fn claim_service(&self, name: &str, is_redefined: bool) -> Result<()> {
        let (inventory, step) = (&self.shared().inventory, &self.log().step);
        let resource = Resource::new(Kind::Service, name);
        let is_claimed = inventory.get_claim(step, &resource).is_some();
        for other in inventory.list_other_claims(step, &resource).iter().filter(|_| is_redefined) {
            match &other.plan {
                None if other.is_competing => {
                    return Err(Error::invalid(format!(
                        "step {} defines the service {name} differently. Rename one of the services, or remove one step",
                        other.step
                    )));
                }
                Some(plan) if !is_claimed && !other.is_abandoned => {
                    return Err(Error::failed(format!(
                        "the service {name} belongs to step {} of the plan {plan}, which defines it differently. Rename \
                         the service, or remove that step and run that plan with --prune",
                        other.step
                    )));
                }
                _ => {}
            }
        }
        self.add_claim(resource, Claim::default())
    }

    /// A unit that something else enabled is not claimed. The caller holds the service's lock.
    pub(super) fn claim_unit(&self, name: &str, is_enabled: bool, is_active: bool) -> Result<()> {
        let service = Resource::new(Kind::Service, name);
        if self.shared().inventory.has_owner(&service) {
            self.shared().inventory.mark_declared(&self.log().step, service);
        }
        let unit = Resource::new(Kind::Unit, name);
        match self.list_claims_on(&unit).into_iter().next() {
            Some(claim) => self.add_claim(unit, claim),
            None if is_enabled => Ok(()),
            None => self.add_claim(unit, Claim { was_running: is_active, ..Claim::default() }),
        }
    }

    pub async fn mount_and_claim(&self, device: &str, at: &str, options: Vec<String>) -> Result<bool> {
        let new_claim = self.claim_mount(device, at, false).await?;
        let result = self.mount(device, at, options).await;
        self.drop_claim_on_error(new_claim, result)
    }

    pub async fn bind_and_claim(&self, source: &str, at: &str) -> Result<bool> {
        let new_claim = self.claim_mount(source, at, true).await?;
        let result = self.bind(source, at).await;
        self.drop_claim_on_error(new_claim, result)
    }

    pub async fn persist_and_claim(&self, device: &str, at: &str, options: Vec<String>) -> Result<bool> {
        let mut new_claim = None;
        if let Some(mount_point) = self.find_granted_mount_point(device, at) {
            let _guard = self.shared().lock("mounts".into()).await;
            // Removal touches only a line with bootwright's mark, so an equivalent foreign line is safe to claim.
            let resource = Resource::new(Kind::FstabLine, &mount_point);
            let table = self.machine().read_file(fstab::PATH)?.unwrap_or_default();
            let has_own_line = fstab::find_own_options(&table, &mount_point).is_some();
            self.add_claim(resource.clone(), Claim::default())?;
            new_claim = (!has_own_line).then_some(resource);
        }
        let result = self.persist(device, at, options).await;
        self.drop_claim_on_error(new_claim, result)
    }

    /// `None` if the call is going to be denied.
    fn find_granted_mount_point(&self, source: &str, at: &str) -> Option<String> {
        let (source, at) = (paths::normal(source).ok()?, paths::normal(at).ok()?);
        self.grants.mount.iter().find(|grant| grant.device == source && grant.at == at)?;
        Some(self.mount_point(&at).ok()?.path)
    }

    /// A mount that something else made is not claimed. Returns the resource if the claim is new.
    async fn claim_mount(&self, source: &str, at: &str, is_bind: bool) -> Result<Option<Resource>> {
        let Some(mount_point) = self.find_granted_mount_point(source, at) else { return Ok(None) };
        let source = paths::normal(source)?;
        let _guard = self.shared().lock("mounts".into()).await;
        let resource = Resource::new(Kind::Mount, &mount_point);
        if self.machine().disks.mounts()?.iter().any(|mount| mount.at == mount_point) {
            for claim in self.list_claims_on(&resource) {
                if self.is_same_source(&claim, &source).await? {
                    self.add_claim(resource, Claim { source: Some(source), ..claim })?;
                    break;
                }
            }
            return Ok(None);
        }
        let disk = if is_bind { None } else { self.disk(&source).await? };
        let uuid = match disk.map(|disk| disk.signature) {
            Some(Signature::Filesystem(filesystem)) => Some(filesystem.uuid),
            _ => None,
        };
        self.add_claim(resource.clone(), Claim { source: Some(source), uuid, ..Claim::default() })?;
        Ok(Some(resource))
    }

    fn drop_claim_on_error(&self, new_claim: Option<Resource>, result: Result<bool>) -> Result<bool> {
        if let (Some(resource), Err(_)) = (new_claim, &result) {
            self.drop_claim(&resource)?;
            self.shared().inventory.save_claims(&self.log().step)?;
        }
        result
    }
}
