//! What a nodeup script does. Every statement is accounted for, or the script is refused at it.

mod settle;

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::model::{self, Encoding, Program};
use super::proxy::{self, Proxy};
use super::shape::Shape;
use super::shell::{self, Statement, is_text};
use super::syntax::{self, Command, CommandNames, Node, is_variable_name};
use super::{MAX_USER_DATA, Read, Refusal, is_plain_name, with_unix_line_ends};
use crate::boot::packing::{from_base64, gunzip};

const LONGEST_QUOTE: usize = 100;
/// kops writes under 200.
const MAX_STATEMENTS: usize = 2_000;
/// Commands that are translated here, and which a function must therefore not replace.
const TRANSLATED_COMMANDS: [&str; 6] = ["set", "export", "sysctl", "systemctl", "systemd-machine-id-setup", "base64"];
const NO_EQUIVALENT: &str = "the `nodeup` step has no equivalent of this command";

/// In the terms of the `nodeup` step.
#[derive(Default)]
pub struct Script {
    pub downloads: Vec<Download>,
    pub encoding: Encoding,
    pub s3_region: Option<String>,
    pub ca: Option<String>,
    pub proxy: Option<Proxy>,
    pub machine_proxy: bool,
    pub env: IndexMap<String, String>,
    pub sysctl: IndexMap<String, String>,
    pub machine_id: bool,
    pub restart_journald: bool,
    pub is_flat: bool,
    pub install_dir: Option<String>,
    pub args: Vec<String>,
    pub conf: IndexMap<String, String>,
    pub notes: Vec<String>,
}

pub struct Download {
    /// `None` if the script takes it on any.
    pub architecture: Option<&'static str>,
    pub urls: Vec<String>,
    /// `None` if it is read from the sidecar.
    pub sha256: Option<String>,
}

#[derive(Default)]
struct Reader<'a> {
    text: &'a str,
    script: Script,
    /// The `NODEUP_` variables, each with the line that set it last.
    variables: BTreeMap<String, (usize, String)>,
    program: Program,
    command_names: CommandNames,
    conf_bytes: usize,
}

pub fn read(text: &str) -> Read<Script> {
    let text = with_unix_line_ends(text);
    let (first, line) = text.lines().zip(1..).find(|(line, _)| !line.trim().is_empty()).unwrap_or(("", 1));
    if first.trim().contains('\r') {
        return Err(Refusal::at(line, "its lines end in a bare CR, which bash takes for a letter: save it with LF"));
    }
    let interpreter: Vec<&str> = first.trim_start().trim_start_matches("#!").split_whitespace().collect();
    if !matches!(interpreter.as_slice(), ["/bin/bash" | "/usr/bin/bash"] | ["/usr/bin/env", "bash"]) {
        return Err(Refusal::at(line, "a nodeup script starts with just #!/bin/bash"));
    }
    let statements = shell::statements(&text)?;
    if let Some(past) = statements.get(MAX_STATEMENTS) {
        return Err(Refusal::at(past.line, format!("the script has more than {MAX_STATEMENTS} commands, the limit")));
    }
    let mut reader = Reader { text: &text, ..Reader::default() };
    let mut rest = statements.as_slice();
    while let Some(first) = rest.first() {
        rest = rest.get(reader.take(first, rest)?..).unwrap_or_default();
    }
    let is_unknown = |name: &str| !model::is_modelled(name) && !reader.program.functions.contains_key(name);
    if let Some((line, name)) = reader.command_names.iter().find(|(_, name)| is_unknown(name)) {
        let cause = format!("`{name:.LONGEST_QUOTE$}` is not a function of the script, and {NO_EQUIVALENT}");
        return Err(reader.not_understood(*line, &cause));
    }
    reader.settle()?;
    Ok(reader.script)
}

impl<'a> Reader<'a> {
    fn not_understood(&self, line: usize, cause: &str) -> Refusal {
        let written = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default().trim();
        let mut quote: String = written.chars().take(LONGEST_QUOTE).collect();
        quote.extend((quote.len() < written.len()).then_some('…'));
        let remedy = "Import the script without your change, then add a step for it, such as `exec` or `files`";
        Refusal::at(line, format!("{cause}:\n{quote}\n{remedy}"))
    }

    /// Quotes the line of an error from `syntax` or `model`. One with no line is about the end of the script.
    fn quote_line(&self, refusal: Refusal) -> Refusal {
        match refusal.line {
            Some(line) => self.not_understood(line, &refusal.message),
            None => Refusal::at(self.text.lines().count(), refusal.message),
        }
    }

