//! A step's `with` is validated against every keyword of its plugin's JSON Schema.

use serde_json::{Map, Value as Json, json};

use crate::support::{Lab, assert_contains, build_test_plugin};

cases! {
    []:
        each_keyword_accepts_valid_values_and_locates_violations,
        subschemas_determine_scalar_types,
        value_from_another_step_is_validated_when_the_step_starts,
        schema_that_cannot_be_enforced_is_rejected;
}

/// Writes `echo.wasm`, whose config is an object with these properties.
fn install_plugin(lab: &Lab, properties: Json) {
    let schema = json!({
        "type": "object", "properties": properties,
        "$defs": {"short": {"$anchor": "short", "$dynamicAnchor": "dynamic", "type": "string", "maxLength": 2}},
    });
    let (mut wasm, placeholder) = (std::fs::read(build_test_plugin("echo-config")).unwrap(), [b'@'; 16 << 10]);
    let start = wasm.windows(placeholder.len()).position(|window| window == placeholder).unwrap();
    let padded = format!("{:1$}", schema.to_string(), placeholder.len());
    wasm[start..][..placeholder.len()].copy_from_slice(padded.as_bytes());
    lab.write("echo.wasm", wasm);
}

/// A plan with the step `s{index}` on line `index + 3`, which sets the property `p{index}`.
fn format_plan<'a>(values: impl Iterator<Item = &'a str>) -> String {
    let step = |(index, value)| format!("  s{index}: {{uses: echo.wasm, with: {{p{index}: {value}}}}}\n");
    format!("steps:\n{}", values.enumerate().map(step).collect::<String>())
}

fn name_properties(schemas: impl Iterator<Item = Json>) -> Json {
    schemas.enumerate().map(|(index, schema)| (format!("p{index}"), schema)).collect::<Map<_, _>>().into()
}

/// Asserts that the plan is refused with one error for each step, on the step's line.
fn assert_step_errors<'a>(lab: &Lab, plan: &str, messages: impl ExactSizeIterator<Item = &'a str>) {
    let report = lab.run(plan).exits(2).json();
    let errors = report["errors"].as_array().unwrap();
    assert_eq!(errors.len(), messages.len(), "{errors:#?}");
    for (index, (error, message)) in errors.iter().zip(messages).enumerate() {
        assert_contains(error.as_str().unwrap(), &format!("plan.yaml:{}:", index + 3));
        assert_contains(error.as_str().unwrap(), message);
    }
    assert!(report["steps"].as_object().unwrap().values().all(|step| step["status"] == "failed"));
}

