//! Writes grants as a plan would allow them.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::{FormatGrant, Grants, MountGrant, RunPattern, Use};
use crate::paths;

impl Grants {
    /// The lines of an `allow` block that holds exactly these grants.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut list = |key: &str, items: Vec<String>| {
            if !items.is_empty() {
                lines.push(format!("{key}: [{}]", items.join(", ")));
            }
        };
        let below = |set: &BTreeSet<String>, path: &str| paths::ancestors(path).skip(1).any(|tree| set.contains(tree));
        let read = self.read.iter().filter(|path| !below(&self.read, path) && !self.names_path(path, Use::Write));
        list("read", read.map(yaml_text).collect());
        list("write", self.write.iter().filter(|path| !below(&self.write, path)).map(yaml_text).collect());
        list("privileged-write", self.privileged_write.iter().map(yaml_text).collect());
        let needless = |pattern: &&RunPattern| {
            self.run
                .iter()
                .any(|other| other != *pattern && other.covers(pattern) && other.is_safe() >= pattern.is_safe())
        };
        list("run", self.run.iter().filter(|p| !needless(p)).map(|pattern| yaml_list(&pattern.words())).collect());
        list("service", self.service.iter().map(yaml_text).collect());
        list("http", self.http.iter().map(yaml_text).collect());
        list("mount", self.mount.iter().map(mount_yaml).collect());
        list("format", self.format.iter().map(format_yaml).collect());
        lines.extend(self.network.then(|| "network: true".into()));
        lines.extend(self.unconfined.then(|| "unconfined: true".into()));
        lines
    }
}

/// Text as a plan would hold it, in a flow list.
fn yaml_text(text: impl Display) -> String {
    let text = text.to_string();
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-=+".contains(c));
    if plain && !matches!(&*text.to_lowercase(), "" | "-" | "null") {
        return text;
    }
    serde_json::Value::from(text.replace("${{", "$${{")).to_string()
}

fn yaml_list(items: &[String]) -> String {
    format!("[{}]", items.iter().map(yaml_text).collect::<Vec<_>>().join(", "))
}

fn yaml_extras(options: &[String], flag: &str, set: bool) -> String {
    let options = if options.is_empty() { String::new() } else { format!(", options: {}", yaml_list(options)) };
    if set { format!("{options}, {flag}: true") } else { options }
}

fn mount_yaml(grant: &MountGrant) -> String {
    let extras = yaml_extras(&grant.options, "hide-files", grant.hide_files);
    format!("{{device: {}, at: {}{extras}}}", yaml_text(&grant.device), yaml_text(&grant.at))
}

fn format_yaml(grant: &FormatGrant) -> String {
    match yaml_extras(&grant.options, "accept-noise", grant.accept_noise) {
        extras if extras.is_empty() => yaml_text(&grant.device),
        extras => format!("{{device: {}{extras}}}", yaml_text(&grant.device)),
    }
}
