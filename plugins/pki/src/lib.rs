//! The `pki` step.

mod catalog;
mod certificate;
mod clock;
mod files;
#[cfg(test)]
mod fuzz;
mod key;
mod leaves;
mod relocation;
mod roots;

use bootwright_cluster::{Endpoint, Layout};
use bootwright_sdk::prelude::*;
use certificate::HostName;
use clock::ClockTrust;
use files::Files;
use leaves::Issuer;

/// Makes a control plane's certificates and kubeconfigs in kubeadm's layout, with P-256 keys. It keeps
/// what is valid, renews what nears its end or lacks a name, and never replaces a CA's key. It waits while
/// the clock is before 2026, and corrects the dates of certificates that were issued under a wrong clock.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Config {
    /// Gets the kubeconfigs, and the certificates and keys under `pki`.
    #[serde(default)]
    dir: Layout,
    /// DNS names and IP addresses for the API server and etcd, besides the node's name, loopback and
    /// those of the `kubernetes` service. A renewal keeps old names: delete a certificate to drop one.
    #[serde(default)]
    names: Vec<HostName>,
    /// A directory with the cluster's `ca`, `front-proxy-ca` and `etcd/ca` (each `.crt` and `.key`) and
    /// `sa.key`, such as a copy of another master's `pki`. Keys are P-256, P-384 or RSA. With it, none of these is
    /// made.
    ca: Option<Path>,
    /// The API server's URL in the kubeconfigs. Without it, new ones get `https://127.0.0.1:6443`.
    server: Option<Endpoint>,
    /// The machine's name in the cluster; its host name without it.
    node_name: Option<HostName>,
    /// The life of a new certificate; 365d without it. A new CA lasts ten years.
    validity: Option<Duration>,
    /// Renew a certificate with less than this left; a quarter of `validity` without it.
    renew_before: Option<Duration>,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// What `etcd` and `control-plane` take as `pki`.
    dir: Layout,
    /// The path of the cluster's CA certificate.
    ca: Path,
    /// The path of `admin.conf`.
    kubeconfig: Path,
}

impl Config {
    fn server(&self) -> Endpoint {
        self.server.clone().unwrap_or_else(|| Endpoint::loopback(true, 6443))
    }

    fn validity(&self) -> Duration {
        self.validity.unwrap_or(Duration::seconds(365 * 86_400))
    }

    fn renew_before(&self) -> Duration {
        self.renew_before.unwrap_or(Duration(self.validity().0 / 4))
    }
}

fn grants(config: &Config) -> Result<Grants> {
    if config.renew_before() >= config.validity() {
        return Err(Error::invalid("`renew-before` must be shorter than `validity`, or every run would renew"));
    }
    if !config.server().tls {
        return Err(Error::invalid("`server` must be an https:// URL"));
    }
    let grants = relocation::grant(config, Grants::default().write(&config.dir.0));
    Ok(config.ca.iter().fold(grants, Grants::read))
}

fn run(config: Config) -> Result<Outcome<Outputs>> {
    relocation::check(&config)?;
    clock::await_plausible_time()?;
    let files = match prepare_files(&config, ClockTrust::Unconfirmed) {
        Err(cause) if cause.kind == ErrorKind::Transient => {
            clock::await_synchronization(&cause);
            prepare_files(&config, ClockTrust::Trusted)?
        }
        result => result?,
    };
    files.commit()?;
    relocation::save_directory(&config)?;
    done(Outputs { ca: config.dir.certificate("ca"), kubeconfig: config.dir.kubeconfig("admin"), dir: config.dir })
}

fn prepare_files(config: &Config, clock_trust: ClockTrust) -> Result<Files> {
    let mut files = Files::default();
    for family in catalog::families(config)? {
        let authority = roots::authority(config, &family, clock_trust, &mut files)?;
        let issuer = Issuer { config, authority, file: family.file, clock_trust };
        for (name, subject) in &family.pairs {
            issuer.pair(name, subject, &mut files)?;
        }
        for (name, subject) in &family.kubeconfigs {
            issuer.kubeconfig(name, subject, &mut files)?;
        }
    }
    roots::service_account_keys(config, &mut files)?;
    Ok(files)
}

plugin!("pki", grants, run);
