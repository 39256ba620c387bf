//! The routes that deal in versions, as a manifest store. The commit handler does the retrying.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use object_store::path::Path;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tiltyard_commit::format::Naming;
use tiltyard_commit::format::names::{VERSIONS_DIR, parse_manifest_name, parse_staging_name};
use tiltyard_commit::{Claim, Error, ManifestStore, Name, ReadClaim, Record, Reservation, Result, Subject, TableRef};

use super::failure::Failure;
use super::transport::{Request, Transport};
use crate::wire::{CheckedCommit, Context, CreateVersion, ReadVersion, TableVersion, VersionRange, code};

const PAGE: usize = 1000;

#[derive(Deserialize)]
struct OneVersion {
    version: Option<TableVersion>,
}

#[derive(Deserialize)]
struct Versions {
    versions: Vec<TableVersion>,
    page_token: Option<String>,
}

#[derive(Debug)]
pub(super) struct RestStore {
    transport: Arc<Transport>,
}

impl RestStore {
    pub(super) fn new(transport: Arc<Transport>) -> Self {
        Self { transport }
    }

    /// Lance's own server says that it lacks the route only in the text of an internal error, which alone would leave a
    /// commit in doubt. An empty batch cannot fail that way for any other reason.
    async fn lacks_batches(&self, failure: &Failure) -> bool {
        let asked_again = async { self.transport.send::<IgnoredAny>(&batch(&[])).await };
        failure.is_missing_route()
            && (!failure.is_internal() || asked_again.await.is_err_and(|it| it.is_missing_route()))
    }

    /// Hands `visit` the records, highest first, until it returns `false`. The protocol promises no other order.
    async fn descend(&self, table: &TableRef, page_size: usize, mut visit: impl FnMut(Record) -> bool) -> Result<()> {
        let (mut page, mut tokens) = (None, BTreeSet::new());
        loop {
            let request = Request::table(name_of(table)?, "version/list")?.query("descending", Some(true));
            let request = request.query("limit", Some(page_size)).query("page_token", page);
            let Some(answer) = if_present(self.transport.send::<Versions>(&request).await)? else { return Ok(()) };
            for version in answer.versions {
                if !visit(record(table, version)?) {
                    return Ok(());
                }
            }
            page = match answer.page_token.filter(|token| !token.is_empty()) {
                Some(token) if tokens.insert(token.clone()) => Some(token),
                Some(_) => return Err(Error::storage("the catalog's list of versions goes round in circles")),
                None => return Ok(()),
            };
        }
    }
}

fn name_of(table: &TableRef) -> Result<&Name> {
    let unnamed = || Error::invalid_input(format!("a REST catalog knows {} only by its name", table.storage));
    table.name.as_ref().ok_or_else(unnamed)
}

fn if_present<T>(answer: Result<T, Failure>) -> Result<Option<T>> {
    match answer {
        Ok(value) => Ok(Some(value)),
        Err(failure) if failure.is_absence() => Ok(None),
        Err(failure) => Err(failure.into()),
    }
}

fn record(table: &TableRef, answer: TableVersion) -> Result<Record> {
    let path = Path::parse(&answer.manifest_path).map_err(Error::storage)?;
    if !path.prefix_matches(table.storage.root()) {
        let name = format!("{} at {} (the catalog now has its versions elsewhere)", name_of(table)?, table.storage);
        return Err(Error::not_found(Subject::Table, name));
    }
    Ok(Record::new(answer.version, path, answer.manifest_size))
}

fn proposal(Claim { table, record, .. }: &Claim) -> Result<CreateVersion> {
    let naming = record.path.filename().and_then(parse_staging_name).map(|(naming, _)| naming);
    Ok(CreateVersion {
        id: Some(name_of(table)?.parts().to_vec()),
        version: record.version,
        manifest_path: record.path.to_string(),
        manifest_size: record.size,
        naming_scheme: Some(if naming == Some(Naming::V1) { "V1" } else { "V2" }.to_owned()),
        branch: None,
        context: None,
    })
}

fn batch(entries: &[CreateVersion]) -> Request {
    Request::batch("version/batch-create").with(json!({ "entries": entries }))
}

/// A first version takes its table's name, if that is free.
fn taking_names(request: Request, claims: &[Claim]) -> Request {
    let creates = claims.iter().any(|claim| claim.record.version == 1);
    if creates { request.with(Context::declare_on_commit()) } else { request }
}

/// Most servers move the manifests into place, and say so by naming them. Some only keep the staged path.
fn reservation(claims: &[Claim], answers: Vec<TableVersion>) -> Result<Reservation> {
    // The versions may have been granted, so no error here may sound like a refusal.
    let unclear = || Error::storage("the catalog's answer does not name the manifest that it was sent");
    let (mut answers, mut all_final) = (answers.into_iter(), true);
    for claim in claims {
        let granted = record(&claim.table, answers.next().ok_or_else(unclear)?).map_err(Error::storage)?;
        if granted.version != claim.record.version || !granted.is_final() && granted.path != claim.record.path {
            return Err(unclear());
        }
        all_final &= granted.is_final();
    }
    Ok(if all_final { Reservation::Finalized } else { Reservation::Reserved })
}

#[async_trait]
impl ManifestStore for RestStore {
    async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>> {
        let request = Request::table(name_of(table)?, "version/describe")?.with(json!({ "version": version }));
        let Some(answer) = if_present(self.transport.send::<OneVersion>(&request).await)? else { return Ok(None) };
        let described = answer.version.filter(|described| described.version == version);
        let described =
            described.ok_or_else(|| Error::storage(format!("the catalog misdescribed version {version}")))?;
        record(table, described).map(Some)
    }

