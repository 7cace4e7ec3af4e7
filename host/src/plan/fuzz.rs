use bootwright_fuzz::{as_text, fuzz, samples};
use serde_json::json;

use super::source::Source;
use super::{Globals, Location, Lock, Node, Origin, Problem, Remote, Sources, Value};
use super::{is_safe_from_others, load_inline, schema, yaml};
use crate::digest::Digest;
use crate::machine::simulated::script::Script;

pub fn globals() -> Globals {
    Globals::new([("HOME".into(), "/root".into())].into(), Script::default().facts())
}

fn plans() -> Vec<String> {
    let mut plans = samples("examples", |path| path.ends_with("/plan.yaml"));
    plans.push(
        "version: 1\nvars: {a: &a {b: [1, '${{ vars.c }}']}, c: !!str 2, d: {<<: *a}}\n\
         secrets: {s: {command: [cat, a]}, t: {env: A}, u: {file: a}}\ninstance: ${{ steps.a.id }}\nsteps:\n  \
         a: {uses: [cloud], retries: 2, timeout: 1m, optional: true, when: once}\n  \
         b: {uses: 'oci://r/a:1', after: a, if: vars.c == 2, every: 5s, watch: [a], with: {a: \"\\u00e9\"}}\n"
            .into(),
    );
    plans
}

/// As `check` shows them.
fn show(sources: &Sources, problems: &[Problem]) {
    for problem in problems {
        assert!(!sources.describe(problem).is_empty());
        problem.at.map(|at| sources.excerpt(at));
    }
}

fn parse(text: &str) -> Option<Node> {
    let mut problems = Vec::new();
    yaml::parse(text, 0, &mut problems).ok().filter(|_| problems.is_empty())
}

/// A document says the same once it is written as JSON.
#[test]
fn yaml() {
    let json = r#"{"a": ["\ud83d\ude00\/", -1.5e3, true, null], "b": {}}"#;
    fuzz("yaml", plans().into_iter().chain([json.into()]), |bytes| {
        as_text(bytes, |text| {
            let Some(document) = parse(text) else { return false };
            let json = schema::guess(&document.value);
            assert_eq!(parse(&json.to_string()).map(|again| schema::guess(&again.value)), Some(json));
            true
        })
    });
}

/// In a plan without problems, the steps can be put in order.
#[test]
fn plan() {
    fuzz("plan", plans(), |bytes| {
        as_text(bytes, |text| {
            let Some(mut document) = parse(text) else { return false };
            if let Value::Map(entries) = &mut document.value {
                // It would read any file of this machine.
                entries.retain(|(key, _)| key.name != "include");
            }
            let source = Source { name: "plan.yaml".into(), directory: "/nonexistent".into(), text: text.into() };
            let (plan, problems) = load_inline(Sources(vec![source]), document, globals(), &[]);
            show(&plan.sources, &problems);
            let mut ended = vec![false; plan.steps.len()];
            while let Some(next) = (0..ended.len())
                .find(|step| !ended[*step] && plan.steps[*step].predecessors().all(|other| ended[other]))
            {
                ended[next] = true;
            }
            assert!(!problems.is_empty() || ended.iter().all(|ended| *ended));
            problems.is_empty()
        })
    });
}

fn evaluate(text: &str) -> Option<Value> {
    let (at, mut globals, mut problems) = (Location::default(), globals(), Vec::new());
    let var = Value::from_json(&json!({"n": 2, "list": ["é", {"k": true}], "none": null}), at).at(at);
    globals.define([("a".into(), var)].into(), &[], &mut problems);
    let mut node = Value::Text(text.into()).at(at);
    node.compile(&mut problems);
    let value = node.evaluate(&globals, &mut problems).value;
    problems.is_empty().then_some(value)
}

/// With each `${{` escaped, any text stands for itself.
#[test]
fn expression() {
    let seeds = [
        "${{ vars.a.n }}s, $${{ and ${{ vars['a'].list[0] }}",
        "${{ vars.a.list[1].k && !(vars.a.n >= 10) || vars.a.n < -1.5 ? 'it''s' : \"no\" }}",
        "${{ env.MISSING ?? vars.a.none ?? vars.a.list[vars.a.n] ?? machine.arch != null }}",
    ];
    fuzz("expression", seeds, |bytes| {
        as_text(bytes, |text| {
            assert_eq!(evaluate(&text.replace("${{", "$${{")).as_ref().and_then(Value::scalar), Some(text));
            evaluate(text).is_some()
        })
    });
}

/// A plugin's schema on the first line, and then a config.
#[test]
fn schema() {
    let schema = json!({
        "type": "object", "required": ["a"], "additionalProperties": false,
        "$defs": {"n": {"type": ["integer", "null"], "minimum": 0, "maximum": 9}},
        "properties": {
            "a": {"type": "array", "minItems": 1, "prefixItems": [{"$ref": "#/$defs/n"}], "items": {"$ref": "#"}},
            "b": {"anyOf": [{"type": "boolean"}, {"type": "number"}, {"oneOf": [{"const": "x"}, {"enum": ["y"]}]}]},
            "c": {"type": "string", "format": "mode"},
            "d": {"type": "string", "format": "duration"},
        },
    });
    fuzz("schema", [format!("{schema}\n{{a: [1, {{a: [2], b: y}}], b: 1.5, c: 0644, d: 1m}}")], |bytes| {
        as_text(bytes, |text| {
            let (schema, config) = text.split_once('\n').unwrap_or_default();
            let (Ok(schema), Some(config)) = (serde_json::from_str(schema), parse(config)) else { return false };
            let mut problems = Vec::new();
            schema::conform(&config, &schema, "with", &mut problems);
            problems.is_empty()
        })
    });
}

/// It is read back as it is written.
#[test]
fn lock() {
    let locked = json!({"name": "a", "version": "1", "digest": Digest::of(b"")});
    fuzz("lock", [json!({"version": 1, "plugins": {"oci://r/a:1": locked}}).to_string()], |bytes| {
        as_text(bytes, |text| {
            let Ok(written) = Lock::parse(text).map(Lock::into_text) else { return false };
            assert_eq!(Lock::parse(&written).unwrap().into_text(), written);
            true
        })
    });
}

/// No reference leads to plain HTTP off this machine, or to another repository than it names.
#[test]
fn reference() {
    let pinned = format!("https://dl.example/a@1.wasm@{}", Digest::of(b""));
    fuzz("reference", ["oci://docker.io/a/b:1.2", "oci://[::1]:5000/a", "http://localhost/a", &pinned], |bytes| {
        as_text(bytes, |text| {
            let url = match Remote::parse(text).map(|remote| remote.origin) {
                Ok(Origin::Url(url)) => url,
                Ok(Origin::Registry(image)) => {
                    assert_eq!(image.api.path(), format!("/v2/{}/", image.repository));
                    image.api
                }
                Err(_) => return false,
            };
            assert!(is_safe_from_others(&url) && url.username().is_empty() && url.password().is_none(), "{url}");
            true
        })
    });
}
