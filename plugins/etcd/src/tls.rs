//! A member's certificates.

use bootwright_cluster::{Flags, Layout, mutual_tls_from};
use bootwright_sdk::fs::{Content, NewFile};
use bootwright_sdk::http::Transport;
use bootwright_sdk::prelude::*;

use crate::member::Member;

/// Each certificate, and the start of its flags.
const PAIRS: [(&str, &str); 2] = [("etcd/server", ""), ("etcd/peer", "peer-")];
const CLIENT: &str = "etcd/healthcheck-client";

pub struct Tls<'a> {
    pki: &'a Layout,
    /// The keys are root's, so a member with a user of its own reads copies: their owner and directory.
    copies: Option<(&'a str, Path)>,
}

impl<'a> Tls<'a> {
    pub fn of(member: &Member<'a>) -> Option<Self> {
        let pki = member.config.pki.as_ref()?;
        let directory = pki.pki().join("etcd/members").join(&member.name);
        Some(Self { pki, copies: member.config.user.as_deref().map(|user| (user, directory)) })
    }

    pub fn grant(&self, grants: Grants) -> Grants {
        // Not the directory, which has the CA's key.
        let pairs = PAIRS.iter().map(|(pair, _)| *pair).chain([CLIENT]);
        let files = pairs.flat_map(|pair| [self.pki.certificate(pair), self.pki.key(pair)]);
        let grants = files.fold(grants.read(self.pki.certificate("etcd/ca")), Grants::read);
        self.copies.iter().fold(grants, |grants, (_, directory)| grants.write(directory))
    }

    fn key(&self, pair: &str) -> Path {
        match &self.copies {
            Some((_, directory)) => directory.join(&format!("{}.key", pair.trim_start_matches("etcd/"))),
            None => self.pki.key(pair),
        }
    }

    pub fn copy_keys(&self) -> Result<()> {
        let Some((user, _)) = self.copies else { return Ok(()) };
        let copy = |(pair, _)| NewFile {
            path: self.key(pair).to_string(),
            content: Content::CopyOf(self.pki.key(pair).to_string()),
            attributes: Attributes::mode(0o600).owned_by(Some(user)),
        };
        fs::write_all(&PAIRS.map(copy)).map(drop)
    }

    /// All that etcd reads.
    pub fn files(&self) -> Vec<String> {
        let pairs = PAIRS.iter().flat_map(|(pair, _)| [self.pki.certificate(pair), self.key(pair)]);
        pairs.chain([self.pki.certificate("etcd/ca")]).map(|path| path.to_string()).collect()
    }

    pub fn add_flags(&self, flags: &mut Flags) {
        for (pair, start) in PAIRS {
            flags
                .set(&format!("{start}cert-file"), self.pki.certificate(pair))
                .set(&format!("{start}key-file"), self.key(pair))
                .set(&format!("{start}trusted-ca-file"), self.pki.certificate("etcd/ca"))
                .set(&format!("{start}client-cert-auth"), true);
        }
    }

    pub fn client(&self) -> Result<Transport> {
        mutual_tls_from(&self.pki.certificate("etcd/ca"), &self.pki.certificate(CLIENT), &self.pki.key(CLIENT))
    }
}
