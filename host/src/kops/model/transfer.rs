//! curl and wget: downloads from the web or an object store, and requests for the machine's credentials.

use super::options::Arguments;
use super::{CREDENTIAL, Evaluation, File, Interpreter};
use crate::kops::is_plain_name;
use crate::kops::shell::is_text;

/// The last line has the options that matter. The rest set logging, timeouts and retries, which the host decides.
const CURL_OPTIONS: &str = "-f -s -S -L -q -v -g -4 -6 -# -m= --fail --silent --show-error --location --verbose --ipv4 \
    --ipv6 --compressed --globoff --no-progress-meter --progress-bar --remove-on-error --http1.1 --tlsv1.2 --proto= \
    --connect-timeout= --max-time= --max-redirs= --speed-limit= --speed-time= --retry= --retry-delay= \
    --retry-max-time= --retry-all-errors --retry-connrefused \
    -o= --output= -H= --header= -K= --config= --aws-sigv4= -X= --request= --noproxy=";
const WGET_OPTIONS: &str = "-q -4 -t= -T= --quiet --no-verbose --inet4-only --compression= --connect-timeout= \
    --timeout= --read-timeout= --tries= --wait= --waitretry= --retry-connrefused --progress= \
    -O= --output-document=";

impl Interpreter<'_> {
    pub(super) fn run_wget(&mut self, arguments: &[&str]) -> Evaluation<Option<bool>> {
        let Some(parsed) = Arguments::parse(arguments, WGET_OPTIONS) else { return Ok(None) };
        match (&*parsed.operands, &*parsed.get_values(&["-O=", "--output-document="])) {
            ([url], [path]) => self.download_file(url, path).map(Some),
            _ => Ok(None),
        }
    }

    pub(super) fn run_curl(&mut self, arguments: &[&str], stdin: &str) -> Evaluation<Option<bool>> {
        let Some(parsed) = Arguments::parse(arguments, CURL_OPTIONS) else { return Ok(None) };
        let [url] = *parsed.operands else { return Ok(None) };
        let path = match *parsed.get_values(&["-o=", "--output="]) {
            [] if is_credential_url(url) => {
                let succeeds = self.choose_outcome()?;
                self.stdout += if succeeds { CREDENTIAL } else { "" };
                return Ok(Some(succeeds));
            }
            [path] if !parsed.has_option(&["-X=", "--request=", "--noproxy="]) => path,
            _ => return Ok(None),
        };
        let signatures = parsed.get_values(&["--aws-sigv4="]);
        match (&*parsed.get_values(&["-H=", "--header=", "-K=", "--config="]), &*signatures) {
            ([], []) => self.download_file(url, path).map(Some),
            (["@-" | "-"], [] | [_]) if has_only_credentials(stdin) => {
                let region = signatures.first().and_then(|signature| signature.strip_circumfix("aws:amz:", ":s3"));
                // kops prefixes every mirror with the store's endpoint, so one with another scheme always fails.
                if url.matches("://").count() > 1 || url.contains(":.") {
                    return Ok(Some(false));
                }
                let Some(location) = parse_store_url(url, region) else { return Ok(None) };
                self.exploration.effects.s3_region = region.map(String::from);
                self.download_file(&location, path).map(Some)
            }
            _ => Ok(None),
        }
    }

    pub(super) fn download_file(&mut self, url: &str, path: &str) -> Evaluation<bool> {
        if !is_text(url) {
            return Err(self.refuse("this URL is not known until the script runs"));
        }
        let (url, path, succeeds) = (url.trim(), self.resolve_file(path)?, self.choose_outcome()?);
        self.exploration.effects.urls.entry(url.into()).or_insert(self.line);
        if succeeds {
            self.state.files.insert(path, Some(File { url: Some(url.into()), ..File::default() }));
        }
        Ok(succeeds)
    }
}

/// Whether it returns credentials of the machine's default identity, which the step uses too.
fn is_credential_url(url: &str) -> bool {
    let Some(path) = url.strip_prefix("http://169.254.169.254/") else { return false };
    let azure_version = path
        .strip_circumfix("metadata/identity/oauth2/token?api-version=", "&resource=https%3A%2F%2Fstorage.azure.com%2F");
    matches!(path, "latest/api/token" | "computeMetadata/v1/instance/service-accounts/default/token")
        || path.trim_suffix(CREDENTIAL) == "latest/meta-data/iam/security-credentials/"
        || azure_version.is_some_and(is_plain_name)
}

/// Whether curl's standard input holds those credentials, as headers or as its configuration, and nothing else.
fn has_only_credentials(stdin: &str) -> bool {
    let is_expected = |line: &str| {
        let line = line.replace(CREDENTIAL, "\0");
        matches!(&*line, "Authorization: Bearer \0" | "user \"\0:\0\"" | "header \"x-amz-security-token: \0\"")
            || line.starts_with("x-ms-version: ")
    };
    stdin.contains(CREDENTIAL) && stdin.lines().all(is_expected)
}

/// The `gs://`, `s3://` or `azureblob://` URL of an object at its store's public endpoint.
fn parse_store_url(url: &str, s3_region: Option<&str>) -> Option<String> {
    let (host, path) = url.strip_prefix("https://")?.split_once('/')?;
    match s3_region {
        Some(region) if is_plain_name(region) && host == format!("s3.{region}.amazonaws.com") => {
            Some(format!("s3://{path}"))
        }
        Some(_) => None,
        None if host == "storage.googleapis.com" => Some(format!("gs://{path}")),
        None => Some(format!("azureblob://{}/{path}", host.strip_suffix(".blob.core.windows.net")?)),
    }
}
