//! The routes of Tiltyard's own server for the catalog's log, tags and earlier states.

use async_trait::async_trait;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tiltyard_commit::{CatalogCommit, CatalogHistory, CatalogTag, Error, Name, Past, PastTable, Result};

use super::RestCatalog;
use super::failure::Failure;
use super::transport::Request;
use crate::wire::{LoggedCommit, StateRequest, Tagged, micros};

#[derive(Deserialize)]
struct List<T> {
    #[serde(rename = "commits", alias = "tables", alias = "tags")]
    items: Vec<T>,
}

impl RestCatalog {
    async fn ask<T: serde::de::DeserializeOwned + Into<U>, U>(&self, request: Request) -> Result<Vec<U>> {
        let list: List<T> = self.read(request).await.map_err(Failure::about_history)?;
        Ok(list.items.into_iter().map(Into::into).collect())
    }
}

#[async_trait]
impl CatalogHistory for RestCatalog {
    async fn log(&self, before: Option<u64>, limit: usize) -> Result<Vec<CatalogCommit>> {
        self.ask::<LoggedCommit, _>(Request::own("log", json!({ "before": before, "limit": limit.max(1) }))).await
    }

    async fn state(&self, past: &Past, names: &[Name]) -> Result<Vec<PastTable>> {
        let (tag, time_micros) = match past {
            Past::Tag(tag) => (Some(tag.clone()), None),
            Past::Time(time) => (None, Some(micros(*time))),
            _ => return Err(Error::unsupported(format!("a server cannot be asked for its state of {past}"))),
        };
        self.ask::<PastTable, _>(Request::own("state", json!(StateRequest { tag, time_micros, tables: names.into() })))
            .await
    }

    async fn create_tag(&self, name: &str) -> Result<CatalogTag> {
        let made = self.change::<Tagged>(Request::own("tag/create", json!({ "tag": name }))).await;
        made.map(Into::into).map_err(Failure::about_history)
    }

    async fn tags(&self) -> Result<Vec<CatalogTag>> {
        self.ask::<Tagged, _>(Request::own("tag/list", json!({}))).await
    }

    async fn delete_tag(&self, name: &str) -> Result<()> {
        let removed = self.change::<IgnoredAny>(Request::own("tag/delete", json!({ "tag": name }))).await;
        removed.map(drop).map_err(Failure::about_history)
    }
}
