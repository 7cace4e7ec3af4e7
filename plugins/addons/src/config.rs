//! The step's `with` block.

use bootwright_sdk::prelude::*;

use crate::identity::Id;

/// Keeps a Kubernetes cluster in step with a directory of manifests, as kube-addon-manager does:
/// creates, applies and prunes through the API, with no kubectl. See [addons.md](addons.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// The directory of manifests, read recursively, or one file.
    pub path: Path,
    /// A kubeconfig, or several joined by `:`. If none of them exists, `in-cluster` is used.
    pub kubeconfig: Option<String>,
    /// The kubeconfig's context. The default is its `current-context`.
    pub context: Option<String>,
    /// kubectl's `--kubeconfig` and `--context` flags, which override those keys. Any other flag is an error.
    pub kubectl_options: Option<String>,
    /// Access as a pod's service account.
    pub in_cluster: Option<InCluster>,
    /// The namespace of objects that name none.
    #[serde(default = "system_namespace")]
    pub namespace: String,
    /// A manifest to apply first of all at start-up, whatever its labels. It is never pruned.
    pub namespace_file: Option<Path>,
    /// A directory to apply to the `default` namespace at start-up, whatever its labels. It is never pruned.
    pub admission_controls: Option<Path>,
    /// What to do with an object that has no mode label.
    #[serde(default)]
    pub default_mode: Mode,
    /// Leave the addons alone unless this machine's controller manager holds its Lease.
    #[serde(default)]
    pub leader_election: bool,
    /// This machine's name in that Lease. The default is the host name.
    pub identity: Option<String>,
    /// Prune only these kinds, in place of all but Namespace, CustomResourceDefinition, PersistentVolume and
    /// PersistentVolumeClaim. Kinds are separated by spaces, each `Kind`, `group/Kind` or `group/version/Kind`.
    pub prune_only: Option<Kinds>,
    /// Prune these kinds as well. Naming one of those four lets the step destroy its data.
    pub prune_also: Option<Kinds>,
    /// Prune even when `path` holds no object at all.
    #[serde(default)]
    pub prune_when_empty: bool,
    /// Delete and create again an object of these kinds when an immutable field has changed.
    pub recreate: Option<Kinds>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InCluster {
    /// The value of `KUBERNETES_SERVICE_HOST`. Without it, this is not a pod.
    pub host: Option<String>,
    /// The value of `KUBERNETES_SERVICE_PORT`. The default is 443.
    pub port: Option<u16>,
    /// Where `token` and `ca.crt` are. The default is `/var/run/secrets/kubernetes.io/serviceaccount`.
    pub directory: Option<Path>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum Mode {
    #[default]
    Ignore,
    Reconcile,
    EnsureExists,
}

fn system_namespace() -> String {
    "kube-system".into()
}

impl Config {
    /// Of the values that become part of a URL.
    pub fn check(&self) -> Result<()> {
        let is_made_of = |text: &str, more: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c));
        if self.namespace.is_empty() || !is_made_of(&self.namespace, "-") {
            return Err(Error::invalid(format!("namespace: `{}` is not the name of a namespace", self.namespace)));
        }
        match self.in_cluster.as_ref().and_then(|pod| pod.host.as_ref()).filter(|host| !is_made_of(host, "-._:")) {
            Some(host) => Err(Error::invalid(format!("in-cluster.host: `{host}` is not a host name or an address"))),
            None => Ok(()),
        }
    }

    pub fn may_prune(&self, id: &Id) -> bool {
        let by_default = self.prune_only.as_ref().is_none_or(|kinds| kinds.0.is_empty()) && !id.holds_data();
        by_default || self.prune_only.iter().chain(&self.prune_also).any(|kinds| kinds.contain(id))
    }

    pub fn may_recreate(&self, id: &Id) -> bool {
        self.recreate.as_ref().is_some_and(|kinds| kinds.contain(id))
    }
}

/// Kinds, each with its group if one was given.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Kinds(Vec<(Option<String>, String)>);

impl Kinds {
    fn contain(&self, id: &Id) -> bool {
        let (group, kind) = id.group_kind();
        self.0.iter().any(|listed| listed.1 == kind && listed.0.as_ref().is_none_or(|listed| listed == group))
    }
}

impl TryFrom<String> for Kinds {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_kind = |kind: &str| kind.starts_with(char::is_uppercase) && kind.chars().all(char::is_alphanumeric);
        let parse = |word: &str| match word.split('/').collect::<Vec<_>>()[..] {
            [kind] if is_kind(kind) => Ok((None, kind.into())),
            ["core" | "" | "v1", kind] | ["core" | "", _, kind] if is_kind(kind) => Ok((Some("".into()), kind.into())),
            [group, kind] | [group, _, kind] if is_kind(kind) => Ok((Some(group.into()), kind.into())),
            _ => Err(format!("`{word}` is not a kind: write it as Deployment, apps/Deployment or apps/v1/Deployment")),
        };
        text.split_whitespace().map(parse).collect::<Result<_, _>>().map(Self)
    }
}
