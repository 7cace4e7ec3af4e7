//! Reads an `allow` block.

use super::{Node, Problem};
use crate::error::Error;
use crate::grants::{FormatGrant, Grants, MountGrant, RunPattern, SAFE, UrlGrant, service_name};
use crate::paths;

const KEYS: [&str; 10] =
    ["read", "write", "privileged-write", "run", "service", "http", "mount", "format", "network", "unconfined"];

pub fn read(block: &Node, directory: &str, all: &mut Vec<Problem>) -> Grants {
    let mut problems = block.check_keys(&KEYS);
    let path = |node: &Node| path(node, directory);
    let grants = Grants {
        read: each(block, "read", &mut problems, path),
        write: each(block, "write", &mut problems, path),
        privileged_write: each(block, "privileged-write", &mut problems, path),
        run: each(block, "run", &mut problems, |node| pattern(node, directory)),
        service: each(block, "service", &mut problems, |node| service_name(node.text()?.into()).map_err(at(node))),
        http: each(block, "http", &mut problems, |node| UrlGrant::parse(node.text()?).map_err(at(node))),
        mount: each(block, "mount", &mut problems, |node| mount(node, directory)),
        format: each(block, "format", &mut problems, |node| format(node, directory)),
        network: flag(block, "network").map_err(|problem| problems.push(problem)).unwrap_or(false),
        unconfined: flag(block, "unconfined").map_err(|problem| problems.push(problem)).unwrap_or(false),
    };
    all.extend(problems.into_iter().map(|problem| problem.about("allow")));
    grants
}

fn each<T, C: FromIterator<T>>(
    block: &Node,
    key: &str,
    problems: &mut Vec<Problem>,
    read: impl Fn(&Node) -> Result<T, Problem>,
) -> C {
    let items = block.get(key).map(Node::one_or_more).unwrap_or_default();
    items.iter().filter_map(|item| read(item).map_err(|problem| problems.push(problem.about(key))).ok()).collect()
}

fn at(node: &Node) -> impl Fn(Error) -> Problem {
    |error| node.at.problem(error.message)
}

fn flag(map: &Node, key: &str) -> Result<bool, Problem> {
    map.get(key).map_or(Ok(false), Node::boolean).map_err(|problem| problem.about(key))
}

fn path(node: &Node, directory: &str) -> Result<String, Problem> {
    match node.text()? {
        "" => Err(node.expected("a path")),
        path if path.ends_with('*') => {
            Err(node.at.problem("a path is no pattern: name the directory, which grants all below it"))
        }
        path => Ok(paths::join(directory, path)),
    }
}

/// A program and its arguments. A program with a `/` is a path from the plan's directory.
pub fn command(node: &Node, directory: &str) -> Result<RunPattern, Problem> {
    let mut words = node.texts()?;
    if let Some(program) = words.iter_mut().find(|word| *word != SAFE).filter(|program| program.contains('/')) {
        *program = paths::join(directory, program);
    }
    RunPattern::new(words).map_err(at(node))
}

fn pattern(node: &Node, directory: &str) -> Result<RunPattern, Problem> {
    let words = node.list().map_err(|_| node.expected("a list for each command, as in [[program, \"**\"]]"))?;
    match words.iter().rev().skip(1).find(|word| word.value.scalar() == Some("**")) {
        Some(early) => Err(early.at.problem("`**` stands for the rest of the arguments, so it comes last")),
        None => command(node, directory),
    }
}

fn options(node: &Node) -> Result<Vec<String>, Problem> {
    node.get("options").map_or(Ok(Vec::new()), Node::texts)
}

fn mount(node: &Node, directory: &str) -> Result<MountGrant, Problem> {
    node.map().map_err(|_| node.expected("{device: PATH, at: PATH}"))?;
    node.check_keys(&["device", "at", "options", "hide-files"]).pop().map_or(Ok(()), Err)?;
    Ok(MountGrant {
        device: path(node.require("device")?, directory)?,
        at: path(node.require("at")?, directory)?,
        options: options(node)?.iter().flat_map(|options| options.split(',')).map(Into::into).collect(),
        hide_files: flag(node, "hide-files")?,
    })
}

/// A device, or a map that says more.
fn format(node: &Node, directory: &str) -> Result<FormatGrant, Problem> {
    if node.value.scalar().is_some() {
        return Ok(FormatGrant { device: path(node, directory)?, options: Vec::new(), accept_noise: false });
    }
    node.check_keys(&["device", "options", "accept-noise"]).pop().map_or(Ok(()), Err)?;
    let device = path(node.require("device")?, directory)?;
    Ok(FormatGrant { device, options: options(node)?, accept_noise: flag(node, "accept-noise")? })
}
