//! The resource limits of this process, and how much concurrency fits in them.

use std::path::Path;
use std::sync::LazyLock;

use corosensei::stack::DefaultStack;
use rustix::process::{Resource, getrlimit};

const MIB: u64 = 1 << 20;
/// Each running step holds an instance and a stack.
const MAX_RUNNING_STEPS: u64 = 256;
/// The usual `ulimit -s`, which the depth limits of plans and expressions assume.
const MAIN_STACK_BYTES: usize = 8 << 20;
/// Each controller, as `/proc/self/cgroup` names it (empty for cgroup v2), with the file that holds its limit.
const MEMORY_LIMIT_FILES: [(&str, &str); 2] = [("", "memory.max"), ("memory", "memory.limit_in_bytes")];
const TASK_LIMIT_FILES: [(&str, &str); 2] = [("", "pids.max"), ("pids", "pids.max")];

/// How many steps may run at once: at least 1.
pub fn get_max_running_steps() -> usize {
    static STEP_COUNT: LazyLock<u64> = LazyLock::new(|| {
        let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let system = rustix::system::sysinfo();
        let physical_memory = system.totalram.saturating_mul(system.mem_unit.into());
        // A limit, the amount that the process needs in any case, and the amount for a step and its program.
        let budgets = [
            (get_address_space_limit(), 128 * MIB, 24 * MIB),
            (getrlimit(Resource::Data).current, 32 * MIB, 8 * MIB),
            (Some(physical_memory), 64 * MIB, 3 * MIB),
            (read_cgroup_limit(&cgroups, MEMORY_LIMIT_FILES), 32 * MIB, 3 * MIB),
            // The soft limit is raised to the hard one before a run.
            (getrlimit(Resource::Nofile).maximum, 40, 12),
            (getrlimit(Resource::Nproc).current, 8, 8),
            (read_cgroup_limit(&cgroups, TASK_LIMIT_FILES), 8, 8),
        ];
        let mut step_count = MAX_RUNNING_STEPS;
        for (limit, fixed, per_step) in budgets {
            if let Some(limit) = limit {
                step_count = step_count.min(limit.saturating_sub(fixed) / per_step);
            }
        }
        step_count.max(1)
    });
    *STEP_COUNT as usize
}

/// The size of a thread pool: one thread for each CPU, unless the limits allow fewer.
pub fn get_worker_count() -> usize {
    get_cpu_count().min(get_max_running_steps())
}

pub fn get_cpu_count() -> usize {
    static CPU_COUNT: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CPU_COUNT
}

pub fn get_address_space_limit() -> Option<u64> {
    getrlimit(Resource::As).current
}

/// The lowest limit on this process's cgroup and its ancestors. `cgroups` is the content of `/proc/self/cgroup`.
fn read_cgroup_limit(cgroups: &str, files: [(&str, &str); 2]) -> Option<u64> {
    let mut limits = Vec::new();
    for line in cgroups.lines() {
        let mut fields = line.splitn(3, ':').skip(1);
        let (Some(controller), Some(cgroup)) = (fields.next(), fields.next()) else { continue };
        let Some((_, file_name)) = files.iter().find(|(name, _)| *name == controller) else { continue };
        for directory in Path::new(cgroup).ancestors() {
            let path = format!("/sys/fs/cgroup/{controller}{}/{file_name}", directory.display());
            // A file that holds `max` sets no limit.
            limits.extend(std::fs::read_to_string(path).ok().and_then(|limit| limit.trim().parse::<u64>().ok()));
        }
    }
    limits.into_iter().min()
}

/// Calls `main` on the current thread, which `try` requires, with the stack and allocator adapted to the limits.
pub fn run_within_limits<T>(main: impl FnOnce() -> T) -> T {
    #[cfg(target_env = "gnu")]
    if get_address_space_limit().is_some() {
        // SAFETY: it takes two integers. By default glibc reserves 64 MiB of address space for each thread's arena.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
    let is_stack_small = getrlimit(Resource::Stack).current.is_some_and(|bytes| bytes < MAIN_STACK_BYTES as u64);
    if is_stack_small && let Ok(stack) = DefaultStack::new(MAIN_STACK_BYTES) {
        return corosensei::on_stack(stack, main);
    }
    main()
}
