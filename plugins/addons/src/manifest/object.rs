//! A document as the objects that it describes.

use base64::prelude::*;
use serde_json::{Map, Value};

use crate::digest::Digest;
use crate::identity::{Id, Resource, is_segment};

pub const MODE_LABEL: &str = "addonmanager.kubernetes.io/mode";
pub const CLUSTER_SERVICE_LABEL: &str = "kubernetes.io/cluster-service";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// A manifest that was saved from a cluster has these, and the server refuses them or takes them for preconditions.
const SERVER_METADATA: [&str; 6] =
    ["uid", "resourceVersion", "managedFields", "creationTimestamp", "generation", "selfLink"];

const MAX_BODY_BYTES: usize = 3 << 20;

/// What an object's labels ask for.
#[derive(Clone, Debug, PartialEq)]
pub enum Label {
    Reconcile,
    EnsureExists,
    /// The mode label has this value, which is no mode.
    Unknown(String),
    Absent,
}

pub struct Object {
    /// With the namespace as written, which may be empty.
    pub id: Id,
    pub file: String,
    pub line: usize,
    pub label: Label,
    /// JSON, without the namespace: the URL gives that.
    pub body: String,
    pub digest: Digest,
    /// What a CustomResourceDefinition defines.
    pub defines: Option<Resource>,
}

/// The objects of a document: none, itself, or the items of a list.
pub fn flatten(document: Value) -> Result<Vec<Map<String, Value>>, String> {
    let mut map = match document {
        Value::Null => return Ok(Vec::new()),
        Value::Object(map) => map,
        Value::Array(_) => return Err("it is an array, not an object: put it under `items` in a List".into()),
        _ => return Err("it is not a Kubernetes object".into()),
    };
    let items = match map.remove("items") {
        None => return Ok(vec![map]),
        Some(Value::Null) => Vec::new(),
        Some(Value::Array(items)) => items,
        Some(_) => return Err("`items` is not a list".into()),
    };
    let kind = required(&map, "kind")?;
    let inherit = |item| match item {
        Value::Object(item) if item.contains_key("items") => Err("a list holds another list".into()),
        Value::Object(mut item) => {
            if !item.contains_key("kind") && !item.contains_key("apiVersion") {
                item.insert("kind".into(), kind.trim_suffix("List").into());
                item.insert("apiVersion".into(), required(&map, "apiVersion")?.into());
            }
            Ok(item)
        }
        _ => Err("an item of the list is not an object".into()),
    };
    items.into_iter().map(inherit).collect()
}

impl Object {
    pub fn new(mut map: Map<String, Value>, file: &str, line: usize) -> Result<Self, String> {
        let kind = required(&map, "kind")?.to_owned();
        let api_version = required(&map, "apiVersion").map_err(|cause| format!("{kind}: {cause}"))?.to_owned();
        let Some(Value::Object(metadata)) = map.get_mut("metadata") else {
            return Err(format!("{kind}: `metadata` is missing"));
        };
        let id = identify(api_version, &kind, metadata).map_err(|cause| format!("{kind}: {cause}"))?;
        let label = tidy_metadata(metadata).map_err(|cause| format!("{id}: {cause}"))?;
        match id.group_kind() {
            ("", "Secret") => fold_string_data(&mut map).map_err(|cause| format!("{id}: {cause}"))?,
            ("rbac.authorization.k8s.io", "ClusterRole") => leave_aggregated_rules(&mut map),
            _ => {}
        }
        let value = Value::Object(map);
        let defines = id.is_definition().then(|| Resource::defined_by(&value["spec"])).flatten();
        let body = escape_for_yaml(value.to_string());
        if body.len() > MAX_BODY_BYTES {
            return Err(format!("{id}: it is {} bytes as JSON, and the API server takes at most 3 MiB", body.len()));
        }
        Ok(Self { id, file: file.into(), line, label, digest: Digest::of(&[&body]), body, defines })
    }

