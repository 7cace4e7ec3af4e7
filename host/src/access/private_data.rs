//! Tracks data that a step takes from files that other users cannot read, so that it is not written world-readable.

use std::collections::BTreeSet;
use std::io::Read;

use super::Access;
use super::resolve::{Follow, Place, locate};
use crate::grants::Use;
use crate::machine::{FileKind, Output, Program, Stat};
use crate::paths;
use crate::secrets::{MAX_PRIVATE_FILE_BYTES, Trust};

/// The number of distinct words of a command that are looked up as paths.
const MAX_PATH_COUNT: usize = 256;
/// Besides whitespace, what can surround a path in an option or a shell command.
const PATH_DELIMITERS: [char; 13] = ['"', '\'', '`', '<', '>', '|', ';', '&', '(', ')', '=', '@', ','];

/// Returns `None` for files of the kernel too: its root-only files hold identifiers, and reading one can have effects.
fn stat_private_file(place: &Place) -> Option<Stat> {
    let is_kernel_file = paths::within(&place.path, "/proc") || paths::within(&place.path, "/sys");
    place.stat().ok()?.filter(|stat| stat.kind == FileKind::File && stat.mode & 0o004 == 0 && !is_kernel_file)
}

impl Access {
    /// A built-in marks what is secret itself, and passes on the rest, such as a host name from a private seed file.
    pub(super) fn track_plugin_read(&self, place: &Place, content: &[u8]) {
        let secrets = &self.log().secrets;
        if secrets.trust == Trust::External && stat_private_file(place).is_some() {
            secrets.add_private_file(content);
        }
    }

    /// Tracks the private files that a program's arguments or variables name, since its output may quote them.
    pub(super) fn track_program_inputs(&self, program: &Program, output: &Output) {
        if output.stdout.is_empty() {
            return;
        }
        let texts = program.argv.iter().skip(1).chain(program.env.iter().map(|(_, value)| value));
        let words = texts.flat_map(|text| {
            text.split(|c: char| c.is_whitespace() || PATH_DELIMITERS.contains(&c)).chain([text.as_str()])
        });
        let words: BTreeSet<&str> = words.filter(|word| word.starts_with('/') || program.cwd != "/").collect();
        for word in words.into_iter().take(MAX_PATH_COUNT) {
            if let Some(content) = self.read_private_input(&paths::join(&program.cwd, word)) {
                self.log().secrets.add_private_file(&content);
            }
        }
    }

    fn read_private_input(&self, path: &str) -> Option<Vec<u8>> {
        let place = locate(self.machine(), path, Follow::All).ok()?;
        // A script prints its own messages, which are not secret.
        stat_private_file(&place).filter(|stat| stat.mode & 0o111 == 0)?;
        // Otherwise the mode of a written file would tell a plugin whether it had guessed the content of this one.
        let is_granted = !self.is_protected(&place.path)
            && self.check_input_access(&place.path, Use::Read).is_ok()
            && self.all_layers(|grants| grants.names_path(&place.path, Use::Read));
        if !self.grants.unconfined && !is_granted {
            return None;
        }
        let mut content = Vec::new();
        place.open().ok()?.take(MAX_PRIVATE_FILE_BYTES as u64).read_to_end(&mut content).ok()?;
        Some(content)
    }
}
