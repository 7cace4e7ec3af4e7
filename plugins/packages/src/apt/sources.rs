//! apt's source entries, in the one-line and deb822 formats of sources.list(5).

use bootwright_sdk::prelude::*;

use crate::Manager;
use crate::source::{Definition, Listing, Source, read_source_file, read_source_files};

pub const SOURCE_LIST: &str = "/etc/apt/sources.list";
pub const SOURCE_DIRECTORY: &str = "/etc/apt/sources.list.d";

/// The one-line options whose deb822 field has another name. Only these may differ between entries of a repository.
const INDEX_OPTIONS: [(&str, &str); 3] = [("arch", "Architectures"), ("lang", "Languages"), ("target", "Targets")];
const ENTRY_FIELDS: [&str; 5] = ["Types", "URIs", "Suites", "Components", "Enabled"];

type Field = (String, String);

#[derive(Clone)]
pub struct Entry {
    /// `deb`, as opposed to `deb-src`.
    is_binary: bool,
    uri: String,
    suite: String,
    components: Vec<String>,
    /// As deb822 fields.
    options: Vec<Field>,
}

impl Entry {
    fn is_flat(&self) -> bool {
        self.suite.ends_with('/')
    }

    /// The URI without its scheme, credentials and trailing slash, which apt ignores when it compares entries.
    fn get_location(&self) -> &str {
        let rest = self.uri.split_once(':').map_or(&*self.uri, |(_, rest)| rest);
        let Some(rest) = rest.strip_prefix("//") else { return rest.trim_end_matches('/') };
        let authority = rest.split('/').next().unwrap_or_default();
        rest[authority.rfind('@').map_or(0, |index| index + 1)..].trim_end_matches('/')
    }

    /// The directory of the Release file, which identifies the repository.
    fn format_release_directory(&self) -> String {
        match self.is_flat() {
            true => format!("{}/{}", self.get_location(), self.suite.trim_prefix('/')),
            false => format!("{}/dists/{}/", self.get_location(), self.suite),
        }
    }

    fn create_listing(&self, path: &str) -> Listing {
        Listing { id: format!("{} {}", self.get_location(), self.suite.trim_prefix('/')), path: path.into() }
    }

    fn format_stanza(&self) -> String {
        let mut text = format!("Types: deb\nURIs: {}\nSuites: {}\n", self.uri, self.suite);
        if !self.is_flat() {
            text += &format!("Components: {}\n", self.components.join(" "));
        }
        text.extend(self.options.iter().map(|(name, value)| format!("{name}: {value}\n")));
        text
    }
}

/// `None` for a comment, a blank line or a malformed line.
pub fn parse_line(line: &str) -> Option<Entry> {
    let (kind, rest) = line.split('#').next()?.trim().split_once(char::is_whitespace)?;
    let (options, rest) = match rest.trim_start().strip_prefix('[') {
        Some(rest) => rest.split_once(']')?,
        None => ("", rest),
    };
    let mut words = rest.split_whitespace().map(|word| word.replace('"', ""));
    let entry = Entry {
        is_binary: kind == "deb",
        uri: words.next()?,
        suite: words.next()?,
        components: words.collect(),
        options: options.split_whitespace().filter_map(parse_option).collect(),
    };
    (matches!(kind, "deb" | "deb-src") && entry.is_flat() == entry.components.is_empty()).then_some(entry)
}

fn parse_option(option: &str) -> Option<Field> {
    let (name, value) = option.split_once('=')?;
    let name = INDEX_OPTIONS.iter().find(|(short_name, _)| *short_name == name).map_or(name, |(_, field)| *field);
    Some((name.into(), value.replace('"', "").replace(',', " ")))
}

fn parse_stanzas(text: &str) -> Vec<Vec<Field>> {
    let (mut stanzas, mut fields) = (Vec::new(), Vec::<Field>::new());
    for line in text.lines().filter(|line| !line.starts_with('#')).chain([""]) {
        if line.trim().is_empty() {
            stanzas.push(std::mem::take(&mut fields));
        } else if line.starts_with([' ', '\t']) {
            if let Some((_, value)) = fields.last_mut() {
                value.extend(["\n", line]);
            }
        } else if let Some((name, value)) = line.split_once(':') {
            fields.push((name.trim().into(), value.trim().into()));
        }
    }
    stanzas
}

