//! Our own routes for the catalog's log, tags and earlier states.

use axum::Json;
use serde::Deserialize;
use serde_json::json;
use tiltyard_commit::{Name, Past};

use super::Answer;
use crate::server::call::{Batch, Nothing, page_size};
use crate::server::fault::Fault;
use crate::server::{Action, Right};
use crate::wire::{self, LoggedCommit, StateRequest, Tagged};

#[derive(Deserialize)]
pub(super) struct Log {
    before: Option<u64>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
pub(super) struct TagName {
    tag: String,
}

pub(super) async fn log(Batch { app, caller, body, .. }: Batch<Log>) -> Answer {
    caller.require(Right::Read, &Name::ROOT)?;
    let commits = app.catalog.history()?.log(body.before, page_size(body.limit)?).await?;
    Ok(Json(json!({ "commits": commits.into_iter().map(LoggedCommit::from).collect::<Vec<_>>() })))
}

pub(super) async fn state(Batch { app, caller, body }: Batch<StateRequest>) -> Answer {
    // No names stand for all.
    body.tables
        .iter()
        .chain(body.tables.is_empty().then_some(&Name::ROOT))
        .try_for_each(|name| caller.require(Right::Read, name))?;
    let past = match (body.tag, body.time_micros) {
        (Some(tag), None) => Past::Tag(tag),
        (None, Some(micros)) => Past::Time(wire::time(micros)),
        _ => return Err(Fault::invalid("give either `tag` or `time_micros`")),
    };
    Ok(Json(json!({ "tables": app.catalog.history()?.state(&past, &body.tables).await? })))
}

pub(super) async fn create_tag(Batch { app, caller, body }: Batch<TagName>) -> Answer {
    let work = async { Ok(app.catalog.history()?.create_tag(&body.tag).await?) };
    let tag = app.apply(&caller, &[Action::CreateTag { tag: body.tag.clone() }.on(&Name::ROOT)], work).await?;
    Ok(Json(json!(Tagged::from(tag))))
}

pub(super) async fn tags(Batch { app, caller, .. }: Batch<Nothing>) -> Answer {
    caller.require(Right::Read, &Name::ROOT)?;
    let tags = app.catalog.history()?.tags().await?;
    Ok(Json(json!({ "tags": tags.into_iter().map(Tagged::from).collect::<Vec<_>>() })))
}

pub(super) async fn delete_tag(Batch { app, caller, body }: Batch<TagName>) -> Answer {
    let work = async { Ok(app.catalog.history()?.delete_tag(&body.tag).await?) };
    app.apply(&caller, &[Action::DeleteTag { tag: body.tag.clone() }.on(&Name::ROOT)], work).await?;
    Ok(Json(json!({})))
}
