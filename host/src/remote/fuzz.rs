use bootwright_fuzz::{as_text, fuzz};

use super::manifest::Manifest;
use super::registry::parameter;
use crate::digest::Digest;

/// A registry's challenge or its manifest.
#[test]
fn registry() {
    let challenge = r#"scope="repository:a:pull,push", Realm="https://auth.example/t?a=b",service=reg"#;
    let manifest = serde_json::json!({
        "config": {"mediaType": "application/vnd.wasm.config.v0+json"},
        "layers": [{"mediaType": "application/wasm", "digest": Digest::of(b"")}],
    });
    fuzz("registry", [challenge, &manifest.to_string()], |bytes| {
        assert!(Manifest::parse(bytes.into(), Some(Digest::of(b"another"))).is_err());
        Manifest::parse(bytes.into(), None).is_ok() | as_text(bytes, |text| parameter(text, "realm").is_some())
    });
}