fn parse_deb822(text: &str) -> Vec<Entry> {
    let mut entries = Vec::new();
    for mut fields in parse_stanzas(text) {
        let [types, uris, suites, components, enabled] = ENTRY_FIELDS.map(|expected| {
            let values = fields.extract_if(.., |(name, _)| name.eq_ignore_ascii_case(expected));
            values.last().unwrap_or_default().1.split_whitespace().map(String::from).collect::<Vec<_>>()
        });
        if enabled.iter().any(|value| matches!(&*value.to_lowercase(), "no" | "false" | "off" | "0" | "disable")) {
            continue;
        }
        for uri in &uris {
            entries.extend(suites.iter().map(|suite| Entry {
                is_binary: types.iter().any(|kind| kind == "deb"),
                uri: uri.clone(),
                suite: suite.clone(),
                components: components.clone(),
                options: fields.clone(),
            }));
        }
    }
    entries
}

fn parse_file(content: &str) -> Vec<Entry> {
    let entries: Vec<Entry> = content.lines().filter_map(parse_line).collect();
    if entries.is_empty() { parse_deb822(content) } else { entries }
}

/// The entries that a repository of the plan declares, with its key.
fn create_entries(definition: &Definition<'_>, key_path: &str) -> Result<Vec<Entry>> {
    let repository = definition.repository;
    let mut entries = match &definition.vendor_file {
        Some(content) => parse_file(content),
        None if repository.is_deb_line() => parse_file(&repository.url),
        None => vec![Entry {
            is_binary: true,
            uri: repository.url.clone(),
            suite: repository.suite.clone().unwrap_or_else(|| "/".into()),
            components: if repository.components.is_empty() {
                vec!["main".into()]
            } else {
                repository.components.clone()
            },
            options: Vec::new(),
        }],
    };
    entries.retain(|entry| entry.is_binary);
    if entries.is_empty() {
        return Err(Error::failed(format!("repository {}: the file at `url` has no `deb` entry", &*repository.name)));
    }
    if repository.has_key() || repository.trusted {
        let (name, value) = if repository.trusted { ("Trusted", "yes") } else { ("Signed-By", key_path) };
        for entry in &mut entries {
            entry.options.retain(|(name, _)| !matches!(&*name.to_lowercase(), "signed-by" | "trusted"));
            entry.options.push((name.into(), value.into()));
        }
    }
    Ok(entries)
}

/// apt refuses to read any source if two entries of one repository differ in `Signed-By` or a similar option. So this
/// omits what another file lists, and gives the remaining components the options of that file's entry.
pub fn render_sources(manager: &dyn Manager, definitions: &[Definition<'_>]) -> Result<Vec<Source>> {
    let own_paths: Vec<String> = definitions.iter().map(|item| manager.source_path(&item.repository.name)).collect();
    let mut files = read_source_files(SOURCE_DIRECTORY, &[".list", ".sources"], &own_paths)?;
    files.extend(read_source_file(SOURCE_LIST)?.map(|content| (SOURCE_LIST.into(), content)));
    let mut existing_entries: Vec<(&str, Entry)> = Vec::new();
    for (path, content) in &files {
        existing_entries.extend(parse_file(content).into_iter().map(|entry| (path.as_str(), entry)));
    }
    let mut sources = Vec::new();
    for (definition, own_path) in definitions.iter().zip(&own_paths) {
        let name = &*definition.repository.name;
        let (mut stanzas, mut listings) = (Vec::new(), Vec::new());
        for mut entry in create_entries(definition, &manager.key_path(name))? {
            let directory = entry.format_release_directory();
            let mut is_listed = false;
            for (path, other) in
                existing_entries.iter().filter(|(_, other)| other.format_release_directory() == directory)
            {
                listings.push(other.create_listing(path));
                is_listed |= subtract_entry(&mut entry, other);
            }
            if !is_listed {
                stanzas.push(entry.format_stanza());
                listings.push(entry.create_listing(own_path));
                existing_entries.push((own_path.as_str(), entry));
            }
        }
        let content = (!stanzas.is_empty()).then(|| format!("# Written by bootwright.\n{}", stanzas.join("\n")));
        sources.push(Source { name: name.into(), content, listings });
    }
    Ok(sources)
}

/// Makes `entry` compatible with `other`, an entry of the same repository. True if nothing of `entry` remains.
fn subtract_entry(entry: &mut Entry, other: &Entry) -> bool {
    let is_index_option = |(name, _): &Field| INDEX_OPTIONS.iter().any(|(_, field)| name.eq_ignore_ascii_case(field));
    entry.options.retain(is_index_option);
    entry.options.extend(other.options.iter().filter(|option| !is_index_option(option)).cloned());
    if other.is_binary {
        entry.components.retain(|component| !other.components.contains(component));
    }
    other.is_binary && (entry.is_flat() || entry.components.is_empty())
}
