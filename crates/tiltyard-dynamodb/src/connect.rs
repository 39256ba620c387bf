//! Clients for those who bring none.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::future;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::timeout::TimeoutConfig;
use aws_sdk_dynamodb::config::{self, BehaviorVersion, Credentials, IdentityCache, ProvideCredentials, Region};
use aws_sdk_dynamodb::{Client, Config};
use object_store::aws::AwsCredentialProvider;
use tokio::sync::OnceCell;

use crate::DynamoStore;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);

/// An endpoint, a region and a table name.
type Address = (Option<String>, String, String);

/// Lets every store of this process on the same DynamoDB table share one check of its keys.
static KEY_CHECKS: Mutex<BTreeMap<Address, Arc<OnceCell<()>>>> = Mutex::new(BTreeMap::new());

impl DynamoStore {
    /// A store whose credentials, region and endpoint come from the AWS SDK's usual places: variables, profile files
    /// and the machine's role.
    #[cfg(feature = "from-env")]
    pub async fn from_env(table_name: impl Into<String>) -> Self {
        let shared = aws_config::load_defaults(BehaviorVersion::latest()).await;
        let store = Self::new(client(config::Builder::from(&shared)), table_name);
        store.sharing_key_check(shared.endpoint_url(), shared.region().map_or("", Region::as_ref))
    }

    /// A store that signs as an S3 client does: pass [`AmazonS3::credentials`](object_store::aws::AmazonS3::credentials).
    /// Without an `endpoint`, it is Amazon's in that region. No request is sent.
    pub fn with_s3_credentials(
        credentials: AwsCredentialProvider,
        region: &str,
        endpoint: Option<&str>,
        table_name: impl Into<String>,
    ) -> Self {
        let mut builder = (Config::builder().behavior_version(BehaviorVersion::latest()))
            .region(Region::new(region.to_owned()))
            .credentials_provider(S3Credentials(credentials))
            // The provider has a cache of its own, and only it knows when credentials run out.
            .identity_cache(IdentityCache::no_cache());
        builder.set_endpoint_url(endpoint.map(str::to_owned));
        Self::new(client(builder), table_name).sharing_key_check(endpoint, region)
    }

    fn sharing_key_check(self, endpoint: Option<&str>, region: &str) -> Self {
        let address = (endpoint.map(str::to_owned), region.to_owned(), self.table_name.clone());
        let mut checks = KEY_CHECKS.lock().unwrap_or_else(PoisonError::into_inner);
        Self { keys_checked: checks.entry(address).or_default().clone(), ..self }
    }
}

/// The store repeats requests itself.
fn client(builder: config::Builder) -> Client {
    let timeouts = TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_TIMEOUT).build();
    Client::from_conf(builder.retry_config(RetryConfig::disabled()).timeout_config(timeouts).build())
}

struct S3Credentials(AwsCredentialProvider);

impl ProvideCredentials for S3Credentials {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let keys = self.0.get_credential().await.map_err(CredentialsError::provider_error)?;
            Ok(Credentials::new(&keys.key_id, &keys.secret_key, keys.token.clone(), None, "object_store"))
        })
    }
}

impl fmt::Debug for S3Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("S3Credentials")
    }
}
