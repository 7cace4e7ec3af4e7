//! One of the three daemons.

use bootwright_cluster::{Endpoint, Flags, PROBE_TIMEOUT, RestartPolicy, inputs};
use bootwright_sdk::http::{Request, Transport};
use bootwright_sdk::prelude::*;
use bootwright_sdk::process::Service;

use crate::overrides::{self, Overrides, Reader};
use crate::{Config, conflicts, defaults};

/// Shorter than any component takes to become ready.
const PORT_CONFLICT_PROBE_TIMEOUT: Duration = Duration::millis(250);
/// Longer than any component takes to exit on a port that is in use.
const PORT_CONFLICT_EXIT_TIMEOUT: Duration = Duration::seconds(5);

/// What starting and probing any component needs.
pub struct StartContext {
    /// The directories that the components write.
    pub directories: Vec<String>,
    /// Is trusted by the API server, and verifies its certificate.
    pub admin: Transport,
}

pub struct Component<'a> {
    config: &'a Config,
    overrides: &'a Overrides,
    /// Of the program and of the service.
    name: String,
    probe: &'static str,
    users_flags: Flags,
    pub flags: Flags,
    pub listener: Endpoint,
    restart_policy: RestartPolicy,
}

impl<'a> Component<'a> {
    /// The API server, the controller manager and the scheduler.
    pub fn all(config: &'a Config, read: Reader) -> Result<[Self; 3]> {
        let new = |key: &str, overrides: &'a Overrides, default_flags: Flags, probe| {
            let users_flags = overrides.flags(key, read)?;
            let default_port = default_flags.get("secure-port").unwrap_or_default().to_owned();
            let flags = conflicts::merge_flags(default_flags, &users_flags);
            let listener = listener(&flags, &default_port).context(key)?;
            let (name, restart_policy) = (format!("kube-{key}"), RestartPolicy::default());
            Ok(Self { config, overrides, name, probe, users_flags, flags, listener, restart_policy })
        };
        Ok([
            new("apiserver", &config.apiserver, defaults::apiserver(config), "/readyz")?,
            new("controller-manager", &config.controller_manager, defaults::controller_manager(config), "/healthz")?,
            new("scheduler", &config.scheduler, defaults::scheduler(config), "/readyz")?,
        ])
    }

    fn program(&self) -> Path {
        self.config.bin_dir.join(&self.name)
    }

    fn log(&self) -> Path {
        self.config.log_dir.join(&format!("{}.log", self.name))
    }

    pub fn make_log(&self) -> Result<()> {
        if !fs::exists(&self.log())? {
            fs::write(&self.log(), "", Attributes::mode(0o640))?;
        }
        Ok(())
    }

    pub fn url(&self) -> Endpoint {
        self.listener.dialled()
    }

    pub fn grant(&self, grants: Grants) -> Result<Grants> {
        let program = self.program();
        let grants = grants.read(&program).run([&program, "**"]).run_safe([&program, "--version", "**"]);
        let grants = grants.service(&self.name).write(self.log()).http("GET", &self.url().at(self.probe));
        self.config.sandbox.grant(self.overrides.flag_files.iter().fold(grants, Grants::read), &self.flags)
    }

    /// Finds what would keep it from starting, while the last one still runs.
    pub fn check(&self) -> Result<()> {
        overrides::rehearse(&self.name, &self.program(), &self.users_flags)?;
        for path in inputs(&self.flags) {
            if !fs::exists(&path)? {
                return Err(Error::failed(format!(
                    "{} needs {path}, which is missing. Nothing was restarted",
                    self.name
                )));
            }
        }
        Ok(())
    }

    pub fn start(&self, context: &StartContext) -> Result<()> {
        if !self.ensure_service(&context.directories)? || self.send_probe(context, PORT_CONFLICT_PROBE_TIMEOUT).is_err()
        {
            return Ok(());
        }
        // Ready at once: the reply is from another process on the port, unless the new one keeps running.
        let result = wait::within(PORT_CONFLICT_EXIT_TIMEOUT, &self.name, || {
            process::check_service(&self.name)?;
            Err(Error::transient(format!("checking that no other process listens on {}", self.listener)))
        });
        match result {
            Err(error) if error.kind == ErrorKind::Transient => Ok(()),
            result => result,
        }
    }

    fn ensure_service(&self, directories: &[String]) -> Result<bool> {
        let env = self.overrides.env.clone().into_iter().collect();
        let command = Command::new([self.program().to_string()].into_iter().chain(self.flags.arguments()));
        process::ensure_service(&Service {
            open_files: self.config.limits.open_files,
            log: Some(self.log().to_string()),
            restart_on: inputs(&self.flags).iter().map(Path::to_string).collect(),
            data: directories.to_vec(),
            ..Service::new(&self.name, Command { env, ..command })
        })
    }

    pub fn check_ready(&self, context: &StartContext) -> Result<()> {
        self.send_probe(context, PROBE_TIMEOUT).context(&self.name)
    }

    fn send_probe(&self, context: &StartContext, timeout: Duration) -> Result<()> {
        // The name in a certificate of the user's own is unknown. Probes of the other two need no credentials.
        let unverified = Transport { skip_verify: true, ..Transport::direct() };
        let has_own_certificate =
            self.name != "kube-apiserver" && self.users_flags.names().any(|name| name == "tls-cert-file");
        let transport = if has_own_certificate { &unverified } else { &context.admin };
        let request = Request::get(self.url().at(self.probe)).timeout(timeout);
        let response = http::send(transport, &request)?;
        let text = response.text();
        let failing: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).collect();
        match response.success() {
            Err(_) if !failing.is_empty() => Err(Error::transient(format!("failing checks: {}", failing.join(", ")))),
            result => result.map(drop).context(&request.url),
        }
    }
}

/// Polls until `check` stops failing transiently while all `components` run, and restarts any that exits.
pub fn supervise(components: &[Component], context: &StartContext, check: impl Fn() -> Result<()>) -> Result<()> {
    wait::until("the control plane", || {
        let result = check();
        for component in components {
            component.restart_policy.restart_if_exited(&component.name, || component.start(context))?;
        }
        result
    })
}

/// A flag that `null` has removed has the program's own default.
fn listener(flags: &Flags, default_port: &str) -> Result<Endpoint> {
    let address = flags.get("bind-address").unwrap_or("0.0.0.0");
    let port = flags.get("secure-port").unwrap_or(default_port);
    let host = address.parse::<std::net::IpAddr>().map(|ip| ip.to_string());
    match (host, port.parse()) {
        (Ok(host), Ok(port @ 1..)) => Ok(Endpoint { tls: true, host, port }),
        (Err(_), _) => Err(Error::invalid(format!("--bind-address is `{address}`, not an IP address"))),
        _ => Err(Error::invalid(format!("--secure-port is `{port}`, not a port on which its health can be checked"))),
    }
}
