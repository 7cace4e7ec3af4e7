//! Whether the member is healthy, and whether what answers is the member at all.

use bootwright_cluster::PROBE_TIMEOUT;
use bootwright_sdk::http::{Request, Transport};
use bootwright_sdk::prelude::*;

use crate::member::Member;
use crate::version::Version;
use crate::wal::{self, Identity};

const START_TIME: &str = "process_start_time_seconds ";
const STATUS: &str = "/v3/maintenance/status";
const MEMBER_ID: &str = "etcd_server_id{server_id=\"";

pub fn grant(member: &Member, grants: Grants) -> Grants {
    let url = member.listen_url.dialled();
    let grants = grants.http("GET", &url.at("/"));
    if member.peers.exist() { grants.http_safe("POST", &url.at(STATUS), None) } else { grants }
}

pub struct Health<'a> {
    member: &'a Member<'a>,
    transport: Transport,
}

impl<'a> Health<'a> {
    pub fn new(member: &'a Member<'a>, client: &Transport) -> Self {
        // This name is in every member's certificate, whatever address it listens on.
        let server_name = member.listen_url.tls.then(|| "localhost".into());
        Self { member, transport: Transport { server_name, ..client.clone() } }
    }

    fn request(&self, path: &str) -> Request {
        Request::get(self.member.listen_url.dialled().at(path)).timeout(PROBE_TIMEOUT)
    }

    fn metrics(&self) -> Result<String> {
        Ok(self.transport.fetch(&self.request("/metrics"))?.text())
    }

    /// Of the process that answers now, if one does.
    pub fn start_time(&self) -> Option<String> {
        find_metric(&self.metrics().ok()?, START_TIME).map(Into::into)
    }

    /// Of the process that answers now, if one does.
    pub fn get_version(&self) -> Option<Version> {
        Version::parse_metrics(&self.metrics().ok()?)
    }

    pub fn is_learner(&self) -> Result<bool> {
        let request = Request::new("POST", self.member.listen_url.dialled().at(STATUS)).body("{}");
        Ok(self.transport.fetch(&request.timeout(PROBE_TIMEOUT))?.json::<serde_json::Value>()?["isLearner"] == true)
    }

    pub fn check(&self) -> Result<()> {
        let reply = http::send(&self.transport, &self.request("/health"))?;
        if reply.status != 503 && reply.success()?.json::<serde_json::Value>()?["health"] == "true" {
            return Ok(());
        }
        Err(Error::transient("it has no leader yet, or an alarm such as NOSPACE, which `etcdctl alarm list` shows"))
    }

    /// `predecessor` is the start time of a process whose answers do not count.
    pub fn identify(&self, predecessor: Option<&str>) -> Result<Identity> {
        let metrics = self.metrics()?;
        if predecessor.is_some() && find_metric(&metrics, START_TIME) == predecessor {
            return Err(Error::transient("the last container still runs"));
        }
        let Member { data_dir, listen_url, .. } = self.member;
        match wal::identity(data_dir)? {
            // Old versions do not give their id.
            Some(identity) if find_metric(&metrics, MEMBER_ID).is_none_or(|id| id == identity.member) => Ok(identity),
            _ => Err(Error::transient(format!(
                "another etcd, which does not use {data_dir}, listens on {listen_url}: set `client-url` to a free port"
            ))),
        }
    }
}

pub fn find_metric<'a>(metrics: &'a str, start: &str) -> Option<&'a str> {
    metrics.lines().find_map(|line| line.strip_prefix(start)?.split('"').next())
}
