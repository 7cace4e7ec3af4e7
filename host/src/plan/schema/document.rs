//! A schema document: its references, its patterns, and the bound on the work that it may cause.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use regex_lite::{Regex, RegexBuilder};
use serde_json::Value as Json;

/// Bounds the work that a schema full of references and alternatives can cause for each value.
const MAX_VISITS_PER_VALUE: usize = 2000;
const MAX_DEPTH: usize = 200;
const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;
/// Their values are instances, in which a key such as `$anchor` is no keyword.
const INSTANCE_KEYWORDS: [&str; 4] = ["const", "default", "enum", "examples"];

/// A defect of the schema, as opposed to a value that violates it.
pub struct SchemaError(pub String);

impl SchemaError {
    pub fn invalid_keyword(keyword: &str, expected: &str) -> Self {
        Self(format!("the plugin's schema is invalid: `{keyword}` must be {expected}"))
    }
}

pub struct Document<'a> {
    root: &'a Json,
    /// Built at the first reference.
    index: Option<Index<'a>>,
    patterns: HashMap<&'a str, Regex>,
    remaining_visits: usize,
    depth: usize,
}

#[derive(Default)]
struct Index<'a> {
    anchors: HashMap<&'a str, &'a Json>,
    /// A subschema has an `$id`, which changes the base URI of the references in it.
    has_embedded_resource: bool,
}

impl<'a> Document<'a> {
    pub fn new(root: &'a Json, value_count: usize) -> Self {
        let remaining_visits = MAX_VISITS_PER_VALUE * value_count;
        Self { root, index: None, patterns: HashMap::new(), remaining_visits, depth: 0 }
    }

    /// Accounts for applying one subschema to one value. On success, [`Self::leave`] must follow.
    pub fn enter(&mut self) -> Result<(), SchemaError> {
        self.remaining_visits = self.remaining_visits.saturating_sub(1);
        if self.remaining_visits == 0 || self.depth >= MAX_DEPTH {
            return Err(SchemaError("the plugin's schema never ends".into()));
        }
        self.depth += 1;
        Ok(())
    }

    pub fn leave(&mut self) {
        self.depth -= 1;
    }

    /// The subschemas that always apply together with `schema`: its references and its `allOf`.
    pub fn get_conjuncts(&mut self, schema: &'a Json) -> Result<Vec<&'a Json>, SchemaError> {
        let mut conjuncts = Vec::new();
        // Within a single schema resource, a dynamic reference resolves like a static one.
        for keyword in ["$ref", "$dynamicRef", "$recursiveRef"] {
            if let Some(reference) = get_keyword(schema, keyword, Json::as_str, "a string")? {
                conjuncts.push(self.resolve_reference(reference)?);
            }
        }
        conjuncts.extend(get_keyword(schema, "allOf", Json::as_array, "an array")?.into_iter().flatten());
        Ok(conjuncts)
    }

    fn resolve_reference(&mut self, reference: &str) -> Result<&'a Json, SchemaError> {
        let root = self.root;
        let index = self.index.get_or_insert_with(|| Index::build(root));
        let (base, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let is_local = base.is_empty() || root["$id"].as_str().is_some_and(|id| id.trim_suffix('#') == base);
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        let target = root.pointer(&fragment).or_else(|| index.anchors.get(&*fragment).copied());
        target.filter(|_| is_local && !index.has_embedded_resource).ok_or_else(|| {
            SchemaError(format!(
                "the plugin's schema has the unresolvable reference {reference:?}: only a JSON pointer or an anchor \
                 in the same schema is supported, with no `$id` on a subschema"
            ))
        })
    }

    /// Matching takes linear time, as no timeout covers the host's work for a plugin's schema.
    pub fn matches_pattern(&mut self, pattern: &'a str, text: &str) -> Result<bool, SchemaError> {
        if !self.patterns.contains_key(pattern) {
            let regex = RegexBuilder::new(pattern).size_limit(MAX_COMPILED_PATTERN_BYTES).build().map_err(|cause| {
                SchemaError(format!("the plugin's schema has the unsupported pattern {pattern:?}: {cause}"))
            })?;
            self.patterns.insert(pattern, regex);
        }
        Ok(self.patterns[pattern].is_match(text))
    }

    /// The subschemas that `properties`, `patternProperties` and `additionalProperties` give the key `name`.
    pub fn get_property_schemas(&mut self, schema: &'a Json, name: &str) -> Result<Vec<&'a Json>, SchemaError> {
        let properties = get_keyword(schema, "properties", Json::as_object, "an object")?;
        let mut subschemas = Vec::from_iter(properties.and_then(|properties| properties.get(name)));
        let patterns = get_keyword(schema, "patternProperties", Json::as_object, "an object")?;
        for (pattern, subschema) in patterns.into_iter().flatten() {
            if self.matches_pattern(pattern, name)? {
                subschemas.push(subschema);
            }
        }
        if subschemas.is_empty() {
            subschemas.extend(schema.get("additionalProperties"));
        }
        Ok(subschemas)
    }
}

impl<'a> Index<'a> {
    fn build(root: &'a Json) -> Self {
        let mut index = Self::default();
        let mut pending = vec![root];
        while let Some(schema) = pending.pop() {
            let id = schema["$id"].as_str();
            // Draft 7 spells an anchor as an `$id` that is only a fragment.
            let legacy_anchor = id.and_then(|id| id.strip_prefix('#'));
            for anchor in [schema["$anchor"].as_str(), schema["$dynamicAnchor"].as_str(), legacy_anchor] {
                index.anchors.extend(anchor.map(|anchor| (anchor, schema)));
            }
            index.has_embedded_resource |= id.is_some() && legacy_anchor.is_none() && !std::ptr::eq(schema, root);
            pending.extend(schema.as_array().into_iter().flatten());
            for (keyword, value) in schema.as_object().into_iter().flatten() {
                match (keyword.as_str(), value) {
                    ("properties" | "$defs" | "definitions", Json::Object(named)) => pending.extend(named.values()),
                    (keyword, _) if INSTANCE_KEYWORDS.contains(&keyword) => {}
                    _ => pending.push(value),
                }
            }
        }
        index
    }
}

/// The value of a keyword, which must be of the type that `convert` accepts and `expected` names.
pub fn get_keyword<'a, T>(
    schema: &'a Json,
    keyword: &str,
    convert: fn(&'a Json) -> Option<T>,
    expected: &str,
) -> Result<Option<T>, SchemaError> {
    let Some(value) = schema.get(keyword) else { return Ok(None) };
    convert(value).map(Some).ok_or_else(|| SchemaError::invalid_keyword(keyword, expected))
}

/// The subschema that `prefixItems` and `items`, or draft 7's `items` and `additionalItems`, give an index.
pub fn get_item_schema(schema: &Json, index: usize) -> Result<Option<&Json>, SchemaError> {
    if let Some(tuple) = schema["items"].as_array() {
        return Ok(tuple.get(index).or(schema.get("additionalItems")));
    }
    let tuple = get_keyword(schema, "prefixItems", Json::as_array, "an array")?;
    Ok(tuple.and_then(|tuple| tuple.get(index)).or(schema.get("items")))
}
