//! kubeadm's authorities, and what each one signs.

use std::collections::BTreeSet;

use bootwright_cluster::SERVICE_ADDRESS;
use bootwright_sdk::prelude::*;

use crate::Config;
use crate::certificate::{ADMINS_GROUP, HostName, MASTERS_GROUP, Role, Subject};

pub struct Family {
    /// The CA's files under `pki`, less the extension.
    pub file: &'static str,
    pub common_name: &'static str,
    /// Each is a `.crt` and a `.key` under `pki`.
    pub pairs: Vec<(&'static str, Subject)>,
    pub kubeconfigs: Vec<(&'static str, Subject)>,
}

pub fn families(config: &Config) -> Result<[Family; 3]> {
    let name = |text: &str| HostName::try_from(text.to_owned()).map_err(Error::invalid);
    let node = match &config.node_name {
        Some(node) => node.clone(),
        None => name(&step::current().hostname).context("set `node-name`, since the host name will not do")?,
    };
    let server = |role, common_name: &str, more: &[&str]| -> Result<Subject> {
        let known = ["localhost", "127.0.0.1", "::1"].iter().chain(more).map(|text| name(text));
        let mut names = known.collect::<Result<BTreeSet<_>>>()?;
        names.extend(config.names.iter().chain([&node]).cloned());
        Ok(Subject { names, ..Subject::new(role, common_name) })
    };
    let client = |common_name: &str, group| Subject { group, ..Subject::new(Role::Client, common_name) };
    let mut service = vec![SERVICE_ADDRESS, "kubernetes", "kubernetes.default", "kubernetes.default.svc"];
    service.push("kubernetes.default.svc.cluster.local");
    service.extend(config.server.as_ref().map(|server| &*server.host));
    let member = server(Role::ServerAndClient, &node.to_string(), &[])?;
    Ok([
        Family {
            file: "ca",
            common_name: "kubernetes",
            pairs: vec![
                ("apiserver", server(Role::Server, "kube-apiserver", &service)?),
                ("apiserver-kubelet-client", client("kube-apiserver-kubelet-client", None)),
            ],
            kubeconfigs: vec![
                ("admin", client("kubernetes-admin", Some(ADMINS_GROUP))),
                ("super-admin", client("kubernetes-super-admin", Some(MASTERS_GROUP))),
                ("controller-manager", client("system:kube-controller-manager", None)),
                ("scheduler", client("system:kube-scheduler", None)),
                ("kubelet", client(&format!("system:node:{node}"), Some("system:nodes"))),
            ],
        },
        Family {
            file: "front-proxy-ca",
            common_name: "front-proxy-ca",
            pairs: vec![("front-proxy-client", client("front-proxy-client", None))],
            kubeconfigs: Vec::new(),
        },
        Family {
            file: "etcd/ca",
            common_name: "etcd-ca",
            pairs: vec![
                ("etcd/server", member.clone()),
                ("etcd/peer", member),
                ("etcd/healthcheck-client", client("kube-etcd-healthcheck-client", None)),
                ("apiserver-etcd-client", client("kube-apiserver-etcd-client", None)),
            ],
            kubeconfigs: Vec::new(),
        },
    ])
}
