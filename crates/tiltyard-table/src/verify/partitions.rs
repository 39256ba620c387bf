//! The check of a partitioned table: of its anchor, of each partition, and that those fit together.

use futures::{StreamExt, TryStreamExt, stream};
use tiltyard_commit::{Error, Result, Subject, Table};

use super::version::damage;
use super::{Problem, Verification, Verify};
use crate::Dataset;
use crate::partitioned::misplaced_rows;

const PARTITIONS_AT_ONCE: usize = 8;

impl Verify {
    pub(super) async fn run_with_partitions(self) -> Result<Verification> {
        let Self { table, repair, observer } = self;
        let check = |table: Table| Self { table, repair, observer: observer.clone() }.run();
        let mut report = check(table.clone()).await?;
        let partitions = match table.storage().partitions() {
            Some(partitions) => partitions.all().await?,
            None => Vec::new(),
        };
        let checks = stream::iter(partitions).map(|partition| async {
            let name = partition.name().unwrap_or_default();
            match check(partition).await {
                // Its creation has not passed the commit point.
                Err(error) if error.is_not_found(Subject::Table) => Ok((name, Verification::default())),
                found => found.map(|found| (name, found)),
            }
        });
        let mut checks = checks.buffered(PARTITIONS_AT_ONCE);
        while let Some((name, found)) = checks.try_next().await? {
            let named =
                |problem: Problem| Problem { message: format!("in partition {name}: {}", problem.message), ..problem };
            report.versions += found.versions;
            report.files += found.files;
            report.rows += found.rows;
            report.problems.extend(found.problems.into_iter().map(named));
            report.repairs.extend(found.repairs.into_iter().map(named));
        }
        if let Some(version) = report.latest_version.filter(|_| report.problems.is_empty()) {
            let misfits = misfits(&Dataset::open(table).await?).await?;
            report.problems.extend(misfits.iter().map(|error| Problem { version, message: error.to_string() }));
        }
        Ok(report)
    }
}

/// What keeps the partitions at the handle's version from being one table.
async fn misfits(dataset: &Dataset) -> Result<Vec<Error>> {
    let view = match dataset.view().reach_all().await {
        Err(error) => return Ok(Vec::from_iter(damage::<()>(Err(error))?)),
        Ok(view) => view,
    };
    let checks = stream::iter(0..view.members().len()).map(|at| misplaced_rows(&view, &view.members()[at]));
    let found: Vec<_> = checks.buffered(PARTITIONS_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

/// Checks the partitions at the handle's version, and returns their first problem.
pub(crate) async fn validate_partitions(dataset: &Dataset) -> Result<()> {
    for member in dataset.view().reach_all().await?.members() {
        super::validate(&member.table, &member.version).await?;
    }
    misfits(dataset).await?.into_iter().next().map_or(Ok(()), Err)
}
