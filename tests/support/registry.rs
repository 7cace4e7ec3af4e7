//! Docker's registry on loopback, with its storage in a lab.

use std::fs::File;
use std::path::PathBuf;
use std::process::Child;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value as Json, json};

use super::{Lab, Need, Reply, Server, tools, wait_until};

pub const REGISTRY: Need = Need::Tool("bin/docker-registry");
pub const LOGIN: &str = "ops:marker-password";
/// The token service accepts it in place of [`LOGIN`], as an OAuth refresh token.
pub const IDENTITY_TOKEN: &str = "marker-password+/=";
/// [`LOGIN`], with the password in bcrypt.
const HTPASSWD: &str = "ops:$2b$04$xuRCZ6ydD2N5O1yPPA1XBuPdjKTc3eZ6ghbaKxkxv3Nm9HPisy44W";

pub struct Registry {
    /// `HOST:PORT`.
    pub address: String,
    storage: PathBuf,
    process: Child,
}

impl Registry {
    pub fn start(lab: &Lab) -> Self {
        Self::with(lab, json!({}))
    }

    pub fn with_passwords(lab: &Lab) -> Self {
        lab.write("htpasswd", HTPASSWD);
        Self::with(lab, json!({"auth": {"htpasswd": {"realm": "lab", "path": "htpasswd"}}}))
    }

    /// Its certificate is `cert.pem`.
    pub fn with_tls(lab: &Lab) -> Self {
        make_certificate(lab);
        Self::with(lab, json!({"http": {"tls": {"certificate": "cert.pem", "key": "key.pem"}}}))
    }

    /// With a token service that lets anyone pull `public`, and gives [`LOGIN`] all that it asks for.
    pub fn with_tokens(lab: &Lab) -> Self {
        make_certificate(lab);
        let token = |name, actions: &str| {
            (format!("repository:{name}:{actions}"), signed_token(lab, name, &actions.split(',').collect::<Vec<_>>()))
        };
        let tokens = ["public", "private"].map(|name| [token(name, "pull"), token(name, "pull,push")]).concat();
        let service = Server::start(lab, move |request| {
            let is_post = request.method == "POST";
            let form = if is_post { &request.body } else { request.path.trim_start_matches("/token?").as_bytes() };
            let query: Vec<(String, String)> = url::form_urlencoded::parse(form).into_owned().collect();
            let asks = |name: &str, value: &str| query.contains(&(name.into(), value.into()));
            let permitted = match request.header("authorization") {
                _ if is_post => asks("grant_type", "refresh_token") && asks("refresh_token", IDENTITY_TOKEN),
                Some(given) => given == format!("Basic {}", BASE64_STANDARD.encode(LOGIN)),
                None => asks("scope", "repository:public:pull"),
            };
            match tokens.iter().find(|(scope, _)| permitted && asks("service", "lab") && asks("scope", scope)) {
                Some((_, token)) => Reply::new(200, json!({"token": token}).to_string()),
                None => Reply::new(401, ""),
            }
        });
        let realm = service.url("/token");
        let token = json!({"realm": realm, "service": "lab", "issuer": "lab", "rootcertbundle": "cert.pem"});
        Self::with(lab, json!({"auth": {"token": token}}))
    }

    fn with(lab: &Lab, mut config: Json) -> Self {
        let storage = lab.path("registry");
        config["version"] = "0.1".into();
        config["storage"] = json!({"filesystem": {"rootdirectory": storage}});
        config["http"]["addr"] = "127.0.0.1:0".into();
        lab.write("registry.yaml", config.to_string());
        let log = File::create(lab.path("registry.log")).unwrap();
        let mut command = lab.command(tools().join("bin/docker-registry"));
        command.args(["serve", "registry.yaml"]).stdout(log.try_clone().unwrap()).stderr(log);
        let mut registry = Self { address: String::new(), storage, process: command.spawn().unwrap() };
        wait_until("the registry listens", || {
            let log = lab.read("registry.log");
            let said = log.split_once("listening on ").and_then(|(_, rest)| rest.split_once(['"', ',']));
            said.map(|(address, _)| registry.address = address.into()).is_some()
        });
        registry
    }

    /// Where it keeps the blob or the manifest that has this digest.
    pub fn stored(&self, digest: &str) -> PathBuf {
        let hex = digest.trim_start_matches("sha256:");
        self.storage.join(format!("docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }

    pub fn json(&self, digest: &str) -> Json {
        serde_json::from_slice(&std::fs::read(self.stored(digest)).unwrap()).unwrap()
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn make_certificate(lab: &Lab) {
    lab.sh("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -keyout key.pem -out cert.pem \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE");
}

fn signed_token(lab: &Lab, repository: &str, actions: &[&str]) -> String {
    let certificate: String = lab.read("cert.pem").lines().filter(|line| !line.starts_with('-')).collect();
    let access = json!([{"type": "repository", "name": repository, "actions": actions}]);
    let parts = [
        json!({"alg": "RS256", "x5c": [certificate]}),
        json!({"iss": "lab", "aud": "lab", "exp": 1u64 << 33, "access": access}),
    ];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature =
        lab.sh(&format!("printf %s {signed} | openssl dgst -sha256 -sign key.pem | basenc --base64url -w0"));
    format!("{signed}.{}", signature.trim_end_matches('='))
}
