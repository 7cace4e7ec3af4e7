use crate::error::Result;
use crate::runtime::Host;
use crate::wit::mount::{self, Contents, Mounted};

impl mount::Host for Host {
    async fn probe(&mut self, device: String) -> Result<Option<Contents>> {
        self.access().probe(&device).await
    }

    async fn format(&mut self, device: String, kind: String, options: Vec<String>) -> Result<()> {
        self.access().format(&device, &kind, options).await
    }

    async fn mount(&mut self, device: String, at: String, options: Vec<String>) -> Result<bool> {
        self.access().mount_and_claim(&device, &at, options).await
    }

    async fn mount_briefly(&mut self, device: String, at: String) -> Result<()> {
        self.access().mount_briefly(&device, &at).await
    }

    async fn unmount(&mut self, at: String) -> Result<()> {
        self.access().unmount(&at).await
    }

    async fn bind(&mut self, source: String, at: String) -> Result<bool> {
        self.access().bind_and_claim(&source, &at).await
    }

    async fn persist(&mut self, device: String, at: String, options: Vec<String>) -> Result<bool> {
        self.access().persist_and_claim(&device, &at, options).await
    }

    async fn list(&mut self) -> Result<Vec<Mounted>> {
        self.access().list_mounts()
    }
}
