//! `bootwright import`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Exit, terminal};
use crate::error::{IoContext, Result};
use crate::kops;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the plan that does what a kops user-data script does, without running the script
    Kops {
        /// A script, a MIME archive or a YAML map of several; plain, gzipped or in base64. `-` is standard input
        file: PathBuf,
        /// Which script of several: its name, or a part of it that no other has
        #[arg(long)]
        name: Option<String>,
    },
}

pub fn import(command: Command) -> Result<Exit> {
    let Command::Kops { file, name } = command;
    let imported =
        read(&file).cannot(format_args!("read {}", file.display())).map_err(|error| error.message).and_then(|input| {
            kops::import(&input, name.as_deref()).map_err(|refusal| {
                let line = refusal.line.map(|line| format!(":{line}")).unwrap_or_default();
                format!("{}{line}: {}", file.display(), refusal.message)
            })
        });
    let Ok(imported) = imported.inspect_err(|message| terminal::error(message)) else { return Ok(Exit::Refused) };
    imported.notes.iter().for_each(|note| terminal::note(&format!("note: {}", terminal::indented(note))));
    terminal::product("the plan", imported.plan.as_bytes()).map(|()| Exit::Ok)
}

fn read(file: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if file == "-" { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut bytes = Vec::new();
    source.take(kops::MAX_INPUT as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}