    async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        let mut latest = None;
        self.descend(table, 1, |record| {
            latest = Some(record);
            false
        })
        .await?;
        Ok(latest)
    }

    async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>> {
        let mut lowest = VecDeque::new();
        self.descend(table, PAGE, |record| {
            let is_wanted = record.version > after;
            if is_wanted {
                lowest.push_front(record);
                lowest.truncate(limit);
            }
            is_wanted
        })
        .await?;
        Ok(lowest.into())
    }

    async fn create(&self, claim: &Claim) -> Result<Reservation> {
        let name = name_of(&claim.table)?;
        let request = Request::table(name, "version/create")?.with(json!(proposal(claim)?));
        let request = taking_names(request, std::slice::from_ref(claim));
        match self.transport.send::<OneVersion>(&request).await.map_err(Failure::of_commit) {
            Ok(answer) => reservation(std::slice::from_ref(claim), answer.version.into_iter().collect()),
            Err(failure) if failure.has_code(code::CONFLICT) => Ok(Reservation::Taken),
            Err(failure) => Err(failure.about(Subject::Table, name)),
        }
    }

    fn is_catalog(&self) -> bool {
        true
    }

    fn is_server(&self) -> bool {
        true
    }

    /// The protocol has no way to ask. A server that takes fewer says so when it is sent more.
    fn max_tables(&self) -> usize {
        usize::MAX
    }

    async fn create_all(&self, claims: &[Claim]) -> Result<Reservation> {
        if let [claim] = claims {
            return self.create(claim).await;
        }
        let entries = claims.iter().map(proposal).collect::<Result<Vec<_>>>()?;
        match self.transport.send::<Versions>(&taking_names(batch(&entries), claims)).await {
            Ok(answer) => reservation(claims, answer.versions),
            Err(failure) if failure.has_code(code::CONFLICT) => Ok(Reservation::Taken),
            Err(failure) if self.lacks_batches(&failure).await => Err(Error::unsupported(format!(
                "this catalog has no multi-table commit, so nothing was committed: {}",
                Error::from(failure)
            ))),
            Err(failure) => Err(failure.of_commit().into()),
        }
    }

    async fn create_checked(&self, claims: &[Claim], reads: &[ReadClaim]) -> Result<Reservation> {
        let read = |read: &ReadClaim| {
            Ok(ReadVersion {
                id: name_of(&read.table)?.parts().to_vec(),
                version: read.version,
                transaction_id: read.transaction_id().map(Into::into),
            })
        };
        let (entries, reads) = (claims.iter().map(proposal), reads.iter().map(read));
        let body = CheckedCommit {
            entries: entries.collect::<Result<_>>()?,
            reads: reads.collect::<Result<_>>()?,
            context: None,
        };
        match self.transport.send::<Versions>(&taking_names(Request::own("commit", json!(body)), claims)).await {
            Ok(answer) => reservation(claims, answer.versions),
            Err(failure) if failure.has_code(code::CONFLICT) => Ok(Reservation::Taken),
            Err(failure) if failure.is_missing_route() && !failure.is_internal() => Err(Error::unsupported(format!(
                "this catalog cannot check what a transaction has read in another table, so nothing was committed: {}",
                failure.into_message()
            ))),
            Err(failure) => Err(failure.of_commit().into()),
        }
    }

    /// The protocol cannot replace a record. Failing keeps the staged manifest for as long as the catalog names it.
    async fn finalize(&self, table: &TableRef, staged: &Record, _: &Record) -> Result<()> {
        match self.get(table, staged.version).await? {
            Some(held) if held.path == staged.path => {
                Err(Error::unsupported("this catalog does not finalize manifests"))
            }
            _ => Ok(()),
        }
    }

    /// Servers may remove the manifest along with the record, so only records whose manifest is gone are deleted.
    async fn delete(&self, table: &TableRef, through: u64) -> Result<()> {
        let mut recorded = Vec::new();
        self.descend(table, PAGE, |record| {
            recorded.extend((record.version <= through).then_some(record));
            true
        })
        .await?;
        if recorded.is_empty() {
            return Ok(());
        }

        let files = table.storage.list(&table.storage.path(VERSIONS_DIR)?).await?;
        let names = files.iter().filter_map(|file| file.location.filename());
        let slots = names.filter_map(|name| parse_manifest_name(name).or_else(|| parse_staging_name(name)));
        let live: BTreeSet<u64> = slots.map(|(_, version)| version).collect();
        let mut ranges: Vec<VersionRange> = Vec::new();
        for record in recorded.iter().rev().filter(|record| !live.contains(&record.version)) {
            // A listing can miss a manifest that is being moved into place.
            if table.storage.head(&record.path).await?.is_some() {
                continue;
            }
            let end_version = i64::try_from(record.version.saturating_add(1)).map_err(Error::storage)?;
            match ranges.last_mut() {
                Some(last) if last.end_version == end_version - 1 => last.end_version = end_version,
                _ => ranges.push(VersionRange { start_version: record.version, end_version }),
            }
        }
        if ranges.is_empty() {
            return Ok(());
        }
        let request = Request::table(name_of(table)?, "version/delete")?.with(json!({ "ranges": ranges }));
        if_present(self.transport.send::<IgnoredAny>(&request).await).map(drop)
    }
}
