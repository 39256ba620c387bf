//! Copies one state of a catalog into another catalog: first the files, then one commit over all tables.

mod files;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;
use tiltyard_format::{Fragment, Index, Lineage, Manifest};

use super::restore::Unchanged;
use super::{Catalog, Held};
use crate::engine::{check_together, upgraded};
use crate::storage::side_by_side;
use crate::{
    CommitOptions, Conflict, Error, Job, Name, Operation, Overlap, Plan, Result, Snapshot, Staging, Subject, Table,
    Transaction, commit_log, keys, partitioned, run,
};

/// In a copy's metadata: its own version, the original's version and transaction, and the directory that holds that.
const COPY_OF: &str = "tiltyard.copy_of";

/// What the copy of a catalog did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Copied {
    /// The tables that were to be copied, each with the version of the original that the copy now has the contents of.
    pub tables: BTreeMap<Name, u64>,
    /// Those of them that this run has brought up to date.
    pub updated: Vec<Name>,
    /// The files that this run has copied.
    pub files: u64,
    /// Their total size.
    pub bytes: u64,
    /// The tables of the copy that the original lacks, which were left as they are.
    pub only_in_copy: Vec<Name>,
    /// The tables that were copied without their indices, since those rest on Lance's record of a deferred remap.
    pub without_indices: Vec<Name>,
}

impl dyn Catalog + '_ {
    /// Makes `destination` hold one state of these tables, or with no names of all, which splits no transaction.
    ///
    /// Its tables change in one commit, after all files are there, and have a history of their own. Files that it has
    /// already are not copied again. A table there that is no copy of this catalog's, or has been changed, is refused.
    pub async fn copy_to(&self, destination: &dyn Catalog, names: &[Name], options: CommitOptions) -> Result<Copied> {
        options.check_only_describes("the copy of a catalog")?;
        let (held, pins, report) = Default::default();
        let mut job = Copy { source: self, destination, names, options, held, pins, first: 0, report };
        let result = run(&mut job, Vec::new()).await;
        Held::release(job.held.into_iter().chain(job.pins).collect()).await;
        result.map(|_| job.report)
    }
}

/// Gives `destination` the namespaces of `tables`, or all, and returns the names of the source's tables.
async fn copy_names(
    source: &dyn Catalog,
    destination: &dyn Catalog,
    tables: Option<&[Held]>,
) -> Result<BTreeSet<Name>> {
    let (namespaces, names) = source.all_names().await?;
    for namespace in &namespaces {
        if tables.is_none_or(|tables| tables.iter().any(|held| held.name.parts().starts_with(namespace.parts()))) {
            unless_taken(destination.create_namespace(namespace, source.describe_namespace(namespace).await?).await)?;
        }
    }
    Ok(names.into_iter().collect())
}

fn unless_taken(created: Result<()>) -> Result<()> {
    created.or_else(|error| if matches!(error, Error::AlreadyExists { .. }) { Ok(()) } else { Err(error) })
}

struct Copy<'a> {
    source: &'a dyn Catalog,
    destination: &'a dyn Catalog,
    names: &'a [Name],
    options: CommitOptions,
    held: Vec<Held>,
    /// Earlier versions in the destination, whose files are needed again.
    pins: Vec<Held>,
    /// Where the copies of `held` begin among the job's tables.
    first: usize,
    report: Copied,
}

