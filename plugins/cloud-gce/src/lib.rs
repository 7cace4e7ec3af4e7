//! The `cloud-gce` step.

mod ssh_keys;

use std::collections::BTreeMap;

use bootwright_cloud::{self as cloud, Cloud, Instance, Metadata, dmi, user_data};
use bootwright_sdk::http::{Request, Response};
use bootwright_sdk::prelude::*;

const ADDRESSES: [&str; 2] = ["http://169.254.169.254", "http://[fd20:ce::254]"];
const ID: &str = "/computeMetadata/v1/instance/id";
const HOSTNAME: &str = "/computeMetadata/v1/instance/hostname";
const ZONE: &str = "/computeMetadata/v1/instance/zone";
const IP: &str = "/computeMetadata/v1/instance/network-interfaces/0/ip";
const IPV6: &str = "/computeMetadata/v1/instance/network-interfaces/0/ipv6s";
const ATTRIBUTES: &str = "/computeMetadata/v1/instance/attributes/";
const PROJECT_ATTRIBUTES: &str = "/computeMetadata/v1/project/attributes/";

/// An attribute whose name holds one of these is a script, a key or a credential, and no tag.
const NOT_TAGS: [&str; 9] =
    ["user-data", "script", "key", "kube-env", "kubeconfig", "cert", "token", "secret", "password"];
const MAX_TAG_BYTES: usize = 256;

/// Reads the instance's metadata on Google Compute Engine, and skips elsewhere. A disk's name is the
/// device name of its attachment. `tags` are the instance's attributes of one short line.
#[derive(Deserialize, JsonSchema)]
struct Config(cloud::Config);

type Attributes = BTreeMap<String, String>;

fn get(metadata: &Metadata, path: &str) -> Result<Response> {
    metadata.fetch(&Request::get(path).header("Metadata-Flavor", "Google"), |response| {
        match (response.status, response.header("metadata-flavor")) {
            (200..300 | 404, flavor) if flavor != Some("Google") => {
                Err(Error::failed("the reply lacks `Metadata-Flavor: Google`, so another server gave it"))
            }
            _ => Ok(response),
        }
    })
}

/// Empty if it is absent.
fn first_line(metadata: &Metadata, path: &str) -> Result<String> {
    let text = fs::optional(get(metadata, path))?.map(|response| response.text()).unwrap_or_default();
    Ok(text.lines().next().unwrap_or_default().into())
}

fn attributes(metadata: &Metadata, directory: &str) -> Result<Attributes> {
    let response = fs::optional(get(metadata, &format!("{directory}?recursive=true")))?;
    response.map_or_else(|| Ok(Attributes::new()), |response| response.json().context(directory))
}

fn is_tag((name, value): &(String, String)) -> bool {
    let name = name.to_lowercase();
    !NOT_TAGS.iter().any(|part| name.contains(part)) && value.len() <= MAX_TAG_BYTES && !value.contains('\n')
}

struct Gce;

impl Cloud for Gce {
    const NAME: &str = "gce";
    const HOME: &str = "on Google Compute Engine";

    fn grants(config: &cloud::Config) -> Result<Grants> {
        let paths = [ID, HOSTNAME, ZONE, IP, IPV6, ATTRIBUTES, PROJECT_ATTRIBUTES];
        Ok(Metadata::new(config.endpoint(Self::NAME), &ADDRESSES).grant(Grants::default(), "GET", &paths))
    }

    fn instance(config: &cloud::Config) -> Result<Option<Instance>> {
        let is_here = || {
            dmi::value("product_name") == "Google Compute Engine"
                || dmi::value("product_serial").starts_with("GoogleCloud-")
        };
        if !config.is_forced() && !is_here() {
            return Ok(None);
        }
        let metadata = &Metadata::new(config.endpoint(Self::NAME), &ADDRESSES);
        let id = get(metadata, ID)?.text();
        let zone = first_line(metadata, ZONE)?.rsplit('/').next().unwrap_or_default().to_owned();
        let own = attributes(metadata, ATTRIBUTES)?;
        let value = |name| own.get(name).map_or("", String::as_str);
        let user_data = match value("user-data-encoding").trim() {
            "base64" if config.user_data => user_data::from_base64(value("user-data").as_bytes())?,
            _ => value("user-data").into(),
        };
        let ip = first_line(metadata, IP)?;
        Ok(Some(Instance {
            id,
            hostname: first_line(metadata, HOSTNAME)?,
            region: zone.rsplit_once('-').unwrap_or_default().0.into(),
            zone,
            private_ip: if ip.is_empty() { first_line(metadata, IPV6)? } else { ip },
            ssh_keys: ssh_keys::fetch_ssh_keys(metadata, &own)?,
            tags: own.into_iter().filter(is_tag).collect(),
            user_data,
        }))
    }

    fn disk(name: &str) -> Result<String> {
        cloud::disk_by_id("google-", name)
    }

    /// cloud-init's convention for the image's default user.
    fn is_default_user(name: &str) -> bool {
        name == "cloudinit"
    }
}

fn grants(config: &Config) -> Result<Grants> {
    cloud::grants::<Gce>(&config.0)
}

fn run(config: Config) -> Result<Outcome<cloud::Outputs>> {
    cloud::run::<Gce>(&config.0)
}

plugin!("cloud-gce", grants, run);
