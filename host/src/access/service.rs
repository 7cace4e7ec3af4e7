//! Services: when one may start, and when it must restart.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::liveness::{Inputs, digest_input};
use super::process::MissingPaths;
use super::resolve::{Follow, Place, locate};
use super::rollback::{self, Definition};
use super::write::Wanted;
use super::{Access, Ensured, Shared, fstab};
use crate::error::{Error, IoContext, Result, optional};
use crate::grants::{Grants, Use, service_name};
use crate::machine::{FileKind, Instance, Owner, Service, Staged};
use crate::paths;
use crate::state::State;
use crate::wit::process;

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Record {
    /// Of all that it was last started with.
    fingerprint: String,
    /// The mount points that its data lay under.
    mounts: BTreeSet<String>,
}

impl Shared {
    pub(super) fn get_service_records(&self) -> State {
        self.state.part("services")
    }

    /// Starts or restarts an installed service, and records what it runs with. The caller holds the service's lock.
    pub(super) async fn start_service(&self, service: &Service, fingerprint: String) -> Result<Option<Instance>> {
        let (records, key) = (self.get_service_records(), format!("{}.json", service.name));
        let mut record = Record { fingerprint: String::new(), mounts: service.mounts.iter().cloned().collect() };
        // No data is written under a mount that is not on record, and a kill leaves no old fingerprint for a new life.
        if record != records.load(&key)?.unwrap_or_default() {
            records.save(&key, &record)?;
        }
        let instance = self.machine.services.restart(service).await?;
        record.fingerprint = fingerprint;
        records.save(&key, &record)?;
        Ok(instance)
    }
}

impl Access {
    fn service_records(&self) -> State {
        self.shared().get_service_records()
    }

    /// Deletes the records of a service that has been removed.
    pub(super) fn forget_service(&self, name: &str) -> Result<()> {
        self.service_records().remove(&rollback::get_key(name))?;
        self.service_records().remove(&format!("{name}.json"))
    }

