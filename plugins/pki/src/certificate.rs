//! Issues certificates, and judges those that exist.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::ops::Range;

use bootwright_sdk::prelude::*;
use sha2::{Digest, Sha256};
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::builder::profile::BuilderProfile;
use x509_cert::builder::{self, CertificateBuilder};
use x509_cert::der::asn1::{Ia5String, OctetString};
use x509_cert::der::oid::db::rfc4519::{COMMON_NAME, ORGANIZATION_NAME};
use x509_cert::der::oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH};
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::{Any, DateTime, Decode, Encode, Tag};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages, SubjectAltName,
    SubjectKeyIdentifier,
};
use x509_cert::name::{Name, RdnSequence};
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::SubjectPublicKeyInfoRef;
use x509_cert::time::{Time, Validity};
use x509_cert::{SubjectPublicKeyInfo, TbsCertificate};

use crate::key::{self, Key};

/// The groups that have every permission in a cluster.
pub const ADMINS_GROUP: &str = "kubeadm:cluster-admins";
pub const MASTERS_GROUP: &str = "system:masters";

/// A DNS name or an IP address.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum HostName {
    Dns(String),
    Ip(IpAddr),
}

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
        let is_label =
            |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        match name.parse() {
            Ok(ip) => Ok(Self::Ip(ip)),
            Err(_) if name.trim_prefix("*.").split('.').all(is_label) => Ok(Self::Dns(name)),
            Err(_) => Err(format!("`{text}` is neither a DNS name nor an IP address")),
        }
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => name.fmt(f),
            Self::Ip(ip) => ip.fmt(f),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Authority,
    Server,
    Client,
    ServerAndClient,
}

impl Role {
    fn purposes(self) -> &'static [ObjectIdentifier] {
        match self {
            Self::Authority => &[],
            Self::Server => &[ID_KP_SERVER_AUTH],
            Self::Client => &[ID_KP_CLIENT_AUTH],
            Self::ServerAndClient => &[ID_KP_SERVER_AUTH, ID_KP_CLIENT_AUTH],
        }
    }
}

/// What a certificate must say.
#[derive(Clone)]
pub struct Subject {
    pub role: Role,
    pub common_name: String,
    pub group: Option<&'static str>,
    pub names: BTreeSet<HostName>,
}

impl Subject {
    pub fn new(role: Role, common_name: &str) -> Self {
        Self { role, common_name: common_name.into(), group: None, names: BTreeSet::new() }
    }

    fn attributes(&self) -> impl Iterator<Item = (ObjectIdentifier, &str)> {
        self.group.map(|group| (ORGANIZATION_NAME, group)).into_iter().chain([(COMMON_NAME, &*self.common_name)])
    }

    fn distinguished_name(&self) -> builder::Result<Name> {
        let mut sequence = RdnSequence::default();
        for (oid, text) in self.attributes() {
            let value = Any::new(Tag::Utf8String, text.as_bytes())?;
            sequence.push(vec![AttributeTypeAndValue { oid, value }].try_into()?);
        }
        Ok(Name::hazmat_from_rdn_sequence(sequence))
    }

    fn alternative_names(&self) -> builder::Result<SubjectAltName> {
        let names = self.names.iter().map(|name| {
            Ok(match name {
                HostName::Dns(name) => GeneralName::DnsName(Ia5String::new(name)?),
                HostName::Ip(IpAddr::V4(ip)) => GeneralName::IpAddress(OctetString::new(ip.octets())?),
                HostName::Ip(IpAddr::V6(ip)) => GeneralName::IpAddress(OctetString::new(ip.octets())?),
            })
        });
        names.collect::<builder::Result<_>>().map(SubjectAltName)
    }
}

pub struct Certificate {
    parsed: x509_cert::Certificate,
    /// The whole file, which may hold a chain.
    pub pem: String,
}

impl Certificate {
    pub fn parse(text: &str) -> Result<Self> {
        let blocks = pem::parse_many(text).unwrap_or_default();
        let first = blocks.iter().find(|block| block.tag() == "CERTIFICATE");
        let parsed = first.and_then(|block| x509_cert::Certificate::from_der(block.contents()).ok());
        Ok(Self { parsed: parsed.ok_or_else(|| Error::failed("it is not a certificate in PEM"))?, pem: text.into() })
    }

