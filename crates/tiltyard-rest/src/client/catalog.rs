//! The routes that deal in names.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use tiltyard_commit::{
    Catalog, CatalogHistory, Error, Name, Page, Properties, Result, RetryPolicy, Subject, Table, TableEntry,
};
use url::Url;

use super::RestCatalog;
use super::failure::Failure;
use super::permission::Asking;
use super::transport::Request;
use crate::wire::{Context, code};

const RETRY_FOR: Duration = Duration::from_secs(30);
const MAX_ATTEMPTS: u32 = 10;

/// What the answers about one table or namespace have in common.
#[derive(Deserialize)]
struct Description {
    location: Option<String>,
    properties: Option<Properties>,
    storage_options: Option<Properties>,
    managed_versioning: Option<bool>,
}

#[derive(Deserialize)]
struct Listing {
    #[serde(rename = "tables", alias = "namespaces")]
    names: Vec<String>,
    page_token: Option<String>,
}

impl Description {
    /// Some servers give a table on a local disk as a bare path.
    fn location(&self, name: &Name) -> Result<Url> {
        let location = self.location.as_deref().unwrap_or_default();
        let url = Url::from_file_path(location).ok().or_else(|| Url::parse(location).ok());
        url.ok_or_else(|| Error::unsupported(format!("the catalog gives neither a URL nor a full path for {name}")))
    }

    fn into_entry(self, name: &Name) -> Result<TableEntry> {
        Ok(TableEntry::new(self.location(name)?, self.properties.unwrap_or_default()))
    }
}

/// Asks a catalog for one table's storage options again.
#[derive(Clone, Debug)]
pub struct Renewal {
    catalog: RestCatalog,
    name: Name,
    location: Url,
}

impl Renewal {
    /// Those that the catalog sends now. It is "not found" if the name has come to stand for a table elsewhere.
    pub async fn storage_options(&self) -> Result<Properties> {
        let description = self.catalog.describe(&self.name, true).await?;
        if description.location(&self.name)? != self.location {
            return Err(Error::not_found(Subject::Table, &self.name));
        }
        Ok(description.storage_options.unwrap_or_default())
    }
}

impl RestCatalog {
    pub(super) async fn read<T: DeserializeOwned>(&self, request: Request) -> Result<T, Failure> {
        self.send_while(request, briefly(), Failure::is_transient).await
    }

    /// A change that may have been made is not sent again: the name could be someone else's by then.
    pub(super) async fn change<T: DeserializeOwned>(&self, request: Request) -> Result<T, Failure> {
        self.send_while(request, briefly(), |failure| failure.was_put_off() || failure.has_code(code::CONFLICT)).await
    }

    pub(super) async fn send_while<T: DeserializeOwned>(
        &self,
        request: Request,
        policy: RetryPolicy,
        mut worth_repeating: impl FnMut(&Failure) -> bool,
    ) -> Result<T, Failure> {
        let mut backoff = policy.start(&self.transport.env);
        loop {
            let failure = match self.transport.send(&request).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            if !worth_repeating(&failure) || !backoff.wait().await {
                return Err(failure);
            }
        }
    }

    async fn list(&self, namespace: &Name, action: &str, page: Option<&str>, limit: usize) -> Result<Page> {
        let limit = limit.clamp(1, i32::MAX as usize);
        let request =
            Request::namespace(namespace, action)?.get().query("limit", Some(limit)).query("page_token", page);
        let listing: Listing =
            self.read(request).await.map_err(|failure| failure.about(Subject::Namespace, namespace))?;
        let next = listing.page_token.filter(|token| !token.is_empty());
        if next.is_some() && next.as_deref() == page {
            return Err(Error::storage("the catalog's listing does not advance: it gave the same page token again"));
        }
        Ok(Page::new(listing.names, next))
    }

    async fn describe(&self, name: &Name, vend_credentials: bool) -> Result<Description> {
        self.read(Request::table(name, "describe")?.with(json!({ "vend_credentials": vend_credentials })))
            .await
            .map_err(|failure| failure.about(Subject::Table, name))
    }

    async fn declare(&self, name: &Name, request: Request) -> Result<Description> {
        self.change(request).await.map_err(|failure| failure.about_new(name))
    }

    /// The answers to `drop` and `deregister` need not say where the table was, so that is asked first.
    async fn remove(&self, name: &Name, action: &str) -> Result<TableEntry> {
        let entry = self.describe_table(name).await?;
        let removed = self.change::<IgnoredAny>(Request::table(name, action)?).await;
        removed.map(|_| entry).map_err(|failure| failure.about(Subject::Table, name))
    }

