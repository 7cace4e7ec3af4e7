//! YAML as cloud-init reads it, except that each scalar stays text, in its own spelling.

use bootwright_sdk::prelude::*;
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 32;
/// What anchors and aliases may copy.
const MAX_COPIED_MIB: usize = 4;

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// By the parser's numbers for them, which count up from 1.
    anchors: Vec<Option<Value>>,
    copied: usize,
}

pub fn documents(text: &str) -> Result<Vec<Value>> {
    let mut reader = Reader { parser: Parser::new_from_str(text), anchors: Vec::new(), copied: 0 };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(documents),
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
            event => documents.push(reader.value(event, 0)?),
        }
    }
}

fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::failed(format!("it is nested deeper than {MAX_DEPTH} levels, the limit")));
    }
    Ok(())
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>> {
        let event = self.parser.next_event().transpose().context("it is not YAML")?;
        Ok(event.map_or(Event::StreamEnd, |(event, _)| event))
    }

    fn value(&mut self, event: Event<'a>, depth: usize) -> Result<Value> {
        check_depth(depth)?;
        let (value, anchor) = match event {
            Event::Scalar(text, ScalarStyle::Plain, anchor, _)
                if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") =>
            {
                (Value::Null, anchor)
            }
            Event::Scalar(text, _, anchor, _) => (Value::String(text.into()), anchor),
            Event::SequenceStart(anchor, _) => (self.list(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.map(depth)?, anchor),
            Event::Alias(anchor) => {
                let value = self.anchors.get(anchor).cloned().flatten();
                let value = value.ok_or_else(|| Error::failed("an alias lies inside its own anchor"))?;
                return self.charge(&value, depth).map(|()| value);
            }
            _ => return Err(Error::failed("it is not YAML: a value is missing")),
        };
        if anchor != 0 {
            self.charge(&value, depth)?;
            self.anchors.resize(self.anchors.len().max(anchor + 1), None);
            self.anchors[anchor] = Some(value.clone());
        }
        Ok(value)
    }

    fn charge(&mut self, value: &Value, depth: usize) -> Result<()> {
        check_depth(depth)?;
        // A round figure for a value's own memory.
        self.copied += 64 + value.as_str().map_or(0, str::len);
        match value {
            _ if self.copied > MAX_COPIED_MIB << 20 => {
                Err(Error::failed(format!("its aliases expand past {MAX_COPIED_MIB} MiB, the limit")))
            }
            Value::Array(items) => items.iter().try_for_each(|item| self.charge(item, depth + 1)),
            Value::Object(entries) => entries.iter().try_for_each(|(key, item)| {
                self.copied += key.len();
                self.charge(item, depth + 1)
            }),
            _ => Ok(()),
        }
    }

    fn list(&mut self, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Value::Array(items)),
                event => items.push(self.value(event, depth + 1)?),
            }
        }
    }

    /// Of a key that is given twice the last counts, as when a line was appended to the file.
    fn map(&mut self, depth: usize) -> Result<Value> {
        let (mut entries, mut merged) = (Map::new(), Vec::new());
        loop {
            let key = match self.next()? {
                Event::MappingEnd => break,
                event => self.value(event, depth + 1)?,
            };
            let event = self.next()?;
            match (key.as_str().unwrap_or_default(), self.value(event, depth + 1)?) {
                ("<<", Value::Array(maps)) => merged.extend(maps),
                ("<<", map) => merged.push(map),
                (key, value) => drop(entries.insert(key.into(), value)),
            }
        }
        for (key, value) in merged.iter().filter_map(Value::as_object).flatten() {
            if !entries.contains_key(key) {
                entries.insert(key.clone(), value.clone());
            }
        }
        Ok(Value::Object(entries))
    }
}
