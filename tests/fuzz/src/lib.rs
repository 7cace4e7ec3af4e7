//! A fuzz target is a unit test, in a module named `fuzz`, that calls [`fuzz`] with its own name.
//!
//! An ordinary build replays the seeds and `tests/fuzz/found/NAME`. The build of `./dev fuzz` goes on to libFuzzer,
//! which saves an input that fails in that directory.

use std::ffi::{CString, c_char, c_int};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs, panic, slice};

/// Says whether the parser took the input. It panics if an invariant is broken.
pub type Target = fn(&[u8]) -> bool;

pub fn fuzz(name: &str, seeds: impl IntoIterator<Item: Into<Vec<u8>>>, target: Target) {
    let seeds: Vec<Vec<u8>> = seeds.into_iter().map(Into::into).collect();
    let taken = seeds.iter().filter(|seed| target(seed)).count();
    assert!(taken * 2 > seeds.len(), "only {taken} of {} seeds are valid input", seeds.len());
    let found = repository().join("tests/fuzz/found").join(name);
    for path in files_below(&found) {
        let input = fs::read(&path).unwrap();
        assert!(panic::catch_unwind(|| target(&input)).is_ok(), "{} fails", path.display());
    }
    if cfg!(fuzzing) {
        explore(&seeds, &found, target);
    }
}

/// For a parser of text, whose caller has refused other bytes.
pub fn as_text(bytes: &[u8], target: impl FnOnce(&str) -> bool) -> bool {
    str::from_utf8(bytes).is_ok_and(target)
}

/// The project's files below a directory whose paths are `wanted`.
pub fn samples(directory: &str, wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let mut paths = files_below(&repository().join(directory));
    paths.retain(|path| wanted(&path.strip_prefix(repository()).unwrap().to_string_lossy()));
    assert!(!paths.is_empty(), "{directory} holds no samples");
    paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

fn files_below(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

static TARGET: OnceLock<Target> = OnceLock::new();

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        argc: *mut c_int,
        argv: *mut *const *const c_char,
        try_input: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

/// A panic cannot leave this function, so it aborts, which libFuzzer sees.
unsafe extern "C" fn try_input(data: *const u8, length: usize) -> c_int {
    // SAFETY: libFuzzer lends `length` bytes, at an address that is not null even if there are none.
    TARGET.wait()(unsafe { slice::from_raw_parts(data, length) });
    0
}

/// Ends the process. `FUZZ_ARGUMENTS` holds libFuzzer's options, and `FUZZ_CORPUS` the directory for what it learns.
#[inline] // So that a build that never calls it does not ask the linker for libFuzzer.
fn explore(seeds: &[Vec<u8>], found: &Path, target: Target) {
    let corpus = PathBuf::from(env::var_os("FUZZ_CORPUS").expect("`./dev fuzz` runs this"));
    fs::create_dir_all(&corpus).and(fs::create_dir_all(found)).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
    let ours = ["fuzz".into(), format!("-artifact_prefix={}/", found.display()), corpus.display().to_string()];
    let options = env::var("FUZZ_ARGUMENTS").unwrap_or_default();
    let arguments = ours.into_iter().chain(options.split_whitespace().map(Into::into));
    let arguments: Vec<CString> = arguments.map(|argument| CString::new(argument).unwrap()).collect();
    let pointers: Vec<*const c_char> = arguments.iter().map(|argument| argument.as_ptr()).collect();
    TARGET.get_or_init(|| target);
    // SAFETY: these are as many C strings as the count says, and they outlive the call.
    unsafe { LLVMFuzzerRunDriver(&mut (pointers.len() as c_int), &mut pointers.as_ptr(), try_input) };
}
