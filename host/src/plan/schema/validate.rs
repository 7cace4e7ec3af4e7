//! Validates a config against JSON Schema draft 2020-12, and locates each violation in the plan.
//!
//! Before a run, a config may hold values that only the run can supply. A keyword whose result could depend on one
//! passes, and is enforced when the step starts.

use std::collections::HashSet;

use serde_json::Value as Json;

use super::assertions::{check_count, get_expectations};
use super::document::{Document, SchemaError, get_item_schema, get_keyword};
use crate::plan::{Node, Problem, Value};

/// A value as the plugin receives it, with the node that it was converted from.
#[derive(Clone, Copy)]
pub struct Instance<'a> {
    pub json: &'a Json,
    pub node: &'a Node,
    pub path: &'a str,
}

#[derive(Default)]
pub struct Evaluation {
    pub problems: Vec<Problem>,
    /// The positions, among the node's children, of those that a subschema was applied to.
    evaluated: HashSet<usize>,
}

/// An item of a list, or an entry of a map.
struct Child<'a> {
    position: usize,
    json: &'a Json,
    node: &'a Node,
    path: String,
}

type Result<T = ()> = std::result::Result<T, SchemaError>;

impl Child<'_> {
    fn as_instance(&self) -> Instance<'_> {
        Instance { json: self.json, node: self.node, path: &self.path }
    }
}

impl<'a> Instance<'a> {
    fn get_children(self) -> Vec<Child<'a>> {
        let mut children = Vec::new();
        for (position, node) in self.node.value.children().enumerate() {
            let (json, path) = match &self.node.value {
                Value::Map(entries) => {
                    let name = &entries[position].0.name;
                    (self.json.get(name), format!("{}.{name}", self.path))
                }
                _ => (self.json.get(position), format!("{}[{position}]", self.path)),
            };
            // A key whose value is null has been dropped.
            children.extend(json.map(|json| Child { position, json, node, path }));
        }
        children
    }
}

impl Evaluation {
    pub fn is_valid(&self) -> bool {
        self.problems.is_empty()
    }

    fn report(&mut self, instance: Instance, message: impl std::fmt::Display) {
        self.problems.push(instance.node.at.problem(message).about(instance.path));
    }

    fn merge(&mut self, other: Self) {
        self.problems.extend(other.problems);
        self.evaluated.extend(other.evaluated);
    }
}

impl<'a> Document<'a> {
    pub fn validate(&mut self, instance: Instance, schema: &'a Json) -> Result<Evaluation> {
        let mut result = Evaluation::default();
        match schema {
            _ if matches!(instance.node.value, Value::Unknown) => {}
            Json::Bool(true) => {}
            Json::Bool(false) => result.report(instance, "the plugin's schema allows no value here"),
            Json::Object(_) => {
                self.enter()?;
                let applied = self.apply_keywords(instance, schema, &mut result);
                self.leave();
                applied?;
            }
            _ => return Err(SchemaError("the plugin's schema is invalid: expected an object or a boolean".into())),
        }
        Ok(result)
    }

    fn apply_keywords(&mut self, instance: Instance, schema: &'a Json, result: &mut Evaluation) -> Result {
        let is_complete = instance.node.is_known();
        for expected in get_expectations(schema, instance.json, is_complete)? {
            result.report(instance, format_args!("expected {expected}"));
        }
        for conjunct in self.get_conjuncts(schema)? {
            result.merge(self.validate(instance, conjunct)?);
        }
        for keyword in ["anyOf", "oneOf"] {
            self.apply_alternatives(instance, schema, keyword, result)?;
        }
        match instance.json {
            Json::String(text) => {
                if let Some(pattern) = get_keyword(schema, "pattern", Json::as_str, "a string")?
                    && !self.matches_pattern(pattern, text)?
                {
                    result.report(instance, format_args!("expected a string that matches the pattern `{pattern}`"));
                }
            }
            Json::Array(_) => self.apply_items(instance, schema, result)?,
            Json::Object(_) => self.apply_properties(instance, schema, result)?,
            _ => {}
        }
        if is_complete {
            self.apply_conditions(instance, schema, result)?;
            self.apply_contains(instance, schema, result)?;
            self.apply_unevaluated(instance, schema, result)?;
        }
        Ok(())
    }

    fn apply_alternatives(
        &mut self,
        instance: Instance,
        schema: &'a Json,
        keyword: &str,
        result: &mut Evaluation,
    ) -> Result {
        let Some(alternatives) = get_keyword(schema, keyword, Json::as_array, "an array")? else { return Ok(()) };
        let (mut match_count, mut failures) = (0, Vec::new());
        for alternative in alternatives {
            let evaluation = self.validate(instance, alternative)?;
            if evaluation.is_valid() {
                match_count += 1;
                result.merge(evaluation);
            } else if alternative["type"] != "null" {
                failures.push(evaluation.problems[0].message.clone());
            }
        }
        if match_count == 0 {
            let own_prefix = format!("{}: ", instance.path);
            let causes: Vec<&str> = failures.iter().map(|cause| cause.trim_prefix(own_prefix.as_str())).collect();
            result.report(instance, format_args!("no alternative of `{keyword}` matches: {}", causes.join("; or ")));
        } else if keyword == "oneOf" && match_count > 1 && instance.node.is_known() {
            result.report(instance, format_args!("{match_count} alternatives of `oneOf` match; expected exactly 1"));
        }
        Ok(())
    }

