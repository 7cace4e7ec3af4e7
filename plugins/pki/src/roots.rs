//! What a cluster cannot lose: its authorities and the key of its service accounts. None is ever replaced.

use bootwright_sdk::prelude::*;

use crate::Config;
use crate::catalog::Family;
use crate::certificate::{Certificate, Role, Subject};
use crate::clock::{self, ClockTrust};
use crate::files::{Files, read_given};
use crate::key::Key;

const AUTHORITY_LIFE: Duration = Duration::seconds(3650 * 86_400);

pub struct Authority {
    pub certificate: Certificate,
    /// A CA's key may be kept elsewhere, as long as nothing has to be issued.
    pub key: Option<Key>,
    /// The directory held no certificate for it.
    pub is_new: bool,
}

pub fn authority(config: &Config, family: &Family, clock_trust: ClockTrust, files: &mut Files) -> Result<Authority> {
    let (path, key_file) = (config.dir.certificate(family.file), format!("{}.key", family.file));
    let existing = load(&path, files.read(&path)?, Certificate::parse)?;
    let is_new = existing.is_none();
    let key = private_key(config, &key_file, is_new, files)?;
    let given = config.ca.as_ref().map(|ca| ca.join(&format!("{}.crt", family.file)));
    let given = given.map(|source| Ok((require(&source, Certificate::parse)?, source))).transpose()?;
    let mut certificate = match (existing, given, &key) {
        (Some(ours), Some((given, source)), _) if ours.public_key() != given.public_key() => {
            return Err(conflict(&path, &source));
        }
        // With the same key, a given certificate is the same CA with a longer life, or with corrected dates.
        (Some(ours), Some((given, _)), _)
            if ours.ends() >= given.ends() && (ours.has_started() || !given.has_started()) =>
        {
            ours
        }
        (Some(ours), None, _) => ours,
        (_, Some((given, _)), _) => files.certificate(&path, given),
        (None, None, Some(key)) => {
            let subject = Subject::new(Role::Authority, family.common_name);
            let period = clock::choose_validity_period(AUTHORITY_LIFE, None);
            files.certificate(&path, Certificate::issue(&subject, key, None, period)?)
        }
        (None, None, None) => return Err(Error::failed(format!("{path} and its key are missing"))),
    };
    let refuse = |cause: String| Err(Error::failed(format!("the CA {path} {cause}")));
    if !certificate.is_authority() {
        return refuse("may not sign certificates: its basic constraints lack CA:TRUE".into());
    }
    if key.as_ref().is_some_and(|key| key.public != *certificate.public_key()) {
        return refuse(format!("does not match {key_file}: restore the pair"));
    }
    let is_expired = |certificate: &Certificate| certificate.ends_within(Duration::seconds(0));
    let is_from_unset_clock = clock::is_from_unset_clock(&certificate);
    if !certificate.has_started() || is_expired(&certificate) {
        let dates = format!("the CA {path} is valid from {} to {}", certificate.starts(), certificate.ends());
        if clock_trust == ClockTrust::Unconfirmed && !is_from_unset_clock {
            return Err(Error::transient(dates));
        }
        // A CA that `ca` gives is corrected where it was made. One that has merely expired may be valid at the true time.
        let has_wrong_dates = is_from_unset_clock || !certificate.has_started();
        if let Some(key) = &key
            && has_wrong_dates
            && config.ca.is_none()
            && certificate.is_single_root()
        {
            step::warn(format!("{dates}, which excludes the current time: reissuing it with the same key"));
            let period = clock::choose_validity_period(AUTHORITY_LIFE, Some(&certificate));
            certificate = files.certificate(&path, certificate.reissue(key, period)?);
        }
    }
    wait::until("the clock", || match certificate.has_started() {
        true => Ok(()),
        false => Err(Error::transient(format!("the CA {path} is not valid until {}", certificate.starts()))),
    })?;
    if is_expired(&certificate) {
        return refuse(format!(
            "ended at {}, and a CA is never replaced: check the clock, or renew it with the same key",
            certificate.ends()
        ));
    }
    if certificate.ends_within(config.renew_before()) {
        step::warn(format!("the CA {path} ends at {}, and a CA is never replaced: renew it", certificate.ends()));
    }
    Ok(Authority { certificate, key, is_new })
}

pub fn service_account_keys(config: &Config, files: &mut Files) -> Result<()> {
    let public = config.dir.pki().join("sa.pub");
    let existing = files.read(&public)?;
    let key = private_key(config, "sa.key", existing.is_none(), files)?.ok_or_else(|| {
        let path = config.ca.clone().unwrap_or_else(|| config.dir.pki()).join("sa.key");
        Error::failed(format!("{path} is missing, and a new key would void every service account token: restore it"))
    })?;
    let mut public_keys = match (&existing, &config.ca) {
        (Some(text), _) => text.clone(),
        (None, Some(ca)) => read_given(&ca.join("sa.pub"))?.unwrap_or_default(),
        (None, None) => String::new(),
    };
    // The list may have retired keys too. Without the current one, the API server rejects the tokens that it signs.
    if key.is_missing_from(&public_keys) {
        if !public_keys.is_empty() && !public_keys.ends_with('\n') {
            public_keys.push('\n');
        }
        public_keys += &key.public_pem()?;
    }
    if existing.as_ref() != Some(&public_keys) {
        files.public(&public, public_keys);
    }
    Ok(())
}

/// The key in the directory, else the given one, else a new one if that is permitted.
fn private_key(config: &Config, file: &str, may_make: bool, files: &mut Files) -> Result<Option<Key>> {
    let path = config.dir.pki().join(file);
    let source = config.ca.as_ref().map(|ca| ca.join(file));
    let given = source.as_ref().map(|source| load(source, read_given(source)?, Key::parse)).transpose()?.flatten();
    Ok(match (load(&path, files.read(&path)?, Key::parse)?, given, source) {
        (Some(ours), Some(given), Some(source)) if ours.public != given.public => return Err(conflict(&path, &source)),
        (Some(ours), ..) => Some(ours),
        (None, Some(given), _) => Some(files.key(&path, given)),
        (None, None, None) if may_make => Some(files.key(&path, Key::generate()?)),
        (None, None, _) => None,
    })
}

fn conflict(path: &Path, source: &Path) -> Error {
    Error::failed(format!(
        "{path} is not the {source} that `ca` gives, and is never replaced. \
         To leave its cluster for the other, move the directory away"
    ))
}

fn load<T>(path: &Path, text: Option<String>, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    text.map(|text| parse(&text).context(format_args!("{path} cannot be used, and is never replaced"))).transpose()
}

fn require<T>(path: &Path, parse: fn(&str) -> Result<T>) -> Result<T> {
    load(path, read_given(path)?, parse)?.ok_or_else(|| {
        Error::failed(format!(
            "{path} is missing. With `ca`, no CA is made here: copy it from the cluster's first master"
        ))
    })
}
