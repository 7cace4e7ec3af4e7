//! What the cloud steps share, so that a plan can swap one for another: their config and their outputs.
//! A new cloud implements [`Cloud`], and passes its config to [`grants`] and [`run`].

pub mod dmi;
pub mod ec2;
mod metadata;
mod plan;
mod ssh_keys;
pub mod user_data;

use std::collections::BTreeMap;

use bootwright_sdk::prelude::*;
pub use metadata::Metadata;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// The URL to ask in place of the cloud's own. A text also turns off the test of whether the machine
    /// is on this cloud. A map by cloud (`aws`, `gce`, `azure`, `nocloud`) keeps the test.
    endpoint: Option<ByCloud>,
    /// From your name for a disk to the cloud's name for it, or to a map of those by cloud. A path
    /// under /dev/disk is passed on as it is.
    #[serde(default)]
    disks: BTreeMap<String, ByCloud>,
    /// Fetch the user-data.
    #[serde(default = "yes")]
    pub user_data: bool,
}

fn yes() -> bool {
    true
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum ByCloud {
    All(String),
    Each(BTreeMap<String, String>),
}

impl ByCloud {
    fn on(&self, cloud: &str) -> Option<&str> {
        match self {
            Self::All(value) => Some(value),
            Self::Each(values) => values.get(cloud).map(String::as_str),
        }
    }
}

impl Config {
    pub fn endpoint(&self, cloud: &str) -> Option<&str> {
        self.endpoint.as_ref()?.on(cloud)
    }

    /// Whether the plan has settled which cloud this is.
    pub fn is_forced(&self) -> bool {
        matches!(self.endpoint, Some(ByCloud::All(_)))
    }

    /// Each of the plan's names, with this cloud's.
    pub fn disks<'a>(&'a self, cloud: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.disks.iter().filter_map(move |(name, disk)| Some((name.as_str(), disk.on(cloud)?)))
    }
}

/// What a cloud says of the machine. An empty text stands for a value that it does not have.
#[derive(Default)]
pub struct Instance {
    pub id: String,
    pub hostname: String,
    pub region: String,
    pub zone: String,
    pub private_ip: String,
    /// An item may hold several keys, in OpenSSH or RFC 4716 format. A leading `USER:` assigns them to that user.
    pub ssh_keys: Vec<String>,
    pub tags: BTreeMap<String, String>,
    /// As the user gave it, compressed or not.
    pub user_data: Vec<u8>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Outputs {
    /// `aws`, `gce`, `azure` or `nocloud`.
    name: &'static str,
    /// What the plan's `instance` takes.
    instance_id: String,
    /// As the cloud gives it, often with a domain, or null.
    hostname: Option<String>,
    /// Null if the cloud gives none.
    region: Option<String>,
    /// Null if the cloud gives none.
    zone: Option<String>,
    /// Of the first interface: IPv4, else IPv6, else null.
    private_ip: Option<String>,
    /// Lines for `authorized_keys`: the valid keys of all users.
    ssh_keys: Vec<String>,
    /// The keys that the cloud assigns to a named user, by that name.
    ssh_keys_by_user: BTreeMap<String, Vec<String>>,
    /// The keys for the machine's default user, whatever the plan names it.
    default_user_ssh_keys: Vec<String>,
    /// The instance's tags, by name.
    tags: BTreeMap<String, String>,
    /// A secret. Gzip, and base64 of gzip, are unpacked. Null if there is none, or if it is not text.
    user_data: Option<String>,
    /// The stable path of each disk that `disks` names for this cloud. The disk may not be attached yet.
    disks: BTreeMap<String, String>,
}

pub trait Cloud {
    /// Its key in a map by cloud, and the `name` output.
    const NAME: &'static str;
    /// Completes "this machine is not ...".
    const HOME: &'static str;

    /// What it needs besides the DMI files.
    fn grants(config: &Config) -> Result<Grants>;

    /// `None`, with no request sent, if the machine is elsewhere and the config does not force it.
    fn instance(config: &Config) -> Result<Option<Instance>>;

    /// The stable path of the disk that the cloud knows by this name.
    fn disk(name: &str) -> Result<String>;

    /// Whether keys with this `USER:` prefix belong to the machine's default user, as keys without a prefix do.
    fn is_default_user(_name: &str) -> bool {
        false
    }
}

pub fn grants<C: Cloud>(config: &Config) -> Result<Grants> {
    Ok(C::grants(config)?.read(dmi::DIRECTORY))
}

pub fn run<C: Cloud>(config: &Config) -> Result<Outcome<Outputs>> {
    let Some(instance) = C::instance(config)? else { return skip(format!("this machine is not {}", C::HOME)) };
    let given =
        |text: &str| Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|text| !text.is_empty());
    let user_data =
        if config.user_data { user_data::text(&instance.user_data, |text| step::warn(text))? } else { None };
    // It may be the plan itself, whose lines turn up in files and messages that are no secret.
    user_data.iter().for_each(|text| step::mark_secret_whole(text));
    let keys = ssh_keys::collect_ssh_keys(&instance.ssh_keys, C::is_default_user);
    let disks = config.disks(C::NAME).map(|(name, disk)| {
        let path = if disk.starts_with("/dev/disk/") {
            disk.into()
        } else {
            C::disk(disk).context(format_args!("disks.{name}"))?
        };
        Ok((name.to_owned(), path))
    });
    done(Outputs {
        name: C::NAME,
        instance_id: given(&instance.id).ok_or_else(|| Error::transient("the metadata holds no instance id"))?,
        hostname: given(&instance.hostname),
        region: given(&instance.region),
        zone: given(&instance.zone),
        private_ip: given(&instance.private_ip),
        ssh_keys: keys.all,
        ssh_keys_by_user: keys.by_user,
        default_user_ssh_keys: keys.default_user,
        tags: instance.tags,
        user_data,
        disks: disks.collect::<Result<_>>()?,
    })
}

/// The link that udev makes from a disk's name or serial.
pub fn disk_by_id(prefix: &str, name: &str) -> Result<String> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "#+-.:=@_".contains(c)) {
        return Err(Error::invalid(format!("{name:?} is no name for a disk on this cloud")));
    }
    Ok(format!("/dev/disk/by-id/{prefix}{name}"))
}
