//! Plugins in registries and at URLs. Wherever one is found, it is checked against its pin.

mod client;
mod credentials;
#[cfg(test)]
mod fuzz;
mod manifest;
mod registry;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;

pub use self::client::Client;
use self::manifest::Manifest;
pub use self::registry::push;
use self::registry::{Purpose, Registry};
use crate::digest::Digest;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::events::Observer;
use crate::machine::real;
use crate::plan::{Origin, Plan, Remote, Shelf, Uses, read_bytes};
use crate::runtime::Wasm;
use crate::state::State;

/// A plugin, with what ties it to its pin.
#[derive(Clone)]
pub struct Package {
    pub wasm: Wasm,
    manifest: Option<Manifest>,
    /// It came over the network.
    pub fetched: bool,
}

/// By the reference as the plan has it. One that is absent has not been fetched.
pub type Packages = HashMap<String, Result<Package>>;

impl Package {
    pub fn pin(&self) -> Digest {
        self.manifest.as_ref().map_or(self.wasm.digest, |manifest| manifest.digest)
    }

    /// With no pin, it takes whatever the tag or the URL gives now.
    pub async fn fetch(client: &Client, remote: &Remote) -> Result<Self> {
        match &remote.origin {
            Origin::Url(url) => {
                Ok(Self { wasm: client.download(url, Vec::new(), remote.pin).await?, manifest: None, fetched: true })
            }
            Origin::Registry(image) => {
                let mut registry = Registry::new(client, image, Purpose::Pull);
                let manifest = registry.manifest(remote.pin).await?;
                Ok(Self { wasm: registry.blob(manifest.plugin).await?, manifest: Some(manifest), fetched: true })
            }
        }
    }

    fn take(shelf: &Shelf, origin: &Origin, pin: Digest) -> Result<Self> {
        let changed = |path: &Path, error: Error| error.about(format_args!("{} has changed", path.display()));
        let manifest = match origin {
            Origin::Url(_) => None,
            Origin::Registry(_) => {
                let path = shelf.manifest(pin);
                let bytes = read_bytes(&path).cannot(format_args!("read {}", path.display()))?;
                Some(Manifest::parse(bytes, Some(pin)).map_err(|error| changed(&path, error))?)
            }
        };
        let (path, expected) = (shelf.wasm(pin), manifest.as_ref().map_or(pin, |manifest| manifest.plugin));
        let wasm = Wasm::read(&path)?;
        verify(wasm.digest, expected).map_err(|error| changed(&path, error))?;
        Ok(Self { wasm, manifest, fetched: false })
    }

    /// The plugin comes last, as it is what shows that the package is there.
    pub fn put(&self, shelf: &Shelf, mode: u32) -> Result<()> {
        let manifest = self.manifest.iter().map(|manifest| (shelf.manifest(self.pin()), &*manifest.bytes));
        for (path, bytes) in manifest.chain([(shelf.wasm(self.pin()), &*self.wasm.bytes)]) {
            real::replace_file(&path, bytes, mode).cannot(format_args!("write {}", path.display()))?;
        }
        Ok(())
    }
}

fn verify(found: Digest, expected: Digest) -> Result<()> {
    if found == expected {
        Ok(())
    } else {
        Err(Error::failed(format!("hash mismatch: got {found}, expected {expected}")))
    }
}

pub fn cache(state: &State) -> Shelf {
    Shelf(state.path("cache"))
}

/// The plan's remote plugins that are vendored or in the cache.
pub fn at_hand(plan: &Plan, state: &State) -> Packages {
    let find = |uses: &Uses, remote: &Remote| match (remote.pin, uses.file.as_deref().and_then(Path::parent)) {
        (None, _) => Some(Err(Error::invalid(
            "it is not pinned: run `bootwright lock` on the plan, or end the reference in @sha256:HEX",
        ))),
        (Some(pin), Some(vendored)) => {
            Some(Package::take(&Shelf(vendored.into()), &remote.origin, pin).map_err(|error| {
                Error::invalid(format!("{}. `bootwright lock --keep --vendor` restores it", error.message))
            }))
        }
        // What is damaged in the cache is fetched again.
        (Some(pin), None) => Package::take(&cache(state), &remote.origin, pin).ok().map(Ok),
    };
    plan.remotes().filter_map(|(_, uses, remote)| Some((uses.written.clone(), find(uses, remote)?))).collect()
}

/// Fetches what `packages` lacks. An outage is no fault of the plan, so it is the error of the whole.
pub async fn complete(plan: &Plan, mut packages: Packages, observer: Arc<dyn Observer>) -> Result<Packages> {
    let missing = plan.remotes().filter(|(_, uses, _)| !packages.contains_key(&uses.written));
    let fetches = missing.map(async |(step, uses, remote)| {
        let fetch = async { Package::fetch(&Client::new(&step.name, step.timeout, observer.clone())?, remote).await };
        (step, uses, fetch.await)
    });
    for (step, uses, package) in join_all(fetches).await {
        match package {
            Err(error) if error.kind == ErrorKind::Transient => {
                return Err(error.about(format_args!("step {}: cannot fetch {}", step.name, uses.written)));
            }
            package => packages.insert(uses.written.clone(), package),
        };
    }
    Ok(packages)
}
