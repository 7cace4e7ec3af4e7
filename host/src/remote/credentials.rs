//! Docker's credential file, as `docker login` leaves it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use crate::error::{Error, IoContext, Result, optional};
use crate::plan::read_text;

const DOCKER_HUB: &str = "https://index.docker.io/v1/";
/// The user name with which a credential helper marks its secret as an identity token.
const IDENTITY_TOKEN_USER: &str = "<token>";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    auths: BTreeMap<String, Login>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

/// An entry of the file, or a helper's answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    /// `USER:PASSWORD` in base64.
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
    identitytoken: String,
    registrytoken: String,
}

#[derive(Clone)]
pub enum Credentials {
    /// The value of an `Authorization` header.
    Basic(String),
    /// An OAuth refresh token for the registry's token service, as `az acr login` stores.
    IdentityToken(String),
    /// A bearer token for the registry itself.
    RegistryToken(String),
}

impl Login {
    fn get_credentials(&self) -> Option<Credentials> {
        Some(match (self.auth.trim(), &*self.username) {
            _ if !self.registrytoken.is_empty() => Credentials::RegistryToken(self.registrytoken.clone()),
            _ if !self.identitytoken.is_empty() => Credentials::IdentityToken(self.identitytoken.clone()),
            ("", "") => return None,
            ("", IDENTITY_TOKEN_USER) => Credentials::IdentityToken(self.password.clone()),
            ("", user) => {
                Credentials::Basic(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", self.password))))
            }
            (auth, _) => Credentials::Basic(format!("Basic {auth}")),
        })
    }
}

pub fn file() -> PathBuf {
    let directory = std::env::var_os("DOCKER_CONFIG").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    directory.unwrap_or_else(|| std::env::home_dir().unwrap_or("/root".into()).join(".docker")).join("config.json")
}

/// The credentials for a registry, or why there are none.
pub async fn load_credentials(registry: &str, patience: Duration) -> Result<Credentials> {
    let path = file();
    let text = optional(read_text(&path)).cannot(format_args!("read {}", path.display()))?;
    // Only the place of an error is told, as its text could quote a password.
    let config: Config =
        serde_json::from_str(text.as_deref().filter(|text| !text.trim().is_empty()).unwrap_or("{}"))
            .map_err(|cause| Error::failed(format!("{} is malformed at line {}", path.display(), cause.line())))?;
    let server = if host_of(registry) == "docker.io" { DOCKER_HUB } else { registry };
    let helper = entry(&config.cred_helpers, server).unwrap_or(&config.creds_store);
    match entry(&config.auths, server).and_then(Login::get_credentials) {
        _ if !helper.is_empty() => ask_helper(helper, server, patience).await,
        Some(credentials) => Ok(credentials),
        None => Err(Error::failed(format!("{} has no credentials for {registry}", path.display()))),
    }
}

fn entry<'a, T>(entries: &'a BTreeMap<String, T>, server: &str) -> Option<&'a T> {
    let same_host = |(key, _): &(&String, _)| host_of(key).eq_ignore_ascii_case(host_of(server));
    entries.get(server).or_else(|| entries.iter().find(same_host).map(|(_, entry)| entry))
}

/// A key may be a URL.
fn host_of(key: &str) -> &str {
    match key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next().unwrap_or_default() {
        "index.docker.io" | "registry-1.docker.io" => "docker.io",
        host => host,
    }
}

async fn ask_helper(helper: &str, server: &str, patience: Duration) -> Result<Credentials> {
    let program = format!("docker-credential-{helper}");
    let ask = async {
        let mut command = tokio::process::Command::new(&program);
        let mut child = command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // A helper that does not read its input may still answer.
            let _ = stdin.write_all(server.as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(patience, ask).await.unwrap_or_else(|late| Err(late.into()));
    let login = serde_json::from_slice::<Login>(&output.cannot(format_args!("run {program}"))?.stdout).ok();
    login
        .and_then(|login| login.get_credentials())
        .ok_or_else(|| Error::failed(format!("{program} has no credentials for {server}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_by_its_host_and_port_alone() {
        let keys = ["https://r.example/v2/", "r.example:5000", "docker.io"];
        let entries: BTreeMap<String, usize> = keys.map(String::from).into_iter().zip(0..).collect();
        let found = ["r.example", "r.example:5000", DOCKER_HUB, "r.example.org", "r.example:500"];
        assert_eq!(found.map(|server| entry(&entries, server).copied()), [Some(0), Some(1), Some(2), None, None]);
    }
}
