//! What a script comes wrapped in: gzip, base64, a YAML map of several, a MIME archive.

use super::script::{self, Script};
use super::{MAX_INPUT, MAX_USER_DATA, Read, Refusal, archive};
use crate::boot::mime;
use crate::boot::packing::{GZIP, from_base64, gunzip};
use crate::plan::{Node, yaml};

const MAX_WRAPPERS: usize = 6;

pub struct UserData {
    /// `None` for a bastion, whose archive has only its `additionalUserData`.
    pub script: Option<Script>,
    /// The other scripts of a MIME archive, by name, which is the order that cloud-init runs them in.
    pub others: Vec<OtherScript>,
    /// How many of them run before kops' own.
    pub others_before: usize,
}

pub struct OtherScript {
    pub name: String,
    pub text: String,
}

impl UserData {
    pub fn notes(&self) -> Vec<String> {
        let others =
            self.others.iter().map(|other| format!("{} is kept as it is, and runs once, unconfined", other.name));
        let notes = match &self.script {
            Some(script) => script.notes.clone(),
            None => vec!["the archive has no nodeup script, so the plan has no `nodeup` step".into()],
        };
        notes.into_iter().chain(others).collect()
    }
}

pub fn open(input: &[u8], name: Option<&str>) -> Read<UserData> {
    if input.len() > MAX_INPUT {
        return Err(Refusal::whole("it is larger than 8 MiB, the limit"));
    }
    unwrap(input, name, MAX_WRAPPERS)
}

fn unwrap(bytes: &[u8], name: Option<&str>, wrappers: usize) -> Read<UserData> {
    let wrappers = wrappers.checked_sub(1).ok_or_else(|| Refusal::whole("it has too many layers of encoding"))?;
    if bytes.starts_with(GZIP) {
        return unwrap(&gunzip(bytes).map_err(Refusal::whole)?, name, wrappers);
    }
    let text = utf8(bytes)?.trim_start_matches('\u{feff}');
    let is_script = text.trim_start().starts_with("#!");
    if is_script || mime::is_archive(text) {
        return match name {
            Some(_) => Err(Refusal::whole("it holds one script, which has no name: leave out --name")),
            None if text.len() > MAX_USER_DATA => Err(Refusal::whole("the user-data is larger than 1 MiB, the limit")),
            None if is_script => {
                Ok(UserData { script: Some(script::read(text)?), others: Vec::new(), others_before: 0 })
            }
            None => archive::read(text),
        };
    }
    match from_base64(text) {
        Ok(decoded) if decoded.is_empty() => Err(Refusal::whole("it is empty")),
        Ok(decoded) => unwrap(&decoded, name, wrappers).map_err(|refusal| refusal.inside("the decoded base64", None)),
        Err(_) => pick(text, name, wrappers),
    }
}

/// Reads the one script of a YAML map that `name` stands for.
fn pick(text: &str, name: Option<&str>, wrappers: usize) -> Read<UserData> {
    const NEITHER: &str = "this is no script that starts with #!, no MIME archive, and no YAML map of those";
    let mut problems = Vec::new();
    let parsed = yaml::parse(text, 0, &mut problems);
    let document = problems.into_iter().next().map_or(parsed, Err).map_err(|problem| Refusal {
        line: problem.at.map(|at| at.line),
        message: format!("{NEITHER}: {}", problem.message),
    })?;
    let is_text = |node: &Node| node.value.scalar().is_some() || node.is_null();
    let entries = document.map().ok().filter(|entries| !entries.is_empty() && entries.iter().all(|(_, v)| is_text(v)));
    let entries = entries.ok_or_else(|| Refusal::at(document.at.line, NEITHER))?;

    let wanted = name.unwrap_or_default();
    let exact = entries.iter().find(|(key, _)| name == Some(&key.name));
    let similar: Vec<_> = entries.iter().filter(|(key, _)| key.name.contains(wanted)).collect();
    let (key, node) = match (exact, similar.as_slice()) {
        (Some(entry), _) | (None, &[entry]) => entry,
        _ => {
            let listed = entries.iter().filter(|(key, _)| similar.is_empty() || key.name.contains(wanted));
            let names: String = listed.map(|(key, _)| format!("\n{}", key.name)).collect();
            let cause = match (name, similar.len()) {
                (None, count) => format!("it holds {count} scripts"),
                (Some(name), 0) => format!("no script's name holds `{name}`"),
                (Some(name), count) => format!("{count} scripts' names hold `{name}`"),
            };
            return Err(Refusal::whole(format!(
                "{cause}. Give --name one of these, or a part that only it has:{names}"
            )));
        }
    };
    let script = node.value.scalar().unwrap_or_default();
    unwrap(script.as_bytes(), None, wrappers).map_err(|refusal| {
        // Only a literal block keeps the script's lines as lines of the file.
        let mut pairs = script.lines().zip(text.lines().skip(key.at.line));
        let is_literal = pairs.next().is_some_and(|(first, written)| first == written.trim_start())
            && pairs.all(|(line, written)| line.trim() == written.trim());
        if is_literal { refusal.below(key.at.line) } else { refusal.inside(&key.name, Some(key.at.line)) }
    })
}

pub fn utf8(bytes: &[u8]) -> Read<&str> {
    str::from_utf8(bytes).map_err(|cause| {
        let line = bytes.iter().take(cause.valid_up_to()).filter(|byte| **byte == b'\n').count() + 1;
        Refusal::at(line, "this is not UTF-8 text: save it as that")
    })
}
