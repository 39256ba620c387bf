//! Rules partitions out by their values. Each answer has a bit for each partition, which is set if it may have such rows.

use std::sync::Arc;

use ahash::AHashSet;
use arrow::array::{Array, ArrayRef, AsArray, Scalar, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::{gt_eq, lt_eq, not_distinct};
use arrow::compute::{SortColumn, lexsort_to_indices, take};
use arrow::datatypes::Int32Type;
use arrow::row::{RowConverter, SortField};
use tiltyard_commit::Result;

use crate::calendar::{Calendar, PARTS};
use crate::value::Values;
use crate::{Field, Spec, Transform, unworkable};

/// Up to this many values are quicker to compare with one by one than to look up.
const FEW_VALUES: usize = 16;

/// The partitions of one spec.
#[derive(Debug)]
pub struct Group {
    spec: Option<Arc<Spec>>,
    /// Their places among the catalog's rows.
    rows: UInt32Array,
    /// For each field: its values, and which of them are known.
    values: Vec<(ArrayRef, BooleanBuffer)>,
}

/// Which values a bound lets through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Side {
    AtLeast,
    AtMost,
}

impl Group {
    pub(crate) fn new(spec: Option<Arc<Spec>>, rows: UInt32Array, values: Vec<(ArrayRef, BooleanBuffer)>) -> Self {
        Self { spec, rows, values }
    }

    /// `None` if the table's version does not know it.
    pub fn spec(&self) -> Option<&Arc<Spec>> {
        self.spec.as_ref()
    }

    /// How many partitions it has.
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// Rules none out.
    pub fn all(&self) -> BooleanBuffer {
        BooleanBuffer::new_set(self.count())
    }

    /// The values of the field at this position, and which of them are known.
    pub fn values(&self, field: usize) -> &(ArrayRef, BooleanBuffer) {
        &self.values[field]
    }

    /// Those whose value of the field at this position is one of `wanted`, which may be null.
    pub fn having(&self, field: usize, wanted: &ArrayRef) -> BooleanBuffer {
        let (values, known) = &self.values[field];
        let found = match wanted.len() {
            _ if wanted.data_type() != values.data_type() => return self.all(),
            0..=FEW_VALUES => (0..wanted.len()).try_fold(!&self.all(), |found, position| {
                Ok(&found | not_distinct(values, &Scalar::new(wanted.slice(position, 1)))?.values())
            }),
            _ => RowConverter::new(vec![SortField::new(values.data_type().clone())]).and_then(|converter| {
                let [values, wanted] = [values, wanted].map(|it| converter.convert_columns(std::slice::from_ref(it)));
                let (values, wanted) = (values?, wanted?);
                let wanted: AHashSet<_> = wanted.iter().collect();
                Ok(values.iter().map(|value| wanted.contains(&value)).collect())
            }),
        };
        found.map_or_else(|_| self.all(), |found| &found | &!known)
    }

    /// Those with rows in which the column with this id is not null.
    pub fn not_null(&self, source: i32) -> BooleanBuffer {
        self.fields_of(source).fold(self.all(), |possible, (_, (values, known))| {
            values.nulls().map_or(possible.clone(), |nulls| &possible & &(nulls.inner() | &!known))
        })
    }

    /// Those with rows in which that column is on this `side` of `bound`, which is one value of its type.
    pub fn within(&self, source: i32, side: Side, bound: &ArrayRef) -> BooleanBuffer {
        let mut possible = self.not_null(source);
        for (transform, (values, known)) in self.fields_of(source) {
            // Only these keep the order of their source.
            if matches!(transform, Transform::Identity | Transform::Truncate { .. })
                && let Ok(limit) = transform.apply(std::slice::from_ref(bound)).map(Scalar::new)
                && let Ok(found) = if side == Side::AtLeast { gt_eq(values, &limit) } else { lt_eq(values, &limit) }
            {
                possible = &possible & &(found.values() | &!known);
            }
        }
        self.within_calendar(source, side, bound).map_or(possible.clone(), |found| &possible & &found)
    }

    /// A month or a day says nothing without the coarser parts.
    fn within_calendar(&self, source: i32, side: Side, bound: &ArrayRef) -> Option<BooleanBuffer> {
        let Ok(Values::Units(units)) = Values::of(bound) else { return None };
        let limit = Calendar::of(bound.data_type())?.limit((*units.first()?)? as i64, side)?;
        let part = |part: &Transform| {
            let (_, (values, known)) = self.fields_of(source).find(|(transform, _)| transform == part)?;
            Some((values.as_primitive_opt::<Int32Type>()?.values(), known))
        };
        let parts: Vec<_> = PARTS.iter().map_while(part).collect();
        // From the finest part up, each decides unless it is equal.
        Some(parts.iter().zip(limit).rev().fold(self.all(), |finer, ((values, known), limit)| {
            let test = |test: fn(&i32, &i32) -> bool| {
                BooleanBuffer::collect_bool(values.len(), |row| test(&values[row], &limit))
            };
            let inside = if side == Side::AtLeast { test(i32::gt) } else { test(i32::lt) };
            &(&inside | &(&test(i32::eq) & &finer)) | &!*known
        }))
    }

    /// The fields that a known transform makes of this column alone.
    fn fields_of(&self, source: i32) -> impl Iterator<Item = (Transform, &(ArrayRef, BooleanBuffer))> {
        let transform = move |field: &Field| {
            field.rule.transform.filter(|it| *it != Transform::Unknown && field.source_ids == [source])
        };
        let fields = self.spec.iter().flat_map(|spec| &spec.fields).zip(&self.values);
        fields.filter_map(move |(field, values)| Some((transform(field)?, values)))
    }

    pub(crate) fn row(&self, position: usize) -> usize {
        self.rows.value(position) as usize
    }

    pub(crate) fn values_at(&self, position: usize) -> Vec<Option<ArrayRef>> {
        self.values.iter().map(|(values, known)| known.value(position).then(|| values.slice(position, 1))).collect()
    }

    pub(crate) fn in_order(&self, chosen: &BooleanBuffer) -> Result<Vec<usize>> {
        let chosen: UInt32Array = chosen.set_indices_u32().collect();
        let keys = self.values.iter().map(|(values, _)| values as &dyn Array).chain([&self.rows as _]);
        let keys = keys.map(|values| Ok(SortColumn { values: take(values, &chosen, None)?, options: None }));
        let order =
            keys.collect::<Result<Vec<_>, _>>().and_then(|keys| lexsort_to_indices(&keys, None)).map_err(unworkable)?;
        Ok(order.values().iter().map(|at| chosen.value(*at as usize) as usize).collect())
    }
}
