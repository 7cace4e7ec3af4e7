//! What an authority signs: certificate files and kubeconfigs.

use bootwright_cluster::{Kubeconfig, read_credential};
use bootwright_sdk::prelude::*;

use crate::Config;
use crate::certificate::{Certificate, Subject};
use crate::clock::{self, ClockTrust};
use crate::files::Files;
use crate::key::Key;
use crate::roots::Authority;

pub struct Issuer<'a> {
    pub config: &'a Config,
    pub authority: Authority,
    /// The authority's files, less the extension.
    pub file: &'a str,
    pub clock_trust: ClockTrust,
}

impl Issuer<'_> {
    pub fn pair(&self, name: &str, subject: &Subject, files: &mut Files) -> Result<()> {
        let (path, key_path) = (self.config.dir.certificate(name), self.config.dir.key(name));
        let existing = files.read(&path)?.and_then(|text| Certificate::parse(&text).ok());
        // Kubernetes has no revocation: an old certificate keeps its group for anyone who obtains its key.
        let must_rotate_key = self.authority.key.is_some()
            && existing.as_ref().is_some_and(|existing| existing.find_excess_group(subject).is_some());
        // Any other renewal keeps the key, so that it changes one file and no reader sees a mismatched pair.
        let key = match files.read(&key_path)?.filter(|_| !must_rotate_key).and_then(|text| Key::parse(&text).ok()) {
            Some(key) => key,
            None => files.key(&key_path, Key::generate()?),
        };
        if let Some(certificate) = self.renewal(&path, subject, &key, existing.as_ref())? {
            files.certificate(&path, certificate);
        }
        Ok(())
    }

    pub fn kubeconfig(&self, name: &str, subject: &Subject, files: &mut Files) -> Result<()> {
        let path = self.config.dir.kubeconfig(name);
        let text = fs::optional(read_credential(&path))?.filter(|text| !text.trim().is_empty());
        let old = text.as_deref().and_then(Kubeconfig::parse);
        if text.is_some() && old.is_none() {
            // A kubelet that rotates its own certificate has such a file.
            step::warn(format!(
                "{path} is left alone, and not renewed: it does not embed one cluster and one user, \
                 with each value on a line of its own"
            ));
            return Ok(());
        }
        let key = old.as_ref().and_then(|old| Key::parse(&old.key).ok()).map_or_else(Key::generate, Ok)?;
        let old_certificate = old.as_ref().map(|old| &*old.certificate);
        let existing = old_certificate.and_then(|text| Certificate::parse(text).ok());
        let renewed = self.renewal(&path, subject, &key, existing.as_ref())?;
        let new = Kubeconfig {
            server: match (&self.config.server, &old) {
                (None, Some(old)) => old.server.clone(),
                _ => self.config.server().to_string(),
            },
            ca: self.authority.certificate.pem.clone(),
            certificate: renewed.as_ref().map(|new| &*new.pem).or(old_certificate).unwrap_or_default().into(),
            key: key.pem,
        };
        if old.as_ref() != Some(&new) {
            files.private(&path, text.map_or_else(|| new.new_file(&subject.common_name), |text| new.update(&text)));
        }
        Ok(())
    }

    /// A new certificate, unless the existing one will do.
    fn renewal(
        &self,
        path: &Path,
        subject: &Subject,
        key: &Key,
        existing: Option<&Certificate>,
    ) -> Result<Option<Certificate>> {
        let ca = &self.authority.certificate;
        let mut subject = subject.clone();
        let mut cause = "it is missing or unreadable".to_owned();
        if let Some(existing) = existing {
            if self.authority.is_new && !existing.is_signed_by(ca) {
                return Err(Error::failed(format!(
                    "{} is missing, but {path} shows that there was one, and a CA is never replaced. \
                     Restore it and its key, or move {} away to start a new cluster",
                    self.config.dir.certificate(self.file),
                    self.config.dir.0,
                )));
            }
            if !existing.has_started() && self.clock_trust == ClockTrust::Unconfirmed {
                return Err(Error::transient(format!("{path} is not valid until {}", existing.starts())));
            }
            let Some(defect) = existing.defect(&subject, key, ca, self.config.renew_before()) else { return Ok(None) };
            step::info(format!("renewing {path}: {defect}"));
            cause = defect;
            // Clients may still use a name that the plan never listed.
            subject.names.extend(existing.names());
        }
        let ca_key = self.authority.key.as_ref().ok_or_else(|| {
            Error::failed(format!(
                "{path} must be issued, as {cause}, but {} is missing",
                self.config.dir.key(self.file)
            ))
        })?;
        let period = clock::choose_validity_period(self.config.validity(), existing);
        Certificate::issue(&subject, key, Some((ca, ca_key)), period).map(Some)
    }
}
