//! Removes the resources that a step no longer declares. Each removal first verifies that the resource is still the
//! one that the step created, and that no other step owns it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::fs::read_bounded;
use super::resolve::{Follow, locate};
use super::{Access, Round, fstab};
use crate::digest::{Digest, fingerprint};
use crate::error::{IoContext, Result};
use crate::grants::{Grants, Use};
use crate::inventory::{Claim, Invocation, Kind, Resource};
use crate::machine::{FileKind, Mount, Signature};

/// A program that another step is starting holds copies of this process's descriptors for a moment.
const UNMOUNT_ATTEMPTS: u32 = 10;
const UNMOUNT_INTERVAL: Duration = Duration::from_millis(30);

/// Sorts resources for removal: by kind, and a nested mount before its parent.
pub fn get_removal_order(resource: &Resource) -> (Kind, Reverse<String>) {
    (resource.kind, Reverse(resource.name.clone()))
}

impl Round {
    /// Removes the step's `resources`, and drops its claims. Returns the mounts that are in use, and so were kept.
    pub async fn release_resources(self: &Arc<Self>, mut resources: Vec<Resource>) -> Result<Vec<Resource>> {
        resources.sort_by_cached_key(get_removal_order);
        let mut busy_mounts = Vec::new();
        for resource in resources {
            let Some(claim) = self.shared.inventory.get_claim(&self.log.step, &resource) else { continue };
            // The host acts on its own record, whatever the step is granted now.
            let write = (!resource.kind.requires_prune()).then(|| resource.name.clone()).into_iter().collect();
            let access = Access::for_run(self.clone(), Grants { write, ..Grants::default() }, None);
            match resource.kind {
                Kind::Service | Kind::Unit => access.release_service(&resource, &claim).await?,
                Kind::FstabLine => access.release_fstab_line(&resource).await?,
                Kind::Fragment | Kind::Lines => {
                    access.blocking(move |access| access.release_file(&resource, &claim)).await?
                }
                Kind::Mount => {
                    if !access.release_mount(&resource, &claim).await? {
                        busy_mounts.push(resource);
                    }
                }
            }
        }
        self.shared.inventory.save_claims(&self.log.step)?;
        Ok(busy_mounts)
    }

    /// After the plugin has succeeded with a new config: removes what it did not declare again.
    pub async fn release_undeclared(self: &Arc<Self>) -> Result<()> {
        if self.doubted().is_some() {
            return Ok(());
        }
        let busy_mounts = self.release_resources(self.shared.inventory.list_undeclared(&self.log.step)).await?;
        if busy_mounts.is_empty() {
            self.shared.inventory.finish_invocation(&self.log.step)?;
        }
        *self.busy_mounts.lock().unwrap() = busy_mounts;
        Ok(())
    }
}

impl Access {
    /// Before the plugin runs: removes what the step owns and its grants no longer cover. `is_only_plugin` is false
    /// for one of several plugins, which may yet skip.
    pub async fn begin_invocation(
        &self,
        plugin: &str,
        version: &str,
        config: &str,
        is_only_plugin: bool,
    ) -> Result<()> {
        let (inventory, step) = (&self.shared().inventory, &self.log().step);
        let names = self.grants.service.iter().chain(self.grants.mount.iter().map(|grant| &grant.at));
        let invocation = Invocation {
            plugin: plugin.into(),
            config_digest: fingerprint(&[plugin, version, config]),
            names_in_config: names.filter(|name| config.contains(name.as_str())).cloned().collect(),
        };
        inventory.begin_invocation(step, invocation);
        if !is_only_plugin && inventory.get_plugin(step).as_deref() != Some(plugin) {
            return Ok(());
        }
        let mut uncovered = Vec::new();
        for (resource, claim) in inventory.list_claims(step) {
            if !self.covers_resource(&resource, &claim).await? {
                uncovered.push(resource);
            }
        }
        self.round.release_resources(uncovered).await.map(drop)
    }

