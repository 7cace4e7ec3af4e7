//! Which kinds the server serves. Only the groups that are needed are looked up.

use std::collections::{BTreeMap, BTreeSet};

use bootwright_sdk::prelude::*;

use crate::api::{self, Api};
use crate::identity::{Id, Resource, escape, split_api_version, version_path};

#[derive(Default)]
pub struct Discovery {
    resources: Vec<Resource>,
    /// Lookups that failed, by group. That is no proof that a kind is gone.
    failures: BTreeMap<String, Error>,
}

#[derive(Deserialize)]
struct ResourceList {
    resources: Option<Vec<Listed>>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    kind: String,
    namespaced: bool,
}

#[derive(Deserialize)]
struct Group {
    versions: Vec<GroupVersion>,
}

#[derive(Deserialize)]
struct GroupVersion {
    version: String,
}

impl Discovery {
    pub fn read(api: &Api, ids: &[&Id]) -> Self {
        let mut discovery = Self::default();
        let asked: BTreeSet<_> = ids.iter().map(|id| split_api_version(&id.api_version)).collect();
        discovery.look_up(api, &asked);

        // A kind that is not in the version asked for may be in another, as after an upgrade.
        let unserved = ids.iter().filter(|id| matches!(discovery.find(id), Ok(None)));
        let groups: BTreeSet<_> = unserved.map(|id| id.group_kind().0).filter(|group| !group.is_empty()).collect();
        let requests: Vec<_> = groups.iter().map(|group| api.get(&format!("/apis/{}", escape(group)))).collect();
        let mut others = Vec::new();
        for (group, reply) in groups.into_iter().zip(api.send_all(&requests)) {
            match api::found::<Group>(reply) {
                Ok(found) => {
                    others.extend(found.into_iter().flat_map(|found| found.versions).map(|v| (group, v.version)))
                }
                Err(error) => discovery.fail(group, error),
            }
        }
        let others = others.iter().map(|(group, version)| (*group, version.as_str()));
        discovery.look_up(api, &others.filter(|other| !asked.contains(other)).collect());
        discovery
    }

    fn look_up(&mut self, api: &Api, versions: &BTreeSet<(&str, &str)>) {
        let requests: Vec<_> = versions.iter().map(|(group, version)| api.get(&version_path(group, version))).collect();
        for (&(group, version), reply) in versions.iter().zip(api.send_all(&requests)) {
            let listed = match api::found::<ResourceList>(reply) {
                Ok(list) => list.and_then(|list| list.resources).unwrap_or_default(),
                Err(error) => {
                    self.fail(group, error);
                    continue;
                }
            };
            for Listed { name, kind, namespaced } in listed.into_iter().filter(|listed| !listed.name.contains('/')) {
                self.add(Resource {
                    group: group.into(),
                    kind,
                    plural: name,
                    namespaced,
                    versions: vec![version.into()],
                });
            }
        }
    }

    pub fn add(&mut self, resource: Resource) {
        match self.resources.iter_mut().find(|known| known.kind == resource.kind && known.group == resource.group) {
            Some(known) => known.versions.extend(resource.versions),
            None => self.resources.push(resource),
        }
    }

    pub fn fail(&mut self, group: &str, error: Error) {
        self.failures.insert(group.into(), error);
    }

    /// The object's kind, in the versions that could be looked up.
    pub fn known(&self, id: &Id) -> Option<&Resource> {
        self.resources.iter().find(|known| (&*known.group, &*known.kind) == id.group_kind())
    }

    /// As `known`, but an error if the object's version may be among those that could not be.
    pub fn find(&self, id: &Id) -> Result<Option<&Resource>> {
        let resource = self.known(id);
        match self.failures.get(id.group_kind().0) {
            Some(error) if !resource.is_some_and(|resource| resource.serves(id)) => {
                Err(error.clone()).context(format_args!("cannot look up {}", id.api_version))
            }
            _ => Ok(resource),
        }
    }

    /// Where the object can be read now, if its kind is served.
    pub fn collection(&self, id: &Id) -> Result<Option<String>> {
        let Some(resource) = self.find(id)? else { return Ok(None) };
        let version = if resource.serves(id) { split_api_version(&id.api_version).1 } else { &resource.versions[0] };
        Ok(Some(resource.collection(version, id)))
    }
}
