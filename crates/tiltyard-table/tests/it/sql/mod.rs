//! What SQL expressions mean.

// The judge's mathematics and letter case are those of the C library, and its programs lie where Debian puts them.
#[cfg(target_os = "linux")]
mod differential;
mod meetings;
mod rules;
mod traps;

use tiltyard_commit::{Storage, Table};
use tiltyard_table::arrow::array::{ArrayRef, RecordBatch};
use tiltyard_table::{Change, Dataset, FileVersion, Update};
use tokio::runtime::Runtime;

use crate::support::{lines, numbers};

/// A small table, whose column `row` numbers its rows from 0.
struct Sample {
    runtime: Runtime,
    dataset: Dataset,
}

impl Sample {
    fn new<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Self {
        let mut columns: Vec<_> = columns.into_iter().map(|(name, values)| (name, values, true)).collect();
        columns.push(("row", numbers(0..columns[0].1.len() as i64), true));
        let rows = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let create = Dataset::create(Table::new(Storage::memory()), rows).file_version(FileVersion::V2_2);
        Self { dataset: runtime.block_on(create.into_future()).unwrap(), runtime }
    }

    fn indexed(self, column: &str) -> Self {
        self.runtime.block_on(self.dataset.create_index(column).into_future()).unwrap();
        self
    }

    fn apply(&self, changes: impl IntoIterator<Item = Change>) -> Result<(), String> {
        self.runtime.block_on(self.dataset.apply(changes).into_future()).map(drop).map_err(|error| error.to_string())
    }

    fn column(&self, name: &str) -> Vec<String> {
        self.runtime.block_on(lines(self.dataset.scan().columns([name])))
    }

    /// What `column` holds after it is set to `sql`.
    fn set(&self, column: &str, sql: &str) -> Result<Vec<String>, String> {
        self.apply(Change::update(Update::new().set(column, sql))).map(|()| self.column(column))
    }

    /// The rows that a delete removes. The sample keeps them.
    fn matching(&self, sql: &str) -> Result<Vec<usize>, String> {
        let before = self.column("row").len();
        let outcome = self.runtime.block_on(self.dataset.delete(sql).detached().into_future());
        let after = self.runtime.block_on(self.dataset.checkout(outcome.map_err(|error| error.to_string())?.version));
        let kept = self.runtime.block_on(lines(after.unwrap().scan().columns(["row"])));
        Ok((0..before).filter(|row| !kept.contains(&row.to_string())).collect())
    }

    #[track_caller]
    fn assert_rows(&self, cases: &[(&str, &[usize])]) {
        let results = cases.iter().map(|(sql, expected)| (sql, expected, self.matching(sql)));
        let wrong: Vec<_> = results.filter(|(_, expected, found)| found.as_deref() != Ok(**expected)).collect();
        assert!(wrong.is_empty(), "{wrong:#?}");
    }

    #[track_caller]
    fn assert_refused(&self, sql: &str, cause: &str) {
        let error = self.matching(sql).unwrap_err();
        assert!(error.contains(cause) && error.len() < 1000, "{error}");
    }
}
