//! Private keys. New ones are P-256; P-384 and RSA are read too, because kubeadm and users' CAs use them.

use bootwright_sdk::prelude::*;
use p256::ecdsa::signature::hazmat::PrehashVerifier;
use p256::ecdsa::{DerSignature, SigningKey, VerifyingKey};
use p256::pkcs8::{DecodePrivateKey, DecodePublicKey};
use pem::{EncodeConfig, LineEnding, Pem};
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs1v15;
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_cert::SubjectPublicKeyInfo;
use x509_cert::builder::Builder;
use x509_cert::der::Encode;
use x509_cert::der::oid::db::rfc5912::{
    ECDSA_WITH_SHA_256, ECDSA_WITH_SHA_384, ECDSA_WITH_SHA_512, SHA_256_WITH_RSA_ENCRYPTION,
    SHA_384_WITH_RSA_ENCRYPTION, SHA_512_WITH_RSA_ENCRYPTION,
};
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};

pub struct Key {
    signer: Signer,
    pub public: SubjectPublicKeyInfo,
    pub pem: String,
}

enum Signer {
    P256(SigningKey),
    P384(p384::ecdsa::SigningKey),
    Rsa(pkcs1v15::SigningKey<Sha256>),
}

impl Key {
    pub fn generate() -> Result<Self> {
        let key = loop {
            // One draw in four billion lies outside the curve's order.
            if let Ok(key) = SigningKey::from_slice(&step::random_bytes(32)) {
                break key;
            }
        };
        // Encoded here, because the library's encoder would work out the public key a second time.
        let point = key.verifying_key().to_sec1_point(false);
        let der = sec1::EcPrivateKey {
            private_key: &key.to_bytes(),
            parameters: Some(p256::NistP256::OID.into()),
            public_key: Some(point.as_bytes()),
        }
        .to_der();
        Self::new(Signer::P256(key), encode_pem("EC PRIVATE KEY", der.context("a new key")?))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let blocks = pem::parse_many(text).unwrap_or_default();
        let signer = blocks.iter().find_map(|block| {
            let der = block.contents();
            let rsa = |key: rsa::PrivateKey| Signer::Rsa(key.into());
            match block.tag() {
                "EC PRIVATE KEY" => (p256::SecretKey::from_sec1_der(der).ok().map(|key| Signer::P256(key.into())))
                    .or_else(|| p384::SecretKey::from_sec1_der(der).ok().map(|key| Signer::P384(key.into()))),
                "RSA PRIVATE KEY" => rsa::PrivateKey::from_pkcs1_der(der).ok().map(rsa),
                "PRIVATE KEY" => (SigningKey::from_pkcs8_der(der).ok().map(Signer::P256))
                    .or_else(|| p384::ecdsa::SigningKey::from_pkcs8_der(der).ok().map(Signer::P384))
                    .or_else(|| rsa::PrivateKey::from_pkcs8_der(der).ok().map(rsa)),
                _ => None,
            }
        });
        let signer = signer.ok_or_else(|| Error::failed("it is not an unencrypted P-256, P-384 or RSA key in PEM"))?;
        Self::new(signer, text.into())
    }

    fn new(signer: Signer, pem: String) -> Result<Self> {
        step::mark_secret(&pem);
        let public = match &signer {
            Signer::P256(key) => SubjectPublicKeyInfo::from_key(key.verifying_key()),
            Signer::P384(key) => SubjectPublicKeyInfo::from_key(key.verifying_key()),
            Signer::Rsa(key) => SubjectPublicKeyInfo::from_key(&key.as_ref().to_public_key()),
        };
        Ok(Self { signer, public: public.context("a public key")?, pem })
    }

    pub fn public_pem(&self) -> Result<String> {
        Ok(encode_pem("PUBLIC KEY", self.public.to_der().context("a public key")?))
    }

    /// Whether `text` is a list of PEM public keys without this one. False for any other format that Kubernetes reads.
    pub fn is_missing_from(&self, text: &str) -> bool {
        let der = self.public.to_der().unwrap_or_default();
        let blocks = pem::parse_many(text);
        blocks.is_ok_and(|blocks| blocks.iter().all(|block| block.tag() == "PUBLIC KEY" && block.contents() != der))
    }

    pub fn sign<B: Builder>(&self, builder: B) -> x509_cert::builder::Result<B::Output> {
        match &self.signer {
            Signer::P256(key) => builder.build::<_, DerSignature>(key),
            Signer::P384(key) => builder.build::<_, p384::ecdsa::DerSignature>(key),
            Signer::Rsa(key) => builder.build::<_, pkcs1v15::Signature>(key),
        }
    }
}

/// Whether the key's holder signed the message. `None` for an algorithm that is not known here.
pub fn verifies(
    public: &SubjectPublicKeyInfo,
    algorithm: ObjectIdentifier,
    message: &[u8],
    signature: &[u8],
) -> Option<bool> {
    let verify = match algorithm {
        ECDSA_WITH_SHA_256 | SHA_256_WITH_RSA_ENCRYPTION => verifies_by::<Sha256>,
        ECDSA_WITH_SHA_384 | SHA_384_WITH_RSA_ENCRYPTION => verifies_by::<Sha384>,
        ECDSA_WITH_SHA_512 | SHA_512_WITH_RSA_ENCRYPTION => verifies_by::<Sha512>,
        _ => return None,
    };
    Some(verify(&public.to_der().unwrap_or_default(), message, signature))
}

fn verifies_by<D: Digest + AssociatedOid>(public: &[u8], message: &[u8], signature: &[u8]) -> bool {
    let digest = D::digest(message);
    if let Ok(key) = VerifyingKey::from_public_key_der(public) {
        return DerSignature::try_from(signature).and_then(|signature| key.verify_prehash(&digest, &signature)).is_ok();
    }
    if let Ok(key) = p384::ecdsa::VerifyingKey::from_public_key_der(public) {
        let signature = p384::ecdsa::DerSignature::try_from(signature);
        return signature.and_then(|signature| key.verify_prehash(&digest, &signature)).is_ok();
    }
    rsa::PublicKey::from_public_key_der(public).map(pkcs1v15::VerifyingKey::<D>::new).is_ok_and(|key| {
        pkcs1v15::Signature::try_from(signature).and_then(|signature| key.verify_prehash(&digest, &signature)).is_ok()
    })
}

pub fn encode_pem(tag: &str, der: Vec<u8>) -> String {
    pem::encode_config(&Pem::new(tag, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}
