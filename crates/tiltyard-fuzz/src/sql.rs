//! Filters, as a user writes them.

use std::sync::OnceLock;

use tiltyard::{Change, Dataset};
use tiltyard_commit::{Error, Storage, Table};

use crate::{as_inputs, block_on_codec, sample_rows};

pub(crate) fn filter(input: &[u8]) -> bool {
    static TABLE: OnceLock<Dataset> = OnceLock::new();
    let Ok(text) = std::str::from_utf8(input) else { return false };
    let create =
        async { Dataset::write(Table::new(Storage::memory()), Change::create(sample_rows())).await.unwrap().0 };
    let table = TABLE.get_or_init(|| block_on_codec(create));
    let count = block_on_codec(table.scan().filter(text).count());
    assert!(!matches!(count, Err(Error::Internal(_))), "{count:?}");
    count.is_ok()
}

pub(crate) fn filters() -> Vec<Vec<u8>> {
    as_inputs(&[
        "id BETWEEN -3 AND 7 OR NOT (`name` IS NULL) AND id IN (1, 2, NULL)",
        "name LIKE 'c%' OR regexp_like(name, '^c.+') OR lower(name) || 'x' = substr(name, 1, 2)",
        "CASE WHEN share > 0.1 THEN round(price * 2.5, 1) ELSE CAST('1.5' AS decimal(9, 2)) END > 1 / 3",
        "ts AT TIME ZONE 'UTC' > timestamp '2024-01-31 12:00' - interval '1 day' AND extract(year FROM day) < 2030",
        "date_trunc('month', ts) < now() AND to_char(day, '%Y-%m') <> ''",
        "array_has(tags, 1) OR tags[1] IS DISTINCT FROM coalesce(array_length(tags), 0)",
    ])
}
