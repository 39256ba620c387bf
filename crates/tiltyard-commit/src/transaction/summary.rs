//! What a commit did, for the log. It is a property of the transaction, where Lance's own record does not tell.

use serde::{Deserialize, Serialize};
use tiltyard_format::pb;
use tiltyard_format::pb::transaction::Operation as Recorded;

use super::operation::Change;
use crate::{CommitOptions, Transaction};

pub(crate) const SUMMARY: &str = "tiltyard.summary";
const MAX_TEXT_CHARS: usize = 1000;
/// A group commit can have hundreds.
const MAX_KEYS: usize = 8;

/// What a commit did. What its writer has not recorded is `None`, or empty. Long texts are cut.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Summary {
    /// The rows that are new.
    pub inserted: Option<u64>,
    /// The rows that were replaced.
    pub updated: Option<u64>,
    /// The rows that were removed, but for those that an overwrite or a restore replaces.
    pub deleted: Option<u64>,
    /// The filter that chose them.
    pub filter: Option<String>,
    /// The key columns of a merge.
    pub on: Vec<String>,
    /// Its idempotency keys, up to 8.
    pub keys: Vec<String>,
    /// The version that a restore brought back.
    pub restored: Option<u64>,
}

impl Summary {
    pub(crate) fn note_in(transaction: &mut Transaction) {
        let Transaction { summary, operation, options: CommitOptions { keys, properties, .. }, .. } = transaction;
        let is_in_record = matches!(operation.0, Change::Append { .. } | Change::Overwrite { .. });
        let summary = if is_in_record { Self::default() } else { std::mem::take(summary) };
        let short = |text: &String| text.chars().take(MAX_TEXT_CHARS).collect();
        let (filter, keys) = (summary.filter.as_ref().map(short), keys.iter().take(MAX_KEYS).map(short).collect());
        let summary = Self { filter, keys, ..summary };
        if summary != Self::default() {
            properties.insert(SUMMARY.into(), serde_json::json!(summary).to_string());
        }
    }

    pub(crate) fn of(record: &pb::Transaction) -> Self {
        let noted = record.transaction_properties.get(SUMMARY).and_then(|json| serde_json::from_str(json).ok());
        let noted: Self = noted.unwrap_or_default();
        let adding = |fragments: &[pb::DataFragment]| {
            let rows = fragments.iter().map(|fragment| fragment.physical_rows).fold(0, u64::saturating_add);
            Self { inserted: Some(rows), updated: Some(0), deleted: Some(0), ..noted.clone() }
        };
        match &record.operation {
            Some(Recorded::Append(append)) => adding(&append.fragments),
            Some(Recorded::Overwrite(overwrite)) => adding(&overwrite.fragments),
            Some(Recorded::Delete(delete)) if noted.filter.is_none() && !delete.predicate.is_empty() => {
                Self { filter: Some(delete.predicate.chars().take(MAX_TEXT_CHARS).collect()), ..noted }
            }
            Some(Recorded::Restore(restore)) => Self { restored: Some(restore.version), ..noted },
            _ => noted,
        }
    }
}
