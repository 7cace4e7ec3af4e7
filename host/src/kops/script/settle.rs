//! Derives the step's download and installation from what the script does on each kind of host.

use std::collections::BTreeSet;

use super::{Download, Reader};
use crate::kops::model::{self, DirectoryUse, Effects, Encoding, Host, Installation, SIDECAR};
use crate::kops::proxy::Proxy;
use crate::kops::{Read, Refusal};

const SCHEMES: [&str; 6] = ["https", "http", "s3", "gs", "azureblob", "file"];
const CREDENTIAL_WORDS: [&str; 3] = ["SECRET", "TOKEN", "PASSWORD"];
/// The output of `uname -m`, and the plan's name for it. The last stands for every other architecture.
const ARCHITECTURES: [(&str, Option<&str>); 3] =
    [("x86_64", Some("amd64")), ("aarch64", Some("arm64")), ("riscv64", None)];

/// What the script does on one host, whichever mirror answers.
struct Behaviour {
    /// The line that runs nodeup.
    line: usize,
    installation: Installation,
    encoding: Encoding,
    s3_region: Option<String>,
    source: Source,
}

#[derive(PartialEq)]
struct Source {
    urls: Vec<String>,
    hash: String,
}

impl Reader<'_> {
    pub(super) fn settle(&mut self) -> Read<()> {
        let (mut variables_read, mut behaviours) = (BTreeSet::new(), Vec::new());
        for (machine, architecture) in ARCHITECTURES {
            let usual = self.analyze_host(Host { machine, has_toolbox: false }, &mut variables_read)?;
            let on_toolbox = self.analyze_host(Host { machine, has_toolbox: true }, &mut variables_read)?;
            match (usual, on_toolbox) {
                (None, None) => {}
                (Some(usual), Some(on_toolbox)) if usual.source == on_toolbox.source => {
                    behaviours.push((architecture, usual, on_toolbox));
                }
                (Some(behaviour), _) | (_, Some(behaviour)) => return Err(self.refuse_difference(behaviour.line)),
            }
        }
        let Some((Some(_), usual, on_toolbox)) = behaviours.first() else {
            let cause = "the script never runs a nodeup that it has downloaded, verified and made executable: \
                check that it is complete and that a NODEUP_URL variable has a URL";
            return Err(Refusal::at(self.text.lines().count(), cause));
        };
        for (_, other, other_on_toolbox) in &behaviours {
            let is_uniform = other.installation == usual.installation
                && other_on_toolbox.installation == on_toolbox.installation
                && on_toolbox.installation
                    == Installation { root: on_toolbox.installation.root.clone(), ..usual.installation.clone() }
                && [other, other_on_toolbox]
                    .iter()
                    .all(|b| b.encoding == usual.encoding && b.s3_region == usual.s3_region);
            if !is_uniform {
                return Err(self.refuse_difference(other.line));
            }
        }
        for (name, (line, value)) in &self.variables {
            if !value.is_empty() && !variables_read.contains(&(name.clone(), value.clone())) {
                return Err(Refusal::at(
                    *line,
                    format!("the script does not use this value of {name}: delete the line"),
                ));
            }
        }
        if !self.script.conf.contains_key("kube_env.yaml") {
            return Err(Refusal::at(usual.line, "nodeup runs here, and kube_env.yaml has not been written"));
        }
        self.set_installation(usual, &on_toolbox.installation.root)?;
        (self.script.encoding, self.script.s3_region) = (usual.encoding, usual.s3_region.clone());
        if behaviours.len() == ARCHITECTURES.len()
            && behaviours.iter().all(|(_, other, _)| other.source == usual.source)
        {
            self.add_download(None, usual)?;
        } else {
            for (architecture, behaviour, _) in behaviours.iter().filter(|(architecture, ..)| architecture.is_some()) {
                self.add_download(*architecture, behaviour)?;
            }
        }
        self.settle_exports()
    }

    fn refuse_difference(&self, line: usize) -> Refusal {
        self.not_understood(
            line,
            "nodeup's directory, arguments or verification vary in a way that a plan cannot express",
        )
    }

    /// Returns `None` if the script runs no downloaded nodeup on this host.
    fn analyze_host(&self, host: Host, variables_read: &mut BTreeSet<(String, String)>) -> Read<Option<Behaviour>> {
        let mut effects = model::explore(&self.program, host).map_err(|refusal| self.quote_line(refusal))?;
        variables_read.append(&mut effects.variables_read);
        let downloaded =
            effects.launches.iter().find_map(|(launch, line)| Some((launch, *line, launch.source.as_ref()?.1)));
        let Some((first, line, encoding)) = downloaded else { return Ok(None) };
        let mut mirrors = BTreeSet::new();
        for (launch, line) in &effects.launches {
            let has_other_encoding = launch.source.as_ref().is_some_and(|(_, other)| *other != encoding);
            if launch.installation != first.installation || launch.hash != first.hash || has_other_encoding {
                return Err(self.refuse_difference(*line));
            }
            mirrors.extend(launch.source.iter().map(|(url, _)| url.as_str()));
        }
        self.check_directories(&effects, &first.installation)?;
        let reads_sidecar = first.hash == SIDECAR && encoding != Encoding::HashOfDecompressed;
        let mut urls = Vec::new();
        for (url, line) in &effects.urls {
            if mirrors.contains(url.as_str()) {
                urls.push(url.clone());
            } else if !reads_sidecar || !mirrors.contains(url.trim_suffix(".sha256")) {
                return Err(self.not_understood(*line, "this download is neither a mirror of nodeup nor its sidecar"));
            }
        }
        let (installation, source) = (first.installation.clone(), Source { urls, hash: first.hash.clone() });
        Ok(Some(Behaviour { line, installation, encoding, s3_region: effects.s3_region.clone(), source }))
    }

    fn check_directories(&self, effects: &Effects, Installation { root, is_flat, .. }: &Installation) -> Read<()> {
        let [bin, conf] = ["bin", "conf"].map(|name| if *is_flat { root.clone() } else { format!("{root}/{name}") });
        for ((directory_use, path), line) in &effects.directories {
            let cause = match directory_use {
                DirectoryUse::Create if ![root, &bin, &conf].contains(&path) => "this directory is not one of nodeup's",
                DirectoryUse::WriteConf if *path != conf => "this file is not in nodeup's conf directory",
                DirectoryUse::Download if *path != bin => "this file is not in nodeup's directory",
                _ => continue,
            };
            return Err(self.not_understood(*line, cause));
        }
        Ok(())
    }

    fn set_installation(&mut self, usual: &Behaviour, root_on_toolbox: &str) -> Read<()> {
        let Installation { root, is_flat, mut args } = usual.installation.clone();
        let (default_root, default_on_toolbox) = match is_flat {
            true => ("/var/cache/kubernetes-install", "/var/lib/toolbox/kubernetes-install"),
            false => ("/opt/kops", "/var/lib/toolbox/kops"),
        };
        if root_on_toolbox == root {
            self.script.install_dir = Some(root);
        } else if root_on_toolbox != default_on_toolbox {
            return Err(self.refuse_difference(usual.line));
        } else if root != default_root {
            self.script.notes.push(format!("the plan installs in {root} even where /var/lib/toolbox exists"));
            self.script.install_dir = Some(root);
        }
        // The step passes --v=8 unless it is given another level.
        if args.first().is_some_and(|first| first == "--v=8") {
            args.remove(0);
        } else if !args.iter().any(|arg| matches!(arg.split('=').next(), Some("--v" | "-v"))) {
            args.push("--v=0".into());
        }
        (self.script.is_flat, self.script.args) = (is_flat, args);
        Ok(())
    }

    fn add_download(&mut self, architecture: Option<&'static str>, behaviour: &Behaviour) -> Read<()> {
        let Source { urls, hash } = &behaviour.source;
        let find_line = |prefix: &str, text: &str| {
            let mut variables = self.variables.iter();
            let found = variables
                .find(|(name, (_, value))| name.starts_with(prefix) && value.split(',').any(|item| item == text));
            found.map_or(behaviour.line, |(_, (line, _))| *line)
        };
        let urls =
            urls.iter().map(|url| normalize_url(url).map_err(|cause| Refusal::at(find_line("NODEUP_URL", url), cause)));
        let urls = urls.collect::<Read<Vec<_>>>()?;
        let sha256 = match hash.as_str() {
            SIDECAR => None,
            "" => {
                let subject = architecture.unwrap_or("nodeup");
                self.script
                    .notes
                    .push(format!("the hash for {subject} is empty, so the plan reads it from URL.sha256"));
                None
            }
            hex if hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                Some(hex.to_ascii_lowercase())
            }
            other => {
                return Err(Refusal::at(
                    find_line("NODEUP_HASH", other),
                    "invalid SHA-256 hash: expected 64 hex digits",
                ));
            }
        };
        self.script.downloads.push(Download { architecture, urls, sha256 });
        Ok(())
    }

    /// Exported variables reach the script's curl as well as nodeup.
    fn settle_exports(&mut self) -> Read<()> {
        let script = &mut self.script;
        let first_set =
            |names: &[&str]| names.iter().find_map(|name| script.env.get(*name).filter(|value| !value.is_empty()));
        script.ca = first_set(&["CURL_CA_BUNDLE", "SSL_CERT_FILE"]).cloned();
        if let Some(name) = script.env.keys().find(|name| CREDENTIAL_WORDS.iter().any(|word| name.contains(word))) {
            script.notes.push(format!("the plan holds {name}, as the script did: keep it private, or use `secrets`"));
        }
        let is_proxy =
            |name: &str| ["http_proxy", "https_proxy", "all_proxy", "no_proxy"].contains(&&*name.to_ascii_lowercase());
        let Some((name, line)) = self.program.exports.iter().find(|(name, _)| is_proxy(name)) else { return Ok(()) };
        if script.machine_proxy {
            return Err(Refusal::at(*line, format!("the script exports {name}, and has a proxy block too: keep one")));
        }
        let proxy_for = |url: &String| match url.starts_with("http://") {
            true => first_set(&["http_proxy", "all_proxy", "ALL_PROXY"]),
            false => first_set(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
        };
        let mut proxies = script.downloads.iter().flat_map(|download| &download.urls).map(proxy_for);
        let chosen = proxies.next().flatten();
        if proxies.any(|other| other != chosen) {
            return Err(Refusal::at(
                *line,
                "the http and https mirrors have different proxies, and a step has one: make them equal",
            ));
        }
        let excludes = first_set(&["no_proxy", "NO_PROXY"]).cloned().unwrap_or_default();
        script.proxy = chosen.map(|url| Proxy { url: url.clone(), excludes });
        Ok(())
    }
}

fn normalize_url(url: &str) -> Result<String, String> {
    match url.split_once("://") {
        Some((scheme, _)) if SCHEMES.contains(&&*scheme.to_ascii_lowercase()) => Ok(url.into()),
        Some((scheme, _)) => Err(format!("a plan cannot fetch {scheme}://: use {}", SCHEMES.join(", "))),
        // As curl reads it.
        None => Ok(format!("http://{url}")),
    }
}
