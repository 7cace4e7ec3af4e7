//! The `etcd` step.

mod arguments;
mod beacon;
mod bolt;
mod daemon;
mod data;
#[cfg(test)]
mod fuzz;
mod health;
mod history;
mod join;
mod launch;
mod member;
mod packaged;
mod peer_update;
mod peers;
mod release;
mod relocation;
mod remote;
mod tls;
mod upgrade;
mod version;
mod wal;

use arguments::{Start, generate_token};
use bootwright_cluster::{Endpoint, FlagMap, Layout, Sandbox};
use bootwright_sdk::Size;
use bootwright_sdk::http::Transport;
use bootwright_sdk::prelude::*;
use daemon::Daemon;
use data::Data;
use health::Health;
use history::History;
use join::Joiner;
use launch::Launcher;
use member::Member;
use peers::Listed;
use remote::Remote;
use tls::Tls;
use wal::Identity;

/// Keeps one healthy etcd member running, alone or [in a cluster](three-masters.md). It refuses the data of
/// another cluster or member, and a binary whose version cannot read the data, and wipes nothing. Once it has
/// run a member, it starts an empty cluster only with `replace-cluster`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Config {
    /// The member's name; the step's without it. The service is `etcd-NAME`, or NAME if that starts with `etcd`.
    /// Where a package has installed `etcd.service`, the service of a member named `etcd` is `etcd-bootwright`, and its
    /// default ports are 12379 and 12380.
    name: Option<String>,
    /// The program. Without it or `image`, `etcd` on the standard `PATH`.
    binary: Option<String>,
    /// A container image with `etcd` on its `PATH`. It is pulled if it is missing, and uses the machine's network.
    image: Option<String>,
    /// The program that runs `image`. Without it, podman if that is installed, else docker.
    engine: Option<String>,
    /// Arguments for the engine, before its subcommand.
    #[serde(default)]
    engine_args: Vec<String>,
    /// More arguments for the engine's `run`.
    #[serde(default)]
    run_args: Vec<String>,
    /// `/var/lib/etcd/NAME` without it. etcd never starts while a disk that held it is not mounted.
    data_dir: Option<Path>,
    /// Where clients reach it. Without it, `listen-url` or port 2379 of 127.0.0.1.
    client_url: Option<Endpoint>,
    /// Where it listens for clients. Without it, `client-url`, on all addresses if that has a DNS name.
    listen_url: Option<Endpoint>,
    /// Where other members reach it. Without it, 127.0.0.1 and the port after the clients'. A lone member on
    /// loopback holds a short election, and so starts up to a second sooner.
    peer_url: Option<Endpoint>,
    /// The `dir` of a `pki` step. With it, every URL is https and needs a client certificate; without it,
    /// every URL is on loopback.
    pki: Option<Layout>,
    /// Every member, this one too, and the same list on each. The first founds the cluster once all are up and
    /// none has data. Any other member without data joins as a learner, in place of its former self.
    #[serde(default)]
    cluster: Vec<Listed>,
    /// Client URLs of a cluster that exists. Without data, this member joins it as a learner, in place of a dead
    /// member of its name or peer URL, and never founds one.
    #[serde(default)]
    join: Vec<Endpoint>,
    /// The largest size of the database, such as `4GiB`. etcd 2 has none.
    quota: Option<Size>,
    /// `USER` or `USER:GROUP` to run as. It is given the data, and copies of the two keys that it needs.
    user: Option<String>,
    /// The file that its output is appended to.
    log: Option<Path>,
    /// The cluster that the data must belong to, in hexadecimal. Without it, the one that this step last ran.
    cluster_id: Option<String>,
    /// The id of a cluster whose data is lost or left behind, to permit a new, empty cluster instead of it; or `any`,
    /// for data on ephemeral storage. It has no effect while `data-dir` holds data.
    replace_cluster: Option<String>,
    /// Flags by name, which override the defaults. A literal `null` removes a default.
    #[serde(default)]
    flags: FlagMap,
    /// A `binary` runs confined: it sees its data, its certificates and the files that its flags name.
    #[serde(default)]
    sandbox: Sandbox,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Outputs {
    /// Where clients reach it: what `control-plane` takes as `etcd`.
    url: Endpoint,
    /// `url`, then those of `cluster` and `join`, with commas between them. `control-plane` takes this too.
    urls: String,
    /// Where other members reach it.
    peer_url: Endpoint,
    /// The binary's version.
    version: String,
    /// In hexadecimal.
    member_id: String,
    /// In hexadecimal.
    cluster_id: String,
}

