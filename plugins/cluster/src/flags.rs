//! Command-line flags in layers: a later layer replaces every value that an earlier one gave a name.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bootwright_sdk::{Error, Result};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

/// A config field for flags.
pub type FlagMap = BTreeMap<String, FlagValue>;

/// `None` removes the flag from earlier layers.
#[derive(Deserialize)]
pub struct FlagValue(Option<String>);

impl JsonSchema for FlagValue {
    fn schema_name() -> Cow<'static, str> {
        "flag-value".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "null"], "x-keep-null": true})
    }
}

/// `None` is a flag that stands alone. A name with no values is a flag that this layer removes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flags(BTreeMap<String, Vec<Option<String>>>);

impl Flags {
    pub fn from_map(map: &FlagMap) -> Result<Self> {
        let mut flags = Self::default();
        for (name, FlagValue(value)) in map {
            flags.get_values_mut(name)?.extend(value.clone().map(Some));
        }
        Ok(flags)
    }

    /// Reads words as a shell does, with quotes, comments and continued lines, and expands nothing.
    pub fn parse(text: &str) -> Result<Self> {
        let text: String = text.lines().flat_map(|line| [without_continuation(line), "\n"]).collect();
        let words = shlex::split(&text).ok_or_else(|| Error::invalid("a quote is not closed"))?;
        for word in &words {
            if let Some(control) = word.chars().find(|c| (c.is_control() && *c != '\t') || *c == '\u{feff}') {
                let name = word.split(['=', control]).next().unwrap_or_default();
                return Err(Error::invalid(format!(
                    "the word that starts with `{name}` holds U+{:04X}: keep each value on one line, and save the file \
                     as UTF-8 with LF or CRLF",
                    u32::from(control)
                )));
            }
        }
        let is_flag = |word: &String| word.strip_prefix('-').is_some_and(|rest| !rest.starts_with(char::is_numeric));
        let mut flags = Self::default();
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            let (name, value) = word.split_once('=').map_or((&*word, None), |(name, value)| (name, Some(value)));
            if !is_flag(&word) {
                return Err(Error::invalid(format!("`{name}` is not a flag: write --NAME=VALUE, and quote spaces")));
            }
            match value {
                Some(_) => flags.add(name, value)?,
                None => flags.add(name, words.next_if(|next| !is_flag(next)).as_deref())?,
            }
        }
        Ok(flags)
    }

    fn add(&mut self, written: &str, value: Option<&str>) -> Result<()> {
        self.get_values_mut(written)?.push(value.map(Into::into));
        Ok(())
    }

    fn get_values_mut(&mut self, written: &str) -> Result<&mut Vec<Option<String>>> {
        let name = written.trim_start_matches('-').replace('_', "-");
        if name.is_empty() || name.starts_with('-') || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(Error::invalid(format!("`{written}` is not the name of a flag")));
        }
        Ok(self.0.entry(name).or_default())
    }

    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.0.insert(name.into(), vec![Some(value.to_string())]);
        self
    }

    pub fn overlay(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|values| !values.is_empty())
    }

    /// The names of the flags that this layer sets or removes.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The last value, which is the one that counts for a flag that takes one.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.last()?.as_deref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().flat_map(|(name, values)| values.iter().map(move |value| (name.as_str(), value.as_deref())))
    }

    pub fn arguments(&self) -> impl Iterator<Item = String> {
        self.iter().map(|(name, value)| value.map_or_else(|| format!("--{name}"), |value| format!("--{name}={value}")))
    }
}

/// A line break parts words anyway, so a backslash before one matters only inside a word. Joining the lines
/// would lose the flag that follows a comment which ends in a backslash.
fn without_continuation(line: &str) -> &str {
    let (line, blanks) = (line.trim_start_matches('\u{feff}'), [' ', '\t']);
    match line.trim_end_matches(blanks).strip_suffix('\\') {
        Some(start) if start.is_empty() || start.ends_with(blanks) => start,
        Some(_) => line.trim_end_matches(blanks),
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use super::{FlagValue, Flags};

    fn arguments(text: &str) -> Vec<String> {
        Flags::parse(text).unwrap().arguments().collect()
    }

    #[test]
    fn every_way_to_write_flags_gives_the_same() {
        let expected = ["--a=/é v#x", "--b", "--d=-1", "--e-f=1,2", "--e-f=3"];
        for text in [
            "--a='/é v#x' --b --d=-1 --e-f=1,2 --e-f=3\n",
            "--a='/é v#x'\n--b\n--d=-1\n--e-f=1,2\n--e-f=3",
            "--a='/é v#x'\r\n--b\r\n--d=-1\r\n--e-f=1,2\r\n--e-f=3\r\n",
            "--a='/é v#x'  \n\n\t--b \t\n--d=-1 \n--e-f=1,2 \n--e-f=3 ",
            "\"--a=/é v#x\" '--b' --d=\"-1\" --e-f='1',2 --e-f=\\3",
            "--a /é\\ v#x -b --d -1 --e_f 1,2 --e-f 3",
            "# it's tuned\n--a='/é v#x' # why\n--b --d=-1 --e-f=1,2 --e-f=3 # end",
            "--a='/é v#x' \\\n  --b \\\r\n\\\n  --d \\\n -1 --e-f=1,\\\n2 --e-f=3 \\",
            "--a='/é v#x' \\ \n--b \\\t\r\n--d=-1 --e-f=1,\\ \n2 --e-f=3 \\ \n",
            "--a='/é v#x' \\\n# --old=1 \\\n--b # on\\\n--d=-1 --e-f=1,2 --e-f=3",
            // Two files, each with a byte-order mark, that were joined.
            "\u{feff}--a='/é v#x' --b\n\u{feff}--d=-1 --e-f=1,2 --e-f=3",
        ] {
            assert_eq!(arguments(text), expected, "{text:?}");
        }
    }

    #[test]
    fn a_value_stays_one_argument() {
        for value in ["", "a b", "it's", "\"a\"", "100%", "$HOME `id`", "a,b", "--help", "-", "a\\", "#a", "a=b"] {
            let expected = [format!("--flag={value}")];
            assert_eq!(arguments(&format!("--flag={}\n", shlex::try_quote(value).unwrap())), expected);
            let map = [("flag".into(), FlagValue(Some(value.into())))].into();
            assert_eq!(Flags::from_map(&map).unwrap().arguments().collect::<Vec<_>>(), expected);
        }
        for name in ["", "--", "a=b", "a b", "a\n--b"] {
            let error = Flags::from_map(&[(name.into(), FlagValue(None))].into()).unwrap_err();
            assert!(error.message.contains("is not the name of a flag"), "{name:?}");
        }
    }

    #[test]
    fn what_is_not_a_flag_is_named() {
        for (text, cause) in [
            ("--a=x y", "`y` is not a flag"),
            ("--a='x", "a quote is not closed"),
            ("- --a", "`-` is not the name of a flag"),
            ("--_a=1", "`--_a` is not the name of a flag"),
            ("–a=1", "`–a` is not a flag"),
            ("--a=“x y”", "`y”` is not a flag"),
            ("--a=1\r--b=2\r", "`--a` holds U+000D"),
            ("--a='x \\\n y'", "`--a` holds U+000A"),
            ("-\0-\0a\0", "holds U+0000"),
        ] {
            assert!(Flags::parse(text).unwrap_err().message.contains(cause), "{text:?}");
        }
    }
}
