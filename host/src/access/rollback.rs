//! Restores the last working definition of a service whose new definition does not start.

use serde::{Deserialize, Serialize};

use super::{Access, Ensured, Round, Shared};
use crate::error::{Error, Result};
use crate::machine::{Instance, Service};

/// Stored without secrets.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Definition {
    pub service: Service,
    pub fingerprint: String,
    /// The variables that hold a secret. Their stored values are empty, and are recovered from the running process.
    secret_variables: Vec<String>,
}

impl Definition {
    pub fn new(service: Service, fingerprint: String) -> Self {
        Self { service, fingerprint, secret_variables: Vec::new() }
    }
}

/// A service that the step has started, or found running.
pub(super) struct Deployment {
    new: Definition,
    previous: Option<Definition>,
    /// The step has seen the new definition exit.
    pub has_exited: bool,
}

pub(super) fn get_key(name: &str) -> String {
    format!("{name}.working")
}

impl Access {
    /// Must precede any change to the service. `running` is its present process: a stopped service is never restored.
    pub(super) fn begin_deployment(&self, new: Definition, running: Option<Instance>) {
        let name = new.service.name.clone();
        let mut deployments = self.round.deployments.lock().unwrap();
        if let Some(deployment) = deployments.get_mut(&name) {
            deployment.new = new;
            return;
        }
        let previous = running.and_then(|instance| load_working_definition(self.shared(), &name, instance));
        let previous = previous.filter(|old| old.service != new.service);
        deployments.insert(name, Deployment { new, previous, has_exited: false });
    }
}

/// `None` if there is no usable definition. A damaged record is replaced when the step succeeds.
fn load_working_definition(shared: &Shared, name: &str, running: Instance) -> Option<Definition> {
    let mut definition: Definition = shared.get_service_records().load(&get_key(name)).ok()??;
    for (variable, value) in &mut definition.service.program.env {
        if definition.secret_variables.contains(variable) {
            *value = shared.machine.services.read_variable(running, variable)?;
        }
    }
    Some(definition)
}

impl Round {
    /// Call it once the step has succeeded.
    pub fn save_working_definitions(&self) -> Result<()> {
        let mut deployments = self.deployments.lock().unwrap();
        deployments.values_mut().try_for_each(|deployment| {
            deployment.has_exited = false;
            self.save_definition(deployment.new.clone())
        })
    }

    fn save_definition(&self, mut definition: Definition) -> Result<()> {
        let (records, key) = (self.shared.get_service_records(), get_key(&definition.service.name));
        for (variable, value) in &mut definition.service.program.env {
            if self.log.secrets.appear_in(value.as_bytes()) || definition.secret_variables.contains(variable) {
                value.clear();
                definition.secret_variables.push(variable.clone());
            }
        }
        definition.secret_variables.sort();
        definition.secret_variables.dedup();
        if self.log.secrets.appear_in(&serde_json::to_vec(&definition.service).unwrap_or_default()) {
            records.remove(&key)
        } else {
            records.save(&key, &definition)
        }
    }

    /// Call it once the step has failed with `error`. It restores each service whose new definition has exited, and
    /// says so in `error`. Returns whether there was any.
    pub async fn roll_back(&self, error: &mut Error) -> bool {
        let deployments = std::mem::take(&mut *self.deployments.lock().unwrap());
        let mut is_rolled_back = false;
        for (name, Deployment { previous, has_exited, .. }) in deployments {
            let Some(previous) = previous else { continue };
            let ensured: Option<Ensured> = self.services.lock().unwrap().get(&name).cloned();
            if !has_exited && ensured.is_some_and(|ensured| ensured.is_alive(&self.shared)) {
                continue;
            }
            let _guard = self.shared.lock(format!("service {name}")).await;
            let outcome = match self.restore_service(&previous).await.and_then(|()| self.save_definition(previous)) {
                Ok(()) => {
                    self.log.changed(&format!("restored the last working definition of the service {name}"));
                    "was restored".into()
                }
                Err(cause) => format!("cannot be restored: {}", cause.message),
            };
            error.message = format!("The last working definition of {name} {outcome}. Cause: {}", error.message);
            is_rolled_back = true;
        }
        is_rolled_back
    }

    async fn restore_service(&self, Definition { service, fingerprint, .. }: &Definition) -> Result<()> {
        let machine = &self.shared.machine;
        let mounts = machine.disks.mounts()?;
        if let Some(point) = service.mounts.iter().find(|point| !mounts.iter().any(|mount| mount.at == **point)) {
            return Err(Error::failed(format!("its data is under {point}, which is not mounted")));
        }
        machine.services.install(service).await?;
        self.shared.start_service(service, fingerprint.clone()).await.map(drop)
    }
}
