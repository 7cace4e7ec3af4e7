//! The expiry of a Compute Engine key, whose comment is `google-ssh {"expireOn": "…"}`.

use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;

use crate::{AuthorizedKey, KeyError, split_field};

/// 9999-12-31T23:59:59Z.
const MAX_UNIX_TIME: i64 = 253_402_300_799;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GoogleComment {
    expire_on: Option<String>,
}

impl AuthorizedKey<'_> {
    /// Seconds since 1970. `None` if the key does not expire.
    pub fn parse_expiry(&self) -> Result<Option<u64>, KeyError> {
        let (marker, json) = split_field(self.comment);
        if marker != "google-ssh" || json.is_empty() {
            return Ok(None);
        }
        let comment: GoogleComment = serde_json::from_str(json).map_err(|_| KeyError::InvalidExpiry)?;
        comment.expire_on.map(|timestamp| parse_timestamp(&timestamp).ok_or(KeyError::InvalidExpiry)).transpose()
    }

    /// The option with which sshd enforces the expiry. `None` if there is no expiry, or the key has that option.
    pub fn format_expiry_option(&self) -> Option<String> {
        let expiry = self.parse_expiry().ok()?.filter(|_| !self.has_option("expiry-time"))?;
        let mut timestamp = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(expiry)).to_string();
        // This drops the UTC suffix `Z` too, which only OpenSSH 9.1 and later accept.
        timestamp.retain(|character| character.is_ascii_digit());
        Some(format!("expiry-time=\"{timestamp}\""))
    }
}

/// Parses RFC 3339, and Google's offset format `+0000`.
fn parse_timestamp(text: &str) -> Option<u64> {
    let (date_time, suffix) = text.split_at_checked(19)?;
    let local_time = humantime::parse_rfc3339_weak(date_time).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs() as i64;
    let offset: i64 = match suffix.trim_start_matches(|c: char| c == '.' || c.is_ascii_digit()) {
        "Z" => 0,
        offset => offset.replace(':', "").parse::<i16>().ok()?.into(),
    };
    Some((local_time - offset / 100 * 3600 - offset % 100 * 60).clamp(0, MAX_UNIX_TIME) as u64)
}
