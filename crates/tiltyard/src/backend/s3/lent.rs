//! The credentials that a REST catalog hands out for a table.

use std::fmt;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use object_store::ClientConfigKey::AllowHttp;
use object_store::aws::{AmazonS3ConfigKey as Key, AwsCredential};
use tiltyard_commit::Properties;
use tiltyard_rest::Renewal;

use super::credentials::{Renewing, Source, checked};
use super::{ENDPOINT, IDENTITY, REGION};
use crate::backend::Backends;
use crate::backend::cloud::Settings;
use crate::{Error, Result};

const EXPIRY: &str = "expires_at_millis";

impl Backends {
    /// The catalog's options count only with a key, so that the user's own never goes to an endpoint that the catalog
    /// chose. And they count only if the user gave none, so that two identities are never mixed.
    pub(crate) fn borrow(&mut self, sent: &Properties, renewal: Renewal) -> Result<()> {
        let has_own = self.options.iter().any(|(key, _)| !key.starts_with("catalog_") && !key.starts_with("client_"));
        let Some(first) = credential(sent).filter(|_| !has_own) else { return Ok(()) };
        // Others could name a file to read, and a host to send it to.
        let lendable = [IDENTITY, ENDPOINT, REGION, &[Key::Client(AllowHttp), Key::VirtualHostedStyleRequest]].concat();
        for (key, value) in settings(sent).0.into_iter().filter(|(key, _)| lendable.contains(key)) {
            self.set_option(key.as_ref(), value);
        }
        let first = checked(first)?;
        self.aws_credentials.get_or_init(|| Renewing::new(Lender(renewal), Some(first)));
        Ok(())
    }
}

/// Some catalogs spell the keys as Iceberg does: `s3.access-key-id`, `client.region`.
fn settings(sent: &Properties) -> Settings<Key> {
    let plain = |key: &str| key.trim_start_matches("s3.").trim_start_matches("client.").replace('-', "_");
    let sent: Vec<_> = sent.iter().map(|(key, value)| (plain(key), value)).collect();
    Settings::parse(sent.iter().map(|(key, value)| (key.as_str(), value.as_str())))
}

fn credential(sent: &Properties) -> Option<(AwsCredential, Option<SystemTime>)> {
    let settings = settings(sent);
    let [key_id, secret_key, token] =
        [Key::AccessKeyId, Key::SecretAccessKey, Key::Token].map(|key| settings.get(&key).map(Into::into));
    let expires = sent
        .get(EXPIRY)
        .and_then(|millis| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis.parse().ok()?)));
    Some((AwsCredential { key_id: key_id?, secret_key: secret_key?, token }, expires))
}

struct Lender(Renewal);

#[async_trait]
impl Source for Lender {
    async fn fetch(&self) -> Result<(AwsCredential, Option<SystemTime>)> {
        match self.0.storage_options().await {
            // That would pass for a missing file.
            Err(gone @ Error::NotFound { .. }) => {
                Err(Error::denied(format!("the catalog's credentials cannot be renewed: {gone}")))
            }
            sent => credential(&sent?)
                .ok_or_else(|| Error::denied("the catalog no longer hands out credentials for the table")),
        }
    }
}

impl fmt::Display for Lender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the catalog")
    }
}
