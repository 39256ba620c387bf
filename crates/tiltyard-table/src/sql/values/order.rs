//! SQL's order of values: the two zeros are equal, and every NaN equals every other and lies above infinity.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Datum, ListArray, Scalar, make_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::datatypes::{DataType, Float16Type, Float32Type, Float64Type};
use arrow::error::ArrowError;
use half::f16;

use super::carriers::{self, Rows, position};
use super::decimal::Decimal;
use super::interval::Interval;
use super::types::{Kind, item_of};
use crate::sql::{Outcome, failed};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    /// The same, with the sides swapped.
    pub(in crate::sql) fn mirrored(self) -> Self {
        match self {
            Self::Equal => Self::Equal,
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
        }
    }

    pub(crate) fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }
    }

    /// Compares arrays of one Arrow type, which is not nested. Floats must be [`canonical`].
    pub(in crate::sql) fn of_stored(self, left: &ArrayRef, right: &ArrayRef) -> Outcome<BooleanArray> {
        let kernel = match self {
            Self::Equal => cmp::eq,
            Self::Less => cmp::lt,
            Self::AtMost => cmp::lt_eq,
            Self::Greater => cmp::gt,
            Self::AtLeast => cmp::gt_eq,
        };
        kernel(&*datum(left), &*datum(right)).map_err(failed)
    }

    /// Compares two carriers of `data_type`.
    pub(in crate::sql) fn of(self, data_type: &DataType, left: &ArrayRef, right: &ArrayRef) -> Outcome<BooleanArray> {
        if !matches!(Kind::of(data_type), Kind::Null | Kind::Decimal | Kind::Interval | Kind::List) {
            return self.of_stored(&canonical(left).map_err(failed)?, &canonical(right).map_err(failed)?);
        }
        let (rows, order) = (Rows::complete(&[left.clone(), right.clone()]), comparator(data_type, left, right));
        Ok(BooleanArray::new(BooleanBuffer::collect_bool(rows.len, |row| self.holds(order(row, row))), rows.nulls))
    }
}

/// `array` as Arrow's kernels take it.
pub(in crate::sql) fn datum(array: &ArrayRef) -> Box<dyn Datum + '_> {
    if array.len() == 1 { Box::new(Scalar::new(array)) } else { Box::new(array) }
}

pub(in crate::sql) fn is_ordered(data_type: &DataType) -> bool {
    match Kind::of(data_type) {
        Kind::List => is_ordered(item_of(data_type)),
        kind => kind < Kind::List,
    }
}

pub(in crate::sql) type Comparator<'a> = Box<dyn Fn(usize, usize) -> Ordering + 'a>;

/// Orders a row of `left` and one of `right`, carriers of a type that [`is_ordered`]. NULL comes last, and equals NULL.
pub(in crate::sql) fn comparator<'a>(data_type: &DataType, left: &'a ArrayRef, right: &'a ArrayRef) -> Comparator<'a> {
    macro_rules! by {
        ($carrier:ident, $order:expr) => {{
            let (left, right) = (carriers::$carrier::reader(left), carriers::$carrier::reader(right));
            Box::new(move |ours, theirs| $order(left(ours), right(theirs)))
        }};
    }
    let (our_position, their_position) = (position(left), position(right));
    let values: Comparator<'a> = match Kind::of(data_type) {
        Kind::Bool => by!(Bool, |a: bool, b| a.cmp(&b)),
        Kind::Int => by!(Int, |a: i64, b| a.cmp(&b)),
        Kind::Wide | Kind::Date | Kind::Timestamp | Kind::Instant | Kind::Time => by!(Wide, |a: i128, b| a.cmp(&b)),
        Kind::Decimal => by!(Decimal, Decimal::order),
        Kind::Real => by!(Real, |a: f32, b: f32| float_order(a.into(), b.into())),
        Kind::Double => by!(Double, float_order),
        Kind::Text => by!(Text, str::cmp),
        Kind::Bytes => by!(Bytes, <[u8]>::cmp),
        Kind::Interval => by!(Interval, |a: Interval, b: Interval| { a.nominal().cmp(&b.nominal()) }),
        Kind::List => {
            let (left, right) = (left.as_list::<i32>(), right.as_list::<i32>());
            let items = comparator(item_of(data_type), left.values(), right.values());
            Box::new(move |ours, theirs| {
                let (ours, theirs) = (items_at(left, ours), items_at(right, theirs));
                let mut orders = ours.clone().zip(theirs.clone()).map(|(ours, theirs)| items(ours, theirs));
                orders.find(|order| order.is_ne()).unwrap_or(ours.len().cmp(&theirs.len()))
            })
        }
        Kind::Null | Kind::Struct | Kind::Map | Kind::Opaque => Box::new(|_, _| Ordering::Equal),
    };
    if left.null_count() + right.null_count() == 0 {
        return values;
    }
    Box::new(move |ours, theirs| match (left.is_null(our_position(ours)), right.is_null(their_position(theirs))) {
        (false, false) => values(ours, theirs),
        (ours, theirs) => ours.cmp(&theirs),
    })
}

/// Where the items of a row's list lie.
pub(in crate::sql) fn items_at(lists: &ListArray, row: usize) -> Range<usize> {
    let row = position(lists)(row);
    lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize
}

fn float_order(left: f64, right: f64) -> Ordering {
    left.partial_cmp(&right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
}

/// `array` with one zero and one NaN, at any depth, so that floats are equal in SQL where their bits are.
pub(crate) fn canonical(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    macro_rules! floats {
        ($arrow:ty, $nan:expr, $zero:expr) => {{
            let floats = array.as_primitive::<$arrow>();
            // Looking is quicker than copying, and most columns have neither.
            match floats.values().iter().fold(false, |odd, x| odd | x.is_nan() | (x.to_bits() == (-$zero).to_bits())) {
                true => Arc::new(floats.unary::<_, $arrow>(|x| if x.is_nan() { $nan } else { x + $zero })),
                false => array.clone(),
            }
        }};
    }
    Ok(match array.data_type() {
        DataType::Float16 => floats!(Float16Type, f16::NAN, f16::ZERO),
        DataType::Float32 => floats!(Float32Type, f32::NAN, 0_f32),
        DataType::Float64 => floats!(Float64Type, f64::NAN, 0_f64),
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            dictionary.with_values(canonical(dictionary.values())?)
        }
        nested if nested.is_nested() => {
            let data = array.to_data();
            let children = data.child_data().iter().map(|child| Ok(canonical(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_, ArrowError>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}
