//! Credentials that are fetched, and fetched again before they expire.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;

use crate::{Error, Result};

/// How long before their end credentials are renewed, unless that is more than half of their life.
const MARGIN: Duration = Duration::from_secs(300);
/// A source that has failed, or has nothing newer, is left alone for this long.
const PAUSE: Duration = Duration::from_secs(1);
/// How long requests wait for the source while the old credentials would still do, and while there are none.
const RENEWAL_TIME: Duration = Duration::from_secs(10);
const FETCH_TIME: Duration = Duration::from_secs(120);

/// Where credentials come from. `Display` says so in words.
#[async_trait]
pub(crate) trait Source: fmt::Display + Send + Sync {
    /// With the time at which they expire, if they do.
    async fn fetch(&self) -> Result<(AwsCredential, Option<SystemTime>)>;
}

pub(crate) struct Renewing {
    source: Box<dyn Source>,
    held: Mutex<Option<Held>>,
}

struct Held {
    credential: Arc<AwsCredential>,
    expires: Option<SystemTime>,
    due: Option<SystemTime>,
}

impl Held {
    fn new(credential: Arc<AwsCredential>, expires: Option<SystemTime>) -> Self {
        let now = SystemTime::now();
        let wait = |left: Duration| left.saturating_sub(MARGIN).max(left / 2).max(PAUSE);
        Self { credential, expires, due: expires.map(|end| now + wait(end.duration_since(now).unwrap_or_default())) }
    }
}

impl Renewing {
    pub(crate) fn new(source: impl Source + 'static, first: Option<(AwsCredential, Option<SystemTime>)>) -> Arc<Self> {
        let held = first.map(|(credential, expires)| Held::new(credential.into(), expires));
        Arc::new(Self { source: Box::new(source), held: Mutex::new(held) })
    }

    /// Credentials in place of those with this session token, which a server has called expired.
    pub(super) async fn replace(&self, token: &[u8]) -> Result<Arc<AwsCredential>> {
        self.get(Some(token)).await
    }

    async fn get(&self, refused: Option<&[u8]>) -> Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        let is_ahead = |time: Option<SystemTime>| time.is_none_or(|time| SystemTime::now() < time);
        held.take_if(|held| refused.is_some() && held.credential.token.as_deref().map(str::as_bytes) == refused);
        if let Some(held) = held.as_ref().filter(|held| is_ahead(held.due)) {
            return Ok(held.credential.clone());
        }
        let limit = if held.as_ref().is_some_and(|old| is_ahead(old.expires)) { RENEWAL_TIME } else { FETCH_TIME };
        let fetched = tokio::time::timeout(limit, self.source.fetch()).await;
        let fetched = fetched.unwrap_or_else(|_| {
            Err(Error::unavailable(format!("{} gave no credentials within {limit:?}", self.source)))
        });
        let renewed = match (fetched.and_then(checked), held.take()) {
            (Ok((credential, expires)), _) => Held::new(credential.into(), expires),
            (Err(_), Some(old)) if is_ahead(old.expires) => Held::new(old.credential, old.expires),
            (Err(error), _) => return Err(error),
        };
        Ok(held.insert(renewed).credential.clone())
    }
}

/// The signer panics on a value that cannot go into a header.
pub(super) fn checked<T>((credential, rest): (AwsCredential, T)) -> Result<(AwsCredential, T)> {
    let is_plain =
        credential.token.iter().chain([&credential.key_id]).flat_map(|text| text.bytes()).all(|b| b.is_ascii_graphic());
    if is_plain {
        Ok((credential, rest))
    } else {
        Err(Error::denied("the credentials hold a space, a line break or a character that is not ASCII"))
    }
}

#[async_trait]
impl CredentialProvider for Renewing {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.get(None).await.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}

/// Names the source, and no secret.
impl fmt::Debug for Renewing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}
