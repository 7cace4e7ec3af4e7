//! Under `--watch`: the events that make a step that keeps services run again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, select_all};

use super::watch::{UNWATCHED_INTERVAL, Watcher};
use crate::access::{Ensured, Shared};
use crate::error::Error;

/// The same as `RestartSec` in the units that bootwright writes.
pub const RESTART_DELAY: Duration = Duration::from_secs(2);

/// Returns the error of the first service that exits.
pub async fn wait_for_exit(shared: &Shared, services: &[Ensured]) -> Error {
    let waits = services.iter().map(|service| {
        async move {
            if let Some(instance) = service.get_instance() {
                shared.machine.services.wait_for_exit(instance).await;
            }
            match service.check(shared).await {
                Err(error) => error,
                Ok(()) => std::future::pending().await,
            }
        }
        .boxed()
    });
    select_all(waits).await.0
}

/// Returns when the content of a `restart-on` file differs from what the service was ensured with.
pub async fn wait_for_input_change(shared: &Arc<Shared>, services: &[Ensured]) {
    let paths: Vec<String> = services.iter().flat_map(Ensured::list_inputs).collect();
    if paths.is_empty() {
        return std::future::pending().await;
    }
    loop {
        // The watch comes first, so that no change is missed between the comparison and the wait.
        let watcher = Watcher::new(&paths);
        let (shared, services) = (shared.clone(), services.to_vec());
        let compare = move || services.iter().any(|service| service.has_changed_input(&shared));
        if tokio::task::spawn_blocking(compare).await.unwrap_or(true) {
            return;
        }
        match watcher {
            Ok(watcher) => watcher.settled_change().await,
            Err(_) => tokio::time::sleep(UNWATCHED_INTERVAL).await,
        }
    }
}
