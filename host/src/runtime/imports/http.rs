use crate::error::Result;
use crate::runtime::Host;
use crate::wit::http::{self, Request, Response, Transfer, Transport};

impl http::Host for Host {
    async fn send(&mut self, transport: Transport, request: Request) -> Result<Response> {
        self.access().send(transport, request).await
    }

    async fn send_all(
        &mut self,
        transport: Transport,
        requests: Vec<Request>,
        concurrency: u32,
    ) -> Vec<Result<Response>> {
        self.access().send_all(transport, requests, concurrency as usize).await
    }

    async fn connect(&mut self, host: String, port: u16) -> Result<()> {
        self.access().connect(&host, port).await
    }

    async fn download(&mut self, transport: Transport, transfer: Transfer) -> Result<bool> {
        self.access().download(transport, transfer).await
    }

    async fn download_with_options(
        &mut self,
        transport: Transport,
        transfer: Transfer,
        options: Vec<(String, String)>,
    ) -> Result<bool> {
        self.access().download_with_options(transport, transfer, &options).await
    }
}
