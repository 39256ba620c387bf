//! The routes that create versions, of one table or of several at once.

use std::sync::OnceLock;

use axum::Json;
use futures::future::{join_all, try_join_all};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tiltyard_commit::{
    Committed, Conflict, Error, MaintenancePolicy, Name, Proposal, Result, Snapshot, Subject, Table, publish_checked,
};

use super::{Answer, tables, versions};
use crate::server::call::{Batch, Call, refuse_branch};
use crate::server::fault::Fault;
use crate::server::staged::{Budget, Staged};
use crate::server::{Action, App, Caller, Change, Outcome, Right};
use crate::wire::{CheckedCommit, Context, CreateVersion, ReadVersion, TableVersion};

#[derive(Deserialize)]
pub(super) struct BatchCreate {
    entries: Vec<CreateVersion>,
    context: Option<Context>,
}

#[derive(Deserialize)]
pub(super) struct BatchCommit {
    operations: Vec<Map<String, Value>>,
}

pub(super) async fn create(Call { app, caller, name, body, .. }: Call<CreateVersion>) -> Answer {
    Ok(Json(json!({ "version": commit(&app, &caller, &[(name, body)], &[]).await?.pop() })))
}

pub(super) async fn batch_create(Batch { app, caller, body }: Batch<BatchCreate>) -> Answer {
    let body = CheckedCommit { entries: body.entries, reads: Vec::new(), context: body.context };
    checked_commit(Batch { app, caller, body }).await
}

pub(super) async fn checked_commit(Batch { app, caller, body }: Batch<CheckedCommit>) -> Answer {
    let CheckedCommit { entries, reads, context } = body;
    let propose =
        |entry: CreateVersion| Ok((named(entry.id.clone())?, CreateVersion { context: context.clone(), ..entry }));
    let proposals = entries.into_iter().map(propose).collect::<Result<Vec<_>, Fault>>()?;
    Ok(Json(json!({ "versions": commit(&app, &caller, &proposals, &reads).await? })))
}

/// A catalog can make several versions atomically. Any other operation is atomic only by itself.
pub(super) async fn batch_commit(Batch { app, caller, body }: Batch<BatchCommit>) -> Answer {
    const CREATE: &str = "create_table_version";
    let mut operations = body.operations.into_iter().map(only_member).collect::<Result<Vec<_>, _>>()?;
    if operations.iter().all(|(kind, _)| kind == CREATE) {
        let proposals = operations.into_iter().map(|(_, request)| parse(request)).collect::<Result<Vec<_>, _>>()?;
        let created = commit(&app, &caller, &proposals, &[]).await?;
        let results: Vec<Value> = created.iter().map(|version| json!({ CREATE: { "version": version } })).collect();
        return Ok(Json(json!({ "results": results })));
    }

    let (Some((kind, request)), true) = (operations.pop(), operations.is_empty()) else {
        return Err(Fault::unsupported(format_args!("only `{CREATE}` operations can be committed together")));
    };
    let name = named(Deserialize::deserialize(&request["id"]).map_err(bad_operation)?)?;
    let Json(result) = match kind.as_str() {
        "declare_table" => tables::declare(Call::of(app, caller, name, &request)?).await,
        "deregister_table" => tables::deregister(Call::of(app, caller, name, &request)?).await,
        "delete_table_versions" => versions::delete(Call::of(app, caller, name, &request)?).await,
        _ => Err(Fault::unsupported(format_args!("the operation {kind:?} is not known"))),
    }?;
    Ok(Json(json!({ "results": [{ kind: result }] })))
}

fn only_member(operation: Map<String, Value>) -> Result<(String, Value), Fault> {
    let mut members = operation.into_iter().filter(|(_, request)| !request.is_null());
    match (members.next(), members.next()) {
        (Some(member), None) => Ok(member),
        _ => Err(Fault::invalid("each operation must have exactly one member")),
    }
}

fn parse<B: DeserializeOwned>(request: Value) -> Result<(Name, B), Fault> {
    let name = named(Deserialize::deserialize(&request["id"]).map_err(bad_operation)?)?;
    Ok((name, B::deserialize(request).map_err(bad_operation)?))
}

fn bad_operation(error: serde_json::Error) -> Fault {
    Fault::invalid(format_args!("bad operation: {error}"))
}

fn named(id: Option<Vec<String>>) -> Result<Name, Fault> {
    Ok(Name::new(id.ok_or_else(|| Fault::invalid("each part of a batch needs an `id`"))?)?)
}

