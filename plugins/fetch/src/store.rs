//! Object stores: from a bucket and a key to a URL and the headers that open it.

use std::collections::BTreeMap;
use std::fmt;

use bootwright_sdk::http::{Mirror, Request, Transport};
use bootwright_sdk::prelude::*;

use crate::identity::{self, Identity};
use crate::location::{Location, encode_path};
use crate::{Settings, sigv4};

const DEFAULT_REGION: &str = "us-east-1";
const PATIENCE: Duration = Duration::seconds(5);
/// The region prefix and the domain of each AWS partition outside `amazonaws.com`.
const PARTITIONS: [(&str, &str); 2] = [("cn-", "amazonaws.com.cn"), ("eusc-", "amazonaws.eu")];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    S3,
    Gcs,
    Azure,
}

#[derive(Clone)]
pub struct Object {
    pub store: Store,
    /// In Azure this is the account, and the key starts with the container.
    pub bucket: String,
    pub key: String,
}

impl Object {
    pub fn parse(store: Store, path: &str) -> Result<Self> {
        let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
        let object = Self { store, bucket: bucket.into(), key: key.into() };
        let plain_name =
            !bucket.is_empty() && bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        if !plain_name || key.is_empty() || key.ends_with('/') || store == Store::Azure && !key.contains('/') {
            let form = if store == Store::Azure { "ACCOUNT/CONTAINER/KEY" } else { "BUCKET/KEY" };
            return Err(Error::invalid(format!("{object} names no object: write {form}")));
        } else if path.split('/').any(|name| matches!(name, "." | "..")) {
            return Err(Error::invalid(format!("{object}: a URL cannot reach a key with `.` or `..` in its path")));
        }
        Ok(object)
    }

    /// `s3_host` is what stands before S3's domain. The bucket is in the path, where a dot in its name does no harm.
    fn url(&self, settings: &Settings, s3_host: &str, region: &str) -> String {
        let (bucket, key) = (&self.bucket, encode_path(&self.key));
        match (&settings.store_endpoint, self.store) {
            (Some(endpoint), _) => format!("{}/{bucket}/{key}", endpoint.trim_end_matches('/')),
            (None, Store::S3) => {
                let partition = PARTITIONS.iter().find(|(prefix, _)| region.starts_with(prefix));
                let domain = partition.map_or("amazonaws.com", |(_, domain)| domain);
                format!("https://{s3_host}.{domain}/{bucket}/{key}")
            }
            (None, Store::Gcs) => format!("https://storage.googleapis.com/{bucket}/{key}"),
            (None, Store::Azure) => format!("https://{bucket}.blob.core.windows.net/{key}"),
        }
    }

    /// A bucket's region is not known until S3 is asked, so that grant is for this key in any region.
    pub fn grant(&self, settings: &Settings, grants: Grants) -> Grants {
        let url = self.url(settings, "*", settings.s3_region.as_deref().unwrap_or_default());
        identity::grant(self.store, settings, grants.http("GET", &url))
    }

    /// Without `s3-region`, the machine's own region selects the partition. Under an `allow` block, only the
    /// partitions that it names are requested.
    pub fn grant_other_partitions(&self, settings: &Settings, mut grants: Grants) -> Grants {
        if self.store != Store::S3 || settings.s3_region.is_some() || settings.store_endpoint.is_some() {
            return grants;
        }
        let allow = step::current().allow;
        for (region_prefix, domain) in PARTITIONS {
            if allow.as_ref().is_none_or(|allow| allow.http.iter().any(|grant| grant.contains(domain))) {
                grants = grants.http("GET", &self.url(settings, "*", region_prefix));
            }
        }
        grants
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.store {
            Store::S3 => "s3",
            Store::Gcs => "gs",
            Store::Azure => "azureblob",
        };
        write!(f, "{scheme}://{}/{}", self.bucket, self.key)
    }
}

/// Turns locations into mirrors, asking for each identity and region once.
pub struct Session<'a> {
    settings: &'a Settings,
    pub transport: Transport,
    identity_timeout: Duration,
    identities: BTreeMap<Store, Result<Identity>>,
    regions: BTreeMap<String, String>,
    /// S3 was asked for a region, and was down.
    pub has_guessed: bool,
}

impl<'a> Session<'a> {
    pub fn new(settings: &'a Settings, identity_timeout: Duration) -> Result<Self> {
        let transport = settings.transport()?;
        Ok(Self {
            settings,
            transport,
            identity_timeout,
            identities: BTreeMap::new(),
            regions: BTreeMap::new(),
            has_guessed: false,
        })
    }

    /// Why a store was asked with no identity, if one was.
    pub fn unidentified(&self) -> Option<&Error> {
        self.identities.values().find_map(|identity| identity.as_ref().err())
    }

