//! How a case describes its machine. `docs/testing.md` explains each key.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::error::{Error, IoContext, Result};
use crate::paths;
use crate::plan::open_regular;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct Script {
    /// Where the case's relative paths start.
    #[serde(skip)]
    pub directory: String,
    pub machine: MachineIdentity,
    pub files: Files,
    pub free_space: BTreeMap<String, u64>,
    pub users: Vec<String>,
    pub disks: BTreeMap<String, Disk>,
    pub installed: Vec<String>,
    pub programs: Vec<ProgramRule>,
    pub services: BTreeMap<String, ServiceFate>,
    pub http: Vec<HttpRule>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MachineIdentity {
    pub arch: Option<String>,
    pub hostname: Option<String>,
    pub clock: Option<Timestamp>,
}

pub type Files = BTreeMap<String, File>;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum File {
    Text(String),
    Full(FullFile),
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FullFile {
    content: Option<String>,
    base64: Option<String>,
    from: Option<String>,
    pub link: Option<String>,
    pub directory: bool,
    pub mode: Option<Mode>,
    pub owner: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Disk {
    /// `blank`, `noise`, a filesystem, or anything else in words.
    pub holds: Option<String>,
    pub uuid: Option<String>,
    pub label: Option<String>,
    pub files: Files,
    pub attaches_after: Time,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProgramRule {
    pub command: Vec<String>,
    #[serde(default)]
    pub first: Vec<ProgramReply>,
    #[serde(default)]
    pub reply: ProgramReply,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProgramReply {
    pub status: u8,
    pub stdout: String,
    pub stderr: String,
    pub writes: Files,
    pub takes: Time,
    times: Option<u32>,
    until: Option<Time>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ServiceFate {
    pub exits_after: Option<Time>,
    pub log: String,
    pub writes: Files,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct HttpRule {
    pub request: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    pub body_contains: Option<String>,
    #[serde(default)]
    pub first: Vec<HttpReply>,
    #[serde(default)]
    pub reply: HttpReply,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HttpReply {
    pub status: Option<u16>,
    pub headers: BTreeMap<String, String>,
    body: Option<String>,
    json: Option<serde_json::Value>,
    base64: Option<String>,
    from: Option<String>,
    pub fault: Option<Fault>,
    pub takes: Time,
    times: Option<u32>,
    until: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    Refuse,
    Silence,
    Stall,
    Cut,
}

impl File {
    pub fn in_full(&self) -> Cow<'_, FullFile> {
        match self {
            Self::Text(text) => Cow::Owned(FullFile { content: Some(text.clone()), ..FullFile::default() }),
            Self::Full(file) => Cow::Borrowed(file),
        }
    }
}

impl FullFile {
    pub fn bytes(&self, directory: &str) -> Result<Vec<u8>> {
        match (&self.content, &self.base64, &self.from) {
            (text, None, None) => Ok(text.clone().unwrap_or_default().into()),
            (None, Some(encoded), None) => {
                let encoded: String = encoded.split_ascii_whitespace().collect();
                BASE64_STANDARD.decode(encoded).map_err(|cause| Error::invalid(format!("the case's base64: {cause}")))
            }
            (None, None, Some(path)) => {
                let mut bytes = Vec::new();
                let read = open_regular(paths::join(directory, path).as_ref())
                    .and_then(|mut file| file.read_to_end(&mut bytes));
                read.map(|_| bytes).cannot(format_args!("read {path}"))
            }
            _ => Err(Error::invalid("the case gives one content in several forms: keep one")),
        }
    }
}

impl HttpReply {
    pub fn bytes(&self, directory: &str) -> Result<Vec<u8>> {
        let content = self.body.clone().or(self.json.as_ref().map(ToString::to_string));
        FullFile { content, base64: self.base64.clone(), from: self.from.clone(), ..FullFile::default() }
            .bytes(directory)
    }

    pub fn span(&self) -> Span {
        (self.times, self.until)
    }
}

impl ProgramReply {
    pub fn span(&self) -> Span {
        (self.times, self.until)
    }
}

/// For how many calls, and until when, one of a rule's first replies is given.
pub type Span = (Option<u32>, Option<Time>);

/// Where a rule is in its `first` replies.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    reply: usize,
    given: u32,
}

impl Turn {
    /// `None` once they are used up.
    pub fn next<'a, R>(&mut self, first: &'a [R], span: fn(&R) -> Span, now: Duration) -> Option<&'a R> {
        loop {
            let reply = first.get(self.reply)?;
            let (times, until) = span(reply);
            let times = times.unwrap_or(if until.is_some() { u32::MAX } else { 1 });
            if self.given < times && until.is_none_or(|until| now < until.0) {
                self.given += 1;
                return Some(reply);
            }
            *self = Self { reply: self.reply + 1, given: 0 };
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Time(pub Duration);

#[derive(Clone, Copy)]
pub struct Timestamp(pub std::time::SystemTime);

#[derive(Clone, Copy, PartialEq)]
pub struct Mode(pub u32);

/// The schema's `format` has the plan's own reader check the text, and say where it is wrong.
macro_rules! from_text {
    ($type:ident, $format:literal, $parse:expr) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $parse(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                $format.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "format": $format})
            }
        }
    };
}

from_text!(Time, "duration", humantime::parse_duration);
from_text!(Timestamp, "date-time", humantime::parse_rfc3339_weak);
from_text!(Mode, "mode", |text| u32::from_str_radix(text, 8));
