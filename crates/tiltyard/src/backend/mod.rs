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
#[cfg(feature = "aws")]
mod s3_delete;
#[cfg(any(feature = "aws", feature = "azure", feature = "gcp"))]
mod send_queue;
pub(crate) mod settings;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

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
    buckets: Arc<Mutex<HashMap<Url, Storage>>>,
    #[cfg(feature = "dynamodb")]
    dynamodb: dynamodb::Stores,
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

    /// The manifest store that `location` names, if it names one. Sends no request.
    pub(crate) fn manifest_store(&self, location: &Location) -> Result<Option<Arc<dyn ManifestStore>>> {
        match location.dynamodb_url() {
            None => Ok(None),
            #[cfg(feature = "dynamodb")]
            Some(url) => self.dynamodb.get(url, &self.options).map(Some),
            #[cfg(not(feature = "dynamodb"))]
            Some(_) => Err(missing_feature("s3+ddb", "dynamodb")),
        }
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
        if let Some(bucket) = buckets.get(&root) {
            return Ok(bucket.clone());
        }
        let bucket = self.connect(&root)?;
        buckets.insert(root, bucket.clone());
        Ok(bucket)
    }

    fn connect(&self, root: &Url) -> Result<Storage> {
        if let Some(store) = &self.own_store {
            return Ok(Storage::new(store.clone(), Path::ROOT, root.clone()));
        }
        match root.scheme() {
            #[cfg(feature = "aws")]
            "s3" => s3::connect(root, &self.options),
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
