use std::time::Duration;

use crate::error::Result;
use crate::runtime::Host;
use crate::wit::process::{self, Command, Output, Service};

impl process::Host for Host {
    async fn run(&mut self, command: Command, stdin: Vec<u8>, timeout_ms: Option<u64>) -> Result<Output> {
        self.access().run(command, &stdin, timeout_ms.map(Duration::from_millis)).await
    }

    async fn ensure_service(&mut self, service: Service) -> Result<bool> {
        self.access().ensure_service(service).await
    }

    async fn ensure_unit(&mut self, name: String, restart_on: Vec<String>) -> Result<bool> {
        self.access().ensure_unit(name, restart_on).await
    }

    async fn check_service(&mut self, name: String) -> Result<()> {
        self.access().check_service(&name).await
    }
}
