//! Refuses a changed `name` or `data-dir` that would leave a member's data behind. The checks run in `grants`, because
//! the host stops a service that the step no longer asks for before it calls `run`.

use bootwright_sdk::fs::FileKind;
use bootwright_sdk::prelude::*;

use crate::data::Data;
use crate::history::{History, LastMember};
use crate::member::Member;
use crate::wal;

/// Returns a path that must be readable for the checks to continue. Once they pass it returns `None`, so the final
/// grants, which the daemon gets too, cover no other member's data.
pub fn check(member: &Member, history: &History) -> Result<Option<Path>> {
    let Member { name, data_dir, .. } = member;
    if history.member.as_ref().is_some_and(|last| last.name == *name && last.data_dir == *data_dir) {
        return Ok(None);
    }
    let may_read_elsewhere = step::current().allow.is_none();
    let parent = data_dir.parent();
    let may_have_siblings = may_read_elsewhere && *data_dir == parent.join(name) && &*parent != "/";
    if history.cluster.is_none() && !may_have_siblings {
        return Ok(None);
    }
    if is_denied(data_dir) {
        return Ok(Some(data_dir.clone()));
    }
    let data = Data::read(data_dir)?;
    if let Some(last) = history.member.as_ref().filter(|last| may_read_elsewhere && last.data_dir != *data_dir) {
        if is_denied(&last.data_dir) {
            return Ok(Some(last.data_dir.clone()));
        }
        check_last_directory(member, &data, last)?;
    }
    if data.identity.is_none() && may_have_siblings {
        if is_denied(&parent) {
            return Ok(Some(parent));
        }
        check_siblings(member, &parent)?;
    }
    data.check_identity(member, history).map(|_| None)
}

fn is_denied(path: &Path) -> bool {
    fs::stat(path).is_err_and(|error| error.kind == ErrorKind::Denied)
}

fn check_last_directory(member: &Member, data: &Data, last: &LastMember) -> Result<()> {
    // A damaged log there is a reason to have moved.
    let Ok(Some(last_identity)) = wal::identity(&last.data_dir) else { return Ok(()) };
    match &data.identity {
        // It rejoins its cluster, after a check that the old member has stopped.
        None if member.peers.exist() && member.name == last.name => Ok(()),
        None => check_replacement(member, &last.name, &last.data_dir, &last_identity.cluster),
        Some(identity) if *identity == last_identity => {
            if wal::get_modified_seconds(&last.data_dir)? <= wal::get_modified_seconds(&member.data_dir)? {
                return Ok(());
            }
            Err(Error::failed(format!(
                "{new} is an outdated copy: the log in {old} was written later. Stop the service {} and copy the data \
                 again, or move {old} away to discard the later writes",
                last.service,
                new = member.data_dir,
                old = last.data_dir,
            )))
        }
        Some(_) => Ok(()),
    }
}

/// With no record, as after a step is renamed, a directory next to `data-dir` is this member's if it has the same
/// peer URL: two members cannot share one.
fn check_siblings(member: &Member, parent: &Path) -> Result<()> {
    let entries = fs::optional(fs::list(parent))?.unwrap_or_default();
    let directories = entries.iter().filter(|entry| entry.kind == FileKind::Directory);
    // kubeadm keeps its data in the parent, /var/lib/etcd, under the machine's own address.
    for directory in directories.map(|entry| parent.join(&entry.name)).chain([parent.clone()]) {
        let Ok(data) = Data::read(&directory) else { continue };
        let (Some(identity), Some(record)) = (&data.identity, data.get_own_record()) else { continue };
        let mut peer_urls = record.peer_urls.iter().filter_map(|url| url.parse::<bootwright_cluster::Endpoint>().ok());
        let own = &member.peer_url;
        if peer_urls.any(|url| url.port == own.port && (url.host == own.host || directory == *parent)) {
            let name = match record.name.as_str() {
                "" => directory.rsplit('/').next().unwrap_or_default(),
                name => name,
            };
            check_replacement(member, name, &directory, &identity.cluster)?;
        }
    }
    Ok(())
}

fn check_replacement(member: &Member, old_name: &str, old_directory: &Path, cluster: &str) -> Result<()> {
    if member.may_replace(cluster) {
        return Ok(());
    }
    Err(Error::failed(format!(
        "{} holds no data, but {old_directory} holds member `{old_name}` of cluster {cluster}. Nothing was changed. \
         To keep that data, set `name: {old_name}` and `data-dir: {old_directory}`. To start without it, set \
         `replace-cluster: \"{cluster}\"`",
        member.data_dir
    )))
}
