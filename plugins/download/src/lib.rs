//! The `download` step.

use bootwright_fetch::{Download, Settings, Source, Urls};
use bootwright_sdk::Size;
use bootwright_sdk::http::{Transfer, Unpack};
use bootwright_sdk::prelude::*;

/// Downloads a file or unpacks an archive, from the first mirror that gives the right bytes.
/// Nothing reaches its final path unverified, and what is already there and correct is not fetched again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Config {
    /// Mirrors of one file, in order of preference: `https://`, `http://`, `s3://`, `gs://`, `azureblob://`,
    /// `file:` or a path. An entry may be `URL,URL`, or kops' `HASH@URL,URL`.
    urls: Urls,
    /// `sha256:HEX`, `sha512:HEX`, `sidecar` (read it from `URL.sha256`), the URL of a checksum file such as
    /// `SHA256SUMS`, or `none`. Needed unless `urls` holds it.
    hash: Option<String>,
    /// The file, or with `extract` the directory. Missing parents are made.
    to: Path,
    /// Of `to`. Without it, what exists keeps its mode, a new file is 0644 and a new directory 0755.
    mode: Option<Mode>,
    /// `USER` or `USER:GROUP`, for `to` and the files and directories that are unpacked. A shared directory that
    /// exists, such as `/opt`, keeps its owner.
    owner: Option<String>,
    /// Unpack a zip archive, or a tar archive (plain, gzip, bzip2, xz or zstd), into `to`. Unmodified entries of the
    /// step's previous archive that this one lacks are removed, and all else is left alone.
    #[serde(default)]
    extract: bool,
    /// With `extract`: drop this many leading directories from each name, as tar does.
    strip_components: Option<u32>,
    /// With `extract`: the privileged metadata to keep. It needs the `privileged-write` grant.
    #[serde(default)]
    preserve: Vec<Preserved>,
    /// The download is one file in gzip, bzip2, xz or zstd: store it decompressed.
    #[serde(default)]
    decompress: bool,
    /// What `hash` is the hash of. The download, unless this says otherwise.
    hash_of: Option<Hashed>,
    /// The most that the download may unpack to, such as `500MB` or `40GiB`. 16 GiB without it.
    max_unpacked: Option<String>,
    #[serde(flatten)]
    settings: Settings,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Hashed {
    Download,
    Decompressed,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Preserved {
    Owners,
    Setuid,
    Capabilities,
}

impl Preserved {
    fn to_option(self) -> (String, String) {
        let value = match self {
            Self::Owners => "owners",
            Self::Setuid => "setuid",
            Self::Capabilities => "capabilities",
        };
        ("preserve".into(), value.into())
    }
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// `to`, as an absolute path.
    path: Path,
}

fn bytes(size: &str) -> Result<u64> {
    size.parse().map(|Size(bytes)| bytes).context("max-unpacked")
}

impl Config {
    fn download(&self) -> Result<Download<'_>> {
        if !self.preserve.is_empty() && !self.extract {
            return Err(Error::invalid("preserve needs `extract: true`"));
        }
        if self.preserve.contains(&Preserved::Owners) && self.owner.is_some() {
            return Err(Error::invalid("`owner` and `preserve: [owners]` are mutually exclusive; remove one"));
        }
        let of_decompressed = self.hash_of == Some(Hashed::Decompressed);
        let unpack = match (self.extract, self.decompress, self.strip_components) {
            (true, true, _) => return Err(Error::invalid("extract decompresses too: drop decompress")),
            (true, false, strip) => Unpack::Extract(strip.unwrap_or_default()),
            (false, _, Some(_)) => return Err(Error::invalid("strip-components needs `extract: true`")),
            (false, true, None) => Unpack::Decompress,
            (false, false, None) if of_decompressed => {
                return Err(Error::invalid("`hash-of: decompressed` needs `decompress: true` or `extract: true`"));
            }
            (false, false, None) => Unpack::None,
        };
        let transfer = Transfer {
            unpack,
            checksum_of_decompressed: of_decompressed,
            max_unpacked: self.max_unpacked.as_deref().map(bytes).transpose()?,
            attributes: Attributes::new(self.mode, self.owner.clone()),
            ..Transfer::to(&self.to)
        };
        Ok(Download { source: Source::parse(&self.urls, self.hash.as_deref())?, settings: &self.settings, transfer })
    }
}

fn grants(config: &Config) -> Result<Grants> {
    let grants = config.download()?.grant(Grants::default());
    Ok(if config.preserve.is_empty() { grants } else { grants.privileged_write(&config.to) })
}

fn run(config: Config) -> Result<Outcome<Outputs>> {
    let options: Vec<_> = config.preserve.iter().map(|preserved| preserved.to_option()).collect();
    config.download()?.run_with_options(&options)?;
    done(Outputs { path: config.to })
}

plugin!("download", grants, run);
