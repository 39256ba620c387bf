//! From a location to the store that holds it.

#[cfg(feature = "azure")]
mod azure;
#[cfg(any(feature = "aws", feature = "azure", feature = "gcp"))]
mod cloud;
#[cfg(any(feature = "aws", feature = "azure", feature = "gcp"))]
mod connector;
#[cfg(feature = "dynamodb")]
mod dynamodb;
#[cfg(feature = "gcp")]
mod gcs;
mod memory;
#[cfg(feature = "aws")]
mod s3;
#[cfg(any(feature = "aws", feature = "azure", feature = "gcp"))]
mod send_queue;
pub(crate) mod settings;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use object_store::ObjectStore;
use object_store::path::Path;
use tiltyard_commit::{Error, ManifestStore, Result, Storage};
use tiltyard_local::LocalStore;
use url::Url;

use self::settings::StorageOptions;
use crate::location::{Location, object_key, refuse_query};

/// What it takes to connect to stores, and the connections made so far.
#[derive(Clone, Default)]
pub(crate) struct Backends {
    pub(crate) no_sync: bool,
    pub(crate) options: StorageOptions,
    own_store: Option<Arc<dyn ObjectStore>>,
    /// The root of each bucket, by its URL. The tables in one share its client and what probing it has shown.
    buckets: Arc<Mutex<HashMap<Url, (Storage, Account)>>>,
    /// With its URL, which has no password.
    store: Option<(Arc<dyn ManifestStore>, String)>,
    /// Those that expire, for S3 and DynamoDB alike.
    #[cfg(feature = "aws")]
    aws_credentials: Arc<OnceLock<Arc<s3::Renewing>>>,
    #[cfg(feature = "dynamodb")]
    dynamodb: dynamodb::Stores,
}

/// As whom, and where, a bucket is reached.
#[derive(Clone, Default)]
pub(crate) struct Account {
    pub(crate) credentials: Option<String>,
    given_region: Option<String>,
    /// The one that the bucket has named since.
    found_region: Arc<OnceLock<String>>,
}

impl Account {
    pub(crate) fn region(&self) -> Option<String> {
        self.found_region.get().or(self.given_region.as_ref()).cloned()
    }
}

impl Backends {
    pub(crate) fn set_option(&mut self, key: &str, value: String) {
        self.options.set(key, value);
        self.disconnect();
    }

    pub(crate) fn set_store(&mut self, store: Arc<dyn ObjectStore>) {
        self.own_store = Some(store);
        self.disconnect();
    }

    /// Makes later calls connect and probe anew. Clones keep their connections.
    pub(crate) fn disconnect(&mut self) {
        self.buckets = Arc::default();
        #[cfg(feature = "aws")]
        {
            self.aws_credentials = Arc::default();
        }
        #[cfg(feature = "dynamodb")]
        {
            self.dynamodb = dynamodb::Stores::default();
        }
    }

