//! A shell script that fetches bootwright, checks its hash, and installs it with a plan.

use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use super::packing::gzip;
use crate::grants::shown_url;

/// With any other, the script would try for ever.
const SCHEMES: [&str; 4] = ["https", "http", "ftp", "file"];

pub fn binary_url(text: &str) -> Result<Url, String> {
    // Parsing would drop the first, and turn the second into a slash.
    if text.trim().contains(char::is_control) || text.split('?').next().is_some_and(|path| path.contains('\\')) {
        return Err("a URL cannot hold a line break, a tab or `\\`: percent-encode it".into());
    }
    let url = Url::parse(text).map_err(|cause| cause.to_string())?;
    match SCHEMES.contains(&url.scheme()) {
        true => Ok(url),
        false => Err(format!("the installer cannot fetch {}: URLs. Use {}", url.scheme(), SCHEMES.join(", "))),
    }
}

pub fn script(url: &Url, sha256: &str, plan: &str) -> String {
    let values = [
        ("url", url.as_str()),
        ("shown", &shown_url(url)),
        ("sha256", sha256),
        ("plan", &BASE64_STANDARD.encode(gzip(plan))),
    ]
    .map(|(name, value)| format!("{name}='{}'\n", value.replace('\'', r"'\''")));
    let body = include_str!("installer.sh").split_once("\n\n").map_or("", |(_, body)| body);
    format!("#!/bin/sh\n{}{body}", values.concat())
}
