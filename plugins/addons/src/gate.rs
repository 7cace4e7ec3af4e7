//! What must hold before the addons are touched: the cluster is up, and this master leads.

use bootwright_sdk::prelude::*;
use serde_json::Value;

use crate::api::{self, Api};

const SERVICE_ACCOUNT: &str = "/api/v1/namespaces/kube-system/serviceaccounts/default";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager";

/// Waits for the API server, and says whether the default service account exists. It needs no
/// token Secret: Kubernetes has made none since 1.24.
pub fn await_server(api: &Api) -> Result<bool> {
    let probe = |path| api.send_once(&[api.get(path).timeout(Duration::seconds(10))]).remove(0);
    wait::until("the API server", || match probe(SERVICE_ACCOUNT) {
        // A server that is starting has not loaded its roles yet.
        Err(refusal) if refusal.status == 403 && probe("/readyz").is_err_and(|ready| ready.status >= 500) => {
            Err(Error::transient(refusal.error.message))
        }
        Err(refusal) if refusal.status == 401 => Err(refusal.error).context("the API server refuses our credentials"),
        reply => Ok(api::found::<Value>(reply)?.is_some()),
    })
}

pub fn await_service_account(api: &Api) -> Result<()> {
    wait::until("ServiceAccount kube-system/default", || match await_server(api)? {
        true => Ok(()),
        false => Err(Error::transient("the controller manager has not created it yet")),
    })
}

/// Why this master does not lead, if it does not. The holder of the Lease is `HOSTNAME_UUID`.
pub fn reason_to_follow(api: &Api, identity: &str) -> Result<Option<String>> {
    let lease: Value = api::found(api.send(api.get(LEASE))).context("cannot tell who leads")?.unwrap_or_default();
    let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
    Ok(match holder.rsplit_once('_') {
        Some((host, _)) if host == identity => None,
        _ if holder.is_empty() => {
            Some("no controller manager holds the Lease kube-system/kube-controller-manager".into())
        }
        _ => Some(format!("this is {identity}, and {holder} holds the Lease")),
    })
}
