//! The `disk` step.

use bootwright_sdk::mount::Contents;
use bootwright_sdk::prelude::*;
use bootwright_sdk::{FormatGrant, MountGrant};

/// The key under which the step remembers the mount point of a disk that it has used.
const USED: &str = "used";
/// The key for the `device` of that disk.
const USED_DEVICE: &str = "used-device";

/// Waits for a disk, formats it only if it is blank, mounts it, and adds it to /etc/fstab.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Config {
    /// Use a stable name under /dev/disk: kernel names can swap between boots.
    device: Path,
    /// The mount point.
    mount: Path,
    /// What a blank disk gets, and what a used one must have.
    #[serde(default)]
    filesystem: Filesystem,
    /// Mount options. `nosuid` and `nodev` are added unless `suid` or `dev` is listed. A change remounts the disk.
    #[serde(default)]
    options: Vec<String>,
    /// Extra arguments for mkfs.
    #[serde(default)]
    format_options: Vec<String>,
    /// How long to wait for the device to appear: 1m, or no time with `if-missing: skip`.
    wait: Option<Duration>,
    /// What to do when it does not. A disk that this step has mounted before is never skipped.
    #[serde(default)]
    if_missing: IfMissing,
    /// Keep a line in /etc/fstab.
    #[serde(default = "yes")]
    persist: bool,
    /// Mount even though the mount point holds files.
    #[serde(default)]
    hide_files: bool,
    /// Format a disk with no signature even though it does not read as zeros, as a new encrypted
    /// volume may. This also formats a disk whose signature was damaged.
    #[serde(default)]
    accept_noise: bool,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Filesystem {
    #[default]
    Ext4,
    Xfs,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum IfMissing {
    #[default]
    Fail,
    Skip,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// The mount point.
    mount: Path,
    /// The filesystem's UUID.
    uuid: String,
}

impl Config {
    /// One option an item, though the plan may hold `discard,noatime`.
    fn mount_options(&self) -> Vec<String> {
        self.options.iter().flat_map(|options| options.split(',')).map(Into::into).collect()
    }

    fn kind(&self) -> &'static str {
        match self.filesystem {
            Filesystem::Ext4 => "ext4",
            Filesystem::Xfs => "xfs",
        }
    }

    fn contents(&self) -> Result<Contents> {
        mount::probe(&self.device)?.ok_or_else(|| Error::transient("no such device"))
    }
}

fn grants(config: &Config) -> Result<Grants> {
    let device = config.device.to_string();
    Ok(Grants {
        mount: vec![MountGrant {
            device: device.clone(),
            at: config.mount.to_string(),
            options: config.mount_options(),
            hide_files: config.hide_files,
        }],
        format: vec![FormatGrant { device, options: config.format_options.clone(), accept_noise: config.accept_noise }],
        ..Grants::default()
    })
}

fn run(config: Config) -> Result<Outcome<Outputs>> {
    let Config { device, mount: at, .. } = &config;
    // Skipping a disk that held data would let later steps start afresh on the root disk.
    let used_before = step::recall(USED)?.is_some_and(|point| point == at.as_bytes())
        || step::recall(USED_DEVICE)?.is_some_and(|used_device| used_device == device.as_bytes());
    let may_skip = config.if_missing == IfMissing::Skip && !used_before;
    let patience = config.wait.unwrap_or(Duration::seconds(if may_skip { 0 } else { 60 }));
    let mut contents = match wait::within(patience, device, || config.contents()) {
        Err(error) if error.kind == ErrorKind::Transient && may_skip => return skip(format!("{device} is absent")),
        Err(error) if error.kind == ErrorKind::Transient => {
            let history = if used_before { ", which was mounted here before" } else { "" };
            return Err(Error::transient(format!("{}. Attach the disk for {at}{history}", error.message)));
        }
        result => result?,
    };
    if let Contents::Blank = contents {
        mount::format(device, config.kind(), &config.format_options)?;
        contents = config.contents()?;
    }
    let refusal = |found: &str| {
        Error::failed(format!(
            "{device} is not blank and holds no {} filesystem, so it is left alone: {found}. \
             Check that it is the right disk, and repair or wipe it yourself",
            config.kind()
        ))
    };
    let uuid = match contents {
        Contents::Filesystem(found) if found.kind == config.kind() => found.uuid,
        Contents::Filesystem(found) => return Err(refusal(&format!("it holds {}", found.kind))),
        Contents::Other(found) => return Err(refusal(&found)),
        Contents::Blank => {
            return Err(Error::failed(format!("{device} is still blank after mkfs: check format-options")));
        }
    };
    mount::mount(device, at, &config.mount_options())?;
    step::remember(USED, Some(at.as_bytes()))?;
    step::remember(USED_DEVICE, Some(device.as_bytes()))?;
    if config.persist {
        mount::persist(device, at, &config.mount_options())?;
    }
    done(Outputs { mount: config.mount, uuid })
}

plugin!("disk", grants, run);