fn grants(config: &Config) -> Result<Grants> {
    // Before any read: after a denied one, the host does not report an invalid config until the step runs.
    let mut member = Member::new(config, false)?;
    let mut grants = build_member_grants(&member)?;
    // `check` may lack the permission to read the state. `run` reports any other failure.
    let history = History::load().unwrap_or_default();
    let has_conflict = packaged::detect_conflict(&member, &history);
    if has_conflict == Some(true) {
        member = Member::new(config, true)?;
        grants = build_member_grants(&member)?;
    }
    if has_conflict != Some(false) {
        grants = packaged::grant(grants);
    }
    Ok(relocation::check(&member, &history)?.into_iter().fold(grants, Grants::read))
}

fn build_member_grants(member: &Member) -> Result<Grants> {
    let grants = Grants::default().service(&member.service()).write(&member.data_dir);
    let grants = member.config.log.iter().fold(grants, Grants::write);
    let grants = remote::grant(member, health::grant(member, grants));
    launch::grant(member, Tls::of(member).iter().fold(grants, |grants, tls| tls.grant(grants)))
}

fn run(config: Config) -> Result<Outcome<Outputs>> {
    let history = History::load()?;
    let mut member = Member::new(&config, false)?;
    if packaged::detect_conflict(&member, &history) == Some(true) {
        member = Member::new(&config, true)?;
        step::info(format!("a package owns etcd.service, so this is {} at {}", member.service(), member.client_url));
    }
    let tls = Tls::of(&member);
    let client = tls.as_ref().map_or_else(|| Ok(Transport::direct()), Tls::client)?;
    let health = Health::new(&member, &client);
    let remote = Remote { transport: client, contacts: &member.peers.contacts };
    let launcher = Launcher::find(&config)?;
    let version = launcher.version(&config)?;
    let data = Data::read(&member.data_dir)?;
    let peer_url_mismatch = data.check_identity(&member, &history)?;
    data.check_version(&member, version)?;
    if let Some(data_version) = data.version {
        upgrade::check_members(data_version, version, &history, &health, &remote).context(&member.data_dir)?;
    }
    release::check_flags(&member.flags, version)?;

    if let Some(mismatch) = &peer_url_mismatch {
        step::warn(format!("{mismatch}: run `etcdctl member update` before adding members"));
    }
    if config.quota.is_some_and(|Size(bytes)| bytes > 8 << 30) {
        step::warn("quota: etcd advises at most 8GiB");
    }
    release::fit_directory(&member.data_dir, version)?;
    if let Some(user) = &config.user {
        data::hand_over(&member.data_dir, user)?;
    }
    tls.iter().try_for_each(Tls::copy_keys)?;
    let daemon = Daemon { member: &member, tls: tls.as_ref(), health, launcher, version };
    let identity = if member.peers.exist() {
        start_with_peers(&Joiner { member: &member, daemon: &daemon, remote }, &data, &history)?
    } else {
        start_alone(&daemon, &data)?
    };
    history.save(&member, &identity, peer_url_mismatch.is_none(), data.count_members(), version)?;
    let urls: Vec<_> =
        [&member.client_url].into_iter().chain(&member.peers.contacts).map(Endpoint::to_string).collect();
    done(Outputs {
        url: member.client_url.clone(),
        urls: urls.join(","),
        peer_url: member.peer_url.clone(),
        version: version.to_string(),
        member_id: identity.member,
        cluster_id: identity.cluster,
    })
}

/// For a member whose config names no other.
fn start_alone(daemon: &Daemon, data: &Data) -> Result<Identity> {
    if data.identity.is_none() {
        history::forget_cluster(None)?;
        daemon.start(&Start::Alone { token: generate_token() })?.await_serving()?;
    }
    // A new member restarts here, so that its service cannot create a second cluster if the data is lost.
    let started = daemon.start(if data.has_peers() { &Start::Resume } else { &Start::ResumeAlone })?;
    let identity = started.await_serving()?;
    beacon::clear(daemon.member, None)?;
    started.await_health()?;
    Ok(identity)
}

fn start_with_peers(joiner: &Joiner, data: &Data, history: &History) -> Result<Identity> {
    let mut is_founder = false;
    match &data.identity {
        Some(identity) => joiner.refuse_rivals(data, identity)?,
        None => is_founder = joiner.enter(history)?,
    }
    if history::is_promotion_pending()? {
        joiner.run_until_promoted(&Start::ResumeAsLearner)?;
    }
    // A new member restarts here, to listen for clients.
    let started = joiner.daemon.start(&Start::Resume)?;
    let identity = started.await_serving()?;
    beacon::clear(joiner.member, None)?;
    joiner.become_voter(&identity)?;
    if is_founder {
        joiner.await_second_member()?;
    }
    started.await_health()?;
    Ok(identity)
}

plugin!("etcd", grants, run);
