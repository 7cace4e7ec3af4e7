//! What is worth trying before the download, and no reason to stop the boot.

use bootwright_sdk::prelude::*;
use indexmap::IndexMap;

const MACHINE_ID: &str = "/etc/machine-id";
const MACHINE_ID_SETUP: &str = "systemd-machine-id-setup";

pub fn grant_machine_id(grants: Grants) -> Grants {
    grants.read(MACHINE_ID).run([MACHINE_ID_SETUP])
}

pub fn machine_id() {
    let has_one = || {
        fs::read_text(MACHINE_ID)
            .is_ok_and(|id| id.trim().len() == 32 && u128::from_str_radix(id.trim(), 16).is_ok_and(|id| id != 0))
    };
    if !has_one() {
        match Command::new([MACHINE_ID_SETUP]).run() {
            Ok(_) if has_one() => step::changed("gave the machine an id"),
            Ok(_) => step::warn(format!("the machine still has no id after {MACHINE_ID_SETUP}")),
            Err(error) => step::warn(format!("the machine has no id: {}", error.message)),
        }
    }
}

/// Where its first separator is a dot, a key has dots and slashes the other way round.
fn sysctl_path(key: &str) -> Result<String> {
    let is_dotted = key.chars().find(|c| "./".contains(*c)) == Some('.');
    let names: Vec<String> = match is_dotted {
        true => key.split('.').map(|name| name.replace('/', ".")).collect(),
        false => key.split('/').map(Into::into).collect(),
    };
    match names.iter().any(|name| matches!(&**name, "" | "." | "..") || name.starts_with('-') || name.contains('=')) {
        true => Err(Error::invalid(format!("sysctl: {key:?} is no key. Write one like net.core.rmem_max"))),
        false => Ok(format!("/proc/sys/{}", names.join("/"))),
    }
}

fn sysctl_command(key: &str, value: &str) -> Command {
    Command::new(["sysctl", "-w", &format!("{key}={value}")])
}

pub fn grant_sysctls(grants: Grants, settings: &IndexMap<String, String>) -> Result<Grants> {
    settings.iter().try_fold(grants, |grants, (key, value)| {
        Ok(grants.read(sysctl_path(key)?).run(sysctl_command(key, value).argv))
    })
}

pub fn sysctls(settings: &IndexMap<String, String>) {
    for (key, value) in settings {
        if let Err(error) = sysctl(key, value) {
            step::warn(format!("cannot set {key}: {}", error.message));
        }
    }
}

fn sysctl(key: &str, value: &str) -> Result<()> {
    let path = sysctl_path(key)?;
    let tidy = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let current = || fs::read_text(&path).ok().map(|text| tidy(&text));
    let (before, wanted) = (current(), Some(tidy(value)));
    if before == wanted {
        return Ok(());
    }
    let output = sysctl_command(key, value).run()?;
    // sysctl exits 0 when /proc/sys is read-only, and only says so.
    if current() != before {
        step::changed(format!("set {key} to {value}"));
    } else if !output.stderr.is_empty() {
        return Err(Error::failed(String::from_utf8_lossy(&output.stderr).trim()));
    }
    Ok(())
}
