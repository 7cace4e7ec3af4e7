//! The `cloud-nocloud` step.

#[cfg(test)]
mod fuzz;
mod line;
mod meta_data;
mod seed;
mod yaml;

use bootwright_cloud::{self as cloud, Cloud, Instance};
use bootwright_sdk::prelude::*;
use meta_data::MetaData;
use seed::{Seed, Source};

const DIRECTORIES: [&str; 2] = ["/var/lib/cloud/seed/nocloud", "/var/lib/cloud/seed/nocloud-net"];
/// How long a volume may take to appear, when the machine has said that it is NoCloud.
const VOLUME_WAIT: Duration = Duration::seconds(30);
/// All that virtio carries of a serial.
const SERIAL_LENGTH: usize = 20;

/// Reads a NoCloud seed: the one at `endpoint`, the one that `ds=nocloud` names on the kernel command
/// line or in the DMI serial, or /var/lib/cloud/seed/nocloud merged with a volume labelled `cidata`.
/// It skips without one. A disk's name is its virtio serial.
#[derive(Deserialize, JsonSchema)]
struct Config(cloud::Config);

/// The seed that the plan or the line names, which takes the place of the machine's own.
fn named_source(config: &cloud::Config, line: Option<&MetaData>) -> Result<Option<Source>> {
    let endpoint = config.endpoint(NoCloud::NAME).filter(|_| config.is_forced() || line.is_some());
    endpoint.or_else(|| line?.seed_from()).map(Source::parse).transpose()
}

/// The seed that another refers to.
fn next_source(config: &cloud::Config, meta_data: &MetaData) -> Result<Option<Source>> {
    meta_data.seed_from().map(|url| Source::parse(config.endpoint(NoCloud::NAME).unwrap_or(url))).transpose()
}

fn read_seed_directory(config: &cloud::Config) -> Result<Option<Seed>> {
    for directory in DIRECTORIES {
        if let Some(seed) = Source::Directory(directory.into()).read(config.user_data)? {
            return Ok(Some(seed));
        }
    }
    Ok(None)
}

/// Merges the seed directory and the volume. One without `meta-data` is an error only if there is no other.
fn local_seed(config: &cloud::Config) -> Result<Option<Seed>> {
    match (read_seed_directory(config), seed::from_volume(config.user_data)) {
        (Ok(Some(directory)), Ok(Some(volume))) => Ok(Some(directory.merge(volume))),
        (Ok(Some(seed)), Err(error)) | (Err(error), Ok(Some(seed))) if error.kind == ErrorKind::NotFound => {
            step::warn(format!("ignored an incomplete seed: {}", error.message));
            Ok(Some(seed))
        }
        (directory, volume) => Ok(directory?.or(volume?)),
    }
}

fn followed(config: &cloud::Config, seed: Seed) -> Result<Seed> {
    let Some(source) = next_source(config, &seed.meta_data)? else { return Ok(seed) };
    let next = source.require(config.user_data).map_err(|error| match error.kind {
        // Grants are settled before a volume can be mounted.
        ErrorKind::Denied => Error::invalid(format!(
            "the seed's `seedfrom` leads to {source}, which the step could not foresee: set `endpoint` to it"
        )),
        _ => error,
    })?;
    Ok(Seed { meta_data: seed.meta_data.over(next.meta_data), user_data: next.user_data })
}

struct NoCloud;

impl Cloud for NoCloud {
    const NAME: &str = "nocloud";
    const HOME: &str = "given a NoCloud seed: no seed directory, `cidata` volume or `ds=nocloud`";

    fn grants(config: &cloud::Config) -> Result<Grants> {
        let mut grants = Grants::default().read(line::COMMAND_LINE);
        let mut sources = Vec::from_iter(config.endpoint(Self::NAME).map(Source::parse).transpose()?);
        match named_source(config, line::read().as_ref())? {
            Some(source) => sources.push(source),
            None => {
                grants = seed::grant_volume(grants);
                for directory in DIRECTORIES.map(Path::new) {
                    // A seed that cannot be read is for `run` to report.
                    let meta_data = fs::read(&directory.join("meta-data")).and_then(|bytes| MetaData::parse(&bytes));
                    sources.extend(meta_data.and_then(|found| next_source(config, &found)).ok().flatten());
                    sources.push(Source::Directory(directory.to_string()));
                }
            }
        }
        Ok(sources.iter().fold(grants, |grants, source| source.grant(grants, config.user_data)))
    }

    fn instance(config: &cloud::Config) -> Result<Option<Instance>> {
        let line = line::read();
        let seed = match (named_source(config, line.as_ref())?, &line) {
            (Some(source), _) => Some(source.require(config.user_data)?),
            (None, Some(line)) if line.instance_id().is_none() => {
                let missing = || Error::transient("`ds=nocloud` names no seed, and no `cidata` volume is attached");
                Some(followed(
                    config,
                    wait::retry_within(VOLUME_WAIT, "a seed", || local_seed(config)?.ok_or_else(missing))?,
                )?)
            }
            (None, _) => local_seed(config)?.map(|seed| followed(config, seed)).transpose()?,
        };
        if seed.is_none() && line.is_none() {
            return Ok(None);
        }
        let Seed { meta_data, user_data } = seed.unwrap_or_default();
        Ok(Some(line.unwrap_or_default().over(meta_data).into_instance(user_data.unwrap_or_default())))
    }

    fn disk(name: &str) -> Result<String> {
        cloud::disk_by_id("virtio-", name.get(..SERIAL_LENGTH).unwrap_or(name))
    }
}

fn grants(config: &Config) -> Result<Grants> {
    cloud::grants::<NoCloud>(&config.0)
}

fn run(config: Config) -> Result<Outcome<cloud::Outputs>> {
    cloud::run::<NoCloud>(&config.0)
}

plugin!("cloud-nocloud", grants, run);
