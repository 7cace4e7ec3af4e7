//! Which addresses a request may end up at, once its host's name is resolved.

use std::net::{IpAddr, Ipv4Addr};

use url::Host;

/// How far inside an address lies. A request with one reach may go to that class and those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reach {
    Public,
    Private,
    Metadata,
}

/// Azure's wire server, and the metadata services of Alibaba and Oracle.
const METADATA_V4: [Ipv4Addr; 3] =
    [Ipv4Addr::new(168, 63, 129, 16), Ipv4Addr::new(100, 100, 100, 200), Ipv4Addr::new(192, 0, 0, 192)];

impl Reach {
    pub fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(v4) if v4.is_link_local() || METADATA_V4.contains(&v4) => Self::Metadata,
            IpAddr::V4(v4) => match v4.octets() {
                [0 | 10 | 127, ..] | [100, 64..128, ..] | [172, 16..32, ..] | [192, 168, ..] | [224..=255, ..] => {
                    Self::Private
                }
                _ => Self::Public,
            },
            IpAddr::V6(v6) => match v6.segments() {
                // Link-local, then the metadata services of AWS and of Google.
                [0xfe80..0xfec0, ..] | [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => Self::Metadata,
                // NAT64 carries an IPv4 address in the low bits.
                [0x64, 0xff9b, 0, 0, 0, 0, ..] => Self::of(Ipv4Addr::from_bits(v6.to_bits() as u32).into()),
                [0 | 0xfc00..=0xffff, ..] => Self::Private,
                _ => Self::Public,
            },
        }
    }

    /// The class of a host, where it shows without a look-up.
    pub fn of_host<S: AsRef<str>>(host: &Host<S>) -> Option<Self> {
        match host {
            Host::Ipv4(address) => Some(Self::of((*address).into())),
            Host::Ipv6(address) => Some(Self::of((*address).into())),
            Host::Domain(name) => (name.as_ref() == "metadata.google.internal").then_some(Self::Metadata),
        }
    }

    /// Gives the reason for refusing an address.
    pub fn admit(self, class: Self) -> Result<(), &'static str> {
        match class {
            _ if class <= self => Ok(()),
            Self::Metadata => Err("a metadata address, which needs a grant that names it"),
            _ => Err("a private address, and the redirect came from a public one"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Reach::{self, *};

    #[test]
    fn addresses_are_classed_in_every_spelling() {
        let cases = [
            ("169.254.169.254", Metadata),
            ("::ffff:169.254.169.254", Metadata),
            ("64:ff9b::a9fe:a9fe", Metadata),
            ("fd00:ec2::254", Metadata),
            ("fe80::a9fe:a9fe", Metadata),
            ("168.63.129.16", Metadata),
            ("127.0.0.1", Private),
            ("0.0.0.0", Private),
            ("::1", Private),
            ("172.31.0.1", Private),
            ("100.64.0.1", Private),
            ("fd12::1", Private),
            ("172.32.0.1", Public),
            ("2001:db8::1", Public),
        ];
        for (address, class) in cases {
            assert_eq!(Reach::of(address.parse().unwrap()), class, "{address}");
        }
    }

    #[test]
    fn a_reach_refuses_what_lies_further_in() {
        assert!(Private.admit(Public).is_ok() && Metadata.admit(Metadata).is_ok());
        assert!(Private.admit(Metadata).unwrap_err().contains("needs a grant that names it"));
        assert!(Public.admit(Private).unwrap_err().contains("came from a public one"));
    }
}