    /// The files at `location`. Those of an `s3+ddb://` location have an `s3://` URL. Where writers
    /// `rely_on_storage` to pick the winner, a mount that cannot is not written to.
    pub(crate) fn storage(&self, location: &Location, rely_on_storage: bool) -> Result<Storage> {
        self.options.refuse_unknown()?;
        match (location, &self.own_store) {
            (Location::Url(url), _) => self.storage_at(url),
            (Location::Local(path), None) => {
                LocalStore::new().with_sync(!self.no_sync).with_create_only_required(rely_on_storage).storage(path)
            }
            (Location::Local(path), Some(store)) if path.is_absolute() => {
                let (key, url) = LocalStore::locate(path)?;
                Ok(Storage::new(store.clone(), key, url))
            }
            (Location::Local(path), Some(_)) => Err(Error::invalid_input(format!(
                "{path:?} is a relative path: in an object store of your own, name a table by a URL such as \
                 mystore:///key"
            ))),
        }
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn set_manifest_store(&mut self, url: &str) -> Result<()> {
        let store = tiltyard_postgres::PostgresStore::new(url)?;
        self.store = Some((Arc::new(store.clone()), store.to_string()));
        Ok(())
    }

    #[cfg(not(feature = "postgres"))]
    pub(crate) fn set_manifest_store(&mut self, _: &str) -> Result<()> {
        Err(missing_feature("postgres", "postgres"))
    }

    pub(crate) fn has_manifest_store(&self) -> bool {
        self.store.is_some()
    }

    /// The manifest store that was given, or that `location` names, and what to call it. Sends no request.
    pub(crate) fn manifest_store(&self, location: &Location) -> Result<Option<(Arc<dyn ManifestStore>, String)>> {
        match location.dynamodb_url() {
            None => Ok(self.store.clone()),
            Some(_) if self.store.is_some() => {
                Err(Error::invalid_input("s3+ddb:// names a store of its own: with another, write s3://"))
            }
            #[cfg(feature = "dynamodb")]
            Some(url) => {
                Ok(Some((self.dynamodb.get(url, self)?, format!("DynamoDB ({})", url.query().unwrap_or_default()))))
            }
            #[cfg(not(feature = "dynamodb"))]
            Some(_) => Err(missing_feature("s3+ddb", "dynamodb")),
        }
    }

    pub(crate) fn account(&self, storage: &Storage) -> Account {
        let buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        storage.url().join("/").ok().and_then(|root| Some(buckets.get(&root)?.1.clone())).unwrap_or_default()
    }

    fn storage_at(&self, url: &Url) -> Result<Storage> {
        let mut root = url.clone();
        root.set_path("/");
        if url.scheme() == "s3+ddb" {
            if !cfg!(feature = "dynamodb") {
                return Err(missing_feature("s3+ddb", "dynamodb"));
            }
            root.set_query(None);
            root.set_scheme("s3").map_err(|()| Error::invalid_input("the s3+ddb:// URL names no bucket"))?;
        }
        refuse_query(&root)?;
        let key = object_key(url)?;
        let bucket = match (root.scheme(), &self.own_store) {
            ("memory", None) => memory::connect(root),
            _ => self.bucket(root)?,
        };
        if key.is_root() { Ok(bucket) } else { bucket.child(key.as_ref()) }
    }

    fn bucket(&self, root: Url) -> Result<Storage> {
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((bucket, _)) = buckets.get(&root) {
            return Ok(bucket.clone());
        }
        let (bucket, account) = self.connect(&root)?;
        buckets.insert(root, (bucket.clone(), account));
        Ok(bucket)
    }

    fn connect(&self, root: &Url) -> Result<(Storage, Account)> {
        if let Some(store) = &self.own_store {
            return Ok((Storage::new(store.clone(), Path::ROOT, root.clone()), Account::default()));
        }
        match root.scheme() {
            #[cfg(feature = "aws")]
            "s3" => s3::connect(root, self),
            #[cfg(feature = "azure")]
            "az" | "abfs" | "abfss" => azure::connect(root, &self.options),
            #[cfg(feature = "gcp")]
            "gs" => gcs::connect(root, &self.options),
            scheme => Err(refuse_scheme(scheme)),
        }
    }
}

/// Leaves the user's store out, since its own `Debug` output may hold credentials.
impl fmt::Debug for Backends {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backends")
            .field("no_sync", &self.no_sync)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

fn refuse_scheme(scheme: &str) -> Error {
    match scheme {
        "s3" => missing_feature(scheme, "aws"),
        "az" | "abfs" | "abfss" => missing_feature(scheme, "azure"),
        "gs" => missing_feature(scheme, "gcp"),
        "postgres" | "postgresql" => {
            Error::unsupported("PostgreSQL is a manifest store, not a place for files: give it as --store")
        }
        "http" | "https" => Error::unsupported(format!(
            "the scheme {scheme}:// names a REST catalog, not a place for files: open it as a catalog (--catalog). \
             For an S3-compatible server, use s3://bucket/key and set AWS_ENDPOINT"
        )),
        _ => Error::unsupported(format!(
            "unknown URL scheme {scheme}://: use a path, file://, memory://, s3://, s3+ddb://, gs:// or az://, or \
             supply an object store of your own"
        )),
    }
}

pub(crate) fn missing_feature(scheme: &str, feature: &str) -> Error {
    Error::unsupported(format!("{scheme}:// needs the Cargo feature '{feature}' of tiltyard, which this build lacks"))
}
