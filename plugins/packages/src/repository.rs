//! A repository as the plan declares it, and the retrieval of the files that it refers to.

use bootwright_sdk::http::{Request, Transport, bare_url};
use bootwright_sdk::prelude::*;
use sha2::{Digest, Sha256};

use crate::key::convert_to_armor;
use crate::package::Name;
use crate::source::Definition;
use crate::{Manager, apt};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Repository {
    /// Names its files.
    pub name: Name,
    /// Its base URL, the URL of the vendor's `.repo`, `.list` or `.sources` file, or a whole `deb` line.
    pub url: String,
    /// For apt: such as `bookworm`. Without it the repository is a flat one.
    pub suite: Option<String>,
    /// For apt, with `suite`: `main` without it.
    #[serde(default)]
    pub components: Vec<String>,
    /// The OpenPGP public keys that sign it, in ASCII armour.
    key: Option<String>,
    /// Where to get those keys, armored or binary: one URL, or a list. They are fetched again whenever there is
    /// something to install.
    key_url: Option<KeyUrls>,
    /// Check no signature. With neither this nor a key, the machine's own keys apply.
    #[serde(default)]
    pub trusted: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum KeyUrls {
    One(String),
    Many(Vec<String>),
}

impl Repository {
    pub fn grant(&self, grants: Grants, manager: &dyn Manager) -> Result<Grants> {
        self.check().context(format_args!("repository {}", &*self.name))?;
        let grants = grants.write(manager.source_path(&self.name)).write(manager.key_path(&self.name));
        let urls = self.get_key_urls().iter().chain(self.is_vendor_file().then_some(&self.url));
        Ok(urls.fold(grants, |grants, url| grants.http_with_redirects(url)))
    }

    fn check(&self) -> Result<()> {
        let mut words = self.suite.iter().chain(&self.components).chain([&self.url]);
        if self.is_deb_line() {
            let is_valid = !self.url.trim().contains(char::is_control) && apt::parse_line(&self.url).is_some();
            if !is_valid || self.suite.is_some() || !self.components.is_empty() {
                return Err(Error::invalid(
                    "invalid `deb` line in `url`: expected `deb [OPTIONS] URL SUITE COMPONENT...`, without the keys \
                     `suite` and `components`",
                ));
            }
        } else if words.any(|word| word.is_empty() || !word.chars().all(|c| c.is_ascii_graphic()))
            || !self.url.contains(':')
        {
            return Err(Error::invalid("`url` is a URL, and it, `suite` and each component are one word"));
        }
        if self.name.contains([':', '+']) {
            return Err(Error::invalid("its name is letters, digits, `-`, `_` and `.`"));
        }
        if [self.key.is_some(), self.key_url.is_some(), self.trusted].into_iter().filter(|given| *given).count() > 1 {
            return Err(Error::invalid("give only one of `key`, `key-url` and `trusted`"));
        }
        self.key.as_ref().map(|key| convert_to_armor(key.as_bytes())).transpose().map(drop)
    }

    pub fn is_deb_line(&self) -> bool {
        self.url.starts_with("deb ")
    }

    fn is_vendor_file(&self) -> bool {
        let url = bare_url(&self.url);
        let has_extension = [".repo", ".list", ".sources"].iter().any(|extension| url.ends_with(extension));
        has_extension && self.suite.is_none() && url.starts_with("http")
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some() || !self.get_key_urls().is_empty()
    }

    fn get_key_urls(&self) -> &[String] {
        match &self.key_url {
            None => &[],
            Some(KeyUrls::One(url)) => std::slice::from_ref(url),
            Some(KeyUrls::Many(urls)) => urls,
        }
    }

    /// Identifies its configuration in the step's store.
    pub fn compute_digest(&self) -> Vec<u8> {
        let fields = (&self.url, &self.suite, &self.components, &self.key, self.get_key_urls(), self.trusted);
        Sha256::digest(format!("{fields:?}")).to_vec()
    }

    /// A key of the step's store, which permits fewer characters than a name.
    pub fn format_record_key(&self, prefix: &str) -> String {
        let digest: String = Sha256::digest(&*self.name)[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{prefix}-{digest}")
    }

    /// Fetches only what the machine lacks, unless `should_refresh`.
    pub fn load_definition(&self, manager: &dyn Manager, should_refresh: bool) -> Result<Definition<'_>> {
        let mut key = self.key.as_ref().map(|key| convert_to_armor(key.as_bytes())).transpose()?;
        if should_refresh || !fs::exists(&manager.key_path(&self.name))? {
            for url in self.get_key_urls() {
                let armor = convert_to_armor(&fetch_body(url, "a repository's key")?);
                let armor = armor.context(format_args!("the `key-url` of {}", &*self.name))?;
                key.get_or_insert_default().push_str(&armor);
            }
        }
        let vendor_file = if self.is_vendor_file() { Some(self.load_vendor_file(should_refresh)?) } else { None };
        Ok(Definition { repository: self, vendor_file, key })
    }

    fn load_vendor_file(&self, should_refresh: bool) -> Result<String> {
        let record_key = self.format_record_key("vendor-file");
        if !should_refresh && let Some(cached) = step::recall(&record_key)? {
            return Ok(String::from_utf8_lossy_owned(cached));
        }
        let body = fetch_body(&self.url, "a repository's definition")?;
        match step::remember(&record_key, Some(&body)) {
            // The store rejects a value that contains a secret, so such a file is fetched on every run.
            Err(error) if error.kind == ErrorKind::Denied => step::remember(&record_key, None)?,
            result => result?,
        }
        Ok(String::from_utf8_lossy_owned(body))
    }
}

fn fetch_body(url: &str, subject: &str) -> Result<Vec<u8>> {
    Ok(wait::retry(subject, || Transport::default().fetch(&Request::get(url)))?.body)
}
