//! The line of /etc/hosts that resolves the host name.

use bootwright_sdk::prelude::*;

pub const HOSTS: &str = "/etc/hosts";
/// Debian's address for a host name. Unlike 127.0.0.1, its reverse lookup is not `localhost`.
const ADDRESS: &str = "127.0.1.1";
const MARKER: &str = "# bootwright";

/// Adds `hostname` and its first label, unless another line already has them.
pub fn ensure_resolvable(hostname: &str) -> Result<()> {
    let content = match fs::optional(fs::read(HOSTS)) {
        Err(error) if error.kind == ErrorKind::Denied => {
            warn_unresolvable(hostname);
            return Ok(());
        }
        result => String::from_utf8_lossy_owned(result?.unwrap_or_default()),
    };
    let (own_lines, other_lines): (Vec<&str>, Vec<&str>) =
        content.lines().map(str::trim).partition(|line| line.starts_with(ADDRESS) && line.ends_with(MARKER));
    let mut names = vec![hostname];
    names.extend(hostname.split_once('.').map(|(first_label, _)| first_label));
    names.retain(|name| !other_lines.iter().any(|line| has_name(line, name)));
    let lines = Vec::from_iter((!names.is_empty()).then(|| format!("{ADDRESS} {} {MARKER}", names.join(" "))));
    let outdated_lines = own_lines.into_iter().filter(|own_line| !lines.iter().any(|line| line == own_line));
    let outdated_lines: Vec<Vec<u8>> = outdated_lines.map(Into::into).collect();
    match fs::ensure_lines(HOSTS, &lines, &outdated_lines, Attributes::default()) {
        Err(error) if error.kind == ErrorKind::Denied => {
            warn_unresolvable(hostname);
            Ok(())
        }
        result => result.map(drop),
    }
}

fn has_name(line: &str, name: &str) -> bool {
    let entry = line.split('#').next().unwrap_or_default();
    entry.split_whitespace().skip(1).any(|listed| listed.eq_ignore_ascii_case(name))
}

fn warn_unresolvable(hostname: &str) {
    step::warn(format!("{hostname} may not resolve: add `write: [{HOSTS}]` to the step's `allow` block"));
}
