//! The CNCF's layout of WebAssembly as an OCI artifact: a config, and one layer that is the component.

use serde_json::{Value as Json, json};

use super::verify;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::runner::Plugin;
use crate::runtime::Wasm;

pub const MEDIA_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";

#[derive(Clone)]
pub struct Manifest {
    pub bytes: Vec<u8>,
    pub digest: Digest,
    /// The digest of its layer.
    pub plugin: Digest,
}

impl Manifest {
    pub fn parse(bytes: Vec<u8>, pin: Option<Digest>) -> Result<Self> {
        let digest = Digest::of(&bytes);
        verify(digest, pin.unwrap_or(digest))?;
        let json: Json =
            serde_json::from_slice(&bytes).map_err(|cause| Error::failed(format!("it is not JSON: {cause}")))?;
        let layer = match json["layers"].as_array().map(Vec::as_slice) {
            Some([layer]) if layer["mediaType"] == LAYER_TYPE && json["config"]["mediaType"] == CONFIG_TYPE => layer,
            _ => {
                return Err(Error::invalid(format!(
                    "it is no Wasm artifact, which has a config of type {CONFIG_TYPE} and one layer of type \
                     {LAYER_TYPE}: publish the plugin with `bootwright plugin push`"
                )));
            }
        };
        let plugin = layer["digest"].as_str().unwrap_or_default().to_owned().try_into().map_err(Error::invalid)?;
        Ok(Self { bytes, digest, plugin })
    }

    pub fn describing(plugin: &Plugin, wasm: &Wasm, config: &[u8]) -> Self {
        let blob = |kind, digest, bytes: &[u8]| json!({"mediaType": kind, "digest": digest, "size": bytes.len()});
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MEDIA_TYPE,
            "config": blob(CONFIG_TYPE, Digest::of(config), config),
            "layers": [blob(LAYER_TYPE, wasm.digest, &wasm.bytes)],
            "annotations": {
                "org.opencontainers.image.title": plugin.name,
                "org.opencontainers.image.version": plugin.version,
            },
        });
        let bytes = manifest.to_string().into_bytes();
        Self { digest: Digest::of(&bytes), bytes, plugin: wasm.digest }
    }
}

pub fn config(plugin: &Plugin, wasm: &Wasm) -> Vec<u8> {
    let shape = plugin.shape();
    let config = json!({
        // Fixed, so that the same plugin always has the same pin.
        "created": "1970-01-01T00:00:00Z",
        "architecture": "wasm",
        "os": "wasip2",
        "layerDigests": [wasm.digest],
        "component": {"imports": shape.imports.keys().collect::<Vec<_>>(), "exports": shape.exports},
    });
    config.to_string().into()
}
