//! Serializes a step's config with the entries of each map in plan order, which `serde_json::Map` does not keep.

use serde::{Serialize, Serializer};
use serde_json::Value as Json;

use super::{Node, Value};

/// `json` is the result of [`super::schema::conform`] for `node`.
pub fn serialize_in_plan_order(json: &Json, node: &Node) -> String {
    serde_json::to_string(&OrderedJson { json, node }).unwrap_or_else(|_| json.to_string())
}

struct OrderedJson<'a> {
    json: &'a Json,
    node: &'a Node,
}

impl Serialize for OrderedJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.json, &self.node.value) {
            (Json::Object(fields), Value::Map(entries)) => serializer.collect_map(
                entries.iter().filter_map(|(key, node)| Some((&key.name, Self { json: fields.get(&key.name)?, node }))),
            ),
            (Json::Array(items), Value::List(nodes)) => {
                serializer.collect_seq(items.iter().zip(nodes).map(|(json, node)| Self { json, node }))
            }
            (json, _) => json.serialize(serializer),
        }
    }
}
