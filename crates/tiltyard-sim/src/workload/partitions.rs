//! Reads and writes a partitioned table, the way that the table layer would. Its anchor is table 0.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use tiltyard_commit::partitioned::{CURRENT_SPEC, DATASET, ROWS};
use tiltyard_commit::{
    Conflict, Error, Job, Operation, Overlap, PartitionedWrite, Plan, Result, RowsByFragment, Snapshot, StagedFiles,
    Staging, Subject, Table, Transaction, run,
};

use super::client::Client;
use super::commit::Terms;
use super::draft::Draft;
use crate::Bug;
use crate::log::{CALL_PROPERTY, Kind, Scan};
use crate::rows::{self, DataFile, FILE_VERSION, Located, Row};

const PARTITIONS: u32 = 4;

struct Write<'a> {
    client: &'a Client,
    draft: Draft,
    rows: Vec<Row>,
}

async fn rows_of(partition: &Table, version: Option<&Snapshot>) -> Result<Vec<Located>> {
    let fragments = Vec::from_iter(version.iter().flat_map(|version| version.manifest().fragments.iter()));
    rows::scan(partition.storage(), &fragments).await
}

impl Write<'_> {
    async fn edit(&self, anchor: &Staging, number: u32) -> Result<Option<(Table, Transaction)>> {
        // A row's key does not tell its partition.
        let own = Vec::from_iter(self.rows.iter().copied().filter(|row| (row.call + row.key) % PARTITIONS == number));
        let kind = self.draft.kind;
        if own.is_empty() && kind == Kind::Append {
            return Ok(None);
        }
        let name = ["v1".into(), format!("p{number}"), DATASET.into()];
        let table = anchor.table().storage().expect_partitions()?.plan(&name).await?;
        let base = table.as_of(anchor.table(), anchor.base().map_or(0, Snapshot::version)).await?;
        let mut doomed = RowsByFragment::new();
        for found in rows_of(&table, base.as_ref().filter(|_| kind != Kind::Append)).await? {
            if kind == Kind::Overwrite || self.draft.keys.contains(&found.row.key) {
                doomed.entry(found.fragment).or_default().insert(found.offset);
            }
        }
        if own.is_empty() && doomed.is_empty() {
            return Ok(None);
        }
        let file = (!own.is_empty())
            .then(|| DataFile::new(&anchor.files().of_partition(table.storage()), &own, &rows::schema().fields));
        let fragments = Vec::from_iter(file.iter().map(|file| file.fragment.clone()));
        let operation = match kind {
            _ if base.is_none() => Operation::create_or_append(rows::schema(), FILE_VERSION, fragments),
            Kind::Append => Operation::append(fragments),
            Kind::Overwrite => Operation::overwrite(rows::schema(), FILE_VERSION, fragments),
            _ => Operation::update(doomed, fragments, Vec::new()),
        };
        if let Some(file) = file {
            table.storage().write(&file.path, file.bytes).await?;
        }
        let rows = BTreeMap::from([(ROWS.to_owned(), Some("[{},{},{}]".to_owned()))]);
        Ok(Some((table, Transaction::new(base.as_ref(), operation).with_bookkeeper(Arc::new(rows)))))
    }
}

#[async_trait]
impl Job for Write<'_> {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        let (anchor, kind) = (&tables[0], self.draft.kind);
        if let Kind::Restore(version) = kind {
            let restore = Transaction::new(anchor.base(), Operation::restore(version));
            return Ok(Plan::default().write(0, anchor.restoring(restore, version).await?));
        }
        let edits = try_join_all((0..PARTITIONS).map(|number| self.edit(anchor, number))).await;
        let edits = edits.map_err(|error| match anchor.base().filter(|_| error.is_not_found(Subject::Version)) {
            Some(base) => {
                Conflict::retryable(anchor.table().storage(), base.version(), "cleaned up").over(Overlap::CleanedUp)
            }
            None => error,
        })?;
        let entries = [(CURRENT_SPEC, "1"), (ROWS, "[{},{}]")].map(|(key, value)| (key.into(), Some(value.into())));
        let write = PartitionedWrite {
            partitions: edits.into_iter().flatten().collect(),
            entries: entries.into(),
            is_exclusive: kind != Kind::Append && !self.client.world.has(Bug::UpsertsPassAnchor),
        };
        let operation = match anchor.base() {
            Some(_) => Operation::append(Vec::new()),
            None => Operation::create_or_append(rows::schema(), FILE_VERSION, Vec::new()),
        };
        self.client.think().await;
        Ok(Plan::default().write(0, anchor.with_partitions(Transaction::new(anchor.base(), operation), write)))
    }
}

impl Client {
    pub(super) async fn commit_to_partitions(&self, draft: Draft, terms: Terms) {
        let terms = Terms { way: Some("to partitions"), ..terms };
        let (call, options) = self.begin(std::slice::from_ref(&draft), &terms);
        let options = options.property(CALL_PROPERTY, call.to_string());
        let anchor = Staging::new(self.table(0)).at(draft.base.clone()).with_options(options);
        let mut write = Write { client: self, rows: draft.new_rows(call), draft };
        self.finish(call, &terms, run(&mut write, vec![anchor])).await;
    }

    pub(super) async fn scan_partitions(&self, version: u64) {
        let (anchor, started) = (self.table(0), self.world.tick());
        let read = async |partition: Table| {
            let then = match self.world.has(Bug::IgnoresStamps) {
                true => partition.latest_if_exists().await?,
                false => partition.as_of(&anchor, version).await?,
            };
            Ok::<_, Error>(Vec::from_iter(rows_of(&partition, then.as_ref()).await?.iter().map(|found| found.row)))
        };
        let scan =
            async { try_join_all(anchor.storage().expect_partitions()?.all().await?.into_iter().map(read)).await };
        let answer = scan.await.map(|parts| parts.concat());
        self.process.note(format_args!("scanned version {version}: {answer:?}"));
        let ended = self.world.tick();
        self.world.state().log.scans.push(Scan { started, ended, version, answer });
    }

    pub(super) async fn compact_partition(&self) -> Result<()> {
        let all = self.table(0).storage().expect_partitions()?.all().await?;
        let Some(partition) = all.get(self.world.draw(|rng| rng.index(PARTITIONS as usize))) else { return Ok(()) };
        let Some(base) = partition.latest_if_exists().await? else { return Ok(()) };
        let rows = Vec::from_iter(rows_of(partition, Some(&base)).await?.iter().map(|found| found.row));
        if rows.is_empty() {
            return Ok(());
        }
        let file = DataFile::new(&StagedFiles::new(partition.storage()), &rows, &rows::schema().fields);
        let old = base.manifest().fragments.iter().map(|fragment| fragment.id()).collect();
        let rewrite = Transaction::new(Some(&base), Operation::rewrite(vec![(old, vec![file.fragment])]));
        partition.commit(rewrite.attach(file.path, file.bytes)).await.map(drop)
    }
}
