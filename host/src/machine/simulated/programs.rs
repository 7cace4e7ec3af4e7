//! Scripted programs and services.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tokio::time::Instant;

use super::script::{ProgramReply, Turn};
use super::{ROOT, World, accounts};
use crate::error::{ErrorKind, IoContext, Result};
use crate::grants::RunPattern;
use crate::machine::{Instance, Listener, Output, Program, Programs, Service, Services, Units};
use crate::paths;

/// Puts the programs that the case names in place. One with a path may be the plan's to install.
pub fn furnish(world: &World) -> Result<()> {
    let scripted =
        world.script.programs.iter().filter_map(|rule| rule.command.first()).filter(|name| !name.contains('/'));
    for name in scripted.chain(&world.script.installed).map(String::as_str).chain(accounts::TOOLS) {
        let path = paths::join("/usr/bin", name);
        world.tree.write(&path, &[], 0o755, ROOT).cannot(format_args!("install {path}"))?;
    }
    Ok(())
}

pub struct ScriptedPrograms {
    world: Arc<World>,
    turns: Mutex<Vec<Turn>>,
}

impl ScriptedPrograms {
    pub fn new(world: Arc<World>) -> Self {
        Self { turns: Mutex::new(vec![Turn::default(); world.script.programs.len()]), world }
    }
}

/// A program with a `/` is a path from the case's directory.
pub fn matches(pattern: &[String], directory: &str, argv: &[String]) -> bool {
    let mut pattern = pattern.to_vec();
    pattern
        .first_mut()
        .into_iter()
        .filter(|program| program.contains('/'))
        .for_each(|program| *program = paths::join(directory, program));
    RunPattern::new(pattern).is_ok_and(|pattern| pattern.matches(argv))
}

#[async_trait]
impl Programs for ScriptedPrograms {
    async fn run(&self, program: &Program, _: &[u8], _: Listener<'_>) -> Result<Output> {
        let (world, argv) = (&*self.world, &program.argv);
        world.journal.lock().unwrap().commands.push(argv.clone());
        let output = |status: u8, stdout: &str, stderr: &str| {
            Ok(Output { status: status.into(), stdout: stdout.into(), stderr: stderr.into(), truncated: false })
        };
        let mut rules = world.script.programs.iter().enumerate();
        let Some((index, rule)) = rules.find(|(_, rule)| matches(&rule.command, &world.script.directory, argv)) else {
            return match accounts::TOOLS.contains(&&*argv[0]).then(|| accounts::run(world, argv)) {
                None => world.unscripted(argv.join(" ")),
                Some(Ok(())) => output(0, "", ""),
                Some(Err(error)) if error.kind == ErrorKind::Denied => Err(error),
                Some(Err(error)) => output(1, "", &error.message),
            };
        };
        let reply = self.turns.lock().unwrap()[index].next(&rule.first, ProgramReply::span, world.start.elapsed());
        let reply = reply.unwrap_or(&rule.reply);
        tokio::time::sleep(reply.takes.0).await;
        world.leave(&reply.writes, program.user.as_ref())?;
        output(reply.status, &reply.stdout, &reply.stderr)
    }
}

/// A service starts and lives, unless the case gives it another fate.
pub struct ScriptedServices {
    world: Arc<World>,
    /// When each life ends, by its made-up process id.
    lives: Mutex<Vec<Option<Instant>>>,
    latest: Mutex<HashMap<String, Instance>>,
    enabled: Mutex<HashSet<String>>,
}

impl ScriptedServices {
    pub fn new(world: Arc<World>) -> Self {
        Self { world, lives: Mutex::default(), latest: Mutex::default(), enabled: Mutex::default() }
    }

    /// A packaged unit has no `program`.
    fn start(&self, name: &str, program: Option<&Program>) -> Result<Instance> {
        let (world, fate) = (&self.world, self.world.script.services.get(name));
        let argv = program.map(|program| program.argv.clone()).unwrap_or_default();
        world.journal.lock().unwrap().services.insert(name.into(), argv);
        fate.map_or(Ok(()), |fate| world.leave(&fate.writes, program.and_then(|program| program.user.as_ref())))?;
        let mut lives = self.lives.lock().unwrap();
        let instance = Instance { pid: lives.len() as u32, started: 0 };
        lives.push(fate.and_then(|fate| fate.exits_after).map(|lifetime| Instant::now() + lifetime.0));
        self.latest.lock().unwrap().insert(name.into(), instance);
        Ok(instance)
    }
}

#[async_trait]
impl Services for ScriptedServices {
    fn default_log(&self, _: &str) -> Option<String> {
        None
    }

    fn max_open_files(&self) -> u64 {
        524_288
    }

    async fn install(&self, _: &Service) -> Result<bool> {
        Ok(false)
    }

    async fn running(&self, name: &str) -> Result<Option<Instance>> {
        let latest = self.latest.lock().unwrap().get(name).copied();
        Ok(latest.filter(|instance| self.is_alive(*instance)))
    }

    async fn restart(&self, service: &Service) -> Result<Option<Instance>> {
        if let Some(path) = &service.log {
            let tree = &self.world.tree;
            let text = [tree.read(path).unwrap_or_default(), self.journal(&service.name).await.into()].concat();
            tree.write(path, &text, 0o640, ROOT).cannot(format_args!("write {path}"))?;
        }
        self.start(&service.name, Some(&service.program)).map(Some)
    }

    async fn remove(&self, name: &str) -> Result<()> {
        if let Some(instance) = self.latest.lock().unwrap().remove(name) {
            self.lives.lock().unwrap()[instance.pid as usize] = Some(Instant::now());
        }
        Ok(())
    }

    async fn wait_for_exit(&self, instance: Instance) {
        let end = self.lives.lock().unwrap()[instance.pid as usize];
        match end {
            Some(end) => tokio::time::sleep_until(end).await,
            None => std::future::pending().await,
        }
    }

    fn is_alive(&self, instance: Instance) -> bool {
        self.lives
            .lock()
            .unwrap()
            .get(instance.pid as usize)
            .is_some_and(|end| end.is_none_or(|end| Instant::now() < end))
    }

    fn units(&self) -> Option<&dyn Units> {
        Some(self)
    }

    async fn journal(&self, name: &str) -> String {
        self.world.script.services.get(name).map(|fate| fate.log.clone()).unwrap_or_default()
    }
}

#[async_trait]
impl Units for ScriptedServices {
    async fn load_unit(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn enable(&self, name: &str) -> Result<()> {
        self.enabled.lock().unwrap().insert(name.into());
        Ok(())
    }

    async fn disable(&self, name: &str, stop: bool) -> Result<()> {
        self.enabled.lock().unwrap().remove(name);
        if stop { self.remove(name).await } else { Ok(()) }
    }

    async fn is_enabled(&self, name: &str) -> Result<bool> {
        Ok(self.enabled.lock().unwrap().contains(name))
    }

    async fn is_active(&self, name: &str) -> Result<bool> {
        Ok(self.running(name).await?.is_some())
    }

    async fn restart_unit(&self, name: &str) -> Result<()> {
        self.start(name, None).map(drop)
    }
}
