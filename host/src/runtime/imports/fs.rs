use crate::error::Result;
use crate::runtime::Host;
use crate::wit::fs::{self, Attributes, Entry, Metadata, NewFile};

impl fs::Host for Host {
    async fn read(&mut self, path: String) -> Result<Vec<u8>> {
        self.access().retain_fragment(&path);
        self.access().blocking(move |access| access.read(&path)).await
    }

    async fn read_range(&mut self, path: String, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.access().blocking(move |access| access.read_range(&path, offset, length)).await
    }

    async fn list(&mut self, path: String) -> Result<Vec<Entry>> {
        self.access().blocking(move |access| access.list(&path)).await
    }

    async fn stat(&mut self, path: String) -> Result<Option<Metadata>> {
        self.access().retain_fragment(&path);
        self.access().blocking(move |access| access.stat(&path)).await
    }

    async fn write(&mut self, files: Vec<NewFile>) -> Result<bool> {
        self.access().blocking(move |access| access.write_and_claim(&files)).await
    }

    async fn ensure_lines(
        &mut self,
        path: String,
        lines: Vec<String>,
        replaces: Vec<Vec<u8>>,
        attributes: Attributes,
    ) -> Result<bool> {
        self.access().blocking(move |access| access.ensure_lines(&path, &lines, &replaces, attributes)).await
    }

    async fn make_directory(&mut self, path: String, attributes: Attributes) -> Result<bool> {
        self.access().blocking(move |access| access.make_directory(&path, &attributes)).await
    }

    async fn link(&mut self, path: String, target: String) -> Result<bool> {
        self.access().blocking(move |access| access.link(&path, &target)).await
    }

    async fn rename(&mut self, from: String, to: String) -> Result<()> {
        self.access().blocking(move |access| access.rename(&from, &to)).await
    }

    async fn remove(&mut self, path: String) -> Result<bool> {
        self.access().blocking(move |access| access.remove(&path)).await
    }

    async fn set_attributes(&mut self, path: String, attributes: Attributes) -> Result<bool> {
        self.access().blocking(move |access| access.set_attributes(&path, &attributes)).await
    }
}
