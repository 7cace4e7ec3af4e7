use std::time::Duration;

use crate::error::Result;
use crate::runtime::Host;
use crate::wit::step::{self, Context, Level};

impl step::Host for Host {
    async fn current(&mut self) -> Context {
        self.call.context.clone()
    }

    async fn unique_name(&mut self) -> String {
        let round = &self.call.access.round;
        round.shared.inventory.get_unique_name(&round.log.step)
    }

    async fn is_dry_run(&mut self) -> bool {
        self.call.access.is_dry_run()
    }

    async fn log(&mut self, level: Level, text: String) {
        self.call.access.log().log(level, &text);
    }

    async fn progress(&mut self, text: String) {
        self.call.access.log().progress(&text);
    }

    async fn changed(&mut self, text: String) {
        // A dry run's report lists them all at the end.
        let level = if self.call.access.is_dry_run() { Level::Debug } else { Level::Info };
        self.call.access.log().log_plugin_change(level, &text);
    }

    async fn mark_secret(&mut self, text: String) {
        self.call.access.log().mark_secret(&text);
    }

    async fn mark_secret_whole(&mut self, text: String) {
        self.call.access.log().mark_secret_whole(&text);
    }

    async fn pause(&mut self, milliseconds: u64) {
        self.access().round.pause(Duration::from_millis(milliseconds)).await;
    }

    async fn take_turn(&mut self, name: String) {
        self.turn = None;
        self.turn = Some(self.access().round.shared.lock(format!("turn {name:.64}")).await);
    }

    async fn recall(&mut self, key: String) -> Result<Option<Vec<u8>>> {
        self.access().blocking(move |access| access.recall(&key)).await
    }

    async fn remember(&mut self, key: String, value: Option<Vec<u8>>) -> Result<()> {
        self.access().blocking(move |access| access.remember(&key, value.as_deref())).await
    }

    async fn request_grant(&mut self, kind: String, value: String) {
        self.call.access.requested_grants.request(&kind, &value);
    }
}
