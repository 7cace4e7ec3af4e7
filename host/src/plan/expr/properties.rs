//! Expressions against a reference evaluator, which works on trees and never sees their text.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value as Json, json};

use crate::machine::simulated::script::Script;
use crate::plan::expr::Fault;
use crate::plan::{self, Globals, Location, Value};
use crate::property::cases;

#[derive(Clone, Debug)]
enum Tree {
    Word(&'static str),
    Text(&'static str),
    Var(&'static str),
    Env(&'static str),
    Key(Box<Tree>, &'static str),
    Index(Box<Tree>, Box<Tree>),
    Not(Box<Tree>),
    Binary(Box<Tree>, &'static str, Box<Tree>),
    Choice(Box<[Tree; 3]>),
}

/// Loosest first, as the manual lists them.
const LEVELS: [&[&str]; 4] = [&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">="], &["??"]];
const BAIT: &str = "${{ vars.yes }}";

/// Every scalar is its spelling.
fn vars() -> Json {
    json!({
        "yes": "true", "no": "false", "none": null, "a-b": "2", "bait": BAIT,
        "list": ["true", {"k": "false"}, ["2"]],
        "map": {"k": "true", "none": null, "0": {"k": "false"}, "bait": BAIT},
    })
}

fn globals() -> Globals {
    let mut globals = Globals::new([("SET".into(), BAIT.into())].into(), Script::default().facts());
    let vars = serde_json::from_str(&vars().to_string().replace("${{", "$${{")).unwrap();
    let vars = Value::from_json(&vars, Location::default()).at(Location::default());
    let defaults = vars.map().unwrap().iter().map(|(key, node)| (key.name.clone(), node.clone()));
    globals.define(defaults.collect(), &[], &mut Vec::new());
    globals
}

impl Tree {
    /// With only the brackets that a place of this tightness needs.
    fn text(&self, place: usize) -> String {
        let (tightness, text) = match self {
            Self::Word(word) if word.ends_with(|c: char| c.is_ascii_digit()) => (5, word.to_string()),
            Self::Word(word) => (6, word.to_string()),
            Self::Text(text) => (6, format!("'{}'", text.replace('\'', "''"))),
            Self::Var(name) => (6, format!("vars.{name}")),
            Self::Env(name) => (6, format!("env[\"{name}\"]")),
            Self::Key(base, key) => (6, format!("{}.{key}", base.text(6))),
            Self::Index(base, index) => (6, format!("{}[{}]", base.text(6), index.text(0))),
            Self::Not(inner) => (5, format!("!{}", inner.text(5))),
            Self::Binary(left, operator, right) => {
                let level = 1 + LEVELS.iter().position(|level| level.contains(operator)).unwrap();
                (level, format!("{} {operator}{}", left.text(level), right.text(level + 1)))
            }
            Self::Choice(parts) => (0, format!("{}? {}:{}", parts[0].text(1), parts[1].text(0), parts[2].text(0))),
        };
        if tightness < place { format!("({text})") } else { text }
    }

    fn value(&self) -> Result<Json, Fault> {
        let (undefined, wrong) = (|| Fault::Undefined(String::new()), || Fault::Wrong(String::new()));
        let truth = |tree: &Self| tree.value()?.as_str().and_then(|text| text.parse::<bool>().ok()).ok_or_else(wrong);
        let answer = |truth: bool| Ok(truth.to_string().into());
        match self {
            Self::Word("null") => Ok(Json::Null),
            Self::Word(text) | Self::Text(text) => Ok(json!(text)),
            Self::Var(name) => vars().get(name).cloned().ok_or_else(wrong),
            Self::Env(name) => (*name == "SET").then(|| json!(BAIT)).ok_or_else(undefined),
            Self::Key(base, key) => Self::Index(base.clone(), Self::Text(key).into()).value(),
            Self::Index(base, index) => match (base.value()?, index.value()?) {
                (Json::String(_), _) => Err(wrong()),
                (base, Json::String(key)) => base.pointer(&format!("/{key}")).cloned().ok_or_else(undefined),
                _ => Err(wrong()),
            },
            Self::Not(inner) => answer(!truth(inner)?),
            Self::Choice(parts) => parts[if truth(&parts[0])? { 1 } else { 2 }].value(),
            Self::Binary(left, "||", right) => answer(if truth(left)? { true } else { truth(right)? }),
            Self::Binary(left, "&&", right) => answer(if truth(left)? { truth(right)? } else { false }),
            Self::Binary(left, "??", right) => match left.value() {
                Err(Fault::Undefined(_)) | Ok(Json::Null) => right.value(),
                other => other,
            },
            Self::Binary(left, "==", right) => answer(left.value()? == right.value()?),
            Self::Binary(left, "!=", right) => answer(left.value()? != right.value()?),
            Self::Binary(left, operator, right) => {
                let (left, right) = (left.value()?, right.value()?);
                let (left, right) = hundredths(&left).zip(hundredths(&right)).ok_or_else(wrong)?;
                let holding: &[&str] = match left - right {
                    ..0 => &["<", "<="],
                    0 => &["<=", ">="],
                    1.. => &[">", ">="],
                };
                answer(holding.contains(operator))
            }
        }
    }
}

fn hundredths(value: &Json) -> Option<i128> {
    let text = value.as_str().filter(|text| !text.is_empty())?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    format!("{whole}{fraction:0<2}").parse().ok()
}

fn tree() -> impl Strategy<Value = Tree> {
    let binary = |(left, operator, right): (Tree, _, Tree)| Tree::Binary(left.into(), operator, right.into());
    let numbers = &["0", "1", "2", "10", "-1", "1.3", "1.30", "9007199254740992", "9007199254740993"][..];
    let number = || select(numbers).prop_map(Tree::Word);
    let leaf = prop_oneof![
        4 => select(&["true", "false"][..]).prop_map(Tree::Word),
        2 => (number(), select(LEVELS[2]), number()).prop_map(binary),
        1 => select(&["null", "0", "1"][..]).prop_map(Tree::Word),
        1 => select(&["", "k", "2", "it's", "}}", "\"", "é", BAIT][..]).prop_map(Tree::Text),
        3 => select(&["yes", "no", "none", "a-b", "bait", "list", "map", "map", "absent"][..]).prop_map(Tree::Var),
        1 => select(&["SET", "UNSET"][..]).prop_map(Tree::Env),
    ];
    leaf.prop_recursive(4, 24, 3, move |inner| {
        let base = prop_oneof![inner.clone(), select(&["list", "map"][..]).prop_map(Tree::Var)];
        prop_oneof![
            4 => (inner.clone(), select(&["||", "&&", "??", "==", "!=", "<"][..]), inner.clone()).prop_map(binary),
            1 => (base.clone(), select(&["k", "0", "1", "none", "bait"][..]))
                .prop_map(|(base, key)| Tree::Key(base.into(), key)),
            1 => (base, inner.clone()).prop_map(|(base, index)| Tree::Index(base.into(), index.into())),
            1 => inner.clone().prop_map(|inner| Tree::Not(inner.into())),
            1 => [inner.clone(), inner.clone(), inner].prop_map(|parts| Tree::Choice(parts.into())),
        ]
    })
}

fn spellings(value: &Value) -> Json {
    match value {
        Value::List(items) => items.iter().map(|item| spellings(&item.value)).collect(),
        Value::Map(entries) => entries.iter().map(|(key, item)| (&key.name, spellings(&item.value))).collect(),
        Value::Template(_) | Value::Unknown => panic!("it has no value, and no error"),
        scalar => json!(scalar.scalar()),
    }
}

/// `None` for an error.
fn evaluate(text: &str, globals: &Globals) -> Option<Json> {
    let (mut node, mut problems) = (Value::Text(text.into()).at(Location::default()), Vec::new());
    node.compile(&mut problems);
    let node = node.evaluate(globals, &mut problems);
    problems.is_empty().then(|| spellings(&node.value))
}

/// Text made of the pieces that the grammar cares about.
fn noise() -> impl Strategy<Value = String> {
    let pieces =
        "${{|${{ |$${{|$|}}| }}|{|(|)|[|]|.|'|\"|?|??|:|!|==|<|&&|-|1|é|😀| |\n|vars|vars.map|env.SET|steps.a|null";
    vec(select(pieces.split('|').chain([BAIT]).collect::<Vec<_>>()), 0..12).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(cases(2048))]

    #[test]
    fn an_expression_means_what_the_reference_says(tree in tree()) {
        let (text, expected, globals) = (format!("${{{{{} }}}}", tree.text(0)), tree.value().ok(), globals());
        prop_assert_eq!(evaluate(&text, &globals), expected.clone(), "{}", text);
        let in_text = expected.and_then(|value| Some(json!(format!("<{}>", value.as_str()?))));
        prop_assert_eq!(evaluate(&format!("<{text}>"), &globals), in_text, "{}", text);
    }

    #[test]
    fn any_text_gives_a_value_or_an_error(text in noise()) {
        let globals = globals();
        for text in [format!("${{{{ {text} }}}}"), text.clone()] {
            let value = evaluate(&text, &globals);
            prop_assert!(text.contains("${{") || value == Some(json!(text)));
        }
        prop_assert_eq!(evaluate(&text.replace("${{", "$${{"), &globals), Some(json!(text)));
    }
}

proptest! {
    #![proptest_config(cases(512))]

    /// It passes through the environment, a var, another var's list, and then each kind of key.
    #[test]
    fn a_value_is_never_evaluated_again(value in noise()) {
        let text = "
version: 1
vars: {yes: evaluated, outer: ['${{ vars.inner }}'], inner: '${{ env.GIVEN }}'}
secrets: {s: {env: '${{ vars.outer[0] }}'}}
steps:
  a:
    uses: exec
    with: ['${{ vars.outer }}', '${{ vars.inner }}${{ env.GIVEN }}']
    allow: {run: [[echo, '<${{ vars.outer[0] }}']]}";
        let globals = Globals::new([("GIVEN".into(), value.clone())].into(), Script::default().facts());
        let (plan, mut problems) = plan::load_text(text, globals);
        let with = plan.steps[0].with.evaluate(&plan.globals, &mut problems);
        prop_assert_eq!(problems, []);
        prop_assert_eq!(spellings(&with.value), json!([[value], value.repeat(2)]));
        prop_assert!(matches!(&plan.secrets["s"], plan::SecretSource::Env(name) if *name == value));
        let argv = ["echo".into(), format!("<{value}")];
        prop_assert!(plan.steps[0].allow.as_ref().unwrap().permits_command(&argv));
    }
}
