//! `bootwright install`.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::inlining::Inlining;
use super::session::PlanArgs;
use super::{Exit, terminal};
use crate::boot::bundle::{self, Bundle};
use crate::boot::install::Root;
use crate::error::{Error, IoContext, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The root of an image to install into, in place of this machine
    #[arg(long, value_name = "DIR", value_parser = |path: &str| std::fs::canonicalize(path))]
    root: Option<PathBuf>,
    /// A plan to run at each boot, in place of the one in the user-data. The files that it reads are copied too
    #[arg(long)]
    plan: Option<PathBuf>,
    /// Override one of the plan's vars
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = super::session::assignment, requires = "plan")]
    vars: Vec<(String, String)>,
    #[command(flatten)]
    inlining: Inlining,
    /// Also start it now
    #[arg(long, conflicts_with = "root")]
    now: bool,
    /// Remove the unit and the binary, or disable a package's. The plan, the state and what steps made are kept
    #[arg(long, conflicts_with_all = ["plan", "now"])]
    undo: bool,
}

pub fn install(args: Args) -> Result<Exit> {
    let plan = match args.plan {
        None => None,
        Some(path) => match bundle_in(&path) {
            Ok(Some(_)) if !args.vars.is_empty() || !args.inlining.files.is_empty() => {
                let path = path.display();
                return Err(Error::invalid(format!("{path} is packed already: give --var and --file to `user-data`")));
            }
            Ok(Some(text)) => Some(Bundle::from_text(&text)?),
            _ => match args.inlining.bundle(&PlanArgs { plan: path, vars: args.vars })? {
                None => return Ok(Exit::Refused),
                bundle => bundle,
            },
        },
    };
    let live = args.root.is_none() && Path::new("/run/systemd/system").is_dir();
    if args.now && !live {
        return Err(Error::failed(
            "systemd does not run here, so nothing was installed: leave out --now, and run `bootwright boot`",
        ));
    }
    let root = Root(args.root.unwrap_or_else(|| "/".into()));
    let done = if args.undo { root.uninstall()? } else { root.install(plan.as_ref())? };
    terminal::result(&if done.is_empty() { "nothing to do".into() } else { terminal::harmless(&done.join("\n")) });
    if live && args.undo && !done.is_empty() {
        // systemd knows the unit until the reload. It may never have loaded it, and then has nothing to stop.
        let _ = systemctl(&["stop", "bootwright.service"]);
    }
    if live {
        systemctl(&["daemon-reload"])?;
    }
    if args.now {
        // Without waiting: the caller may be part of the boot that the unit is ordered after.
        systemctl(&["restart", "--no-block", "bootwright.service"])?;
    }
    Ok(Exit::Ok)
}

/// Reads no more of a plan than its start: that has limits of its own.
fn bundle_in(path: &Path) -> io::Result<Option<String>> {
    let (file, mut text) = (crate::plan::open_regular(path)?, String::new());
    (&file).take(bundle::HEADER.len() as u64).read_to_string(&mut text)?;
    (text == bundle::HEADER).then(|| (&file).read_to_string(&mut text).map(|_| text)).transpose()
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    let output = Command::new("systemctl").args(arguments).output().cannot("run systemctl")?;
    let said = String::from_utf8_lossy(&output.stderr);
    if output.status.success() {
        Ok(())
    } else {
        Err(Error::failed(format!("systemctl {}: {}", arguments.join(" "), said.trim())))
    }
}
