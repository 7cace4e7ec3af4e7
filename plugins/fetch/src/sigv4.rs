//! AWS Signature Version 4, for an S3 request with no query and no body.

use std::time::{Duration, UNIX_EPOCH};

use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::{Digest, Sha256};

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Keys {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub token: String,
}

fn hmac(key: &[u8], text: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().to_vec()
}

/// The headers to send. The path of `url` is encoded already.
pub fn sign(keys: &Keys, method: &str, url: &str, region: &str, unix_time: u64) -> Vec<(String, String)> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    // As the Host header will have it.
    let host = host.trim_end_matches(if scheme == "https" { ":443" } else { ":80" }).to_ascii_lowercase();
    let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix_time))
        .to_string()
        .replace(['-', ':'], "");
    let empty = hex::encode(Sha256::digest(""));
    let signed = [
        ("host", &host),
        ("x-amz-content-sha256", &empty),
        ("x-amz-date", &time),
        ("x-amz-security-token", &keys.token),
    ];
    let lines: String = signed.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    let names = signed.map(|(name, _)| name).join(";");
    let request = hex::encode(Sha256::digest(format!("{method}\n{path}\n\n{lines}\n{names}\n{empty}")));
    let scope = [&time[..8], region, "s3", "aws4_request"];
    let key = scope.iter().fold(format!("AWS4{}", keys.secret_access_key).into_bytes(), |key, part| hmac(&key, part));
    let scope = scope.join("/");
    let signature = hex::encode(hmac(&key, &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{request}")));
    let authorization = format!(
        "AWS4-HMAC-SHA256 Credential={}/{scope}, SignedHeaders={names}, Signature={signature}",
        keys.access_key_id
    );
    signed[1..]
        .iter()
        .chain([&("authorization", &authorization)])
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_as_botocore_does() {
        let keys = Keys { access_key_id: "ID".into(), secret_access_key: "dummy".into(), token: "tok".into() };
        let url = format!("https://demo.s3.eu-west-1.amazonaws.com/{}", crate::location::encode_path("a b/c+d"));
        let headers = sign(&keys, "GET", &url, "eu-west-1", 1_735_689_600);
        assert_eq!(
            headers.last().unwrap().1,
            "AWS4-HMAC-SHA256 Credential=ID/20250101/eu-west-1/s3/aws4_request, \
             SignedHeaders=host;x-amz-content-sha256;x-amz-date;x-amz-security-token, \
             Signature=ad8bb5c5fcd34bef1ee6e203dbbcdf7ba6087877ca91e215e6c1fdbffcf1a077"
        );
    }
}
