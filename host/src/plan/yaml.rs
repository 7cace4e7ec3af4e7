//! From YAML or JSON text to nodes.

use std::collections::{BTreeSet, HashMap, HashSet};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, Tag};

use super::node::{Key, Node, Value};
use super::source::{Location, Problem};
use super::{flow_count, json, slips};

pub const MAX_DEPTH: usize = 64;
/// The most that aliases may add to a plan, and expressions to one value.
pub const MAX_EXPANSION: usize = 32 << 20;
/// A value in memory is many times the two bytes that can spell it.
const MAX_VALUES: usize = 1_000_000;

/// What the files of one plan have used of the limits so far.
#[derive(Default)]
pub struct Tally {
    values: usize,
    copied: usize,
}

struct Reader<'a> {
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    file: usize,
    /// The text, until it has been searched for a comment in JSON.
    unsearched: Option<&'a str>,
    anchors: HashMap<usize, Node>,
    tally: &'a mut Tally,
    broken_lines: BTreeSet<usize>,
    /// What is wrong, but does not stop the reading.
    problems: &'a mut Vec<Problem>,
}

pub fn parse(text: &str, file: usize, problems: &mut Vec<Problem>) -> Result<Node, Problem> {
    // A value such as `[/*.conf]` is no JSON with a comment.
    read(text, file, false, &mut Tally::default(), problems)
}

/// One of several files that share the limits.
pub fn parse_part(text: &str, file: usize, tally: &mut Tally, problems: &mut Vec<Problem>) -> Result<Node, Problem> {
    read(text, file, true, tally, problems)
}

fn read(
    text: &str,
    file: usize,
    may_be_json: bool,
    tally: &mut Tally,
    problems: &mut Vec<Problem>,
) -> Result<Node, Problem> {
    // The parser's own refusal would not point to the encoding.
    if let Some(before) = text.split_once('\0').map(|(before, _)| before) {
        let at = Location { file, line: before.matches('\n').count() + 1, column: 1 };
        return Err(at.problem("this line holds a NUL character: save the file as UTF-8 text"));
    }
    let start = Location { file, line: 1, column: 1 };
    let text = &*json::as_yaml(text);
    if flow_count::exceeds_indicator_limit(text, MAX_VALUES) {
        return Err(
            start.problem(format!("the file has more than {MAX_VALUES} commas and opening brackets, the limit"))
        );
    }
    let broken_lines = slips::broken_continuations(text);
    let parser = Parser::new_from_str(text);
    let mut reader = Reader {
        parser,
        file,
        unsearched: may_be_json.then_some(text),
        anchors: HashMap::new(),
        tally,
        broken_lines,
        problems,
    };
    let mut document = Value::Null.at(start);
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(document),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, at) => match reader.node(event, at, 0)? {
                node if node.is_null() => {}
                node if document.is_null() => document = node,
                _ => return Err(at.problem("a second document starts here: a file holds one. Use `include`")),
            },
        }
    }
}

impl<'a> Reader<'a> {
    fn locate(&self, marker: &Marker) -> Location {
        Location { file: self.file, line: marker.line(), column: marker.col() + 1 }
    }

    /// Sound JSON gives no cause to look, and so is not read twice.
    fn refuse_json_comment(&mut self) -> Result<(), Problem> {
        let Some((line, column)) = self.unsearched.take().and_then(slips::json_comment) else { return Ok(()) };
        let at = Location { file: self.file, line, column };
        Err(at
            .problem("JSON has no comments: remove this one, or start it with `#`. If it is a value, put it in quotes"))
    }

    fn next(&mut self) -> Result<(Event<'a>, Location), Problem> {
        let event = self.parser.next_event();
        match &event {
            Some(Ok((Event::Scalar(text, ScalarStyle::Plain, ..), _))) if text.contains('/') => {
                self.refuse_json_comment()?
            }
            Some(Err(_)) => self.refuse_json_comment()?,
            _ => {}
        }
        match event {
            Some(Ok((Event::Scalar(_, ScalarStyle::DoubleQuoted, ..), span)))
                if let Some(&line) =
                    self.broken_lines.range(span.start.line()..).next().filter(|line| **line < span.end.line()) =>
            {
                let at = Location { file: self.file, line, column: 1 };
                Err(at.problem("white space follows the `\\` that ends this line, and would join the text: remove it"))
            }
            Some(Ok((event, span))) => Ok((event, self.locate(&span.start))),
            // The parser looks ahead, and so may meet its own limit before we meet ours.
            Some(Err(error)) if error.info().contains("recursion limit") => Err(too_deep(self.locate(error.marker()))),
            Some(Err(error)) => Err(self.locate(error.marker()).problem(format!("not valid YAML: {}", error.info()))),
            None => Ok((Event::StreamEnd, Location::default())),
        }
    }

