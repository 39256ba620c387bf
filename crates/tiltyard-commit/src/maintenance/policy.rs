//! How a table wants to be maintained.

use std::fmt::Display;
use std::num::{NonZeroU64, NonZeroUsize};
use std::str::FromStr;
use std::time::Duration;

use tiltyard_format::Manifest;

use crate::commit_log::POLICY_PREFIX;
use crate::{CleanupPolicy, ConfigUpdate, Error, Result, Snapshot};

const KEYS: &str = "compact, target_rows, min_deleted_fraction, update_indices, cleanup, older_than, keep_last";

/// What the keys `maintain.*` of a table's metadata say. `None` stands for the default of a compaction.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct MaintenancePolicy {
    /// Whether small fragments are merged.
    pub compact: bool,
    /// The rows of a full fragment.
    pub target_rows: Option<u64>,
    /// The share of deleted rows at which a fragment is rewritten.
    pub min_deleted_fraction: Option<f64>,
    /// Whether indices are brought to full coverage.
    pub update_indices: bool,
    /// Which versions are removed, if any are.
    pub cleanup: Option<CleanupPolicy>,
}

impl MaintenancePolicy {
    /// Whether two manifests say different things about it.
    pub fn differs(one: &Manifest, other: &Manifest) -> bool {
        let [one, other] = [one, other]
            .map(|manifest| manifest.table_metadata.iter().filter(|(key, _)| key.starts_with(POLICY_PREFIX)));
        one.ne(other)
    }

    /// The policy in this version. A key that is not known is an error, since it may be meant to keep versions.
    pub fn of(version: &Snapshot) -> Result<Self> {
        let (mut compact, mut update_indices, mut cleans_up) = (true, true, true);
        let (mut target_rows, mut min_deleted_fraction, mut older_than, mut keep_last) = (None, None, None, 1);
        for (key, value) in &version.manifest().table_metadata {
            let bad = |fault: &dyn Display| {
                Error::invalid_input(format!("the table's metadata has {key} = {value:?}, which {fault}"))
            };
            let switch = || parse(&value.to_lowercase()).ok_or_else(|| bad(&"is neither true nor false"));
            let no_count = || bad(&"is not a whole number above 0");
            match key.strip_prefix(POLICY_PREFIX) {
                None => {}
                Some("compact") => compact = switch()?,
                Some("update_indices") => update_indices = switch()?,
                Some("cleanup") => cleans_up = switch()?,
                Some("target_rows") => target_rows = Some(parse::<NonZeroU64>(value).ok_or_else(no_count)?.get()),
                Some("keep_last") => keep_last = parse::<NonZeroUsize>(value).ok_or_else(no_count)?.get(),
                Some("min_deleted_fraction") => {
                    let fraction = parse(value).filter(|fraction| (0.0..=1.0).contains(fraction));
                    min_deleted_fraction = Some(fraction.ok_or_else(|| bad(&"is not a number from 0 to 1"))?);
                }
                Some("older_than") => {
                    let age = humantime::parse_duration(value.trim());
                    older_than = Some(age.map_err(|_| bad(&"is not an age like 30s, 12h or 7d"))?);
                }
                Some(_) => return Err(bad(&format_args!("is none of the settings after `{POLICY_PREFIX}`: {KEYS}"))),
            }
        }
        let cleanup = older_than.map(CleanupPolicy::older_than).unwrap_or_default().keep_last(keep_last);
        Ok(Self { compact, target_rows, min_deleted_fraction, update_indices, cleanup: cleans_up.then_some(cleanup) })
    }

    /// The change that has a table keep its versions for `age`.
    pub fn keeping(age: Duration) -> ConfigUpdate {
        let age = humantime::format_duration(age).to_string();
        ConfigUpdate::default().table_metadata(format!("{POLICY_PREFIX}older_than"), Some(age))
    }
}

fn parse<T: FromStr>(text: &str) -> Option<T> {
    text.trim().parse().ok()
}
