//! The `http` grant: `[METHOD[,METHOD]] URL [+redirects] [+safe[?NAME=VALUE]]`, or `tcp://HOST:PORT`.

use std::collections::BTreeSet;
use std::fmt;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::SAFE;
use super::address::Reach;
use crate::error::{Error, Result};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct UrlGrant {
    url: Url,
    /// `*` is every method.
    methods: BTreeSet<String>,
    redirects: bool,
    /// Its requests change nothing, and so are sent in a dry run: all, or those with this in their query.
    safe: Option<String>,
}

impl UrlGrant {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |cause: &dyn fmt::Display| {
            Error::invalid(format!("{text:?} is no URL to grant: {cause}. Write it as `GET https://host/path/`"))
        };
        let mut words: Vec<&str> = text.split_whitespace().collect();
        let redirects = words.extract_if(.., |word| *word == "+redirects").count() > 0;
        let safe = words.pop_if(|word| *word == SAFE || word.starts_with("+safe?"));
        let safe = safe.map(|word| word.split_once('?').unwrap_or_default().1.to_owned());
        let (methods, url) = match words[..] {
            [url] => ("GET", url),
            [methods, url] => (methods, url),
            _ => return Err(invalid(&"it is not methods and a URL")),
        };
        let url = Url::parse(url).map_err(|cause| invalid(&cause))?;
        let methods: BTreeSet<String> = methods.split(',').map(Into::into).collect();
        let is_method = |name: &String| name == "*" || !name.is_empty() && name.chars().all(|c| c.is_ascii_uppercase());
        let host = url.host_str().unwrap_or_default();
        if !methods.iter().all(is_method) {
            Err(invalid(&"a method is in capitals, or `*`"))
        } else if !matches!(url.scheme(), "http" | "https" | "tcp") || url.port_or_known_default().is_none() {
            Err(invalid(&"it is not http://, https:// or tcp://HOST:PORT"))
        } else if host_of(&url).is_none() || host == "*." || host.trim_prefix("*.").contains('*') {
            Err(invalid(&"the host is a name, an address or `*.suffix`"))
        } else if url.query().is_some()
            || url.fragment().is_some()
            || !url.username().is_empty()
            || url.password().is_some()
        {
            Err(invalid(&"a grant holds no credentials, query or fragment"))
        } else if segments(&url).is_none() {
            Err(invalid(&"its path hides a `..`"))
        } else {
            Ok(Self { url, methods, redirects, safe })
        }
    }

    /// The narrowest grant for one request.
    pub fn exactly(method: &str, url: &Url) -> Self {
        Self { url: bare(url), methods: [method.into()].into(), redirects: false, safe: None }
    }

    pub fn permits(&self, method: &str, url: &Url) -> bool {
        self.permits_method(method) && self.holds(url)
    }

    pub fn deems_safe(&self, method: &str, url: &Url) -> bool {
        let in_query =
            |pair: &String| pair.is_empty() || url.query().unwrap_or_default().split('&').any(|sent| sent == pair);
        self.permits(method, url) && self.safe.as_ref().is_some_and(in_query)
    }

    /// Whether a request under this grant may be redirected to hosts that no grant names.
    pub fn follows_redirects(&self) -> bool {
        self.redirects
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.methods.iter().all(|method| self.permits_method(method))
            && self.holds(&other.url)
            && self.redirects >= other.redirects
    }

    pub fn is_metadata(&self) -> bool {
        host_of(&self.url).and_then(|host| Reach::of_host(&host)) == Some(Reach::Metadata)
    }

    pub fn path(&self) -> &str {
        self.url.path()
    }

    fn permits_method(&self, method: &str) -> bool {
        let has = |method| self.methods.contains(method);
        has("*") || has(method) || method == "HEAD" && has("GET")
    }

    fn holds(&self, url: &Url) -> bool {
        let (Some(ours), Some(theirs)) = (host_of(&self.url), host_of(url)) else { return false };
        let same_host = match (&ours, &theirs) {
            (Host::Domain(ours), Host::Domain(name)) if ours.starts_with("*.") => {
                name.ends_with(&ours[1..]) && Reach::of_host(&theirs) != Some(Reach::Metadata)
            }
            _ => ours == theirs,
        };
        same_host
            && self.url.scheme() == url.scheme()
            && self.url.port_or_known_default() == url.port_or_known_default()
            && segments(url).zip(segments(&self.url)).is_some_and(|(path, prefix)| path.starts_with(&prefix))
    }
}

