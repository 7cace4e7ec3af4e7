//! An outside plugin that tries whatever a test tells it to, and reports how each try went.

use std::hint::black_box;

use bootwright_sdk::http::{Request, Transport};
use bootwright_sdk::prelude::*;
use bootwright_sdk::process::Service;

/// Tries things.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Config {
    /// Each is a verb and its arguments.
    #[serde(default)]
    tries: Vec<Vec<String>>,
    /// Tried while asking for grants, where nothing may work.
    #[serde(default)]
    tries_early: Vec<Vec<String>>,
    /// Paths to ask to read, in place of the step's `allow` block.
    asks_to_read: Option<Vec<Path>>,
    /// A file that holds one more path to ask to read.
    asks_from: Option<Path>,
    skips: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// `ok`, `ok: RESULT` or `KIND: MESSAGE` for each try.
    results: Vec<String>,
}

fn grants(config: &Config) -> Result<Grants> {
    config.tries_early.iter().for_each(|words| step::info(report(words)));
    let mut grants = match &config.asks_to_read {
        Some(paths) => paths.iter().fold(Grants::default(), Grants::read),
        None => step::current().allow.unwrap_or_default(),
    };
    if let Some(list) = &config.asks_from {
        grants = fs::peek_text(list)?.iter().fold(grants.read(list), Grants::read);
    }
    Ok(grants)
}

fn run(config: Config) -> Result<Outcome<Outputs>> {
    match config.skips {
        Some(reason) => skip(reason),
        None => done(Outputs { results: config.tries.iter().map(|words| report(words)).collect() }),
    }
}

fn report(words: &[String]) -> String {
    match attempt(&words.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(result) if result.is_empty() => "ok".into(),
        Ok(result) => format!("ok: {result}"),
        Err(error) if error.kind == ErrorKind::Denied => error.message,
        Err(error) => format!("error: {}", error.message),
    }
}

fn attempt(words: &[&str]) -> Result<String> {
    let nothing = |_| String::new();
    let texts = |words: &[&str]| words.iter().map(|word| word.to_string()).collect::<Vec<_>>();
    let octal = |mode| u32::from_str_radix(mode, 8).context("the mode");
    match *words {
        ["read", path] => fs::read_text(path),
        ["read-size", path] => Ok(fs::read(path)?.len().to_string()),
        ["reply-size", url] => Ok(Transport::direct().fetch(&Request::new("GET", url))?.body.len().to_string()),
        ["give", size] => Ok("x".repeat(size.parse().context("the size")?)),
        ["list", path] => Ok(fs::list(path)?.into_iter().map(|entry| entry.name).collect::<Vec<_>>().join(" ")),
        ["exists", path] => Ok(fs::exists(path)?.to_string()),
        ["write", path, text] => fs::write(path, text, Attributes::default()).map(nothing),
        ["mkdir", path] => fs::make_directory(path, Attributes::default()).map(nothing),
        ["link", path, target] => fs::link(path, target).map(nothing),
        ["rename", from, to] => fs::rename(from, to).map(|()| String::new()),
        ["remove", path] => fs::remove(path).map(nothing),
        ["chmod", path, mode] => fs::set_attributes(path, Attributes::mode(octal(mode)?)).map(nothing),
        ["run", ref argv @ ..] => Ok(Command::new(argv).run()?.text().trim().into()),
        ["run-with", name, value, ref argv @ ..] => {
            Ok(Command { env: vec![(name.into(), value.into())], ..Command::new(argv) }.run()?.text().trim().into())
        }
        ["service", name, ref argv @ ..] => {
            process::ensure_service(&Service::new(name, Command::new(argv))).map(nothing)
        }
        ["http", method, url] => {
            Ok(Transport::default().fetch(&Request::new(method, url).header("authorization", "ours"))?.text())
        }
        ["connect", host, port] => http::connect(host, port.parse().context("the port")?).map(|()| String::new()),
        ["probe", device] => Ok(format!("{:?}", mount::probe(device)?)),
        ["format", device, ref options @ ..] => mount::format(device, "ext4", &texts(options)).map(|()| String::new()),
        ["mount", device, at, ref options @ ..] => mount::mount(device, at, &texts(options)).map(nothing),
        ["bind", source, at] => mount::bind(source, at).map(nothing),
        ["persist", device, at] => mount::persist(device, at, &[]).map(nothing),
        ["sysctl", path, value] => bootwright_sdk::kernel::set(path, value).map(nothing),
        ["stat", path] => Ok(fs::stat(path)?
            .map(|it| format!("{:?} {:o} {}:{}", it.kind, it.mode, it.uid, it.gid))
            .unwrap_or_default()),
        ["chown", path, owner] => fs::set_attributes(path, Attributes::default().owned_by(Some(owner))).map(nothing),
        [verb @ ("download" | "extract"), url, to] => {
            let mirrors = vec![http::Mirror { url: url.into(), headers: Vec::new() }];
            let unpack = if verb == "extract" { http::Unpack::Extract(0) } else { http::Unpack::None };
            let attributes = Attributes::default();
            let transfer = http::Transfer {
                mirrors,
                checksum: None,
                checksum_of_decompressed: false,
                to: to.into(),
                unpack,
                max_unpacked: None,
                attributes,
            };
            http::download(&Transport::direct(), &transfer).map(nothing)
        }
        ["mounts"] => Ok(mount::list()?.into_iter().map(|mounted| mounted.at).collect::<Vec<_>>().join(" ")),
        ["remember", key, value] => step::remember(key, Some(value.as_bytes())).map(|()| String::new()),
        ["recall", key] => Ok(String::from_utf8_lossy(&step::recall(key)?.unwrap_or_default()).into()),
        ["echo", text] => {
            step::info(text);
            Ok(text.into())
        }
        ["conceal", text] => {
            step::mark_secret(text);
            Ok(text.into())
        }
        [vice] => misbehave(vice),
        _ => panic!("no such try: {words:?}"),
    }
}

fn misbehave(vice: &str) -> Result<String> {
    match vice {
        "spin" => loop {
            black_box(());
        },
        "eat" => loop {
            black_box(vec![0u8; 16 << 20]).leak();
        },
        "recurse" => misbehave(black_box(vice)).map(black_box).map(|text| text + "."),
        "flood" => {
            (0..10_000).for_each(|_| step::info("x".repeat(1000)));
            Ok(String::new())
        }
        "bloat" => Ok("x".repeat(2 << 20)),
        _ => panic!("as asked: {vice}"),
    }
}

plugin!("probe", grants, run);
