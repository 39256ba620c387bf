//! The client.

mod catalog;
mod failure;
mod history;
mod network;
mod permission;
mod rows;
mod store;
mod transport;

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tiltyard_commit::{Env, ManifestStore, Properties, Result, Table};
use url::Url;

use self::store::RestStore;
use self::transport::Transport;

pub use self::catalog::Renewal;
pub use self::network::{Network, Unanswered};

/// Reaches the storage of the tables that a catalog names.
#[async_trait]
pub trait OpenTable: Debug + Send + Sync {
    /// The table at `location`. `storage_options` are those that the catalog sent along, and may hold credentials.
    ///
    /// The table's commit handler is kept only if the catalog says that it does not manage versions.
    async fn open(&self, location: &Url, storage_options: &Properties) -> Result<Table>;

    /// What the client calls, with a way to get new storage options once those expire. The default makes no use of that.
    async fn open_renewable(&self, location: &Url, storage_options: &Properties, _renewal: Renewal) -> Result<Table> {
        self.open(location, storage_options).await
    }
}

/// A [`Catalog`](tiltyard_commit::Catalog) behind a Lance Namespace REST server. Cheap to clone.
#[derive(Clone, Debug)]
pub struct RestCatalog {
    transport: Arc<Transport>,
    store: Arc<dyn ManifestStore>,
    tables: Arc<dyn OpenTable>,
}

impl RestCatalog {
    /// Starts to set up a client of the server at `url`, which is what comes before `/v1/`.
    pub fn builder(url: impl Into<String>) -> RestCatalogBuilder {
        let (timeout, env) = (Duration::from_secs(60), Env::default());
        RestCatalogBuilder {
            url: url.into(),
            token: None,
            api_key: None,
            timeout,
            env,
            certificates: Vec::new(),
            network: None,
        }
    }

    /// The server as a manifest store. It knows tables by [name](tiltyard_commit::TableRef::name).
    pub fn store(&self) -> &Arc<dyn ManifestStore> {
        &self.store
    }
}

/// The settings of a [`RestCatalog`].
#[derive(Clone)]
#[must_use]
pub struct RestCatalogBuilder {
    url: String,
    token: Option<String>,
    api_key: Option<String>,
    timeout: Duration,
    env: Env,
    certificates: Vec<Vec<u8>>,
    network: Option<Arc<dyn Network>>,
}

impl RestCatalogBuilder {
    /// Sends this bearer token with every request. A server that this user runs on this machine without tokens needs
    /// none: the client finds the one that it made.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Sends this as `x-api-key` with every request, which some servers want in place of a bearer token.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: Some(key.into()), ..self }
    }

    /// How long one request may take, from connecting to the end of the answer. The default is a minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long a call waits [without progress](Env::with_patience). A request that takes longer is not sent again.
    pub fn patience(self, patience: Duration) -> Self {
        Self { env: self.env.with_patience(patience), ..self }
    }

    /// Trusts the certificate authorities in this PEM text, in place of the system's.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.push(pem.into());
        self
    }

    /// Replaces HTTP and the system's clock, for the simulator. Not part of the stable API.
    #[doc(hidden)]
    pub fn simulated(self, network: Arc<dyn Network>, env: Env) -> Self {
        Self { network: Some(network), env, ..self }
    }

    /// The client. No request is sent yet.
    pub fn build(self, tables: impl OpenTable + 'static) -> Result<RestCatalog> {
        let transport = Arc::new(Transport::new(self)?);
        Ok(RestCatalog { store: Arc::new(RestStore::new(transport.clone())), transport, tables: Arc::new(tables) })
    }
}

/// Leaves out the token, and the URL, which has not been checked for a password yet.
impl Debug for RestCatalogBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RestCatalogBuilder").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
