//! The machine's identity, from its cloud's metadata service.

use bootwright_cloud::{Metadata, ec2};
use bootwright_sdk::http::Request;
use bootwright_sdk::prelude::*;

use crate::Settings;
use crate::sigv4::Keys;
use crate::store::Store;

const ADDRESS: &str = "http://169.254.169.254";
const AWS_ROLES: &str = "/latest/meta-data/iam/security-credentials/";
const AWS_REGION: &str = "/latest/meta-data/placement/region";
const GCE_TOKEN: &str = "/computeMetadata/v1/instance/service-accounts/default/token";
const AZURE_TOKEN: &str = "/metadata/identity/oauth2/token";

/// Short, as the machine may be in no cloud, and the object public.
pub const PATIENCE: Duration = Duration::seconds(2);
/// For each request once a store has refused: a cloud may take this long to issue a new identity's first token.
pub const REQUIRED_IDENTITY_TIMEOUT: Duration = Duration::seconds(30);

#[derive(Clone)]
pub enum Identity {
    Aws { keys: Keys, region: Option<String> },
    Bearer(String),
}

fn service(settings: &Settings) -> Metadata {
    Metadata::new(settings.metadata_endpoint.as_deref(), &[ADDRESS])
}

pub fn grant(store: Store, settings: &Settings, grants: Grants) -> Grants {
    let service = service(settings);
    match store {
        Store::S3 => ec2::Session::new(service).grant(grants, &[AWS_ROLES, AWS_REGION]),
        Store::Gcs => service.grant(grants, "GET", &[GCE_TOKEN]),
        Store::Azure => service.grant(grants, "GET", &[AZURE_TOKEN]),
    }
}

pub fn fetch(store: Store, settings: &Settings, timeout: Duration) -> Result<Identity> {
    let connect = || service(settings).timeout(timeout);
    wait::retry_within(PATIENCE, "the metadata service", || match store {
        Store::S3 => aws(ec2::Session::new(connect())),
        Store::Gcs => bearer(&connect(), Request::get(GCE_TOKEN).header("Metadata-Flavor", "Google")),
        Store::Azure => {
            let query = "api-version=2018-02-01&resource=https%3A%2F%2Fstorage.azure.com%2F";
            bearer(&connect(), Request::get(format!("{AZURE_TOKEN}?{query}")).header("Metadata", "true"))
        }
    })
}

fn bearer(metadata: &Metadata, request: Request) -> Result<Identity> {
    #[derive(Deserialize)]
    struct Token {
        access_token: String,
    }
    let reply = metadata.send(&request)?;
    // Early in a boot, Azure's service is "gone".
    let judged = if reply.status == 410 { Err(Error::transient("status 410")) } else { Ok(reply) };
    let token = Metadata::success(&request, judged)?.json::<Token>()?.access_token;
    step::mark_secret(&token);
    Ok(Identity::Bearer(token))
}

fn aws(mut session: ec2::Session) -> Result<Identity> {
    #[derive(Deserialize)]
    struct Verdict {
        #[serde(rename = "Code")]
        code: Option<String>,
    }
    let roles = session.get(AWS_ROLES).context("the instance's role")?.text();
    let role = roles.lines().next().unwrap_or_default().trim();
    let reply = session.get(&format!("{AWS_ROLES}{role}"))?;
    if let Some(code) = reply.json::<Verdict>()?.code.filter(|code| code != "Success") {
        return Err(Error::failed(format!("EC2 has no keys for the role {role} ({code}): check its trust policy")));
    }
    let keys: Keys = reply.json()?;
    step::mark_secret(&keys.secret_access_key);
    step::mark_secret(&keys.token);
    Ok(Identity::Aws { keys, region: session.get(AWS_REGION).ok().map(|reply| reply.text().trim().into()) })
}
