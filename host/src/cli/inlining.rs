//! Decides which files travel with a plan, for `user-data` and `install --plan`.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::session::{PlanArgs, Session, StateArgs, block_on};
use super::terminal;
use crate::boot::bundle::Bundle;
use crate::error::{Error, Result};
use crate::machine::real;
use crate::plan::{Plan, SecretSource, Source, schema};

#[derive(clap::Args)]
pub struct Inlining {
    /// Also take this file or directory along; may be repeated
    #[arg(long = "file", value_name = "PATH", value_parser = as_named)]
    pub files: Vec<PathBuf>,
}

/// Absolute, but a link keeps the name by which the plan knows it.
fn as_named(path: &str) -> io::Result<PathBuf> {
    let (real, path) = (std::fs::canonicalize(path)?, std::path::absolute(path)?);
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => Ok(parent.canonicalize()?.join(name)),
        _ => Ok(real),
    }
}

impl Inlining {
    /// Checks the plan, and gathers it with its files. `None` once its errors have been printed.
    pub fn bundle(&self, args: &PlanArgs) -> Result<Option<Bundle>> {
        let state = StateArgs::default().state()?;
        block_on(async {
            let session = Session::open(args.load_for_elsewhere(), real::machine(&state)?, state).await?;
            if !session.problems.is_empty() {
                session.refuse();
                return Ok(None);
            }
            let plan = &session.runner.plan;
            let mut sources = plan.sources.0.iter().map(Source::path);
            let main = sources.next().unwrap_or_default();
            let mut files: BTreeSet<PathBuf> =
                sources.chain(self.files.iter().chain(&plan.extra_files).cloned()).collect();
            for step in &plan.steps {
                files.extend(
                    step.uses.iter().filter(|uses| !uses.written.starts_with('/')).filter_map(|uses| uses.file.clone()),
                );
                match session.runner.inputs_of(step).await {
                    Some(inputs) => files.extend(inputs.into_iter().map(PathBuf::from).filter(|path| path.exists())),
                    None => terminal::note(&format!(
                        "note: only a run can tell which files step {} reads: add any with --file",
                        step.name
                    )),
                }
            }
            let vars =
                args.vars.iter().filter_map(|(name, _)| Some((name.clone(), schema::guess(plan.globals.var(name)?))));
            let bundle =
                Bundle::gather(&main, &plan.sources.0[0].text, &files, vars.collect(), &|path| self.vet(plan, path))?;
            bundle.names().for_each(|name| terminal::note(&terminal::harmless(&format!("with {name}"))));
            Ok(Some(bundle))
        })
    }

    /// Any program on the machine can read user-data, so a secret's file goes only by name, whatever leads to it.
    fn vet(&self, plan: &Plan, file: &Path) -> Result<()> {
        let is_among = |paths: &[PathBuf]| paths.iter().any(|path| is_same(file, path));
        let is_of_the_plan =
            || is_among(&plan.extra_files) || plan.sources.0.iter().any(|source| source.path() == file);
        for (name, source) in &plan.secrets {
            let (verb, remedy) = match source {
                SecretSource::File(path) if is_same(file, path.as_ref()) => ("holds", "move that"),
                SecretSource::Unknown { is_file: true } if file.is_file() && !is_of_the_plan() => {
                    ("may hold", "give the secret a path that does not depend on `env`")
                }
                _ => continue,
            };
            if !is_among(&self.files) {
                let file = file.display();
                return Err(Error::invalid(format!(
                    "{file} {verb} the secret {name}: {remedy}, or take the file along with --file"
                )));
            }
        }
        Ok(())
    }
}

fn is_same(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}
