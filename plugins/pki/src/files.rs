//! The step's reads and writes. Nothing is written until all is worked out, so a refusal changes nothing.

use std::collections::BTreeMap;

use bootwright_cluster::read_credential;
use bootwright_sdk::fs::NewFile;
use bootwright_sdk::prelude::*;

use crate::certificate::Certificate;
use crate::key::Key;

#[derive(Default)]
pub struct Files {
    /// Each with its text and its attributes.
    pending: BTreeMap<String, (String, Attributes)>,
}

impl Files {
    /// Reads a PEM file of the step's own directory, and mends one that the daemons could not read.
    pub fn read(&mut self, path: &str) -> Result<Option<String>> {
        let Some(text) = read_given(path)? else { return Ok(None) };
        if fs::stat(path)?.is_some_and(|file| file.size != text.len() as u64) {
            self.pending.insert(path.into(), (text.clone(), Attributes::default()));
        }
        Ok(Some(text))
    }

    pub fn key(&mut self, path: &str, key: Key) -> Key {
        self.private(path, key.pem.clone());
        key
    }

    pub fn certificate(&mut self, path: &str, certificate: Certificate) -> Certificate {
        self.public(path, certificate.pem.clone());
        certificate
    }

    pub fn public(&mut self, path: &str, text: String) {
        self.pending.insert(path.into(), (text, Attributes::mode(0o644)));
    }

    pub fn private(&mut self, path: &str, text: String) {
        self.pending.insert(path.into(), (text, Attributes::mode(0o600)));
    }

    /// Keys are durable before any certificate is, so the next run can finish one that was cut short.
    pub fn commit(self) -> Result<()> {
        let files = self.pending.into_iter().map(|(path, (text, attributes))| NewFile::new(&path, text, attributes));
        let (keys, rest): (Vec<_>, Vec<_>) = files.partition(|file| file.path.ends_with(".key"));
        [keys, rest].iter().filter(|batch| !batch.is_empty()).try_for_each(|batch| fs::write_all(batch).map(drop))
    }
}

/// Reads a PEM file as Go needs it: a block counts only at the very start of a line, so not after a byte-order
/// mark, nor indented as when it was pasted from YAML.
pub fn read_given(path: &str) -> Result<Option<String>> {
    fn unindented(line: &str) -> &str {
        line.trim_start_matches([' ', '\t', '\u{feff}'])
    }
    let is_hidden = |line: &str| unindented(line).starts_with("-----BEGIN") && !line.starts_with('-');
    Ok(fs::optional(read_credential(path))?.map(|text| match text.lines().any(is_hidden) {
        true => text.split_inclusive('\n').map(unindented).collect(),
        false => text,
    }))
}
