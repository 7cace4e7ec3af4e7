//! What steps that download have in common. The bytes are the host's job; this is all that comes
//! before: lists of mirrors, hashes and their sidecar files, object stores, and the grants for them.
//!
//! ```ignore
//! let source = Source::parse(&config.urls, config.hash.as_deref())?;
//! let download = Download { source, settings: &config.settings, transfer: Transfer::to(&config.to) };
//! download.grant(Grants::default())   // in `grants`
//! download.run()?                     // in `run`
//! ```

mod checksum_file;
#[cfg(test)]
mod fuzz;
mod hash;
mod identity;
mod location;
mod settings;
mod sidecar;
mod sigv4;
mod store;

use bootwright_sdk::http::{Algorithm, Transfer, Unpack};
use bootwright_sdk::prelude::*;
use bootwright_sdk::step::Stopwatch;

use self::hash::Hash;
use self::location::Location;
pub use self::location::{Source, Urls};
pub use self::settings::Settings;
use self::store::Session;

/// A refusal this long after signing may be the credentials' age: a cloud hands out some with 5 minutes left.
const CREDENTIAL_LIFE: Duration = Duration::seconds(240);

pub struct Download<'a> {
    pub source: Source,
    pub settings: &'a Settings,
    /// Where it goes and what is made of it. The mirrors and the checksum come from `source`.
    pub transfer: Transfer,
}

impl Download<'_> {
    /// Adds all that [`run`](Self::run) needs.
    pub fn grant(&self, grants: Grants) -> Grants {
        let sidecars = match &self.source.hash {
            Hash::Sidecar => self.sidecar_subjects().iter().flat_map(sidecar::beside).collect(),
            Hash::Listed(list, _) => vec![list.clone()],
            Hash::Given(_) | Hash::None => Vec::new(),
        };
        let locations = self.source.mirrors.iter().cloned().chain(sidecars);
        locations.fold(self.settings.grant(grants.write(&self.transfer.to)), |grants, location| match location {
            Location::File(path) => grants.read(path),
            Location::Web(url) => grants.http_with_redirects(&url),
            Location::Object(object) => {
                object.grant_other_partitions(self.settings, object.grant(self.settings, grants))
            }
        })
    }

    /// The files whose sidecars are read. That of `x.xz`, hashed after decompression, is `x.sha256`.
    fn sidecar_subjects(&self) -> Vec<Location> {
        let subject = |mirror: &Location| match (self.transfer.checksum_of_decompressed, self.transfer.unpack) {
            (true, Unpack::Decompress | Unpack::Extract(_)) => mirror.renamed(|name| {
                [".xz", ".gz", ".zst", ".bz2"]
                    .iter()
                    .find_map(|ending| name.strip_suffix(ending))
                    .unwrap_or(name)
                    .into()
            }),
            _ => mirror.clone(),
        };
        self.source.mirrors.iter().map(subject).collect()
    }

    /// True if anything changed.
    pub fn run(&self) -> Result<bool> {
        self.run_with_options(&[])
    }

    /// As [`run`](Self::run), with the options of [`http::download_with_options`].
    pub fn run_with_options(&self, options: &[(String, String)]) -> Result<bool> {
        let mut identity_timeout = identity::PATIENCE;
        wait::retry("the object store", || {
            let (mut session, signed) = (Session::new(self.settings, identity_timeout)?, Stopwatch::start());
            identity_timeout = identity::REQUIRED_IDENTITY_TIMEOUT;
            self.attempt(&mut session, options).map_err(|error| self.explain(error, &mut session, signed))
        })
    }

    /// Makes a store's refusal transient where a new session may fare better.
    fn explain(&self, error: Error, session: &mut Session<'_>, signed: Stopwatch) -> Error {
        let has_status = |start: &str| error.message.contains(&format!("status {start}"));
        // Azure may hide a private container from a stranger behind a 404. The other stores mean it.
        let hides =
            |mirror: &Location| matches!(mirror, Location::Object(object) if object.store == store::Store::Azure);
        let is_refusal = has_status("401") || has_status("403") || self.source.mirrors.iter().any(hides);
        if session.has_guessed && (has_status("301") || has_status("400")) {
            Error::transient(error.message)
        } else if !self.uses_store() || !has_status("40") {
            error
        } else if let Some(cause) = session.unidentified().filter(|_| is_refusal) {
            // A metadata service answers 404 until an identity that was just assigned is ready.
            let kind = if cause.kind == ErrorKind::NotFound { ErrorKind::Transient } else { cause.kind };
            Error::new(kind, format!("{}, having no identity: {}", error.message, cause.message))
        } else if has_status("403") && self.source.mirrors.iter().any(|mirror| session.is_clock_refused(mirror)) {
            Error::transient(format!("{}: this machine's clock is over 15 minutes off. Set it", error.message))
        } else if signed.elapsed() > CREDENTIAL_LIFE {
            Error::transient(error.message)
        } else {
            error
        }
    }

    fn uses_store(&self) -> bool {
        self.source.mirrors.iter().any(|mirror| matches!(mirror, Location::Object(_)))
    }

    fn attempt(&self, session: &mut Session<'_>, options: &[(String, String)]) -> Result<bool> {
        let mut mirrors: Vec<&Location> = self.source.mirrors.iter().collect();
        let checksum = match &self.source.hash {
            Hash::None => None,
            Hash::Given(checksum) => Some(checksum.clone()),
            Hash::Listed(list, algorithm) => {
                Some(sidecar::read_listed(session, list, *algorithm, &self.sidecar_subjects())?)
            }
            Hash::Sidecar => {
                let (answered, checksum) = sidecar::read(session, &self.sidecar_subjects())?;
                // Those before it have just failed.
                mirrors.rotate_left(answered);
                Some(checksum)
            }
        };
        let mut transfer = Transfer { checksum, mirrors: Vec::new(), ..self.transfer.clone() };
        // Signing takes requests, and what is there already must cost none.
        if self.uses_store() {
            match http::download_with_options(&session.transport, &transfer, options) {
                Err(error) if error.kind == ErrorKind::NotFound => {}
                result => return result,
            }
        }
        transfer.mirrors = mirrors.into_iter().map(|mirror| session.mirror(mirror)).collect::<Result<_>>()?;
        let changed = http::download_with_options(&session.transport, &transfer, options)?;
        if changed
            && transfer.checksum.is_some_and(|checksum| matches!(checksum.algorithm, Algorithm::Md5 | Algorithm::Sha1))
        {
            step::warn("MD5 and SHA-1 hashes can be forged by whoever makes the file: give a SHA-256 if there is one");
        }
        Ok(changed)
    }
}