    async fn open(&self, name: &Name, description: Description) -> Result<Table> {
        let location = description.location(name)?;
        let renewal = Renewal { catalog: self.clone(), name: name.clone(), location: location.clone() };
        let table =
            self.tables.open_renewable(&location, &description.storage_options.unwrap_or_default(), renewal).await?;
        Ok(match description.managed_versioning {
            Some(true) => table.with_handler(Arc::new(Asking::new(self, name))),
            // Its other writers commit straight to storage, so that is where the race is decided.
            Some(false) | None => table,
        })
    }
}

fn briefly() -> RetryPolicy {
    RetryPolicy::default().with_deadline(RETRY_FOR).with_max_attempts(MAX_ATTEMPTS)
}

fn with_properties(request: Request, properties: Properties) -> Request {
    if properties.is_empty() { request } else { request.with(json!({ "properties": properties })) }
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn create_namespace(&self, name: &Name, properties: Properties) -> Result<()> {
        let request = with_properties(Request::namespace(name, "create")?, properties);
        self.change::<IgnoredAny>(request).await.map(drop).map_err(|failure| failure.about_new(name))
    }

    async fn describe_namespace(&self, name: &Name) -> Result<Properties> {
        let described = self.read::<Description>(Request::namespace(name, "describe")?).await;
        Ok(described.map_err(|failure| failure.about(Subject::Namespace, name))?.properties.unwrap_or_default())
    }

    async fn drop_namespace(&self, name: &Name) -> Result<()> {
        let dropped = self.change::<IgnoredAny>(Request::namespace(name, "drop")?).await;
        dropped.map(drop).map_err(|failure| failure.about(Subject::Namespace, name))
    }

    async fn list_namespaces(&self, parent: &Name, page: Option<&str>, limit: usize) -> Result<Page> {
        self.list(parent, "list", page, limit).await
    }

    async fn list_tables(&self, namespace: &Name, page: Option<&str>, limit: usize) -> Result<Page> {
        self.list(namespace, "table/list", page, limit).await
    }

    async fn declare_table(&self, name: &Name, properties: Properties) -> Result<TableEntry> {
        self.declare(name, with_properties(Request::table(name, "declare")?, properties)).await?.into_entry(name)
    }

    async fn register_table(&self, name: &Name, location: &str, properties: Properties) -> Result<TableEntry> {
        let request = with_properties(Request::table(name, "register")?, properties);
        let registered = self.change::<IgnoredAny>(request.with(json!({ "location": location }))).await;
        registered.map_err(|failure| failure.about_new(name))?;
        // The answer may only repeat a relative location.
        self.describe_table(name).await
    }

    async fn describe_table(&self, name: &Name) -> Result<TableEntry> {
        self.describe(name, false).await?.into_entry(name)
    }

    async fn rename_table(&self, from: &Name, to: &Name) -> Result<()> {
        let (namespace, last) = to.split_last().ok_or_else(|| Error::invalid_input("a table needs a name"))?;
        let fields = json!({ "new_namespace_id": namespace.parts(), "new_table_name": last });
        match self.change::<IgnoredAny>(Request::table(from, "rename")?.with(fields)).await {
            Ok(_) => Ok(()),
            Err(failure) if failure.has_code(code::TABLE_NOT_FOUND) => Err(failure.about(Subject::Table, from)),
            Err(failure) => Err(failure.about_new(to)),
        }
    }

    async fn deregister_table(&self, name: &Name) -> Result<TableEntry> {
        self.remove(name, "deregister").await
    }

    async fn drop_table(&self, name: &Name) -> Result<TableEntry> {
        self.remove(name, "drop").await
    }

    async fn table(&self, name: &Name) -> Result<Table> {
        self.open(name, self.describe(name, true).await?).await
    }

    async fn plan_table(&self, name: &Name) -> Result<Table> {
        match self.table(name).await {
            Err(error) if error.is_not_found(Subject::Table) => {}
            found => return found,
        }
        let request = Request::table(name, "declare")?.with(Context::declare_on_commit());
        match self.declare(name, request.with(json!({ "vend_credentials": true }))).await {
            Ok(description) => self.open(name, description).await,
            Err(Error::AlreadyExists { what: Subject::Table, .. }) => self.table(name).await,
            Err(error) => Err(error),
        }
    }

    fn history(&self) -> Result<&dyn CatalogHistory> {
        Ok(self)
    }
}