    /// Without an `issuer`, it is self-signed.
    pub fn issue(subject: &Subject, key: &Key, issuer: Option<(&Self, &Key)>, period: Range<u64>) -> Result<Self> {
        let build = || -> builder::Result<_> {
            let name = subject.distinguished_name()?;
            let issuer_name = issuer.map_or(&name, |(ca, _)| ca.body().subject()).clone();
            let profile = Profile { issuer: issuer_name, subject: name, extensions: Vec::new() };
            let serial = SerialNumber::new(&step::random_bytes(16))?;
            let mut builder = CertificateBuilder::new(profile, serial, encode_validity(&period)?, key.public.clone())?;
            let ca = subject.role == Role::Authority;
            builder.add_extension((true, &BasicConstraints { ca, path_len_constraint: None }))?;
            if ca {
                builder.add_extension((true, &KeyUsage(KeyUsages::DigitalSignature | KeyUsages::KeyCertSign)))?;
                let digest = Sha256::digest(key.public.subject_public_key.raw_bytes());
                builder.add_extension((false, &SubjectKeyIdentifier(OctetString::new(&digest[..20])?)))?;
            } else {
                builder.add_extension((true, &KeyUsage(KeyUsages::DigitalSignature.into())))?;
                builder.add_extension((false, &ExtendedKeyUsage(subject.role.purposes().into())))?;
            }
            if let Some(SubjectKeyIdentifier(id)) = issuer.and_then(|(ca, _)| ca.extension()) {
                let identifier = AuthorityKeyIdentifier { key_identifier: Some(id), ..Default::default() };
                builder.add_extension((false, &identifier))?;
            }
            if !subject.names.is_empty() {
                builder.add_extension((false, &subject.alternative_names()?))?;
            }
            Self::sign(builder, issuer.map_or(key, |(_, key)| key))
        };
        build().context(format_args!("cannot issue a certificate for {}", subject.common_name))
    }

    /// A copy of this self-signed certificate that differs only in its validity period, so that it verifies the same
    /// certificates.
    pub fn reissue(&self, key: &Key, period: Range<u64>) -> Result<Self> {
        let build = || -> builder::Result<_> {
            let body = self.body();
            let extensions = body.extensions().cloned().unwrap_or_default();
            let profile = Profile { issuer: body.issuer().clone(), subject: body.subject().clone(), extensions };
            let serial = body.serial_number().clone();
            Self::sign(CertificateBuilder::new(profile, serial, encode_validity(&period)?, key.public.clone())?, key)
        };
        build().context("cannot reissue the CA certificate")
    }

    fn sign(builder: CertificateBuilder<Profile>, key: &Key) -> builder::Result<Self> {
        let parsed = key.sign(builder)?;
        Ok(Self { pem: key::encode_pem("CERTIFICATE", parsed.to_der()?), parsed })
    }

    /// Whether it is self-signed and the only certificate in its file.
    pub fn is_single_root(&self) -> bool {
        self.pem.matches("-----BEGIN").count() == 1 && self.is_signed_by(self)
    }

    fn body(&self) -> &TbsCertificate {
        self.parsed.tbs_certificate()
    }

    fn extension<T: for<'a> Decode<'a> + AssociatedOid>(&self) -> Option<T> {
        self.body().get_extension().ok()?.map(|(_critical, extension)| extension)
    }

    pub fn public_key(&self) -> &SubjectPublicKeyInfo {
        self.body().subject_public_key_info()
    }

    pub fn is_authority(&self) -> bool {
        self.extension::<BasicConstraints>().is_some_and(|constraints| constraints.ca)
    }

    pub fn is_signed_by(&self, ca: &Self) -> bool {
        self.signature_defect(ca).is_none()
    }

