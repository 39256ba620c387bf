//! The routes that take rows, or SQL about them.

use std::sync::Arc;

use axum::Json;
use serde::Deserialize;
use serde_json::json;
use tiltyard_commit::{CommitOptions, Error, Name, Result, Subject};

use super::Answer;
use crate::Written;
use crate::server::call::{Call, choice, refuse_branch};
use crate::server::fault::Fault;
use crate::server::upload::{Settings, Upload};
use crate::server::{Action, App, Caller, Outcome, Right, RowService, RowWrite};

#[derive(Deserialize)]
pub(super) struct Selection {
    predicate: Option<String>,
    updates: Option<Vec<(String, String)>>,
    version: Option<u64>,
    branch: Option<String>,
}

pub(super) async fn create(settings: Settings, upload: Upload) -> Answer {
    let Upload { app, name, rows, .. } = &upload;
    let mode = choice("mode", settings.get("mode"), ["create", "exist_ok", "overwrite"])?;
    if settings.get("properties").is_some_and(|properties| !matches!(properties, "{}" | "null")) {
        return Err(Fault::unsupported("`create` takes no properties: `declare` the table with them first"));
    }
    let write = if mode == "overwrite" { RowWrite::Replace(rows.clone()) } else { RowWrite::Create(rows.clone()) };
    let written = match upload.commit(write, settings.options).await? {
        Err(Error::AlreadyExists { what: Subject::Table, .. }) if mode == "exist_ok" => {
            Written { version: app.catalog.table(name).await?.latest().await?.version(), ..Written::default() }
        }
        written => written?,
    };
    let mut answer = json!(written);
    // The commit has landed, so nothing here can fail it.
    answer["location"] = json!(app.catalog.describe_table(name).await.ok().map(|entry| entry.location.to_string()));
    Ok(Json(answer))
}

pub(super) async fn insert(settings: Settings, upload: Upload) -> Answer {
    let write = match choice("mode", settings.get("mode"), ["append", "overwrite"])? {
        "append" => RowWrite::Append(upload.rows.clone()),
        _ => RowWrite::Overwrite(upload.rows.clone()),
    };
    answer(upload.commit(write, settings.options).await?)
}

/// An insert that creates a missing table.
pub(super) async fn append(settings: Settings, upload: Upload) -> Answer {
    let commit = |write: fn(_) -> RowWrite| upload.commit(write(upload.rows.clone()), settings.options.clone());
    match commit(RowWrite::Append).await? {
        Err(missing) if missing.is_not_found(Subject::Table) => match commit(RowWrite::Create).await? {
            Err(Error::AlreadyExists { what: Subject::Table, .. }) => answer(commit(RowWrite::Append).await?),
            created => answer(created),
        },
        appended => answer(appended),
    }
}

pub(super) async fn merge_insert(settings: Settings, upload: Upload) -> Answer {
    let clause = |switch: &str| {
        let condition = settings.get(&format!("{switch}_filt")).map(str::to_owned);
        match settings.is_on(switch)? {
            false if condition.is_some() => Err(Fault::invalid(format_args!("`{switch}_filt` needs `{switch}`"))),
            is_on => Ok((is_on, condition)),
        }
    };
    let (updates, update_when) = clause("when_matched_update_all")?;
    let (deletes, delete_when) = clause("when_not_matched_by_source_delete")?;
    let inserts = settings.is_on("when_not_matched_insert_all")?;
    if !(updates || inserts || deletes) {
        return Err(Fault::invalid("the merge would change nothing: set one of its `when_*` parameters"));
    }
    let write = RowWrite::Merge {
        rows: upload.rows.clone(),
        on: settings.all("on").map(Into::into).collect(),
        update_when: if updates { update_when } else { Some("false".into()) },
        inserts,
        delete_missing: deletes.then(|| delete_when.unwrap_or_else(|| "true".into())),
    };
    answer(upload.commit(write, settings.options).await?)
}

pub(super) async fn update(settings: Settings, Call { app, caller, name, body, .. }: Call<Selection>) -> Answer {
    refuse_branch(body.branch.as_deref())?;
    let write = RowWrite::Update { filter: body.predicate, assignments: body.updates.unwrap_or_default() };
    let Json(mut answer) = answer(commit(&app, &caller, &name, write, settings.options).await?)?;
    answer["updated_rows"] = answer["num_updated_rows"].clone();
    Ok(Json(answer))
}

pub(super) async fn delete(settings: Settings, Call { app, caller, name, body, .. }: Call<Selection>) -> Answer {
    refuse_branch(body.branch.as_deref())?;
    let write = RowWrite::Delete(body.predicate.ok_or_else(|| Fault::invalid("a delete needs a `predicate`"))?);
    answer(commit(&app, &caller, &name, write, settings.options).await?)
}

pub(super) async fn count_rows(_: Settings, Call { app, caller, name, body, .. }: Call<Selection>) -> Answer {
    caller.require(Right::Read, &name)?;
    refuse_branch(body.branch.as_deref())?;
    Ok(Json(service(&app)?.count(&name, body.predicate, body.version).await?.into()))
}

pub(super) async fn columns(Call { app, caller, name, .. }: Call) -> Answer {
    caller.require(Right::Read, &name)?;
    Ok(Json(json!({ "stream": service(&app)?.columns(&name).await? })))
}

fn service(app: &App) -> Result<&Arc<dyn RowService>, Fault> {
    app.rows.as_ref().ok_or_else(|| Fault::unsupported("this server takes no rows"))
}

fn answer(written: Result<Written>) -> Answer {
    Ok(Json(json!(written?)))
}

impl Upload {
    async fn commit(&self, write: RowWrite, options: CommitOptions) -> Result<Result<Written>, Fault> {
        commit(&self.app, &self.caller, &self.name, write, options).await
    }
}

/// The result of the write, if the caller may make it.
async fn commit(
    app: &App,
    caller: &Caller,
    name: &Name,
    write: RowWrite,
    options: CommitOptions,
) -> Result<Result<Written>, Fault> {
    let (service, operation) = (service(app)?.clone(), Some(write.kind()));
    let commit = |version| [Action::Commit { version, operation, transaction_id: None }.on(name)];
    if matches!(write, RowWrite::Create(_) | RowWrite::Replace(_)) {
        app.permit(caller, &[Action::DeclareTable.on(name)]).await?;
    }
    app.permit(caller, &commit(0)).await?;
    // On a task that acts for nobody: it may commit other callers' rows too, and the terms name each author.
    let table = name.clone();
    let written = tokio::spawn(async move { service.write(&table, write, options).await }).await;
    let written = written.unwrap_or_else(|panic| Err(Error::unanswered(name, Error::internal(panic))));
    match &written {
        Ok(done) if done.already_applied => app.audit(caller, &commit(done.version), Ok(Outcome::Repeated)),
        Ok(done) => app.audit(caller, &commit(done.version), Ok(Outcome::Applied)),
        Err(error) => app.audit(caller, &commit(0), Err(&Fault::of_commit(error.clone()))),
    }
    Ok(written)
}
