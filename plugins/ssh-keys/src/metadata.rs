//! Converts the key formats found in instance metadata to `authorized_keys` lines.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{AuthorizedKey, read_key_type, split_field};

const SSH2_HEADER: &str = "---- BEGIN SSH2 PUBLIC KEY ----";
const MAX_SUMMARY_WORDS: usize = 8;
const MAX_SUMMARY_WORD_LENGTH: usize = 48;

/// Splits `USER:KEYS`. The user is `None` if `text` has no such prefix.
pub fn split_user(text: &str) -> (Option<&str>, &str) {
    let Some((prefix, keys)) = text.split_once(':') else { return (None, text) };
    let user = prefix.trim_start_matches('\u{feff}').trim();
    if user.is_empty() || user.contains(|c: char| c.is_whitespace() || c == '"' || c == '#') {
        return (None, text);
    }
    (Some(user), keys)
}

/// One line for each key in `text`, not yet validated. Accepts any line ending, comment lines, RFC 4716 blocks, and
/// key data that is wrapped over several lines. Any other armored block, such as a private key, yields only its header.
pub fn normalize_keys(text: &str) -> Vec<String> {
    let lines = text.split(['\r', '\n']).map(|line| line.trim_start_matches('\u{feff}').trim());
    let lines: Vec<&str> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let mut keys = Vec::new();
    let mut remaining = &lines[..];
    while let [first_line, following @ ..] = remaining {
        let (key, continuation_count) = if is_armor(first_line, "BEGIN") {
            convert_block(first_line, following)
        } else {
            join_wrapped_key(first_line, following).unwrap_or_else(|| ((*first_line).into(), 0))
        };
        keys.push(key);
        remaining = &following[continuation_count..];
    }
    keys
}

/// Identifies a line in a log message, without its key data.
pub fn summarize_line(line: &str) -> String {
    let words = line.split_whitespace().take(MAX_SUMMARY_WORDS);
    words.map(|word| if word.len() > MAX_SUMMARY_WORD_LENGTH { "…" } else { word }).collect::<Vec<_>>().join(" ")
}

fn is_armor(line: &str, keyword: &str) -> bool {
    line.starts_with("----") && line.trim_start_matches(['-', ' ']).starts_with(keyword)
}

/// Returns the block's line, and how many lines of `following` belong to the block.
fn convert_block(header: &str, following: &[&str]) -> (String, usize) {
    // A block without its footer must not hide the keys after it.
    let ends_body = |line: &&str| {
        line.starts_with("----") || AuthorizedKey::split(line).is_some_and(|key| !key.options.ends_with(':'))
    };
    let body_length = following.iter().position(ends_body).unwrap_or(following.len());
    let has_footer = following.get(body_length).is_some_and(|line| is_armor(line, "END"));
    let key = if header == SSH2_HEADER { convert_ssh2_body(&following[..body_length]) } else { None };
    (key.unwrap_or_else(|| header.into()), body_length + usize::from(has_footer))
}

fn convert_ssh2_body(body: &[&str]) -> Option<String> {
    let unfolded = body.join("\n").replace("\\\n", "");
    let (mut data, mut comment) = (String::new(), "");
    for line in unfolded.lines() {
        match line.split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case("comment") => comment = value.trim().trim_matches('"'),
            Some(_) => {}
            None => data.push_str(line),
        }
    }
    let blob = BASE64_STANDARD.decode(&data).ok()?;
    Some(format!("{} {data} {comment}", read_key_type(&blob)?).trim_end().into())
}

/// Returns the joined line and the number of continuation lines, if together they form a valid key.
fn join_wrapped_key(first_line: &str, following: &[&str]) -> Option<(String, usize)> {
    AuthorizedKey::split(first_line).filter(|key| key.comment.is_empty())?;
    let mut joined = first_line.to_owned();
    let mut continuation_count = 0;
    for line in following {
        let (data, comment) = split_field(line);
        let is_base64 = data.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
        if !is_base64 || AuthorizedKey::parse(line).is_ok() {
            break;
        }
        joined.push_str(line);
        continuation_count += 1;
        if !comment.is_empty() {
            break;
        }
    }
    let is_valid = continuation_count > 0 && AuthorizedKey::parse(&joined).is_ok_and(|key| !key.is_placeholder());
    is_valid.then_some((joined, continuation_count))
}
