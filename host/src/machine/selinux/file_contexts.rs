//! Looks up a path in the policy's `file_contexts`, as selabel_file(5) specifies. A static binary cannot load libselinux.

use std::cell::OnceCell;
use std::fs;
use std::io;
use std::sync::Mutex;
use std::time::SystemTime;

use regex_lite::Regex;

use crate::error::optional;
use crate::machine::FileKind;
use crate::paths;

const CONFIG_PATH: &str = "/etc/selinux/config";
/// In increasing order of precedence.
const RULE_SUFFIXES: [&str; 3] = ["", ".homedirs", ".local"];
/// In the order in which they are applied.
const ALIAS_SUFFIXES: [&str; 2] = [".subs", ".subs_dist"];
const METACHARACTERS: [char; 10] = ['.', '^', '$', '?', '*', '+', '|', '[', '(', '{'];

struct Policy {
    /// The path of `file_contexts`.
    base_path: String,
    modification_times: Vec<Option<SystemTime>>,
    /// For each alias file, its pairs of alias and original path.
    aliases: Vec<Vec<(String, String)>>,
    /// In increasing order of precedence.
    rules: Vec<Rule>,
}

struct Rule {
    pattern: String,
    /// The length of the literal text at the start of `pattern`, which rules out most paths without the regex.
    prefix_length: usize,
    /// `None` inside if the pattern uses syntax that only PCRE has. Such a rule matches nothing.
    regex: OnceCell<Option<Regex>>,
    kind: Option<FileKind>,
    /// `None` for `<<none>>`, which leaves the kernel's label.
    context: Option<String>,
}

pub fn find_context(path: &str, kind: FileKind) -> io::Result<Option<String>> {
    static CACHE: Mutex<Option<Policy>> = Mutex::new(None);
    let mut cache = CACHE.lock().unwrap();
    // An earlier step may have installed a policy module or run `semanage fcontext`.
    let current = cache.take().filter(|policy| policy.modification_times == get_modification_times(&policy.base_path));
    let policy = cache.insert(current.map_or_else(Policy::load, Ok)?);
    Ok(policy.find_context(path, kind))
}

fn get_modification_times(base_path: &str) -> Vec<Option<SystemTime>> {
    let paths = RULE_SUFFIXES.iter().chain(&ALIAS_SUFFIXES).map(|suffix| format!("{base_path}{suffix}"));
    paths.map(|path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok()).collect()
}

/// Returns the lines of a file, less comments. A missing file has none.
fn read_lines(path: &str) -> io::Result<Vec<String>> {
    let add_path = |error: io::Error| io::Error::new(error.kind(), format!("cannot read {path}: {error}"));
    let bytes = optional(fs::read(path)).map_err(add_path)?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.lines().map(str::trim).filter(|line| !line.starts_with('#')).map(String::from).collect())
}

impl Policy {
    fn load() -> io::Result<Self> {
        let config = read_lines(CONFIG_PATH)?;
        let name = config.iter().rev().find_map(|line| line.strip_prefix("SELINUXTYPE=")).unwrap_or("targeted");
        let base_path = format!("/etc/selinux/{}/contexts/files/file_contexts", name.trim());
        let modification_times = get_modification_times(&base_path);
        let mut rules = Vec::new();
        for suffix in RULE_SUFFIXES {
            rules.extend(read_lines(&format!("{base_path}{suffix}"))?.iter().filter_map(|line| Rule::parse(line)));
        }
        // A literal path takes precedence over every regular expression.
        let (literal_rules, mut rules): (Vec<_>, Vec<_>) = rules.into_iter().partition(Rule::is_literal);
        rules.extend(literal_rules);
        let mut aliases = Vec::new();
        for suffix in ALIAS_SUFFIXES {
            let lines = read_lines(&format!("{base_path}{suffix}"))?;
            let pairs = lines.iter().filter_map(|line| line.split_once(char::is_whitespace));
            aliases.push(pairs.map(|(alias, original)| (alias.into(), original.trim().into())).collect());
        }
        Ok(Self { base_path, modification_times, aliases, rules })
    }

    fn find_context(&self, path: &str, kind: FileKind) -> Option<String> {
        let mut path = path.to_owned();
        for aliases in &self.aliases {
            if let Some((alias, original)) = aliases.iter().rfind(|(alias, _)| paths::within(&path, alias)) {
                path = paths::join(original, path[alias.len()..].trim_start_matches('/'));
            }
        }
        self.rules.iter().rfind(|rule| rule.is_match(&path, kind))?.context.clone()
    }
}

impl Rule {
    fn parse(line: &str) -> Option<Self> {
        let (pattern, kind, context) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [pattern, context] => (pattern, None, context),
            [pattern, "--", context] => (pattern, Some(FileKind::File), context),
            [pattern, "-d", context] => (pattern, Some(FileKind::Directory), context),
            [pattern, "-l", context] => (pattern, Some(FileKind::Link), context),
            // Devices, pipes and sockets are never created.
            _ => return None,
        };
        let end = pattern.find(|c| c == '\\' || METACHARACTERS.contains(&c)).unwrap_or(pattern.len());
        let is_last_optional = pattern[end..].starts_with(['?', '*', '{']);
        Some(Self {
            pattern: pattern.into(),
            prefix_length: pattern.floor_char_boundary(end.saturating_sub(is_last_optional.into())),
            regex: OnceCell::new(),
            kind,
            context: (context != "<<none>>").then(|| context.into()),
        })
    }

    fn is_literal(&self) -> bool {
        let mut characters = self.pattern.chars();
        while let Some(character) = characters.next() {
            if character == '\\' {
                characters.next();
            } else if METACHARACTERS.contains(&character) {
                return false;
            }
        }
        true
    }

    fn is_match(&self, path: &str, kind: FileKind) -> bool {
        let compile = || Regex::new(&format!("^(?s:{})$", self.pattern)).ok();
        self.kind.is_none_or(|expected| expected == kind)
            && path.starts_with(&self.pattern[..self.prefix_length])
            && self.regex.get_or_init(compile).as_ref().is_some_and(|regex| regex.is_match(path))
    }
}
