//! The one path by which files are replaced: build beside the final name, then rename. The new file inherits the
//! metadata of the old one. A mount point cannot be renamed over, so it is overwritten in place.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};
use sha2::{Digest, Sha256};

use super::{Directory, File, metadata, selinux};
use crate::error::optional;

/// A temporary sibling, removed unless it is committed.
///
/// For a power cut to be safe: sync the file, commit, then sync the directory.
pub struct Staged {
    pub directory: Arc<dyn Directory>,
    name: String,
    temporary: String,
    /// There is no temporary left to remove.
    settled: bool,
    /// Holds the content for a writable mount point in a read-only directory, where no temporary can be created.
    memory_file: Option<fs::File>,
}

impl Staged {
    /// The temporary name depends only on `writer` and `name`: two steps never share one, and a
    /// run clears what a killed one left.
    fn reserve(directory: Arc<dyn Directory>, name: &str, writer: &str) -> Self {
        let digest = Sha256::new().chain_update(writer).chain_update("/").chain_update(name).finalize();
        let temporary = format!(".bootwright-{}.tmp", hex::encode(&digest[..8]));
        Self { directory, name: name.into(), temporary, settled: false, memory_file: None }
    }

    fn make<T>(&self, make: impl Fn(&dyn Directory, &str) -> io::Result<T>) -> io::Result<T> {
        match make(&*self.directory, &self.temporary) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                optional(self.remove())?;
                make(&*self.directory, &self.temporary)
            }
            result => result,
        }
    }

    fn remove(&self) -> io::Result<()> {
        match self.directory.remove_file(&self.temporary) {
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
                self.directory.remove_directory(&self.temporary)
            }
            result => result,
        }
    }

    /// Durably removes what a killed run left for this name, if anything.
    pub fn clear(directory: Arc<dyn Directory>, name: &str, writer: &str) {
        let mut staged = Self::reserve(directory, name, writer);
        let _ = staged.remove().and_then(|()| staged.directory.sync());
        staged.settled = true;
    }

    pub fn directory(directory: Arc<dyn Directory>, name: &str, writer: &str) -> io::Result<(Self, Box<dyn File>)> {
        let staged = Self::reserve(directory, name, writer);
        staged.make(|directory, temporary| directory.make_directory(temporary, 0o700))?;
        let made = staged.directory.open(&staged.temporary)?;
        selinux::apply_default_label(&*made, &*staged.directory, name)?;
        Ok((staged, made))
    }

    /// The file has mode 0600 and the metadata of [`metadata::inherit`]. The caller sets its final mode and owner.
    pub fn file(directory: Arc<dyn Directory>, name: &str, writer: &str) -> io::Result<(Self, Box<dyn File>)> {
        let mut staged = Self::reserve(directory, name, writer);
        match staged.make(|directory, temporary| directory.create(temporary)) {
            Ok(file) => {
                metadata::inherit(&*file, &*staged.directory, name)?;
                Ok((staged, file))
            }
            Err(error)
                if error.kind() == io::ErrorKind::ReadOnlyFilesystem
                    && staged.directory.open_for_writing(name).is_ok() =>
            {
                let file = fs::File::from(memfd_create("staged", MemfdFlags::CLOEXEC)?);
                file.set_mode(0o600)?;
                staged.memory_file = Some(file.try_clone()?);
                Ok((staged, Box::new(file)))
            }
            Err(error) => Err(error),
        }
    }

    pub fn link(directory: Arc<dyn Directory>, name: &str, writer: &str, target: &str) -> io::Result<Self> {
        let staged = Self::reserve(directory, name, writer);
        staged.make(|directory, temporary| directory.symlink(temporary, target))?;
        selinux::apply_default_link_label(&*staged.directory, &staged.temporary, name)?;
        Ok(staged)
    }

    pub fn commit(mut self) -> io::Result<()> {
        if let Some(file) = &mut self.memory_file {
            return overwrite_file(&*self.directory, &self.name, file);
        }
        rename_or_overwrite(&*self.directory, &self.temporary, &*self.directory, &self.name)?;
        self.settled = true;
        Ok(())
    }

    /// Commits a file that was built in `source` and already has its final mode and owner, and is synced.
    pub fn commit_from(source: &dyn Directory, source_name: &str, to: &dyn Directory, name: &str) -> io::Result<()> {
        if selinux::is_enabled() || optional(to.stat(name))?.is_some() {
            let file = source.open(source_name)?;
            if metadata::inherit(&*file, to, name)? {
                file.sync()?;
            }
        }
        rename_or_overwrite(source, source_name, to, name)
    }

    /// Fails if the name is taken.
    pub fn commit_new(mut self) -> io::Result<()> {
        self.directory.rename_to_new(&self.temporary, &self.name)?;
        self.settled = true;
        Ok(())
    }

    /// Syncs, commits and syncs.
    pub fn commit_durably(self, file: &dyn File) -> io::Result<()> {
        file.sync()?;
        let directory = self.directory.clone();
        self.commit()?;
        directory.sync()
    }
}

fn rename_or_overwrite(source: &dyn Directory, source_name: &str, to: &dyn Directory, name: &str) -> io::Result<()> {
    match source.rename(source_name, to, name) {
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
            overwrite_file(to, name, &mut *source.open(source_name)?)?;
            source.remove_file(source_name)
        }
        result => result,
    }
}

/// Durably gives the existing file `name` the content, mode and owner of `source`. This is not atomic.
fn overwrite_file(directory: &dyn Directory, name: &str, source: &mut dyn File) -> io::Result<()> {
    let mut target = directory.open_for_writing(name)?;
    let (old, new) = (target.stat()?, source.stat()?);
    // While the file holds both old and new bytes, it has only the permissions common to both.
    metadata::set_mode_and_owner(&target, Some(old.mode & new.mode), Some(new.owner))?;
    // The file grows first, so that a full disk leaves the old content intact.
    source.seek(SeekFrom::Start(old.size))?;
    target.seek(SeekFrom::Start(old.size))?;
    if let Err(error) = io::copy(source, &mut target) {
        target.set_len(old.size)?;
        metadata::set_mode_and_owner(&target, Some(old.mode), Some(old.owner))?;
        return Err(error);
    }
    source.rewind()?;
    target.rewind()?;
    io::copy(&mut Read::take(source, old.size), &mut target)?;
    target.set_len(new.size)?;
    metadata::set_mode_and_owner(&target, Some(new.mode), None)?;
    target.sync()
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.settled {
            // The error that brought us here is the one to report.
            let _ = self.remove();
        }
    }
}
