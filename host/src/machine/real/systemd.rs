//! Services as systemd units.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use async_trait::async_trait;

use super::programs::{RealPrograms, complaint};
use super::unit::{self, MARK, Start};
use super::{processes, replace_file, sync_directory};
use crate::error::{Error, IoContext, Result, optional};
use crate::jail::{self, Launch};
use crate::machine::{Instance, Service, Services, Units};

const UNITS: &str = "/etc/systemd/system";
/// Holds each service's environment, or all of a confined one's definition.
pub const SERVICE_FILES: &str = "/etc/bootwright/services";

/// The states of a unit that can be enabled, and will not start on the next boot.
const NOT_ENABLED: [&str; 2] = ["disabled", "enabled-runtime"];

pub struct Systemd(pub RealPrograms);

fn unit_name(service: &str) -> String {
    format!("{service}.service")
}

impl Systemd {
    async fn show(&self, service: &str) -> Result<HashMap<String, String>> {
        let properties = "--property=LoadState,FragmentPath,NeedDaemonReload,MainPID,ActiveState,UnitFileState";
        let text = self.0.tool_checked(&["systemctl", "show", properties, &unit_name(service)]).await?;
        Ok(text
            .lines()
            .filter_map(|line| line.split_once('='))
            .map(|(key, value)| (key.into(), value.into()))
            .collect())
    }
}

fn property<'a>(properties: &'a HashMap<String, String>, name: &str) -> &'a str {
    properties.get(name).map_or("", String::as_str)
}

fn write(path: &str, text: &[u8], mode: u32) -> Result<bool> {
    replace_file(path.as_ref(), text, mode).cannot(format_args!("write {path}"))
}

fn remove_file(path: &str) -> Result<()> {
    let removed = fs::remove_file(path).and_then(|()| sync_directory(crate::paths::split(path).0.as_ref()));
    optional(removed).map(drop).cannot(format_args!("remove {path}"))
}

#[async_trait]
impl Services for Systemd {
    fn default_log(&self, _: &str) -> Option<String> {
        None
    }

    /// The limit of systemd, which starts the service, and not our own.
    fn max_open_files(&self) -> u64 {
        let limits = fs::read_to_string("/proc/1/limits").unwrap_or_default();
        let hard = limits
            .lines()
            .find_map(|line| line.strip_prefix("Max open files")?.split_whitespace().nth(1)?.parse().ok());
        hard.unwrap_or_else(|| self.0.max_open_files())
    }

    async fn find_foreign_definition(&self, service: &str) -> Result<Option<String>> {
        let path = format!("{UNITS}/{}", unit_name(service));
        if let Some(text) = optional(fs::read(&path)).cannot(format_args!("read {path}"))? {
            return Ok((!text.starts_with(MARK.as_bytes())).then_some(path));
        }
        Ok(self.show(service).await?.remove("FragmentPath").filter(|other| !other.is_empty() && *other != path))
    }

    async fn install(&self, service: &Service) -> Result<bool> {
        let name = unit_name(&service.name);
        let path = format!("{UNITS}/{name}");
        let known = self.show(&service.name).await?;
        let details = format!("{SERVICE_FILES}/{}", service.name);
        let (text, details_text) = if service.program.confinement.is_some() {
            let launcher = std::env::current_exe().cannot("find bootwright's own binary")?;
            // The kernel marks the path of a binary that an upgrade has replaced since it started.
            let launcher = launcher.to_string_lossy();
            let launcher = launcher.trim_end_matches(" (deleted)");
            let launch = Launch { program: service.program.clone(), open_files: None };
            (unit::unit(service, Start::Through([launcher, jail::LAUNCH, &details]))?, launch.preamble())
        } else {
            let environment = unit::environment_file(&service.program.env).into_bytes();
            (unit::unit(service, Start::Directly { environment: &details })?, environment)
        };
        let new_details = write(&details, &details_text, 0o600)?;
        let new_unit = write(&path, text.as_bytes(), if service.private { 0o600 } else { 0o644 })?;
        // The link that `systemctl enable` would make, without its second reload.
        let wants = format!("{UNITS}/multi-user.target.wants");
        if !Path::new(&wants).join(&name).is_symlink() {
            let enable = super::make_directories(wants.as_ref()).and_then(|wants| wants.symlink(&name, &path));
            enable.and_then(|()| sync_directory(wants.as_ref())).cannot(format_args!("enable {name}"))?;
        }
        if new_unit || property(&known, "NeedDaemonReload") == "yes" || property(&known, "LoadState") != "loaded" {
            self.0.tool_checked(&["systemctl", "daemon-reload"]).await?;
        }
        Ok(new_details || new_unit)
    }

