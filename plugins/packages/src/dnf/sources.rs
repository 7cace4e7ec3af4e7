//! dnf's `.repo` files.

use std::collections::BTreeSet;

use bootwright_sdk::prelude::*;

use crate::Manager;
use crate::source::{Definition, Listing, Source, read_source_files};

pub const SOURCE_DIRECTORY: &str = "/etc/yum.repos.d";

struct Section {
    id: String,
    /// Each has its continuation lines.
    options: Vec<String>,
}

impl Section {
    fn is_enabled(&self) -> bool {
        let mut options = self.options.iter().map(|option| split_option(option));
        !options
            .any(|(name, value)| name == "enabled" && matches!(&*value.to_lowercase(), "0" | "false" | "no" | "off"))
    }
}

fn split_option(option: &str) -> (&str, &str) {
    let (name, value) = option.split_once('=').unwrap_or_default();
    (name.trim(), value.trim())
}

fn parse_sections(content: &str) -> Vec<Section> {
    let mut sections: Vec<Section> = Vec::new();
    for line in content.lines().filter(|line| !line.trim().is_empty() && !line.starts_with(['#', ';'])) {
        if let Some((id, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            sections.push(Section { id: id.into(), options: Vec::new() });
        } else if let Some(section) = sections.last_mut() {
            match section.options.last_mut() {
                Some(option) if line.starts_with([' ', '\t']) => option.extend(["\n", line]),
                _ => section.options.push(line.into()),
            }
        }
    }
    sections
}

/// The sections that a repository of the plan declares, with its key.
fn create_sections(definition: &Definition<'_>, key_path: &str) -> Result<Vec<Section>> {
    let repository = definition.repository;
    let (name, url) = (&*repository.name, &repository.url);
    let mut sections = match &definition.vendor_file {
        Some(content) => parse_sections(content),
        None if repository.is_deb_line() => Vec::new(),
        None => parse_sections(&format!(
            "[{name}]\nname={name}\nbaseurl={url}\nenabled=1\nskip_if_unavailable=0\ngpgcheck=1"
        )),
    };
    if sections.is_empty() {
        return Err(Error::failed(format!("repository {name}: `url` is neither a base URL nor a `.repo` file")));
    }
    for Section { options, .. } in &mut sections {
        if repository.trusted {
            options.retain(|option| !matches!(split_option(option).0, "gpgcheck" | "repo_gpgcheck"));
            options.push("gpgcheck=0".into());
        } else if repository.has_key() {
            // Some vendors sign only their metadata.
            let checks_metadata = options.iter().any(|option| split_option(option) == ("repo_gpgcheck", "1"));
            options.retain(|option| split_option(option).0 != "gpgkey");
            if !checks_metadata {
                options.retain(|option| split_option(option).0 != "gpgcheck");
                options.push("gpgcheck=1".into());
            }
            options.push(format!("gpgkey=file://{key_path}"));
        }
    }
    Ok(sections)
}

/// dnf 4 ignores one of two sections with the same ID, and dnf 5 fails. So an ID that another file uses gets a prefix.
pub fn render_sources(manager: &dyn Manager, definitions: &[Definition<'_>]) -> Result<Vec<Source>> {
    let own_paths: Vec<String> = definitions.iter().map(|item| manager.source_path(&item.repository.name)).collect();
    let mut used_ids = BTreeSet::new();
    for (_, content) in read_source_files(SOURCE_DIRECTORY, &[".repo"], &own_paths)? {
        used_ids.extend(parse_sections(&content).into_iter().map(|section| section.id));
    }
    let mut sources = Vec::new();
    for (definition, path) in definitions.iter().zip(own_paths) {
        let name = &*definition.repository.name;
        let (mut content, mut listings) = (String::from("# Written by bootwright.\n"), Vec::new());
        for mut section in create_sections(definition, &manager.key_path(name))? {
            while !used_ids.insert(section.id.clone()) {
                section.id.insert_str(0, "bootwright-");
            }
            content += &format!("[{}]\n{}\n", section.id, section.options.join("\n"));
            if section.is_enabled() {
                listings.push(Listing { id: section.id, path: path.clone() });
            }
        }
        sources.push(Source { name: name.into(), content: Some(content), listings });
    }
    Ok(sources)
}
