//! Fits a step's `with` to its plugin's JSON Schema. The schema also says what each scalar is,
//! which is how `1.30` stays text where text is wanted.

mod assertions;
mod document;
mod validate;

use serde_json::{Map, Value as Json};

use self::document::{Document, SchemaError, get_item_schema};
use self::validate::Instance;
use super::{Node, Problem, Value, did_you_mean};

/// The schema that every value satisfies.
static ANY: Json = Json::Bool(true);

/// Gives the config as JSON. It is complete if `with` is known and there is no problem.
pub fn conform(with: &Node, schema: &Json, subject: &str, problems: &mut Vec<Problem>) -> Json {
    let empty = Value::Map(Vec::new()).at(with.at);
    let (node, earlier_count) = (if with.is_null() { &empty } else { with }, problems.len());
    let mut walk = Walk { document: Document::new(schema, count(with)), problems };
    let json = walk.value(node, schema, subject);
    // A value that could not be converted would be reported a second time.
    if walk.problems.len() == earlier_count {
        match walk.document.validate(Instance { json: &json, node, path: subject }, schema) {
            Ok(evaluation) => problems.extend(evaluation.problems),
            Err(SchemaError(message)) => problems.push(with.at.problem(message).about(subject)),
        }
    }
    json
}

/// As much of the config as fits, for a guess at what the plugin will ask for.
pub fn conform_known(with: &Node, schema: &Json) -> Json {
    fn prune(json: &mut Json) {
        if let Some(fields) = json.as_object_mut() {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(prune);
        }
        json.as_array_mut().into_iter().flatten().for_each(prune);
    }
    let mut config = conform(with, schema, "with", &mut Vec::new());
    prune(&mut config);
    config
}

fn count(node: &Node) -> usize {
    1 + node.value.children().map(count).sum::<usize>()
}

/// The types that a schema names, less null.
pub fn types(schema: &Json) -> Vec<&str> {
    let listed = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    listed.iter().filter_map(Json::as_str).filter(|kind| *kind != "null").collect()
}

/// Its `anyOf` or `oneOf`, less null.
pub fn alternatives(schema: &Json) -> Vec<&Json> {
    let all = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    all.filter(|other| other["type"] != "null" && other.get("const") != Some(&Json::Null)).collect()
}

/// The words that it allows, if it allows only some.
pub fn choices(schema: &Json) -> Option<Vec<&str>> {
    let alternatives = alternatives(schema);
    match (schema["const"].as_str(), schema["enum"].as_array()) {
        (Some(word), _) => Some(vec![word]),
        (_, Some(words)) => words.iter().filter(|word| !word.is_null()).map(Json::as_str).collect(),
        _ if alternatives.is_empty() => None,
        _ => alternatives.into_iter().map(choices).collect::<Option<Vec<_>>>().map(|lists| lists.concat()),
    }
}

/// Converts nodes to the JSON types that the schema gives them.
struct Walk<'a, 'p> {
    document: Document<'a>,
    problems: &'p mut Vec<Problem>,
}

