//! The places that hold a seed's two files.

use std::fmt;

use bootwright_cloud::Metadata;
use bootwright_sdk::MountGrant;
use bootwright_sdk::http::Request;
use bootwright_sdk::mount::Contents;
use bootwright_sdk::prelude::*;
use percent_encoding::percent_decode_str;

use crate::line;
use crate::meta_data::MetaData;

const VOLUMES: [&str; 2] = ["/dev/disk/by-label/cidata", "/dev/disk/by-label/CIDATA"];

/// Stands for a file's name in a seed's location.
const FILE_NAME_PLACEHOLDER: &str = "%s";

#[derive(Default)]
pub struct Seed {
    pub meta_data: MetaData,
    pub user_data: Option<Vec<u8>>,
}

impl Seed {
    /// Merges in a seed that cloud-init reads later: the earlier meta-data values and the later user-data apply.
    pub fn merge(self, later: Self) -> Self {
        Self { meta_data: self.meta_data.over(later.meta_data), user_data: later.user_data.or(self.user_data) }
    }
}

/// A seed's location, as written. [`expand_location`] derives each file's location from it.
pub enum Source {
    Directory(String),
    /// The path of a `file://` URL, still percent-encoded.
    FileUrl(String),
    Url(String),
}

/// As in cloud-init, `name` replaces `%s` or else is appended, after a slash unless the location has a query.
fn expand_location(location: &str, name: &str) -> String {
    if location.contains(FILE_NAME_PLACEHOLDER) {
        location.replace(FILE_NAME_PLACEHOLDER, name)
    } else if location.contains("://") && location.contains('?') {
        format!("{location}{name}")
    } else {
        format!("{}/{name}", location.trim_end_matches('/'))
    }
}

/// Splits a URL into its origin, and its path and query.
fn split_origin(url: &str) -> (&str, &str) {
    let (_, remainder) = url.split_once("://").unwrap_or_default();
    let target_length = remainder.find(['/', '?']).map_or(0, |index| remainder.len() - index);
    url.split_at(url.len() - target_length)
}

impl Source {
    pub fn parse(written: &str) -> Result<Self> {
        let url = line::expand_dmi(written);
        match url.split_once("://") {
            Some(("http" | "https", _)) => Ok(Self::Url(url)),
            Some(("file", path)) => Ok(Self::FileUrl(path.into())),
            None if !url.is_empty() => Ok(Self::Directory(url)),
            _ => Err(Error::invalid("a seed is a directory, or an http://, https:// or file:// URL")),
        }
    }

    /// The URL or the absolute path of one of the seed's files.
    fn locate_file(&self, name: &str) -> String {
        match self {
            Self::Directory(path) => Path::new(&expand_location(path, name)).to_string(),
            Self::FileUrl(path) => {
                Path::new(&percent_decode_str(&expand_location(path, name)).decode_utf8_lossy()).to_string()
            }
            Self::Url(url) => expand_location(url, name),
        }
    }

    pub fn grant(&self, grants: Grants, user_data: bool) -> Grants {
        let names = if user_data { &["meta-data", "user-data"][..] } else { &["meta-data"] };
        names.iter().map(|name| self.locate_file(name)).fold(grants, |grants, location| match self {
            Self::Url(_) => grants.http("GET", &location),
            Self::Directory(_) | Self::FileUrl(_) => grants.read(location),
        })
    }

    fn file(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let location = self.locate_file(name);
        fs::optional(match self {
            Self::Url(_) => {
                let (origin, target) = split_origin(&location);
                Metadata::new(Some(origin), &[]).fetch(&Request::get(target), Ok).map(|response| response.body)
            }
            Self::Directory(_) | Self::FileUrl(_) => fs::read(&location),
        })
    }

    /// `None` if neither file is there. `NotFound` if only `meta-data` is missing.
    pub fn read(&self, user_data: bool) -> Result<Option<Seed>> {
        let read = || match (self.file("meta-data")?, if user_data { self.file("user-data")? } else { None }) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(Error::new(
                ErrorKind::NotFound,
                "it has user-data but no meta-data: add that file, even an empty one",
            )),
            (Some(meta_data), user_data) => {
                Ok(Some(Seed { meta_data: MetaData::parse(&meta_data).context("meta-data")?, user_data }))
            }
        };
        read().context(format_args!("the seed {self}"))
    }

    pub fn require(&self, user_data: bool) -> Result<Seed> {
        // Whoever serves it may not have put it there yet.
        self.read(user_data)?.ok_or_else(|| Error::transient(format!("the seed {self} has no meta-data")))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) | Self::FileUrl(path) => path.fmt(f),
            Self::Url(url) => f.write_str(http::bare_url(url).trim_end_matches('/')),
        }
    }
}

/// One for each step, since two may read the volume at once.
fn mount_point() -> Path {
    Path::new("/run/bootwright-seed").join(&step::current().name)
}

pub fn grant_volume(grants: Grants) -> Grants {
    let at = mount_point();
    let mount = |device: &str| MountGrant {
        device: device.into(),
        at: at.to_string(),
        options: vec!["ro".into()],
        hide_files: false,
    };
    Grants { mount: VOLUMES.map(mount).into(), ..grants }.read(&at)
}

pub fn from_volume(user_data: bool) -> Result<Option<Seed>> {
    for device in VOLUMES {
        if let Some(Contents::Filesystem(_)) = mount::probe(device)? {
            let at = mount_point();
            mount::mount_briefly(device, &at)?;
            let seed = Source::Directory(at.to_string()).read(user_data);
            mount::unmount(&at)?;
            let empty = || Error::new(ErrorKind::NotFound, "it holds no meta-data");
            return seed.and_then(|seed| seed.ok_or_else(empty)).context(device).map(Some);
        }
    }
    Ok(None)
}
