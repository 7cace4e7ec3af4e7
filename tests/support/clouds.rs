//! The four clouds as a lab sees them: their DMI values, and a mock of each metadata service that
//! enforces its headers and tokens.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Lab, Reply, Request, Server};

pub const TOKEN: &str = "AQAEAHmarkerTokenOfTheMock==";

#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(clippy::enum_variant_names, reason = "NoCloud is its name")]
pub enum Cloud {
    Aws,
    Gce,
    Azure,
    NoCloud,
}

/// One machine of a cloud.
#[derive(Clone)]
pub struct Mock {
    pub cloud: Cloud,
    pub role: &'static str,
    pub user_data: Option<Vec<u8>>,
}

impl Cloud {
    pub const ALL: [Self; 4] = [Self::Aws, Self::Gce, Self::Azure, Self::NoCloud];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn ssh_key(self) -> String {
        format!("{} ops@{}", super::ssh::create_public_key(0), self.name())
    }

    pub fn mock(self) -> Mock {
        Mock { cloud: self, role: "worker", user_data: None }
    }

    /// An isolated lab with this cloud's firmware.
    pub fn machine(self) -> Lab {
        Lab::with_firmware(&[match self {
            Self::Aws => ("bios_vendor", "Amazon EC2"),
            Self::Gce => ("product_name", "Google Compute Engine"),
            Self::Azure => ("chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77"),
            Self::NoCloud => ("product_serial", "ds=nocloud"),
        }])
    }
}

impl Lab {
    /// An isolated lab with these DMI values, and nothing of the cloud that this machine may be on.
    pub fn with_firmware(values: &[(&str, &str)]) -> Self {
        let lab = Self::isolated();
        lab.write("cmdline", "ro quiet\n");
        lab.sh("mount -t tmpfs none /sys/class; mount --bind cmdline /proc/cmdline; rm -rf /var/lib/cloud
            mkdir -p /sys/class/dmi /sys/class/firmware; ln -s ../firmware /sys/class/dmi/id
            [ ! -d /sys/hypervisor ] || mount -t tmpfs none /sys/hypervisor");
        values.iter().for_each(|(name, value)| lab.write(&format!("/sys/class/firmware/{name}"), format!("{value}\n")));
        lab
    }
}

impl Mock {
    pub fn with_user_data(self, user_data: impl Into<Vec<u8>>) -> Self {
        Self { user_data: Some(user_data.into()), ..self }
    }

    pub fn serve(self, lab: &Lab) -> Server {
        Server::start(lab, move |request| self.answer(request))
    }

    pub fn answer(&self, request: &Request) -> Reply {
        match self.cloud {
            Cloud::Aws => self.aws(request),
            Cloud::Gce => self.gce(request).header("metadata-flavor", "Google"),
            Cloud::Azure => self.azure(request),
            Cloud::NoCloud => self.no_cloud(request),
        }
    }

    fn raw_user_data(&self) -> Reply {
        self.user_data.clone().map_or_else(absent, found)
    }

    fn aws(&self, request: &Request) -> Reply {
        if request.path == "/latest/api/token" {
            let life = request.header("x-aws-ec2-metadata-token-ttl-seconds").and_then(|life| life.parse().ok());
            let valid = request.method == "PUT" && matches!(life, Some(1..=21600));
            return if valid { found(TOKEN) } else { Reply::new(400, "") };
        }
        match &*request.path {
            _ if request.header("x-aws-ec2-metadata-token") != Some(TOKEN) => Reply::new(401, ""),
            "/latest/dynamic/instance-identity/document" => found(
                json!({"instanceId": "i-0abc", "region": "eu-west-1", "availabilityZone": "eu-west-1b", "privateIp": "10.0.0.1"})
                    .to_string(),
            ),
            "/latest/meta-data/local-hostname" => found("ip-10-0-0-1.eu-west-1.compute.internal"),
            "/latest/meta-data/public-keys/" => found("0=ops"),
            "/latest/meta-data/public-keys/0/openssh-key" => found(self.cloud.ssh_key() + "\n"),
            "/latest/meta-data/tags/instance" => found("role"),
            "/latest/meta-data/tags/instance/role" => found(self.role),
            "/latest/user-data" => self.raw_user_data(),
            _ => absent(),
        }
    }

