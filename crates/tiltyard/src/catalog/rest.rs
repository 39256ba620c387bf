//! Catalogs behind a REST server, and serving one.

use std::time::Duration;

use async_trait::async_trait;
use tiltyard_commit::{CommitOptions, Error, Name, Properties, Result, Table};
use tiltyard_rest::{OpenTable, RestCatalog};
use tiltyard_table::arrow::array::RecordBatch;
use tiltyard_table::arrow::datatypes::SchemaRef;
use tiltyard_table::{Outcome, RowCounts};
use url::Url;

use super::{Catalog, ipc};
use crate::Options;
use crate::backend::settings::{CATALOG_API_KEY, CATALOG_CA_FILE, CATALOG_TIMEOUT, CATALOG_TOKEN};

#[cfg(feature = "server")]
impl Catalog {
    /// Starts to set up a REST server of this catalog.
    ///
    /// ```
    /// use tiltyard::Catalog;
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> tiltyard::Result<()> {
    /// let catalog = Catalog::open("memory://lake").await?;
    /// let server = catalog.server().bind(([127, 0, 0, 1], 0).into()).await?;
    /// let url = format!("http://{}", server.address());
    /// tokio::spawn(server.run(std::future::pending()));
    ///
    /// Catalog::open(url).await?.create_namespace("sales").await?;
    /// assert_eq!(catalog.list_namespaces("").await?, ["sales".parse()?]);
    /// # Ok(()) }
    /// ```
    pub fn server(&self) -> tiltyard_rest::server::ServerBuilder {
        let builder =
            tiltyard_rest::server::Server::builder(self.backend().clone()).rows(super::service::Service(self.clone()));
        self.warehouse.iter().fold(builder, |builder, warehouse| {
            builder.warehouse(warehouse.url().clone()).ready_with(warehouse.clone())
        })
    }
}

impl Options {
    pub(super) fn rest_catalog(&self, url: &Url) -> Result<Catalog> {
        self.backends.options.refuse_unknown()?;
        self.refuse_choice("the REST catalog")?;
        if self.backends.has_manifest_store() {
            return Err(Error::invalid_input("a REST catalog decides its own commits: give the store to its server"));
        }
        let mut builder = RestCatalog::builder(url.as_str()).patience(self.retry_policy.deadline());
        if let Some(token) = self.catalog_setting(CATALOG_TOKEN) {
            builder = builder.token(token.trim());
        }
        if let Some(key) = self.catalog_setting(CATALOG_API_KEY) {
            builder = builder.api_key(key.trim());
        }
        if let Some(seconds) = self.catalog_setting(CATALOG_TIMEOUT) {
            let timeout = seconds.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            let invalid = || Error::invalid_input(format!("{CATALOG_TIMEOUT} must be a number of seconds above 0"));
            builder = builder.timeout(timeout.filter(|timeout| !timeout.is_zero()).ok_or_else(invalid)?);
        }
        if let Some(file) = self.catalog_setting(CATALOG_CA_FILE) {
            let unreadable = |error| Error::invalid_input(format!("cannot read {CATALOG_CA_FILE} {file:?}: {error}"));
            builder = builder.root_certificates(std::fs::read(&file).map_err(unreadable)?);
        }
        let client = builder.build(Tables(Self { has_referee: true, ..self.clone() }))?;
        let server = Some(Remote { client: client.clone(), author: self.author.clone() });
        Ok(Catalog { server, ..Catalog::new(std::sync::Arc::new(client)) })
    }

    /// A storage option, or else the variable of that name, such as `TILTYARD_CATALOG_TOKEN`.
    fn catalog_setting(&self, key: &str) -> Option<String> {
        let given = self.backends.options.get(key).map(str::to_owned);
        given.or_else(|| std::env::var(format!("TILTYARD_{}", key.to_uppercase())).ok()).filter(|text| !text.is_empty())
    }
}

/// A server, as the one that writes the rows.
#[derive(Clone, Debug)]
pub(super) struct Remote {
    client: RestCatalog,
    author: Option<String>,
}

impl Remote {
    pub(super) async fn append(&self, name: &Name, rows: &RecordBatch, options: CommitOptions) -> Result<Outcome> {
        let signed = self.author.iter().fold(options.clone(), CommitOptions::author);
        // An author among the options counts before the client's.
        let options = options.properties().iter().fold(signed, |signed, (key, value)| signed.property(key, value));
        let written = self.client.append(name, ipc::encode(rows)?, &options).await?;
        let mut rows = RowCounts::default();
        rows.inserted = written.num_inserted_rows;
        Ok(Outcome::new(written.version, written.already_applied, rows))
    }

    pub(super) async fn schema(&self, name: &Name) -> Result<SchemaRef> {
        Ok(ipc::decode(&self.client.columns(name).await?)?.schema())
    }
}

#[derive(Debug)]
struct Tables(Options);

#[async_trait]
impl OpenTable for Tables {
    async fn open(&self, location: &Url, _: &Properties) -> Result<Table> {
        self.0.table(location.as_str()).await
    }

    #[cfg(feature = "aws")]
    async fn open_renewable(
        &self,
        location: &Url,
        sent: &Properties,
        renewal: tiltyard_rest::Renewal,
    ) -> Result<Table> {
        let mut options = self.0.clone();
        if location.scheme() == "s3" {
            options.backends.borrow(sent, renewal)?;
        }
        options.table(location.as_str()).await
    }
}
