//! What the step asks of other members.

use bootwright_cluster::{Endpoint, PROBE_TIMEOUT};
use bootwright_sdk::http::{Request, Response, Transport};
use bootwright_sdk::prelude::*;
use serde_json::{Value as Json, json};

use crate::member::Member;
use crate::version::Version;

const MEMBER_API: &str = "/v3/cluster/member";
const ROSTER: &str = "/members";
/// A machine that is off says nothing, and neither does one that drops a change because another is under way.
const GLANCE: Duration = Duration::seconds(3);

/// Parts of the refusals that time, or a fresh look at the members, resolves.
const PASSING: [&str; 7] = [
    "in sync with leader",
    "unhealthy cluster",
    "too many learner",
    "not enough started members",
    "Peer URLs already exists",
    "member not found",
    "can only promote a learner member",
];

pub fn grant(member: &Member, grants: Grants) -> Grants {
    if !member.peers.exist() {
        return grants;
    }
    let grants = member.peers.contacts.iter().fold(grants, |grants, url| {
        let grants = grants.http("GET", &url.at("/health")).http("GET", &url.at("/metrics"));
        grants.http("POST", &url.at(MEMBER_API)).http_safe("POST", &url.at(&format!("{MEMBER_API}/list")), None)
    });
    let peer_urls = member.peers.others.iter().map(|other| &other.peer_url).chain([&member.peer_url]);
    peer_urls.fold(grants, |grants, url| grants.http("GET", &url.at(ROSTER)))
}

/// The gateway gives 64 bits as decimal text.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Id(pub u64);

impl TryFrom<String> for Id {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl std::fmt::Display for Id {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

#[derive(Deserialize)]
pub struct Entry {
    #[serde(rename = "ID")]
    pub id: Id,
    /// Empty until it has started.
    #[serde(default)]
    pub name: String,
    #[serde(default, rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    pub is_learner: bool,
}

impl Entry {
    pub fn is_at(&self, peer_url: &Endpoint) -> bool {
        peer_url.is_among(&self.peer_urls)
    }
}

#[derive(Deserialize)]
struct Header {
    cluster_id: Id,
}

#[derive(Deserialize)]
struct Listing {
    header: Header,
    members: Vec<Entry>,
}

/// What a peer URL tells, which it does even without a quorum.
pub struct Roster {
    /// In hexadecimal.
    pub cluster: String,
    pub names: Vec<String>,
    /// The members whose start this one has applied from its log.
    pub started_ids: Vec<Id>,
}

pub struct Remote<'a> {
    pub transport: Transport,
    pub contacts: &'a [Endpoint],
}

/// A cluster that had a quorum just now.
pub struct Quorum<'a> {
    transport: &'a Transport,
    /// The client URLs of the voters that answered. Never empty.
    voters: Vec<&'a Endpoint>,
    pub cluster: Id,
    pub members: Vec<Entry>,
}

