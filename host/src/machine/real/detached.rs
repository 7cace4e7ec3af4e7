//! Services as detached processes, where systemd does not run. Only a run restarts one.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::processes;
use super::programs::RealPrograms;
use crate::error::{Error, IoContext, Result};
use crate::jail::{self, Launch};
use crate::machine::{Instance, Service, Services};
use crate::state::State;

/// How long a service has to end after each signal.
const STOP_PATIENCE: Duration = Duration::from_secs(90);

pub struct Detached {
    pub records: State,
    pub logs: PathBuf,
    pub programs: RealPrograms,
}

#[derive(Serialize, Deserialize)]
struct Record {
    epoch: String,
    instance: Instance,
    /// The device and inode of its log file.
    log: Option<(u64, u64)>,
}

fn key(name: &str) -> String {
    format!("{name}.pid")
}

async fn stop(name: &str, instance: Instance) -> Result<()> {
    for signal in [Signal::TERM, Signal::KILL] {
        // It may have ended just now.
        Pid::from_raw(instance.pid as i32).map(|leader| kill_process_group(leader, signal));
        let ended = async {
            while processes::is_alive(instance) || processes::group_lives(instance.pid) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        if tokio::time::timeout(STOP_PATIENCE, ended).await.is_ok() {
            return Ok(());
        }
    }
    Err(Error::failed(format!("the service {name} (process {}) does not end, even when killed", instance.pid)))
}

impl Detached {
    /// The process that was last started for the service on this boot. It may have exited.
    fn load_record(&self, name: &str) -> Result<Option<Record>> {
        let doubled = |error: Error| Error::failed(format!("{}, and first stop {name} if it runs", error.message));
        let record = self.records.load::<Record>(&key(name)).map_err(doubled)?;
        Ok(record.filter(|record| record.epoch == processes::epoch()))
    }

    /// Also stops the children of a main process that has exited, which may hold its port.
    async fn stop_service(&self, name: &str) -> Result<()> {
        let Some(Record { instance, log, .. }) = self.load_record(name)? else { return Ok(()) };
        if processes::is_alive(instance) || log.is_some_and(|log| processes::has_remaining_children(instance, log)) {
            stop(name, instance).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Services for Detached {
    fn default_log(&self, name: &str) -> Option<String> {
        Some(self.logs.join(format!("{name}.log")).to_string_lossy().into())
    }

    fn max_open_files(&self) -> u64 {
        self.programs.max_open_files()
    }

    async fn install(&self, _: &Service) -> Result<bool> {
        Ok(false)
    }

    async fn running(&self, name: &str) -> Result<Option<Instance>> {
        Ok(self.load_record(name)?.map(|record| record.instance).filter(|instance| processes::is_alive(*instance)))
    }

    async fn restart(&self, service: &Service) -> Result<Option<Instance>> {
        let name = &service.name;
        let mut command = Command::from(jail::launcher()?);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let mut log_identity = None;
        if let Some(path) = &service.log {
            let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
            let action = format!("write {path}");
            let log = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).cannot(&action)?;
            log_identity = rustix::fs::fstat(&log).ok().map(|stat| (stat.st_dev, stat.st_ino));
            command.stdout(log.try_clone().cannot(&action)?).stderr(log);
        }
        self.stop_service(name).await?;
        let action = format!("start the service {name}");
        let mut child = self.programs.spawn(command).cannot(&action)?;
        let Some((instance, mut input)) = child.id().and_then(processes::instance).zip(child.stdin.take()) else {
            return Ok(None);
        };
        // The launcher learns what to run only once it is on record, so a killed run leaves no service
        // that the next would not know of.
        self.records.save(&key(name), &Record { epoch: processes::epoch(), instance, log: log_identity })?;
        let launch = Launch { program: service.program.clone(), open_files: service.open_files };
        input.write_all(&launch.preamble()).await.cannot(&action)?;
        Ok(Some(instance))
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.stop_service(name).await?;
        self.records.remove(&key(name))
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

    async fn journal(&self, _: &str) -> String {
        String::new()
    }
}
