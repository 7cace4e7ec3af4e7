//! The `webhook` step.

use std::collections::BTreeMap;

use bootwright_sdk::http::{Request, Transport};
use bootwright_sdk::prelude::*;

/// Sends one request on every run, and repeats it after a transient failure. With `after`, it can
/// report how other steps ended.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    url: String,
    /// POST without it.
    method: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// A value to send as JSON.
    json: Option<serde_json::Value>,
    /// Text to send in place of `json`.
    body: Option<String>,
    /// A PEM file of the certificates to trust in place of the machine's.
    ca: Option<Path>,
    /// How long to keep trying; 1m without it.
    wait: Option<Duration>,
}

impl Config {
    fn method(&self) -> String {
        self.method.as_deref().unwrap_or("POST").to_ascii_uppercase()
    }
}

fn grants(config: &Config) -> Result<Grants> {
    if config.json.is_some() && config.body.is_some() {
        return Err(Error::invalid("give `json` or `body`, not both"));
    }
    Ok(config.ca.iter().fold(Grants::default().http(&config.method(), &config.url), Grants::read))
}

fn run(config: Config) -> Result<Outcome> {
    let mut request = Request::new(&config.method(), &config.url);
    if config.json.is_some() && !config.headers.keys().any(|name| name.eq_ignore_ascii_case("content-type")) {
        request = request.header("content-type", "application/json");
    }
    request.headers.extend(config.headers);
    request.body = config.json.map(|json| json.to_string()).or(config.body).unwrap_or_default().into();
    let transport = Transport { ca: config.ca.as_deref().map(fs::read_text).transpose()?, ..Transport::default() };
    // The host would let a GET through, and to a webhook that too is a report.
    if step::is_dry_run() {
        step::changed(format!("would call the webhook, by {}", request.method));
        return done(());
    }
    let patience = config.wait.unwrap_or(Duration::seconds(60));
    let response = wait::retry_within(patience, "the webhook", || transport.fetch(&request))?;
    step::changed(format!("called the webhook, which gave status {}", response.status));
    done(())
}

plugin!("webhook", grants, run);