    fn signature_defect(&self, ca: &Self) -> Option<&'static str> {
        let (algorithm, message) = (self.parsed.signature_algorithm().oid, self.body().to_der().unwrap_or_default());
        match key::verifies(ca.public_key(), algorithm, &message, self.parsed.signature().raw_bytes()) {
            Some(true) if self.body().issuer() == ca.body().subject() => None,
            Some(_) => Some("another CA signed it"),
            None => Some("its signature is not ECDSA or PKCS #1 RSA over SHA-256, SHA-384 or SHA-512"),
        }
    }

    pub fn starts(&self) -> DateTime {
        self.body().validity().not_before.to_date_time()
    }

    pub fn ends(&self) -> DateTime {
        self.body().validity().not_after.to_date_time()
    }

    /// In Unix seconds.
    pub fn get_validity_period(&self) -> Range<u64> {
        self.starts().unix_duration().as_secs()..self.ends().unix_duration().as_secs()
    }

    pub fn has_started(&self) -> bool {
        self.get_validity_period().start <= step::unix_time()
    }

    pub fn ends_within(&self, time: Duration) -> bool {
        self.get_validity_period().end <= step::unix_time().saturating_add(time.0.as_secs())
    }

    pub fn names(&self) -> BTreeSet<HostName> {
        let names = self.extension::<SubjectAltName>().map(|names| names.0).unwrap_or_default();
        let known = names.iter().filter_map(|name| match name {
            GeneralName::DnsName(name) => Some(HostName::Dns(name.as_str().to_ascii_lowercase())),
            GeneralName::IpAddress(octets) => {
                let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
                v4.or_else(|_| <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from)).ok().map(HostName::Ip)
            }
            _ => None,
        });
        known.collect()
    }

    fn has_attribute(&self, (oid, text): (ObjectIdentifier, &str)) -> bool {
        self.body().subject().iter().any(|stated| stated.oid == oid && stated.value.value() == text.as_bytes())
    }

    /// A group with every permission that this certificate has, and `subject` does not.
    pub fn find_excess_group(&self, subject: &Subject) -> Option<&'static str> {
        let is_excess = |group: &&str| subject.group != Some(*group) && self.has_attribute((ORGANIZATION_NAME, *group));
        [ADMINS_GROUP, MASTERS_GROUP].into_iter().find(is_excess)
    }

    /// Why this certificate will not do, if it will not.
    pub fn defect(&self, subject: &Subject, key: &Key, ca: &Self, renew_before: Duration) -> Option<String> {
        let serves = |usage: ExtendedKeyUsage| subject.role.purposes().iter().all(|purpose| usage.0.contains(purpose));
        if self.ends_within(renew_before) {
            Some(format!("it ends at {}", self.ends()))
        } else if !self.has_started() {
            Some(format!("it is not valid until {}", self.starts()))
        } else if let Some(name) = subject.names.difference(&self.names()).next() {
            Some(format!("it lacks the name {name}"))
        } else if !subject.attributes().all(|attribute| self.has_attribute(attribute))
            || !self.extension().is_none_or(serves)
        {
            Some("it is for another subject or use".into())
        } else if *self.public_key() != key.public {
            Some(match self.find_excess_group(subject) {
                Some(group) => format!("it has the group {group}, which it does not need"),
                None => "it does not match its key".into(),
            })
        } else {
            self.signature_defect(ca).map(Into::into)
        }
    }
}

fn encode_validity(period: &Range<u64>) -> builder::Result<Validity> {
    let encode_time = |seconds| DateTime::from_unix_duration(Duration::seconds(seconds).0).map(Time::from);
    Ok(Validity::new(encode_time(period.start)?, encode_time(period.end)?))
}

struct Profile {
    issuer: Name,
    subject: Name,
    extensions: Vec<Extension>,
}

impl BuilderProfile for Profile {
    fn get_issuer(&self, _: &Name) -> Name {
        self.issuer.clone()
    }

    fn get_subject(&self) -> Name {
        self.subject.clone()
    }

    fn build_extensions(
        &self,
        _: SubjectPublicKeyInfoRef<'_>,
        _: SubjectPublicKeyInfoRef<'_>,
        _: &TbsCertificate,
    ) -> builder::Result<Vec<Extension>> {
        Ok(self.extensions.clone())
    }
}
