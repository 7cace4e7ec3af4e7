//! Lines in a file that several steps and other programs edit.

use std::collections::{BTreeSet, HashSet};

use super::Access;
use super::fs::read_bounded;
use super::resolve::Follow;
use crate::digest::Digest;
use crate::error::{Error, IoContext, Result, optional};
use crate::grants::Use;
use crate::inventory::{Claim, Kind, Resource};
use crate::wit::fs::{Attributes, Content, NewFile};

fn digest_line(line: &[u8]) -> String {
    Digest::of(line.trim_ascii()).hex()
}

fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

fn split_words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace)
}

impl Access {
    pub fn ensure_lines(
        &self,
        path: &str,
        lines: &[String],
        replaces: &[Vec<u8>],
        attributes: Attributes,
    ) -> Result<bool> {
        if let Some(line) = lines.iter().find(|line| line.trim_ascii().is_empty() || line.contains(['\n', '\r', '\0']))
        {
            return Err(Error::invalid(format!(
                "{path}: invalid line {line:?}: it is blank, or holds a line break or a NUL"
            )));
        }
        let _guard = self.shared().file_claims.lock().unwrap();
        let place = self.reach(path, Use::Write, Follow::All)?;
        self.note_editable_read(&place);
        let old_text = optional(read_bounded(&place)).cannot(format_args!("read {path}"))?;
        let (inventory, step) = (&self.shared().inventory, &self.log().step);
        let resource = Resource::new(Kind::Lines, &place.path);
        let own = inventory.get_claim(step, &resource).unwrap_or_default().digests;
        let others = inventory.list_other_claims(step, &resource);
        let is_managed =
            |digest: &String| own.contains(digest) || others.iter().any(|other| other.claim.digests.contains(digest));
        let declared: HashSet<String> = lines.iter().map(|line| digest_line(line.as_bytes())).collect();
        let replaced: HashSet<String> = replaces.iter().map(|line| digest_line(line)).collect();

        let mut text = Vec::new();
        let mut present = HashSet::new();
        // The longest word of each replaced line that bootwright did not add. For an SSH key it is the key material.
        let mut foreign_words = HashSet::new();
        let adopts_lines = inventory.adopts_lines(step);
        for line in split_lines(old_text.as_deref().unwrap_or_default()) {
            let digest = digest_line(line);
            let mut other_owners =
                others.iter().filter(|other| !other.is_abandoned && other.claim.digests.contains(&digest));
            if declared.contains(&digest) {
                present.insert(digest);
            } else if replaced.contains(&digest) {
                if let Some(other) = other_owners.find(|other| other.is_competing) {
                    return Err(Error::invalid(format!(
                        "{path}: step {} declares the line {:?}, which this step would replace. Declare it in one step",
                        other.step,
                        String::from_utf8_lossy(line.trim_ascii())
                    )));
                }
                if !is_managed(&digest) && !adopts_lines {
                    foreign_words.extend(split_words(line).max_by_key(|word| word.len()));
                }
                continue;
            } else if own.contains(&digest) && other_owners.next().is_none() {
                continue;
            }
            text.extend(line);
        }
        let mut digests: BTreeSet<String> =
            present.iter().filter(|digest| adopts_lines || is_managed(digest)).cloned().collect();
        for line in lines.iter().map(|line| line.as_bytes().trim_ascii()) {
            let digest = digest_line(line);
            if !present.insert(digest.clone()) {
                continue;
            }
            if !split_words(line).any(|word| foreign_words.contains(word)) {
                digests.insert(digest);
            }
            if text.last().is_some_and(|last| *last != b'\n') {
                text.push(b'\n');
            }
            text.extend(line);
            text.push(b'\n');
        }

        let claim = |digests: BTreeSet<String>| {
            inventory.add_claims(step, vec![(resource.clone(), Claim { digests, ..Claim::default() })])
        };
        claim(&own | &digests)?;
        let is_needed = old_text.is_some() || !text.is_empty();
        let is_changed = is_needed
            && self.write(&[NewFile { path: place.path.clone(), content: Content::Bytes(text), attributes }])?;
        claim(digests)?;
        Ok(is_changed)
    }

    /// Removes the lines of `claim` that no other step owns. The caller holds `file_claims`.
    pub(super) fn remove_lines(&self, resource: &Resource, claim: &Claim, old_text: &[u8]) -> Result<()> {
        let others = self.shared().inventory.list_other_claims(&self.log().step, resource);
        let mut text = Vec::new();
        for line in split_lines(old_text) {
            let digest = digest_line(line);
            let is_shared = others.iter().any(|other| !other.is_abandoned && other.claim.digests.contains(&digest));
            if is_shared || !claim.digests.contains(&digest) {
                text.extend(line);
            }
        }
        if text != old_text {
            let attributes = Attributes { mode: None, owner: None };
            self.write(&[NewFile { path: resource.name.clone(), content: Content::Bytes(text), attributes }])?;
        }
        Ok(())
    }
}
