//! A plugin's private store.

use super::Access;
use crate::error::{Error, Result};

const PREFIX: &str = "own-";
const MAX_BYTES: u64 = 4 << 20;
/// What a key is counted as at least, which bounds their number.
const KEY_COST: u64 = 4 << 10;

fn record_name(key: &str) -> Result<String> {
    if !(1..=64).contains(&key.len()) || !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_') {
        return Err(Error::invalid(format!("{key:?} is no key: use up to 64 letters, digits, `-` and `_`")));
    }
    Ok(format!("{PREFIX}{key}"))
}

impl Access {
    pub fn recall(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.records().read(&record_name(key)?)
    }

    pub fn remember(&self, key: &str, value: Option<&[u8]>) -> Result<()> {
        let name = record_name(key)?;
        if !self.may_remember {
            return Err(Error::denied("denied: only `run` may store anything"));
        }
        self.round.flush_programs();
        let Some(value) = value else { return self.records().remove(&name) };
        if self.log().secrets.appear_in(value) {
            return Err(Error::denied(format!("denied: the value for {key} holds a secret, and the store keeps none")));
        }
        let others =
            self.records().sizes().into_iter().filter(|(other, _)| other.starts_with(PREFIX) && *other != name);
        if others.map(|(_, size)| size.max(KEY_COST)).sum::<u64>() + value.len() as u64 > MAX_BYTES {
            return Err(Error::failed(format!("cannot store {key}: a step's store holds 4 MiB")));
        }
        self.records().write(&name, value)
    }
}
