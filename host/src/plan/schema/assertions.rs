//! The JSON Schema keywords that test a value without applying a subschema.
//!
//! No message quotes the value: it may be a secret, and the problem's location identifies it.

use std::cmp::Ordering;
use std::collections::HashMap;

use serde_json::{Number, Value as Json};

use super::document::{SchemaError, get_keyword};

/// Whether an ordering of the value against a bound is valid.
type Comparison = fn(Ordering) -> bool;

/// Each keyword, its comparison, and its wording.
const NUMERIC_BOUNDS: [(&str, Comparison, &str); 4] = [
    ("minimum", Ordering::is_ge, "at least"),
    ("maximum", Ordering::is_le, "at most"),
    ("exclusiveMinimum", Ordering::is_gt, "more than"),
    ("exclusiveMaximum", Ordering::is_lt, "less than"),
];

/// What `json` was expected to be, for each violated keyword. Unless `is_complete`, it has unknown values in it.
pub fn get_expectations(schema: &Json, json: &Json, is_complete: bool) -> Result<Vec<String>, SchemaError> {
    let mut expected = Vec::from_iter(check_type(schema, json)?);
    if is_complete {
        if let Some(constant) = schema.get("const").filter(|constant| canonicalize(constant) != canonicalize(json)) {
            expected.push(constant.to_string());
        }
        if let Some(values) = get_keyword(schema, "enum", Json::as_array, "an array")? {
            let actual = canonicalize(json);
            if !values.iter().any(|value| canonicalize(value) == actual) {
                expected.push(format!("one of {}", schema["enum"]));
            }
        }
    }
    match json {
        Json::Number(number) => check_number(schema, number, &mut expected)?,
        Json::String(text) => {
            expected.extend(check_count(schema, ["minLength", "maxLength"], text.chars().count(), "character(s)")?);
        }
        Json::Array(items) => {
            expected.extend(check_count(schema, ["minItems", "maxItems"], items.len(), "item(s)")?);
            if get_keyword(schema, "uniqueItems", Json::as_bool, "a boolean")? == Some(true) && is_complete {
                expected.extend(check_uniqueness(items));
            }
        }
        // A key whose value is unknown may turn out to be absent.
        Json::Object(fields) if is_complete => {
            expected.extend(check_count(schema, ["minProperties", "maxProperties"], fields.len(), "key(s)")?);
        }
        _ => {}
    }
    Ok(expected)
}

fn check_type(schema: &Json, json: &Json) -> Result<Option<String>, SchemaError> {
    let Some(declared) = schema.get("type") else { return Ok(None) };
    let mut names = Vec::new();
    for name in declared.as_array().map_or(std::slice::from_ref(declared), Vec::as_slice) {
        let (is_match, description) = match name.as_str() {
            Some("null") => (json.is_null(), "null"),
            Some("boolean") => (json.is_boolean(), "a boolean"),
            Some("integer") => (json.as_f64().is_some_and(|number| number.fract() == 0.0), "an integer"),
            Some("number") => (json.is_number(), "a number"),
            Some("string") => (json.is_string(), "a string"),
            Some("array") => (json.is_array(), "a list"),
            Some("object") => (json.is_object(), "a map"),
            _ => return Err(SchemaError::invalid_keyword("type", "a JSON type or an array of them")),
        };
        if is_match {
            return Ok(None);
        }
        names.push(description);
    }
    Ok(Some(names.join(" or ")))
}

/// Checks `count` against a pair of keywords: the minimum and the maximum.
pub fn check_count(
    schema: &Json,
    keywords: [&str; 2],
    count: usize,
    unit: &str,
) -> Result<Option<String>, SchemaError> {
    let as_count = |json: &Json| json.as_f64().filter(|bound| *bound >= 0.0 && bound.fract() == 0.0);
    let [minimum, maximum] = keywords.map(|keyword| get_keyword(schema, keyword, as_count, "a non-negative integer"));
    Ok(match (minimum?, maximum?) {
        (Some(minimum), _) if (count as f64) < minimum => Some(format!("at least {minimum} {unit}, found {count}")),
        (_, Some(maximum)) if (count as f64) > maximum => Some(format!("at most {maximum} {unit}, found {count}")),
        _ => None,
    })
}

fn check_uniqueness(items: &[Json]) -> Option<String> {
    let mut indexes = HashMap::new();
    for (index, item) in items.iter().enumerate() {
        if let Some(earlier) = indexes.insert(canonicalize(item), index) {
            return Some(format!("unique items, but items {earlier} and {index} are equal"));
        }
    }
    None
}

fn check_number(schema: &Json, number: &Number, expected: &mut Vec<String>) -> Result<(), SchemaError> {
    for (keyword, is_valid, wording) in NUMERIC_BOUNDS {
        let Some(bound) = get_keyword(schema, keyword, Json::as_number, "a number")? else { continue };
        let order = match (number.as_i128(), bound.as_i128()) {
            (Some(number), Some(bound)) => Some(number.cmp(&bound)),
            _ => number.as_f64().partial_cmp(&bound.as_f64()),
        };
        if !order.is_some_and(is_valid) {
            expected.push(format!("{wording} {bound}"));
        }
    }
    let as_positive = |json: &Json| json.as_number().filter(|number| number.as_f64() > Some(0.0)).cloned();
    if let Some(divisor) = get_keyword(schema, "multipleOf", as_positive, "a positive number")?
        && !is_multiple(number, &divisor)
    {
        expected.push(format!("a multiple of {divisor}"));
    }
    Ok(())
}

fn is_multiple(number: &Number, divisor: &Number) -> bool {
    if let (Some(number), Some(divisor)) = (number.as_i128(), divisor.as_i128()) {
        return number % divisor == 0;
    }
    // 0.3 is a multiple of 0.1, though neither has an exact binary representation.
    let quotient = number.as_f64().unwrap_or(f64::NAN) / divisor.as_f64().unwrap_or(f64::NAN);
    (quotient - quotient.round()).abs() <= 4.0 * f64::EPSILON * quotient.abs()
}

/// A copy that compares as JSON Schema requires: `1.0` equals `1`.
fn canonicalize(json: &Json) -> Json {
    match json {
        Json::Array(items) => items.iter().map(canonicalize).collect(),
        Json::Object(fields) => fields.iter().map(|(name, field)| (name.clone(), canonicalize(field))).collect(),
        _ => match json.as_f64() {
            Some(float) if json.is_f64() && float.fract() == 0.0 => {
                Number::from_i128(float as i128).map_or_else(|| json.clone(), Json::Number)
            }
            _ => json.clone(),
        },
    }
}
