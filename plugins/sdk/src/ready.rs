//! The readiness probe of `wait` and of a service's `ready`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::http::{self, Request, Transport};
use crate::process::{Argv, Command};
use crate::{Duration, Error, ErrorKind, Grants, Path, Result, fs};

const ATTEMPT_TIMEOUT: Duration = Duration::seconds(10);

/// Give exactly one of `http`, `tcp`, `file` and `command`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    /// A URL that must answer GET with 2xx. No proxy is used.
    http: Option<String>,
    /// A PEM file of the certificates to trust for `http`.
    ca: Option<Path>,
    /// A `HOST:PORT` that must accept a connection.
    tcp: Option<String>,
    /// A path that must exist.
    file: Option<Path>,
    /// A program that must exit 0 within 10 s.
    command: Option<Argv>,
}

enum Target<'a> {
    Http(&'a str),
    Tcp(&'a str, u16),
    File(&'a Path),
    Command(&'a Argv),
}

impl Probe {
    fn target(&self) -> Result<Target<'_>> {
        match (&self.http, &self.tcp, &self.file, &self.command) {
            (Some(url), None, None, None) => Ok(Target::Http(url)),
            (None, Some(address), None, None) => address
                .rsplit_once(':')
                .and_then(|(host, port)| Some(Target::Tcp(host, port.parse().ok()?)))
                .ok_or_else(|| Error::invalid(format!("tcp: {address} is not HOST:PORT"))),
            (None, None, Some(path), None) => Ok(Target::File(path)),
            (None, None, None, Some(argv)) => Ok(Target::Command(argv)),
            _ => Err(Error::invalid("a probe takes exactly one of http, tcp, file and command")),
        }
    }

    pub fn runs_a_program(&self) -> bool {
        self.command.is_some()
    }

    pub fn uses_network(&self) -> bool {
        self.http.is_some() || self.tcp.is_some()
    }

    /// Adds what the probe needs.
    pub fn grant(&self, grants: Grants) -> Result<Grants> {
        Ok(match self.target()? {
            Target::Http(url) => self.ca.iter().fold(grants.http("GET", url), Grants::read),
            Target::Tcp(host, port) => grants.tcp(&format!("{host}:{port}")),
            Target::File(path) => grants.read(path),
            Target::Command(argv) => grants.run(&argv.0),
        })
    }

    /// One attempt. "Not yet" is a transient error.
    pub fn check(&self) -> Result<()> {
        self.attempt().map_err(|error| match error.kind {
            ErrorKind::Denied | ErrorKind::Invalid => error,
            _ => Error::transient(error.message),
        })
    }

    fn attempt(&self) -> Result<()> {
        match self.target()? {
            Target::Http(url) => {
                let ca = self.ca.as_deref().map(fs::read_text).transpose()?;
                Transport { ca, ..Transport::direct() }.fetch(&Request::get(url).timeout(ATTEMPT_TIMEOUT)).map(drop)
            }
            Target::Tcp(host, port) => http::connect(host, port),
            Target::File(path) if fs::exists(path)? => Ok(()),
            Target::File(path) => Err(Error::transient(format!("{path} does not exist"))),
            Target::Command(argv) => {
                let command = Command::new(&argv.0);
                command.check(command.output(&[], Some(ATTEMPT_TIMEOUT))?).map(drop)
            }
        }
    }
}
