//! G3, G4 and G6 for a partitioned table: each version of its anchor stands for the rows that a model computes.

use tiltyard_commit::{Error, Subject};

use super::{Evidence, Verdict, require};
use crate::log::{Kind, Scan};
use crate::rows::Row;

pub(super) fn check(evidence: &Evidence<'_>) -> Verdict {
    let (log, anchor, model) = (evidence.log, &evidence.tables[0], model(evidence));
    for Scan { started, ended, version, answer } in &log.scans {
        match answer.clone() {
            Ok(mut rows) => {
                rows.sort_unstable();
                let wanted = model.get(*version as usize);
                require!(Some(&rows) == wanted, WholeSnapshots, "version {version} had {rows:?}, and not {wanted:?}");
            }
            Err(error @ Error::NotFound { what: Subject::Version | Subject::File, .. }) => {
                let is_tagged =
                    log.tags.iter().any(|tag| tag.version == *version && tag.from < *started && tag.until > *ended);
                let later = anchor.after(*version).iter().filter(|later| later.landed < *ended).count();
                // A partition's files are replaced by its compaction too.
                let is_kept = later < evidence.scenario.keep_last && log.calm_since.is_some_and(|calm| *started > calm);
                require!(!is_tagged && !is_kept, SafeMaintenance, "version {version} was to be kept, but: {error}");
            }
            Err(error) => {
                require!(
                    log.calm_since.is_none_or(|calm| *started < calm),
                    Progress,
                    "a scan failed after the storm: {error}"
                );
            }
        }
    }
    for commit in log.commits.iter().filter(|commit| log.calm_since.is_some_and(|calm| commit.started > calm)) {
        require!(
            matches!(commit.answer, Some((_, Ok(_)))),
            Progress,
            "a commit ended after the storm as {:?}",
            commit.answer
        );
    }
    Ok(())
}

/// The sorted rows of each version, from 0 on.
fn model(evidence: &Evidence<'_>) -> Vec<Vec<Row>> {
    let mut model = vec![Vec::new()];
    for version in &evidence.tables[0].versions {
        let mut rows: Vec<Row> = model[model.len() - 1].clone();
        for edit in version.calls.iter().flat_map(|call| &evidence.log.commits[*call].edits) {
            match edit.kind {
                Kind::Restore(version) => rows = model[version as usize].clone(),
                Kind::Overwrite => rows.clear(),
                Kind::Upsert => rows.retain(|row| edit.adds.iter().all(|new| new.key != row.key)),
                _ => {}
            }
            rows.extend(&edit.adds);
        }
        rows.sort_unstable();
        model.push(rows);
    }
    model
}
