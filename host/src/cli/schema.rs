//! `bootwright schema`: a JSON Schema of plans as they are written.
//!
//! `plan.schema.json` and the plugins' schemas describe values once they are evaluated. In a file, an
//! expression can stand for any of them, and an editor's YAML reader guesses at the types of scalars.

use serde_json::{Value as Json, json};

use super::session::block_on;
use super::{Exit, plugin, reference};
use crate::error::Result;
use crate::plan::schema::{alternatives, choices, types};
use crate::runner::Plugin;

const EXPRESSION: &str = r"\$\{\{";

pub fn schema() -> Result<Exit> {
    let plugins = block_on(async { plugin::describer().await?.built_ins().await })?;
    let text = format!("{:#}\n", plan_schema(&plugins));
    super::terminal::product("the schema", text.as_bytes()).map(|()| Exit::Ok)
}

fn plan_schema(plugins: &[Plugin]) -> Json {
    let mut plan: Json = serde_json::from_str(include_str!("plan.schema.json")).expect("it is JSON");
    let definitions = &mut plan["definitions"];
    for name in ["secret", "mount", "format"] {
        definitions[name] = as_written(&definitions[name], false);
    }
    definitions["step"]["properties"] = properties_as_written(&definitions["step"]);
    let (mut names, mut rules) = (Vec::new(), Vec::new());
    for Plugin { name, config_schema, .. } in plugins {
        names.push(json!({"const": name, "description": reference::description(config_schema)}));
        let spellings =
            if name.starts_with("cloud-") { json!({"enum": [name, "cloud"]}) } else { json!({"const": name}) };
        let is_used = json!({"anyOf": [spellings, {"type": "array", "contains": spellings}]});
        let needs_config = config_schema["required"].as_array().is_some_and(|keys| !keys.is_empty());
        rules.push(json!({
            "if": {"required": ["uses"], "properties": {"uses": is_used}},
            "then": {
                "required": Vec::from_iter(needs_config.then_some("with")),
                "properties": {"with": as_written(config_schema, !needs_config)},
            },
        }));
    }
    definitions["built-in"] = json!({"anyOf": names});
    definitions["step"]["allOf"] = rules.into();
    plan
}

/// Also takes an expression, a scalar however it is quoted and, if it `may_be_absent`, null.
fn as_written(schema: &Json, may_be_absent: bool) -> Json {
    let mut written = json!({});
    for key in ["description", "default", "required", "minItems", "minimum", "maximum"] {
        if let Some(value) = schema.get(key) {
            written[key] = value.clone();
        }
    }
    let (mut kinds, mut patterns) = (vec!["string"], vec![EXPRESSION]);
    kinds.extend(may_be_absent.then_some("null"));
    let others: Vec<Json> = match choices(schema) {
        Some(words) => vec![json!({"enum": words})],
        None => alternatives(schema).into_iter().map(|other| as_written(other, false)).collect(),
    };
    if !others.is_empty() {
        written["anyOf"] = others.into_iter().chain([json!({"type": kinds, "pattern": EXPRESSION})]).collect();
        return written;
    }
    if types(schema).is_empty() {
        return schema.clone();
    }
    for kind in types(schema) {
        let (also, pattern): (Vec<&str>, _) = match (kind, schema["format"].as_str()) {
            ("string", Some("duration")) => (vec![], Some(r"^\s*[0-9].*[a-zA-Z]\s*$")),
            // To a YAML reader, 0644 is a number.
            ("string", Some("mode")) => (vec!["integer"], Some("^(0o)?[0-7]{3,5}$")),
            ("string", _) => (vec!["number", "boolean"], Some("^")),
            ("boolean", _) => (vec![kind], Some("^(true|True|TRUE|false|False|FALSE)$")),
            ("integer" | "number", _) => (vec![kind], Some("^[-+]?[0-9][-+.0-9eE]*$")),
            _ => (vec![kind], None),
        };
        kinds.extend(also);
        patterns.extend(pattern);
    }
    kinds.sort_unstable();
    kinds.dedup();
    written["type"] = kinds.into();
    // A pattern binds only text.
    if !patterns.contains(&"^") {
        written["pattern"] = patterns.join("|").into();
    }
    if schema.get("properties").is_some() {
        written["properties"] = properties_as_written(schema);
    }
    for (key, may_be_absent) in [("items", false), ("additionalProperties", true)] {
        if let Some(inner) = schema.get(key) {
            written[key] = as_written(inner, may_be_absent);
        }
    }
    written
}

fn properties_as_written(schema: &Json) -> Json {
    let is_required = |name: &str| schema["required"].as_array().is_some_and(|keys| keys.iter().any(|key| key == name));
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties.map(|(name, field)| (name.clone(), as_written(field, !is_required(name)))).collect()
}
