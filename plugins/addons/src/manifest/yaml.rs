//! One YAML document as the JSON that kubectl makes of it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};
use serde_json::{Map, Value};

use super::lenient;
use super::scalar::Scalar;

/// As deep as the JSON parser goes, and well within the stack.
const MAX_DEPTH: usize = 128;
/// The keys and values of a document.
const MAX_NODES: usize = 500_000;
/// What the copies for anchors and aliases may add to a document: more than the API server takes in one request.
const MAX_ALIAS_BYTES: usize = 4 << 20;
/// Each mend means parsing the document again.
const MAX_MENDING_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub struct SyntaxError {
    /// From 1.
    pub line: usize,
    pub cause: String,
}

pub fn parse(text: &str) -> Result<Value, SyntaxError> {
    let (mut text, mut parsed_bytes) = (Cow::from(text), 0);
    loop {
        let parser = Parser::new_from_str(&text);
        let mut reader =
            Reader { parser, line: 1, complaint: None, anchors: BTreeMap::new(), alias_bytes: 0, nodes: 0 };
        let error = match reader.document() {
            Ok(value) => return Ok(value),
            Err(cause) => SyntaxError { line: reader.line, cause },
        };
        parsed_bytes += text.len();
        let complaint = reader.complaint.filter(|_| parsed_bytes < MAX_MENDING_BYTES);
        text = complaint.and_then(|complaint| lenient::mend(&text, &complaint)).ok_or(error)?.into();
    }
}

#[derive(Clone)]
enum Node {
    Scalar(Scalar),
    Collection(Value),
}

impl Node {
    fn into_value(self) -> Result<Value, String> {
        match self {
            Self::Scalar(scalar) => scalar.into_value(),
            Self::Collection(value) => Ok(value),
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    complaint: Option<ScanError>,
    anchors: BTreeMap<usize, Node>,
    alias_bytes: usize,
    nodes: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>, String> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = error.marker().line();
                Err(match self.complaint.insert(error).info() {
                    "recursion limit exceeded" => too_deep(),
                    cause => cause.into(),
                })
            }
            None => Ok(Event::StreamEnd),
        }
    }

    fn document(&mut self) -> Result<Value, String> {
        let mut document = None;
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(document.unwrap_or_default()),
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
                _ if document.is_some() => return Err("a second document needs a `---` line before it".into()),
                event => document = Some(self.node(event, 0)?.into_value()?),
            }
        }
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Node, String> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            return Err(format!("it has more than {MAX_NODES} keys and values: split it into documents"));
        }
        let (anchor, node) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                (anchor, Node::Scalar(scalar(text.into(), style, tag.as_deref())?))
            }
            Event::SequenceStart(anchor, _) => (anchor, Node::Collection(self.sequence(depth + 1)?.into())),
            Event::MappingStart(anchor, _) => (anchor, Node::Collection(self.mapping(depth + 1)?.into())),
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).ok_or("an anchor contains itself")?;
                return copy(node, depth, &mut self.alias_bytes);
            }
            _ => return Err("the document ends too soon".into()),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&node, depth, &mut self.alias_bytes)?);
        }
        Ok(node)
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Value>, String> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items),
                event => items.push(self.node(event, depth)?.into_value()?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Map<String, Value>, String> {
        let mut map = Map::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(map),
                Event::Scalar(text, ScalarStyle::Plain, _, None) if text == "<<" => None,
                event => match self.node(event, depth)? {
                    Node::Scalar(scalar) => Some(scalar.into_key()?),
                    Node::Collection(_) => {
                        return Err("a key is a map or a list: is this a template that was not filled in?".into());
                    }
                },
            };
            let event = self.next()?;
            let value = self.node(event, depth)?.into_value()?;
            match key {
                Some(key) => drop(map.insert(key, value)),
                None => merge(&mut map, value)?,
            }
        }
    }
}

pub fn too_deep() -> String {
    format!("it is nested more than {MAX_DEPTH} deep")
}

fn copy(node: &Node, depth: usize, copied_bytes: &mut usize) -> Result<Node, String> {
    *copied_bytes += match node {
        Node::Collection(value) => weight(value, depth),
        Node::Scalar(Scalar::Text(text)) => text.len(),
        Node::Scalar(_) => 0,
    };
    if *copied_bytes > MAX_ALIAS_BYTES {
        return Err(format!("its anchors and aliases expand to more than {} MiB", MAX_ALIAS_BYTES >> 20));
    }
    Ok(node.clone())
}

fn scalar(text: String, style: ScalarStyle, tag: Option<&Tag>) -> Result<Scalar, String> {
    match tag {
        Some(tag) if tag.is_yaml_core_schema() => Scalar::tagged(&tag.suffix, text),
        None if style == ScalarStyle::Plain => Ok(Scalar::plain(text)),
        _ => Ok(Scalar::Text(text)),
    }
}

