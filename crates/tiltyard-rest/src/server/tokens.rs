//! Who is calling.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, PoisonError, RwLock};

use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, ORIGIN};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tiltyard_commit::{Error, Name, Result};

use super::fault::Fault;
use super::grants::{Access, Grant, Right};
use crate::wire::code;

const MIN_SECRET_CHARS: usize = 16;

/// Who sent a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    name: Option<String>,
    address: SocketAddr,
    grants: Arc<[Grant]>,
}

impl Caller {
    pub(super) fn in_process() -> Self {
        Self::anyone(SocketAddr::from(([127, 0, 0, 1], 0)))
    }

    fn anyone(address: SocketAddr) -> Self {
        Self { name: None, address, grants: Arc::new([Access::ReadWrite.into()]) }
    }

    /// Whether the caller's token has `right` to a table or namespace.
    pub fn may(&self, right: Right, name: &Name) -> bool {
        self.grants.iter().any(|grant| grant.allows(right, name))
    }

    /// Whether it may know of a namespace, as it must on the way to its tables.
    pub(super) fn sees(&self, namespace: &Name) -> bool {
        self.may(Right::Read, namespace) || self.grants.iter().any(|grant| grant.lies_within(namespace))
    }

    pub(super) fn require(&self, right: Right, name: &Name) -> Result<(), Fault> {
        if self.may(right, name) {
            return Ok(());
        }
        let only_reads = self.may(Right::Read, name) && !self.may(Right::Write, name);
        let why = if only_reads { ": it is read-only there" } else { "" };
        let place = if *name == Name::ROOT { "the whole catalog".into() } else { name.to_string() };
        Err(Fault::new(code::PERMISSION_DENIED, format_args!("the token may not {right} {place}{why}")))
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
    grants: Arc<[Grant]>,
    digest: [u8; 32],
}

/// The callers that a server admits.
#[derive(Default)]
pub struct Tokens(Vec<Token>);

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|token| &token.grants)).finish()
    }
}

impl Tokens {
    /// Admits whoever presents `secret`, as the caller `name`.
    ///
    /// A secret is at least 16 characters of printable ASCII. Several may share a name, so that one can be replaced.
    pub fn add(&mut self, name: &str, grants: impl IntoIterator<Item = Grant>, secret: &str) -> Result<()> {
        // The errors leave the name out too: it may be a secret in the wrong place.
        if secret.len() < MIN_SECRET_CHARS || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            let rule = format!("a token's secret must be at least {MIN_SECRET_CHARS} printable ASCII characters");
            return Err(Error::invalid_input(rule));
        }
        if self.find(secret.as_bytes()).is_some() {
            return Err(Error::invalid_input("two tokens have the same secret"));
        }
        self.0.push(Token {
            name: name.to_owned(),
            grants: grants.into_iter().collect(),
            digest: Sha256::digest(secret).into(),
        });
        Ok(())
    }

    /// Whether there is no token.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn identify(&self, headers: &HeaderMap, address: SocketAddr) -> Result<Caller, Fault> {
        let refuse = |message| Fault::new(code::UNAUTHENTICATED, message);
        let secret = presented(headers).ok_or_else(|| refuse("this catalog needs a bearer token"))?;
        let token = self.find(secret).ok_or_else(|| refuse("this catalog does not know the token"))?;
        Ok(Caller { name: Some(token.name.clone()), address, grants: token.grants.clone() })
    }

    /// Compares with every token, wherever the match is.
    fn find(&self, secret: &[u8]) -> Option<&Token> {
        let digest: [u8; 32] = Sha256::digest(secret).into();
        self.0.iter().fold(None, |found, token| if token.digest.ct_eq(&digest).into() { Some(token) } else { found })
    }
}

/// Replaces the tokens of a server while it runs, from [`Server::keyring`](super::Server::keyring).
#[derive(Clone, Debug, Default)]
pub struct Keyring(Arc<RwLock<Option<Tokens>>>);

impl Keyring {
    /// From the next request on, only these are admitted. With none, nobody is.
    pub fn replace(&self, tokens: Tokens) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Some(tokens);
    }

    /// Everyone is admitted until there have been tokens.
    pub(super) fn identify(&self, headers: &HeaderMap, address: SocketAddr) -> Result<Caller, Fault> {
        match &*self.0.read().unwrap_or_else(PoisonError::into_inner) {
            Some(tokens) => tokens.identify(headers, address),
            // Any page that is open in a browser on this machine can send requests to a loopback address.
            None if headers.contains_key(ORIGIN) => {
                Err(Fault::new(code::PERMISSION_DENIED, "a server without tokens does not answer web pages"))
            }
            None => Ok(Caller::anyone(address)),
        }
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