    /// Whether a running service has a data directory under `mount_point`. It need not have a file open there.
    pub(super) async fn holds_service_data(&self, mount_point: &str) -> Result<bool> {
        for (key, _) in self.service_records().sizes() {
            let Some(name) = key.strip_suffix(".json") else { continue };
            let record: Record = self.service_records().load(&key)?.unwrap_or_default();
            if record.mounts.contains(mount_point) && self.machine().services.running(name).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn judge_service(&self, name: String) -> Result<String> {
        let name = service_name(name)?;
        if !self.grants.service.contains(&name) {
            return Err(
                Grants { service: [name.clone()].into(), ..Grants::default() }.denial(format_args!("service {name}"))
            );
        }
        Ok(name)
    }

    fn withholds_start(&self, name: &str, running: bool, argv: &[String]) -> bool {
        let command = if argv.is_empty() { String::new() } else { format!(": {}", argv.join(" ")) };
        let withheld =
            self.withholds(format_args!("{} the service {name}{command}", if running { "restart" } else { "start" }));
        if withheld {
            self.round.doubt(format!("only starting {name} would show whether it works"));
        }
        withheld
    }

    fn report_start(&self, name: &str, was_running: bool) {
        self.log().changed(&format!("{} the service {name}", if was_running { "restarted" } else { "started" }));
    }

    pub async fn ensure_service(self: &Arc<Self>, asked: process::Service) -> Result<bool> {
        let name = self.judge_service(asked.name.clone())?;
        self.judge_command(&asked.command.argv)?;
        let argv = &asked.command.argv;
        // An earlier step may be the one to install it.
        if self.is_dry_run() && super::find_program(self.machine(), &argv[0]).is_err() {
            self.claim_service(&name, false)?;
            return Ok(self.withholds_start(&name, false, argv));
        }
        let _held = self.shared().lock(format!("service {name}")).await;
        let key = format!("{name}.json");
        let old: Record = self.service_records().load(&key)?.unwrap_or_default();
        let known_mounts = old.mounts.clone();
        let (service, fingerprint, inputs) = self.blocking(move |access| access.define(asked, &known_mounts)).await?;
        let services = &self.machine().services;
        let running = services.running(&name).await?;
        if let Some(path) = services.find_foreign_definition(&name).await? {
            return Err(Error::failed(format!(
                "{path} is a unit that bootwright did not write, and is left alone. Give the service another name"
            )));
        }
        self.claim_service(&name, old.fingerprint != fingerprint)?;
        if !self.is_dry_run() {
            self.begin_deployment(Definition::new(service.clone(), fingerprint.clone()), running);
        }
        let redefined = !self.is_dry_run() && services.install(&service).await?;
        let log = service.log.clone().map(|path| {
            let length = locate(self.machine(), &path, Follow::All).and_then(|place| place.stat());
            (path, length.ok().flatten().map_or(0, |stat| stat.size))
        });
        let restart = redefined || running.is_none() || old.fingerprint != fingerprint;
        if restart && self.withholds_start(&name, running.is_some(), &service.program.argv) {
            return Ok(true);
        }
        let mut instance = running;
        if restart {
            instance = self.shared().start_service(&service, fingerprint).await?;
            self.report_start(&name, running.is_some());
        }
        let ensured = Ensured { name: name.clone(), instance, finished: false, log, inputs };
        self.round.services.lock().unwrap().insert(name, ensured);
        Ok(restart)
    }

    pub async fn ensure_unit(self: &Arc<Self>, name: String, restart_on: Vec<String>) -> Result<bool> {
        let name = self.judge_service(name)?;
        let services = &self.machine().services;
        let units = services.units().ok_or_else(|| {
            Error::failed(format!("the unit {name} needs root and a running systemd. Without them, give a `command`"))
        })?;
        let _held = self.shared().lock(format!("service {name}")).await;
        let has_inputs = !restart_on.is_empty();
        let (fingerprint, inputs) = self.blocking(move |access| access.read_inputs(Sha256::new(), restart_on)).await?;
        // By step, since two may watch different files for one unit.
        let key = format!("host-unit-{name}");
        // With no record, it may have started before its files were written, as a package's does.
        let outdated = has_inputs && self.records().load::<String>(&key)?.as_ref() != Some(&fingerprint);
        if !self.is_dry_run() {
            units.load_unit(&name).await?;
        }
        let (was_enabled, was_active) = (units.is_enabled(&name).await?, units.is_active(&name).await?);
        self.claim_unit(&name, was_enabled, was_active)?;
        if !was_enabled && !self.withholds(format_args!("enable the service {name}")) {
            units.enable(&name).await?;
            self.log().changed(&format!("enabled the service {name}"));
        }
        let restart = outdated || !was_active;
        if restart && self.withholds_start(&name, was_active, &[]) {
            return Ok(true);
        } else if restart {
            self.records().remove(&key)?;
            units.restart_unit(&name).await?;
            self.report_start(&name, was_active);
            self.records().save(&key, &fingerprint)?;
        }
        let instance = services.running(&name).await?;
        let finished = instance.is_none() && units.is_active(&name).await?;
        self.round
            .services
            .lock()
            .unwrap()
            .insert(name.clone(), Ensured { name, instance, finished, log: None, inputs });
        Ok(restart)
    }

    pub async fn check_service(&self, name: &str) -> Result<()> {
        let ensured = self.round.services.lock().unwrap().get(name).cloned();
        let ensured = ensured.ok_or_else(|| Error::invalid(format!("this step has ensured no service {name:?}")))?;
        let result = ensured.check(self.shared()).await;
        if let Some(deployment) = self.round.deployments.lock().unwrap().get_mut(name) {
            deployment.has_exited |= result.is_err();
        }
        result
    }

    /// Judges the service, makes its directories and its log, and sums up what it runs with.
    fn define(&self, asked: process::Service, known_mounts: &BTreeSet<String>) -> Result<(Service, String, Inputs)> {
        let name = asked.name;
        let reach_all = |paths: &[String], purpose| -> Result<Vec<Place>> {
            paths.iter().map(|path| self.reach(path, purpose, Follow::All)).collect()
        };
        let inputs = reach_all(&asked.restart_on, Use::Read)?;
        let data = reach_all(&asked.data, Use::Write)?;
        let log = match (&asked.log, self.machine().services.default_log(&name)) {
            (Some(path), _) => Some(self.reach(path, Use::Write, Follow::All)?),
            (None, Some(path)) => {
                Some(locate(self.machine(), &path, Follow::All).cannot(format_args!("write {path}"))?)
            }
            (None, None) => None,
        };
        // Before anything is made: what is made under an empty mount point blocks the mount.
        let mounts = self.mounts_under(&name, &data.iter().chain(&inputs).collect::<Vec<_>>(), known_mounts)?;
        let program = self.program(&asked.command)?;
        let owner = program.user.as_ref().map(|user| Owner { uid: user.uid, gid: user.gid });
        for mut place in data.into_iter().filter(|_| !self.is_dry_run()) {
            let action = format!("make {}", place.path);
            // An empty one may be what confinement, or a killed run, has just made.
            let unused = optional(place.enter().and_then(|directory| directory.list())).cannot(&action)?;
            let wanted = Wanted { mode: Some(0o700), owner };
            if unused.is_none_or(|entries| entries.is_empty()) {
                self.create_directory(&mut place, wanted).cannot(&action)?;
            }
        }
        let log = log.map(|mut place| match self.is_dry_run() {
            true => Ok(place.path),
            false => touch(&mut place, &name).cannot(format_args!("write {}", place.path)).map(|()| place.path),
        });
        // After the log, which would otherwise be made as a directory.
        let (log, program) = (log.transpose()?, self.confine(program, MissingPaths::Make)?);
        let limit = self.machine().services.max_open_files();
        if let Some(wanted) = asked.open_files.filter(|wanted| *wanted > limit) {
            self.log().warn(&format!("{name} gets {limit} open files, this machine's hard limit, not {wanted}"));
        }
        let service = Service {
            name,
            open_files: asked.open_files.map(|wanted| wanted.min(limit)),
            log,
            mounts,
            private: program.argv.iter().any(|word| self.log().secrets.appear_in(word.as_bytes())),
            program,
        };
        let (fingerprint, inputs) = self.read_inputs(self.digest_definition(&service)?, asked.restart_on)?;
        Ok((service, fingerprint, inputs))
    }

    /// The mounts that hold the data and the `restart-on` files. Fails if one that should, by fstab or by an earlier start, is absent.
    fn mounts_under(&self, name: &str, data: &[&Place], known: &BTreeSet<String>) -> Result<Vec<String>> {
        if data.is_empty() {
            return Ok(Vec::new());
        }
        let holds_data = |point: &&String| *point != "/" && data.iter().any(|place| paths::within(&place.path, point));
        let mounted: BTreeSet<String> = self.machine().disks.mounts()?.into_iter().map(|mount| mount.at).collect();
        let listed = fstab::expected_mounts(&self.machine().read_file(fstab::PATH)?.unwrap_or_default());
        if let Some(point) = listed.iter().chain(known).filter(holds_data).find(|point| !mounted.contains(*point)) {
            return Err(Error::failed(format!(
                "{name} is not started: its data lies under {point}, which is not mounted. Mount that disk. If it is \
                 gone for good, remove it from /etc/fstab and remove {}",
                self.service_records().path(&format!("{name}.json")).display()
            )));
        }
        Ok(mounted.iter().filter(holds_data).cloned().collect())
    }

    fn digest_definition(&self, service: &Service) -> Result<Sha256> {
        let mut digest = Sha256::new().chain_update(serde_json::to_vec(service).map_err(Error::failed)?);
        // By its stamp, since hashing a server binary would cost more than all the rest of a run.
        let path = &service.program.path;
        let binary = locate(self.machine(), path, Follow::All).and_then(|place| place.open()?.stat());
        let binary = binary.cannot(format_args!("read {path}"))?;
        [binary.size, binary.modified, binary.inode].iter().for_each(|number| digest.update(number.to_le_bytes()));
        Ok(digest)
    }

    /// Adds the `restart-on` files to `digest`, and returns the resulting fingerprint.
    fn read_inputs(&self, mut digest: Sha256, restart_on: Vec<String>) -> Result<(String, Inputs)> {
        let mut inputs = Inputs::new();
        for path in restart_on {
            let place = self.reach(&path, Use::Read, Follow::All)?;
            let content_digest = digest_input(&place).cannot(format_args!("read {}", place.path))?;
            digest.update(&place.path);
            digest.update(content_digest);
            inputs.push((path, content_digest));
        }
        Ok((hex::encode(digest.finalize()), inputs))
    }
}

fn touch(place: &mut Place, service: &str) -> io::Result<()> {
    match place.stat()? {
        Some(stat) if stat.kind == FileKind::Directory => Err(io::ErrorKind::IsADirectory.into()),
        Some(_) => Ok(()),
        None => {
            place.make_parents()?;
            let (staged, file) = Staged::file(place.directory.clone(), &place.name, service)?;
            file.set_mode(0o640).and_then(|()| staged.commit_durably(&*file))
        }
    }
}
