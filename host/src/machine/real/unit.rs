//! The text of a systemd unit. Whatever a plan holds stays text in it, or is refused.

use std::fmt::Write;

use crate::error::{Error, Result};
use crate::machine::Service;

/// The first line of every unit that we wrote, and so may replace.
pub const MARK: &str = "# Written by bootwright. The next run undoes edits: use a drop-in.";

pub enum Start<'a> {
    /// systemd starts the program, with the variables in this file.
    Directly { environment: &'a str },
    /// systemd starts this command, which confines the program.
    Through([&'a str; 3]),
}

pub fn unit(service: &Service, start: Start<'_>) -> Result<String> {
    let program = &service.program;
    let mut lines = vec![MARK.into(), "[Unit]".into(), format!("Description={}", service.name)];
    lines.extend(["After=network.target".into(), "StartLimitIntervalSec=0".into()]);
    for point in &service.mounts {
        lines.push(format!("RequiresMountsFor=\"{}\"", bare_path(point)?.replace('"', "\\\"")));
        lines.push(format!("AssertPathIsMountPoint={}", bare_path(point)?));
    }
    lines.extend(["".into(), "[Service]".into(), "Type=exec".into()]);
    match start {
        Start::Through([launcher, arguments @ ..]) => lines.push(exec_start(launcher, arguments)?),
        Start::Directly { environment } => {
            lines.push(exec_start(&program.path, program.argv[1..].iter().map(String::as_str))?);
            lines.push(format!("EnvironmentFile={}", bare_path(environment)?));
            lines.push(format!("WorkingDirectory={}", bare_path(&program.cwd)?));
            // systemd looks up the user's other groups itself.
            lines.extend(program.user.iter().map(|user| format!("User={}\nGroup={}", user.uid, user.gid)));
        }
    }
    lines.extend(service.open_files.map(|limit| format!("LimitNOFILE={limit}")));
    if let Some(log) = &service.log {
        lines.extend([format!("StandardOutput=append:{}", bare_path(log)?), "StandardError=inherit".into()]);
    }
    lines.extend(["Restart=always", "RestartSec=2", "", "[Install]", "WantedBy=multi-user.target", ""].map(Into::into));
    Ok(lines.join("\n"))
}

fn exec_start<'a>(program: &str, arguments: impl IntoIterator<Item = &'a str>) -> Result<String> {
    if program.contains(|c: char| c.is_control() || "\"'\\".contains(c)) {
        return Err(Error::invalid(format!(
            "systemd runs no program whose path holds a quote or a backslash: {program:?}"
        )));
    }
    // The colon turns off the expansion of variables.
    let first = format!("ExecStart={}", quoted(&format!(":{program}")));
    Ok(arguments.into_iter().fold(first, |line, argument| format!("{line} {}", quoted(argument))))
}

fn quoted(word: &str) -> String {
    let mut text = String::from('"');
    for c in word.chars() {
        match c {
            '"' | '\\' => text.extend(['\\', c]),
            '%' => text.push_str("%%"),
            c if c.is_ascii_control() => drop(write!(text, "\\x{:02x}", c as u8)),
            c => text.push(c),
        }
    }
    text + "\""
}

/// For a setting that knows no quoting.
fn bare_path(path: &str) -> Result<String> {
    if path.contains(|c: char| c.is_control() || c == '\\') || path.ends_with(' ') {
        return Err(Error::invalid(format!(
            "a unit cannot hold the path {path:?}: choose one with no control character, backslash or last space"
        )));
    }
    Ok(path.replace('%', "%%"))
}

pub fn environment_file(variables: &[(String, String)]) -> String {
    let escaped =
        |value: &str| ['\\', '"', '$', '`'].iter().fold(value.to_owned(), |v, c| v.replace(*c, &format!("\\{c}")));
    variables.iter().map(|(name, value)| format!("{name}=\"{}\"\n", escaped(value))).collect()
}
