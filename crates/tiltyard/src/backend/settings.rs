//! Storage options: the `key=value` settings of an object store's client.

use std::collections::BTreeMap;
use std::fmt;

use tiltyard_commit::{Error, Result};

pub(super) const AWS_PROFILE: &str = "aws_profile";
pub(super) const DYNAMODB_ENDPOINT: &str = "dynamodb_endpoint";
pub(super) const MAX_RETRIES: &str = "client_max_retries";
pub(super) const RETRY_TIMEOUT: &str = "client_retry_timeout";
pub(crate) const CATALOG_TOKEN: &str = "catalog_token";
pub(crate) const CATALOG_API_KEY: &str = "catalog_api_key";
pub(crate) const CATALOG_TIMEOUT: &str = "catalog_timeout";
pub(crate) const CATALOG_CA_FILE: &str = "catalog_ca_file";

/// The keys that `object_store` does not know. Those that Lance has too are spelt as there.
const OWN_KEYS: [&str; 8] = [
    AWS_PROFILE,
    CATALOG_API_KEY,
    DYNAMODB_ENDPOINT,
    MAX_RETRIES,
    RETRY_TIMEOUT,
    CATALOG_TOKEN,
    CATALOG_TIMEOUT,
    CATALOG_CA_FILE,
];

/// Keys are in lower case. Values may be secrets, so `Debug` leaves them out.
#[derive(Clone, Default)]
pub(crate) struct StorageOptions(BTreeMap<String, String>);

impl StorageOptions {
    pub(super) fn set(&mut self, key: &str, value: String) {
        self.0.insert(key.to_ascii_lowercase(), value);
    }

    #[cfg(any(feature = "aws", feature = "azure", feature = "gcp", feature = "rest"))]
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// A misspelt key would do nothing. One of another kind of store may be meant for another location, so it passes.
    pub(crate) fn refuse_unknown(&self) -> Result<()> {
        let known = |key: &str| {
            [
                OWN_KEYS.contains(&key),
                #[cfg(feature = "aws")]
                key.parse::<object_store::aws::AmazonS3ConfigKey>().is_ok(),
                #[cfg(feature = "azure")]
                key.parse::<object_store::azure::AzureConfigKey>().is_ok(),
                #[cfg(feature = "gcp")]
                key.parse::<object_store::gcp::GoogleConfigKey>().is_ok(),
            ]
            .contains(&true)
        };
        match self.iter().find(|(key, _)| !known(key)) {
            Some((key, _)) => Err(Error::invalid_input(format!("unknown storage option {key:?}"))),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for StorageOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
