//! Both ends of the Lance Namespace REST protocol. Rows and manifests go straight to storage; the protocol carries
//! names, and decides who gets each version. It also takes small writes, whose rows this crate never looks into.
//!
//! ```
//! use tiltyard_commit::{Catalog, Error, Properties, Result, Table};
//! use tiltyard_local::LocalStore;
//! use tiltyard_rest::{OpenTable, RestCatalog};
//! use url::Url;
//!
//! /// Reaches tables on this machine. The `tiltyard` crate does the same for every kind of storage.
//! #[derive(Debug)]
//! struct LocalTables;
//!
//! #[async_trait::async_trait]
//! impl OpenTable for LocalTables {
//!     async fn open(&self, location: &Url, _: &Properties) -> Result<Table> {
//!         let path = location.to_file_path().map_err(|()| Error::unsupported(format!("{location} is not local")))?;
//!         Ok(Table::new(LocalStore::default().storage(path)?))
//!     }
//! }
//!
//! async fn latest_order(catalog: &RestCatalog) -> Result<u64> {
//!     Ok(catalog.table(&"sales.orders".parse()?).await?.latest().await?.version())
//! }
//!
//! let catalog = RestCatalog::builder("http://127.0.0.1:2333").token("a-long-secret").build(LocalTables)?;
//! assert!(!format!("{catalog:?}").contains("a-long-secret"));
//! # Ok::<(), Error>(())
//! ```
//!
//! | To | Use |
//! |-|-|
//! | name tables and commit through a server | [`RestCatalog`], [`RestCatalogBuilder`] |
//! | tell the client how to reach storage | [`OpenTable`] |
//! | serve a catalog | `server::Server`, with the feature `server` |

mod client;
mod owner_token;
#[cfg(feature = "server")]
pub mod server;
mod wire;

#[doc(hidden)]
pub use client::{Network, Unanswered};
pub use client::{OpenTable, Renewal, RestCatalog, RestCatalogBuilder};
pub use wire::Written;