impl<'a> Walk<'a, '_> {
    fn value(&mut self, node: &Node, schema: &'a Json, path: &str) -> Json {
        let result = self.document.enter().map_err(locate(node)).and_then(|()| {
            let result = self.try_value(node, schema, path);
            self.document.leave();
            result
        });
        result.unwrap_or_else(|problem| {
            self.problems.push(problem.about(path));
            Json::Null
        })
    }

    fn try_value(&mut self, node: &Node, schema: &'a Json, path: &str) -> Result<Json, Problem> {
        if matches!(node.value, Value::Unknown) {
            return Ok(Json::Null);
        }
        if let Some(words) = choices(schema) {
            let word = node.text()?;
            let unknown =
                || node.at.problem(format!("unknown value `{word}`. {}", did_you_mean(word, words.iter().copied())));
            return words.contains(&word).then(|| word.into()).ok_or_else(unknown);
        }
        let earlier_count = self.problems.len();
        let mut json = self.convert_by_type(node, schema, path)?;
        for conjunct in self.document.get_conjuncts(schema).map_err(locate(node))? {
            overlay(&mut json, self.value(node, conjunct, path), node);
        }
        let alternatives = alternatives(schema);
        if !alternatives.is_empty() && self.problems.len() == earlier_count {
            overlay(&mut json, self.best_of(node, &alternatives, path)?, node);
        }
        for subschema in self.get_conditional_schemas(Instance { json: &json, node, path }, schema)? {
            overlay(&mut json, self.value(node, subschema, path), node);
        }
        Ok(json)
    }

    fn convert_by_type(&mut self, node: &Node, schema: &'a Json, path: &str) -> Result<Json, Problem> {
        let types = types(schema);
        let has_any = |keywords: &[&str]| keywords.iter().any(|keyword| schema.get(keyword).is_some());
        let mut results = types.iter().map(|kind| self.typed(node, kind, schema, path));
        match (results.next(), &node.value) {
            (Some(Err(problem)), _) => results.find(Result::is_ok).unwrap_or(Err(problem)),
            (Some(fitting), _) => fitting,
            (None, Value::List(_)) if has_any(&["items", "prefixItems"]) => self.array(node, schema, path),
            (None, Value::Map(_)) if has_any(&["properties", "patternProperties", "additionalProperties"]) => {
                self.object(node, schema, path)
            }
            (None, value) => Ok(guess(value)),
        }
    }

    /// The subschemas that `if` and `dependentSchemas` select.
    fn get_conditional_schemas(&mut self, instance: Instance, schema: &'a Json) -> Result<Vec<&'a Json>, Problem> {
        let mut subschemas = Vec::new();
        for (name, subschema) in schema["dependentSchemas"].as_object().into_iter().flatten() {
            if instance.json.get(name).is_some_and(|field| !field.is_null()) {
                subschemas.push(subschema);
            }
        }
        if let Some(condition) = schema.get("if").filter(|_| instance.node.is_known()) {
            let evaluation = self.document.validate(instance, condition).map_err(locate(instance.node))?;
            subschemas.extend(schema.get(if evaluation.is_valid() { "then" } else { "else" }));
        }
        Ok(subschemas)
    }

    /// The first that is valid; else the first that converts; else the complaints of the one that got furthest in.
    fn best_of(&mut self, node: &Node, alternatives: &[&'a Json], path: &str) -> Result<Json, Problem> {
        let (mut failures, mut first_converted) = (Vec::new(), None);
        for alternative in alternatives {
            let before = self.problems.len();
            let json = self.value(node, alternative, path);
            if self.problems.len() > before {
                failures.push(self.problems.split_off(before));
                continue;
            }
            let instance = Instance { json: &json, node, path };
            if self.document.validate(instance, alternative).map_err(locate(node))?.is_valid() {
                return Ok(json);
            }
            first_converted.get_or_insert(json);
        }
        if let Some(json) = first_converted {
            return Ok(json);
        }
        let wrong_shape = |problem: &Problem| problem.message.starts_with(&format!("{path}: expected"));
        let closest = failures.into_iter().min_by_key(|problems| (problems.iter().any(wrong_shape), problems.len()));
        self.problems.extend(closest.unwrap_or_default());
        Ok(Json::Null)
    }

    fn typed(&mut self, node: &Node, kind: &str, schema: &'a Json, path: &str) -> Result<Json, Problem> {
        match (kind, schema["format"].as_str()) {
            ("object", _) => self.object(node, schema, path),
            ("array", _) => self.array(node, schema, path),
            ("boolean", _) => node.boolean().map(Json::from),
            ("integer", _) => integer(node, schema),
            ("number", _) => {
                node.text()?.parse::<serde_json::Number>().map(Json::from).map_err(|_| node.expected("a number"))
            }
            (_, Some("mode")) => Ok(format!("{:04o}", node.mode()?).into()),
            (_, Some("duration")) => node.duration().and(node.text()).map(Json::from),
            (_, Some("path")) if node.text()?.is_empty() => Err(node.expected("a path")),
            _ => node.text().map(Json::from),
        }
    }

    fn array(&mut self, node: &Node, schema: &'a Json, path: &str) -> Result<Json, Problem> {
        let items = node.list()?;
        if let Some(least) = schema["minItems"].as_u64().filter(|least| (items.len() as u64) < *least) {
            return Err(node.at.problem(format!("the list needs at least {least} item(s)")));
        }
        let fitted = items.iter().enumerate().map(|(index, item)| {
            let subschema = get_item_schema(schema, index).map_err(locate(node))?;
            Ok(self.value(item, subschema.unwrap_or(&ANY), &format!("{path}[{index}]")))
        });
        fitted.collect()
    }

    fn object(&mut self, node: &Node, schema: &'a Json, path: &str) -> Result<Json, Problem> {
        if node.is_null() {
            return Err(node.expected("a map"));
        }
        let known = schema["properties"].as_object();
        let mut fields = Map::new();
        let mut misspelt = false;
        for (key, item) in node.map()? {
            let subschemas = self.document.get_property_schemas(schema, &key.name).map_err(locate(node))?;
            match subschemas.first().copied().unwrap_or(&ANY) {
                Json::Bool(false) => {
                    let valid: Vec<&str> = known.into_iter().flat_map(Map::keys).map(String::as_str).collect();
                    self.problems.push(key.unknown(&valid).about(path));
                    misspelt = true;
                }
                // An expression that gives null stands for an unset variable, so only a literal null is passed on.
                field if item.is_null() && !key.is_computed && field["x-keep-null"] == true => {
                    fields.insert(key.name.clone(), Json::Null);
                }
                _ if item.is_null() => {}
                field => {
                    drop(fields.insert(key.name.clone(), self.value(item, field, &format!("{path}.{}", key.name))))
                }
            }
        }
        // A misspelt key is most likely the missing one, and has been reported.
        let required =
            schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str).filter(|_| !misspelt);
        self.problems.extend(required.filter_map(|name| node.require(name).err()).map(|problem| problem.about(path)));
        Ok(fields.into())
    }
}