    pub fn mirror(&mut self, location: &Location) -> Result<Mirror> {
        Ok(match location {
            Location::File(path) => Mirror { url: format!("file://{}", encode_path(path)), headers: Vec::new() },
            Location::Web(url) => {
                // A token that was read from a file often ends in a line break.
                let headers = self.settings.headers.iter().map(|(name, value)| (name.clone(), value.trim().into()));
                Mirror { url: url.clone(), headers: headers.collect() }
            }
            Location::Object(object) => {
                let identity = self.identity(object.store)?;
                let region =
                    if object.store == Store::S3 { self.region(object, identity.as_ref()) } else { String::new() };
                self.address("GET", object, identity.as_ref(), &region)
            }
        })
    }

    /// S3 gives this cause of a 403 only in the reply's body, which a download does not show.
    pub fn is_clock_refused(&mut self, location: &Location) -> bool {
        let Location::Object(Object { store: Store::S3, .. }) = location else { return false };
        let Ok(Mirror { url, headers }) = self.mirror(location) else { return false };
        let request = Request { headers, ..Request::get(url).timeout(PATIENCE) }.header("range", "bytes=0-0");
        let reply = http::send(&self.transport, &request);
        reply.is_ok_and(|reply| reply.status == 403 && reply.text().contains("<Code>RequestTimeTooSkewed</Code>"))
    }

    /// `None` if the machine has none: the object may be public.
    fn identity(&mut self, store: Store) -> Result<Option<Identity>> {
        match self
            .identities
            .entry(store)
            .or_insert_with(|| identity::fetch(store, self.settings, self.identity_timeout))
        {
            Ok(identity) => Ok(Some(identity.clone())),
            Err(error) if matches!(error.kind, ErrorKind::Denied | ErrorKind::Invalid) => Err(error.clone()),
            Err(_) => Ok(None),
        }
    }

    fn address(&self, method: &str, object: &Object, identity: Option<&Identity>, region: &str) -> Mirror {
        let url = object.url(self.settings, &format!("s3.{region}"), region);
        let mut headers = match identity {
            Some(Identity::Aws { keys, .. }) => sigv4::sign(keys, method, &url, region, step::unix_time()),
            Some(Identity::Bearer(token)) => vec![("authorization".into(), format!("Bearer {token}"))],
            None => Vec::new(),
        };
        // Azure takes a token only with a version from 2017-11-09 on.
        headers.extend((object.store == Store::Azure).then(|| ("x-ms-version".into(), "2021-08-06".into())));
        Mirror { url, headers }
    }

    /// If S3 does not answer, the guess stands: the download will tell what is wrong.
    fn region(&mut self, object: &Object, identity: Option<&Identity>) -> String {
        if let Some(known) = self.regions.get(&object.bucket) {
            return known.clone();
        }
        let own = if let Some(Identity::Aws { region, .. }) = identity { region.as_deref() } else { None };
        let guess = self.settings.s3_region.as_deref().or(own).unwrap_or(DEFAULT_REGION);
        let Mirror { url, headers } = self.address("HEAD", object, identity, guess);
        let request = Request { headers, ..Request::new("HEAD", url).timeout(PATIENCE) };
        let reply = wait::retry_within(PATIENCE, "the bucket's region", || http::send(&self.transport, &request));
        let told = reply.as_ref().ok().and_then(|reply| reply.header("x-amz-bucket-region"));
        self.has_guessed |=
            told.is_none() && reply.as_ref().ok().is_none_or(|reply| matches!(reply.status, 429 | 500..));
        let is_name = |region: &&str| {
            !region.is_empty() && region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        let region = told.filter(is_name).unwrap_or(guess).to_owned();
        self.regions.insert(object.bucket.clone(), region.clone());
        region
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(store: Store, path: &str) -> Vec<String> {
        Object::parse(store, path).unwrap().grant(&Settings::default(), Grants::default()).http
    }

    #[test]
    fn an_object_is_granted_by_its_key_with_only_its_clouds_identity() {
        assert_eq!(
            granted(Store::S3, "my.bucket/a b"),
            [
                "GET https://*.amazonaws.com/my.bucket/a%20b",
                "PUT http://169.254.169.254/latest/api/token +safe",
                "GET http://169.254.169.254/latest/meta-data/iam/security-credentials/",
                "GET http://169.254.169.254/latest/meta-data/placement/region",
            ]
        );
        assert_eq!(
            granted(Store::Gcs, "b/k"),
            [
                "GET https://storage.googleapis.com/b/k",
                "GET http://169.254.169.254/computeMetadata/v1/instance/service-accounts/default/token",
            ]
        );
        assert_eq!(granted(Store::Azure, "account/box/k")[0], "GET https://account.blob.core.windows.net/box/k");
    }
}
