//! A proxy for the whole machine, in the files where nodeup and the services that it starts expect it.

use bootwright_fetch::Settings;
use bootwright_sdk::http::Proxy;
use bootwright_sdk::prelude::*;

const ENVIRONMENT: &str = "/etc/environment";
const SYSTEMD: &str = "/etc/systemd/system.conf";
const APT: &str = "/etc/apt/apt.conf.d";
/// Where both exist, the second is a link to the first.
const YUM: [&str; 2] = ["/etc/dnf/dnf.conf", "/etc/yum.conf"];

pub struct MachineProxy {
    url: String,
    excludes: String,
}

impl MachineProxy {
    pub fn new(settings: &Settings) -> Result<Self> {
        let Proxy::Url(url) = settings.proxy() else {
            return Err(Error::invalid("machine-proxy needs a URL in `proxy`"));
        };
        let excludes = settings.no_proxy.as_deref().unwrap_or_default().trim().to_owned();
        // These files have no way in common to escape them.
        let is_special = |c: char| c.is_control() || "\"'\\`$#".contains(c);
        if url.contains(is_special) || url.contains(' ') || excludes.contains(is_special) {
            let cause = "proxy and no-proxy cannot hold a quote, a line break, `\\`, `$` or `#`";
            return Err(Error::invalid(format!("with machine-proxy, {cause}: percent-encode those in a password")));
        }
        Ok(Self { url, excludes })
    }

    pub fn grant(grants: Grants) -> Grants {
        [ENVIRONMENT, SYSTEMD, &apt_file()].into_iter().chain(YUM).fold(grants.read(APT), Grants::write)
    }

    pub fn variables(&self) -> [(String, String); 4] {
        let Self { url, excludes } = self;
        [("http_proxy", url), ("https_proxy", url), ("no_proxy", excludes), ("NO_PROXY", excludes)]
            .map(|(name, value)| (name.into(), value.clone()))
    }

    /// True if anything changed.
    pub fn apply(&self) -> Result<bool> {
        let Self { url, excludes } = self;
        let variables = self.variables().map(|(name, value)| (format!("{name}="), value));
        let mut changed = append_settings(ENVIRONMENT, "", &variables)?;
        let defaults = format!(r#"{url}" "https_proxy={url}" "NO_PROXY={excludes}" "no_proxy={excludes}""#);
        let defaults = (r#"DefaultEnvironment="http_proxy="#.into(), defaults.replace('%', "%%"));
        changed |= append_settings(SYSTEMD, "[Manager]\n", &[defaults])?;
        if fs::exists(APT)? {
            changed |= fs::write(&apt_file(), format!("Acquire::http::Proxy \"{url}\";\n"), Attributes::default())?;
        }
        for path in YUM {
            if fs::exists(path)? {
                return Ok(append_settings(path, "[main]\n", &[("proxy=".into(), url.clone())])? | changed);
            }
        }
        Ok(changed)
    }
}

fn apt_file() -> String {
    format!("{APT}/30proxy")
}

/// Each setting is how its line starts, and the rest. In these files the last such line wins, so ours is put last,
/// and nobody else's is touched. The host removes a line of ours once the plan no longer asks for it.
fn append_settings(path: &str, section: &str, settings: &[(String, String)]) -> Result<bool> {
    let old = fs::optional(fs::read(path))?.unwrap_or_default();
    let text = String::from_utf8_lossy(&old);
    let (mut lines, mut lines_to_move) = (Vec::<String>::new(), Vec::<Vec<u8>>::new());
    for (start, rest) in settings {
        let line = format!("{start}{rest}");
        if text.lines().rev().find_map(|line| line.strip_prefix(start)) != Some(rest) {
            lines_to_move.push(line.clone().into_bytes());
        }
        lines.push(line);
    }
    let last_section = text.lines().map(str::trim).rfind(|line| line.starts_with('['));
    if !lines_to_move.is_empty() && !section.is_empty() && last_section != Some(section.trim()) {
        let line_end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        fs::write(path, [&old, format!("{line_end}{section}").as_bytes()].concat(), Attributes::default())?;
    }
    let must_move = |line: &str| lines_to_move.iter().any(|moved| moved.as_slice() == line.as_bytes());
    // A declared line stays where it is, so one that a later line overrides is removed first.
    if text.lines().any(|line| must_move(line.trim())) {
        let lines_in_force: Vec<String> = lines.iter().filter(|line| !must_move(line)).cloned().collect();
        fs::ensure_lines(path, &lines_in_force, &lines_to_move, Attributes::default())?;
    }
    fs::ensure_lines(path, &lines, &[], Attributes::default())
}
