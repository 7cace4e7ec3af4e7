//! Finds the cause in the body of an HTTP error response.

use serde_json::Value;

const MAX_CAUSE_BYTES: usize = 500;
const MAX_PARSED_BYTES: usize = 64 << 10;
const CODE_KEYS: [&str; 3] = ["error", "code", "Code"];
const MESSAGE_KEYS: [&str; 7] = ["error_description", "message", "Message", "detail", "msg", "description", "title"];

/// Empty if there is none. It is a whole line or value, because the host cannot mask a truncated secret.
pub fn extract_cause(body: &str) -> String {
    let body = body.trim_start_matches('\u{feff}').trim();
    let cause = if body.starts_with('<') {
        extract_markup_cause(body)
    } else if body.starts_with(['{', '[']) {
        extract_json_cause(body)
    } else {
        Some(body.into())
    };
    let cause = cause.unwrap_or_default();
    cause.lines().next().filter(|line| line.len() <= MAX_CAUSE_BYTES).unwrap_or_default().into()
}

fn join_cause(code: Option<&str>, message: Option<&str>) -> Option<String> {
    match (code, message) {
        (Some(code), Some(message)) if code != message => Some(format!("{code}: {message}")),
        _ => message.or(code).map(Into::into),
    }
}

fn extract_json_cause(body: &str) -> Option<String> {
    if body.len() > MAX_PARSED_BYTES {
        return None;
    }
    let Ok(document) = serde_json::from_str::<Value>(body) else { return Some(body.into()) };
    let nested_errors = [&document["error"], &document["errors"][0], &document[0]];
    let error = nested_errors.into_iter().find(|value| value.is_object()).unwrap_or(&document);
    let find_string = |keys: &[&str]| keys.iter().find_map(|key| error[key].as_str());
    let cause = join_cause(find_string(&CODE_KEYS), find_string(&MESSAGE_KEYS));
    Some(cause.unwrap_or_else(|| document.to_string()))
}

/// The XML errors of S3, GCS and Azure, or the title of an HTML page.
fn extract_markup_cause(body: &str) -> Option<String> {
    let find_element = |name: &str| {
        let (_, rest) = body.split_once(&format!("<{name}>"))?;
        Some(rest.split_once('<')?.0.trim())
    };
    join_cause(find_element("Code"), ["Message", "message", "title"].into_iter().find_map(find_element))
}
