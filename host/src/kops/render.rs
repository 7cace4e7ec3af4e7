//! Prints the plan. Whatever came from the script stays text in it.

use indexmap::IndexMap;

use super::container::UserData;
use super::model::Encoding;
use super::script::{Download, Script};

/// Where the other scripts of a MIME archive are put.
const SCRIPTS: &str = "/var/lib/kops-user-data";
/// A node may have to wait for its control plane.
const TIMEOUT: &str = "30m";

enum Yaml {
    /// Written as it is.
    Raw(&'static str),
    Text(String),
    List(Vec<Yaml>),
    Map(Vec<(String, Yaml)>),
}

fn text(text: impl Into<String>) -> Yaml {
    Yaml::Text(text.into())
}

fn list(items: impl IntoIterator<Item: Into<String>>) -> Option<Yaml> {
    Some(items.into_iter().map(text).collect::<Vec<_>>()).filter(|items| !items.is_empty()).map(Yaml::List)
}

/// Of the entries that have a value, if any has.
fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Option<Yaml>)>) -> Option<Yaml> {
    let entries: Vec<_> = entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect();
    (!entries.is_empty()).then_some(Yaml::Map(entries))
}

pub fn plan(user_data: &UserData) -> String {
    let UserData { script, others, others_before } = user_data;
    let path = |name: &str| format!("{SCRIPTS}/{name}");
    let files = others.iter().filter_map(|other| {
        map([
            ("path", Some(text(path(&other.name)))),
            ("content", Some(text(&other.text))),
            ("mode", Some(text("0700"))),
        ])
    });
    let files = [("uses", Some(text("files"))), ("with", map([("files", Some(Yaml::List(files.collect())))]))];
    let mut steps = vec![("scripts".to_owned(), map(files).filter(|_| !others.is_empty()))];

    // cloud-init runs each script whether or not the one before it succeeded.
    let mut order: Vec<_> = others.iter().zip(1..).map(Some).collect();
    if script.is_some() {
        order.insert(*others_before, None);
    }
    let mut previous = None;
    for other in order {
        let after = ("after", list(previous));
        let (name, step) = match other {
            // `timeout` comes last so that the plan never ends in the blank line that ends a conf file.
            None => (
                "nodeup".into(),
                map([
                    ("uses", Some(text("nodeup"))),
                    after,
                    ("with", script.as_ref().and_then(nodeup)),
                    ("timeout", Some(Yaml::Raw(TIMEOUT))),
                ]),
            ),
            Some((other, number)) => (
                format!("script-{number}"),
                map([
                    ("uses", Some(text("exec"))),
                    ("needs", list(["scripts"])),
                    after,
                    ("when", Some(text("once"))),
                    ("with", map([("command", list([path(&other.name)]))])),
                ]),
            ),
        };
        previous = Some(name.clone());
        steps.push((name, step));
    }
    let mut plan = String::from("version: 1\nsteps:");
    let steps = steps.into_iter().filter_map(|(name, step)| Some((name, step?)));
    Yaml::Map(steps.collect()).write(&mut plan, 2);
    plan
}

fn nodeup(script: &Script) -> Option<Yaml> {
    let each = |value: fn(&Download) -> Option<Yaml>| match script.downloads.as_slice() {
        [only @ Download { architecture: None, .. }] => value(only),
        all => map(all.iter().map(|download| (download.architecture.unwrap_or_default(), value(download)))),
    };
    let texts =
        |entries: &IndexMap<String, String>| map(entries.iter().map(|(key, value)| (&**key, Some(text(value)))));
    let flag = |is_set: bool| is_set.then_some(Yaml::Raw("true"));
    let proxy = script.proxy.as_ref();
    map([
        ("urls", each(|download| list(&download.urls))),
        (
            "hash",
            each(|download| {
                Some(text(download.sha256.as_ref().map_or("sidecar".into(), |hex| format!("sha256:{hex}"))))
            }),
        ),
        ("decompress", flag(script.encoding != Encoding::Plain)),
        ("hash-of", (script.encoding == Encoding::HashOfCompressed).then_some(Yaml::Raw("download"))),
        ("s3-region", script.s3_region.as_ref().map(text)),
        ("ca", script.ca.as_ref().map(text)),
        ("proxy", proxy.map(|proxy| text(&proxy.url))),
        ("no-proxy", proxy.filter(|proxy| !proxy.excludes.is_empty()).map(|proxy| text(&proxy.excludes))),
        ("machine-proxy", flag(script.machine_proxy)),
        ("env", texts(&script.env)),
        ("sysctl", texts(&script.sysctl)),
        ("machine-id", (!script.machine_id).then_some(Yaml::Raw("false"))),
        ("restart-journald", flag(script.restart_journald)),
        ("layout", script.is_flat.then_some(Yaml::Raw("flat"))),
        ("install-dir", script.install_dir.as_ref().map(text)),
        ("args", list(&script.args)),
        ("conf", texts(&script.conf)),
    ])
}

