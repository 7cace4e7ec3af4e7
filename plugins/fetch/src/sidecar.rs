//! Fetches the hash that is published beside a file, or in a checksum file.

use bootwright_sdk::http::{Algorithm, Checksum, Request};
use bootwright_sdk::prelude::*;

use crate::checksum_file::{self, MAX_BYTES};
use crate::location::Location;
use crate::store::Session;

/// A mirror has this long at first, so that a silent one does not hold up the next. Each round gives more.
const FIRST_PATIENCE_MS: u64 = 1_000;
const MAX_PATIENCE_MS: u64 = 60_000;

pub fn beside(file: &Location) -> [Location; 2] {
    [".sha256", ".sha256sum"].map(|ending| file.renamed(|path| format!("{path}{ending}")))
}

/// The position of the first file whose sidecar can be read, and the hash in it.
pub fn read(session: &mut Session<'_>, files: &[Location]) -> Result<(usize, Checksum)> {
    let mut errors: Vec<Option<Error>> = vec![None; files.len()];
    let mut patience_ms = if files.len() > 1 { FIRST_PATIENCE_MS } else { 10 * FIRST_PATIENCE_MS };
    wait::retry("the hash", || {
        for (position, (file, last)) in files.iter().zip(&mut errors).enumerate() {
            if last.as_ref().is_some_and(|error| error.kind != ErrorKind::Transient) {
                continue;
            }
            match read_beside(session, file, Duration::millis(patience_ms)) {
                Ok(checksum) => return Ok((position, checksum)),
                Err(error) => {
                    if files.len() > 1 && last.is_none() {
                        step::warn(&error.message);
                    }
                    *last = Some(error);
                }
            }
        }
        patience_ms = (patience_ms * 3).min(MAX_PATIENCE_MS);
        let hopeful = errors.iter().flatten().any(|error| error.kind == ErrorKind::Transient);
        let causes: Vec<&str> = errors.iter().flatten().map(|error| &*error.message).collect();
        Err(Error::new(if hopeful { ErrorKind::Transient } else { ErrorKind::Failed }, causes.join("; ")))
    })
}

/// The hash of the first of `files` that the checksum file `list` names.
pub fn read_listed(
    session: &mut Session<'_>,
    list: &Location,
    algorithm: Option<Algorithm>,
    files: &[Location],
) -> Result<Checksum> {
    // The step's `headers` may hold credentials for its mirrors.
    let is_foreign = list.get_origin().is_some() && files.iter().all(|file| file.get_origin() != list.get_origin());
    let timeout = Duration::millis(MAX_PATIENCE_MS);
    let bytes = wait::retry("the checksum file", || fetch_bytes(session, list, timeout, !is_foreign))?;
    let paths: Vec<String> = files.iter().map(Location::get_path).collect();
    checksum_file::find_checksum(&bytes, &paths, algorithm).context(list)
}

fn fetch_bytes(session: &mut Session<'_>, file: &Location, timeout: Duration, sends_headers: bool) -> Result<Vec<u8>> {
    if let Location::File(path) = file {
        return fs::read_range(path, 0, MAX_BYTES as u64 + 1);
    }
    let mirror = session.mirror(file)?;
    let headers = if sends_headers { mirror.headers } else { Vec::new() };
    let reply = http::send(&session.transport, &Request { headers, ..Request::get(mirror.url).timeout(timeout) })?;
    // An error page says nothing that its status does not.
    let body = if reply.status == 200 { reply.body } else { Vec::new() };
    Ok(http::Response { body, ..reply }.success().context(file)?.body)
}

fn read_beside(session: &mut Session<'_>, file: &Location, patience: Duration) -> Result<Checksum> {
    let mut read = |sidecar: &Location| {
        let bytes = fetch_bytes(session, sidecar, patience, true)?;
        checksum_file::find_checksum(&bytes, &[file.get_path()], Some(Algorithm::Sha256)).context(sidecar)
    };
    let [usual, other] = beside(file);
    match read(&usual) {
        // S3 says 403 of a missing key, unless the bucket may be listed.
        Err(error) if error.kind == ErrorKind::NotFound || error.message.ends_with("status 403") => {
            read(&other).map_err(|second| if second.kind == error.kind { error } else { second })
        }
        result => result,
    }
}
