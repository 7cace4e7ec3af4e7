//! Values, each with its place in the plan. A scalar keeps its spelling until a reader says what it wants.

use std::sync::Arc;
use std::time::Duration;

use super::expr::Template;
use super::source::{Location, Problem, did_you_mean};

/// A year: far past any use, and safe to add to a clock.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Clone)]
pub struct Node {
    pub at: Location,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    Null,
    /// Written without quotes: text, a number or a boolean, as its reader wants.
    Plain(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Key, Node)>),
    /// Text with `${{ }}` in it, not yet evaluated.
    Template(Arc<Template>),
    /// The value of an expression that only a run can give.
    Unknown,
}

#[derive(Clone)]
pub struct Key {
    pub at: Location,
    pub name: String,
    /// Its value is the result of an expression.
    pub is_computed: bool,
}

type Read<T> = Result<T, Problem>;

impl Value {
    pub fn at(self, at: Location) -> Node {
        Node { at, value: self }
    }

    pub fn scalar(&self) -> Option<&str> {
        match self {
            Self::Plain(text) | Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn boolean(&self) -> Option<bool> {
        match self.scalar()? {
            "true" | "True" | "TRUE" => Some(true),
            "false" | "False" | "FALSE" => Some(false),
            _ => None,
        }
    }

    /// For a message.
    pub fn shown(&self) -> String {
        match self {
            Self::Null => "nothing".into(),
            Self::Plain(text) | Self::Text(text) if text.len() <= 80 => format!("{text:?}"),
            Self::Plain(_) | Self::Text(_) => "a long text".into(),
            Self::List(_) => "a list".into(),
            Self::Map(_) => "a map".into(),
            Self::Template(_) | Self::Unknown => "an expression".into(),
        }
    }

    /// About how much memory it takes.
    pub fn weight(&self) -> usize {
        size_of::<Node>()
            + match self {
                Self::Plain(text) | Self::Text(text) => text.len(),
                Self::List(items) => items.iter().map(|item| item.value.weight()).sum(),
                Self::Map(entries) => entries.iter().map(|(key, item)| key.name.len() + item.value.weight()).sum(),
                _ => 0,
            }
    }

    pub fn depth(&self) -> usize {
        self.children().map(|child| child.value.depth() + 1).max().unwrap_or(0)
    }

    pub fn children(&self) -> impl Iterator<Item = &Node> {
        let items = if let Self::List(items) = self { &items[..] } else { &[] };
        let entries = if let Self::Map(entries) = self { &entries[..] } else { &[] };
        items.iter().chain(entries.iter().map(|(_, item)| item))
    }

    pub fn from_json(json: &serde_json::Value, at: Location) -> Self {
        use serde_json::Value as Json;
        let node = |json| Self::from_json(json, at).at(at);
        match json {
            Json::Null => Self::Null,
            Json::Bool(_) | Json::Number(_) => Self::Plain(json.to_string()),
            Json::String(text) => Self::Text(text.clone()),
            Json::Array(items) => Self::List(items.iter().map(node).collect()),
            Json::Object(fields) => Self::Map(fields.iter().map(|(k, v)| (Key::new(at, k.clone()), node(v))).collect()),
        }
    }
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn is_known(&self) -> bool {
        !matches!(self.value, Value::Unknown) && self.value.children().all(Self::is_known)
    }

    pub fn expected(&self, what: &str) -> Problem {
        self.at.problem(format!("expected {what}, found {}", self.value.shown()))
    }

    pub fn text(&self) -> Read<&str> {
        self.value.scalar().ok_or_else(|| self.expected("text"))
    }

    pub fn boolean(&self) -> Read<bool> {
        self.value.boolean().ok_or_else(|| self.expected("true or false"))
    }

    pub fn integer(&self) -> Read<i128> {
        let text = self.value.scalar().unwrap_or_default();
        match text.trim_start_matches(['-', '+']).as_bytes() {
            // Some YAML readers would take it as octal.
            [b'0', b'0'..=b'9', ..] => Err(self.expected("a whole number with no leading zero")),
            _ => text.parse().map_err(|_| self.expected("a whole number")),
        }
    }

    pub fn duration(&self) -> Read<Duration> {
        let duration = self.value.scalar().and_then(|text| humantime::parse_duration(text).ok());
        let duration = duration.filter(|duration| *duration <= MAX_DURATION);
        duration.ok_or_else(|| self.expected("a time with its unit, such as 500ms, 30s or 10m, up to a year"))
    }

    pub fn mode(&self) -> Read<u32> {
        let expected = || self.expected("an octal mode such as 0644");
        let text = self.value.scalar().ok_or_else(expected)?;
        if let (Value::Plain(_), Ok(number)) = (&self.value, text.parse::<u32>())
            && !text.starts_with('0')
        {
            let as_octal = u32::from_str_radix(text, 8).is_ok().then(|| format!("0{text} if it is octal"));
            let as_decimal = (number <= 0o777).then(|| format!("0{number:03o} if it is decimal"));
            let fixes: Vec<String> = as_octal.into_iter().chain(as_decimal).collect();
            if !fixes.is_empty() {
                return Err(self.at.problem(format!("the mode {text} is ambiguous: write {}", fixes.join(", or "))));
            }
        }
        let digits = text.trim_prefix("0o");
        let octal = (3..=5).contains(&digits.len()) && digits.bytes().all(|digit| digit.is_ascii_digit());
        match u32::from_str_radix(digits, 8).ok().filter(|mode| octal && *mode <= 0o7777).ok_or_else(expected)? {
            mode if mode & 0o6000 != 0 => {
                Err(self.at.problem(format!("the mode {text} is setuid or setgid, which no step may set")))
            }
            mode => Ok(mode),
        }
    }

    pub fn list(&self) -> Read<&[Node]> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ => Err(self.expected("a list, such as [a, b]")),
        }
    }

