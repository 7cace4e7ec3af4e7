//! The step's `with` block, and what follows from it alone.

use std::collections::BTreeMap;

use bootwright_fetch::{Download, Settings, Source, Urls};
use bootwright_sdk::http::{Transfer, Unpack};
use bootwright_sdk::prelude::*;
use indexmap::IndexMap;

/// On Container-Optimized OS, /opt is read-only and cannot hold programs.
pub const TOOLBOX: &str = "/var/lib/toolbox";
const BOOT_CONFIG: &str = "kube_env.yaml";

/// Bootstraps a kops node: writes its conf files, downloads nodeup and runs it, unconfined, when any of
/// that has changed. Where systemd runs, the step succeeds only when `kops-configuration.service` has.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// Mirrors of nodeup, as in `download`; or a map of those by architecture (`amd64`, `arm64`).
    urls: ByArchitecture<Urls>,
    /// As in `download`, or a map of those by architecture. Without one, it is read from `URL.sha256`.
    hash: Option<ByArchitecture<String>>,
    /// The mirrors hold nodeup in xz, gzip or zstd.
    #[serde(default)]
    decompress: bool,
    /// With `decompress`, what `hash` is the hash of: the `decompressed` program, which is the default, or the
    /// `download`, as from kops 1.37.
    hash_of: Option<HashSubject>,
    /// Each conf file's name and text. nodeup reads `kube_env.yaml`.
    #[serde(default)]
    pub conf: BTreeMap<String, String>,
    /// Variables for nodeup, besides `PATH` and `HOME`. The values of those with `SECRET`, `TOKEN` or
    /// `PASSWORD` in their names are masked.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Without it `/opt/kops`, or `/var/lib/toolbox/kops` where `/var/lib/toolbox` is a directory.
    install_dir: Option<Path>,
    /// `split`, the default, has `bin` and `conf` directories. `flat` is that of the oldest scripts: one
    /// directory, by default `kubernetes-install` in `/var/cache` or `/var/lib/toolbox`.
    layout: Option<Layout>,
    /// Added to `--install-systemd-unit --conf=… --v=8`. A `--v` here replaces that one.
    #[serde(default)]
    args: Vec<String>,
    /// Kernel settings for this boot, made in this order before the download. One that fails is only a warning.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub sysctl: IndexMap<String, String>,
    /// Run `systemd-machine-id-setup` if the machine has no id. If that fails, it is only a warning.
    #[serde(default = "yes")]
    pub machine_id: bool,
    /// Restart journald before nodeup runs, so that it logs under a new machine id.
    #[serde(default)]
    pub restart_journald: bool,
    /// Give `proxy` and `no-proxy` to nodeup, `/etc/environment`, systemd, and apt or yum, as kops' `egressProxy` does.
    #[serde(default)]
    pub machine_proxy: bool,
    #[serde(flatten)]
    pub settings: Settings,
}

fn yes() -> bool {
    true
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum ByArchitecture<T> {
    Any(T),
    Each(BTreeMap<String, T>),
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Layout {
    Split,
    Flat,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum HashSubject {
    Download,
    Decompressed,
}

/// Where the files go.
pub struct Places {
    pub root: Path,
    pub conf: Path,
    pub nodeup: Path,
}

impl Config {
    pub fn places(&self, has_toolbox: bool) -> Places {
        let (usual, in_toolbox, bin, conf) = match self.layout.unwrap_or(Layout::Split) {
            Layout::Split => ("/opt/kops", "kops", "bin", "conf"),
            Layout::Flat => ("/var/cache/kubernetes-install", "kubernetes-install", "", ""),
        };
        let default = if has_toolbox { Path::new(TOOLBOX).join(in_toolbox) } else { Path::new(usual) };
        let root = self.install_dir.clone().unwrap_or(default);
        Places { conf: root.join(conf), nodeup: root.join(bin).join("nodeup"), root }
    }

    pub fn check_conf_names(&self) -> Result<()> {
        let is_program = |name: &str| name == "nodeup" && self.layout == Some(Layout::Flat);
        match self
            .conf
            .keys()
            .find(|name| matches!(&***name, "" | "." | "..") || name.contains('/') || is_program(name))
        {
            Some(name) => {
                Err(Error::invalid(format!("conf: {name:?} cannot be a conf file's name. Use one like {BOOT_CONFIG}")))
            }
            None => Ok(()),
        }
    }

    pub fn argv(&self, places: &Places) -> Vec<String> {
        let sets_level = self.args.iter().any(|arg| matches!(arg.split('=').next(), Some("--v" | "-v")));
        let conf = format!("--conf={}", places.conf.join(BOOT_CONFIG));
        let fixed = [places.nodeup.to_string(), "--install-systemd-unit".into(), conf];
        fixed.into_iter().chain((!sets_level).then(|| "--v=8".into())).chain(self.args.iter().cloned()).collect()
    }

    /// Those that the plan names, or this machine's if it names none.
    pub fn architectures(&self) -> Vec<String> {
        match (&self.urls, &self.hash) {
            (ByArchitecture::Each(urls), _) => urls.keys().cloned().collect(),
            (_, Some(ByArchitecture::Each(hashes))) => hashes.keys().cloned().collect(),
            _ => vec![step::current().arch],
        }
    }

    pub fn download(&self, architecture: &str, to: &Path) -> Result<Download<'_>> {
        let lacks =
            |what: &str| format!("there is no nodeup {what} for {architecture}: add one under `{architecture}`");
        let urls = match &self.urls {
            ByArchitecture::Any(urls) => urls,
            ByArchitecture::Each(urls) => urls.get(architecture).ok_or_else(|| Error::invalid(lacks("URL")))?,
        };
        let hash = match &self.hash {
            None => "",
            Some(ByArchitecture::Any(hash)) => hash,
            // A misspelt architecture must not quietly unpin the hash.
            Some(ByArchitecture::Each(hashes)) => {
                hashes.get(architecture).ok_or_else(|| Error::invalid(lacks("hash")))?
            }
        };
        let source = match hash.trim() {
            "" => Source::parse(urls, None).or_else(|_| Source::parse(urls, Some("sidecar"))),
            hash => Source::parse(urls, Some(hash)),
        };
        if !self.decompress && self.hash_of.is_some() {
            return Err(Error::invalid("`hash-of` requires `decompress: true`"));
        }
        let transfer = Transfer {
            unpack: if self.decompress { Unpack::Decompress } else { Unpack::None },
            checksum_of_decompressed: self.decompress && self.hash_of != Some(HashSubject::Download),
            attributes: Attributes::mode(0o755),
            ..Transfer::to(to)
        };
        Ok(Download { source: source?, settings: &self.settings, transfer })
    }
}
