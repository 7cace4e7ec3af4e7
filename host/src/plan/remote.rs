//! A plugin that lies in a registry or at a URL.

use url::{Host, Url};

use crate::digest::Digest;

#[derive(Clone)]
pub struct Remote {
    pub origin: Origin,
    /// Of the manifest in a registry, or of the file at a URL. From the reference, or else the lock file.
    pub pin: Option<Digest>,
}

#[derive(Clone)]
pub enum Origin {
    Registry(Image),
    Url(Url),
}

#[derive(Clone)]
pub struct Image {
    /// `HOST` or `HOST:PORT`, as credentials are filed.
    pub registry: String,
    pub repository: String,
    pub tag: String,
    /// Ends in `/v2/REPOSITORY/`.
    pub api: Url,
}

impl Remote {
    /// `oci://HOST/REPOSITORY[:TAG][@DIGEST]` or `https://HOST/PATH[@DIGEST]`.
    pub fn parse(written: &str) -> Result<Self, String> {
        let digest_at = written.rfind('@').filter(|at| written[*at..].contains(':') && !written[*at..].contains('/'));
        let (place, pin) = match digest_at {
            Some(at) => (&written[..at], Some(written[at + 1..].to_owned().try_into()?)),
            None => (written, None),
        };
        let origin = match place.strip_prefix("oci://") {
            Some(name) => Origin::Registry(Image::parse(name)?),
            None => Origin::Url(file_url(place)?),
        };
        Ok(Self { origin, pin })
    }
}

impl Image {
    fn parse(name: &str) -> Result<Self, String> {
        const FORM: &str = "write it as oci://HOST/REPOSITORY:TAG";
        let (registry, rest) = name.split_once('/').ok_or(format!("the reference names no repository: {FORM}"))?;
        let (repository, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        if !repository.split('/').all(is_word) || repository.contains(|c: char| c.is_ascii_uppercase()) {
            return Err(format!("{repository:?} is no repository: use small letters, digits, `.`, `_`, `-` and `/`"));
        }
        if !is_word(tag) || tag.len() > 128 {
            return Err(format!("{tag:?} is no tag: use up to 128 letters, digits, `.`, `_` and `-`"));
        }
        let registry = registry.to_lowercase();
        let host = if registry == "docker.io" { "registry-1.docker.io" } else { &registry };
        let at = |scheme| {
            let url = Url::parse(&format!("{scheme}://{host}/v2/{repository}/")).ok();
            // The URL parser drops tabs and line breaks, and with no host left it would take `v2` for one.
            let is_stray = |c: char| c.is_control() || "@?#\\".contains(c);
            let url = url.filter(|_| !host.is_empty() && !host.contains(is_stray));
            url.ok_or(format!("the registry is not HOST or HOST:PORT: {FORM}"))
        };
        let api = if is_loopback(&at("https")?) { at("http")? } else { at("https")? };
        Ok(Self { registry, repository: repository.into(), tag: tag.into(), api })
    }
}

fn file_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|cause| format!("the URL is malformed: {cause}"))?;
    if !is_safe_from_others(&url) {
        Err("a remote plugin comes from oci:// or https://. Plain http:// is for loopback only".into())
    } else if !url.username().is_empty() || url.password().is_some() {
        Err("a plugin's URL holds no credentials, as it is shown and goes into the lock file".into())
    } else if url.fragment().is_some() {
        Err("a plugin's URL has no `#`: to pin it, end it in @sha256:HEX".into())
    } else {
        Ok(url)
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Whether nobody on the network can read or change the exchange.
pub fn is_safe_from_others(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(written: &str) -> (String, Option<Digest>) {
        let Remote { origin, pin } = Remote::parse(written).unwrap();
        match origin {
            Origin::Registry(image) => (format!("{} {}", image.api, image.tag), pin),
            Origin::Url(url) => (url.into(), pin),
        }
    }

    #[test]
    fn only_a_registry_on_loopback_gets_plain_http() {
        for (written, reached) in [
            ("oci://127.0.0.1:5000/a/b:1.2", "http://127.0.0.1:5000/v2/a/b/ 1.2"),
            ("oci://[::1]:443/a", "http://[::1]:443/v2/a/ latest"),
            ("oci://localhost/a:v1", "http://localhost/v2/a/ v1"),
            ("oci://10.0.0.1:5000/a:v1", "https://10.0.0.1:5000/v2/a/ v1"),
            ("oci://localhost.example/a:v1", "https://localhost.example/v2/a/ v1"),
            ("oci://docker.io/acme/a:v1", "https://registry-1.docker.io/v2/acme/a/ v1"),
        ] {
            assert_eq!(parsed(written), (reached.into(), None));
        }
    }

    #[test]
    fn a_digest_ends_either_kind_of_reference() {
        let digest = Digest::of(b"");
        assert_eq!(parsed(&format!("oci://r.example/a:1@{digest}")).1, Some(digest));
        let url = "https://dl.example/pkg@1.2/a@b.wasm";
        assert_eq!(parsed(&format!("{url}@{digest}")), (url.into(), Some(digest)));
        assert_eq!(parsed(url), (url.into(), None));
    }

    #[test]
    fn a_malformed_reference_says_why() {
        for (written, reason) in [
            ("http://dl.example/a.wasm", "for loopback only"),
            ("ftp://localhost/a.wasm", "oci:// or https://"),
            ("https://me:pw@dl.example/a.wasm", "no credentials"),
            ("https://dl.example/a.wasm#sha256=00", "@sha256:HEX"),
            ("oci://agent:1", "names no repository"),
            ("oci://r.example/Agent:1", "is no repository"),
            ("oci://r.example/a/../b:1", "is no repository"),
            ("oci://r.example/a:", "is no tag"),
            ("oci://me@r.example/a:1", "not HOST"),
            ("oci://\r/r.example/a:1", "not HOST"),
            ("oci://r.example/a@sha256:abc", "64 hex digits"),
        ] {
            assert!(Remote::parse(written).err().unwrap().contains(reason), "{written}");
        }
    }
}
