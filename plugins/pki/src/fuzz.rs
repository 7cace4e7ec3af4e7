use bootwright_fuzz::{fuzz, samples};

use crate::certificate::Certificate;
use crate::key::encode_pem;

fn examine(text: &str) -> bool {
    let Ok(certificate) = Certificate::parse(text) else { return false };
    let facts = (certificate.starts(), certificate.ends(), certificate.names(), certificate.is_authority());
    std::hint::black_box((facts, certificate.is_signed_by(&certificate)));
    true
}

/// As PEM, and as the DER inside, which a change to base64 would seldom leave whole.
#[test]
fn certificate() {
    let texts = samples("tests/fixtures/certificates", |_| true);
    let insides = texts.iter().map(|text| pem::parse(text).unwrap().into_contents());
    fuzz("certificate", insides.chain(texts.iter().cloned().map(Into::into)), |bytes| {
        examine(&String::from_utf8_lossy(bytes)) || examine(&encode_pem("CERTIFICATE", bytes.into()))
    });
}
