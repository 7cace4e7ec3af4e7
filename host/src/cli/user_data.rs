//! `bootwright user-data`.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::inlining::Inlining;
use super::session::PlanArgs;
use super::{Exit, terminal};
use crate::boot::installer;
use crate::boot::packing::gzip;
use crate::digest::Digest;
use crate::error::{Error, IoContext, Result};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    plan: PlanArgs,
    #[command(flatten)]
    inlining: Inlining,
    /// The cloud whose size limit applies
    #[arg(long, value_enum, default_value_t = Provider::Aws)]
    cloud: Provider,
    /// Print gzip, which is a quarter smaller than the text. Not every cloud takes it
    #[arg(long)]
    gzip: bool,
    /// Print a script for stock cloud-init, which installs bootwright from this URL and runs the plan
    #[arg(long, value_name = "URL", value_parser = installer::binary_url)]
    binary_url: Option<url::Url>,
    /// The SHA-256 of that binary [default: this binary's]
    #[arg(long, value_name = "HEX", requires = "binary_url", value_parser = sha256)]
    binary_sha256: Option<Digest>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "lower")]
enum Provider {
    Aws,
    Gce,
    Azure,
    OpenStack,
    Hetzner,
    DigitalOcean,
    NoCloud,
}

impl Provider {
    /// The most bytes, and whether they may be binary.
    fn limit(self) -> (usize, bool) {
        match self {
            Self::Aws => (16 << 10, true),
            Self::Gce => (256 << 10, false),
            Self::Azure => (64 << 10, true),
            // Its limit is on the base64.
            Self::OpenStack => (65_535 / 4 * 3, true),
            Self::Hetzner => (32 << 10, false),
            Self::DigitalOcean => (64 << 10, false),
            Self::NoCloud => (usize::MAX, true),
        }
    }
}

/// The most that a cloud step passes on, once it is unpacked, and then as JSON.
const MAX_UNPACKED: usize = 768 << 10;
const MAX_OUTPUT: usize = 1000 << 10;

fn sha256(text: &str) -> Result<Digest, &'static str> {
    format!("sha256:{}", text.trim_prefix("sha256:")).try_into().map_err(|_| "it is 64 hexadecimal digits")
}

pub fn user_data(args: Args) -> Result<Exit> {
    let Some(bundle) = args.inlining.bundle(&args.plan)? else { return Ok(Exit::Refused) };
    terminal::product("the user-data", &args.pack(bundle.to_text())?).map(|()| Exit::Ok)
}

impl Args {
    fn pack(&self, plan: String) -> Result<Vec<u8>> {
        let (limit, takes_binary) = self.cloud.limit();
        let cloud = clap::ValueEnum::to_possible_value(&self.cloud).unwrap_or_default();
        let cloud = cloud.get_name();
        if self.gzip && !takes_binary {
            return Err(Error::invalid(format!("{cloud} takes only text as user-data: leave out --gzip")));
        }
        let text = match &self.binary_url {
            Some(url) => installer::script(url, &self.binary_sha256.map_or_else(own_sha256, Ok)?.hex(), &plan),
            None if plan.len() > MAX_UNPACKED || serde_json::Value::from(&*plan).to_string().len() > MAX_OUTPUT => {
                return Err(Error::invalid(format!(
                    "the plan and its files are {} bytes, which with their escapes is past the 768 KiB that user-data \
                     may unpack to: download large files in a step",
                    plan.len()
                )));
            }
            None if self.gzip => plan,
            None => Some(BASE64_STANDARD.encode(gzip(&plan)) + "\n")
                .filter(|packed| packed.len() < plan.len())
                .unwrap_or(plan),
        };
        let output = if self.gzip { gzip(&text) } else { text.into_bytes() };
        if output.len() > limit {
            let hint = if takes_binary && !self.gzip { "try --gzip, " } else { "" };
            return Err(Error::invalid(format!(
                "the user-data is {} bytes, and {cloud} takes {limit}: {hint}name your cloud with --cloud, or download \
                 large files in a step",
                output.len()
            )));
        }
        Ok(output)
    }
}

fn own_sha256() -> Result<Digest> {
    let binary = std::fs::read("/proc/self/exe").cannot("read bootwright's own binary")?;
    Ok(Digest::of(&binary))
}