    /// `FILE:LINE`.
    pub fn origin(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }
}

fn optional<'a>(map: &'a Map<String, Value>, key: &str) -> Result<&'a str, String> {
    match map.get(key) {
        None | Some(Value::Null) => Ok(""),
        Some(Value::String(text)) => Ok(text),
        Some(_) => Err(format!("`{key}` is not text: put it in quotes")),
    }
}

fn required<'a>(map: &'a Map<String, Value>, key: &str) -> Result<&'a str, String> {
    Some(optional(map, key)?).filter(|text| !text.is_empty()).ok_or_else(|| format!("`{key}` is missing"))
}

fn identify(api_version: String, kind: &str, metadata: &Map<String, Value>) -> Result<Id, String> {
    let (name, namespace) = (required(metadata, "name")?, optional(metadata, "namespace")?);
    if let Some(text) = [name, namespace].into_iter().find(|text| !is_segment(text)) {
        return Err(format!("`{text}` cannot be a name"));
    }
    let is_word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '.' || c == '-')
    };
    if !api_version.splitn(2, '/').all(is_word) {
        return Err(format!("apiVersion `{api_version}` is not VERSION or GROUP/VERSION"));
    }
    Ok(Id { api_version, kind: kind.into(), namespace: namespace.into(), name: name.into() })
}

fn tidy_metadata(metadata: &mut Map<String, Value>) -> Result<Label, String> {
    metadata.retain(|key, _| key != "namespace" && !SERVER_METADATA.contains(&key.as_str()));
    if let Some(annotations) = text_map(metadata, "annotations")? {
        annotations.remove(LAST_APPLIED);
    }
    let Some(labels) = text_map(metadata, "labels")? else { return Ok(Label::Absent) };
    Ok(match optional(labels, MODE_LABEL)? {
        "EnsureExists" => Label::EnsureExists,
        "Reconcile" => Label::Reconcile,
        _ if optional(labels, CLUSTER_SERVICE_LABEL)? == "true" => Label::Reconcile,
        "" => Label::Absent,
        other => Label::Unknown(other.into()),
    })
}

/// The error names the key and never the value, which may be a secret.
fn text_map<'a>(map: &'a mut Map<String, Value>, key: &str) -> Result<Option<&'a mut Map<String, Value>>, String> {
    match map.get_mut(key) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::Object(inner)) => {
            inner.keys().try_for_each(|name| optional(inner, name).map(drop)).map_err(|e| format!("in {key}, {e}"))?;
            Ok(Some(inner))
        }
        Some(_) => Err(format!("`{key}` is not a map")),
    }
}

/// The server moves `stringData` into `data` without recording who owns it there, so an edit
/// would go unseen and a dropped key would linger.
fn fold_string_data(secret: &mut Map<String, Value>) -> Result<(), String> {
    let mut data = text_map(secret, "data")?.map(std::mem::take).unwrap_or_default();
    for (key, text) in text_map(secret, "stringData")?.into_iter().flatten() {
        data.insert(key.clone(), BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into());
    }
    secret.remove("stringData");
    if !data.is_empty() {
        secret.insert("data".into(), data.into());
    }
    Ok(())
}

/// A controller fills in these rules. Applying `rules: []` would revoke them on every pass.
fn leave_aggregated_rules(role: &mut Map<String, Value>) {
    if role.get("aggregationRule").is_some_and(Value::is_object) {
        role.remove("rules");
    }
}

/// The server reads an apply's JSON with a YAML parser, which refuses or folds these characters.
fn escape_for_yaml(json: String) -> String {
    let is_special =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let mut escaped = String::with_capacity(json.len());
    let mut copied = 0;
    for (at, special) in json.char_indices().filter(|(_, c)| is_special(*c)) {
        escaped.extend([&json[copied..at], &format!("\\u{:04x}", u32::from(special))]);
        copied = at + special.len_utf8();
    }
    escaped + &json[copied..]
}
