//! The protocol's routes.

mod commits;
mod data;
mod describe;
mod history;
mod namespaces;
mod tables;
mod versions;

use std::sync::Arc;

use axum::http::{Method, Uri};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_commit::Name;

use super::call::{Batch, Call, bad_body};
use super::fault::Fault;
use super::{App, Caller};

type Answer = Result<Json<Value>, Fault>;

pub(super) fn router() -> Router<Arc<App>> {
    Router::new()
        .route("/v1/namespace/{id}/create", post(namespaces::create))
        .route("/v1/namespace/{id}/describe", post(namespaces::describe))
        .route("/v1/namespace/{id}/exists", post(namespaces::exists))
        .route("/v1/namespace/{id}/drop", post(namespaces::remove))
        .route("/v1/namespace/{id}/list", get(namespaces::list))
        .route("/v1/namespace/{id}/table/list", get(tables::list))
        .route("/v1/table/{id}/declare", post(tables::declare))
        .route("/v1/table/{id}/register", post(tables::register))
        .route("/v1/table/{id}/rename", post(tables::rename))
        .route("/v1/table/{id}/deregister", post(tables::deregister))
        .route("/v1/table/{id}/drop", post(tables::remove))
        .route("/v1/table/{id}/describe", post(describe::describe))
        .route("/v1/table/{id}/exists", post(describe::exists))
        .route("/v1/table/{id}/create", post(data::create))
        .route("/v1/table/{id}/insert", post(data::insert))
        .route("/v1/table/{id}/merge_insert", post(data::merge_insert))
        .route("/v1/table/{id}/update", post(data::update))
        .route("/v1/table/{id}/delete", post(data::delete))
        .route("/v1/table/{id}/count_rows", post(data::count_rows))
        .route("/v1/table/{id}/tiltyard/append", post(data::append))
        .route("/v1/table/{id}/tiltyard/columns", post(data::columns))
        .route("/v1/table/{id}/tiltyard/permit-maintenance", post(tables::permit_maintenance))
        .route("/v1/table/{id}/tiltyard/permit-branch", post(tables::permit_branch))
        .route("/v1/table/{id}/version/list", post(versions::list))
        .route("/v1/table/{id}/version/describe", post(versions::describe))
        .route("/v1/table/{id}/version/delete", post(versions::delete))
        .route("/v1/table/{id}/version/create", post(commits::create))
        .route("/v1/table/version/batch-create", post(commits::batch_create))
        .route("/v1/table/batch-commit", post(commits::batch_commit))
        .route("/v1/tiltyard/commit", post(commits::checked_commit))
        .route("/v1/tiltyard/log", post(history::log))
        .route("/v1/tiltyard/state", post(history::state))
        .route("/v1/tiltyard/tag/create", post(history::create_tag))
        .route("/v1/tiltyard/tag/list", post(history::tags))
        .route("/v1/tiltyard/tag/delete", post(history::delete_tag))
        .fallback(unsupported)
        .method_not_allowed_fallback(unsupported)
}

/// The same routes, by the names that the specification gives their operations.
pub(super) async fn call(app: Arc<App>, operation: &str, name: Name, request: &Value) -> Result<Value, Fault> {
    let caller = Caller::in_process();
    macro_rules! answer {
        ($route:path) => {
            $route(Call::of(app, caller, name, request)?).await?
        };
    }
    let Json(answer) = match operation {
        "create_namespace" => answer!(namespaces::create),
        "describe_namespace" | "namespace_exists" => answer!(namespaces::describe),
        "drop_namespace" => answer!(namespaces::remove),
        "list_namespaces" => answer!(namespaces::list),
        "list_tables" => answer!(tables::list),
        "declare_table" => answer!(tables::declare),
        "register_table" => answer!(tables::register),
        "rename_table" => answer!(tables::rename),
        "deregister_table" => answer!(tables::deregister),
        "drop_table" => answer!(tables::remove),
        "describe_table" | "table_exists" => answer!(describe::describe),
        "list_table_versions" => answer!(versions::list),
        "describe_table_version" => answer!(versions::describe),
        "batch_delete_table_versions" => answer!(versions::delete),
        "create_table_version" => answer!(commits::create),
        "batch_create_table_versions" => {
            commits::batch_create(Batch { app, caller, body: Deserialize::deserialize(request).map_err(bad_body)? })
                .await?
        }
        _ => return Err(Fault::unsupported(format_args!("Tiltyard has no operation {}", json!(operation)))),
    };
    Ok(answer)
}

async fn unsupported(method: Method, uri: Uri) -> Fault {
    Fault::unsupported(format_args!("this server has no route {method} {}", uri.path()))
}
