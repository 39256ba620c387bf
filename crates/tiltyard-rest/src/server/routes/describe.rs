//! The routes that describe a table.

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_commit::format::Manifest;
use tiltyard_commit::{Error, Result, json_schema};

use super::Answer;
use super::tables::described;
use crate::server::Right;
use crate::server::call::{Call, refuse_branch};
use crate::server::fault::Fault;

/// Clients put the switches in the query, in the body, or in both.
#[derive(Deserialize)]
pub(super) struct Describe {
    version: Option<u64>,
    tag: Option<String>,
    branch: Option<String>,
    load_detailed_metadata: Option<bool>,
    check_declared: Option<bool>,
}

pub(super) async fn describe(Call { app, caller, name, body, query, .. }: Call<Describe, Describe>) -> Answer {
    caller.require(Right::Read, &name)?;
    refuse_branch(body.branch.or(query.branch).as_deref())?;
    let (version, tag) = (body.version.or(query.version), body.tag.or(query.tag));
    let wants_details = body.load_detailed_metadata.or(query.load_detailed_metadata) == Some(true);
    let wants_state = body.check_declared.or(query.check_declared) == Some(true);

    let Json(mut answer) = described(&name, app.catalog.describe_table(&name).await?);
    answer["table_uri"] = answer["location"].clone();
    if let Some((namespace, last)) = name.split_last() {
        (answer["namespace"], answer["table"]) = (namespace.parts().into(), last.into());
    }
    if !(wants_details || wants_state || version.is_some() || tag.is_some()) {
        return Ok(Json(answer));
    }

    let table = app.catalog.table(&name).await?;
    let snapshot = match (version, tag) {
        (Some(_), Some(_)) => return Err(Fault::invalid("give either `version` or `tag`")),
        (Some(version), None) => Some(table.checkout(version).await?),
        (None, Some(tag)) => Some(table.checkout_tag(&tag).await?),
        (None, None) => table.latest_if_exists().await?,
    };
    answer["is_only_declared"] = snapshot.is_none().into();
    if let Some(manifest) = snapshot.as_ref().map(|snapshot| snapshot.manifest()) {
        answer["version"] = manifest.version.into();
        if wants_details {
            answer["metadata"] = json!(manifest.table_metadata);
            answer["stats"] = stats(manifest)?;
            answer["schema"] = json_schema(&manifest.schema, false).into();
        }
    }
    Ok(Json(answer))
}

pub(super) async fn exists(call: Call<Describe, Describe>) -> Result<(), Fault> {
    describe(call).await.map(drop)
}

fn stats(manifest: &Manifest) -> Result<Value> {
    let deleted = manifest.fragments.iter().try_fold(0u64, |sum, fragment| {
        Ok::<_, Error>(sum.saturating_add(fragment.deletion_file()?.map_or(0, |file| file.num_deleted_rows)))
    });
    Ok(json!({ "num_fragments": manifest.fragments.len(), "num_deleted_rows": deleted? }))
}
