//! `bootwright completions` and `bootwright man`, both made from the command line's own definition.

use std::io;
use std::path::Path;

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::{Cli, Exit, terminal};
use crate::error::{IoContext, Result};

pub fn completions(shell: Shell) -> Result<Exit> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "bootwright", &mut script);
    terminal::product("the completions", &script).map(|()| Exit::Ok)
}

pub fn man(directory: &Path) -> Result<Exit> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let written = std::fs::create_dir_all(directory).and_then(|()| write_pages(&command, directory));
    written.cannot(format_args!("write man pages into {}", directory.display())).map(|()| Exit::Ok)
}

fn write_pages(command: &Command, directory: &Path) -> io::Result<()> {
    let page = clap_mangen::Man::new(command.clone()).source(concat!("bootwright ", env!("CARGO_PKG_VERSION")));
    // An empty date must be quoted, or the source is taken for it.
    page.date("\"\"").generate_to(directory)?;
    command.get_subcommands().try_for_each(|command| write_pages(command, directory))
}