    /// The statements at the start of `rest` that make up one of kops' own passages.
    fn passage(&self, shape: &Shape, rest: &'a [Statement], subject: &str) -> Read<&'a [Statement]> {
        match shape.measure(rest) {
            Ok(length) => Ok(rest.get(..length).unwrap_or_default()),
            Err(index) => Err(match rest.get(index) {
                Some(odd) => self.not_understood(odd.line, &format!("{subject} differs here from what kops writes")),
                None => {
                    Refusal::at(self.text.lines().count(), format!("the script ends inside {subject}: is it whole?"))
                }
            }),
        }
    }

    /// Reads what starts at `first`, and says how many statements that was.
    fn take(&mut self, first: &'a Statement, rest: &'a [Statement]) -> Read<usize> {
        let tokens: Vec<&str> = first.tokens.iter().map(String::as_str).collect();
        let line = first.line;
        let (mut node, mut statement_count) = (Node::Setting, 1);
        match *tokens.as_slice() {
            ["function", name] | ["function", name, "\0(", "\0)"] | [name, "\0(", "\0)"] if is_plain_name(name) => {
                return Ok(1 + self.define(line, name, rest.get(1..).unwrap_or_default())?);
            }
            ["set", ref options @ ..] if !options.is_empty() && options.iter().all(|option| is_strictness(option)) => {
                return Ok(1);
            }
            [assignment] if assignment.starts_with("NODEUP_URL") || assignment.starts_with("NODEUP_HASH") => {
                let (name, value) = self.assignment(line, assignment)?;
                self.variables.insert(name, (line, value));
                node = self.parse_command(rest)?.0.node;
            }
            ["export", ref assignments @ ..] if !assignments.is_empty() => {
                assignments.iter().try_for_each(|assignment| self.export(line, assignment))?;
            }
            ["sysctl", "-w", setting, "\0||", "true"] => {
                let setting = setting
                    .split_once('=')
                    .filter(|(key, _)| is_text(setting) && is_plain_name(&key.replace('/', ".")));
                let (key, value) = setting.ok_or_else(|| self.not_understood(line, "this is no plain KEY=VALUE"))?;
                self.script.sysctl.insert(key.into(), value.into());
            }
            [program, "\0||", "echo" | "true", ref message @ ..]
                if matches!(program.trim_suffix("systemd-machine-id-setup"), "" | "/bin/" | "/usr/bin/")
                    && message.trim_suffix(&["\0>&", "2"]).iter().all(|word| is_text(word)) =>
            {
                self.script.machine_id = true
            }
            ["systemctl", "restart", "systemd-journald"] => self.script.restart_journald = true,
            ["cat", "\0>", path, "\0<<"] | ["cat", "\0<<", "\0>", path] => {
                node = self.write_conf(line, path, first.heredoc.clone().unwrap_or_default())?;
            }
            ["echo", data, "\0|", "base64", "-d", "\0|", "gzip", "-d", "\0>", path] if is_text(data) => {
                let bytes = from_base64(data).and_then(|bytes| gunzip(&bytes));
                let text = bytes.and_then(|bytes| String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text".into()));
                node = self.write_conf(
                    line,
                    path,
                    text.map_err(|cause| Refusal::at(line, format!("the conf file: {cause}")))?,
                )?;
            }
            _ => match proxy::at_start(rest).filter(|_| !self.script.machine_proxy) {
                Some(proxy) => {
                    statement_count = self.passage(&proxy.block(), rest, "the proxy block")?.len();
                    (self.script.proxy, self.script.machine_proxy) = (Some(proxy), true);
                }
                None => (Command { node, .. }, statement_count) = self.parse_command(rest)?,
            },
        }
        self.program.commands.push(Command { line, node });
        Ok(statement_count)
    }

    fn parse_command(&mut self, statements: &[Statement]) -> Read<(Command, usize)> {
        syntax::parse_command(statements, &mut self.command_names).map_err(|refusal| self.quote_line(refusal))
    }

    fn define(&mut self, line: usize, name: &str, rest: &[Statement]) -> Read<usize> {
        if self.program.functions.contains_key(name) || model::is_modelled(name) || TRANSLATED_COMMANDS.contains(&name)
        {
            return Err(self.not_understood(line, &format!("this function redefines `{name}`")));
        }
        let (body, statement_count) = self.parse_command(rest)?;
        self.program.functions.insert(name.into(), body);
        Ok(statement_count)
    }

    /// The value may be a credential, so no message quotes it.
    fn assignment(&self, line: usize, token: &str) -> Read<(String, String)> {
        match token.split_once('=').filter(|(name, _)| is_variable_name(name) && is_plain_name(name)) {
            Some((name, value)) if is_text(value) => Ok((name.into(), value.into())),
            Some((name, _)) => Err(Refusal::at(
                line,
                format!("bash would work out the value of {name} on the machine: write it out, in single quotes"),
            )),
            None => Err(Refusal::at(line, "this is not understood: only NAME=VALUE is, with nothing after it")),
        }
    }

    fn export(&mut self, line: usize, token: &str) -> Read<()> {
        let (name, value) = self.assignment(line, token)?;
        if name == "INSTALL_DIR" || name.starts_with("NODEUP_URL") || name.starts_with("NODEUP_HASH") {
            return Err(Refusal::at(line, format!("{name} is the script's own variable, and kops does not export it")));
        }
        self.program.exports.insert(name.clone(), line);
        self.script.env.insert(name, value);
        Ok(())
    }

    fn write_conf(&mut self, line: usize, path: &str, text: String) -> Read<Node> {
        let name = path.rsplit('/').next().filter(|name| is_plain_name(name));
        let (Some(name), Some(path)) = (name, syntax::parse_token(path)) else {
            return Err(self.not_understood(line, "this file is not in nodeup's conf directory"));
        };
        self.conf_bytes += text.len();
        if self.conf_bytes > MAX_USER_DATA {
            return Err(Refusal::at(line, "the conf files come to more than 1 MiB, the limit"));
        }
        self.script.conf.insert(name.into(), text);
        Ok(Node::WriteConf(path))
    }
}

/// A word of `set -euxo pipefail`, however it is spelled. A step stops at its first error anyway.
fn is_strictness(option: &str) -> bool {
    let is_flags = |flags: &str| !flags.is_empty() && flags.chars().all(|flag| "eEuxo".contains(flag));
    matches!(option, "errexit" | "errtrace" | "nounset" | "pipefail" | "xtrace")
        || option.strip_prefix('-').is_some_and(is_flags)
}
