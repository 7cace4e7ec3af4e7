//! The member's service.

use bootwright_cluster::inputs;
use bootwright_sdk::prelude::*;
use bootwright_sdk::process::Service;

use crate::arguments::Start;
use crate::health::Health;
use crate::launch::Launcher;
use crate::member::Member;
use crate::tls::Tls;
use crate::version::Version;
use crate::wal::Identity;

pub struct Daemon<'a> {
    pub member: &'a Member<'a>,
    pub tls: Option<&'a Tls<'a>>,
    pub health: Health<'a>,
    pub launcher: Launcher,
    pub version: Version,
}

pub struct Started<'a> {
    daemon: &'a Daemon<'a>,
    /// The start time of a process whose answers do not count.
    predecessor: Option<String>,
}

impl Daemon<'_> {
    pub fn start(&self, start: &Start) -> Result<Started<'_>> {
        let Self { member, tls, .. } = *self;
        let flags = member.command_flags(self.version, start, tls);
        let mut files = tls.map(Tls::files).unwrap_or_default();
        let command = self.launcher.command(member, &flags, &files)?;
        let mut data = vec![member.data_dir.to_string()];
        // In an image, a flag's path is the container's.
        if member.config.image.is_none() {
            files.extend(inputs(&member.flags).iter().map(Path::to_string));
            data.extend(member.config.sandbox.directories(&member.flags)?);
        }
        // A container whose client was killed still answers, until the new service has removed it.
        let predecessor = member.config.image.as_ref().and_then(|_| self.health.start_time());
        let started = process::ensure_service(&Service {
            log: member.config.log.as_ref().map(Path::to_string),
            restart_on: files,
            data,
            ..Service::new(&member.service(), command)
        })?;
        Ok(Started { daemon: self, predecessor: predecessor.filter(|_| started) })
    }
}

impl Started<'_> {
    /// Until it serves clients, which it does once its cluster has committed its start.
    pub fn await_serving(&self) -> Result<Identity> {
        let Daemon { member, health, .. } = self.daemon;
        process::await_ready(&member.service(), || health.identify(self.predecessor.as_deref()))
    }

    pub fn await_health(&self) -> Result<()> {
        process::await_ready(&self.daemon.member.service(), || self.daemon.health.check())
    }
}