impl Yaml {
    /// Writes what follows a key's colon or a list's dash. Its own lines are indented by `depth`.
    fn write(&self, out: &mut String, depth: usize) {
        let indent = " ".repeat(depth);
        match self {
            Self::Raw(word) => *out += &format!(" {word}\n"),
            Self::Text(text) => {
                let text = text.replace("${{", "$${{");
                *out += &format!(" {}", block(&text, &indent).unwrap_or_else(|| scalar(&text) + "\n"));
            }
            Self::List(items) => {
                out.push('\n');
                for item in items {
                    *out += &format!("{indent}-");
                    item.write(out, depth + 2);
                }
            }
            Self::Map(entries) => {
                for (index, (key, value)) in entries.iter().enumerate() {
                    let lead = match index {
                        0 if out.ends_with('-') => " ".into(),
                        0 => format!("\n{indent}"),
                        _ => indent.clone(),
                    };
                    *out += &format!("{lead}{}:", scalar(key));
                    value.write(out, depth + 2);
                }
            }
        }
    }
}

/// Whether YAML, or whoever reviews the plan, would miss or misread it.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// A literal block, for lines that one can hold exactly.
fn block(text: &str, indent: &str) -> Option<String> {
    let is_safe =
        |line: &str| line.is_empty() || !line.trim().is_empty() && !line.contains(|c| c != '\t' && needs_escape(c));
    if !text.contains('\n') || text.starts_with(char::is_whitespace) || !text.split('\n').all(is_safe) {
        return None;
    }
    let ending = match text.len() - text.trim_end_matches('\n').len() {
        0 => "-",
        1 => "",
        _ => "+",
    };
    let lines = text.lines().map(|line| if line.is_empty() { "\n".into() } else { format!("{indent}{line}\n") });
    Some(format!("|{ending}\n{}", lines.collect::<String>()))
}

/// Bare only where no YAML reader takes it for anything but text.
fn scalar(text: &str) -> String {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_bare = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=+,@%".contains(c))
        && !text.ends_with(':')
        && !WORDS.iter().any(|word| text.eq_ignore_ascii_case(word));
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        c if needs_escape(c) => format!("\\u{:04x}", u32::from(c)),
        c => c.into(),
    });
    if is_bare { text.into() } else { format!("\"{}\"", escaped.collect::<String>()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::yaml;

    #[test]
    fn every_short_text_reads_back_the_same() {
        let pieces =
            ["", "a", " ", "\n", "\r", "\t", "#", ": ", "- ", "---", "\"", "\\", "\0", "\u{85}", "\u{feff}", "null"];
        let longer =
            |texts: Vec<String>| texts.iter().flat_map(|text| pieces.map(|piece| format!("{text}{piece}"))).collect();
        let texts: Vec<String> = (0..4).fold(vec![String::new()], |texts, _| longer(texts));
        for original in texts {
            let mut written = String::new();
            map([("a", Some(text(&original))), ("b", Some(text("c")))]).unwrap().write(&mut written, 0);
            let read = yaml::parse(&written, 0, &mut Vec::new()).ok();
            assert_eq!(read.as_ref().and_then(|node| node.get("a")?.text().ok()), Some(&*original), "{written:?}");
        }
    }
}