    /// A list, or a lone item in place of one.
    pub fn one_or_more(&self) -> &[Node] {
        self.list().unwrap_or(std::slice::from_ref(self))
    }

    pub fn texts(&self) -> Read<Vec<String>> {
        self.list()?.iter().map(|item| item.text().map(Into::into)).collect()
    }

    /// Nothing counts as an empty map.
    pub fn map(&self) -> Read<&[(Key, Node)]> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => Err(self.expected("a map, such as {key: value}")),
        }
    }

    /// An entry that is present and not null.
    pub fn get(&self, name: &str) -> Option<&Node> {
        let entry = self.map().ok()?.iter().find(|(key, _)| key.name == name);
        entry.map(|(_, item)| item).filter(|item| !item.is_null())
    }

    pub fn require(&self, name: &str) -> Read<&Node> {
        self.get(name).ok_or_else(|| self.at.problem(format!("`{name}` is missing")))
    }

    /// What is wrong with this as a map with only these keys.
    pub fn check_keys(&self, valid: &[&str]) -> Vec<Problem> {
        match self.map() {
            Ok(entries) => entries
                .iter()
                .filter(|(key, _)| !valid.contains(&&*key.name))
                .map(|(key, _)| key.unknown(valid))
                .collect(),
            Err(problem) => vec![problem],
        }
    }
}

impl Key {
    pub fn new(at: Location, name: String) -> Self {
        Self { at, name, is_computed: false }
    }

    pub fn unknown(&self, valid: &[&str]) -> Problem {
        self.at.problem(format!("unknown key `{}`. {}", self.name, did_you_mean(&self.name, valid.iter().copied())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(text: &str) -> Node {
        Value::Plain(text.into()).at(Location::default())
    }

    #[test]
    fn a_mode_is_octal_in_each_accepted_spelling() {
        let quoted = |text: &str| Value::Text(text.into()).at(Location::default());
        for node in [plain("0644"), plain("0o644"), quoted("0644"), quoted("644")] {
            assert_eq!(node.mode(), Ok(0o644));
        }
        assert_eq!(plain("01777").mode(), Ok(0o1777));
    }

    #[test]
    fn a_doubtful_mode_is_refused_with_the_fix() {
        let message = |text| plain(text).mode().unwrap_err().message;
        assert_eq!(message("644"), "the mode 644 is ambiguous: write 0644 if it is octal");
        assert_eq!(message("420"), "the mode 420 is ambiguous: write 0420 if it is octal, or 0644 if it is decimal");
        assert!(message("04755").contains("setuid"));
        for text in ["0899", "rwx", "999", "-644"] {
            assert!(message(text).contains("expected an octal mode"), "{text}");
        }
    }
}