    fn gce(&self, request: &Request) -> Reply {
        match request.path.strip_prefix("/computeMetadata/v1/").unwrap_or_default() {
            _ if request.header("metadata-flavor") != Some("Google") => Reply::new(403, "Missing Metadata-Flavor"),
            "instance/id" => found("4520031799277581759"),
            "instance/hostname" => found("node-1.c.acme.internal"),
            "instance/zone" => found("projects/123/zones/europe-west4-a"),
            "instance/network-interfaces/0/ip" => found("10.0.0.2"),
            "instance/attributes/?recursive=true" => {
                let mut attributes = json!({"role": self.role, "startup-script": "echo hello"});
                match self.user_data.as_deref().map(|bytes| (bytes, str::from_utf8(bytes))) {
                    Some((_, Ok(text))) => attributes["user-data"] = text.into(),
                    Some((bytes, Err(_))) => {
                        attributes["user-data"] = BASE64_STANDARD.encode(bytes).into();
                        attributes["user-data-encoding"] = "base64".into();
                    }
                    None => {}
                }
                found(attributes.to_string())
            }
            "project/attributes/?recursive=true" => {
                found(json!({"ssh-keys": format!("admin:{}", self.cloud.ssh_key())}).to_string())
            }
            _ => absent(),
        }
    }

    fn azure(&self, request: &Request) -> Reply {
        let wire = request.path.starts_with("/machine");
        let (header, value) = if wire { ("x-ms-version", "2012-11-30") } else { ("metadata", "true") };
        match (&*request.method, &*request.path) {
            _ if request.header(header) != Some(value) || request.header("x-forwarded-for").is_some() => Reply::new(400, ""),
            ("GET", "/machine?comp=goalstate") => found(
                "<?xml version=\"1.0\"?>\r\n<GoalState>\r\n  <Incarnation>7</Incarnation>\r\n  <Container>\r\n    \
                 <ContainerId>c-1</ContainerId><RoleInstanceList><RoleInstance><InstanceId>r&amp;d._vm</InstanceId>\
                 </RoleInstance></RoleInstanceList></Container></GoalState>",
            ),
            ("POST", "/machine?comp=health") => {
                let is_xml = request.header("content-type").is_some_and(|kind| kind.starts_with("text/xml"));
                Reply::new(if is_xml && request.header("x-ms-agent-name").is_some() { 200 } else { 400 }, "")
            }
            ("GET", "/metadata/instance?api-version=2021-08-01") => found(
                json!({
                    "compute": {
                        "vmId": "02aab8a4-74ef-476e-8182-f6d2ba4166a6", "name": "set_3", "osProfile": {"computerName": "set000003"},
                        "location": "westeurope", "zone": "", "publicKeys": [{"keyData": self.cloud.ssh_key() + "\r\n"}],
                        "tagsList": [{"name": "role", "value": self.role}],
                    },
                    "network": {"interface": [{"ipv4": {"ipAddress": [{"privateIpAddress": "10.0.0.3"}]}}]},
                })
                .to_string(),
            ),
            ("GET", "/metadata/instance/compute/userData?api-version=2021-01-01&format=text") => {
                found(BASE64_STANDARD.encode(self.user_data.as_deref().unwrap_or_default()))
            }
            _ => Reply::new(400, ""),
        }
    }

    fn no_cloud(&self, request: &Request) -> Reply {
        match request.path.rsplit('/').next() {
            Some("meta-data") => found(format!(
                "instance-id: iid-1\nlocal-hostname: lab-1\nlocal-ipv4: 10.0.0.4\npublic-keys: [{}]\ntags: {{role: {}}}\n",
                self.cloud.ssh_key(),
                self.role
            )),
            Some("user-data") => self.raw_user_data(),
            _ => absent(),
        }
    }
}

fn found(body: impl Into<Vec<u8>>) -> Reply {
    Reply::new(200, body)
}

fn absent() -> Reply {
    Reply::new(404, "")
}
