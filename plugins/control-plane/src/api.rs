//! What the step asks of the API server, and of the stores behind it.

use std::net::IpAddr;

use bootwright_cluster::{Endpoint, Flags, Kubeconfig, Layout, PROBE_TIMEOUT, SERVICE_RANGE};
use bootwright_cluster::{mutual_tls, mutual_tls_from, read_issued};
use bootwright_sdk::http::{Request, Transport};
use bootwright_sdk::prelude::*;
use serde_json::json;

const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
const RBAC_GROUP: &str = "rbac.authorization.k8s.io";
/// The API server's own default, for a plan that removes `--service-cluster-ip-range`.
const BUILT_IN_SERVICE_RANGE: &str = "10.0.0.0/24";

struct Binding {
    name: &'static str,
    role: &'static str,
    subject_kind: &'static str,
    subject: &'static str,
}

/// As in kubeadm: they authorize `admin.conf`, and the API server's requests to kubelets.
const KUBEADM_BINDINGS: [Binding; 2] = [
    Binding {
        name: "kubeadm:cluster-admins",
        role: "cluster-admin",
        subject_kind: "Group",
        subject: "kubeadm:cluster-admins",
    },
    Binding {
        name: "kubeadm:apiserver-kubelet-client",
        role: "system:kubelet-api-admin",
        subject_kind: "User",
        subject: "kube-apiserver-kubelet-client",
    },
];

pub fn grant(grants: Grants, server: &Endpoint, flags: &Flags) -> Grants {
    let grants = grants.http("GET,POST", &server.at(BINDINGS));
    stores(flags).iter().flatten().fold(grants, |grants, url| grants.http("GET", &url.at("/version")))
}

/// The connection of `super-admin.conf`, which needs no role.
pub fn super_admin(pki: &Layout, server: &Endpoint) -> Result<Transport> {
    let path = pki.kubeconfig("super-admin");
    let kubeconfig = Kubeconfig::parse(&read_issued(&path)?).ok_or_else(|| {
        Error::failed(format!(
            "{path} does not embed one cluster and one user, with each value on a line of its own: \
             move it away, and run again to have a new one issued"
        ))
    })?;
    // A server beyond loopback may be a load balancer, on any port.
    if kubeconfig
        .server
        .parse()
        .is_ok_and(|named: Endpoint| named.is_loopback() && !(server.is_loopback() && named.port == server.port))
    {
        return Err(Error::invalid(format!(
            "the kubeconfigs in {} name {}, but the API server will be at {server}: set `server: {server}` in the pki step",
            pki.0, kubeconfig.server
        )));
    }
    let transport = mutual_tls(kubeconfig.ca, &kubeconfig.certificate, &kubeconfig.key);
    Ok(Transport { server_name: Some("kubernetes".into()), ..transport })
}

/// The members of each store that the flags name.
fn stores(flags: &Flags) -> Vec<Vec<Endpoint>> {
    let overrides = flags.get("etcd-servers-overrides").unwrap_or_default().split(',');
    let lists = flags.get("etcd-servers").into_iter().chain(overrides.filter_map(|item| Some(item.split_once('#')?.1)));
    lists.filter_map(|list| list.split([',', ';']).map(|url| url.parse().ok()).collect()).collect()
}

/// Without its stores the API server exits after 20 s, and says only that a deadline passed.
pub fn await_stores(flags: &Flags) -> Result<()> {
    let transport = match ["etcd-cafile", "etcd-certfile", "etcd-keyfile"].map(|flag| flags.get(flag)) {
        [Some(ca), Some(certificate), Some(key)] => mutual_tls_from(ca, certificate, key)?,
        [ca, ..] => Transport { ca: ca.map(read_issued).transpose()?, ..Transport::direct() },
    };
    for members in stores(flags) {
        let ask = |url: &Endpoint| transport.fetch(&Request::get(url.at("/version")).timeout(PROBE_TIMEOUT)).map(drop);
        // One member is enough. Failing that, the first one's error stands for all.
        let Some((first, others)) = members.split_first() else { continue };
        wait::until("etcd", || ask(first).or_else(|error| others.iter().find_map(|url| ask(url).ok()).ok_or(error)))?;
    }
    Ok(())
}

/// Creates the missing bindings. An existing one is never modified.
pub fn create_bindings(admin: &Transport, server: &Endpoint) -> Result<()> {
    // A cluster that lacks one binding is new, so the later ones need no lookup.
    let mut is_new_cluster = false;
    for binding in &KUBEADM_BINDINGS {
        let lookup = Request::get(server.at(&format!("{BINDINGS}/{}", binding.name)));
        if is_new_cluster || fs::optional(admin.fetch(&lookup))?.is_none() {
            create_binding(admin, server, binding).context(format_args!("cannot create {}", binding.name))?;
            is_new_cluster = true;
        }
    }
    Ok(())
}

fn create_binding(admin: &Transport, server: &Endpoint, binding: &Binding) -> Result<()> {
    let Binding { name, role, subject_kind, subject } = binding;
    let object = json!({
        "apiVersion": format!("{RBAC_GROUP}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": RBAC_GROUP, "kind": subject_kind, "name": subject}],
    });
    let request =
        Request::new("POST", server.at(BINDINGS)).header("content-type", "application/json").body(object.to_string());
    let response = http::send(admin, &request)?;
    // 409: it exists, or another master has just created it.
    if response.status != 409 {
        response.success()?;
        step::changed(format!("bound {subject} to {role}"));
    }
    Ok(())
}

/// Pods reach the API server at the first address of the service range, so its certificate must have that.
pub fn check_service_address(admin: &Transport, server: &Endpoint, flags: &Flags) -> Result<()> {
    let range = flags.get("service-cluster-ip-range").unwrap_or(BUILT_IN_SERVICE_RANGE);
    let Some(address) = first_address(range).filter(|_| range != SERVICE_RANGE) else { return Ok(()) };
    let as_a_pod = Transport { server_name: Some(address.to_string()), ..admin.clone() };
    let reply = http::send(&as_a_pod, &Request::get(server.at("/readyz")).timeout(PROBE_TIMEOUT));
    reply
        .map(drop)
        .context(format_args!("pods could not verify the API server: add {address} to `names` in the pki step"))
}

fn first_address(ranges: &str) -> Option<IpAddr> {
    let (network, prefix) = ranges.split(',').next()?.split_once('/')?;
    let prefix: u32 = prefix.parse().ok()?;
    Some(match network.parse().ok()? {
        IpAddr::V4(ip) => IpAddr::V4((ip.to_bits() & !u32::MAX.checked_shr(prefix)? | 1).into()),
        IpAddr::V6(ip) => IpAddr::V6((ip.to_bits() & !u128::MAX.checked_shr(prefix)? | 1).into()),
    })
}