/// Unlike in the YAML specification, a merge overwrites the keys above it. In a list, the first map wins.
fn merge(map: &mut Map<String, Value>, value: Value) -> Result<(), String> {
    let sources = match value {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else { return Err("`<<` takes a map or a list of maps".into()) };
        map.extend(source);
    }
    Ok(())
}

/// Roughly the bytes that a copy takes. What would nest too deep weighs too much.
fn weight(value: &Value, depth: usize) -> usize {
    let content = match value {
        _ if depth > MAX_DEPTH => MAX_ALIAS_BYTES,
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| weight(item, depth + 1)).fold(0, usize::saturating_add),
        Value::Object(map) => {
            map.iter().map(|(key, item)| key.len() + weight(item, depth + 1)).fold(0, usize::saturating_add)
        }
        _ => 0,
    };
    content.min(MAX_ALIAS_BYTES) + 16
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::parse;

    #[test]
    fn scalars_resolve_as_in_kubectl() {
        for (yaml, expected) in [
            ("[yes, No, on, OFF, y, n, yEs, 'yes']", json!([true, false, true, false, true, false, "yEs", "yes"])),
            ("[0644, 0o644, 0x1F, -0X1f, 0b11, 1_000, 089, +1]", json!([420, 420, 31, -31, 3, 1000, 89, 1])),
            ("[1e3, 1.10, 1.0, .5, 1., 1_0.5, -0.0, ~]", json!([1000, 1.1, 1, 0.5, 1, 10.5, 0, null])),
            ("[1:30, 2001-01-01, 1e999, 0o8, _1, -inf]", json!(["1:30", "2001-01-01", "1e999", "0o8", "_1", "-inf"])),
            ("[!!binary aGk=, !!str 1, !!int '3', !!float 1, !own 3]", json!(["hi", "1", 3, 1, "3"])),
            (
                "{y: a, 80: b, 1.10: c, 1e6: d, 0.00001: e}",
                json!({"true": "a", "80": "b", "1.1": "c", "1e+06": "d", "1e-05": "e"}),
            ),
        ] {
            assert_eq!(parse(yaml).unwrap(), expected, "{yaml}");
        }
    }

    #[test]
    fn later_keys_and_merges_win() {
        let value = parse("a: &a {p: 1, q: 1}\nb: {p: 2, <<: [*a, {q: 9, r: 9}], r: 3, r: 4}\n").unwrap();
        assert_eq!(value["b"], json!({"p": 1, "q": 1, "r": 4}));
    }

    #[test]
    fn brackets_and_quotes_need_no_indentation() {
        for (yaml, expected) in [
            ("a:\n  b: [\n    'c',\n    d\n  ]\n", json!(["c", "d"])),
            ("a:\n  b: [\n    'c',\n    'd'\n  ]\n", json!(["c", "d"])),
            ("a:\n  b: [\n  'c',\n  'd'\n  ]\n", json!(["c", "d"])),
            ("a:\n  b: [\n  c,\n  d\n]\n", json!(["c", "d"])),
            ("a:\n  b: {\n  'c': d,\n  e: f\n  }\n", json!({"c": "d", "e": "f"})),
            ("a:\n  b: [é, \"c\\\"\n\n  d\", 'e''\nf']\n", json!(["é", "c\"\nd", "e' f"])),
            ("a:\n  b: 'c\n  d\ne'\n", json!("c d e")),
            ("a:\n  b: '{\n    c\n  }'\n", json!("{ c }")),
            ("a:\n  b:\n  - 'c\n  d'\n  - \"e\nf\"\n", json!(["c d", "e f"])),
            ("a:\n  b: 'c'#d\n", json!("c")),
            ("a:\n  b:\tc\n", json!("c")),
        ] {
            assert_eq!(parse(yaml).unwrap()["a"]["b"], expected, "{yaml}");
        }
    }

    #[test]
    fn errors_give_the_line_and_the_cause() {
        let bomb: String = (1..40).map(|n| format!("k{n}: &k{n} [*k{0}, *k{0}]\n", n - 1)).collect();
        for (yaml, line, cause) in [
            ("a: 1\nb: .inf\n", 2, ".inf"),
            ("a: 1\nb: *other\n", 2, "anchor"),
            ("a:\n  b: c\n\td: e\n", 2, "tab"),
            ("a:\n  b: [c,\n  d: e\n", 4, "did not find expected"),
            ("a: &a [*a]\n", 1, "contains itself"),
            ("a: {{ .Values.a }}\n", 1, "template"),
            ("a: 1\n...\nb: 2\n", 3, "second document"),
            (&format!("{}{}", "[".repeat(200), "]".repeat(200)), 1, "nested"),
            (&format!("k0: &k0 [a]\n{bomb}"), 16, "aliases expand"),
        ] {
            let error = parse(yaml).unwrap_err();
            assert!(error.line == line && error.cause.contains(cause), "{yaml}: {error:?}");
        }
    }
}
