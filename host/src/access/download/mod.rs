//! The transfer engine. `docs/downloads.md` says what it promises.
//!
//! `race` picks the mirrors. For each, `receive` fills a `spool` on the disk, while `pipeline`
//! follows it and hashes, decodes and unpacks into a `scratch` directory. Only what has been
//! verified there is moved into place, by `install`. `record` holds what was installed, and `tracking`
//! adds the `edits` that other steps make to it.

mod archive;
mod attempt;
mod capabilities;
mod checksum;
mod cursor;
mod decode;
mod edits;
mod install;
mod layout;
mod mirror;
mod options;
mod ownership;
mod pipe;
mod pipeline;
mod race;
mod receive;
mod record;
mod scratch;
mod spool;
mod tracking;

use std::sync::Arc;

use self::checksum::Checksum;
use self::mirror::Mirror;
use self::options::Preserve;
use self::pipeline::Recipe;
use self::record::Found;
use self::scratch::Scratch;
pub use self::tracking::{Editor, Registry};
use super::Access;
use super::http::Connector;
use super::resolve::{Follow, Place};
use super::write::Wanted;
use crate::error::{Error, IoContext, Result};
use crate::grants::{Grants, Use};
use crate::machine::FileKind;
use crate::paths;
use crate::wit::http::{Transfer, Transport, Unpack};

const DEFAULT_MAX_UNPACKED: u64 = 16 << 30;

/// How far an error reaches.
enum Fault {
    /// One request failed. Another may go on where it stopped.
    Request(Error),
    /// What this mirror has sent is of no use.
    Mirror(Error),
    /// No mirror can help.
    Transfer(Error),
}

/// The judged destination, and what is to be made there.
struct Target {
    recipe: Arc<Recipe>,
    place: Place,
    wanted: Wanted,
}

/// What the attempts of one transfer share.
struct Job<'a> {
    access: &'a Arc<Access>,
    connector: Connector,
    recipe: Arc<Recipe>,
    scratch: &'a Scratch,
}

impl Access {
    pub async fn download(self: &Arc<Self>, transport: Transport, transfer: Transfer) -> Result<bool> {
        self.download_with_options(transport, transfer, &[]).await
    }

    pub async fn download_with_options(
        self: &Arc<Self>,
        transport: Transport,
        transfer: Transfer,
        options: &[(String, String)],
    ) -> Result<bool> {
        let preserve = Preserve::parse_options(options)?;
        let mut connector = self.connector(transport)?;
        connector.multiplex = false;
        let mirrors = transfer.mirrors.iter().map(|mirror| Mirror::parse(mirror, self.machine()));
        let mirrors = mirrors.collect::<Result<Vec<_>>>()?;
        let target = self.blocking(move |access| access.target(&transfer, preserve)).await?;
        // Steps that share a destination inspect and change it one at a time, but download concurrently.
        let lock_name = format!("download {}", target.place.path);
        let guard = self.shared().lock(lock_name.clone()).await;
        let (target, previous, found) = self
            .blocking(move |access| {
                access.unregister_download(&target);
                if !access.is_dry_run() {
                    Scratch::sweep(access, &target.place).cannot(format_args!("write {}", target.recipe.to))?;
                }
                let previous = access.load_previous(&target)?;
                let found = access.survey(&target, &previous)?;
                Ok((target, previous, found))
            })
            .await?;
        let (version, drifted) = match found {
            Found::Correct(drifted) => {
                return self.blocking(move |access| access.keep(&target, previous, &drifted)).await;
            }
            Found::AsLeft(version, drifted) => (Some(version), drifted),
            Found::Nothing => (None, Vec::new()),
        };
        drop(guard);
        let recipe = target.recipe.clone();
        if mirrors.is_empty() {
            return Err(Error::not_found(format!("{} is not there yet, and no URL is given for it", recipe.to)));
        }
        let unless_current = if version.is_some() { ", if it has changed" } else { "" };
        let removal = if previous.ownership.is_some() { ", and remove earlier entries that it lacks" } else { "" };
        let effect = format!("download {} to {}{unless_current}{removal}", mirrors[0].name, recipe.to);
        if self.withholds_at(&target.place, effect) {
            return Ok(true);
        }
        let scratch = Scratch::near(self, &target).cannot(format_args!("write {}", recipe.to))?;
        let job = Job { access: self, connector, recipe, scratch: &scratch };
        let fetched = job.race(&mirrors, version.as_ref()).await;
        self.log().transfer(None);
        let fetched = fetched?;
        let _guard = self.shared().lock(lock_name).await;
        self.blocking(move |access| {
            let changed = match fetched {
                Some(fetched) => access.install(&target, previous, fetched),
                None => access.keep(&target, previous, &drifted),
            }?;
            scratch.remove().map(|()| changed).cannot(format_args!("write {}", target.recipe.to))
        })
        .await
    }

    fn target(&self, transfer: &Transfer, preserve: Preserve) -> Result<Target> {
        let to = &transfer.to;
        let recipe = Recipe {
            to: to.clone(),
            checksum: transfer.checksum.as_ref().map(Checksum::parse).transpose()?,
            hash_decompressed: transfer.checksum_of_decompressed,
            unpack: transfer.unpack,
            max_unpacked: transfer.max_unpacked.unwrap_or(DEFAULT_MAX_UNPACKED),
            preserve,
        };
        let place = match transfer.unpack {
            Unpack::Extract(_) => {
                let place = self.reach(to, Use::Write, Follow::All)?;
                let stat = place.stat().cannot(format_args!("write {to}"))?;
                if stat.is_some_and(|stat| stat.kind != FileKind::Directory) {
                    return Err(Error::failed(format!("cannot unpack into {to}: a file is in the way. Move it")));
                }
                place
            }
            Unpack::None | Unpack::Decompress => self.reach_for_file(to)?.0,
        };
        if !preserve.is_empty() {
            self.authorize_privileged_write(&place)?;
        }
        Ok(Target { recipe: Arc::new(recipe), place, wanted: self.wanted(&transfer.attributes)? })
    }

    fn authorize_privileged_write(&self, place: &Place) -> Result<()> {
        let covers_destination = |grant: &String| {
            self.resolve_grant(grant, Follow::All).is_ok_and(|tree| paths::within(&place.path, &tree.path))
        };
        if self.all_layers(|grants| grants.privileged_write.iter().any(covers_destination)) {
            return Ok(());
        }
        let lacking = Grants { privileged_write: [place.path.clone()].into(), ..Grants::default() };
        Err(lacking.denial(format_args!("preserve owners, setuid bits or capabilities in {}", place.path)))
    }
}
