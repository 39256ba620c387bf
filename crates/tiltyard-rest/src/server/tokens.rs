//! Who is calling.

use std::net::SocketAddr;

use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, ORIGIN};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tiltyard_commit::{Error, Result};

use super::fault::Fault;
use crate::wire::code;

const MIN_SECRET_CHARS: usize = 16;

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Listing and describing.
    ReadOnly,
    /// Also every change that the [policies](super::Policy) allow.
    ReadWrite,
}

/// Who sent a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    name: Option<String>,
    address: SocketAddr,
    pub(super) access: Access,
}

impl Caller {
    pub(super) fn in_process() -> Self {
        Self { name: None, address: SocketAddr::from(([127, 0, 0, 1], 0)), access: Access::ReadWrite }
    }

    /// The name of the caller's token. `None` on a server without tokens.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The other end of the connection, which may be a proxy.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// Only a digest of the secret is kept, so comparing takes the same time whatever its length.
struct Token {
    name: String,
    access: Access,
    digest: [u8; 32],
}

#[derive(Default)]
pub(super) struct Tokens(Vec<Token>);

impl Tokens {
    /// The errors leave the name out too: it may be a secret in the wrong place.
    pub(super) fn add(&mut self, name: &str, access: Access, secret: &str) -> Result<()> {
        if secret.len() < MIN_SECRET_CHARS || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            let rule = format!("a token's secret must be at least {MIN_SECRET_CHARS} printable ASCII characters");
            return Err(Error::invalid_input(rule));
        }
        if self.find(secret.as_bytes()).is_some() {
            return Err(Error::invalid_input("two tokens have the same secret"));
        }
        self.0.push(Token { name: name.to_owned(), access, digest: Sha256::digest(secret).into() });
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn identify(&self, headers: &HeaderMap, address: SocketAddr) -> Result<Caller, Fault> {
        if self.is_empty() {
            // Any page that is open in a browser on this machine can send requests to a loopback address.
            if headers.contains_key(ORIGIN) {
                return Err(Fault::new(code::PERMISSION_DENIED, "a server without tokens does not answer web pages"));
            }
            return Ok(Caller { name: None, address, access: Access::ReadWrite });
        }
        let refuse = |message| Fault::new(code::UNAUTHENTICATED, message);
        let secret = presented(headers).ok_or_else(|| refuse("this catalog needs a bearer token"))?;
        let token = self.find(secret).ok_or_else(|| refuse("this catalog does not know the token"))?;
        Ok(Caller { name: Some(token.name.clone()), address, access: token.access })
    }

    /// Compares with every token, wherever the match is.
    fn find(&self, secret: &[u8]) -> Option<&Token> {
        let digest: [u8; 32] = Sha256::digest(secret).into();
        self.0.iter().fold(None, |found, token| if token.digest.ct_eq(&digest).into() { Some(token) } else { found })
    }
}

/// The specification has two headers for a secret.
fn presented(headers: &HeaderMap) -> Option<&[u8]> {
    let bearer = headers.get(AUTHORIZATION).and_then(|value| {
        let (scheme, secret) = value.as_bytes().split_at_checked("Bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"Bearer ").then(|| secret.trim_ascii())
    });
    bearer.or_else(|| Some(headers.get("x-api-key")?.as_bytes()))
}
