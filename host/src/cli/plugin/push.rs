//! `bootwright plugin push`.

use std::path::PathBuf;

use super::{describer, read_component};
use crate::cli::session::{block_on, warnings};
use crate::error::Result;
use crate::plan::{Image, Origin, Remote};
use crate::remote::{self, Client};

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's .wasm file
    file: PathBuf,
    /// oci://HOST/REPOSITORY:TAG
    #[arg(value_parser = image)]
    reference: Image,
}

fn image(written: &str) -> Result<Image, String> {
    match written.starts_with("oci://").then(|| Remote::parse(written)).transpose()? {
        Some(Remote { origin: Origin::Registry(image), pin: None }) => Ok(image),
        _ => Err("write it as oci://HOST/REPOSITORY:TAG".into()),
    }
}

/// Gives the pinned reference.
pub fn push(Args { file, reference: image }: Args) -> Result<String> {
    let name = file.display().to_string();
    let wasm = read_component(&file, &name)?;
    let pin = block_on(async {
        let plugin = describer().await?.load_outside(&wasm, &name).await?;
        remote::push(&Client::new(&name, None, warnings())?, &image, &plugin, &wasm).await
    })?;
    Ok(format!("oci://{}/{}:{}@{pin}", image.registry, image.repository, image.tag))
}
