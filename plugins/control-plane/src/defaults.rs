//! The default flags: kubeadm's, and what the size of the cluster calls for.

use bootwright_cluster::{Endpoint, Flags, Layout, SERVICE_RANGE};

use crate::Config;

pub fn apiserver(config: &Config) -> Flags {
    let pki = &config.pki;
    let mut flags = serving(pki, "0.0.0.0", 6443);
    flags
        .set("etcd-servers", config.etcd.joined(","))
        .set("authorization-mode", "Node,RBAC")
        .set("enable-admission-plugins", "NodeRestriction")
        .set("enable-bootstrap-token-auth", true)
        .set("allow-privileged", true)
        .set("service-cluster-ip-range", SERVICE_RANGE)
        .set("service-account-issuer", "https://kubernetes.default.svc.cluster.local")
        .set("service-account-key-file", pki.pki().join("sa.pub"))
        .set("service-account-signing-key-file", pki.key("sa"))
        .set("kubelet-client-certificate", pki.certificate("apiserver-kubelet-client"))
        .set("kubelet-client-key", pki.key("apiserver-kubelet-client"))
        .set("kubelet-preferred-address-types", "InternalIP,ExternalIP,Hostname")
        .set("proxy-client-cert-file", pki.certificate("front-proxy-client"))
        .set("proxy-client-key-file", pki.key("front-proxy-client"));
    if let Some(events) = &config.events_etcd {
        flags.set("etcd-servers-overrides", format!("/events#{}", events.joined(";")));
    }
    if config.stores().flat_map(|store| &store.0).any(|url: &Endpoint| url.tls) {
        flags
            .set("etcd-cafile", pki.certificate("etcd/ca"))
            .set("etcd-certfile", pki.certificate("apiserver-etcd-client"))
            .set("etcd-keyfile", pki.key("apiserver-etcd-client"));
    }
    if config.nodes > 100 {
        let scale = scale(config.nodes).min(8);
        flags.set("max-requests-inflight", 400 * scale).set("max-mutating-requests-inflight", 200 * scale);
    }
    flags
}

pub fn controller_manager(config: &Config) -> Flags {
    let pki = &config.pki;
    let mut flags = client(config, "controller-manager", 10257, (20, 30));
    // It makes an account and a token for each of some forty controllers before any of them works.
    // At its own burst of 30 requests, that takes five seconds.
    flags.set("kube-api-burst", 300);
    flags
        .set("controllers", "*,bootstrapsigner,tokencleaner")
        .set("use-service-account-credentials", true)
        .set("service-account-private-key-file", pki.key("sa"))
        .set("root-ca-file", pki.certificate("ca"))
        .set("cluster-signing-cert-file", pki.certificate("ca"))
        .set("cluster-signing-key-file", pki.key("ca"));
    flags
}

pub fn scheduler(config: &Config) -> Flags {
    client(config, "scheduler", 10259, (50, 100))
}

/// How many times Kubernetes' own limits, which suit about 100 nodes, a larger cluster gets.
fn scale(nodes: u32) -> u32 {
    (1 + nodes.div_ceil(500)).min(10)
}

/// `rate` is the component's own default of requests a second, and of a burst.
fn client(config: &Config, name: &str, port: u16, rate: (u32, u32)) -> Flags {
    let mut flags = serving(&config.pki, "127.0.0.1", port);
    for flag in ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"] {
        flags.set(flag, config.pki.kubeconfig(name));
    }
    if config.nodes > 100 {
        let scale = scale(config.nodes);
        flags.set("kube-api-qps", rate.0 * scale).set("kube-api-burst", rate.1 * scale);
    }
    flags
}

/// All three serve the API server's certificate. Left alone, the other two would each make an RSA key
/// at every start, for a certificate that nobody can verify.
fn serving(pki: &Layout, address: &str, port: u16) -> Flags {
    let mut flags = Flags::default();
    flags
        .set("bind-address", address)
        .set("secure-port", port)
        .set("tls-cert-file", pki.certificate("apiserver"))
        .set("tls-private-key-file", pki.key("apiserver"))
        .set("client-ca-file", pki.certificate("ca"))
        .set("requestheader-client-ca-file", pki.certificate("front-proxy-ca"))
        .set("requestheader-allowed-names", "front-proxy-client")
        .set("requestheader-username-headers", "X-Remote-User")
        .set("requestheader-group-headers", "X-Remote-Group")
        .set("requestheader-extra-headers-prefix", "X-Remote-Extra-");
    flags
}
