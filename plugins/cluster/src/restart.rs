//! Restarts a daemon that exits during start-up.

use std::cell::Cell;

use bootwright_sdk::prelude::*;

/// Parts of the fatal messages of a daemon whose etcd or API server was unavailable.
const TRANSIENT_CAUSES: [&str; 9] = [
    "etcdserver: ",
    "rpc error",
    "connection refused",
    "connection reset",
    "context deadline exceeded",
    "timed out waiting",
    "TLS handshake timeout",
    "unable to handle the request",
    "leaderelection lost",
];

/// For an exit with any other cause, which is usually an invalid flag.
const MAX_UNCLASSIFIED_RESTARTS: u32 = 3;

#[derive(Default)]
pub struct RestartPolicy {
    unclassified_restart_count: Cell<u32>,
}

impl RestartPolicy {
    /// Succeeds if `service` is running. If it has exited, calls `start` and returns a transient error, or returns
    /// the error of the exit once the restart limit is reached.
    pub fn restart_if_exited(&self, service: &str, start: impl FnOnce() -> Result<()>) -> Result<()> {
        let exit = match process::check_service(service) {
            Err(error) if error.kind == ErrorKind::Failed => error,
            result => return result,
        };
        let cause = find_fatal_line(&exit.message);
        let restart_count = self.unclassified_restart_count.get();
        let delay = if TRANSIENT_CAUSES.iter().any(|part| cause.contains(part)) {
            Duration::seconds(1)
        } else if restart_count < MAX_UNCLASSIFIED_RESTARTS {
            self.unclassified_restart_count.set(restart_count + 1);
            Duration::millis(250 << restart_count)
        } else {
            return Err(exit);
        };
        let message = format!("{service} exited during start-up, and is restarted in {delay}: {cause}");
        step::warn(&message);
        step::progress(&message);
        step::pause(delay);
        start()?;
        Err(Error::transient(message))
    }
}

/// The last line, ignoring klog's info and warning lines (`I0109 …`), which other threads write until the exit.
fn find_fatal_line(log: &str) -> &str {
    let is_informational = |line: &str| matches!(line.as_bytes(), [b'I' | b'W', b'0' | b'1', ..]);
    log.lines().rfind(|line| !line.trim().is_empty() && !is_informational(line)).unwrap_or_default()
}
