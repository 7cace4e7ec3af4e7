//! What a vendor would ship in place of `curl | sudo bash`.

use bootwright_sdk::http::{Algorithm, Checksum, Mirror, Request, Transfer, Transport};
use bootwright_sdk::prelude::*;
use bootwright_sdk::process::Service;

const RELEASES: &str = "https://dl.acme.example/agent/";
const HOME: &str = "/opt/acme";
const PROGRAM: &str = "/opt/acme/bin/agent";
const SETTINGS: &str = "/opt/acme/agent.json";
const SERVICE: &str = "acme-agent";
const COMMAND: [&str; 3] = [PROGRAM, "--config", SETTINGS];
const STATUS: &str = "http://127.0.0.1:9109/status";

/// Installs Acme's monitoring agent, and waits until it has enrolled.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Config {
    /// The release of the agent.
    version: String,
    /// The SHA-256 of that release for this machine's architecture, in hex.
    sha256: String,
    /// The account's enrolment token.
    token: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Outputs {
    /// What Acme calls this machine.
    agent_id: String,
}

fn grants(_: &Config) -> Result<Grants> {
    let installing = Grants::default().http("GET", RELEASES).write(HOME);
    Ok(installing.service(SERVICE).run(COMMAND).network().http("GET", STATUS))
}

fn run(config: Config) -> Result<Outcome<Outputs>> {
    step::mark_secret(&config.token);
    let machine = step::current();
    let url = format!("{RELEASES}{}/agent-linux-{}", config.version, machine.arch);
    let release = Transfer {
        mirrors: vec![Mirror { url, headers: Vec::new() }],
        checksum: Some(Checksum { algorithm: Algorithm::Sha256, hex: config.sha256 }),
        attributes: Attributes::mode(0o755),
        ..Transfer::to(PROGRAM)
    };
    http::download(&Transport::default(), &release)?;
    let settings = serde_json::json!({"host": machine.hostname, "token": config.token});
    fs::write(SETTINGS, settings.to_string(), Attributes::mode(0o600))?;
    let service = Service { restart_on: vec![SETTINGS.into()], ..Service::new(SERVICE, Command::new(COMMAND)) };
    process::ensure_service(&service)?;
    // The agent answers 503 until it has enrolled, and that is a transient error.
    let status = process::await_ready(SERVICE, || Transport::direct().fetch(&Request::get(STATUS)))?;
    done(status.json()?)
}

plugin!("acme-agent", grants, run);
