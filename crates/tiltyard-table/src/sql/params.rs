//! Bound parameters. Each `$name` becomes one constant, whatever its value holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array, ListArray,
    NullArray, StringArray, UInt32Array, UInt64Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, TimeUnit};
use arrow::util::display::array_value_to_string;
use tiltyard_commit::Result;

use super::syntax::{MAX_DEPTH, too_deep};
use super::tokens::{Lexeme, Token, tokenize};
use super::{Outcome, failed, invalid};

/// Outside this range a float's digits do not fit a decimal constant.
const PLAIN_FLOATS: std::ops::Range<f64> = 1e-20..1e30;

/// Values for the `$name`s in filters and assignments. A value is never read as SQL.
///
/// ```
/// use tiltyard_table::{Params, Update};
///
/// let params = Params::new().set("n", 2).set("item", "Earl Grey's").set("shops", vec![3, 4]);
/// let filter = params.bind("item = $item AND shop IN $shops")?;
/// let sale = Update::new().set("units", params.bind("units - $n")?).filter(filter);
/// # Ok::<(), tiltyard_commit::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Params(BTreeMap<String, Param>);

/// One value. Dates, decimals and the like are given as an Arrow array of one row.
#[derive(Clone, Debug)]
pub struct Param(ArrayRef);

impl Params {
    /// No values yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives `$name` a value.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<Param>) -> Self {
        self.0.insert(name.into(), value.into());
        self
    }

    /// `sql` with a constant in the place of each parameter. After `IN`, a list stands for its items.
    pub fn bind(&self, sql: &str) -> Result<String> {
        self.substitute(sql).map_err(|cause| invalid(sql, &cause))
    }

    fn substitute(&self, sql: &str) -> Outcome<String> {
        let lexemes = tokenize(sql)?;
        let (mut bound, mut copied) = (String::new(), 0);
        for (position, Lexeme { token, written, .. }) in lexemes.iter().enumerate() {
            if *token != Token::Parameter {
                continue;
            }
            let Param(value) = self.0.get(&written[1..]).ok_or_else(|| unbound(written))?;
            let is = |shift: isize, text: &str| {
                let neighbour = position.checked_add_signed(shift).and_then(|at| lexemes.get(at));
                neighbour.is_some_and(|neighbour| neighbour.written.eq_ignore_ascii_case(text))
            };
            let is_enclosed = is(-2, "in") && is(-1, "(") && is(1, ")");
            // The parentheses keep a sign or a quote from joining its neighbour.
            let text = match list_at(value, 0).filter(|_| is_enclosed || is(-1, "in")) {
                _ if value.len() != 1 => Err(format!("it has {} rows, not one", value.len())),
                Some(list) if list.is_empty() => Ok("[]".to_owned()),
                Some(list) => items(&list, 0).map(|items| format!("({items})")),
                None => constant(value, 0, 0).map(|constant| format!("({constant})")),
            };
            let (first, last) =
                (&lexemes[position - usize::from(is_enclosed)], &lexemes[position + usize::from(is_enclosed)]);
            bound += &sql[copied..first.offset];
            bound += &text.map_err(|cause| format!("the parameter {written}: {cause}"))?;
            copied = last.offset + last.written.len();
        }
        Ok(bound + &sql[copied..])
    }
}

pub(super) fn unbound(written: &str) -> String {
    format!("the parameter {written} has no value")
}

fn constant(values: &dyn Array, row: usize, depth: usize) -> Outcome<String> {
    use DataType::*;
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    if let Some(list) = list_at(values, row) {
        return Ok(format!("[{}]", items(&list, depth + 1)?));
    }
    let value = values.slice(row, 1);
    let shown = || array_value_to_string(&value, 0).map_err(failed);
    let as_type = |data_type: &DataType| cast(&value, data_type).map_err(failed);
    Ok(match value.data_type() {
        _ if value.logical_null_count() > 0 => "NULL".into(),
        plain if plain.is_integer() || plain.is_decimal() || *plain == Boolean => shown()?,
        Float16 | Float32 | Float64 => match as_type(&Float64)?.as_primitive::<Float64Type>().value(0) {
            float if float.to_bits() == 0 || PLAIN_FLOATS.contains(&float.abs()) => format!("{float:?}"),
            float => format!("CAST('{float:e}' AS double)"),
        },
        Utf8 | LargeUtf8 | Utf8View => quoted(&shown()?),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => format!("x'{}'", shown()?),
        Date32 | Date64 => format!("date '{}'", array_value_to_string(&as_type(&Date32)?, 0).map_err(failed)?),
        Time32(_) | Time64(_) => format!("time '{}'", shown()?),
        Timestamp(unit, zone) => {
            let digits = if *unit == TimeUnit::Nanosecond { "(9)" } else { "" };
            let in_utc = as_type(&Timestamp(*unit, zone.as_ref().map(|_| "+00:00".into())))?;
            format!("timestamp{digits} '{}'", array_value_to_string(&in_utc, 0).map_err(failed)?)
        }
        Duration(unit) => {
            let unit = format!("{unit:?}").to_lowercase();
            format!("interval '{} {unit}s'", as_type(&Int64)?.as_primitive::<Int64Type>().value(0))
        }
        Dictionary(_, plain) => constant(&as_type(plain)?, 0, depth)?,
        Struct(fields) => {
            let named = fields
                .iter()
                .zip(value.as_struct().columns())
                .map(|(field, column)| Ok(format!("{}, {}", quoted(field.name()), constant(column, 0, depth + 1)?)));
            format!("named_struct({})", named.collect::<Outcome<Vec<_>>>()?.join(", "))
        }
        other => return Err(format!("a constant cannot be of type {other}")),
    })
}

fn list_at(values: &dyn Array, row: usize) -> Option<ArrayRef> {
    match values.data_type() {
        _ if row >= values.len() || values.is_null(row) => None,
        DataType::List(_) => Some(values.as_list::<i32>().value(row)),
        DataType::LargeList(_) => Some(values.as_list::<i64>().value(row)),
        DataType::FixedSizeList(..) => Some(values.as_fixed_size_list().value(row)),
        _ => None,
    }
}

fn items(list: &dyn Array, depth: usize) -> Outcome<String> {
    Ok((0..list.len()).map(|row| constant(list, row, depth)).collect::<Outcome<Vec<_>>>()?.join(", "))
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

macro_rules! param_from {
    ($($value:ty => $array:ty),* $(,)?) => {$(
        impl From<$value> for Param {
            fn from(value: $value) -> Self {
                Self(Arc::new(<$array>::from(vec![value])))
            }
        }

        impl From<Vec<$value>> for Param {
            fn from(items: Vec<$value>) -> Self {
                Self::list(Arc::new(<$array>::from(items)))
            }
        }
    )*};
}

param_from! {
    bool => BooleanArray,
    i32 => Int32Array,
    i64 => Int64Array,
    u32 => UInt32Array,
    u64 => UInt64Array,
    f32 => Float32Array,
    f64 => Float64Array,
    &str => StringArray,
    String => StringArray,
    &[u8] => BinaryArray,
}

impl Param {
    /// A list with the rows of `items`.
    pub fn list(items: ArrayRef) -> Self {
        let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        Self(Arc::new(ListArray::new(item, OffsetBuffer::from_lengths([items.len()]), items, None)))
    }
}

impl From<ArrayRef> for Param {
    fn from(one_row: ArrayRef) -> Self {
        Self(one_row)
    }
}

impl<T: Into<Self>> From<Option<T>> for Param {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| Self(Arc::new(NullArray::new(1))), Into::into)
    }
}
