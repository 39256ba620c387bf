//! The routes that list, describe and delete versions. The manifests in place are the record of what there is.

use std::time::Duration;

use axum::Json;
use object_store::ObjectMeta;
use serde::Deserialize;
use serde_json::json;
use tiltyard_commit::format::Naming;
use tiltyard_commit::format::names::{VERSIONS_DIR, is_detached, parse_manifest_name};
use tiltyard_commit::{CleanupPolicy, Error, Name, Result, Storage, Subject, Table};

use super::Answer;
use crate::server::call::{Call, page_size, refuse_branch};
use crate::server::fault::Fault;
use crate::server::{Action, App, Right};
use crate::wire::{TableVersion, VersionRange};

/// Clients put these in the query or in the body.
#[derive(Deserialize)]
pub(super) struct List {
    page_token: Option<String>,
    limit: Option<usize>,
    descending: Option<bool>,
    branch: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Describe {
    version: Option<u64>,
    branch: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Delete {
    ranges: Vec<VersionRange>,
    branch: Option<String>,
}

pub(super) async fn list(Call { app, caller, name, body, query, .. }: Call<List, List>) -> Answer {
    caller.require(Right::Read, &name)?;
    refuse_branch(query.branch.or(body.branch).as_deref())?;
    let limit = page_size(query.limit.or(body.limit))?;
    let descending = query.descending.or(body.descending) == Some(true);
    let token = query.page_token.or(body.page_token).filter(|token| !token.is_empty());
    let after = token.map(|token| token.parse::<u64>()).transpose();
    let after = after.map_err(|_| Fault::invalid("`page_token` is not one that this server gave"))?;

    let table = open(&app, &name).await?;
    let newest = latest(&table).await?;
    let (versions, has_more) = if (descending, limit, after) == (true, 1, None) {
        // Every open asks this, so it must not list the history.
        let has_more = newest.as_ref().is_some_and(|newest| newest.version > 1);
        (Vec::from_iter(newest), has_more)
    } else {
        let mut versions = all(table.storage()).await?;
        if descending {
            versions.reverse();
        }
        if let Some(after) = after {
            versions.retain(|found| if descending { found.version < after } else { found.version > after });
        }
        let has_more = versions.len() > limit;
        versions.truncate(limit);
        (versions, has_more)
    };
    let next = versions.last().filter(|_| has_more).map(|last| last.version.to_string());
    Ok(Json(json!({ "versions": versions, "page_token": next })))
}

pub(super) async fn describe(Call { app, caller, name, body, query, .. }: Call<Describe, Describe>) -> Answer {
    caller.require(Right::Read, &name)?;
    refuse_branch(body.branch.or(query.branch).as_deref())?;
    let table = open(&app, &name).await?;
    let Some(version) = body.version.or(query.version) else {
        let missing = || Error::not_found(Subject::Version, format_args!("1 of {name}"));
        return Ok(Json(json!({ "version": latest(&table).await?.ok_or_else(missing)? })));
    };
    let mut found = in_place(table.storage(), version).await?;
    // It may have been decided and not be in place yet. A writer that has lost the race for it must find it.
    if found.is_none() && table.latest_version().await? >= Some(version) {
        found = in_place(table.storage(), version).await?;
    }
    let found = found.ok_or_else(|| Error::not_found(Subject::Version, format_args!("{version} of {name}")))?;
    Ok(Json(json!({ "version": found })))
}

/// This is a cleanup, which keeps clear of writers and tags, and only takes from the start of the history.
pub(super) async fn delete(Call { app, caller, name, body, .. }: Call<Delete>) -> Answer {
    refuse_branch(body.branch.as_deref())?;
    let ranges = body.ranges.iter().map(|range| match u64::try_from(range.end_version) {
        Ok(end) if range.start_version <= end => Ok(range.start_version..end),
        Err(_) if range.end_version == -1 => Ok(range.start_version..u64::MAX),
        _ => Err(Fault::invalid("a range ends before it starts")),
    });
    let ranges = ranges.collect::<Result<Vec<_>, _>>()?;

    app.require_grants(&caller, &[Action::DeleteVersions { before: 0 }.on(&name)])?;
    let table = app.catalog.table(&name).await?;
    let (doomed, kept): (Vec<u64>, Vec<u64>) =
        table.versions().await?.into_iter().partition(|version| ranges.iter().any(|range| range.contains(version)));
    let before = doomed.last().map_or(0, |last| last + 1);
    let work = async {
        if doomed.is_empty() {
            return Ok(0);
        }
        if doomed.last() > kept.last() {
            return Err(Fault::invalid("the latest version cannot be deleted: drop the table instead"));
        }
        let tags = table.tags().await?;
        let is_tagged = |version| tags.iter().any(|tag| tag.version == version && tag.branch.is_none());
        if let Some(older) = kept.iter().find(|version| **version < before && !is_tagged(**version)) {
            return Err(Fault::unsupported(format_args!("versions go oldest first, and version {older} would stay")));
        }
        Ok(table.cleanup(CleanupPolicy::older_than(Duration::ZERO).keep_from(before)).await?.versions)
    };
    let deleted = app.apply(&caller, &[Action::DeleteVersions { before }.on(&name)], work).await?;
    Ok(Json(json!({ "deleted_count": deleted })))
}

/// The table that a client is about to get a handle on.
async fn open(app: &App, name: &Name) -> Result<Table> {
    let table = app.catalog.table(name).await?;
    if let Some(handles) = &app.handles {
        handles.note(name, &table).await?;
    }
    Ok(table)
}

async fn latest(table: &Table) -> Result<Option<TableVersion>> {
    let mut vanished = None;
    // A cleanup can take a version as soon as there is a later one.
    while let Some(version) = table.latest_version().await? {
        if let Some(found) = in_place(table.storage(), version).await? {
            return Ok(Some(found));
        }
        if vanished.replace(version) == Some(version) {
            return Err(Error::unavailable(format!("version {version} of {} is listed but absent", table.storage())));
        }
    }
    Ok(None)
}

async fn in_place(storage: &Storage, version: u64) -> Result<Option<TableVersion>> {
    for naming in [Naming::V2, Naming::V1] {
        if let Some(file) = storage.head(&storage.manifest_path(naming, version)).await? {
            return Ok(Some(record(version, file)));
        }
    }
    Ok(None)
}

/// Oldest first.
async fn all(storage: &Storage) -> Result<Vec<TableVersion>> {
    let files = storage.list(&storage.path(VERSIONS_DIR)?).await?;
    let manifests = files.into_iter().filter_map(|file| {
        let (naming, version) = parse_manifest_name(file.location.filename()?)?;
        (!is_detached(version) && file.location == storage.manifest_path(naming, version))
            .then(|| record(version, file))
    });
    let mut versions: Vec<TableVersion> = manifests.collect();
    versions.sort_unstable_by_key(|found| found.version);
    Ok(versions)
}

pub(super) fn record(version: u64, manifest: ObjectMeta) -> TableVersion {
    TableVersion {
        version,
        manifest_path: manifest.location.into(),
        manifest_size: Some(manifest.size),
        e_tag: manifest.e_tag,
        timestamp_millis: Some(manifest.last_modified.timestamp_millis()),
    }
}
