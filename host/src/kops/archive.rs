//! The MIME archive that kops makes when an instance group has `additionalUserData`.

use std::collections::BTreeMap;

use super::container::{OtherScript, UserData, utf8};
use super::{Read, Refusal, is_plain_name, script, with_unix_line_ends};
use crate::boot::mime::{Entity, Span};

const MAX_PARTS: usize = 256;

pub fn read(text: &str) -> Read<UserData> {
    let (mut kops, mut others) = (None, BTreeMap::new());
    for (index, part) in parts(text)?.into_iter().enumerate() {
        let entity = entity(part)?;
        let body = entity.body;
        let name = entity.parameter("content-disposition", "filename");
        // cloud-init's name for a part that has none.
        let name = name.map_or_else(|| format!("part-{:03}", index + 1), Into::into);
        let refuse = |cause: String| Refusal::at(part.above + 1, format!("the part {name} {cause}"));
        let kind = entity.header("content-type");
        if kind != "text/x-shellscript" {
            return Err(refuse(format!(
                "is `{kind}`, and only text/x-shellscript is imported. Take it out, and add steps that do its job"
            )));
        } else if !is_plain_name(&name) {
            return Err(refuse("needs a name of letters, digits, `.`, `-` and `_`".into()));
        } else if others.contains_key(&name) || kops.as_ref().is_some_and(|(other, _)| *other == name) {
            return Err(refuse("has the name of an earlier one: rename it".into()));
        }
        let decoded = entity.decoded().map_err(|cause| refuse(format!("is {cause}")))?;
        let locate = |refusal: Refusal| match decoded {
            Some(_) => refusal.inside(&name, Some(body.above + 1)),
            None => refusal.below(body.above),
        };
        let text = decoded.as_deref().map_or(Ok(body.text), utf8).map_err(locate)?.trim_start_matches('\u{feff}');
        if name == "nodeup.sh" || text.lines().any(|line| line.starts_with("NODEUP_URL")) {
            if kops.is_some() {
                return Err(refuse("is a second nodeup script: keep one".into()));
            }
            kops = Some((name.clone(), script::read(text).map_err(locate)?));
        } else if text.starts_with("#!") {
            others.insert(name, with_unix_line_ends(text));
        } else {
            return Err(refuse("does not start with #!, so nothing says what runs it".into()));
        }
    }
    if kops.is_none() && others.is_empty() {
        return Err(Refusal::whole("the MIME archive has no parts"));
    }
    let (kops_name, script) = kops.unzip();
    let kops_name = kops_name.unwrap_or_default();
    Ok(UserData {
        script,
        others_before: others.keys().filter(|name| **name < kops_name).count(),
        others: others.into_iter().map(|(name, text)| OtherScript { name, text }).collect(),
    })
}

fn entity(span: Span<'_>) -> Read<Entity<'_>> {
    Entity::parse(span).map_err(|line| Refusal::at(line, "this is no MIME header: a blank line must end the headers"))
}

/// Nothing in the archive may be dropped unseen.
fn parts(text: &str) -> Read<Vec<Span<'_>>> {
    let archive = entity(Span { text, above: 0 })?;
    let boundary =
        archive.parameter("content-type", "boundary").filter(|_| archive.header("content-type") == "multipart/mixed");
    let boundary = boundary.ok_or_else(|| Refusal::at(1, "a MIME archive must be multipart/mixed, with a boundary"))?;
    let parts = archive.parts(boundary);
    if let Some(line) = parts.stray_line {
        Err(Refusal::at(line, "this is outside every MIME part, and never ran: move it into one, or delete it"))
    } else if !parts.is_closed {
        Err(Refusal::at(text.lines().count(), format!("the archive is cut short: --{boundary}-- is missing")))
    } else if parts.spans.len() > MAX_PARTS {
        Err(Refusal::whole(format!("the archive has more than {MAX_PARTS} parts, the limit")))
    } else {
        Ok(parts.spans)
    }
}
