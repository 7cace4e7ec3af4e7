//! The part of the OCI distribution protocol that one manifest and its blobs need.

use serde_json::Value as Json;
use url::Url;

use super::client::{Client, Headers};
use super::credentials::{Credentials, load_credentials};
use super::manifest::{self, Manifest};
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::grants::shown_url;
use crate::plan::{Image, is_loopback, is_safe_from_others};
use crate::runner::Plugin;
use crate::runtime::Wasm;
use crate::wit::http::Response;

/// Without these a registry says of a container image that it is not there.
const OTHER_MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

const MAX_REDIRECTS: usize = 10;

pub enum Purpose {
    Pull,
    Push,
}

pub struct Registry<'a> {
    client: &'a Client,
    image: &'a Image,
    purpose: Purpose,
    authorization: Option<String>,
    /// Why the registry was given no credentials.
    anonymous: Option<Error>,
}

/// Gives the pin.
pub async fn push(client: &Client, image: &Image, plugin: &Plugin, wasm: &Wasm) -> Result<Digest> {
    let mut registry = Registry::new(client, image, Purpose::Push);
    let config = manifest::config(plugin, wasm);
    registry.upload(wasm.digest, &wasm.bytes).await?;
    registry.upload(Digest::of(&config), &config).await?;
    let manifest = Manifest::describing(plugin, wasm, &config);
    let url = registry.url(&format!("manifests/{}", image.tag))?;
    registry.send("PUT", &url, ("content-type", manifest::MEDIA_TYPE), &manifest.bytes).await?;
    Ok(manifest.digest)
}

impl<'a> Registry<'a> {
    pub fn new(client: &'a Client, image: &'a Image, purpose: Purpose) -> Self {
        Self { client, image, purpose, authorization: None, anonymous: None }
    }

    pub async fn manifest(&mut self, pin: Option<Digest>) -> Result<Manifest> {
        let url = self.url(&format!("manifests/{}", pin.map_or_else(|| self.image.tag.clone(), String::from)))?;
        let accepted = format!("{}, {OTHER_MANIFESTS}", manifest::MEDIA_TYPE);
        let (_, response) = self.send("GET", &url, ("accept", &accepted), &[]).await?;
        Manifest::parse(response.body, pin).map_err(|error| error.about("its manifest"))
    }

    /// Comes after a request that has signed in.
    pub async fn blob(&self, digest: Digest) -> Result<Wasm> {
        let url = self.url(&format!("blobs/{digest}"))?;
        self.client.download(&url, self.headers_for(&url), Some(digest)).await
    }

    async fn upload(&mut self, digest: Digest, bytes: &[u8]) -> Result<()> {
        let binary = ("content-type", "application/octet-stream");
        let start = self.url("blobs/uploads/")?;
        let (final_url, opened) = self.send("POST", &start, binary, &[]).await?;
        let location = header(&opened, "location").next();
        let location = location.ok_or_else(|| Error::failed("the registry names no place to upload to"))?;
        let mut url = self.resolve_url(&final_url, location)?;
        url.query_pairs_mut().append_pair("digest", &digest.to_string());
        self.send("PUT", &url, binary, bytes).await.map(drop)
    }

    fn url(&self, reference: &str) -> Result<Url> {
        self.resolve_url(&self.image.api, reference)
    }

    /// Also for the URLs that the registry gives, which must be as safe as its own.
    fn resolve_url(&self, base: &Url, reference: &str) -> Result<Url> {
        let url = base.join(reference);
        match url.map_err(|cause| Error::failed(format!("the registry gives a malformed URL: {cause}")))? {
            url if is_safe_from_others(&url) && is_loopback(&url) <= is_loopback(&self.image.api) => Ok(url),
            url => Err(Error::denied(format!(
                "denied: the registry sends us to {}, which has no TLS or lies on this machine",
                shown_url(&url)
            ))),
        }
    }

    fn headers_for(&self, url: &Url) -> Headers {
        authorized(self.authorization.clone().filter(|_| url.origin() == self.image.api.origin()))
    }

