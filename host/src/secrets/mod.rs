//! Finds and masks secrets, in every form that they travel in.

mod matcher;
mod patterns;
mod step;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use self::matcher::Matcher;
use self::patterns::{Granularity, MIN_PART_LENGTH, derive_patterns};
pub use self::step::{MAX_PRIVATE_FILE_BYTES, StepSecrets, Trust};

pub const MASK: &str = "***";

/// The secrets of a run: those of the plan, and those that built-ins mark.
#[derive(Default)]
pub struct Secrets {
    global: Arc<Matcher>,
    steps: Mutex<HashMap<String, Arc<StepSecrets>>>,
}

impl Secrets {
    pub fn add(&self, secret: &str) {
        self.global.extend(derive_patterns(secret, Granularity::Lines));
    }

    pub fn register_step(&self, step: &str, trust: Trust) {
        self.steps.lock().unwrap().insert(step.into(), Arc::new(StepSecrets::new(trust, self.global.clone())));
    }

    /// A step that was not registered counts as external.
    pub fn for_step(&self, step: &str) -> Arc<StepSecrets> {
        let create = || Arc::new(StepSecrets::new(Trust::External, self.global.clone()));
        self.steps.lock().unwrap().entry(step.into()).or_insert_with(create).clone()
    }

    pub fn mask(&self, text: &str) -> String {
        mask_text(&[&self.global], text)
    }

    pub fn mask_json(&self, value: &Json) -> Json {
        mask_json(&[&self.global], value)
    }
}

fn contains_secret(matcher: &Matcher, bytes: &[u8]) -> bool {
    // A decoded secret of this length has no pattern of its own, so its encoding is looked up.
    let is_short = bytes.len() < MIN_PART_LENGTH;
    matcher.is_match(bytes) || is_short && matcher.has_pattern(BASE64_STANDARD.encode(bytes).as_bytes())
}

fn mask_text(matchers: &[&Matcher], text: &str) -> String {
    let mut ranges: Vec<_> = matchers.iter().flat_map(|matcher| matcher.find_matches(text.as_bytes())).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    let mut masked = String::with_capacity(text.len());
    let mut position = 0;
    for range in ranges {
        // A binary pattern can match part of a character.
        let start = text.floor_char_boundary(range.start);
        if start >= position {
            masked.push_str(&text[position..start]);
            masked.push_str(MASK);
        }
        position = position.max(text.ceil_char_boundary(range.end));
    }
    masked + &text[position..]
}

fn mask_json(matchers: &[&Matcher], value: &Json) -> Json {
    let is_secret = |number: String| matchers.iter().any(|matcher| matcher.has_pattern(number.as_bytes()));
    match value {
        Json::String(text) => mask_text(matchers, text).into(),
        Json::Number(number) if is_secret(number.to_string()) => MASK.into(),
        Json::Array(items) => items.iter().map(|item| mask_json(matchers, item)).collect(),
        Json::Object(fields) => {
            fields.iter().map(|(key, item)| (mask_text(matchers, key), mask_json(matchers, item))).collect()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD_NO_PAD;

    use super::*;

    const SECRET: &str = "p@ss w/rd\"+é42";

    fn masked(text: &str) -> String {
        let secrets = Secrets::default();
        secrets.add(SECRET);
        secrets.mask(text)
    }

    #[test]
    fn masks_plain_quoted_and_url_forms() {
        for form in [SECRET, "p@ss w/rd\\\"+é42", "p%40ss%20w%2Frd%22%2B%C3%A942", "p%40ss+w%2Frd%22%2B%C3%A942"] {
            assert_eq!(masked(&format!("a {form} b")), "a *** b");
        }
    }

    #[test]
    fn masks_base64_at_every_offset() {
        for prefix in ["user:", "admin:", "nobody:"] {
            let text = masked(&BASE64_STANDARD.encode(format!("{prefix}{SECRET}!")));
            assert!(text.contains(MASK) && text.len() < 20, "{text}");
        }
    }

    #[test]
    fn a_line_of_an_earlier_secret_gets_its_own_encodings() {
        let (secrets, line) = (Secrets::default(), "the second line of a file");
        secrets.add(&format!("the first line\n{line}\n"));
        secrets.add(line);
        assert_eq!(secrets.mask(&BASE64_STANDARD_NO_PAD.encode(line)), MASK);
    }

    #[test]
    fn overlapping_secrets_leave_no_remnant() {
        let secrets = Secrets::default();
        secrets.add("abcdefgh");
        secrets.add("efghijkl");
        assert_eq!(secrets.mask("<abcdefghijkl>"), "<***>");
    }

    #[test]
    fn base64_secret_is_detected_after_decoding() {
        for plain in [&b"pin"[..], b"a\n\n\n\n\n\n", b"private-key-material\n", b"\xff\x00\xfe binary key"] {
            let secrets = Secrets::default();
            secrets.add(&BASE64_STANDARD.encode(plain));
            assert!(secrets.for_step("step").appear_in(plain), "{plain:?}");
            assert!(!secrets.for_step("step").appear_in(b"a spinning disk"), "{plain:?}");
        }
    }

    #[test]
    fn binary_pattern_inside_a_character_masks_the_whole_character() {
        let secrets = Secrets::default();
        secrets.add(&BASE64_STANDARD.encode(&"éabcdef".as_bytes()[1..]));
        assert_eq!(secrets.mask("<éabcdef>"), "<***>");
    }
}
