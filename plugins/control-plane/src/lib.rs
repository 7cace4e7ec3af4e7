//! The `control-plane` step.

mod address;
mod api;
mod component;
mod conflicts;
mod defaults;
mod overrides;

use bootwright_cluster::{Endpoint, Layout, Sandbox};
use bootwright_sdk::prelude::*;
use bootwright_sdk::process::Limits;
use component::{Component, StartContext, supervise};
use overrides::Overrides;

/// Runs the Kubernetes API server and, once that is ready, the controller manager and the scheduler. It ends
/// when all three answer and `admin.conf` works. The default flags are kubeadm's: only the API server listens
/// beyond loopback, with TLS, and with Node and RBAC authorisation. A component that exits during start-up is
/// restarted: until the step's timeout if etcd or the API server was unavailable, and otherwise three times.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Config {
    /// Holds `kube-apiserver`, `kube-controller-manager` and `kube-scheduler`.
    #[serde(default = "usual_bin_dir")]
    bin_dir: Path,
    /// The URL of etcd, or those of its members with commas between them, as `urls` of an `etcd` step has them.
    #[serde(default = "local_etcd")]
    etcd: Store,
    /// Another etcd for events, on this machine or not. Over https it must share the first one's CA.
    events_etcd: Option<Store>,
    /// The `dir` of a `pki` step.
    #[serde(default)]
    pki: Layout,
    /// How many nodes to expect. Above 100, it raises the API server's limits on requests in flight and the
    /// request rates of the other two: twofold up to 500 nodes, threefold up to 1,000, and so on.
    #[serde(default)]
    nodes: u32,
    /// For each of the three.
    #[serde(default)]
    limits: Limits,
    /// Gets `kube-apiserver.log` and the like.
    #[serde(default = "usual_log_dir")]
    log_dir: Path,
    /// The three run confined: they see their logs, `super-admin.conf` and the files that their flags name.
    #[serde(default)]
    sandbox: Sandbox,
    /// For kube-apiserver.
    #[serde(default)]
    apiserver: Overrides,
    /// For kube-controller-manager.
    #[serde(default)]
    controller_manager: Overrides,
    /// For kube-scheduler.
    #[serde(default)]
    scheduler: Overrides,
}

fn usual_bin_dir() -> Path {
    Path::new("/usr/local/bin")
}

fn usual_log_dir() -> Path {
    Path::new("/var/log")
}

fn local_etcd() -> Store {
    Store(vec![Endpoint::loopback(true, 2379)])
}

impl Config {
    fn stores(&self) -> impl Iterator<Item = &Store> {
        [&self.etcd].into_iter().chain(&self.events_etcd)
    }
}

/// The members of one etcd cluster.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
struct Store(Vec<Endpoint>);

impl Store {
    fn joined(&self, separator: &str) -> String {
        self.0.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(separator)
    }
}

impl TryFrom<String> for Store {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.split(',').map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl From<Store> for String {
    fn from(store: Store) -> Self {
        store.joined(",")
    }
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// Where this machine reaches the API server.
    url: Endpoint,
    /// The path of `admin.conf`.
    kubeconfig: Path,
}

fn grants(config: &Config) -> Result<Grants> {
    let components = Component::all(config, fs::peek_text)?;
    let [apiserver, ..] = &components;
    let grants = address::grant(Grants::default().read(config.pki.kubeconfig("super-admin")));
    let grants = api::grant(grants, &apiserver.url(), &apiserver.flags);
    components.iter().try_fold(grants, |grants, component| component.grant(grants))
}

fn run(config: Config) -> Result<Outcome<Outputs>> {
    let mut components = Component::all(&config, |path| fs::read_text(path).map(Some))?;
    let url = components[0].url();
    let admin = api::super_admin(&config.pki, &url)?;
    let [_, controller_manager, _] = &mut components;
    conflicts::remove_keyless_signers(&mut controller_manager.flags, &config.pki)?;
    components.iter().try_for_each(Component::check)?;
    // They share their grants, so whichever starts first is shown, and would make, the paths of all.
    let directories = components.iter().map(|component| config.sandbox.directories(&component.flags));
    let directories = directories.collect::<Result<Vec<_>>>()?.concat();
    components.iter().try_for_each(Component::make_log)?;
    let [apiserver, ..] = &mut components;
    address::settle(&mut apiserver.flags, &apiserver.listener)?;

    let context = StartContext { directories, admin };
    let [apiserver, clients @ ..] = &components;
    api::await_stores(&apiserver.flags)?;
    apiserver.start(&context)?;
    supervise(&components[..1], &context, || apiserver.check_ready(&context))?;
    api::check_service_address(&context.admin, &url, &apiserver.flags)?;

    clients.iter().try_for_each(|client| client.start(&context))?;
    supervise(&components, &context, || {
        components.iter().rev().try_for_each(|component| component.check_ready(&context))?;
        api::create_bindings(&context.admin, &url)
    })?;
    done(Outputs { url, kubeconfig: config.pki.kubeconfig("admin") })
}

plugin!("control-plane", grants, run);
