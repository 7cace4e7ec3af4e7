//! The project's own plans and cases, saved again as editors, other tools and the clipboard save them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value as Json;

use crate::plan::{self, schema};
use crate::runtime::Runtime;
use crate::state::State;

/// Makes a file from a clean one's text and value.
type Form = fn(&str, &Json) -> Vec<u8>;

const HARMLESS: [(&str, Form); 14] = [
    ("CRLF", |text, _| text.replace('\n', "\r\n").into()),
    ("CR", |text, _| text.replace('\n', "\r").into()),
    ("a BOM", |text, _| format!("\u{feff}{text}").into()),
    ("no last newline", |text, _| text.trim_end().into()),
    ("trailing spaces", |text, _| each_line(text, |line| format!("{line}  ")).into()),
    ("trailing tabs", |text, _| each_line(text, |line| format!("{line}\t")).into()),
    ("tabs after keys", |text, _| each_line(text, |line| after_key(line, "\t")).into()),
    ("all of it indented", |text, _| text.lines().flat_map(|line| ["   ", line, "\n"]).collect::<String>().into()),
    ("document markers", |text, _| format!("%YAML 1.2\n---\n{text}...\n---\n").into()),
    ("JSON on one line", |_, value| value.to_string().into()),
    ("JSON from Windows", windows_json),
    ("single quotes", |_, value| flow(value, None).into()),
    ("anchors and merge keys", anchored),
    ("Notepad", notepad),
];

/// Each with what the refusal must say.
const REFUSED: [(&str, Form); 9] = [
    ("not UTF-8", |text, _| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ("not UTF-8", |text, _| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect()),
    ("as UTF-8", |text, _| {
        text.replace(|c: char| !c.is_ascii(), "").encode_utf16().flat_map(u16::to_le_bytes).collect()
    }),
    ("line 2 is not UTF-8", |text, _| [b"\n# caf\xe9\n", text.as_bytes()].concat()),
    ("tab", |text, _| each_line(text, |line| indented(line, "\t")).into()),
    ("no-break", |text, _| each_line(text, |line| indented(line, "\u{a0}\u{a0}")).into()),
    ("no-break", |text, _| each_line(text, |line| after_key(line, "\u{a0}")).into()),
    ("no-break", |text, _| each_line(text, |line| format!("{line}\u{a0}")).into()),
    ("typographic quote", |_, value| curled(&serde_json::to_string_pretty(value).unwrap()).into()),
];

fn notepad(text: &str, _: &Json) -> Vec<u8> {
    format!("\u{feff}{}", each_line(text, |line| format!("{line} ")).trim_end().replace('\n', "\r\n")).into()
}

fn windows_json(_: &str, value: &Json) -> Vec<u8> {
    let pretty = serde_json::to_string_pretty(value).unwrap().replace('/', "\\/");
    pretty.lines().fold("\u{feff}".to_owned(), |text, line| text + &indented(line, "\t") + "\r\n").into()
}

fn anchored(_: &str, value: &Json) -> Vec<u8> {
    flow(value, Some(&mut Vec::new())).into()
}

/// Changes each line but those where white space is content: in a block scalar, or after a backslash.
fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    let mut block: Option<usize> = None;
    let changed = text.lines().map(|line| {
        let depth = line.len() - line.trim_start().len();
        if block.is_some_and(|outer| depth > outer || line.is_empty()) || line.ends_with('\\') {
            return format!("{line}\n");
        }
        block = line.trim_end_matches(['-', '+']).ends_with(['|', '>']).then_some(depth);
        change(line) + "\n"
    });
    changed.collect()
}

fn indented(line: &str, level: &str) -> String {
    level.repeat((line.len() - line.trim_start().len()) / 2) + line.trim_start()
}

fn after_key(line: &str, space: &str) -> String {
    match line.split_once(": ") {
        Some((key, value)) if !key.contains(['"', '\'']) => format!("{key}:{space}{value}"),
        _ => line.into(),
    }
}

fn curled(text: &str) -> String {
    text.split('"').zip(["“", "”"].into_iter().cycle()).flat_map(|(part, quote)| [part, quote]).collect()
}

