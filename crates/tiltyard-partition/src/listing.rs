//! The partitions among a catalog's rows, with their values.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, take};
use arrow::datatypes::{DataType, UInt64Type};
use tiltyard_commit::partitioned::{DATASET, spec_id};
use tiltyard_commit::{Error, Result};

use crate::layout::{COLUMN, parse_properties, read_values};
use crate::{Group, Spec, unworkable};

const ID: &str = "object_id";
const LOCATION: &str = "location";
const METADATA: &str = "metadata";
const PINS: [&str; 3] = ["read_version", "read_tag", "read_branch"];

/// The partitions of one table.
#[derive(Debug)]
pub struct Listing {
    rows: RecordBatch,
    groups: Vec<Group>,
}

/// One partition in a [`Listing`].
#[derive(Clone, Debug)]
pub struct Entry {
    /// The id of its row.
    pub id: String,
    /// Where its row says that it is.
    pub location: String,
    /// The version that another program wants readers to see.
    pub pin: Option<Pin>,
    /// `None` if it is none of the table's.
    pub spec: Option<Arc<Spec>>,
    /// The value of each of its fields, if that is known.
    pub values: Vec<Option<ArrayRef>>,
}

/// How the specification makes writes to several partitions atomic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Pin {
    Version(u64),
    Tag(String),
    Branch(String),
}

impl Listing {
    /// Whether [`Self::new`] has use for this column of a catalog's table.
    pub fn reads(column: &str) -> bool {
        [ID, LOCATION, METADATA].contains(&column) || Self::is_pin(column) || column.starts_with(COLUMN)
    }

    /// Whether this column of a catalog's table can pin a partition.
    pub fn is_pin(column: &str) -> bool {
        PINS.contains(&column)
    }

    /// Finds the partitions among the `rows` whose ids begin with `prefix`. Those of other `specs` have no known values.
    pub fn new(rows: RecordBatch, prefix: &str, specs: &BTreeMap<u32, Arc<Spec>>) -> Result<Self> {
        let (ids, locations) = (text(&rows, ID)?, text(&rows, LOCATION)?);
        let mut by_spec: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
        for (row, id) in (0..).zip(ids).filter(|(row, _)| locations.is_valid(*row as usize)) {
            let path = id.and_then(|id| id.strip_prefix(prefix)?.strip_suffix(DATASET)).filter(|it| it.ends_with('$'));
            if let Some(spec) = path.and_then(|path| spec_id(path.split_once('$')?.0)) {
                by_spec.entry(spec).or_default().push(row);
            }
        }
        // The typed columns are those of the table in the catalog's root.
        let groups = by_spec.into_iter().map(|(id, own)| group(&rows, own.into(), specs.get(&id), prefix.is_empty()));
        Ok(Self { groups: groups.collect::<Result<_>>()?, rows })
    }

    /// The partitions of each spec that has any.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// How many partitions there are.
    pub fn count(&self) -> usize {
        self.groups.iter().map(Group::count).sum()
    }

    /// The `chosen` partitions of `group`, in the order of their values.
    pub fn entries(&self, group: &Group, chosen: &BooleanBuffer) -> Result<Vec<Entry>> {
        let (ids, locations) = (text(&self.rows, ID)?, text(&self.rows, LOCATION)?);
        let [version, tag, branch] = PINS.map(|name| self.rows.column_by_name(name));
        let entry = |position: usize| {
            let row = group.row(position);
            let named = |column: Option<&ArrayRef>| {
                Some(column.filter(|it| it.is_valid(row))?.as_string_opt::<i32>()?.value(row).to_owned())
            };
            let version = version.filter(|it| it.is_valid(row)).and_then(|it| it.as_primitive_opt::<UInt64Type>());
            let pin = named(branch).map(Pin::Branch).or(version.map(|it| Pin::Version(it.value(row))));
            Entry {
                id: ids.value(row).into(),
                location: locations.value(row).into(),
                pin: pin.or(named(tag).map(Pin::Tag)),
                spec: group.spec().cloned(),
                values: group.values_at(position),
            }
        };
        Ok(group.in_order(chosen)?.into_iter().map(entry).collect())
    }
}

fn group(all: &RecordBatch, rows: UInt32Array, spec: Option<&Arc<Spec>>, has_columns: bool) -> Result<Group> {
    let (metadata, mut properties, mut values) = (text(all, METADATA)?, None, Vec::new());
    for field in spec.iter().flat_map(|spec| &spec.fields) {
        let Some(data_type) = field.data_type() else {
            values.push((new_null_array(&DataType::Boolean, rows.len()), BooleanBuffer::new_unset(rows.len())));
            continue;
        };
        let column = all.column_by_name(&format!("{COLUMN}{}", field.field_id));
        let typed = match column.filter(|column| has_columns && *column.data_type() == data_type) {
            Some(column) => take(column, &rows, None).map_err(unworkable)?,
            None => new_null_array(&data_type, rows.len()),
        };
        if typed.null_count() == 0 {
            values.push((typed, BooleanBuffer::new_set(rows.len())));
            continue;
        }
        // A null there may only mean that the column was erased, and added again.
        let parse =
            |row: &u32| parse_properties(metadata.is_valid(*row as usize).then(|| metadata.value(*row as usize)));
        let properties = properties.get_or_insert_with(|| rows.values().iter().map(parse).collect::<Vec<_>>());
        let (described, known) = read_values(&field.field_id, &data_type, properties);
        let merged = zip(&BooleanArray::new(known.clone(), None), &described, &typed).map_err(unworkable)?;
        values.push((merged, &known | is_not_null(&typed).map_err(unworkable)?.values()));
    }
    Ok(Group::new(spec.cloned(), rows, values))
}

fn text<'a>(rows: &'a RecordBatch, name: &str) -> Result<&'a StringArray> {
    let column = rows.column_by_name(name).and_then(|column| column.as_string_opt());
    column.ok_or_else(|| Error::corrupt("the catalog's table", format_args!("it has no column {name} of strings")))
}
