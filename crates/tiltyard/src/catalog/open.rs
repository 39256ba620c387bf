//! From a location to the kind of catalog that it names.

use std::ffi::OsStr;

use tiltyard_commit::{Error, Result};

use super::Catalog;
use crate::Options;
use crate::location::Location;

impl Catalog {
    /// The catalog at a path or URL. Short for [`Options::catalog`].
    pub async fn open(location: impl AsRef<OsStr>) -> Result<Self> {
        Options::new().catalog(location).await
    }
}

impl Options {
    /// The catalog at a path or URL. Nothing is written until the first change.
    ///
    /// | Location | Names are kept in | The commit point is |
    /// |-|-|-|
    /// | a directory, by path or URL | its `__manifest` table | a commit of `__manifest` |
    /// | `s3+ddb://bucket/key?ddbTableName=T` | its `__manifest` table | a DynamoDB transaction |
    /// | a directory, with a [store](Self::store) | its `__manifest` table | a PostgreSQL transaction |
    /// | `http://` or `https://` | a REST catalog | the server's |
    pub async fn catalog(&self, location: impl AsRef<OsStr>) -> Result<Catalog> {
        match Location::parse(location.as_ref())? {
            Location::Url(url) if matches!(url.scheme(), "http" | "https") => self.rest_catalog(&url),
            location => self.directory_catalog(&location, None),
        }
    }

    /// The catalog in the directory `location`, which makes its new tables in the directory `warehouse`. Only the
    /// former has to be able to pick a winner.
    pub async fn catalog_with_warehouse(
        &self,
        location: impl AsRef<OsStr>,
        warehouse: impl AsRef<OsStr>,
    ) -> Result<Catalog> {
        let warehouse = Location::parse(warehouse.as_ref())?;
        if warehouse.dynamodb_url().is_some() {
            return Err(Error::invalid_input("the catalog decides the commits in its warehouse: name that by s3://"));
        }
        self.directory_catalog(&Location::parse(location.as_ref())?, Some(&warehouse))
    }

    #[cfg(feature = "directory")]
    fn directory_catalog(&self, location: &Location, warehouse: Option<&Location>) -> Result<Catalog> {
        let root = self.storage_at(location)?;
        let mut builder = tiltyard_directory::DirectoryCatalog::builder(root.clone())
            .background(std::sync::Arc::new(self.tasks.clone()))
            .release_store(self.releases_store);
        builder =
            builder.retry_policy(self.retry_policy).strict_guard(self.strict_guard).author(self.author.as_deref());
        builder = match self.backends.manifest_store(location)? {
            Some((store, name)) => self.refuse_choice(&name).map(|()| builder.commit_point(store))?,
            None => builder.handler(self.chosen_handler()),
        };
        let refereed = Self { has_referee: true, ..self.clone() };
        let warehouse = warehouse.map_or(Ok(root), |warehouse| refereed.storage_at(warehouse))?;
        let backend = std::sync::Arc::new(builder.warehouse(warehouse.clone()).build()?);
        Ok(Catalog { warehouse: Some(warehouse), ..Catalog::new(backend) })
    }

    #[cfg(not(feature = "rest"))]
    fn rest_catalog(&self, url: &url::Url) -> Result<Catalog> {
        Err(crate::backend::missing_feature(url.scheme(), "rest"))
    }

    #[cfg(not(feature = "directory"))]
    fn directory_catalog(&self, _: &Location, _: Option<&Location>) -> Result<Catalog> {
        Err(Error::unsupported("a catalog in a directory needs the Cargo feature 'directory', which this build lacks"))
    }
}