impl fmt::Display for UrlGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.url.scheme() == "tcp" {
            return self.url.fmt(f);
        }
        let methods = self.methods.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        write!(f, "{methods} {}{}", self.url, if self.redirects { " +redirects" } else { "" })?;
        match self.safe.as_deref() {
            None => Ok(()),
            Some("") => write!(f, " {SAFE}"),
            Some(pair) => write!(f, " {SAFE}?{pair}"),
        }
    }
}

/// Parsed anew, since under `tcp:` the URL parser leaves an address as opaque text.
fn host_of(url: &Url) -> Option<Host> {
    Host::parse(url.host_str()?).ok()
}

/// The decoded segments. `None` if one holds a `..` that a server might act on, as in `..%2f` or `..;`.
fn segments(url: &Url) -> Option<Vec<Vec<u8>>> {
    let decoded = url.path().split('/').filter(|s| !s.is_empty()).map(|s| percent_decode_str(s).collect::<Vec<u8>>());
    decoded.map(|bytes| bytes.split(|b| b"/\\;".contains(b)).all(|part| part != b"..").then_some(bytes)).collect()
}

fn bare(url: &Url) -> Url {
    let mut url = url.clone();
    url.set_query(None);
    url.set_fragment(None);
    // These fail only for a URL that cannot hold credentials.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url
}

/// A URL for a message: credentials and signed queries stay out of logs.
pub fn shown_url(url: &Url) -> String {
    bare(url).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permits(grant: &str, method: &str, url: &str) -> bool {
        UrlGrant::parse(grant).unwrap().permits(method, &url.parse().unwrap())
    }

    #[test]
    fn method_scheme_host_and_port_must_all_match() {
        let grant = "GET https://dl.example/agent/";
        assert!(
            permits(grant, "GET", "https://DL.example:443/agent/v1?x=1")
                && permits(grant, "HEAD", "https://dl.example/agent")
        );
        assert!(!permits(grant, "POST", "https://dl.example/agent/"));
        for url in
            ["http://dl.example/agent/", "https://dl.example:444/agent/", "https://dl.example@evil.example/agent/"]
        {
            assert!(!permits(grant, "GET", url), "{url}");
        }
    }

    #[test]
    fn a_path_prefix_is_whole_normalised_segments() {
        let grant = "GET https://h.example/a/b";
        assert!(permits(grant, "GET", "https://h.example/a/%62/c"));
        for path in ["/a/bc", "/a/b/../c", "/a/b/%2e%2e/c", "/a/b/..%2fc", "/a/b/..%5cc", "/a/b/..;/c", "/a%2fb"] {
            assert!(!permits(grant, "GET", &format!("https://h.example{path}")), "{path}");
        }
    }

    #[test]
    fn a_wildcard_holds_subdomains_but_no_metadata_name() {
        assert!(permits("https://*.s3.example", "GET", "https://a.b.s3.example/k"));
        assert!(!permits("https://*.s3.example", "GET", "https://s3.example/"));
        assert!(!permits("https://*.s3.example", "GET", "https://evils3.example/"));
        assert!(!permits("http://*.internal", "GET", "http://metadata.google.internal/"));
    }

    #[test]
    fn a_grant_covers_only_narrower_ones() {
        let covers = |wide, narrow| UrlGrant::parse(wide).unwrap().covers(&UrlGrant::parse(narrow).unwrap());
        assert!(covers("* https://*.example +redirects", "GET,PUT https://*.a.example/x"));
        assert!(!covers("GET https://a.example", "* https://a.example"));
        assert!(!covers("GET https://a.example", "GET https://a.example +redirects"));
        assert!(!covers("GET https://a.example", "GET https://*.example"));
    }

    #[test]
    fn a_malformed_grant_says_why() {
        for (grant, reason) in [
            ("get https://a.example", "capitals"),
            ("GET ftp://a.example", "http://"),
            ("tcp://a.example", "HOST:PORT"),
            ("https://*", "*.suffix"),
            ("https://*.", "*.suffix"),
            ("tcp://1\x11.0.0.1:22", "a name, an address"),
            ("tcp://10.0.0.256:22", "a name, an address"),
            ("https://a.example/?key=1", "query"),
        ] {
            assert!(UrlGrant::parse(grant).err().unwrap().message.contains(reason), "{grant}");
        }
    }
}
