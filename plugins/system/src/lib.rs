//! The `system` step.

mod hosts;
mod names;
mod overrides;
mod sysctl;

use std::collections::BTreeMap;

use bootwright_sdk::kernel;
use bootwright_sdk::prelude::*;
use names::{Hostname, Sysctl};

const HOSTNAME: &str = "/etc/hostname";
const KERNEL_HOSTNAME: &str = "/proc/sys/kernel/hostname";
const MACHINE_ID: &str = "/etc/machine-id";
const DBUS_MACHINE_ID: &str = "/var/lib/dbus/machine-id";
const SWAP_TARGET: &str = "/etc/systemd/system/swap.target";

/// Sets kernel and host settings, now and for later boots. What is not given is left alone.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Config {
    /// A name past the kernel's limit of 64 characters loses its domain. It is added to /etc/hosts unless a line there has it.
    hostname: Option<Hostname>,
    /// Make /etc/machine-id if the image has none. One that exists is kept.
    #[serde(default)]
    machine_id: bool,
    /// Values by name, such as `net.ipv4.ip_forward: 1`. They are set in this order, after `modules` are loaded.
    #[serde(default)]
    #[schemars(with = "BTreeMap<Sysctl, String>")]
    sysctl: sysctl::Settings,
    /// Kernel modules to load.
    #[serde(default)]
    modules: Vec<String>,
    /// `off` or `false` stops all swap, comments it out in /etc/fstab and masks systemd's `swap.target`.
    #[serde(default)]
    swap: Swap,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Swap {
    #[default]
    Keep,
    Off,
    False,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// The machine's name after this step. `machine.hostname` is its name when the run began.
    hostname: String,
}

/// The step's own file in a directory that is read at boot. It sorts last, so its values win.
fn own_file(directory: &str) -> String {
    format!("/etc/{directory}/zz-bootwright-{}.conf", step::unique_name())
}

fn grants(config: &Config) -> Result<Grants> {
    if let Some((name, _)) = config.sysctl.iter().find(|(_, value)| value.trim().contains(['\n', '\r', '\0'])) {
        return Err(Error::invalid(format!("sysctl {name}: a value is one line")));
    }
    let mut paths = vec![own_file("sysctl.d"), own_file("modules-load.d")];
    paths.extend(config.sysctl.keys().map(Sysctl::path));
    paths.extend(config.modules.iter().map(|name| format!("/sys/module/{name}")));
    let mut grants = paths.iter().fold(Grants::default(), Grants::write);
    if config.sysctl.keys().any(Sysctl::is_resettable) {
        grants = grants.write_if_allowed(sysctl::format_late_file_path());
    }
    if !config.sysctl.is_empty() {
        grants = overrides::DIRECTORIES.iter().fold(grants, Grants::read_if_allowed);
        grants = grants.write_if_allowed(overrides::SHARED_FILE).write_if_allowed(overrides::SYSCTL_CONF);
    }
    if config.hostname.is_some() {
        grants = grants.write(HOSTNAME).write(KERNEL_HOSTNAME).write_if_allowed(hosts::HOSTS);
    }
    if config.machine_id {
        grants = grants.write(MACHINE_ID).read(DBUS_MACHINE_ID);
    }
    if config.swap != Swap::Keep {
        grants = grants.write("/proc/swaps").write("/etc/fstab").write(SWAP_TARGET);
    }
    Ok(grants)
}

/// Each setting is made before it is stored, so that one which the kernel refuses never reaches a boot.
fn run(config: Config) -> Result<Outcome<Outputs>> {
    if config.machine_id {
        ensure_machine_id()?;
    }
    if let Some(Hostname(name)) = &config.hostname {
        kernel::set(KERNEL_HOSTNAME, name)?;
        fs::write(HOSTNAME, format!("{name}\n"), Attributes::mode(0o644))?;
        hosts::ensure_resolvable(name)?;
    }
    for name in &config.modules {
        kernel::load_module(name)?;
    }
    store(&own_file("modules-load.d"), config.modules.iter().map(|name| format!("{name}\n")).collect())?;
    step::take_turn("sysctl");
    sysctl::apply_settings(&config.sysctl)?;
    if config.swap != Swap::Keep {
        kernel::disable_swap()?;
        mask_swap_target()?;
    }
    done(Outputs { hostname: config.hostname.map_or_else(|| step::current().hostname, |name| name.0) })
}

fn store(path: &str, lines: String) -> Result<bool> {
    match lines.is_empty() {
        true => fs::remove(path),
        false => fs::write(path, format!("# Written by bootwright.\n{lines}"), Attributes::default()),
    }
}

fn ensure_machine_id() -> Result<()> {
    let read = |path| -> Result<Option<String>> {
        let id = fs::optional(fs::read_text(path))?.unwrap_or_default().trim().to_owned();
        Ok((id.len() == 32 && u128::from_str_radix(&id, 16).is_ok_and(|number| number != 0)).then_some(id))
    };
    if read(MACHINE_ID)?.is_none() {
        let id = read(DBUS_MACHINE_ID)?.unwrap_or_else(|| {
            // A version 4 UUID, as systemd makes it.
            let mut bytes = step::random_bytes(16);
            (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
            bytes.iter().map(|byte| format!("{byte:02x}")).collect()
        });
        fs::write(MACHINE_ID, id + "\n", Attributes::mode(0o444))?;
    }
    Ok(())
}

/// systemd also finds swap that fstab does not list: by partition type, and zram. An empty unit is a masked one.
fn mask_swap_target() -> Result<()> {
    match fs::stat(SWAP_TARGET)? {
        None => fs::write(SWAP_TARGET, "", Attributes::default()).map(drop),
        Some(found) if found.size == 0 => Ok(()),
        Some(_) => Err(Error::failed(format!("{SWAP_TARGET} is someone's own unit, and is left alone. Remove it"))),
    }
}

plugin!("system", grants, run);
