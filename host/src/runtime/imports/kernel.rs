use crate::error::Result;
use crate::runtime::Host;
use crate::wit::kernel;

impl kernel::Host for Host {
    async fn set(&mut self, path: String, value: String) -> Result<bool> {
        self.access().blocking(move |access| access.set_kernel(&path, &value)).await
    }

    async fn load_module(&mut self, name: String) -> Result<bool> {
        self.access().load_module(&name).await
    }

    async fn disable_swap(&mut self) -> Result<bool> {
        self.access().disable_swap().await
    }
}
