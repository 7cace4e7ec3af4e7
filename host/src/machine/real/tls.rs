//! TLS settings, and TLS errors in plain words.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::error::{Error, Result};
use crate::machine::Tls;

/// With `secure` false the result trusts nothing, and costs nothing to build.
pub fn config(tls: &Tls, secure: bool, multiplex: bool) -> Result<ClientConfig> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but aws-lc would add megabytes to the binary"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone());
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::failed)?;
    if !secure {
        return Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
    }
    let chain = match tls.skip_verify {
        true => None,
        false => {
            let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots(tls)?), provider.clone());
            Some(verifier.build().map_err(Error::failed)?)
        }
    };
    let name = tls.server_name.clone().map(ServerName::try_from).transpose();
    let name = name.map_err(|cause| Error::invalid(format!("the TLS server name: {cause}")))?;
    let verifier = Verifier { chain, name, algorithms: provider.signature_verification_algorithms };
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match &tls.identity {
        None => builder.with_no_client_auth(),
        Some(pem) => {
            let key = PrivateKeyDer::from_pem_slice(pem.as_bytes());
            let key = key.map_err(|_| Error::invalid("the client certificate comes with no PEM private key"))?;
            let config = builder.with_client_auth_cert(certificates(pem, "the client certificate")?, key);
            config.map_err(|cause| Error::invalid(format!("the client certificate is unusable: {cause}")))?
        }
    };
    config.alpn_protocols = multiplex.then(|| b"h2".to_vec()).into_iter().chain([b"http/1.1".to_vec()]).collect();
    Ok(config)
}

fn certificates(pem: &str, subject: &str) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let parsed = parsed.ok().filter(|certificates| !certificates.is_empty());
    parsed.ok_or_else(|| Error::invalid(format!("{subject} holds no valid PEM certificate")))
}

fn roots(tls: &Tls) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &tls.ca {
        Some(pem) => certificates(pem, "the CA")?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err(Error::failed(
            "there is no CA to trust: install the machine's CA certificates, or give a valid one",
        ));
    }
    Ok(roots)
}

#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    name: Option<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.chain {
            Some(chain) => chain.verify_server_cert(leaf, intermediates, self.name.as_ref().unwrap_or(host), ocsp, now),
            None => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

pub fn explain(error: &rustls::Error) -> Error {
    let date = |time: &UnixTime| humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()));
    match error {
        // Early in a boot the clock is often wrong in either direction, and about to be set.
        rustls::Error::InvalidCertificate(CertificateError::NotValidYetContext { time, not_before }) => {
            Error::transient(format!(
                "the server's certificate is not yet valid: it starts at {}, and this machine's clock says {}",
                date(not_before),
                date(time)
            ))
        }
        rustls::Error::InvalidCertificate(CertificateError::ExpiredContext { time, not_after }) => {
            Error::transient(format!(
                "the server's certificate expired at {}, and this machine's clock says {}",
                date(not_after),
                date(time)
            ))
        }
        rustls::Error::InvalidCertificate(CertificateError::Expired | CertificateError::NotValidYet)
        | rustls::Error::AlertReceived(rustls::AlertDescription::CertificateExpired) => {
            Error::transient(format!("TLS: {error}; check the certificate's validity period and both machines' clocks"))
        }
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            Error::failed("the server's certificate is not signed by a trusted CA: give the CA that signed it")
        }
        other => Error::failed(format!("TLS: {other}")),
    }
}
