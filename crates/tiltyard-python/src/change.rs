//! Changes that wait for their commit, and the parameters of their SQL.

use std::sync::Mutex;

use pyo3::prelude::*;
use tiltyard::{Error, FragmentSet, Merge, Result, Update};

use crate::capsules::Source;
use crate::errors::OrRaise;
use crate::json::parse;
use crate::runtime::lock;

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Params(tiltyard::Params);

#[pymethods]
impl Params {
    /// From one row, with a column for each name.
    #[new]
    fn new(row: Source<'_>) -> PyResult<Self> {
        let row = row.into_batch()?;
        let named = row.schema_ref().fields().iter().zip(row.columns());
        Ok(Self(named.fold(tiltyard::Params::new(), |params, (field, value)| params.set(field.name(), value.clone()))))
    }

    fn bind(&self, sql: &str) -> PyResult<String> {
        self.0.bind(sql).or_raise()
    }
}

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Change(Mutex<Option<tiltyard::Change>>);

impl Change {
    pub(crate) fn take_all(changes: &[Py<Self>]) -> PyResult<Vec<tiltyard::Change>> {
        let taken = changes.iter().map(|change| lock(&change.get().0).take()).collect::<Option<_>>();
        taken.ok_or_else(|| Error::invalid_input("a change can be committed only once")).or_raise()
    }
}

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rules {
    latest_by: Option<String>,
    delete_when: Option<String>,
    update_when: Option<String>,
    insert_when: Option<String>,
    set: Vec<(String, String)>,
    delete_missing: Option<String>,
    evolve: bool,
}

impl From<tiltyard::Change> for Change {
    fn from(change: tiltyard::Change) -> Self {
        Self(Mutex::new(Some(change)))
    }
}

#[pymethods]
impl Change {
    #[staticmethod]
    fn create(rows: Source<'_>) -> PyResult<Self> {
        Ok(tiltyard::Change::create(rows.into_rows()?).into())
    }

    #[staticmethod]
    fn append(rows: Source<'_>) -> PyResult<Self> {
        Ok(tiltyard::Change::append(rows.into_rows()?).into())
    }

    #[staticmethod]
    fn overwrite(rows: Source<'_>) -> PyResult<Self> {
        Ok(tiltyard::Change::overwrite(rows.into_rows()?).into())
    }

    #[staticmethod]
    fn replace_where(filter: String, rows: Source<'_>) -> PyResult<Self> {
        Ok(tiltyard::Change::replace_where(filter, rows.into_rows()?).into())
    }

    #[staticmethod]
    fn replace_partitions(rows: Source<'_>) -> PyResult<Self> {
        Ok(tiltyard::Change::replace_partitions(rows.into_rows()?).into())
    }

    #[staticmethod]
    fn partition_by(terms: Vec<String>) -> Self {
        tiltyard::Change::partition_by(terms).into()
    }

    #[staticmethod]
    fn merge(rows: Source<'_>, keys: Vec<String>, rules: &str) -> PyResult<Self> {
        let Rules { latest_by, delete_when, update_when, insert_when, set, delete_missing, evolve } =
            parse(rules).or_raise()?;
        let mut merge = latest_by.into_iter().fold(Merge::on(keys), Merge::latest_by);
        merge = delete_when.into_iter().fold(merge, Merge::delete_when);
        merge = update_when.into_iter().fold(merge, Merge::update_when);
        merge = insert_when.into_iter().fold(merge, Merge::insert_when);
        merge = delete_missing.into_iter().fold(merge, Merge::delete_missing);
        merge = set.into_iter().fold(merge, |merge, (column, sql)| merge.set(column, sql));
        Ok(tiltyard::Change::merge(rows.into_rows()?, if evolve { merge.evolve() } else { merge }).into())
    }

    #[staticmethod]
    fn delete_keys(rows: Source<'_>, keys: Vec<String>) -> PyResult<Self> {
        Ok(tiltyard::Change::delete_keys(rows.into_rows()?, keys).into())
    }

    #[staticmethod]
    fn evolve(columns: Source<'_>) -> PyResult<Self> {
        Ok(tiltyard::Change::evolve(columns.into_batch()?.schema()).into())
    }

    /// With SQL or none for each column.
    #[staticmethod]
    fn cast_columns(columns: Source<'_>, using: Vec<Option<String>>) -> PyResult<Vec<Self>> {
        let schema = columns.into_batch()?.schema();
        let casts = schema.fields().iter().zip(using).map(|(field, sql)| match sql {
            Some(sql) => tiltyard::Change::cast_column_using(field.name(), field.data_type().clone(), sql),
            None => tiltyard::Change::cast_column(field.name(), field.data_type().clone()),
        });
        Ok(casts.map(Into::into).collect())
    }

    #[staticmethod]
    fn set_nullable(name: String, nullable: bool) -> Self {
        tiltyard::Change::set_nullable(name, nullable).into()
    }

    #[staticmethod]
    fn fragments(sets: Vec<Vec<u8>>, overwrite: bool) -> PyResult<Self> {
        let sets = sets.iter().map(|set| FragmentSet::from_bytes(set)).collect::<Result<Vec<_>>>().or_raise()?;
        let make = if overwrite { tiltyard::Change::overwrite_fragments } else { tiltyard::Change::append_fragments };
        Ok(make(sets).into())
    }

    #[staticmethod]
    fn delete(filter: String) -> Self {
        tiltyard::Change::delete(filter).into()
    }

    #[staticmethod]
    fn update(assignments: Vec<(String, String)>, filter: Option<String>) -> Self {
        let update = assignments.into_iter().fold(Update::new(), |update, (column, sql)| update.set(column, sql));
        tiltyard::Change::update(filter.into_iter().fold(update, Update::filter)).into()
    }

    #[staticmethod]
    fn restore(version: u64) -> Self {
        tiltyard::Change::restore(version).into()
    }

    #[staticmethod]
    fn add_column(name: String, sql: String) -> Self {
        tiltyard::Change::add_column(name, sql).into()
    }

    #[staticmethod]
    fn add_null_columns(columns: Source<'_>) -> PyResult<Vec<Self>> {
        let schema = columns.into_batch()?.schema();
        Ok(schema.fields().iter().map(|field| tiltyard::Change::add_null_column((**field).clone()).into()).collect())
    }

    #[staticmethod]
    fn drop_column(name: String) -> Self {
        tiltyard::Change::drop_column(name).into()
    }

    #[staticmethod]
    fn rename_column(old: String, new: String) -> Self {
        tiltyard::Change::rename_column(old, new).into()
    }

    #[staticmethod]
    fn config(key: String, value: Option<String>) -> Self {
        match value {
            Some(value) => tiltyard::Change::set_config(key, value).into(),
            None => tiltyard::Change::remove_config(key).into(),
        }
    }

    #[staticmethod]
    fn metadata(key: String, value: Option<String>) -> Self {
        match value {
            Some(value) => tiltyard::Change::set_metadata(key, value).into(),
            None => tiltyard::Change::remove_metadata(key).into(),
        }
    }

    #[staticmethod]
    fn schema_metadata(column: Option<String>, key: String, value: Option<String>) -> Self {
        match (column, value) {
            (None, Some(value)) => tiltyard::Change::set_schema_metadata(key, value).into(),
            (None, None) => tiltyard::Change::remove_schema_metadata(key).into(),
            (Some(column), Some(value)) => tiltyard::Change::set_column_metadata(column, key, value).into(),
            (Some(column), None) => tiltyard::Change::remove_column_metadata(column, key).into(),
        }
    }
}
