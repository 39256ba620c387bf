//! The routes of namespaces.

use axum::Json;
use serde::Deserialize;
use serde_json::json;
use tiltyard_commit::{Error, Name, Page, Properties, Result, Subject};

use super::Answer;
use crate::server::call::{Call, Nothing, choice, page_size};
use crate::server::fault::Fault;
use crate::server::limits::MAX_PAGE;
use crate::server::{Action, App, Caller, Right};
use crate::wire::code;

#[derive(Deserialize)]
pub(super) struct Create {
    mode: Option<String>,
    properties: Option<Properties>,
}

#[derive(Deserialize)]
pub(super) struct Remove {
    mode: Option<String>,
    behavior: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Paging {
    page_token: Option<String>,
    limit: Option<usize>,
    pub(super) include_declared: Option<bool>,
}

impl Paging {
    pub(super) fn page(&self) -> Result<(Option<&str>, usize), Fault> {
        Ok((self.page_token.as_deref().filter(|token| !token.is_empty()), page_size(self.limit)?))
    }
}

pub(super) async fn create(Call { app, caller, name, body, .. }: Call<Create>) -> Answer {
    let mode = choice("mode", body.mode.as_deref(), ["create", "exist_ok", "overwrite"])?;
    if mode == "overwrite" {
        skip_missing(drop_empty(&app, &caller, &name).await)?;
    }
    let properties = body.properties.unwrap_or_default();
    let work = async {
        match app.catalog.create_namespace(&name, properties.clone()).await {
            Err(Error::AlreadyExists { what: Subject::Namespace, .. }) if mode == "exist_ok" => {
                Ok(app.catalog.describe_namespace(&name).await?)
            }
            created => Ok(created.map(|()| properties)?),
        }
    };
    let properties = app.apply(&caller, &[Action::CreateNamespace.on(&name)], work).await?;
    Ok(Json(json!({ "properties": properties })))
}

pub(super) async fn describe(Call { app, caller, name, .. }: Call) -> Answer {
    require_sight(&caller, &name)?;
    let mut properties = app.catalog.describe_namespace(&name).await?;
    properties.retain(|_, _| caller.may(Right::Read, &name));
    Ok(Json(json!({ "properties": properties })))
}

pub(super) async fn exists(call: Call) -> Result<(), Fault> {
    describe(call).await.map(drop)
}

pub(super) fn require_sight(caller: &Caller, namespace: &Name) -> Result<(), Fault> {
    if caller.sees(namespace) { Ok(()) } else { caller.require(Right::Read, namespace) }
}

/// A page of the names that `is_shown`. A page token may be a name, so it ends with one of those, or is the last.
pub(super) async fn shown_page<F: Future<Output = Result<Page>>>(
    query: &Paging,
    is_shown: impl Fn(&str) -> bool,
    list: impl Fn(Option<String>, usize) -> F,
) -> Result<Page, Fault> {
    let (token, limit) = query.page()?;
    let mut page = list(token.map(Into::into), limit).await?;
    let mut names = Vec::new();
    loop {
        let is_last_shown = page.names.last().is_none_or(|last| is_shown(last));
        names.extend(page.names.into_iter().filter(|name| is_shown(name)));
        if is_last_shown || page.next.is_none() {
            return Ok(Page::new(names, page.next));
        }
        page = list(page.next, limit - names.len()).await?;
    }
}

pub(super) async fn list(Call { app, caller, name, query, .. }: Call<Nothing, Paging>) -> Answer {
    require_sight(&caller, &name)?;
    let (catalog, name) = (&app.catalog, &name);
    let is_shown = |last: &str| child(name, last).is_ok_and(|inner| caller.sees(&inner));
    let page = shown_page(&query, is_shown, |token, limit| async move {
        catalog.list_namespaces(name, token.as_deref(), limit).await
    })
    .await?;
    Ok(Json(json!({ "namespaces": page.names, "page_token": page.next })))
}

pub(super) async fn remove(Call { app, caller, name, body, .. }: Call<Remove>) -> Answer {
    let mode = choice("mode", body.mode.as_deref(), ["fail", "skip"])?;
    let dropped = match choice("behavior", body.behavior.as_deref(), ["restrict", "cascade"])? {
        "cascade" => drop_with_contents(&app, &caller, &name).await,
        _ => drop_empty(&app, &caller, &name).await,
    };
    if mode == "skip" { skip_missing(dropped) } else { dropped }.map(|()| Json(json!({})))
}

fn skip_missing(dropped: Result<(), Fault>) -> Result<(), Fault> {
    dropped.or_else(|fault| if fault.code == code::NAMESPACE_NOT_FOUND { Ok(()) } else { Err(fault) })
}

fn refuse_root(name: &Name) -> Result<(), Fault> {
    if *name == Name::ROOT { Err(Fault::invalid("the root namespace cannot be dropped")) } else { Ok(()) }
}

async fn drop_empty(app: &App, caller: &Caller, name: &Name) -> Result<(), Fault> {
    refuse_root(name)?;
    let work = async {
        // The catalog checks this too, and atomically, but the protocol has a code of its own for it.
        let contents =
            futures::try_join!(app.catalog.list_tables(name, None, 1), app.catalog.list_namespaces(name, None, 1))?;
        if !contents.0.names.is_empty() || !contents.1.names.is_empty() {
            return Err(Fault::new(code::NAMESPACE_NOT_EMPTY, format_args!("namespace {name} is not empty")));
        }
        Ok(app.catalog.drop_namespace(name).await?)
    };
    app.apply(caller, &[Action::DropNamespace.on(name)], work).await
}

/// The policies see all that would go before any of it does. The drops themselves come one by one.
async fn drop_with_contents(app: &App, caller: &Caller, name: &Name) -> Result<(), Fault> {
    refuse_root(name)?;
    app.require_grants(caller, &[Action::DropNamespace.on(name)])?;
    let (mut changes, mut unvisited) = (Vec::new(), vec![name.clone()]);
    while let Some(parent) = unvisited.pop() {
        let (catalog, parent) = (&app.catalog, &parent);
        changes.push(Action::DropNamespace.on(parent));
        let tables =
            |token: Option<String>| async move { catalog.list_tables(parent, token.as_deref(), MAX_PAGE).await };
        changes.extend(children(parent, tables).await?.iter().map(|table| Action::DropTable.on(table)));
        let inner =
            |token: Option<String>| async move { catalog.list_namespaces(parent, token.as_deref(), MAX_PAGE).await };
        unvisited.extend(children(parent, inner).await?);
    }
    changes.reverse();
    let work = async {
        for change in &changes {
            match change.action {
                Action::DropTable => app.catalog.drop_table(&change.name).await.map(drop)?,
                _ => app.catalog.drop_namespace(&change.name).await?,
            }
        }
        Ok(())
    };
    app.apply(caller, &changes, work).await
}

async fn children<F: Future<Output = Result<Page>>>(
    parent: &Name,
    list: impl Fn(Option<String>) -> F,
) -> Result<Vec<Name>> {
    let mut page = list(None).await?;
    let mut names = page.names;
    while page.next.is_some() {
        page = list(page.next).await?;
        names.extend(page.names);
    }
    names.iter().map(|last| child(parent, last)).collect()
}

pub(super) fn child(parent: &Name, last: &str) -> Result<Name> {
    Name::new(parent.parts().iter().map(String::as_str).chain([last]))
}
