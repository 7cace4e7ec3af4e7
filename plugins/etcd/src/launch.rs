//! Where etcd comes from: a binary, or an image under a container engine.

use bootwright_cluster::{Flags, Sandbox};
use bootwright_sdk::prelude::*;

use crate::Config;
use crate::member::Member;
use crate::version::Version;

/// The key under which the step remembers an image's id and the version in it.
const IMAGE: &str = "image";

pub enum Launcher {
    Binary(String),
    Image {
        /// The program and its global arguments.
        engine: Vec<String>,
        id: String,
    },
}

fn binary(config: &Config) -> String {
    process::locate(config.binary.as_deref().unwrap_or("etcd"))
}

fn engines(config: &Config) -> Vec<String> {
    config.engine.as_deref().map_or(vec!["podman".into(), "docker".into()], |engine| vec![process::locate(engine)])
}

pub fn grant(member: &Member, grants: Grants) -> Result<Grants> {
    let config = member.config;
    let has_engine_keys = config.engine.is_some() || !config.engine_args.is_empty() || !config.run_args.is_empty();
    match (&config.image, &config.binary) {
        (Some(_), Some(_)) => Err(Error::invalid("give `binary` or `image`, not both")),
        (None, _) if has_engine_keys => Err(Error::invalid("`engine`, `engine-args` and `run-args` need `image`")),
        (None, _) => {
            let grants = grants.run([&binary(config), "**"]).run_safe([&binary(config), "--version"]);
            config.sandbox.grant(grants, &member.flags)
        }
        (Some(_), _) if config.sandbox != Sandbox::default() => {
            Err(Error::invalid("`sandbox` is for a `binary`: give a container its volumes in `run-args`"))
        }
        (Some(image), _) if image.is_empty() || image.starts_with('-') => {
            Err(Error::invalid(format!("image: `{image}` is not the name of an image")))
        }
        (Some(_), _) => {
            let grants = grants.unconfined().run(["sh", "-c", "*"]);
            Ok(engines(config).iter().fold(grants, |grants, engine| {
                let inspect = [engine].into_iter().chain(&config.engine_args).map(String::as_str);
                grants.run([engine, "**"]).run_safe(inspect.chain(["image", "inspect", "**"]))
            }))
        }
    }
}

impl Launcher {
    /// Pulls a missing image.
    pub fn find(config: &Config) -> Result<Self> {
        let Some(image) = &config.image else { return Ok(Self::Binary(binary(config))) };
        for program in engines(config) {
            let engine = [&[program][..], &config.engine_args].concat();
            let call =
                |arguments: &[&str]| Command::new(engine.iter().map(String::as_str).chain(arguments.iter().copied()));
            let inspect = call(&["image", "inspect", "--format={{.Id}}", image]);
            let Some(mut found) = fs::optional(inspect.output(&[], None))? else { continue };
            if found.status != 0 {
                step::progress(format!("pulling {image}"));
                // An engine's exit status does not tell a missing image from a network fault.
                let pull = || call(&["pull", image]).run().map_err(|error| Error::transient(error.message));
                wait::retry_within(Duration::seconds(15), image, pull)?;
                step::changed(format!("pulled {image}"));
                found = inspect.run()?;
            }
            return Ok(Self::Image { engine, id: found.text().trim().into() });
        }
        Err(Error::failed(format!("`image` needs {}: install it, or use `binary`", engines(config).join(" or "))))
    }

    pub fn version(&self, config: &Config) -> Result<Version> {
        let ask = |argv: Vec<String>| {
            let said = Command::new(&argv).run()?.text();
            Version::reported(&said).ok_or_else(|| Error::failed(format!("`{}` gives no etcd version", argv.join(" "))))
        };
        match self {
            Self::Binary(program) => ask(vec![program.clone(), "--version".into()]),
            // Starting a container takes far longer than the rest of an unchanged run.
            Self::Image { engine, id } => {
                let known = crate::history::load_text(IMAGE)?.unwrap_or_default();
                if let Some(version) = known.strip_prefix(id).and_then(Version::parse) {
                    return Ok(version);
                }
                let version =
                    ask([container(engine), config.run_args.clone(), vec![id.clone(), "--version".into()]].concat())?;
                step::remember(IMAGE, Some(format!("{id} {version}").as_bytes()))?;
                Ok(version)
            }
        }
    }

    /// `files` are those that etcd reads.
    pub fn command(&self, member: &Member, flags: &Flags, files: &[String]) -> Result<Command> {
        match self {
            Self::Binary(program) => {
                let argv = [program.clone()].into_iter().chain(flags.arguments());
                Ok(Command { user: member.config.user.clone(), ..Command::new(argv) })
            }
            Self::Image { engine, id } => Ok(Command::new(["sh", "-c", &script(engine, id, member, flags, files)?])),
        }
    }
}

fn container(engine: &[String]) -> Vec<String> {
    let run =
        ["run", "--rm", "--network=host", "--log-driver=none", "--security-opt=label=disable", "--entrypoint=etcd"];
    engine.iter().cloned().chain(run.map(Into::into)).collect()
}

/// A container outlives an engine's client that is killed, so every start first removes the last one.
fn script(engine: &[String], id: &str, member: &Member, flags: &Flags, files: &[String]) -> Result<String> {
    let quote = |words: &[String]| shlex::try_join(words.iter().map(String::as_str)).context("the container's command");
    let name = format!("bootwright-{}", member.service());
    let data = member.data_dir.to_string();
    if let Some(path) = files.iter().chain([&data]).find(|path| path.contains(':')) {
        return Err(Error::invalid(format!("{path} cannot be a container's volume: it has a colon")));
    }
    let mut options = vec![format!("--name={name}"), format!("--volume={data}:{data}")];
    options.extend(files.iter().map(|file| format!("--volume={file}:{file}:ro")));
    let mut script = format!("{} rm --force {name} >/dev/null 2>&1; ", quote(engine)?);
    let data = quote(&[data])?;
    if let Some(user) = &member.config.user {
        // The engine runs as root, so the host made the directory root's. `USER:` means the user's own group.
        let is_name = !user.contains(':') && user.parse::<u32>().is_err();
        script += &format!("chown -- {} {data} && ", quote(&[format!("{user}{}", if is_name { ":" } else { "" })])?);
    }
    let user = if member.config.user.is_some() { format!("\"$(stat -Lc %u:%g {data})\"") } else { "0:0".into() };
    let rest = [options, member.config.run_args.clone(), vec![id.into()], flags.arguments().collect()].concat();
    Ok(format!("{script}exec {} --user={user} {}", quote(&container(engine))?, quote(&rest)?))
}