fn locate(node: &Node) -> impl Fn(SchemaError) -> Problem {
    |SchemaError(message)| node.at.problem(message)
}

/// Combines two conversions of `node`. A scalar in `json` that only has its default type takes the type in `other`.
fn overlay(json: &mut Json, other: Json, node: &Node) {
    match (json, other, &node.value) {
        (Json::Object(fields), Json::Object(mut other_fields), Value::Map(entries)) => {
            fields.retain(|name, _| other_fields.contains_key(name));
            for (key, item) in entries {
                if let (Some(field), Some(other)) = (fields.get_mut(&key.name), other_fields.remove(&key.name)) {
                    overlay(field, other, item);
                }
            }
        }
        (Json::Array(items), Json::Array(other_items), Value::List(nodes)) => {
            for ((item, other), node) in items.iter_mut().zip(other_items).zip(nodes) {
                overlay(item, other, node);
            }
        }
        (json, other, value) => {
            if *json == guess(value) {
                *json = other;
            }
        }
    }
}

fn integer(node: &Node, schema: &Json) -> Result<Json, Problem> {
    let number = node.integer()?;
    let bound = |key: &str| schema[key].as_number().and_then(serde_json::Number::as_i128);
    match (bound("minimum"), bound("maximum")) {
        (Some(least), _) if number < least => Err(node.expected(&format!("at least {least}"))),
        (_, Some(most)) if number > most => Err(node.expected(&format!("at most {most}"))),
        _ => serde_json::Number::from_i128(number).map(Json::from).ok_or_else(|| node.expected("a smaller number")),
    }
}

/// Where the schema takes anything, a scalar is a number or a boolean only if that loses nothing.
pub fn guess(value: &Value) -> Json {
    match value {
        Value::Plain(text) => {
            let lossless = |json: &Json| (json.is_number() || json.is_boolean()) && json.to_string().as_str() == text;
            serde_json::from_str(text).ok().filter(lossless).unwrap_or_else(|| text.as_str().into())
        }
        Value::Text(text) => text.as_str().into(),
        Value::List(items) => items.iter().map(|item| guess(&item.value)).collect(),
        Value::Map(entries) => entries.iter().map(|(key, item)| (key.name.clone(), guess(&item.value))).collect(),
        Value::Null | Value::Template(_) | Value::Unknown => Json::Null,
    }
}
