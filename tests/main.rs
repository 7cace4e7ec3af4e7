//! End-to-end cases against the real binary. They are one program, since each would link slowly.

#[macro_use]
mod support;
mod cases;

/// CI names the binary that ships.
pub const BOOTWRIGHT: &str = match option_env!("BOOTWRIGHT_BINARY") {
    Some(path) => path,
    None => env!("CARGO_BIN_EXE_bootwright"),
};

fn main() {
    support::set_usual_umask();
    let mut arguments = libtest_mimic::Arguments::from_args();
    // Cases spend much of their time waiting for daemons and deadlines.
    arguments.test_threads.get_or_insert(std::thread::available_parallelism().map_or(1, usize::from) + 1);
    libtest_mimic::run(&arguments, cases::all().into_iter().map(support::Case::into_trial).collect()).exit();
}
