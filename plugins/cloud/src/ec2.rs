//! Amazon EC2's metadata service, which wants a token with each request (IMDSv2).

use bootwright_sdk::http::{Request, Response};
use bootwright_sdk::prelude::*;

use crate::Metadata;

const TOKEN: &str = "/latest/api/token";

pub struct Session {
    metadata: Metadata,
    /// Empty where the service hands out none.
    token: Option<String>,
}

impl Session {
    pub fn new(metadata: Metadata) -> Self {
        Self { metadata, token: None }
    }

    /// Adds the request for a token, and these paths.
    pub fn grant(&self, grants: Grants, paths: &[&str]) -> Grants {
        self.metadata.grant(self.metadata.grant_safe(grants, "PUT", TOKEN), "GET", paths)
    }

    /// One attempt. After a transient error, the next gets a new token if that was the cause.
    pub fn get(&mut self, path: &str) -> Result<Response> {
        let token = match &self.token {
            Some(token) => token,
            None => self.token.insert(self.new_token()?),
        };
        let request = Request::get(path);
        let request = if token.is_empty() { request } else { request.header("X-aws-ec2-metadata-token", token) };
        let response = self.metadata.send(&request)?;
        let judged = match response.status {
            401 => {
                self.token = None;
                Err(Error::transient("status 401: the token was refused"))
            }
            403 => Err(Error::failed("status 403: enable the metadata service in the instance's options")),
            _ => Ok(response),
        };
        Metadata::success(&request, judged)
    }

    fn new_token(&self) -> Result<String> {
        let request = Request::new("PUT", TOKEN).header("X-aws-ec2-metadata-token-ttl-seconds", "900");
        let response =
            self.metadata.send(&request).context("no token (in a container, raise the instance's hop limit)")?;
        match response.status {
            // A service that knows only IMDSv1. One that is switched off refuses the GET too.
            403..=405 => Ok(String::new()),
            401 => Err(Error::transient("the request for a token got status 401")),
            _ => {
                let token = Metadata::success(&request, Ok(response))?.text().trim().to_owned();
                step::mark_secret(&token);
                Ok(token)
            }
        }
    }
}
