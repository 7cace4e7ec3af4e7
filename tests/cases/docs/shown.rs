//! Compares what a page shows with the real thing. A page may leave out lines and keys, and `…` is any text.

use serde_json::Value as Json;

cases! {
    []:
        an_excerpt_may_differ_only_in_times;
}

/// The first shown line that is not there in its turn.
pub fn missing_line(shown: &str, actual: &str) -> Option<String> {
    let mut lines = actual.lines().map(steady);
    let mut wanted = shown.lines().map(steady).filter(|line| !line.is_empty());
    wanted.find(|pattern| !lines.any(|line| fits(pattern, &line))).map(|line| format!("{line:?}"))
}

pub fn missing_json(shown: &str, actual: &str) -> Option<String> {
    let parse = |text| serde_json::from_str::<Json>(text).unwrap_or_else(|cause| panic!("{cause}:\n{text}"));
    missing_value(&parse(shown), &parse(actual)).map(|value| value.to_string())
}

fn missing_value(shown: &Json, actual: &Json) -> Option<Json> {
    let is_there = match (shown, actual) {
        (Json::Object(shown), Json::Object(actual)) => {
            return shown.iter().find_map(|(key, value)| match actual.get(key) {
                Some(actual) if key.ends_with("_ms") && actual.is_number() => None,
                Some(actual) => missing_value(value, actual),
                None => Some(key.as_str().into()),
            });
        }
        (Json::Array(shown), Json::Array(actual)) => {
            shown.iter().all(|item| actual.iter().any(|other| missing_value(item, other).is_none()))
        }
        (Json::String(pattern), Json::String(text)) => fits(pattern, text),
        _ => shown == actual,
    };
    (!is_there).then(|| shown.clone())
}

pub fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('…') else { return pattern == text };
    text.strip_prefix(start)
        .is_some_and(|rest| (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| fits(pattern, rest)))
}

/// A line without what differs between runs: time stamps, durations, the bars drawn from them, and padding.
fn steady(line: &str) -> String {
    let mut words: Vec<&str> = Vec::new();
    for word in line.split_whitespace() {
        let is_stamp = word.starts_with("20") && word.trim_end_matches(')').ends_with('Z');
        if matches!(word, "ms" | "s") && words.last().is_some_and(|number| number.parse::<f64>().is_ok()) {
            words.pop();
        } else if !is_stamp && !word.starts_with(['█', '░']) {
            words.push(word);
        }
    }
    words.join(" ")
}

fn an_excerpt_may_differ_only_in_times() {
    let actual = "2027-01-02T14:03:11.000Z a: changed in 1.2 s\nb: wrote /x/y\nok: 2 changed";
    assert_eq!(missing_line("a: changed in 5 ms\nb: wrote /…/y", actual), None);
    for wrong in ["ok: 3 changed", "b: wrote /x", "b: …/z", "ok: 2 changed\nb: wrote /x/y"] {
        assert!(missing_line(wrong, actual).is_some(), "{wrong}");
    }
    let actual = r#"{"version": 1, "took_ms": 9, "list": ["one", "two"]}"#;
    assert_eq!(missing_json(r#"{"took_ms": 2, "list": ["t…"]}"#, actual), None);
    for wrong in [r#"{"version": 2}"#, r#"{"list": ["three"]}"#, r#"{"other": null}"#] {
        assert!(missing_json(wrong, actual).is_some(), "{wrong}");
    }
}
