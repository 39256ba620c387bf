//! What the AWS SDK finds by itself: profiles, SSO, `credential_process`, and the roles of pods, containers and machines.

use std::borrow::Cow;
use std::error::Error as StdError;
use std::fmt;
use std::time::SystemTime;

use async_trait::async_trait;
use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_types::os_shim_internal::{Env, Fs};
use futures::FutureExt;
use object_store::aws::{AmazonS3ConfigKey as Key, AwsCredential};
use tiltyard_commit::with_causes;

use super::credentials::Source;
use crate::{Error, Result};

/// The region and the endpoint in a profile, by default the SDK's. Files that cannot be read are reported by [`Chain`].
pub(super) fn settings(name: Option<&str>) -> Vec<(Key, String)> {
    let (files, name) = (Default::default(), name.map(|name| Cow::Owned(name.to_owned())));
    // It reads the files without waiting.
    let profile =
        aws_config::profile::load(&Fs::real(), &Env::real(), &files, name).now_or_never().and_then(Result::ok);
    let keys = [(Key::Region, "region"), (Key::Endpoint, "endpoint_url")];
    keys.into_iter().filter_map(|(key, name)| Some((key, profile.as_ref()?.get(name)?.to_owned()))).collect()
}

pub(super) struct Chain {
    /// One that was asked for by name is the only source, so that a mistyped name does not lead to the machine's role.
    profile: Option<String>,
    region: Region,
}

impl Chain {
    pub(super) fn new(profile: Option<&str>, region: &str) -> Self {
        let profile =
            profile.map(Into::into).or_else(|| std::env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty()));
        Self { profile, region: Region::new(region.to_owned()) }
    }

    async fn build(&self) -> SharedCredentialsProvider {
        let config = ProviderConfig::default().with_region(Some(self.region.clone()));
        match &self.profile {
            Some(name) => SharedCredentialsProvider::new(
                ProfileFileCredentialsProvider::builder().configure(&config).profile_name(name).build(),
            ),
            None => SharedCredentialsProvider::new(
                DefaultCredentialsChain::builder().region(self.region.clone()).build().await,
            ),
        }
    }

    fn explain(&self, error: &CredentialsError) -> Error {
        let cause = error.source().map(with_causes).unwrap_or_default();
        match error {
            CredentialsError::CredentialsNotLoaded(_) if self.profile.is_none() => Error::denied(
                "there are no credentials for S3: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for a \
                 public bucket the storage option skip_signature=true",
            ),
            CredentialsError::ProviderTimedOut(_) => Error::unavailable(format!("{self} gave no credentials in time")),
            // The SDK has a type of error for each service that it asks.
            _ if cause.contains("dispatch failure") || cause.contains("timed out") => {
                Error::unavailable(format!("{self} gave no credentials: {cause}"))
            }
            _ => Error::denied(format!("{self} gave no credentials: {cause}")),
        }
    }
}

#[async_trait]
impl Source for Chain {
    async fn fetch(&self) -> Result<(AwsCredential, Option<SystemTime>)> {
        // Built anew, since a provider keeps the keys that it has once read from a file.
        let provider = self.build().await;
        let found = provider.provide_credentials().await.map_err(|error| self.explain(&error))?;
        let (key_id, secret_key) = (found.access_key_id().into(), found.secret_access_key().into());
        Ok((AwsCredential { key_id, secret_key, token: found.session_token().map(Into::into) }, found.expiry()))
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.profile {
            Some(name) => write!(f, "the AWS profile {name:?}"),
            None => f.write_str("the default AWS profile, or else this machine's role"),
        }
    }
}