    fn node(&mut self, event: Event<'a>, at: Location, depth: usize) -> Result<Node, Problem> {
        if depth > MAX_DEPTH {
            return Err(too_deep(at));
        }
        self.tally.values += 1;
        if self.tally.values > MAX_VALUES {
            return Err(at.problem(format!("there are more than {MAX_VALUES} keys and values, the limit")));
        }
        let (value, anchor, tag) = match event {
            Event::Alias(anchor) => return self.copy(anchor, at, depth),
            Event::Scalar(text, style, anchor, tag) => (scalar(text.into_owned(), style, tag.as_deref()), anchor, tag),
            Event::SequenceStart(anchor, tag) => (self.list(depth)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.map(depth)?, anchor, tag),
            _ => return Err(at.problem("not valid YAML: a value is missing")),
        };
        if let Value::Plain(text) = &value
            && let Some(cause) = slips::typography(text)
        {
            return Err(at.problem(cause));
        }
        let harmless = |tag: &Tag| tag.is_yaml_core_schema() && tag.suffix != "binary";
        if let Some(tag) = tag.filter(|tag| !harmless(tag)) {
            self.problems.push(
                at.problem(format!("the YAML tag {tag} means nothing here: put text that starts with `!` in quotes")),
            );
        }
        if anchor != 0 {
            self.charge(&value, at)?;
            self.anchors.insert(anchor, value.clone().at(at));
        }
        Ok(value.at(at))
    }

    fn charge(&mut self, value: &Value, at: Location) -> Result<(), Problem> {
        self.tally.copied += value.weight();
        if self.tally.copied > MAX_EXPANSION {
            Err(at.problem("aliases expand past 32 MiB, the limit"))
        } else {
            Ok(())
        }
    }

    fn copy(&mut self, anchor: usize, at: Location, depth: usize) -> Result<Node, Problem> {
        let node =
            self.anchors.get(&anchor).cloned().ok_or_else(|| at.problem("this alias lies inside its own anchor"))?;
        if depth + node.value.depth() > MAX_DEPTH {
            return Err(too_deep(at));
        }
        self.charge(&node.value, at).map(|()| node)
    }

    fn list(&mut self, depth: usize) -> Result<Value, Problem> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items)),
                (event, at) => items.push(self.node(event, at, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value, Problem> {
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        loop {
            let key = match self.next()? {
                (Event::MappingEnd, _) => break,
                (event, at) => self.node(event, at, depth + 1)?,
            };
            let (event, at) = self.next()?;
            let item = self.node(event, at, depth + 1)?;
            if matches!(&key.value, Value::Plain(name) if name == "<<") {
                item.one_or_more()
                    .iter()
                    .try_for_each(|source| source.map().map(|entries| merged.extend_from_slice(entries)))?;
                continue;
            }
            let name = key.value.scalar().ok_or_else(|| key.expected("a name as the key"))?.to_owned();
            if seen.insert(name.clone()) {
                entries.push((Key::new(key.at, name), item));
            } else {
                self.problems.push(key.at.problem(format!("`{name}` is given twice: keep one")));
            }
        }
        // What a map says itself wins over what it merges.
        entries.extend(merged.into_iter().filter(|(key, _)| seen.insert(key.name.clone())));
        Ok(Value::Map(entries))
    }
}

fn too_deep(at: Location) -> Problem {
    at.problem(format!("nested deeper than {MAX_DEPTH} levels, the limit"))
}

fn scalar(text: String, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    match &*text {
        _ if style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix == "str") => Value::Text(text),
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        _ => Value::Plain(text),
    }
}
