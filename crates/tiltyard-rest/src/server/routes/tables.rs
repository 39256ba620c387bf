//! The routes that list, take and give up the names of tables.

use axum::Json;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_commit::{Name, Properties, Subject, TableEntry};
use url::Url;

use super::Answer;
use super::namespaces::{Paging, child, require_sight, shown_page};
use crate::server::call::{Call, Nothing, choice};
use crate::server::fault::Fault;
use crate::server::{Action, App, Right};
use crate::wire::Context;

const PARALLEL_LOOKUPS: usize = 16;

#[derive(Deserialize)]
pub(super) struct Declare {
    location: Option<String>,
    properties: Option<Properties>,
    context: Option<Context>,
}

#[derive(Deserialize)]
pub(super) struct Register {
    location: String,
    mode: Option<String>,
    properties: Option<Properties>,
}

#[derive(Deserialize)]
pub(super) struct Rename {
    new_table_name: String,
    new_namespace_id: Option<Vec<String>>,
}

pub(super) async fn list(Call { app, caller, name, query, .. }: Call<Nothing, Paging>) -> Answer {
    require_sight(&caller, &name)?;
    let (catalog, namespace) = (&app.catalog, &name);
    let is_shown = |last: &str| {
        caller.may(Right::Read, &name) || child(&name, last).is_ok_and(|table| caller.may(Right::Read, &table))
    };
    let list =
        |token: Option<String>, limit| async move { catalog.list_tables(namespace, token.as_deref(), limit).await };
    let mut page = shown_page(&query, is_shown, list).await?;
    if query.include_declared == Some(false) {
        let lookups = stream::iter(page.names).map(|last| if_written(&app, &name, last)).buffered(PARALLEL_LOOKUPS);
        page.names = lookups.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
    }
    Ok(Json(json!({ "tables": page.names, "page_token": page.next })))
}

async fn if_written(app: &App, namespace: &Name, last: String) -> tiltyard_commit::Result<Option<String>> {
    match app.catalog.table(&child(namespace, &last)?).await {
        Err(error) if error.is_not_found(Subject::Table) => Ok(None),
        table => Ok(table?.latest_version().await?.map(|_| last)),
    }
}

pub(super) async fn declare(Call { app, caller, name, body, .. }: Call<Declare>) -> Answer {
    if body.location.is_some() {
        return Err(Fault::invalid(
            "this server chooses a new table's `location`; an existing table can be registered",
        ));
    }
    let properties = body.properties.unwrap_or_default();
    let work = async {
        if body.context.as_ref().is_some_and(Context::declares_on_commit) && properties.is_empty() {
            return Ok(TableEntry::new(app.catalog.plan_table(&name).await?.storage().url().clone(), properties));
        }
        Ok(app.catalog.declare_table(&name, properties).await?)
    };
    let entry = app.apply(&caller, &[Action::DeclareTable.on(&name)], work).await?;
    Ok(described(&name, entry))
}

pub(super) async fn register(Call { app, caller, name, body, .. }: Call<Register>) -> Answer {
    if choice("mode", body.mode.as_deref(), ["create", "overwrite"])? == "overwrite" {
        return Err(Fault::unsupported("a registration cannot be replaced in one step: deregister the name first"));
    }
    let location = confine(&body.location, app.warehouse.as_ref())?;
    let change = Action::RegisterTable { location: location.clone() }.on(&name);
    let work = async { Ok(app.catalog.register_table(&name, &location, body.properties.unwrap_or_default()).await?) };
    Ok(described(&name, app.apply(&caller, &[change], work).await?))
}

pub(super) async fn rename(Call { app, caller, name, body, .. }: Call<Rename>) -> Answer {
    let namespace = match body.new_namespace_id {
        Some(parts) => Name::new(parts)?,
        None => name.split_last().map(|(namespace, _)| namespace).unwrap_or_default(),
    };
    let to = child(&namespace, &body.new_table_name)?;
    let change = Action::RenameTable { to: to.clone() }.on(&name);
    app.apply(&caller, &[change], async { Ok(app.catalog.rename_table(&name, &to).await?) }).await?;
    Ok(Json(json!({})))
}

pub(super) async fn deregister(Call { app, caller, name, .. }: Call) -> Answer {
    let work = async { Ok(app.catalog.deregister_table(&name).await?) };
    Ok(described(&name, app.apply(&caller, &[Action::DeregisterTable.on(&name)], work).await?))
}

pub(super) async fn remove(Call { app, caller, name, .. }: Call) -> Answer {
    let work = async { Ok(app.catalog.drop_table(&name).await?) };
    Ok(described(&name, app.apply(&caller, &[Action::DropTable.on(&name)], work).await?))
}

pub(super) async fn permit_maintenance(Call { app, caller, name, .. }: Call) -> Answer {
    app.apply(&caller, &[Action::Maintain.on(&name)], async { Ok(Json(json!({}))) }).await
}

pub(super) async fn permit_branch(Call { app, caller, name, .. }: Call) -> Answer {
    app.apply(&caller, &[Action::CommitToBranch.on(&name)], async { Ok(Json(json!({}))) }).await
}

/// What every answer about a table has. `managed_versioning` is what makes clients commit through the server.
pub(super) fn described(name: &Name, entry: TableEntry) -> Json<Value> {
    let TableEntry { location, properties, .. } = entry;
    Json(
        json!({ "id": name.parts(), "location": location.as_str(), "properties": properties, "managed_versioning": true }),
    )
}

/// `location` as the catalog is to be told it, if it is a directory within the warehouse. Whoever can register a
/// directory can have the server delete it.
fn confine(location: &str, warehouse: Option<&Url>) -> Result<String, Fault> {
    let confined = match Url::from_file_path(location).or_else(|()| Url::parse(location)) {
        Ok(url) => warehouse.is_some_and(|warehouse| is_within(&url, warehouse)).then(|| url.into()),
        Err(_) => {
            let is_plain = Path::parse(location).is_ok_and(|path| !path.is_root()) && !location.contains('\\');
            (is_plain && !location.starts_with('/')).then(|| location.to_owned())
        }
    };
    let confined =
        confined.filter(|location: &String| !warehouse.is_some_and(|warehouse| is_linked(location, warehouse)));
    // The location is left out, since a URL may hold a password.
    confined.ok_or_else(|| match warehouse {
        Some(warehouse) => Fault::invalid(format_args!("`location` must be a directory within {warehouse}")),
        None => Fault::invalid("`location` must be a relative path within the catalog"),
    })
}

fn is_within(url: &Url, directory: &Url) -> bool {
    let (Ok(path), Ok(root)) = (Path::from_url_path(url.path()), Path::from_url_path(directory.path())) else {
        return false;
    };
    (url.scheme(), url.authority()) == (directory.scheme(), directory.authority())
        && (url.query(), url.fragment()) == (None, None)
        && path != root
        && path.prefix_matches(&root)
}

/// Whether a symbolic link lies between a local warehouse and `location`, which could then be anywhere.
fn is_linked(location: &str, warehouse: &Url) -> bool {
    let Some(root) = warehouse.to_file_path().ok().filter(|_| warehouse.scheme() == "file") else { return false };
    let path = Url::parse(location).ok().and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| root.join(location));
    path.ancestors().take_while(|ancestor| *ancestor != root).any(|ancestor| ancestor.is_symlink())
}