impl Remote<'_> {
    /// GETs a path of each at once. Another machine may come right, so every failure is transient.
    fn glance(&self, urls: &[&Endpoint], path: &str) -> Vec<Result<Response>> {
        // The header asks for HTTP/1.1: on a peer URL, etcd takes all HTTP/2 for gRPC.
        let request = |url: &&Endpoint| Request::get(url.at(path)).header("connection", "keep-alive").timeout(GLANCE);
        let requests: Vec<_> = urls.iter().map(request).collect();
        let replies = http::send_all(&self.transport, &requests, 16).into_iter().zip(urls);
        let checked = replies.map(|(reply, url)| reply.and_then(|reply| reply.success().context(url)));
        checked.map(|reply| reply.map_err(passing)).collect()
    }

    pub fn rosters(&self, peer_urls: &[&Endpoint]) -> Vec<Result<Roster>> {
        let read = |reply: Response| {
            let members: Vec<Json> = reply.json().map_err(passing)?;
            Ok(Roster {
                cluster: reply.header("x-etcd-cluster-id").unwrap_or_default().into(),
                names: members.iter().filter_map(|member| member["name"].as_str().map(Into::into)).collect(),
                started_ids: (members.iter().filter(|member| member["clientURLs"].is_array()))
                    .filter_map(|member| member["id"].as_u64().map(Id))
                    .collect(),
            })
        };
        self.glance(peer_urls, ROSTER).into_iter().map(|reply| reply.and_then(read)).collect()
    }

    /// For each of `contacts`; `None` if it does not answer.
    pub fn get_versions(&self) -> Vec<Option<Version>> {
        let replies = self.glance(&self.contacts.iter().collect::<Vec<_>>(), "/metrics");
        replies.into_iter().map(|reply| Version::parse_metrics(&reply.ok()?.text())).collect()
    }

    /// A member is healthy once a read has gone through its log, so the list that it then gives is current.
    pub fn quorum(&self) -> Result<Quorum<'_>> {
        let contacts: Vec<_> = self.contacts.iter().collect();
        let (mut found, mut causes) = (None::<Quorum>, Vec::new());
        for (url, health) in contacts.iter().zip(self.glance(&contacts, "/health")) {
            // A learner refuses to list.
            let listing = health.and_then(|_| call(&self.transport, url, "list", json!({}))?.json::<Listing>());
            match (listing, &mut found) {
                (Err(error), _) => causes.push(error.message),
                (Ok(Listing { header, members }), None) => {
                    let (transport, cluster) = (&self.transport, header.cluster_id);
                    found = Some(Quorum { transport, voters: vec![url], cluster, members });
                }
                (Ok(listing), Some(first)) if listing.header.cluster_id == first.cluster => first.voters.push(url),
                (Ok(listing), Some(first)) => {
                    return Err(Error::failed(format!(
                        "{} is in cluster {}, but {url} is in {}. Stop the one whose data you do not want",
                        first.voters[0], first.cluster, listing.header.cluster_id
                    )));
                }
            }
        }
        found.ok_or_else(|| Error::transient(format!("no member has a quorum ({})", causes.join("; "))))
    }
}

impl Quorum<'_> {
    /// Whether a voter hears from it. This holds for a member that this machine cannot reach, too.
    pub fn hears(&self, id: Id) -> Result<bool> {
        let label = format!("Remote=\"{id}\"");
        for url in &self.voters {
            let metrics = self.transport.fetch(&Request::get(url.at("/metrics")).timeout(PROBE_TIMEOUT))?.text();
            let is_itself = metrics.contains(&format!("etcd_server_id{{server_id=\"{id}\"}}"));
            let mut links = metrics.lines().filter(|line| line.starts_with("etcd_network_active_peers{"));
            if is_itself || links.any(|line| line.contains(&label) && !line.ends_with(" 0")) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn change(&self, verb: &str, body: Json) -> Result<Response> {
        call(self.transport, self.voters[0], verb, body)
    }

    /// Gives the members, with the new one.
    pub fn add_learner(&self, peer_url: &Endpoint) -> Result<Vec<Entry>> {
        Ok(self.change("add", json!({"peerURLs": [peer_url], "isLearner": true}))?.json::<Listing>()?.members)
    }

    pub fn promote(&self, id: Id) -> Result<()> {
        self.change("promote", json!({"ID": id.0.to_string()})).map(drop)
    }

    pub fn remove(&self, id: Id) -> Result<()> {
        self.change("remove", json!({"ID": id.0.to_string()})).map(drop)
    }
}

fn passing(error: Error) -> Error {
    Error::transient(error.message)
}

fn call(transport: &Transport, url: &Endpoint, verb: &str, body: Json) -> Result<Response> {
    let request = Request::new("POST", url.at(&format!("{MEMBER_API}/{verb}"))).body(body.to_string());
    let reply = http::send(transport, &request.timeout(GLANCE))?;
    let subject = format!("member {verb} at {url}");
    let refusal = reply.json::<Json>().ok().and_then(|said| said["message"].as_str().map(String::from));
    match refusal {
        Some(cause) if PASSING.iter().any(|part| cause.contains(part)) => Err(Error::transient(cause)),
        _ => reply.success(),
    }
    .context(subject)
}