    /// Whether a step with these grants can declare the resource.
    pub async fn covers_resource(&self, resource: &Resource, claim: &Claim) -> Result<bool> {
        let name = &resource.name;
        match resource.kind {
            Kind::Service | Kind::Unit => Ok(self.grants.service.contains(name)),
            Kind::Fragment | Kind::Lines => {
                Ok(self.grants.names_path(name, Use::Write) || self.reach(name, Use::Write, Follow::Parents).is_ok())
            }
            Kind::Mount | Kind::FstabLine => {
                for grant in &self.grants.mount {
                    let is_same_point =
                        grant.at == *name || self.mount_point(&grant.at).is_ok_and(|point| point.path == *name);
                    if is_same_point
                        && (resource.kind == Kind::FstabLine || self.is_same_source(claim, &grant.device).await?)
                    {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
        }
    }

    /// False only if `source` exists and is not what `claim` mounted: a misspelt device must not unmount anything.
    pub(super) async fn is_same_source(&self, claim: &Claim, source: &str) -> Result<bool> {
        if claim.source.as_deref() == Some(source) {
            return Ok(true);
        }
        let Some(uuid) = &claim.uuid else { return Ok(false) };
        Ok(match self.disk(source).await?.map(|disk| disk.signature) {
            Some(Signature::Filesystem(filesystem)) => filesystem.uuid == *uuid,
            Some(_) => false,
            None => true,
        })
    }

    fn is_shared(&self, resource: &Resource) -> bool {
        self.shared().inventory.is_shared(&self.log().step, resource)
    }

    pub(super) fn drop_claim(&self, resource: &Resource) -> Result<()> {
        self.shared().inventory.drop_claim(&self.log().step, resource)
    }

    async fn release_service(&self, resource: &Resource, claim: &Claim) -> Result<()> {
        let name = &resource.name;
        let _guard = self.shared().lock(format!("service {name}")).await;
        let services = &self.machine().services;
        if self.is_shared(resource) {
            // Its other owner keeps it.
        } else if resource.kind == Kind::Service {
            if let Some(path) = services.find_foreign_definition(name).await? {
                self.log().warn(&format!(
                    "the service {name} is no longer declared, and is kept because something else wrote {path}"
                ));
            } else if !self.withholds(format_args!("stop and remove the service {name}")) {
                services.remove(name).await?;
                self.forget_service(name)?;
                self.log().changed(&format!("stopped and removed the service {name}"));
            }
        } else if let Some(units) = services.units()
            && !self.withholds(format_args!("disable the service {name}"))
        {
            units.disable(name, !claim.was_running).await?;
            self.log().changed(&format!("disabled the service {name}"));
        }
        self.drop_claim(resource)
    }

    async fn release_fstab_line(&self, resource: &Resource) -> Result<()> {
        let _guard = self.shared().lock("mounts".into()).await;
        if !self.is_shared(resource)
            && self.edit_fstab(|old| Ok(fstab::replace_own_line(old, &resource.name, None)))?
            && !self.is_dry_run()
        {
            self.log().changed(&format!("removed {} from {}", resource.name, fstab::PATH));
        }
        self.drop_claim(resource)
    }

    /// False if the mount is in use.
    async fn release_mount(&self, resource: &Resource, claim: &Claim) -> Result<bool> {
        let mount_point = &resource.name;
        let _guard = self.shared().lock("mounts".into()).await;
        let mounts = self.machine().disks.mounts()?;
        if let Some(mount) = mounts.iter().rfind(|mount| mount.at == *mount_point)
            && !self.is_shared(resource)
            && self.is_claimed_mount(mount, claim).await?
            && !self.withholds(format_args!("unmount {mount_point}"))
        {
            if self.holds_service_data(mount_point).await? || !self.unmount_if_idle(mount_point).await? {
                return Ok(false);
            }
            self.log().changed(&format!("unmounted {mount_point}"));
        }
        self.drop_claim(resource).map(|()| true)
    }

    /// Whether the mount point resolves to the claimed filesystem or directory, and not to one that covers it.
    async fn is_claimed_mount(&self, mount: &Mount, claim: &Claim) -> Result<bool> {
        let identify = |path: &str| {
            let stat = locate(self.machine(), path, Follow::All).ok()?.stat().ok()??;
            Some((stat.device, stat.inode))
        };
        let Some(uuid) = &claim.uuid else {
            return Ok(claim
                .source
                .as_deref()
                .and_then(identify)
                .is_some_and(|source| Some(source) == identify(&mount.at)));
        };
        if !mount.source.starts_with('/') {
            return Ok(false);
        }
        let Some(disk) = self.machine().disks.survey(&mount.source).await? else { return Ok(false) };
        Ok(mount.is_of_disk(&disk)
            && matches!(disk.signature, Signature::Filesystem(filesystem) if filesystem.uuid == *uuid))
    }

    async fn unmount_if_idle(&self, mount_point: &str) -> Result<bool> {
        for _ in 0..UNMOUNT_ATTEMPTS {
            if self.machine().disks.unmount_if_idle(mount_point)? {
                return Ok(true);
            }
            tokio::time::sleep(UNMOUNT_INTERVAL).await;
        }
        Ok(false)
    }

    fn release_file(&self, resource: &Resource, claim: &Claim) -> Result<()> {
        let path = &resource.name;
        let _guard = self.shared().file_claims.lock().unwrap();
        // The path had no link in it. One that is there now leads to a file that the step did not write.
        if let Ok(place) = locate(self.machine(), path, Follow::Parents)
            && place.path == *path
            && place.stat().cannot(format_args!("read {path}"))?.is_some_and(|stat| stat.kind == FileKind::File)
        {
            let content = read_bounded(&place).cannot(format_args!("read {path}"))?;
            if resource.kind == Kind::Lines {
                self.note_editable_read(&place);
                self.remove_lines(resource, claim, &content)?;
            } else if self.is_shared(resource) {
                // Its other owner keeps it.
            } else if claim.digests.contains(&Digest::of(&content).hex()) {
                self.remove(path)?;
            } else {
                self.log()
                    .warn(&format!("{path} is no longer declared, and is kept because something else has edited it"));
            }
        }
        self.drop_claim(resource)
    }
}