fn each_keyword_accepts_valid_values_and_locates_violations() {
    let conditional = json!({
        "if": {"properties": {"tls": {"const": true}}}, "then": {"required": ["ca"]}, "else": {"required": ["why"]},
    });
    // A schema, a valid value, an invalid value, and the error.
    let rows = [
        (json!({"type": "string", "pattern": "^v\\d+$"}), "v12", "v1x", "matches the pattern `^v\\d+$`"),
        (json!({"minLength": 2}), "éé", "é", "at least 2 character(s), found 1"),
        (json!({"maxLength": 2}), "éé", "abc", "at most 2 character(s), found 3"),
        (json!({"type": "number", "minimum": 0.5}), "0.5", "0.4", "at least 0.5"),
        (json!({"type": "number", "maximum": 2}), "2", "2.5", "at most 2"),
        (json!({"exclusiveMinimum": 1}), "2", "1", "more than 1"),
        (json!({"exclusiveMaximum": 9007199254740993_u64}), "9007199254740992", "9007199254740993", "less than"),
        (json!({"multipleOf": 0.1}), "0.3", "0.35", "a multiple of 0.1"),
        (json!({"enum": [1, 2]}), "2.0", "3", "one of [1,2]"),
        (json!({"const": {"a": [1]}}), "{a: [1]}", "{a: [2]}", r#"expected {"a":[1]}"#),
        (json!({"maxItems": 1}), "[a]", "[a, b]", "at most 1 item(s), found 2"),
        (json!({"minItems": 1}), "[a]", "[]", "at least 1 item(s), found 0"),
        (json!({"uniqueItems": true}), "[1, '1']", "[1, a, 1.0]", "items 0 and 2 are equal"),
        (json!({"prefixItems": [true], "items": false}), "[a]", "[a, b]", "[1]: the plugin's schema allows no value"),
        (json!({"items": [true], "additionalItems": false}), "[a]", "[a, b]", "[1]: the plugin's schema allows no"),
        (json!({"contains": {"const": "a"}}), "[b, a]", "[b]", "at least 1 item(s) that match"),
        (json!({"contains": {"const": "a"}, "minContains": 2}), "[a, a]", "[a, b]", "at least 2 item(s) that match"),
        (json!({"contains": {"const": "a"}, "minContains": 0, "maxContains": 1}), "[]", "[a, a]", "at most 1"),
        (json!({"contains": {"const": "a"}, "unevaluatedItems": false}), "[a, a]", "[a, b]", "[1]: the plugin's"),
        (json!({"minProperties": 1}), "{a: 1}", "{}", "at least 1 key(s), found 0"),
        (json!({"maxProperties": 1}), "{a: 1}", "{a: 1, b: 2}", "at most 1 key(s), found 2"),
        (json!({"propertyNames": {"pattern": "^[A-Z]+$"}}), "{A: 1}", "{a: 1}", "key `a`: expected a string that"),
        (json!({"patternProperties": {"^x-": true}, "additionalProperties": false}), "{x-a: 1}", "{a: 1}", "key `a`"),
        (json!({"patternProperties": {"a": {"minimum": 1}, "b": {"maximum": 2}}}), "{ab: 2}", "{ab: 3}", "at most 2"),
        (json!({"dependentRequired": {"a": ["b"]}}), "{b: 1}", "{a: 1}", "`b` is required when `a` is set"),
        (json!({"dependencies": {"a": ["b"]}}), "{a: 1, b: 1}", "{a: 1}", "`b` is required when `a` is set"),
        (json!({"dependentSchemas": {"a": {"required": ["b"]}}}), "{c: 1}", "{a: 1}", "`b` is missing"),
        (json!({"allOf": [{"minLength": 1}, {"maxLength": 1}]}), "a", "ab", "at most 1 character(s)"),
        (json!({"anyOf": [{"maxLength": 1}, {"minLength": 3}]}), "abc", "ab", "no alternative of `anyOf` matches"),
        (json!({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}), "{b: 1}", "{a: 1, b: 1}", "2 alternatives"),
        (json!({"not": {"const": "root"}}), "app", "root", "a value that does not match"),
        (conditional.clone(), "{tls: true, ca: x}", "{tls: true, why: x}", "`ca` is missing"),
        (conditional, "{tls: false, why: x}", "{tls: false, ca: x}", "`why` is missing"),
        (
            json!({"allOf": [{"properties": {"a": true}}], "unevaluatedProperties": false}),
            "{a: 1}",
            "{b: 1}",
            ".b: the",
        ),
        (json!({"$ref": "#/$defs/short", "minLength": 2}), "ab", "a", "at least 2 character(s)"),
        (json!({"$ref": "#short"}), "ab", "abc", "at most 2 character(s)"),
        (json!({"$dynamicRef": "#dynamic"}), "ab", "abc", "at most 2 character(s)"),
    ];
    let lab = Lab::new();
    install_plugin(&lab, name_properties(rows.iter().map(|row| row.0.clone())));
    lab.run(&format_plan(rows.iter().map(|row| row.1))).ok();
    assert_step_errors(&lab, &format_plan(rows.iter().map(|row| row.2)), rows.iter().map(|row| row.3));
}

fn subschemas_determine_scalar_types() {
    let (string, version) = (json!({"type": "string"}), json!({"properties": {"v": {"type": "string"}}}));
    let rows = [
        (json!({"allOf": [{"minLength": 1}, string]}), "12", json!("12")),
        (
            json!({"allOf": [version, {"properties": {"n": {"type": "integer"}}}]}),
            "{v: 1, n: '2'}",
            json!({"v": "1", "n": 2}),
        ),
        (json!({"patternProperties": {"^x": string}}), "{x: true, y: true}", json!({"x": "true", "y": true})),
        (json!({"if": {"required": ["a"]}, "then": version}), "{a: 1, v: 1}", json!({"a": 1, "v": "1"})),
        (json!({"oneOf": [{"type": "integer", "multipleOf": 2}, string]}), "3", json!("3")),
        (json!({"oneOf": [{"type": "integer", "multipleOf": 2}, string]}), "4", json!(4)),
    ];
    let lab = Lab::new();
    install_plugin(&lab, name_properties(rows.iter().map(|row| row.0.clone())));
    let run = lab.run(&format_plan(rows.iter().map(|row| row.1))).ok();
    for (index, (schema, _, expected)) in rows.iter().enumerate() {
        assert_eq!(&run.output(&format!("s{index}"), &format!("p{index}")), expected, "{schema}");
    }
}

fn value_from_another_step_is_validated_when_the_step_starts() {
    let lab = Lab::new();
    install_plugin(
        &lab,
        json!({"names": {"type": "array", "maxItems": 2, "uniqueItems": true, "contains": {"const": "b"}}}),
    );
    let run_plan = |printed: &str, more_names: &str| {
        lab.run(&format!(
            "
steps:
  name: {{uses: exec, with: {{command: [echo, {printed}]}}}}
  echo: {{uses: echo.wasm, with: {{names: [a, '${{{{ steps.name.stdout }}}}'{more_names}]}}}}"
        ))
    };
    assert_eq!(run_plan("b", "").ok().output("echo", "names"), json!(["a", "b"]));
    run_plan("a", "").fails("echo", "plan.yaml:4:41: with.names: expected unique items");
    run_plan("b", ", c").refused("with.names: expected at most 2 item(s), found 3");
}

fn schema_that_cannot_be_enforced_is_rejected() {
    let rows = [
        (json!({"not": {"pattern": "^(?!-)"}}), "unsupported pattern \"^(?!-)\""),
        (json!({"$ref": "other.json#/a"}), "unresolvable reference \"other.json#/a\""),
        (json!({"minLength": "3"}), "`minLength` must be a non-negative integer"),
        (json!({"$ref": "#/properties/p3"}), "the plugin's schema never ends"),
    ];
    let lab = Lab::new();
    install_plugin(&lab, name_properties(rows.iter().map(|row| row.0.clone())));
    assert_step_errors(&lab, &format_plan(rows.iter().map(|_| "a")), rows.iter().map(|row| row.1));
}