    async fn running(&self, name: &str) -> Result<Option<Instance>> {
        Ok(property(&self.show(name).await?, "MainPID").parse().ok().and_then(processes::instance))
    }

    async fn restart(&self, service: &Service) -> Result<Option<Instance>> {
        self.restart_unit(&service.name).await?;
        self.running(&service.name).await
    }

    /// The unit file is deleted last, since it shows a later run that the rest is bootwright's.
    async fn remove(&self, service: &str) -> Result<()> {
        let name = unit_name(service);
        remove_file(&format!("{UNITS}/multi-user.target.wants/{name}"))?;
        if property(&self.show(service).await?, "ActiveState") != "inactive" {
            self.0.tool_checked(&["systemctl", "stop", &name]).await?;
            self.0.tool(&["systemctl", "reset-failed", &name]).await?;
        }
        remove_file(&format!("{SERVICE_FILES}/{service}"))?;
        remove_file(&format!("{UNITS}/{name}"))?;
        self.0.tool_checked(&["systemctl", "daemon-reload"]).await.map(drop)
    }

    fn is_alive(&self, instance: Instance) -> bool {
        processes::is_alive(instance)
    }

    async fn wait_for_exit(&self, instance: Instance) {
        processes::wait_for_exit(instance).await;
    }

    fn read_variable(&self, instance: Instance, name: &str) -> Option<String> {
        processes::read_variable(instance, name)
    }

    async fn journal(&self, name: &str) -> String {
        // Its last lines may still be on their way. Without the sync there is only less to quote.
        let _ = self.0.tool(&["journalctl", "--sync"]).await;
        let unit = unit_name(name);
        let argv = ["journalctl", "--no-pager", "--output=cat", "--lines=15", "--unit", &unit];
        self.0.tool_checked(&argv).await.unwrap_or_else(|error| error.message)
    }

    fn units(&self) -> Option<&dyn Units> {
        Some(self)
    }
}

#[async_trait]
impl Units for Systemd {
    async fn load_unit(&self, name: &str) -> Result<()> {
        let unit = unit_name(name);
        let mut known = self.show(name).await?;
        if property(&known, "NeedDaemonReload") == "yes" || property(&known, "LoadState") != "loaded" {
            self.0.tool_checked(&["systemctl", "daemon-reload"]).await?;
            known = self.show(name).await?;
        }
        match property(&known, "LoadState") {
            "not-found" => Err(Error::not_found(format!(
                "there is no unit {unit}: install its package in a step that this one needs"
            ))),
            "masked" => Err(Error::failed(format!("{unit} is masked, and is left alone. See `systemctl unmask`"))),
            _ => Ok(()),
        }
    }

    async fn enable(&self, name: &str) -> Result<()> {
        self.0.tool_checked(&["systemctl", "enable", &unit_name(name)]).await.map(drop)
    }

    async fn disable(&self, name: &str, stop: bool) -> Result<()> {
        if property(&self.show(name).await?, "LoadState") == "loaded" {
            let unit = unit_name(name);
            self.0.tool_checked(&["systemctl", "disable", &unit]).await?;
            if stop {
                self.0.tool_checked(&["systemctl", "stop", &unit]).await?;
            }
        }
        Ok(())
    }

    async fn is_enabled(&self, name: &str) -> Result<bool> {
        Ok(!NOT_ENABLED.contains(&property(&self.show(name).await?, "UnitFileState")))
    }

    async fn is_active(&self, name: &str) -> Result<bool> {
        Ok(matches!(property(&self.show(name).await?, "ActiveState"), "active" | "reloading"))
    }

    async fn restart_unit(&self, name: &str) -> Result<()> {
        // A unit that has failed too often is refused another start. One that is not loaded has no count to reset.
        self.0.tool(&["systemctl", "reset-failed", &unit_name(name)]).await?;
        let output = self.0.tool(&["systemctl", "restart", &unit_name(name)]).await?;
        if output.status != 0 {
            let error = complaint("systemctl restart", &output).message;
            return Err(Error::failed(format!("{error}\n{}", self.journal(name).await.trim_end())));
        }
        Ok(())
    }
}
