//! A cloud that bootwright does not have, with the config and the outputs of those that it has.

use bootwright_cloud::{Cloud, Config, Instance, Metadata, Outputs, disk_by_id, dmi};
use bootwright_sdk::http::Request;
use bootwright_sdk::prelude::*;

const ADDRESS: &str = "http://169.254.169.254";
const METADATA: &str = "/hetzner/v1/metadata";
const USER_DATA: &str = "/hetzner/v1/userdata";

/// Reads the metadata of a Hetzner Cloud server, and skips on any other machine. Its key in a map by
/// cloud is `hetzner`, and a disk's name is its volume's id.
#[derive(Deserialize, JsonSchema)]
struct Hetzner(Config);

fn service(config: &Config) -> Metadata {
    Metadata::new(config.endpoint(Hetzner::NAME), &[ADDRESS])
}

impl Cloud for Hetzner {
    const NAME: &'static str = "hetzner";
    const HOME: &'static str = "on Hetzner Cloud";

    fn grants(config: &Config) -> Result<Grants> {
        let paths: &[&str] = if config.user_data { &[METADATA, USER_DATA] } else { &[METADATA] };
        Ok(service(config).grant(Grants::default(), "GET", paths))
    }

    fn instance(config: &Config) -> Result<Option<Instance>> {
        if !config.is_forced() && dmi::value("sys_vendor") != "Hetzner" {
            return Ok(None);
        }
        let service = service(config);
        let get = |path: &str| service.fetch(&Request::get(path), Ok);
        let item = |name| get(&format!("{METADATA}/{name}"));
        // A YAML list, with one map for each network.
        let networks = item("private-networks")?.text();
        let private_ip = networks.lines().find_map(|line| line.trim_start_matches(['-', ' ']).strip_prefix("ip:"));
        Ok(Some(Instance {
            id: item("instance-id")?.text(),
            hostname: item("hostname")?.text(),
            region: item("region")?.text(),
            zone: item("availability-zone")?.text(),
            private_ip: private_ip.unwrap_or_default().into(),
            ssh_keys: item("public-keys")?.json()?,
            tags: Default::default(),
            user_data: if config.user_data { get(USER_DATA)?.body } else { Vec::new() },
        }))
    }

    fn disk(id: &str) -> Result<String> {
        disk_by_id("scsi-0HC_Volume_", id)
    }
}

fn grants(config: &Hetzner) -> Result<Grants> {
    bootwright_cloud::grants::<Hetzner>(&config.0)
}

fn run(config: Hetzner) -> Result<Outcome<Outputs>> {
    bootwright_cloud::run::<Hetzner>(&config.0)
}

plugin!("cloud-hetzner", grants, run);
