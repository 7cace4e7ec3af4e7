//! A seed's `meta-data`: YAML, or JSON.

use bootwright_cloud::Instance;
use bootwright_sdk::prelude::*;
use serde_json::Value;

use crate::yaml;

/// What cloud-init calls an instance whose seed has no id.
const DEFAULT_ID: &str = "nocloud";
const MAX_KIB: usize = 256;

/// Maps, of which the first to give a value wins.
#[derive(Default)]
pub struct MetaData(Vec<Value>);

impl MetaData {
    pub fn of<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut map = serde_json::Map::new();
        pairs.for_each(|(key, value)| drop(map.insert(key.into(), value.into())));
        Self(vec![Value::Object(map)])
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_KIB << 10 {
            return Err(Error::failed(format!("it is larger than {MAX_KIB} KiB, the limit")));
        }
        // The parser would take a NUL for the end of the file.
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| Error::failed("it is not UTF-8 text: save it as that"))?;
        let documents = yaml::documents(text.trim_start_matches('\u{feff}'))?;
        match documents.iter().all(|document| document.is_object() || document.is_null()) {
            true => Ok(Self(documents)),
            false => Err(Error::failed("it is not a map: write lines such as `instance-id: NAME`")),
        }
    }

    /// These values, and for what they lack the other's.
    pub fn over(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    fn all<'a>(&'a self, name: &'a str) -> impl DoubleEndedIterator<Item = &'a Value> {
        self.0.iter().filter_map(move |map| map.get(name))
    }

    fn first<'a>(&'a self, names: &[&'a str]) -> Option<&'a str> {
        let texts = names.iter().flat_map(|name| self.all(name)).filter_map(Value::as_str);
        texts.map(str::trim).find(|text| !text.is_empty())
    }

    pub fn instance_id(&self) -> Option<&str> {
        self.first(&["instance-id"])
    }

    pub fn seed_from(&self) -> Option<&str> {
        self.first(&["seedfrom"])
    }

    pub fn into_instance(self, user_data: Vec<u8>) -> Instance {
        let text = |names| self.first(names).unwrap_or_default().to_owned();
        let tags = self.all("tags").rev().filter_map(Value::as_object).flatten();
        Instance {
            id: self.instance_id().unwrap_or(DEFAULT_ID).into(),
            hostname: text(&["local-hostname", "hostname"][..]),
            region: text(&["region"]),
            zone: text(&["availability-zone", "availability_zone"]),
            private_ip: text(&["local-ipv4"]),
            ssh_keys: self.all("public-keys").flat_map(texts).collect(),
            tags: tags.filter_map(|(name, value)| Some((name.clone(), texts(value).pop()?))).collect(),
            user_data,
        }
    }
}

/// At any depth.
fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(entries) => entries.values().flat_map(texts).collect(),
        _ => value.as_str().map(Into::into).into_iter().collect(),
    }
}
