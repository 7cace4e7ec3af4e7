//! The `stdout` output, which must keep its value in the runs where `creates` or `unless` skips the program.

use bootwright_sdk::prelude::*;

const MAX_BYTES: usize = 128 << 10;
const STORE_KEY: &str = "stdout";
/// Stands in the store for an unavailable output. It is not UTF-8, so no available one equals it.
const UNAVAILABLE: &[u8] = b"\xff";

/// `None` if `bytes` cannot be passed on intact.
pub fn decode_stdout(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_BYTES).map(|text| text.trim_suffix('\n'))
}

/// The output of the program's last successful run. Empty if there was none.
pub fn load_stdout() -> Result<Option<String>> {
    Ok(String::from_utf8(step::recall(STORE_KEY)?.unwrap_or_default()).ok())
}

pub fn store_stdout(stdout: Option<&str>) -> Result<()> {
    if load_stdout()?.as_deref() == stdout {
        return Ok(());
    }
    match step::remember(STORE_KEY, Some(stdout.map_or(UNAVAILABLE, str::as_bytes))) {
        // The store refuses a value that contains a secret.
        Err(error) if error.kind == ErrorKind::Denied => step::remember(STORE_KEY, Some(UNAVAILABLE)),
        result => result,
    }
}
