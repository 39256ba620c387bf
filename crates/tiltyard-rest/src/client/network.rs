//! What carries a request to the server.

use async_trait::async_trait;
use reqwest::{Client, Request, Response};
use tiltyard_commit::with_causes;

/// The simulator has one of its own. Not part of the stable API.
#[async_trait]
pub trait Network: Send + Sync {
    /// Sends `request` once.
    async fn exchange(&self, request: Request) -> Result<Response, Unanswered>;
}

/// Why a request got no answer.
#[derive(Debug)]
pub struct Unanswered {
    /// Whether it may have arrived.
    pub was_sent: bool,
    /// In words.
    pub cause: String,
}

impl From<reqwest::Error> for Unanswered {
    fn from(error: reqwest::Error) -> Self {
        Self { was_sent: !error.is_connect(), cause: with_causes(&error.without_url()) }
    }
}

#[async_trait]
impl Network for Client {
    async fn exchange(&self, request: Request) -> Result<Response, Unanswered> {
        Ok(self.execute(request).await?)
    }
}
