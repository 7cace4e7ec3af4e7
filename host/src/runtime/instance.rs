//! One call of a plugin, in a fresh instance and under limits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use wasmtime::component::ResourceTable;
use wasmtime::component::types::ComponentItem;
use wasmtime::{ResourceLimiter, Store, Trap, UpdateDeadline};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtx, WasiCtxView, WasiView};

use super::ticker::{TICK, Ticker};
use crate::access::Access;
use crate::error::{Error, Result};
use crate::events::Level;
use crate::grants::GrantSet;
use crate::wit::step::Context;
use crate::wit::{Description, Outcome, Plugin, PluginPre};

pub(super) const MAX_MEMORY: usize = 256 << 20;
const MAX_HANDLES: usize = 1024;
const MAX_STDIO: usize = 1 << 20;
/// How long a plugin may compute without asking the machine for anything.
const MAX_COMPUTING: Duration = Duration::from_secs(5);

/// A plugin that is ready to be called.
pub struct Code {
    pub(super) linked: PluginPre<Host>,
    pub(super) ticker: Arc<Ticker>,
}

/// What a component takes and gives.
pub struct Shape {
    /// Each interface, with those of its functions that are used.
    pub imports: BTreeMap<String, Vec<String>>,
    pub exports: Vec<String>,
}

/// What a call may do, and what it is told.
pub struct Call {
    pub access: Arc<Access>,
    pub context: Context,
}

pub struct Host {
    pub(super) call: Call,
    pub(super) turn: Option<tokio::sync::OwnedMutexGuard<()>>,
    wasi: WasiCtx,
    handles: ResourceTable,
    memory: Memory,
    computing: Duration,
    last_tick: Instant,
}

impl Host {
    /// For an import that waits on the machine, which shows that the plugin is not spinning.
    pub(super) fn access(&mut self) -> &Arc<Access> {
        self.computing = Duration::ZERO;
        &self.call.access
    }

    fn tick(&mut self) -> wasmtime::Result<UpdateDeadline> {
        // A long gap was spent waiting in WASI.
        let waited = std::mem::replace(&mut self.last_tick, Instant::now()).elapsed() > 25 * TICK;
        self.computing = if waited { Duration::ZERO } else { self.computing + TICK };
        if self.computing > MAX_COMPUTING {
            wasmtime::bail!("it computed for {} s without a pause, which is the limit", MAX_COMPUTING.as_secs());
        }
        Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.handles }
    }
}

/// The date at an instant of tokio's clock, which a test pauses.
struct VirtualClock(SystemTime, tokio::time::Instant);

impl HostWallClock for VirtualClock {
    fn resolution(&self) -> Duration {
        Duration::from_millis(1)
    }

    fn now(&self) -> Duration {
        self.0.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default() + self.1.elapsed()
    }
}

impl HostMonotonicClock for VirtualClock {
    fn resolution(&self) -> u64 {
        1_000_000
    }

    fn now(&self) -> u64 {
        self.1.elapsed().as_nanos() as u64
    }
}

/// The bytes of all an instance's memories and tables.
struct Memory(usize);

impl Memory {
    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.0 = self.0.saturating_add(bytes);
        if self.0 > MAX_MEMORY {
            wasmtime::bail!("it wants more than {} MiB of memory, which is the limit", MAX_MEMORY >> 20);
        }
        Ok(true)
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired - current)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow((desired - current).saturating_mul(size_of::<usize>()))
    }

    /// Each reserves address space to grow into, however small it is.
    fn memories(&self) -> usize {
        8
    }
}

impl Code {
    pub fn shape(&self) -> Shape {
        let (engine, component) = (self.linked.engine(), self.linked.instance_pre().component().component_type());
        let is_function = |item: &ComponentItem| matches!(item, ComponentItem::ComponentFunc(_));
        let imports = component.imports(engine).filter_map(|(name, import)| {
            let ComponentItem::ComponentInstance(interface) = import.ty else { return None };
            let functions = interface.exports(engine).filter(|(_, item)| is_function(&item.ty));
            Some((name.into(), functions.map(|(name, _)| name.into()).collect()))
        });
        Shape { imports: imports.collect(), exports: component.exports(engine).map(|(name, _)| name.into()).collect() }
    }

    pub async fn describe(&self, call: Call) -> Result<Description> {
        self.enter(call, async |plugin, store| plugin.call_describe(store).await).await
    }

    pub async fn grants(&self, call: Call, config: &str) -> Result<GrantSet> {
        self.enter(call, async |plugin, store| plugin.call_grants(store, config).await).await?
    }

    pub async fn run(&self, call: Call, config: &str) -> Result<Outcome> {
        self.enter(call, async |plugin, store| plugin.call_run(store, config).await).await?
    }

    async fn enter<T>(
        &self,
        call: Call,
        export: impl AsyncFnOnce(Plugin, &mut Store<Host>) -> wasmtime::Result<T>,
    ) -> Result<T> {
        let access = call.access.clone();
        let stdio = MemoryOutputPipe::new(MAX_STDIO);
        let mut wasi = WasiCtx::builder();
        wasi.stdout(stdio.clone()).stderr(stdio.clone()).allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        if let Some((date, instant)) = access.round.shared.machine.facts.virtual_time {
            wasi.wall_clock(VirtualClock(date, instant)).monotonic_clock(VirtualClock(date, instant));
            // Disables the SDK's jitter, so that a test case is deterministic.
            wasi.insecure_random(wasmtime_wasi::Deterministic::new(vec![u8::MAX]));
        }
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(MAX_HANDLES);
        let host = Host {
            call,
            turn: None,
            wasi: wasi.build(),
            handles,
            memory: Memory(0),
            computing: Duration::ZERO,
            last_tick: Instant::now(),
        };
        let mut store = Store::new(self.linked.engine(), host);
        store.limiter(|host| &mut host.memory);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|mut store| store.data_mut().tick());
        let _ticking = self.ticker.hold();
        let result = match self.linked.instantiate_async(&mut store).await {
            Ok(plugin) => export(plugin, &mut store).await,
            Err(error) => Err(error),
        };
        let printed = stdio.contents();
        if !printed.is_empty() {
            access.log().log(Level::Info, String::from_utf8_lossy(&printed).trim_end());
        }
        result.map_err(|error| match error.downcast_ref::<Trap>() {
            Some(trap) => Error::failed(format!("the plugin crashed ({trap}): report this to its author")),
            None => Error::failed(format!("the plugin was stopped: {}", error.root_cause())),
        })
    }
}