/// Publishes the staged manifests, all or none.
async fn commit(
    app: &App,
    caller: &Caller,
    proposals: &[(Name, CreateVersion)],
    reads: &[ReadVersion],
) -> Result<Vec<TableVersion>, Fault> {
    let (count, limit) = (proposals.len() + reads.len(), app.limits.batch_tables);
    if proposals.is_empty() || count > limit {
        return Err(Fault::invalid(format_args!("a commit covers 1 to {limit} tables, not {count}")));
    }
    let unread = |version| Action::Commit { version, operation: None, transaction_id: None };
    let changes: Vec<Change> = proposals.iter().map(|(name, proposal)| unread(proposal.version).on(name)).collect();
    app.require_grants(caller, &changes)?;
    reads.iter().try_for_each(|read| caller.require(Right::Read, &Name::new(&read.id)?))?;

    let tables = try_join_all(proposals.iter().map(|(name, proposal)| open(app, name, proposal)));
    let tables = tables.await.inspect_err(|fault| app.audit(caller, &changes, Err(fault)))?;
    // Nothing shows that the caller has asked for these names before.
    for ((name, _), table) in proposals.iter().zip(&tables) {
        if table.is_none() {
            app.permit(caller, &[Action::DeclareTable.on(name)]).await?;
        }
    }

    let budget = &Budget::new(app.limits.manifest_bytes);
    let staged = try_join_all(proposals.iter().zip(tables).map(|((name, proposal), table)| async move {
        let table = match table {
            Some(table) => table,
            None => plan(app, name, proposal).await?,
        };
        Staged::load(table, proposal, budget).await
    }));
    let staged = staged.await.inspect_err(|fault| app.audit(caller, &changes, Err(fault)))?;
    let changes: Vec<Change> =
        staged.iter().zip(proposals).map(|(staged, (name, _))| staged.action.clone().on(name)).collect();
    app.permit(caller, &changes).await?;

    // Whoever sets a table's maintenance policy can have its history removed.
    let needs_maintainer = OnceLock::new();
    let vet = |position: usize, parent: &Snapshot| {
        let (name, next) = (&proposals[position].0, &staged[position].manifest);
        if caller.may(Right::Administer, name) || !MaintenancePolicy::differs(parent.manifest(), next) {
            return Ok(());
        }
        needs_maintainer.get_or_init(|| Action::Maintain.on(name));
        Err(Error::denied("it changes the maintenance policy"))
    };
    let named = || proposals.iter().map(|(name, _)| name).zip(&staged);
    let published = async {
        if let Some(handles) = &app.handles {
            try_join_all(named().map(|(name, staged)| handles.check(name, staged))).await?;
        }
        publish(&staged, &try_join_all(reads.iter().map(|read| open_read(app, read))).await?, &vet).await
    };
    let published = published.await.map_err(Fault::of_commit);
    app.require_grants(caller, needs_maintainer.into_inner().as_slice())?;
    let is_repeat = |all: &Vec<Committed>| all.iter().all(|committed| committed.already_applied);
    let outcome = published.as_ref().map(|all| if is_repeat(all) { Outcome::Repeated } else { Outcome::Applied });
    app.audit(caller, &changes, outcome);
    Ok(join_all(named().zip(published?).map(|((name, staged), committed)| acknowledge(app, name, staged, committed)))
        .await)
}

/// The folder that a client was given may have been taken since, or be hidden by a drop that did not finish.
async fn plan(app: &App, name: &Name, proposal: &CreateVersion) -> Result<Table> {
    let table = app.catalog.plan_table(name).await?;
    if !proposal.manifest_path.starts_with(&format!("{}/", table.storage().root())) {
        return Err(Error::not_found(Subject::Table, format_args!("{name} (it is to be made in another folder)")));
    }
    Ok(table)
}

/// `None` if the proposal is to take a free name.
async fn open(app: &App, name: &Name, proposal: &CreateVersion) -> Result<Option<Table>, Fault> {
    refuse_branch(proposal.branch.as_deref())?;
    let takes_name = proposal.version == 1 && proposal.context.as_ref().is_some_and(Context::declares_on_commit);
    match app.catalog.table(name).await {
        Err(error) if takes_name && error.is_not_found(Subject::Table) => Ok(None),
        table => Ok(Some(table?)),
    }
}

async fn open_read<'a>(app: &App, read: &'a ReadVersion) -> Result<(Table, u64, Option<&'a str>)> {
    let name = Name::new(&read.id)?;
    let table = if read.version == 0 { app.catalog.plan_table(&name).await } else { app.catalog.table(&name).await };
    match table {
        Err(dropped) if dropped.is_not_found(Subject::Table) => Err(Conflict::of_reads(&name, read.version)),
        table => Ok((table?, read.version, read.transaction_id.as_deref())),
    }
}

async fn publish(
    staged: &[Staged],
    reads: &[(Table, u64, Option<&str>)],
    vet: &(dyn Fn(usize, &Snapshot) -> Result<()> + Sync),
) -> Result<Vec<Committed>> {
    let propose = |new: &Staged| Proposal::new(new.table.storage(), new.naming, new.version, new.bytes.clone());
    let proposals = || staged.iter().map(|new| (new.table.clone(), propose(new))).collect();
    let error = match publish_checked(proposals(), reads, vet).await {
        Err(error @ Error::Corrupt(_)) => error,
        other => return other,
    };
    // A client that drops a table by removing its files has no way to say so, and then starts it again.
    let mut cleared = false;
    for first in staged.iter().filter(|new| new.version == 1) {
        cleared |= first.table.latest_version().await?.is_none() && first.table.clear_stale_records().await?;
    }
    if cleared { publish_checked(proposals(), reads, vet).await } else { Err(error) }
}

/// The commit has landed, so nothing here can fail it.
async fn acknowledge(app: &App, name: &Name, staged: &Staged, committed: Committed) -> TableVersion {
    let Committed { version, snapshot, .. } = committed;
    app.handles.iter().for_each(|handles| handles.advance(name, &staged.table, &snapshot));
    // Only a network loses answers.
    match futures::join!(staged.table.storage().head(snapshot.path()), staged.retire(app.handles.is_none())).0 {
        Ok(Some(manifest)) => versions::record(version, manifest),
        Ok(None) | Err(_) => TableVersion {
            version,
            manifest_path: snapshot.path().to_string(),
            manifest_size: Some(snapshot.size()),
            e_tag: None,
            timestamp_millis: None,
        },
    }
}
