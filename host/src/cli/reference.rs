//! The plugin reference, from the schemas that the plugins publish.

use serde_json::Value as Json;

use crate::plan::schema::{alternatives, choices, types};
use crate::runner::Plugin;

const INTRODUCTION: &str = "# Plugins

Each section lists the keys of a step's `with` block, and the outputs that other steps can use as
`${{ steps.NAME.OUTPUT }}`. A relative path starts at the directory of the plan file. `[]` marks the items of a list.

`bootwright plugin list --markdown` prints this page from the plugins' own schemas.
";

pub fn markdown(plugins: &[Plugin]) -> String {
    let index: Vec<String> = plugins.iter().map(|plugin| format!("[{0}](#{0})", plugin.name)).collect();
    let mut page = format!("{INTRODUCTION}\n{}", index.join(" · "));
    for plugin in plugins {
        page += &format!("\n\n## {}\n\n{}", plugin.name, description(&plugin.config_schema));
        for (heading, schema) in [("Key", &plugin.config_schema), ("Output", &plugin.outputs_schema)] {
            let row =
                |Field { path, kind, meaning }| format!("| `{path}` | {kind} | {} |", meaning.replace('|', "\\|"));
            let rows: Vec<String> = fields(schema, "", heading == "Key").into_iter().map(row).collect();
            if !rows.is_empty() {
                page += &format!("\n\n| {heading} | Type | Meaning |\n|---|---|---|\n{}", rows.join("\n"));
            }
        }
    }
    page
}

/// On one line.
pub fn description(schema: &Json) -> String {
    schema["description"].as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

pub struct Field {
    pub path: String,
    /// Its type, and its default or that it is required.
    pub kind: String,
    pub meaning: String,
}

/// Required ones first, each followed by those inside it.
pub fn fields(schema: &Json, prefix: &str, is_input: bool) -> Vec<Field> {
    let required =
        |name: &str| is_input && schema["required"].as_array().is_some_and(|names| names.iter().any(|n| n == name));
    let mut own: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
    own.sort_by_key(|(name, _)| !required(name));
    let mut lines = Vec::new();
    for (name, field) in own {
        let path = if prefix.is_empty() { name.clone() } else { format!("{prefix}.{name}") };
        let note = match &field["default"] {
            _ if required(name) => ", required".into(),
            Json::String(text) if !text.is_empty() => format!(", default `{text}`"),
            value @ (Json::Bool(true) | Json::Number(_)) => format!(", default `{value}`"),
            _ => String::new(),
        };
        lines.push(Field { path: path.clone(), kind: type_name(field) + &note, meaning: description(field) });
        lines.extend(fields(field, &path, is_input));
    }
    let inner = [(&schema["items"], format!("{prefix}[]")), (&schema["additionalProperties"], format!("{prefix}.*"))];
    let inner = inner.into_iter().chain(alternatives(schema).into_iter().map(|other| (other, prefix.into())));
    lines.extend(
        inner.filter(|(schema, _)| schema.is_object()).flat_map(|(schema, path)| fields(schema, &path, is_input)),
    );
    lines
}

fn type_name(schema: &Json) -> String {
    if let Some(words) = choices(schema) {
        return format!("`{}`", words.join("`, `"));
    }
    let named = types(schema).into_iter().map(|kind| match (kind, schema["format"].as_str()) {
        ("string", Some(format)) => format.into(),
        ("string", None) => "text".into(),
        ("array", _) => format!("list of {}", type_name(&schema["items"])),
        ("object", _) if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_name(&schema["additionalProperties"]))
        }
        ("object", _) => "map".into(),
        (other, _) => other.into(),
    });
    let names: Vec<String> = named.chain(alternatives(schema).into_iter().map(type_name)).collect();
    if names.is_empty() { "any".into() } else { names.join(" or ") }
}