impl Copy<'_> {
    /// The partitions of a table that has been dropped would pass for those of its successor.
    async fn check_partitions(&self, held: &Held, copy: &Table) -> Result<()> {
        if partitioned::is_anchor(held.version.manifest()) {
            copy.storage().expect_partitions()?;
        }
        let Some(table) = partitioned::table_of(&held.name) else { return Ok(()) };
        let originals: BTreeSet<&Name> = self.held.iter().map(|held| &held.name).collect();
        for partition in copy.all_partitions().await? {
            if !originals.contains(&partition.name().unwrap_or_default())
                && partition.latest_if_exists().await?.is_some()
            {
                return Err(Error::invalid_input(format!(
                    "the copy of {table} has partitions that the original lacks, as after a drop: drop it there too"
                )));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Job for Copy<'_> {
    async fn gather(&mut self, tables: &mut Vec<Staging>) -> Result<()> {
        Held::release(std::mem::take(&mut self.held)).await;
        self.held = self.source.hold(self.names).await?;
        for held in &self.held {
            let refusal = |cause| format!("{} cannot be copied ({cause}); name the other tables", held.name);
            held.table.check_writable(&held.version).map_err(|cause| Error::unsupported(refusal(cause)))?;
            if !held.version.manifest().base_paths.is_empty() {
                return Err(Error::unsupported(refusal(Error::unsupported("it has files under base paths"))));
            }
        }
        let chosen = (!self.names.is_empty()).then_some(self.held.as_slice());
        let originals = copy_names(self.source, self.destination, chosen).await?;
        if chosen.is_none() {
            self.report.only_in_copy = self.destination.all_names().await?.1;
            self.report.only_in_copy.retain(|name| !originals.contains(name));
        }
        let copies = self.held.iter().map(|held| async {
            let table = self.destination.plan_table(&held.name).await?;
            let base = table.latest_if_exists().await?;
            self.check_partitions(held, &table).await?;
            Ok(Staging::new(table).at(base))
        });
        let copies = side_by_side(copies.collect()).await?;
        self.first = tables.len();
        tables.extend(copies);
        Ok(())
    }

    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        self.report.tables = self.held.iter().map(|held| (held.name.clone(), held.version.version())).collect();
        (self.report.updated, self.report.without_indices) = Default::default();
        let (mut outdated, mut plan) = (Vec::new(), Plan::default());
        for (held, position) in self.held.iter().zip(self.first..) {
            if is_outdated(held, tables[position].base())? {
                outdated.push((held, position));
            } else {
                // Another run may be copying another state.
                plan = plan.read(position, Arc::new(Unchanged));
            }
        }
        if outdated.is_empty() {
            return Ok(Plan::default());
        }
        check_together(&tables[self.first..].iter().map(Staging::table).collect::<Vec<_>>(), &[])?;
        for (held, position) in outdated {
            let (staging, own) = (&tables[position], tables[position].base().map_or(0, Snapshot::version));
            let contents = contents(held, staging.base()).await?;
            if contents.indices.len() < held.version.manifest().indices.len() {
                self.report.without_indices.push(held.name.clone());
            }
            let copied = files::copy(held.table.storage(), &contents, staging, &mut self.pins, &mut self.report).await;
            let oldest = unless_superseded(held, copied).await?;
            let properties = self.source.describe_table(&held.name).await?.properties;
            // The commit gives a partition its properties.
            if own == 0 && !properties.is_empty() && !contents.table_metadata.contains_key(partitioned::ROWS) {
                unless_taken(self.destination.declare_table(&held.name, properties).await.map(drop))?;
            }
            let operation = Operation::overwrite(contents.schema.clone(), &contents.file_version()?, Vec::new());
            let transaction = Transaction::new(staging.base(), operation).staged_at(oldest);
            let transaction = Transaction { copy_of: Some(Arc::new(contents)), ..transaction };
            plan = plan.write(position, transaction.with_options(self.options.clone().expect_version(own)));
            self.report.updated.push(held.name.clone());
        }
        Ok(plan)
    }
}

fn home(held: &Held) -> String {
    held.table.storage().parent().map(|home| home.url().to_string()).unwrap_or_default()
}

fn mark(held: &Held, own_version: u64) -> String {
    let id = held.version.transaction_id().unwrap_or_default();
    format!("{own_version} {} {id} {}", held.version.version(), home(held))
}

/// Fails if the copy would replace anything but an earlier copy.
fn is_outdated(held: &Held, copy: Option<&Snapshot>) -> Result<bool> {
    let Some(copy) = copy else { return Ok(true) };
    let found = copy.manifest().table_metadata.get(COPY_OF).map_or("", String::as_str);
    let obstacle = match found.splitn(4, ' ').collect::<Vec<_>>()[..] {
        [own, _, _, from] if from == home(held) && own == copy.version().to_string() => {
            return Ok(found != mark(held, copy.version()));
        }
        [_, _, _, from] if from == home(held) => "has been changed since it was copied",
        _ => "is no copy of this catalog's",
    };
    Err(Error::invalid_input(format!(
        "the destination's table {} {obstacle}, so nothing was copied: drop or rename it there, or copy elsewhere",
        held.name
    )))
}

/// The original's manifest, as the version that follows `base` in another table.
async fn contents(held: &Held, base: Option<&Snapshot>) -> Result<Manifest> {
    let version = base.map_or(0, Snapshot::version) + 1;
    // A deferred remap goes by the numbers of versions.
    let keeps_indices = !held.version.manifest().indices.iter().any(Index::is_system);
    let mut manifest = upgraded(held.table.storage(), &held.version, &*held.table.files, |_| !keeps_indices).await?;
    let kept = manifest.indices.iter().filter(|_| keeps_indices);
    manifest.indices = kept.map(|segment| segment.with_dataset_version(version)).collect::<Result<_, _>>()?;
    manifest.table_metadata.retain(|key, _| !commit_log::owns(key) && key != partitioned::STAMP);
    manifest.table_metadata.insert(COPY_OF.into(), mark(held, version));
    keys::renumber(&mut manifest, version)?;
    if manifest.has_stable_row_ids() {
        let redated = manifest.fragments.iter().map(|fragment| redated(&fragment, base, version));
        manifest.fragments = redated.collect::<Result<_>>()?;
    }
    Ok(manifest)
}

/// The rows' versions count in the copy's own history, where they change with the files that hold them.
fn redated(fragment: &Fragment, base: Option<&Snapshot>, version: u64) -> Result<Fragment> {
    let lineage = match base.and_then(|base| base.manifest().fragments.get(fragment.id())) {
        Some(known) if known.decode()?.files == fragment.decode()?.files => Lineage::of(&known)?,
        _ => Lineage::of(fragment)?.created_at(version),
    };
    Ok(fragment.with_lineage(&lineage)?)
}

/// A file may be missing because another program's cleanup has passed over the pin, or because there is none.
async fn unless_superseded<T>(held: &Held, copied: Result<T>) -> Result<T> {
    let Err(Error::NotFound { what: Subject::File, name }) = &copied else { return copied };
    match held.table.latest_if_exists().await? {
        Some(latest) if latest.is_same_commit(&held.version) => {
            Err(Error::corrupt(held.table.storage(), format_args!("its latest version needs {name}, which is missing")))
        }
        latest => {
            let (version, reason) = (latest.map_or(0, |it| it.version()), "the version being copied was cleaned up");
            Err(Conflict::retryable(held.table.storage(), version, reason).over(Overlap::CleanedUp))
        }
    }
}
