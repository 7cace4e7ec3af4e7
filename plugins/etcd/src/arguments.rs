//! etcd's command line, for each way in which a member starts.

use bootwright_cluster::{Endpoint, Flags};
use bootwright_sdk::prelude::*;

use crate::beacon::Beacon;
use crate::member::{Member, listener};
use crate::release;
use crate::tls::Tls;
use crate::version::Version;

/// What etcd is told to do if it finds no log. With one, that decides.
pub enum Start<'a> {
    /// Write the log of a new cluster of one.
    Alone {
        token: String,
    },
    /// Write the log of a new cluster, which the others are not to find before this member has restarted.
    Found {
        token: String,
    },
    /// Join these members, each a name and a peer URL, as a learner.
    Join {
        members: Vec<(String, String)>,
    },
    /// Exit. The service outlives the run, and must not come back empty.
    Resume,
    /// As `Resume`, for a member with no peers.
    ResumeAlone,
    /// As `Resume`, for a member that is not promoted yet.
    ResumeAsLearner,
    Beacon(&'a Beacon),
}

impl Member<'_> {
    pub fn command_flags(&self, version: Version, start: &Start, tls: Option<&Tls>) -> Flags {
        let mut flags = Flags::default();
        flags
            .set("name", &self.name)
            .set("data-dir", &self.data_dir)
            .set("advertise-client-urls", &self.client_url)
            .set("listen-client-urls", &self.listen_url)
            .set("initial-advertise-peer-urls", &self.peer_url)
            .set("listen-peer-urls", listener(&self.peer_url))
            .set("initial-cluster", format!("{}={}", self.name, self.peer_url))
            .set("snapshot-count", 10_000);
        if let Some(tls) = tls {
            tls.add_flags(&mut flags);
        }
        let is_tuned = self.flags.names().any(|name| ["heartbeat-interval", "election-timeout"].contains(&name));
        match start {
            Start::Alone { token } => {
                flags.set("initial-cluster-token", token);
                if !is_tuned {
                    shorten_election(&mut flags);
                }
            }
            Start::ResumeAlone => {
                flags.set("initial-cluster-state", "existing");
                // Even a lone member waits out part of an election. A short one would be unsafe among peers, and
                // the service keeps its flags until the next run: so only where no other machine can become one.
                if self.peer_url.is_loopback() && !is_tuned {
                    shorten_election(&mut flags);
                }
            }
            Start::Found { token } => {
                shorten_election(flags.set("initial-cluster-token", token));
                return self.without_clients(flags);
            }
            Start::Join { members } => {
                let members: Vec<_> = members.iter().map(|(name, url)| format!("{name}={url}")).collect();
                flags.set("initial-cluster-state", "existing").set("initial-cluster", members.join(","));
            }
            // It is to ask the other members for its place, and is told of none.
            Start::Resume | Start::ResumeAsLearner => drop(flags.set("initial-cluster-state", "existing")),
            Start::Beacon(beacon) => {
                flags
                    .set("name", &beacon.name)
                    .set("data-dir", beacon.data_dir(self))
                    .set("initial-cluster", format!("{}={}", beacon.name, self.peer_url))
                    .set("initial-cluster-token", &beacon.name)
                    // Until it has elected itself, it stops at once when told to.
                    .set("initial-election-tick-advance", false)
                    .set("election-timeout", 50_000);
                return self.without_clients(flags);
            }
        }
        match self.config.quota {
            Some(quota) if version.0 >= 3 => drop(flags.set("quota-backend-bytes", quota.0)),
            Some(_) => step::info(format!("etcd {version} has no quota, so none is set")),
            None => {}
        }
        flags.overlay(&self.flags);
        release::add_safeguards(&mut flags, version);
        for name in self.flags.names().filter(|name| !self.flags.has(name)) {
            flags.remove(name);
        }
        // Clients on other machines already have this member's URL, and a learner rejects their requests.
        let is_learner = matches!(start, Start::Join { .. } | Start::ResumeAsLearner);
        if is_learner { self.without_clients(flags) } else { flags }
    }

    /// etcd must have a listener for clients. None looks for one on a port that the kernel chooses.
    fn without_clients(&self, mut flags: Flags) -> Flags {
        flags.set("listen-client-urls", Endpoint::loopback(self.listen_url.tls, 0));
        flags
    }
}

/// etcd derives its ids from the peer URL and a token, so with a fixed token all new clusters would have the same id.
pub fn generate_token() -> String {
    hex::encode(step::random_bytes(8))
}

fn shorten_election(flags: &mut Flags) {
    flags.set("heartbeat-interval", 10).set("election-timeout", 50);
}
