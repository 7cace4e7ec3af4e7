//! The `cloud-azure` step.

mod ready;

use bootwright_cloud::{self as cloud, Cloud, Instance, Metadata, dmi, user_data};
use bootwright_sdk::http::{Request, Response};
use bootwright_sdk::prelude::*;
use serde_json::Value as Json;

const ADDRESS: &str = "http://169.254.169.254";
const INSTANCE: &str = "/metadata/instance?api-version=2021-08-01";
const USER_DATA: &str = "/metadata/instance/compute/userData?api-version=2021-01-01&format=text";
const ASSET_TAG: &str = "7783-7084-3265-9085-8269-3286-77";

const DISK_LINKS: &str = "/dev/disk/azure";
const RULES: [&str; 3] = ["/etc/udev/rules.d", "/usr/lib/udev/rules.d", "/lib/udev/rules.d"];

/// Reports the machine ready to Azure and reads its metadata, and skips elsewhere. A disk's name is
/// its LUN. `user-data` is the machine's user data, not its custom data.
#[derive(Deserialize, JsonSchema)]
struct Config(cloud::Config);

/// `patience` lists the statuses that pass as the machine is set up, besides the usual ones.
fn fetch(service: &Metadata, request: &Request, patience: &[u16]) -> Result<Response> {
    service.fetch(request, |response| match response.status {
        status if patience.contains(&status) => Err(Error::transient(format!("status {status}"))),
        _ => Ok(response),
    })
}

fn text(value: &Json) -> String {
    value.as_str().unwrap_or_default().into()
}

fn items(value: &Json) -> impl Iterator<Item = &Json> {
    value.as_array().into_iter().flatten()
}

fn first_given<const N: usize>(values: [&Json; N]) -> String {
    values.into_iter().map(text).find(|value| !value.is_empty()).unwrap_or_default()
}

/// Returns `USER:KEY`. The user comes from the key's path, `/home/USER/.ssh/authorized_keys`, or is the administrator.
fn format_ssh_key(key: &Json, compute: &Json) -> String {
    let path_user = key["path"].as_str().and_then(|path| path.strip_prefix("/home/")?.split('/').next());
    match path_user.or(compute["osProfile"]["adminUsername"].as_str()).filter(|user| !user.is_empty()) {
        Some(user) => format!("{user}:{}", text(&key["keyData"])),
        None => text(&key["keyData"]),
    }
}

/// Whether only the older rules, of WALinuxAgent or cloud-init, name the disks. The links may come
/// late, so the rules that the image ships count too.
fn has_only_old_links() -> Result<bool> {
    let mut names = Vec::new();
    for directory in RULES.iter().chain([&DISK_LINKS]) {
        names.extend(fs::optional(fs::list(directory))?.into_iter().flatten().map(|entry| entry.name));
    }
    let has = |wanted: &[&str]| names.iter().any(|name| wanted.contains(&name.as_str()));
    Ok(!has(&["data", "80-azure-disk.rules"]) && has(&["scsi1", "66-azure-storage.rules", "66-azure-ephemeral.rules"]))
}

struct Azure;

impl Cloud for Azure {
    const NAME: &str = "azure";
    const HOME: &str = "on Azure";

    fn grants(config: &cloud::Config) -> Result<Grants> {
        let endpoint = config.endpoint(Self::NAME);
        let grants = Metadata::new(endpoint, &[ADDRESS]).grant(ready::grants(endpoint), "GET", &[INSTANCE]);
        Ok(match config.disks(Self::NAME).next() {
            Some(_) => RULES.iter().fold(grants.read(DISK_LINKS), Grants::read),
            None => grants,
        })
    }

    fn instance(config: &cloud::Config) -> Result<Option<Instance>> {
        if !config.is_forced() && dmi::value("chassis_asset_tag") != ASSET_TAG {
            return Ok(None);
        }
        let endpoint = config.endpoint(Self::NAME);
        // First, so that a fault further on leaves a machine that can be looked at.
        ready::report(endpoint)?;
        let metadata = Metadata::new(endpoint, &[ADDRESS]);
        let get = |path, patience| fetch(&metadata, &Request::get(path).header("Metadata", "true"), patience);
        let document: Json = get(INSTANCE, &[404, 410][..])?.json().context(INSTANCE)?;
        let encoded = if config.user_data { fs::optional(get(USER_DATA, &[410]))? } else { None };
        let compute = &document["compute"];
        let address = |family: &str| &document["network"]["interface"][0][family]["ipAddress"][0]["privateIpAddress"];
        Ok(Some(Instance {
            id: text(&compute["vmId"]),
            hostname: first_given([&compute["osProfile"]["computerName"], &compute["name"]]),
            region: text(&compute["location"]),
            zone: text(&compute["zone"]),
            private_ip: first_given([address("ipv4"), address("ipv6")]),
            ssh_keys: items(&compute["publicKeys"]).map(|key| format_ssh_key(key, compute)).collect(),
            tags: items(&compute["tagsList"]).map(|tag| (text(&tag["name"]), text(&tag["value"]))).collect(),
            user_data: user_data::from_base64(&encoded.map(|response| response.body).unwrap_or_default())?,
        }))
    }

    fn disk(name: &str) -> Result<String> {
        let lun: u8 =
            name.parse().map_err(|_| Error::invalid(format!("{name:?} is no LUN: give a number, such as 0")))?;
        Ok(format!("{DISK_LINKS}/{}{lun}", if has_only_old_links()? { "scsi1/lun" } else { "data/by-lun/" }))
    }

    /// Azure provisions keys only for the administrator account.
    fn is_default_user(_name: &str) -> bool {
        true
    }
}

fn grants(config: &Config) -> Result<Grants> {
    cloud::grants::<Azure>(&config.0)
}

fn run(config: Config) -> Result<Outcome<cloud::Outputs>> {
    cloud::run::<Azure>(&config.0)
}

plugin!("cloud-azure", grants, run);
