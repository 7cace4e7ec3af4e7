//! The `cloud-aws` step.

use std::collections::BTreeMap;

use bootwright_cloud::{self as cloud, Cloud, Instance, Metadata, dmi, ec2};
use bootwright_sdk::http::Response;
use bootwright_sdk::prelude::*;

const ADDRESSES: [&str; 2] = ["http://169.254.169.254", "http://[fd00:ec2::254]"];
const IDENTITY: &str = "/latest/dynamic/instance-identity/document";
const HOSTNAME: &str = "/latest/meta-data/local-hostname";
const IPV6: &str = "/latest/meta-data/ipv6";
const KEYS: &str = "/latest/meta-data/public-keys";
const TAGS: &str = "/latest/meta-data/tags/instance";
const USER_DATA: &str = "/latest/user-data";
const XEN_UUID: &str = "/sys/hypervisor/uuid";

/// Reads the instance's metadata on Amazon EC2, by IMDSv2, and skips elsewhere. A disk's name is its
/// volume id, or the device name of its mapping, such as `sdf`.
#[derive(Deserialize, JsonSchema)]
struct Config(cloud::Config);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    instance_id: String,
    region: String,
    availability_zone: String,
    /// Null in an IPv6-only subnet.
    private_ip: Option<String>,
}

struct Session(ec2::Session);

impl Session {
    fn new(config: &cloud::Config) -> Self {
        Self(ec2::Session::new(Metadata::new(config.endpoint(Aws::NAME), &ADDRESSES)))
    }

    fn get(&mut self, path: &str) -> Result<Response> {
        Metadata::retry(|| self.0.get(path))
    }

    /// Empty if the item is absent.
    fn text(&mut self, path: &str) -> Result<String> {
        Ok(fs::optional(self.get(path))?.map(|response| response.text()).unwrap_or_default())
    }

    fn ssh_keys(&mut self) -> Result<Vec<String>> {
        let listing = self.text(&format!("{KEYS}/"))?;
        let numbers = listing.lines().filter_map(|line| line.split_once('=')).map(|(number, _)| number);
        numbers.map(|number| self.text(&format!("{KEYS}/{number}/openssh-key"))).collect()
    }

    fn tags(&mut self) -> Result<BTreeMap<String, String>> {
        let listing = self.text(TAGS)?;
        let keys = listing.lines().filter(|key| !key.is_empty());
        keys.map(|key| Ok((key.into(), self.text(&format!("{TAGS}/{key}"))?))).collect()
    }
}

fn is_ec2() -> bool {
    // The first group may be byte-swapped.
    let marked = |uuid: String| {
        matches!(uuid.to_lowercase().as_bytes(), [b'e', b'c', b'2', ..] | [_, _, _, _, b'2', _, b'e', b'c', ..])
    };
    // One random UUID in 2,000 has the mark, so it does not count on another vendor's machine.
    let may_be = matches!(&*dmi::value("sys_vendor"), "" | "Xen" | "Amazon EC2");
    dmi::value("bios_vendor") == "Amazon EC2"
        || may_be && (marked(dmi::value("product_uuid")) || marked(dmi::kernel_file(XEN_UUID)))
}

struct Aws;

impl Cloud for Aws {
    const NAME: &str = "aws";
    const HOME: &str = "on Amazon EC2";

    fn grants(config: &cloud::Config) -> Result<Grants> {
        let mut paths = vec![IDENTITY, HOSTNAME, IPV6, KEYS, TAGS];
        paths.extend(config.user_data.then_some(USER_DATA));
        Ok(Session::new(config).0.grant(Grants::default().read(XEN_UUID), &paths))
    }

    fn instance(config: &cloud::Config) -> Result<Option<Instance>> {
        if !config.is_forced() && !is_ec2() {
            return Ok(None);
        }
        let mut session = Session::new(config);
        let identity: Identity = session.get(IDENTITY)?.json().context(IDENTITY)?;
        let user_data = if config.user_data { fs::optional(session.get(USER_DATA))? } else { None };
        Ok(Some(Instance {
            id: identity.instance_id,
            // With several domains in the VPC's DHCP options, they all follow the name.
            hostname: session.text(HOSTNAME)?.split_whitespace().next().unwrap_or_default().into(),
            region: identity.region,
            zone: identity.availability_zone,
            private_ip: identity.private_ip.map_or_else(|| session.text(IPV6), Ok)?,
            ssh_keys: session.ssh_keys()?,
            tags: session.tags()?,
            user_data: user_data.map(|response| response.body).unwrap_or_default(),
        }))
    }

    fn disk(name: &str) -> Result<String> {
        if let Some(number) = name.strip_prefix("vol") {
            return cloud::disk_by_id("nvme-Amazon_Elastic_Block_Store_vol", number.trim_start_matches('-'));
        }
        let device = name.trim_start_matches("/dev/");
        let letters = device.strip_prefix("sd").or_else(|| device.strip_prefix("xvd"));
        match letters.filter(|letters| !letters.is_empty() && letters.chars().all(|c| c.is_ascii_alphanumeric())) {
            // Xen keeps the letter of the mapping. On Nitro, the udev rules of amazon-ec2-utils link its name.
            Some(letters) if !dmi::kernel_file(XEN_UUID).is_empty() => Ok(format!("/dev/xvd{letters}")),
            Some(_) => Ok(format!("/dev/{device}")),
            None => Err(Error::invalid(format!("{name:?} is neither a volume id (vol-0abc) nor a mapping (sdf)"))),
        }
    }
}

fn grants(config: &Config) -> Result<Grants> {
    cloud::grants::<Aws>(&config.0)
}

fn run(config: Config) -> Result<Outcome<cloud::Outputs>> {
    cloud::run::<Aws>(&config.0)
}

plugin!("cloud-aws", grants, run);
