//! The paths from which a command may run code, as far as its text shows.

use std::collections::BTreeSet;

use super::environment::{VariableKind, classify_variable};
use crate::machine::STANDARD_PATH;
use crate::paths;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ash", "zsh"];
/// Programs that never execute or install the files in their arguments. Any other program is assumed to.
const DATA_ONLY_PROGRAMS: &str = "[ cat chgrp chmod chown cmp cut df diff du echo exit false grep head id ls md5sum \
    mkdir printf readlink rm rmdir set sha1sum sha256sum sha512sum sleep stat sync tail test touch tr true wc";
const COMMAND_SEPARATORS: [char; 7] = [';', '&', '|', '(', ')', '`', '\n'];
const WORD_SEPARATORS: &str = " \t\n\"'`;&|()<>{}=:,";

#[derive(Default)]
pub struct Invocation<'a> {
    pub argv: &'a [String],
    pub env: &'a [(String, String)],
    pub cwd: Option<&'a str>,
    pub stdin: &'a str,
}

pub fn is_shell(program: &str) -> bool {
    SHELLS.contains(&get_file_name(program))
}

fn get_file_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

impl Invocation<'_> {
    /// Absolute paths, which need not exist.
    pub fn list_executed_paths(&self) -> BTreeSet<String> {
        let Some((program, arguments)) = self.argv.split_first() else { return BTreeSet::new() };
        let script_programs = self.list_script_programs();
        let mut executed = BTreeSet::new();
        for name in script_programs.iter().flatten().copied().chain([program.as_str()]) {
            executed.extend(self.list_program_candidates(name));
        }
        let is_data_only = |name: &&str| DATA_ONLY_PROGRAMS.split(' ').any(|known| known == get_file_name(name));
        if script_programs.unwrap_or_else(|| vec![program]).iter().all(is_data_only)
            && self.env.iter().all(|(name, value)| classify_variable(name, value) == VariableKind::Data)
        {
            return executed;
        }
        executed.extend(self.cwd.map(String::from));
        let values = self.env.iter().map(|(_, value)| value);
        for text in arguments.iter().chain(values).map(String::as_str).chain([self.stdin]) {
            self.add_mentioned_paths(text, &mut executed);
        }
        executed
    }

    /// For `sh -c SCRIPT`, the first word of each command in the script.
    fn list_script_programs(&self) -> Option<Vec<&str>> {
        let [shell, options, script, ..] = self.argv else { return None };
        let has_script = is_shell(shell) && options.strip_prefix('-')?.chars().all(|option| "ceux".contains(option));
        let commands = script.split(COMMAND_SEPARATORS).filter_map(|command| command.split_whitespace().next());
        // `2>&1` leaves a descriptor number after the separator.
        let programs = commands.filter(|word| word.parse::<u8>().is_err());
        (has_script && options.contains('c')).then(|| programs.collect())
    }

    /// A bare name may be shadowed from any directory of the search path.
    fn list_program_candidates(&self, name: &str) -> Vec<String> {
        let cwd = self.cwd.unwrap_or("/");
        if name.contains('/') {
            return vec![paths::join(cwd, name)];
        }
        let own_paths = self.env.iter().filter(|(variable, _)| variable == "PATH").map(|(_, value)| value.as_str());
        let directories = own_paths.chain([STANDARD_PATH]).flat_map(|list| list.split(':'));
        directories.map(|directory| paths::join(&paths::join(cwd, directory), name)).collect()
    }

    fn add_mentioned_paths(&self, text: &str, executed: &mut BTreeSet<String>) {
        let mut directory = self.cwd.unwrap_or("/").to_owned();
        // The whole text, or a quoted part of it, may be one path that contains separators.
        let quoted = text.split(['"', '\'']).filter(|part| !part.is_empty());
        let words = text.split(|c| WORD_SEPARATORS.contains(c)).filter(|word| !word.is_empty());
        let mut follows_cd = false;
        for word in quoted.chain(words) {
            if directory != "/" || word.contains('/') || follows_cd {
                let path = paths::join(&directory, word);
                if path.len() > paths::MAX_LENGTH {
                    continue;
                }
                if follows_cd {
                    directory.clone_from(&path);
                }
                executed.insert(path);
            }
            follows_cd = word == "cd";
        }
    }
}