/// Flow style, in single quotes. With `anchors`, a repeat is an alias, and a map's first key is merged in.
fn flow(value: &Json, mut anchors: Option<&mut Vec<Json>>) -> String {
    let has_anchors = anchors.is_some();
    if let Some(number) = anchors.iter().find_map(|known| known.iter().position(|other| other == value)) {
        return format!("*a{number}");
    }
    let mut inner = |value| flow(value, anchors.as_deref_mut());
    let text = match value {
        Json::String(text) if !text.contains(char::is_control) => format!("'{}'", text.replace('\'', "''")),
        Json::Array(items) => format!("[{}]", items.iter().map(inner).collect::<Vec<_>>().join(", ")),
        Json::Object(entries) => {
            let entry = |(key, item): (&String, _)| format!("{}: {}", flow(&key.as_str().into(), None), inner(item));
            let mut entries: Vec<String> = entries.iter().map(entry).collect();
            entries.iter_mut().take(has_anchors.into()).for_each(|first| *first = format!("<<: [{{{first}}}]"));
            format!("{{{}}}", entries.join(",\n "))
        }
        other => other.to_string(),
    };
    let Some(known) = anchors else { return text };
    known.push(value.clone());
    format!("&a{} {text}", known.len() - 1)
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn files_below(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| !path.ends_with("target"));
    paths.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

/// The text of a plan or a case.
fn sample(path: &Path) -> Option<String> {
    let text = fs::read_to_string(path).ok().filter(|_| path.extension().is_some_and(|kind| kind == "yaml"))?;
    text.lines().any(|line| line == "version: 1").then_some(text)
}

fn read(path: &Path) -> Result<Json, String> {
    match plan::read_document(path) {
        (_, Some(document), problems) if problems.is_empty() => Ok(schema::guess(&document.value)),
        (sources, _, problems) => Err(problems.iter().map(|problem| sources.describe(problem)).collect()),
    }
}

#[test]
fn every_plan_and_case_reads_the_same_or_names_the_cause() {
    let scratch = tempfile::NamedTempFile::new().unwrap();
    let (mut samples, mut wrong) = (0, Vec::new());
    for path in ["examples", "plugins"].into_iter().flat_map(|name| files_below(&repository().join(name))) {
        let Some(text) = sample(&path) else { continue };
        let clean = read(&path).unwrap();
        let saved = |form: Form| fs::write(&scratch, form(&text, &clean)).map(|()| read(scratch.path())).unwrap();
        for (name, form) in HARMLESS {
            let result = saved(form);
            wrong.extend((result.as_ref() != Ok(&clean)).then(|| format!("{path:?} with {name}: {result:?}")));
        }
        // A file with no indentation has none to spoil.
        for (cause, form) in REFUSED.into_iter().filter(|(_, form)| form(&text, &clean) != text.as_bytes()) {
            let result = saved(form);
            let is_named = result.as_ref().is_err_and(|message| message.contains(cause));
            wrong.extend((!is_named).then(|| format!("{path:?} should say {cause:?}: {result:?}")));
            samples += 1;
        }
        samples += HARMLESS.len();
    }
    println!("{samples} inputs");
    assert!(wrong.is_empty() && samples > 1000, "of {samples}:\n{}", wrong.join("\n"));
}

/// Between them, these have includes, vars, block scalars, flag files and a plan in place.
#[test]
fn cases_pass_with_the_same_log_however_and_wherever_they_are_saved() {
    let state = State::in_memory();
    let runtime = Arc::new(Runtime::new(&state).unwrap());
    let log = |top: &Path, case: &str| {
        let outcome = super::run(&top.join(case), &runtime, &state).unwrap();
        assert!(outcome.mismatches.is_empty(), "{}", outcome.log.join("\n"));
        let endings = outcome.log.iter().filter(|line| line.ends_with("changed") || line.contains(": skipped"));
        endings.cloned().collect::<std::collections::BTreeSet<_>>()
    };
    for (directory, case) in [
        ("examples/multi-cloud", "cases/nocloud.test.yaml"),
        ("examples/kubeadm-worker", "cases/joins.test.yaml"),
        ("examples/control-plane", "cases/first-boot.test.yaml"),
        ("plugins/files/cases", "writes.test.yaml"),
    ] {
        let original = repository().join(directory);
        let clean = log(&original, case);
        for form in [notepad, windows_json, anchored] {
            let copy = tempfile::Builder::new().prefix("l'été à 100% #1 ").tempdir().unwrap();
            for path in files_below(&original) {
                let to = copy.path().join(path.strip_prefix(&original).unwrap());
                let saved = sample(&path).map(|text| form(&text, &read(&path).unwrap()));
                fs::create_dir_all(to.parent().unwrap()).unwrap();
                fs::write(to, saved.unwrap_or_else(|| fs::read(&path).unwrap())).unwrap();
            }
            assert_eq!(log(copy.path(), case), clean, "{directory}");
        }
    }
}
