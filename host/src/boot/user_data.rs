//! Finding the plan in user-data, among what is meant for other tools.

#[path = "../../../plugins/cloud/src/plan.rs"]
mod plan;

pub use self::plan::{BUNDLE_HEADER, resembles_plan};
use super::mime::{self, Entity, Span};
use super::packing::{GZIP, MAX_UNPACKED, base64_digits, from_base64, gunzip};
use crate::error::{Error, Result};

/// Of base64, gzip and MIME together.
const MAX_LAYERS: usize = 8;

/// A plan or a bundle. `None` if all of the user-data is for other tools.
pub fn plan_in(text: &str) -> Result<Option<String>> {
    let mut search = Search::default();
    search.bytes(text.as_bytes(), 0).map_err(|cause| Error::invalid(format!("the user-data: {cause}")))?;
    Ok(search.plan)
}

#[derive(Default)]
struct Search {
    plan: Option<String>,
    unpacked: usize,
}

fn deeper(layers: usize) -> Result<usize, String> {
    match layers < MAX_LAYERS {
        true => Ok(layers + 1),
        false => Err(format!("it has more than {MAX_LAYERS} layers of base64, gzip and MIME, the limit")),
    }
}

impl Search {
    fn bytes(&mut self, bytes: &[u8], layers: usize) -> Result<(), String> {
        if bytes.starts_with(GZIP) {
            let plain = gunzip(bytes)?;
            self.unpacked += plain.len();
            if self.unpacked > MAX_UNPACKED {
                return Err("its parts decompress to more than 8 MiB, the limit".into());
            }
            return self.bytes(&plain, deeper(layers)?);
        }
        let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) else {
            let cause = "it holds a plan that is not UTF-8 text: save it as that";
            return if resembles_plan(bytes) { Err(cause.into()) } else { Ok(()) };
        };
        let text = text.trim_start_matches('\u{feff}');
        if mime::is_archive(text.trim_start()) {
            self.entity(Span { text: text.trim_start(), above: 0 }, layers)
        } else if resembles_plan(bytes) {
            self.plan.replace(text.into()).map_or(Ok(()), |_| Err("it holds two plans: keep one".into()))
        } else {
            self.base64(text, layers)
        }
    }

    fn base64(&mut self, text: &str, layers: usize) -> Result<(), String> {
        let cause = match from_base64(text) {
            Ok(decoded) if decoded.is_empty() => return Ok(()),
            Ok(decoded) => return self.bytes(&decoded, deeper(layers)?),
            Err(cause) => cause,
        };
        // What comes before the fault tells damaged base64 from other text.
        let digits = base64_digits(text);
        let sound = digits.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte)).count();
        let start = from_base64(&digits[..sound / 4 * 4]).unwrap_or_default();
        if start.starts_with(GZIP) || resembles_plan(&start) { Err(cause) } else { Ok(()) }
    }

    fn entity(&mut self, span: Span<'_>, layers: usize) -> Result<(), String> {
        let layers = deeper(layers)?;
        // What is malformed is another tool's business, unless a plan is at stake.
        let give_up = |cause: &str| match has_line_of_plan(span.text.as_bytes()) {
            true => Err(format!("it holds a plan in a MIME part that is {cause}")),
            false => Ok(()),
        };
        let entity = Entity::parse(span).ok().filter(|entity| !entity.has_header("steps"));
        let Some(entity) = entity else { return give_up("malformed: a blank line must end its headers") };
        if let Some(boundary) = entity.parameter("content-type", "boundary") {
            let parts = entity.parts(boundary);
            parts.spans.iter().try_for_each(|part| self.entity(*part, layers))?;
            return match parts.is_closed {
                true => Ok(()),
                false if self.plan.is_some() => Err(format!("the archive is cut short: --{boundary}-- is missing")),
                false => give_up("not between the archive's boundaries"),
            };
        }
        let decoded = match entity.decoded() {
            Ok(decoded) => decoded,
            Err(cause) => return give_up(&cause),
        };
        let body = decoded.as_deref().unwrap_or(entity.body.text.as_bytes());
        // With its type declared, a cloud-config needs no first line, and may have `steps` somewhere inside.
        let is_declared = entity.header("content-type").starts_with("text/cloud-");
        if is_declared && resembles_plan(body) && !has_line_of_plan(body) { Ok(()) } else { self.bytes(body, layers) }
    }
}

/// Stricter than [`resembles_plan`], for text that is more likely another tool's.
fn has_line_of_plan(text: &[u8]) -> bool {
    let mut lines = text.split(|byte| *byte == b'\n');
    lines.any(|line| line.starts_with(b"steps:") || line.starts_with(BUNDLE_HEADER.as_bytes()))
}
