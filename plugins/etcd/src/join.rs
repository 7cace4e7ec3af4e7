//! How a member with no data gets into its cluster. One member founds it, alone; every other is added as a
//! learner, under a new id. So no id is ever used with two logs.

use bootwright_cluster::{Endpoint, RestartPolicy};
use bootwright_sdk::prelude::*;

use crate::arguments::{Start, generate_token};
use crate::beacon::{self, Beacon};
use crate::daemon::Daemon;
use crate::data::Data;
use crate::history::{self, History};
use crate::member::Member;
use crate::remote::{Entry, Id, Quorum, Remote, Roster};
use crate::version::Version;
use crate::wal::{self, Identity};

const FIRST_WITH_LEARNERS: Version = Version(3, 4, 0);
const SECOND_MEMBER_TIMEOUT: Duration = Duration::seconds(30);

pub struct Joiner<'a> {
    pub member: &'a Member<'a>,
    pub daemon: &'a Daemon<'a>,
    pub remote: Remote<'a>,
}

impl Joiner<'_> {
    /// Leaves it with a log. True if it founded the cluster.
    pub fn enter(&self, history: &History) -> Result<bool> {
        let (member, version) = (self.member, self.daemon.version);
        if version < FIRST_WITH_LEARNERS {
            return Err(Error::failed(format!("`cluster` and `join` need etcd 3.4 or later, and this is {version}")));
        }
        let protected_cluster = member.peers.founder.and(history.get_protected_cluster(member));
        let has_unlisted_peers = history.member_count > member.config.cluster.len();
        let founder = member.peers.founder.filter(|_| protected_cluster.is_none() && !has_unlisted_peers);
        let beacon = Beacon::new(founder);
        self.signal(&beacon)?;
        // The etcd that a killed run had just started may have written its log before the beacon replaced it.
        if wal::identity(&member.data_dir)?.is_some() {
            return Ok(false);
        }
        self.await_signal(&beacon)?;
        let start = wait::until("the cluster", || {
            process::check_service(&member.service())?;
            match self.remote.quorum() {
                Ok(quorum) => self.seek_place(&quorum),
                Err(error) if error.kind != ErrorKind::Transient => Err(error),
                Err(error) => match (founder, protected_cluster) {
                    (Some(founder), _) if founder == member.name => self.found(),
                    (Some(founder), _) => Err(Error::transient(format!(
                        "{}. A new cluster starts at {founder}, once every member is up",
                        error.message
                    ))),
                    (None, Some(cluster)) => {
                        self.require_empty_members(|_| None)?;
                        Err(Error::transient(format!(
                            "no member has data, but this step has run cluster {cluster}. Restore a snapshot, or set \
                             `replace-cluster: \"{cluster}\"` on every member to start a new, empty cluster"
                        )))
                    }
                    (None, None) => Err(error),
                },
            }
        })?;
        let is_learner = matches!(start, Start::Join { .. });
        history::set_promotion_pending(is_learner)?;
        if is_learner {
            return self.run_until_promoted(&start).map(|()| false);
        }
        self.daemon.start(&start)?;
        // The files are being written as they are read.
        process::await_ready(&member.service(), || match Data::read(&member.data_dir) {
            Ok(data) if data.has_had_a_leader() => Ok(true),
            Ok(_) => Err(Error::transient("it has not written its log yet")),
            Err(error) => Err(Error::transient(error.message)),
        })
    }

    /// What answers at this member's own peer URL.
    fn look(&self) -> Result<Roster> {
        self.remote.rosters(&[&self.member.peer_url]).remove(0)
    }

    fn signal(&self, beacon: &Beacon) -> Result<()> {
        let Member { peer_url, data_dir, .. } = self.member;
        if let Some(Roster { cluster, .. }) = self.look().ok().filter(|roster| Beacon::shown_by(roster).is_none()) {
            return Err(Error::failed(format!(
                "{data_dir} holds no data, but a member of cluster {cluster} is alive at {peer_url}, and is left \
                 alone. Check `name` and `data-dir`. To replace that member, stop it, but only if the others have a \
                 quorum without it"
            )));
        }
        self.daemon.start(&Start::Beacon(beacon)).map(drop)
    }

    /// That the beacon answers also proves that the peer URL leads to this machine, and not to a member.
    fn await_signal(&self, beacon: &Beacon) -> Result<()> {
        let peer_url = &self.member.peer_url;
        process::await_ready(&self.member.service(), || match Beacon::shown_by(&self.look()?) {
            Some(shown) if shown.name == beacon.name => Ok(()),
            _ => Err(Error::transient(format!("{peer_url} leads to another etcd: check `name` and the peer URL"))),
        })?;
        beacon::clear(self.member, Some(beacon))
    }

    /// Fails transiently unless every other member reports that it has no data: a majority could be wrong.
    /// `find_objection` may reject a member's report.
    fn require_empty_members(&self, find_objection: impl Fn(&Beacon) -> Option<&'static str>) -> Result<()> {
        let others = &self.member.peers.others;
        let rosters = self.remote.rosters(&others.iter().map(|other| &other.peer_url).collect::<Vec<_>>());
        let objection = |roster: Result<Roster>| match roster.map(|roster| (Beacon::shown_by(&roster), roster.cluster))
        {
            Ok((Some(beacon), _)) => find_objection(&beacon).map(String::from),
            Ok((None, cluster)) => Some(format!("has the data of cluster {cluster}, which has no quorum")),
            Err(error) => Some(format!("does not answer, and may hold data ({})", error.message)),
        };
        let objections: Vec<_> = (others.iter().zip(rosters))
            .filter_map(|(other, roster)| Some(format!("{} {}", other.name, objection(roster)?)))
            .collect();
        if objections.is_empty() { Ok(()) } else { Err(Error::transient(objections.join("; "))) }
    }

    fn found(&self) -> Result<Start<'static>> {
        self.require_empty_members(|beacon| {
            if beacon.permits(&self.member.name) {
                None
            } else if beacon.permits_no_founder() {
                Some("permits no new cluster: it has been in one, or has `join` or `cluster-id`")
            } else {
                Some("waits for another cluster: give all members the same `cluster`")
            }
        })?;
        history::forget_cluster(None)?;
        step::info("no member has data, so this one founds the cluster");
        Ok(Start::Found { token: generate_token() })
    }

    fn seek_place(&self, quorum: &Quorum) -> Result<Start<'static>> {
        let Member { name, peer_url, .. } = self.member;
        let cluster = quorum.cluster.to_string();
        if let Some(pinned) = self.member.pinned_cluster().filter(|pinned| *pinned != cluster) {
            return Err(Error::failed(format!("the others are in cluster {cluster}, but `cluster-id` is {pinned}")));
        }
        let is_local = |url: &&String| url.parse::<Endpoint>().is_ok_and(|url| url.is_loopback());
        let local = quorum.members.iter().flat_map(|entry| &entry.peer_urls).find(is_local);
        if let Some(url) = local.filter(|_| !peer_url.is_loopback()) {
            return Err(Error::failed(format!(
                "cluster {cluster} has a member at {url}, which no other machine can reach. \
                 Run `etcdctl member update` there, and set its `peer-url`"
            )));
        }
        // An add that was made before, whose learner never started.
        let is_unused = |entry: &Entry| entry.is_at(peer_url) && entry.is_learner && entry.name.is_empty();
        let is_former = |entry: &&Entry| (entry.is_at(peer_url) || entry.name == *name) && !is_unused(entry);
        if let Some(former) = quorum.members.iter().find(is_former) {
            self.retire(quorum, former)?;
            return Err(Error::transient("its former self was just removed"));
        }
        let added;
        let members = if quorum.members.iter().any(is_unused) {
            &quorum.members
        } else {
            added = quorum.add_learner(peer_url)?;
            step::changed(format!("added {name} to cluster {cluster} as a learner"));
            &added
        };
        history::forget_cluster(Some(&cluster))?;
        // etcd matches the others by their URLs, and one that has not started has no name.
        let label = |entry: &Entry| if entry.is_at(peer_url) { name.clone() } else { entry.id.to_string() };
        let pairs = members.iter().flat_map(|entry| entry.peer_urls.iter().map(move |url| (label(entry), url.clone())));
        Ok(Start::Join { members: pairs.collect() })
    }

    /// The quorum that just answered did without it, so it stands once the cluster is one smaller.
    fn retire(&self, quorum: &Quorum, former: &Entry) -> Result<()> {
        let subject = format!("member {} at {}", former.id, former.peer_urls.join(", "));
        if quorum.hears(former.id)? {
            return Err(Error::transient(format!(
                "`{}` is {subject}, which is alive and is left alone. Check `name`. To replace that member, stop it, \
                 but only if the others have a quorum without it",
                former.name
            )));
        }
        quorum.remove(former.id)?;
        step::changed(format!("removed {subject}, whose place this one takes"));
        Ok(())
    }

    /// Runs the member as a learner, with no listener for clients, until it is a voter.
    pub fn run_until_promoted(&self, start: &Start) -> Result<()> {
        let (service, restart_policy) = (self.member.service(), RestartPolicy::default());
        let promote_if_started = || -> Result<()> {
            let identity = wal::identity(&self.member.data_dir)?;
            let id = parse_id(&identity.ok_or_else(|| Error::transient("it has not written its log yet"))?)?;
            if !self.look()?.started_ids.contains(&id) {
                return Err(Error::transient("it is catching up with the cluster's log"));
            }
            self.promote(id)
        };
        self.daemon.start(start)?;
        wait::until(&service, || {
            let result = promote_if_started();
            // A new learner exits if the member that it asks first has not applied its addition yet.
            restart_policy.restart_if_exited(&service, || self.daemon.start(start).map(drop))?;
            result
        })?;
        history::set_promotion_pending(false)
    }

    /// For a learner that has no record of a pending promotion, such as one that version 0.1.0 started.
    pub fn become_voter(&self, identity: &Identity) -> Result<()> {
        let id = parse_id(identity)?;
        process::await_ready(&self.member.service(), || {
            if !self.daemon.health.is_learner()? {
                return Ok(());
            }
            self.promote(id)?;
            Err(Error::transient("it was just promoted"))
        })
    }

    fn promote(&self, id: Id) -> Result<()> {
        let quorum = self.remote.quorum()?;
        if quorum.members.iter().any(|entry| entry.id == id && entry.is_learner) {
            quorum.promote(id)?;
            step::changed(format!("promoted {} to a voter", self.member.name));
        }
        Ok(())
    }

    /// The second member restarts once it is a voter, which interrupts the quorum. So the founder keeps the steps that
    /// depend on it waiting until then. The other members were all up a moment ago.
    pub fn await_second_member(&self) -> Result<()> {
        match wait::within(SECOND_MEMBER_TIMEOUT, "a second member", || self.remote.quorum().map(drop)) {
            Err(error) if error.kind == ErrorKind::Transient => step::warn(error.message),
            result => result?,
        }
        Ok(())
    }

    /// Two members that each ran alone are two healthy clusters, whatever list they are given later.
    pub fn refuse_rivals(&self, data: &Data, identity: &Identity) -> Result<()> {
        let strangers: Vec<_> = self.member.peers.others.iter().filter(|other| !data.knows(&other.peer_url)).collect();
        let urls: Vec<_> = strangers.iter().map(|other| &other.peer_url).collect();
        for (other, roster) in strangers.iter().zip(self.remote.rosters(&urls)) {
            if let Some(roster) = roster.ok().filter(|r| r.cluster != identity.cluster && Beacon::shown_by(r).is_none())
            {
                return Err(Error::failed(format!(
                    "this member has the data of cluster {}, but {} has that of {}, and both are left alone. \
                     Stop the one whose data you do not want, and move that data away",
                    identity.cluster, other.name, roster.cluster
                )));
            }
        }
        Ok(())
    }
}

fn parse_id(identity: &Identity) -> Result<Id> {
    u64::from_str_radix(&identity.member, 16).map(Id).context("the member's id")
}
