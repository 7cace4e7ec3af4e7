//! The clock that interrupts plugins. It has a thread of its own, since spinning plugins could hold
//! all the others, and it sleeps while no plugin runs.

use std::io;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use wasmtime::Engine;

pub const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Ticker {
    calls: Mutex<usize>,
    woken: Condvar,
}

/// Keeps the clock going.
pub struct Ticking<'a>(&'a Ticker);

impl Ticker {
    pub fn start(engine: &Engine) -> io::Result<Arc<Self>> {
        let ticker = Arc::new(Self::default());
        let (shared, engine) = (ticker.clone(), engine.clone());
        std::thread::Builder::new().name("ticker".into()).spawn(move || {
            loop {
                drop(shared.woken.wait_while(shared.calls.lock().unwrap(), |calls| *calls == 0));
                std::thread::sleep(TICK);
                engine.increment_epoch();
            }
        })?;
        Ok(ticker)
    }

    pub fn hold(&self) -> Ticking<'_> {
        *self.calls.lock().unwrap() += 1;
        self.woken.notify_one();
        Ticking(self)
    }
}

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        *self.0.calls.lock().unwrap() -= 1;
    }
}
