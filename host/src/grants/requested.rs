//! Grants that a plugin requests through `step.request-grant`, because the frozen `grant-set` has no field for them.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::Grants;
use crate::error::{Error, Result};
use crate::paths;

const MAX_REQUESTS: usize = 1024;

#[derive(Default)]
pub struct RequestedGrants {
    privileged_write: Mutex<BTreeSet<String>>,
    first_error: Mutex<Option<Error>>,
}

impl RequestedGrants {
    /// An invalid request is reported by [`Self::add_to`].
    pub fn request(&self, kind: &str, value: &str) {
        if let Err(error) = self.try_request(kind, value) {
            self.first_error.lock().unwrap().get_or_insert(error);
        }
    }

    fn try_request(&self, kind: &str, value: &str) -> Result<()> {
        if kind != "privileged-write" {
            let version = env!("CARGO_PKG_VERSION");
            return Err(Error::invalid(format!(
                "the plugin requests the grant kind `{kind:.64}`, which bootwright {version} does not support; \
                 upgrade bootwright"
            )));
        }
        let mut requested_paths = self.privileged_write.lock().unwrap();
        if requested_paths.len() >= MAX_REQUESTS {
            return Err(Error::invalid(format!("the plugin requests more than {MAX_REQUESTS} `{kind}` grants")));
        }
        requested_paths.insert(paths::normal(value)?);
        Ok(())
    }

    pub fn add_to(&self, mut grants: Grants) -> Result<Grants> {
        if let Some(error) = self.first_error.lock().unwrap().take() {
            return Err(error);
        }
        grants.privileged_write.append(&mut self.privileged_write.lock().unwrap());
        Ok(grants)
    }
}
