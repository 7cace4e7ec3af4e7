//! What the steps for Kubernetes and etcd share.

mod endpoint;
mod flags;
#[cfg(test)]
mod fuzz;
mod kubeconfig;
mod restart;
mod sandbox;

use bootwright_sdk::http::Transport;
use bootwright_sdk::prelude::*;

pub use endpoint::Endpoint;
pub use flags::{FlagMap, Flags};
pub use kubeconfig::Kubeconfig;
pub use restart::RestartPolicy;
pub use sandbox::{Sandbox, inputs};

/// The default range of service addresses, and the API server's address in it.
pub const SERVICE_RANGE: &str = "10.96.0.0/12";
pub const SERVICE_ADDRESS: &str = "10.96.0.1";

/// For one request to a daemon that may still be starting.
pub const PROBE_TIMEOUT: Duration = Duration::seconds(10);

/// A directory in kubeadm's layout: kubeconfigs at the top, certificates and keys under `pki`.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Layout(pub Path);

impl Default for Layout {
    fn default() -> Self {
        Self(Path::new("/etc/kubernetes"))
    }
}

impl Layout {
    pub fn pki(&self) -> Path {
        self.0.join("pki")
    }

    pub fn certificate(&self, name: &str) -> Path {
        self.pki().join(&format!("{name}.crt"))
    }

    pub fn key(&self, name: &str) -> Path {
        self.pki().join(&format!("{name}.key"))
    }

    pub fn kubeconfig(&self, name: &str) -> Path {
        self.0.join(&format!("{name}.conf"))
    }
}

/// Refuses the content of a file that is too large to be what it should be, before it is parsed.
pub fn at_most<T: AsRef<[u8]>>(mebibytes: usize, path: &str, content: T) -> Result<T> {
    match content.as_ref().len() {
        size if size <= mebibytes << 20 => Ok(content),
        size => Err(Error::failed(format!("{path} has {size} bytes, and the limit is {mebibytes} MiB"))),
    }
}

/// Reads certificates, a key, a token or a kubeconfig of one user.
pub fn read_credential(path: &str) -> Result<String> {
    at_most(1, path, fs::read_text(path)?)
}

/// Reads a file that the `pki` step makes.
pub fn read_issued(path: &str) -> Result<String> {
    fs::optional(read_credential(path))?.ok_or_else(|| {
        Error::failed(format!("{path} is missing: run a `pki` step first, and give its `dir` as `pki` here"))
    })
}

/// A direct connection with a client certificate. The arguments are PEM texts.
pub fn mutual_tls(ca: String, certificate: &str, key: &str) -> Transport {
    step::mark_secret(key);
    Transport { ca: Some(ca), identity: Some(format!("{certificate}\n{key}")), ..Transport::direct() }
}

/// As [`mutual_tls`], from the files at these paths.
pub fn mutual_tls_from(ca: &str, certificate: &str, key: &str) -> Result<Transport> {
    Ok(mutual_tls(read_issued(ca)?, &read_issued(certificate)?, &read_issued(key)?))
}
