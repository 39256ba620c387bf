//! What the clients of S3, GCS and Azure have in common.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::list::PaginatedListStore;
use object_store::path::Path;
use object_store::{ObjectStore, RetryConfig};
use tiltyard_commit::{Error, Result, Storage};
use url::Url;

use super::settings::{MAX_RETRIES, RETRY_TIMEOUT, StorageOptions};

/// Settings under one store's own keys. Of two with the same key, the later counts.
pub(super) struct Settings<K>(pub(super) Vec<(K, String)>);

impl<K: FromStr + AsRef<str> + PartialEq> Settings<K> {
    /// The variables whose names start with `prefix`. An empty one counts as unset.
    pub(super) fn from_environment(prefix: &str) -> Self {
        let mut variables: Vec<(String, String)> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, value)| name.starts_with(prefix) && !value.is_empty())
            .collect();
        variables.sort();
        Self::parse(variables.iter().map(|(name, value)| (name.as_str(), value.as_str())))
    }

    pub(super) fn parse<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        Self(
            pairs.filter_map(|(key, value)| Some((key.to_ascii_lowercase().parse().ok()?, value.to_owned()))).collect(),
        )
    }

    /// Lays `given` over these. Each of `groups` comes whole from one side, so that two identities are never mixed.
    pub(super) fn overridden_by(mut self, given: Self, groups: &[&[K]]) -> Self {
        for group in groups.iter().filter(|group| group.iter().any(|key| given.get(key).is_some())) {
            self.0.retain(|(key, _)| !group.contains(key));
        }
        self.0.extend(given.0);
        self
    }

    pub(super) fn get(&self, key: &K) -> Option<&str> {
        self.0.iter().rfind(|(candidate, _)| candidate == key).map(|(_, value)| value.as_str())
    }

    pub(super) fn first_of<'k>(&self, keys: &'k [K]) -> Option<&'k K> {
        keys.iter().find(|key| self.get(key).is_some())
    }

    /// Names the setting that the client signs with, which is the first of `keys` that there is.
    #[cfg(any(feature = "azure", feature = "gcp"))]
    pub(super) fn account(&self, keys: &[K], otherwise: &str) -> super::Account {
        super::Account {
            credentials: Some(self.first_of(keys).map_or(otherwise, K::as_ref).into()),
            ..Default::default()
        }
    }

    pub(super) fn is_on(&self, key: &K) -> bool {
        self.get(key).is_some_and(is_true)
    }

    /// The endpoint under `key`, if there is one. The clients fail late and obscurely on a bad one.
    pub(super) fn endpoint(&self, key: &K, allow_http: bool) -> Result<Option<Url>> {
        let Some(text) = self.get(key) else { return Ok(None) };
        let invalid = |fault: &str| Err(Error::invalid_input(format!("the endpoint ({}) {fault}", key.as_ref())));
        let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"<>\\^`{|}?#".contains(&byte));
        match Url::parse(text) {
            Ok(url) if url.password().is_some() => invalid("holds a password: pass credentials as storage options"),
            Ok(url) if url.scheme() == "http" && !allow_http => {
                invalid("is not encrypted: to use it, set the storage option allow_http=true, or AWS_ALLOW_HTTP=true")
            }
            Ok(url) if is_plain && text.contains("://") && matches!(url.scheme(), "http" | "https") => Ok(Some(url)),
            _ => invalid("is not a URL such as https://host:port"),
        }
    }

    /// The clients panic on a value that cannot go into a header, such as a token that ends in a line break.
    pub(super) fn require_header_values(&self, keys: &[K]) -> Result<()> {
        match keys.iter().find(|key| self.get(key).is_some_and(|value| !value.bytes().all(|b| b.is_ascii_graphic()))) {
            Some(key) => Err(Error::invalid_input(format!(
                "the value of {} holds a space, a line break or a character that is not ASCII",
                key.as_ref()
            ))),
            None => Ok(()),
        }
    }

    /// Why a client could not be built. Its message may quote the settings, so the secret ones are taken out.
    pub(super) fn refusal(&self, root: &Url, cause: &object_store::Error) -> Error {
        let is_secret =
            |key: &K| ["key", "secret", "token", "proxy_url"].iter().any(|word| key.as_ref().contains(word));
        let secrets = self.0.iter().filter(|(key, value)| is_secret(key) && !value.is_empty());
        let cause = secrets.fold(cause.to_string(), |message, (_, secret)| message.replace(secret, "(hidden)"));
        Error::invalid_input(format!("bad settings for {root}: {cause}"))
    }
}

pub(super) fn is_true(value: &str) -> bool {
    ["1", "true", "on", "yes", "y"].iter().any(|yes| value.eq_ignore_ascii_case(yes))
}

/// The host of a bucket's URL.
pub(super) fn bucket_name(root: &Url) -> Result<&str> {
    let is_name = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    root.host_str().filter(is_name).filter(|_| root.port().is_none()).ok_or_else(|| {
        let scheme = root.scheme();
        Error::invalid_input(format!(
            "the {scheme}:// URL names no valid bucket: write {scheme}://bucket/key, and give a server's address as \
             the storage option 'endpoint'"
        ))
    })
}

pub(super) fn retry_config(options: &StorageOptions) -> Result<RetryConfig> {
    let number = |key: &str| {
        let invalid = |_| Error::invalid_input(format!("the storage option {key} takes a whole number"));
        options.get(key).map(|value| value.parse::<u32>().map_err(invalid)).transpose()
    };
    let default = RetryConfig::default();
    Ok(RetryConfig {
        max_retries: number(MAX_RETRIES)?.map_or(default.max_retries, |retries| retries as usize),
        retry_timeout: number(RETRY_TIMEOUT)?.map_or(default.retry_timeout, |secs| Duration::from_secs(secs.into())),
        ..default
    })
}

/// Whether requests go to the cloud vendor itself, whose conditional puts need no probe.
pub(super) fn is_vendor(endpoint: Option<&Url>, domains: &[&str]) -> bool {
    endpoint.is_none_or(|url| url.domain().is_some_and(|host| domains.iter().any(|domain| host.ends_with(domain))))
}

pub(super) fn bucket(client: impl ObjectStore + PaginatedListStore, root: &Url, is_vendor: bool) -> Storage {
    let client = Arc::new(client);
    let storage = Storage::new(client.clone(), Path::ROOT, root.clone()).with_paged_listing(client);
    if is_vendor { storage.with_known_create_only() } else { storage }
}
