//! `bootwright try`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::run::{RunArgs, Verdict};
use super::session::{Session, StateArgs, block_on, warnings};
use super::{Exit, terminal};
use crate::error::{IoContext, Result};
use crate::jail::{Change, Throwaway, Visible};
use crate::machine::real;
use crate::machine::rehearsal::{RehearsalDisks, RehearsalKernel, Simulated};
use crate::paths;
use crate::plan::Plan;
use crate::remote::{self, Packages};

/// The user and the group that the kernel shows for those that a namespace does not map.
const UNMAPPED: u32 = 65534;
/// A new directory with more than this below it is listed by a count.
const LISTED_BELOW: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunArgs,
    /// Use this machine's network, and not a loopback of its own
    #[arg(long)]
    online: bool,
    /// Also show this file or directory, read-only; may be repeated
    #[arg(long, value_name = "PATH", value_parser = |path: &str| std::fs::canonicalize(path))]
    share: Vec<PathBuf>,
    /// A command to run inside afterwards, in the plan's directory
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn try_plan(args: Args) -> Result<Exit> {
    let (plan, problems) = args.run.plan.load();
    let directory = plan.sources.0.first().map_or("/", |source| &source.directory).to_owned();
    let packages = packages(&plan, args.online)?;
    let throwaway = Throwaway::enter(&visible(&plan, &args))?;
    std::env::set_current_dir(&directory).cannot(format_args!("enter {directory}"))?;
    let simulated = Simulated::default();
    let state = StateArgs::default().state()?;
    let own_files = state.top().to_string_lossy().into_owned();
    let mut verdict = block_on(async {
        let mut machine = real::machine(&state)?;
        machine.disks = Box::new(RehearsalDisks::new(machine.disks, simulated.clone()));
        machine.kernel = Box::new(RehearsalKernel::new(simulated.clone()));
        if throwaway.owners_simulated {
            // Root's links in /usr seem to be this user's.
            machine.facts.trusted_users.push(UNMAPPED);
            simulated
                .lock()
                .unwrap()
                .push("owners and users: every file and program is yours, as you are not root".into());
        }
        args.run.execute(Session::with((plan, problems), machine, state, &packages).await?, Default::default()).await
    })?;
    if verdict.ran_to_end {
        run_command(&args, &mut verdict)?;
        let changes = throwaway.changes().into_iter().filter(|change| !paths::within(&change.path, &own_files));
        let changes: Vec<_> =
            changes.map(|change| Change { path: verdict.secrets.mask(&change.path), ..change }).collect();
        let simulated: Vec<_> = simulated.lock().unwrap().iter().map(|note| verdict.secrets.mask(note)).collect();
        verdict.summary = format!("{}{}", listing(&changes, &simulated, args.run.verbose), verdict.summary);
        verdict.json["changes"] = serde_json::json!(changes);
        verdict.json["simulated"] = serde_json::json!(simulated);
    }
    verdict.print(args.run.json);
    Ok(verdict.exit)
}

/// Gathered outside, where the cache and the credentials are.
fn packages(plan: &Plan, online: bool) -> Result<Packages> {
    if plan.remotes().next().is_none() {
        return Ok(Packages::new());
    }
    let at_hand = remote::at_hand(plan, &StateArgs::default().state()?);
    if online { block_on(remote::complete(plan, at_hand, warnings())) } else { Ok(at_hand) }
}

fn visible(plan: &Plan, args: &Args) -> Visible {
    // A plan at the top of the tree would bring in all of the machine.
    let directories =
        plan.sources.0.iter().map(|source| PathBuf::from(&source.directory)).filter(|path| path != Path::new("/"));
    let copies: std::collections::BTreeSet<PathBuf> =
        directories.filter(|path| !path.starts_with("/proc") && path != Path::new("/dev")).collect();
    let plugins = plan
        .steps
        .iter()
        .flat_map(|step| &step.uses)
        .filter_map(|uses| uses.file.clone())
        .filter(|path| path.is_file());
    let plugins =
        plugins.filter(|path| path.is_symlink() || !copies.iter().any(|directory| path.starts_with(directory)));
    Visible { read_only: plugins.chain(args.share.iter().cloned()).collect(), copies, network: args.online }
}

/// It runs after a failed plan too, which is when a look inside helps most.
fn run_command(args: &Args, verdict: &mut Verdict) -> Result<()> {
    let Some((program, arguments)) = args.command.split_first() else { return Ok(()) };
    let mut command = Command::new(program);
    command.args(arguments).env("HOME", "/root").env_remove("TMPDIR");
    if args.run.json {
        command.stdout(std::io::stderr());
    }
    let status = command
        .status()
        .cannot(format_args!("run {} inside (--share shows more of this machine)", program.display()))?;
    let code = crate::jail::exit_code(status);
    verdict.json["command_status"] = code.into();
    if code != 0 {
        verdict.exit = Exit::Failed;
        verdict.json["status"] = "failed".into();
        verdict.summary += &format!("\nfailed: {} exited with status {code}", program.display());
    }
    Ok(())
}

fn listing(changes: &[Change], simulated: &[String], in_full: bool) -> String {
    let mut below = BTreeMap::<&str, usize>::new();
    for change in changes {
        *below.entry(paths::split(&change.path).0).or_default() += 1;
    }
    let mut text = String::from(if changes.is_empty() { "" } else { "Changed in the throwaway machine:\n" });
    let mut folded: Option<&str> = None;
    for Change { path, change } in changes {
        if folded.is_some_and(|directory| paths::within(path, directory)) {
            continue;
        }
        let children = below.get(path.as_str()).copied().unwrap_or(0);
        let line = match children {
            // Its entries speak for a new directory.
            1.. if *change == "added" && (in_full || children <= LISTED_BELOW) => continue,
            1.. if *change == "added" => {
                folded = Some(path);
                format!(
                    "{path}/ ({} entries)",
                    changes.iter().filter(|other| paths::within(&other.path, path)).count() - 1
                )
            }
            _ => path.clone(),
        };
        text += &format!("  {change:8}{}\n", terminal::indented(&line));
    }
    if !simulated.is_empty() {
        text += "Simulated:\n";
        text.extend(simulated.iter().map(|note| format!("  {}\n", terminal::indented(note))));
    }
    text
}