    /// `not`, `if` and the dependencies between keys.
    fn apply_conditions(&mut self, instance: Instance, schema: &'a Json, result: &mut Evaluation) -> Result {
        if let Some(forbidden) = schema.get("not")
            && self.validate(instance, forbidden)?.is_valid()
        {
            result.report(instance, format_args!("expected a value that does not match {forbidden}"));
        }
        if let Some(condition) = schema.get("if") {
            let evaluation = self.validate(instance, condition)?;
            let branch = if evaluation.is_valid() { "then" } else { "else" };
            if evaluation.is_valid() {
                result.merge(evaluation);
            }
            if let Some(subschema) = schema.get(branch) {
                result.merge(self.validate(instance, subschema)?);
            }
        }
        // Draft 7 has one keyword for both kinds.
        for keyword in ["dependentRequired", "dependentSchemas", "dependencies"] {
            for (name, dependency) in get_keyword(schema, keyword, Json::as_object, "an object")?.into_iter().flatten()
            {
                match dependency {
                    _ if instance.json.get(name).is_none() => {}
                    Json::Array(required) => {
                        for missing in find_missing_keys(instance.json, keyword, required)? {
                            result.report(instance, format_args!("`{missing}` is required when `{name}` is set"));
                        }
                    }
                    subschema => result.merge(self.validate(instance, subschema)?),
                }
            }
        }
        Ok(())
    }

    fn apply_to_child(&mut self, child: &Child, schema: &'a Json, result: &mut Evaluation) -> Result {
        result.problems.extend(self.validate(child.as_instance(), schema)?.problems);
        result.evaluated.insert(child.position);
        Ok(())
    }

    fn apply_items(&mut self, instance: Instance, schema: &'a Json, result: &mut Evaluation) -> Result {
        for child in instance.get_children() {
            if let Some(subschema) = get_item_schema(schema, child.position)? {
                self.apply_to_child(&child, subschema, result)?;
            }
        }
        Ok(())
    }

    fn apply_properties(&mut self, instance: Instance, schema: &'a Json, result: &mut Evaluation) -> Result {
        if let Some(required) = get_keyword(schema, "required", Json::as_array, "an array")? {
            for missing in find_missing_keys(instance.json, "required", required)? {
                result.report(instance, format_args!("`{missing}` is missing"));
            }
        }
        let entries = instance.node.map().unwrap_or_default();
        for child in instance.get_children() {
            let key = &entries[child.position].0;
            for subschema in self.get_property_schemas(schema, &key.name)? {
                self.apply_to_child(&child, subschema, result)?;
            }
            if let Some(subschema) = schema.get("propertyNames") {
                let (json, node) = (Json::from(key.name.as_str()), Value::Text(key.name.clone()).at(key.at));
                let path = format!("{}: key `{}`", instance.path, key.name);
                result
                    .problems
                    .extend(self.validate(Instance { json: &json, node: &node, path: &path }, subschema)?.problems);
            }
        }
        Ok(())
    }

    fn apply_contains(&mut self, instance: Instance, schema: &'a Json, result: &mut Evaluation) -> Result {
        let Some(subschema) = schema.get("contains").filter(|_| instance.json.is_array()) else { return Ok(()) };
        let mut match_count = 0;
        for child in instance.get_children() {
            if self.validate(child.as_instance(), subschema)?.is_valid() {
                match_count += 1;
                result.evaluated.insert(child.position);
            }
        }
        let unit = format!("item(s) that match {subschema}");
        if let Some(expected) = check_count(schema, ["minContains", "maxContains"], match_count, &unit)? {
            result.report(instance, format_args!("expected {expected}"));
        } else if match_count == 0 && schema.get("minContains").is_none() {
            result.report(instance, format_args!("expected at least 1 {unit}, found 0"));
        }
        Ok(())
    }

    /// Must follow every other keyword of `schema`.
    fn apply_unevaluated(&mut self, instance: Instance, schema: &'a Json, result: &mut Evaluation) -> Result {
        let keyword = if instance.json.is_array() { "unevaluatedItems" } else { "unevaluatedProperties" };
        // An alternative that failed has evaluated nothing, so its keys would all be reported too.
        let Some(subschema) = schema.get(keyword).filter(|_| result.is_valid()) else { return Ok(()) };
        for child in instance.get_children() {
            if !result.evaluated.contains(&child.position) {
                self.apply_to_child(&child, subschema, result)?;
            }
        }
        Ok(())
    }
}

fn find_missing_keys<'a>(object: &Json, keyword: &str, required: &'a [Json]) -> Result<Vec<&'a str>> {
    let names: Option<Vec<&str>> = required.iter().map(Json::as_str).collect();
    let mut names = names.ok_or_else(|| SchemaError::invalid_keyword(keyword, "an array of strings"))?;
    names.retain(|name| object.get(name).is_none());
    Ok(names)
}