    /// Returns the URL that answered. The client follows the redirects of a `GET`. Any other request is repeated here
    /// at the new location, with its method and body.
    async fn send(
        &mut self,
        method: &str,
        url: &Url,
        extra_header: (&str, &str),
        body: &[u8],
    ) -> Result<(Url, Response)> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_authorized(method, &url, extra_header, body).await?;
            let is_redirect = matches!(response.status, 301 | 302 | 307 | 308);
            let Some(location) = header(&response, "location").next().filter(|_| is_redirect) else {
                return self.success(method, &url, response).map(|response| (url, response));
            };
            url = self.resolve_url(&url, location)?;
        }
        Err(Error::failed(format!("{method} {}: more than {MAX_REDIRECTS} redirects", shown_url(&url))))
    }

    /// Signs in when the registry asks, which it does again once a token has expired.
    async fn send_authorized(
        &mut self,
        method: &str,
        url: &Url,
        (name, value): (&str, &str),
        body: &[u8],
    ) -> Result<Response> {
        let headers = |registry: &Self| [registry.headers_for(url), vec![(name.into(), value.into())]].concat();
        let response = self.client.send(method, url, headers(self), body).await?;
        if response.status != 401 || url.origin() != self.image.api.origin() {
            return Ok(response);
        }
        self.sign_in(&response).await?;
        self.client.send(method, url, headers(self), body).await
    }

    async fn sign_in(&mut self, refusal: &Response) -> Result<()> {
        let credentials = load_credentials(&self.image.registry, self.client.patience).await;
        // A public plugin needs a token too, and gets it without credentials.
        self.anonymous = credentials.clone().err();
        let bearer = header(refusal, "www-authenticate").find_map(|challenge| {
            challenge.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        });
        self.authorization = match (bearer, credentials.ok()) {
            (_, Some(Credentials::RegistryToken(token))) => Some(format!("Bearer {token}")),
            (Some((_, parameters)), credentials) => {
                Some(format!("Bearer {}", self.token(parameters, credentials).await?))
            }
            (None, Some(Credentials::Basic(authorization))) => Some(authorization),
            (None, _) => None,
        };
        Ok(())
    }

    async fn token(&self, challenge: &str, credentials: Option<Credentials>) -> Result<String> {
        let realm =
            parameter(challenge, "realm").ok_or_else(|| Error::failed("the registry names no token service"))?;
        let mut url = self.url(realm)?;
        let actions = match self.purpose {
            Purpose::Pull => "pull",
            Purpose::Push => "pull,push",
        };
        let scope = format!("repository:{}:{actions}", self.image.repository);
        let service = parameter(challenge, "service").map(|service| ("service", service));
        let parameters: Vec<(&str, &str)> = service.into_iter().chain([("scope", scope.as_str())]).collect();
        let (method, headers, body) = match credentials {
            Some(Credentials::IdentityToken(token)) => {
                let form = url::form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(parameters)
                    .extend_pairs([
                        ("grant_type", "refresh_token"),
                        ("client_id", "bootwright"),
                        ("refresh_token", &token),
                    ])
                    .finish();
                ("POST", vec![("content-type".into(), "application/x-www-form-urlencoded".into())], form)
            }
            other => {
                url.query_pairs_mut().extend_pairs(parameters);
                let basic =
                    if let Some(Credentials::Basic(authorization)) = other { Some(authorization) } else { None };
                ("GET", authorized(basic), String::new())
            }
        };
        let response = self.success(method, &url, self.client.send(method, &url, headers, body.as_bytes()).await?)?;
        let json: Json = serde_json::from_slice(&response.body).unwrap_or_default();
        let token = json["token"].as_str().or(json["access_token"].as_str());
        token.map(Into::into).ok_or_else(|| Error::failed(format!("{} gives no token", shown_url(&url))))
    }

    fn success(&self, method: &str, url: &Url, response: Response) -> Result<Response> {
        let login = format!("`docker login {}`", self.image.registry);
        let remedy = match (response.status, &self.anonymous) {
            (200..300, _) => return Ok(response),
            (401 | 403, Some(cause)) => format!(". {}: run {login}", cause.message),
            (401 | 403, None) => format!(". The credentials are wrong or do not permit this: run {login}"),
            (404, _) => ". Check the repository and the tag".into(),
            _ => String::new(),
        };
        let json: Json = serde_json::from_slice(&response.body).unwrap_or_default();
        let said = json["errors"][0]["message"].as_str().map(|said| format!(" ({said:.200})")).unwrap_or_default();
        Err(Error::failed(format!("{method} {}: status {}{said}{remedy}", shown_url(url), response.status)))
    }
}

fn authorized(authorization: Option<String>) -> Headers {
    authorization.map(|value| ("authorization".into(), value)).into_iter().collect()
}

fn header<'a>(response: &'a Response, name: &'a str) -> impl Iterator<Item = &'a str> {
    response.headers.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
}

/// Of a challenge: `realm="https://auth.example/token",service=registry`.
pub(super) fn parameter<'a>(mut rest: &'a str, wanted: &str) -> Option<&'a str> {
    loop {
        let (name, after) = rest.split_once('=')?;
        let value;
        (value, rest) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.trim().split_once(',').unwrap_or((after.trim(), "")),
        };
        if name.trim_matches([',', ' ']).eq_ignore_ascii_case(wanted) {
            return Some(value);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::events::Silence;
    use crate::plan::{Origin, Remote};

    #[test]
    fn a_challenge_may_hold_commas_and_bare_values() {
        let challenge = r#"scope="repository:a:pull,push", Realm="https://auth.example/t?a=b",service=reg"#;
        assert_eq!(parameter(challenge, "realm"), Some("https://auth.example/t?a=b"));
        assert_eq!((parameter(challenge, "service"), parameter(challenge, "a")), (Some("reg"), None));
    }

    #[test]
    fn a_registry_cannot_steer_credentials_to_an_unsafe_place() {
        let Origin::Registry(image) = Remote::parse("oci://r.example/a:1").unwrap().origin else { panic!() };
        let client = Client::new("", None, Arc::new(Silence)).unwrap();
        let registry = Registry { authorization: Some("ours".into()), ..Registry::new(&client, &image, Purpose::Push) };
        for url in ["http://r.example/token", "http://127.0.0.1:2375/", "https://localhost/"] {
            assert!(registry.url(url).unwrap_err().message.contains("no TLS or lies on this machine"), "{url}");
        }
        let sent = |url| registry.headers_for(&registry.url(url).unwrap()).len();
        assert_eq!([sent("/v2/a/blobs/uploads/1"), sent("https://store.example/1")], [1, 0]);
    }
}
