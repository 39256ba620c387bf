//! Partition specs, the terms that ask for them, and the values that a catalog has for them.

use std::slice;
use std::sync::LazyLock;

use arrow::array::RecordBatch;
use tiltyard_partition::{Field, Partition, Spec, Term, catalog_column, catalog_fields, values_of};

use crate::{as_inputs, sample_rows};

static ROWS: LazyLock<RecordBatch> = LazyLock::new(sample_rows);

/// The input is a line with a spec or a term, and then a partition's value.
pub(crate) fn spec(input: &[u8]) -> bool {
    let Some((text, value)) = std::str::from_utf8(input).ok().and_then(|input| input.split_once('\n')) else {
        return false;
    };
    let Some(spec) = Spec::from_json(text).ok().or_else(|| from_terms(text)) else { return false };
    let json = spec.to_json();
    assert_eq!(Spec::from_json(&json).unwrap(), spec);

    let stored = Partition { parts: Vec::new(), values: vec![Some(value.to_owned()); spec.fields.len()] };
    if let Ok(values) = values_of(&spec, [&stored].into_iter()) {
        Partition::of(&spec, &values).map(|partition| partition.rows(&spec)).ok();
        for (field, value) in spec.fields.iter().zip(&values) {
            field.rule.transform.map(|transform| transform.apply(slice::from_ref(value)));
        }
    }
    for column in catalog_fields(slice::from_ref(&json)) {
        catalog_column(&column, [Some(value), None].into_iter());
    }
    for field in &spec.fields {
        let sources = field.source_ids.iter().filter_map(|id| ROWS.columns().get(usize::try_from(*id).ok()?).cloned());
        field.rule.transform.map(|transform| transform.apply(&Vec::from_iter(sources)));
    }
    true
}

fn from_terms(text: &str) -> Option<Spec> {
    let terms = Term::parse(text).ok()?;
    assert!(!Term::describe(&terms).is_empty());
    let field = |Term { columns, rule }| {
        let ids: Vec<usize> = columns.iter().map(|name| ROWS.schema().index_of(name).ok()).collect::<Option<_>>()?;
        let sources = Vec::from_iter(ids.iter().map(|id| ROWS.column(*id).clone()));
        let values = rule.transform.map_or(sources.first().cloned(), |transform| transform.apply(&sources).ok())?;
        Field::new(&columns.join("_"), ids.iter().map(|id| *id as i32).collect(), rule, values.data_type()).ok()
    };
    Spec::after(&[], terms.into_iter().map(field).collect::<Option<_>>()?).ok()
}

pub(crate) fn specs() -> Vec<Vec<u8>> {
    let terms = [
        "hour(ts)\n7",
        "ts\n2024-01-31T12:00:00Z",
        "day\n2024-01-31",
        "bucket(16, id, name)\n3",
        "truncate(10, price)\n-2.50",
        "sql('lower(col0)', name)\n{\"partition.name_sql\":\"a\"}",
    ];
    let as_json = terms.iter().filter_map(|input| input.split_once('\n'));
    let as_json = as_json.map(|(term, value)| format!("{}\n{value}", from_terms(term).unwrap().to_json()).into_bytes());
    as_json.chain(as_inputs(&terms)).collect()
}
