//! Appends through a group commit.

use std::slice;

use async_trait::async_trait;
use tiltyard_commit::{Appender, GroupCommit, Job, Operation, Plan, Result, Snapshot, Staging, Transaction};

use super::client::Client;
use super::commit::Terms;
use super::draft::Draft;
use crate::rows::{DataFile, Row};

/// Writes the rows of all members as one data file.
pub(super) struct RowAppender;

impl Appender for RowAppender {
    type Rows = Vec<Row>;

    fn job(&self, rows: &[&Vec<Row>]) -> impl Job {
        Append(rows.iter().copied().flatten().copied().collect())
    }
}

struct Append(Vec<Row>);

#[async_trait]
impl Job for Append {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        let base = tables[0].existing()?;
        let DataFile { path, bytes, fragment } =
            DataFile::new(tables[0].files(), &self.0, &base.manifest().schema.fields);
        let transaction = Transaction::new(Some(base), Operation::append(vec![fragment]));
        Ok(Plan::default().write(0, transaction.attach(path, bytes)))
    }
}

impl Client {
    pub(super) fn open_group(&self, table: usize, base: &Snapshot) {
        self.groups[table]
            .get_or_init(|| (base.clone(), GroupCommit::new(self.table(table), base.clone(), RowAppender)));
    }

    pub(super) async fn append_in_group(&self, group: &GroupCommit<RowAppender>, draft: Draft, terms: Terms) {
        let (call, options) = self.begin(slice::from_ref(&draft), &terms);
        let work = async { Ok(vec![group.append(draft.new_rows(call), 0, options).await?]) };
        self.finish(call, &terms, work).await;
    }
}
