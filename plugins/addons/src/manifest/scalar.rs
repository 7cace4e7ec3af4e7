//! What a YAML scalar means to kubectl, whose parser follows YAML 1.1 and Go's number syntax.

use base64::prelude::*;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

impl Scalar {
    /// Resolves a scalar that has neither quotes nor a tag.
    pub fn plain(text: String) -> Self {
        match text.as_str() {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Self::Bool(true),
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Self::Bool(false),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            _ => number(&text).unwrap_or(Self::Text(text)),
        }
    }

    /// Resolves a scalar with the tag `!!NAME`.
    pub fn tagged(name: &str, text: String) -> Result<Self, String> {
        match name {
            "binary" => {
                let bytes = BASE64_STANDARD.decode(text.replace('\n', "")).map_err(|_| "!!binary needs base64")?;
                Ok(Self::Text(String::from_utf8_lossy_owned(bytes)))
            }
            "null" | "bool" | "int" | "float" => match (name, Self::plain(text)) {
                ("null", scalar @ Self::Null)
                | ("bool", scalar @ Self::Bool(_))
                | ("int" | "float", scalar @ Self::Integer(_))
                | ("float", scalar @ Self::Float(_)) => Ok(scalar),
                _ => Err(format!("the value is no !!{name}")),
            },
            _ => Ok(Self::Text(text)),
        }
    }

    pub fn into_value(self) -> Result<Value, String> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => flag.into(),
            Self::Integer(integer) => integer.into(),
            Self::Float(float) if float.is_finite() => narrow(float),
            Self::Float(_) => return Err("JSON has no .inf or .nan: put it in quotes".into()),
            Self::Text(text) => text.into(),
        })
    }

    pub fn into_key(self) -> Result<String, String> {
        match self {
            Self::Null => Err("a key is empty or null: put it in quotes".into()),
            Self::Float(float) if float.is_finite() => Ok(float_key(float as f32)),
            Self::Text(text) => Ok(text),
            other => Ok(other.into_value()?.to_string()),
        }
    }
}

/// `1.0` is the integer 1, and so fits an integer field.
pub fn narrow(float: f64) -> Value {
    if float.fract() == 0.0 && float.abs() < i64::MAX as f64 { (float as i64).into() } else { float.into() }
}

fn number(text: &str) -> Option<Scalar> {
    let digits = match text.as_bytes().first()? {
        b'0'..=b'9' | b'+' | b'-' => text.replace('_', ""),
        b'.' => text.into(),
        _ => return None,
    };
    let float = || digits.parse().ok().filter(|float: &f64| float.is_finite());
    integer(&digits).map(Scalar::Integer).or_else(|| float().map(Scalar::Float))
}

fn integer(text: &str) -> Option<i64> {
    let unsigned = text.trim_prefix(['+', '-']);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    (if text.starts_with('-') { -magnitude } else { magnitude }).try_into().ok()
}

/// Go's `%g`.
fn float_key(float: f32) -> String {
    let scientific = format!("{float:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
        _ => float.to_string(),
    }
}
