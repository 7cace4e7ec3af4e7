//! Where a file can be had, as a plan writes it.

use std::borrow::Cow;
use std::fmt;

use bootwright_sdk::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use schemars::{Schema, SchemaGenerator, json_schema};

use crate::hash::{self, Hash};
use crate::store::{Object, Store};

/// A config field: one text or a list, each of which may be `URL,URL` or `HASH@URL,URL`.
#[derive(Clone, Deserialize)]
#[serde(untagged)]
pub enum Urls {
    One(String),
    List(Vec<String>),
}

impl JsonSchema for Urls {
    fn schema_name() -> Cow<'static, str> {
        "urls".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}, "minItems": 1}]})
    }
}

/// The mirrors of one file, and its hash.
pub struct Source {
    pub(crate) mirrors: Vec<Location>,
    pub(crate) hash: Hash,
}

#[derive(Clone)]
pub enum Location {
    File(Path),
    Web(String),
    Object(Object),
}

impl Source {
    /// `hash` may be left out only where the URLs bring their own.
    pub fn parse(urls: &Urls, hash: Option<&str>) -> Result<Self> {
        let texts = match urls {
            Urls::One(text) => std::slice::from_ref(text),
            Urls::List(texts) => texts,
        };
        let (mut mirrors, mut hash) = (Vec::new(), hash.map(Hash::parse).transpose()?);
        for text in texts {
            let (prefix, list) = split_hash(text.trim());
            if let Some(given) = prefix.map(hash::checksum).transpose()? {
                match &hash {
                    Some(Hash::Given(other)) if other.hex == given.hex => {}
                    Some(_) => {
                        return Err(Error::invalid(format!("{}@ disagrees with the other hash: keep one", given.hex)));
                    }
                    None => hash = Some(Hash::Given(given)),
                }
            }
            for url in split_mirrors(list) {
                mirrors.push(Location::parse(url)?);
            }
        }
        if mirrors.is_empty() {
            return Err(Error::invalid("urls is empty: give at least one URL or path"));
        }
        let missing = || Error::invalid("hash is missing: give `sha256:HEX`, `sidecar`, or `none` to take any bytes");
        Ok(Self { mirrors, hash: hash.ok_or_else(missing)? })
    }
}

/// The scheme and what follows its `://`. `file:` may lack the slashes.
fn split_scheme(text: &str) -> Option<(String, &str)> {
    let (scheme, rest) = text.split_once(':')?;
    let scheme = Some(scheme.to_ascii_lowercase())
        .filter(|name| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric()))?;
    let rest = rest.strip_prefix("//").or((scheme == "file").then_some(rest))?;
    Some((scheme, rest))
}

pub fn has_scheme(text: &str) -> bool {
    split_scheme(text).is_some()
}

fn split_hash(text: &str) -> (Option<&str>, &str) {
    match text.split_once('@') {
        Some((hash, list)) if !hash.contains('/') && split_scheme(list).is_some() => (Some(hash), list),
        _ => (None, text),
    }
}

/// A comma may be part of a URL, so only one before a scheme, or at the very end, separates.
fn split_mirrors(list: &str) -> Vec<&str> {
    let (mut urls, mut start) = (Vec::new(), 0);
    for (comma, _) in list.match_indices(',') {
        let rest = list[comma + 1..].trim_start_matches(|c: char| c == ',' || c.is_whitespace());
        if rest.is_empty() || split_scheme(rest).is_some() {
            urls.push(&list[start..comma]);
            start = comma + 1;
        }
    }
    urls.push(&list[start..]);
    urls.into_iter().map(str::trim).filter(|url| !url.is_empty()).collect()
}

pub fn encode_path(path: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'/');
    utf8_percent_encode(path, RESERVED).to_string()
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// The URL up to its query, and the rest.
fn split_query(url: &str) -> (&str, &str) {
    url.split_at(url.find(['?', '#']).unwrap_or(url.len()))
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        let Some((scheme, rest)) = split_scheme(text) else { return Ok(Self::File(Path::new(text))) };
        // A URL's parser would drop the first, and turn the second into a slash.
        let is_web = matches!(&*scheme, "http" | "https");
        if text.contains(char::is_control) || is_web && split_query(text).0.contains('\\') {
            let remedy = "give several as a list, or percent-encode it";
            return Err(Error::invalid(format!("a URL cannot hold a line break, a tab or `\\`: {remedy}")));
        }
        let store = match &*scheme {
            _ if is_web => return Ok(Self::Web(text.into())),
            "file" => {
                let path = rest.strip_prefix("localhost").filter(|path| path.starts_with('/')).unwrap_or(rest);
                return Ok(Self::File(Path::new(&decode(path))));
            }
            "s3" => Store::S3,
            "gs" => Store::Gcs,
            "azureblob" => Store::Azure,
            _ => {
                return Err(Error::invalid(format!(
                    "{scheme}:// is not known: use https, http, s3, gs, azureblob or a path"
                )));
            }
        };
        Object::parse(store, &decode(rest)).map(Self::Object)
    }

    /// The file beside this one whose path is changed so. A query stays at the end.
    pub fn renamed(&self, change: impl Fn(&str) -> String) -> Self {
        match self {
            Self::File(path) => Self::File(Path::new(&change(path))),
            Self::Web(url) => {
                let (path, query) = split_query(url);
                Self::Web(change(path) + query)
            }
            Self::Object(object) => Self::Object(Object { key: change(&object.key), ..object.clone() }),
        }
    }

    /// The decoded path, by whose end a checksum file names it.
    pub fn get_path(&self) -> String {
        match self {
            Self::File(path) => path.to_string(),
            Self::Web(url) => decode(split_query(url).0),
            Self::Object(object) => object.key.clone(),
        }
    }

    /// The scheme, host and port of a web URL.
    pub fn get_origin(&self) -> Option<String> {
        let Self::Web(url) = self else { return None };
        Some(http::bare_url(url).split('/').take(3).collect::<String>().to_ascii_lowercase())
    }
}

/// Without credentials or a query.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.fmt(f),
            Self::Web(url) => f.write_str(&http::bare_url(url)),
            Self::Object(object) => object.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_comma_before_a_scheme_separates_mirrors() {
        let list = "https://a.example/x,y?v=1,2, s3://b/k,,file:/z,";
        assert_eq!(split_mirrors(list), ["https://a.example/x,y?v=1,2", "s3://b/k", "file:/z"]);
    }

    #[test]
    fn only_an_at_sign_before_a_scheme_ends_a_hash() {
        assert_eq!(split_hash("sha256:ab@https://me@a.example/"), (Some("sha256:ab"), "https://me@a.example/"));
        for text in ["https://me:pw@a.example/x@https://b", "getty@tty1.service"] {
            assert_eq!(split_hash(text), (None, text));
        }
    }
}
