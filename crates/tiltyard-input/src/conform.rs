//! Gives typed columns the table's types, where that changes no value.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, make_array, new_null_array};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Float64Type};

use crate::columns::pair;
use crate::error::{Error, Result};
use crate::options::Options;
use crate::types::{item_of, map_children, type_name};

/// Names the types among which a value means the same, if it fits.
fn family(data_type: &DataType) -> Option<&'static str> {
    use DataType::*;
    match data_type {
        Utf8 | LargeUtf8 | Utf8View => Some("text"),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Some("bytes"),
        Date32 | Date64 | Timestamp(_, None) => Some("wall clock"),
        Timestamp(_, Some(_)) => Some("instant"),
        Time32(_) | Time64(_) => Some("time of day"),
        Duration(_) => Some("duration"),
        _ => data_type.is_numeric().then_some("number"),
    }
}

fn strict_cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Converts a column to the type of `field`, and checks that it has nulls only where they are allowed.
pub(crate) fn column(array: &ArrayRef, field: &Field, options: &Options) -> Result<ArrayRef> {
    let rules = Rules { options, may_round: options.named_type(field.name()).is_some() };
    let conformed = conform(array, field.data_type(), rules).map_err(|error| error.in_column(field.name()))?;
    if !field.is_nullable() && conformed.null_count() > 0 {
        return Err(Error::new("the file has nulls here, and the table allows none").in_column(field.name()));
    }
    Ok(conformed)
}

#[derive(Clone, Copy)]
struct Rules<'a> {
    options: &'a Options,
    /// Whether the user named the column's type, and so accepts a float's precision.
    may_round: bool,
}

fn conform(array: &ArrayRef, to: &DataType, rules: Rules<'_>) -> Result<ArrayRef> {
    use DataType::*;
    let from = array.data_type();
    match (from, to, item_of(from).zip(item_of(to))) {
        _ if from == to => Ok(array.clone()),
        (Null, ..) => Ok(new_null_array(to, array.len())),
        // The order of the categories is kept where the keys can number them all.
        (Dictionary(_, values), Dictionary(_, same), _) if values == same => {
            strict_cast(array, to).or_else(|_| strict_cast(&strict_cast(array, values)?, to))
        }
        (Dictionary(_, values), ..) => conform(&strict_cast(array, values)?, to, rules),
        (_, Dictionary(_, values), _) => strict_cast(&conform(array, values, rules)?, to),
        (Struct(_), Struct(fields), _) => {
            members(array.as_struct(), fields, pair(fields, &array.as_struct().column_names(), rules.options)?, rules)
        }
        // Every library has its own names for the parts of a map or a list, so those are matched by position.
        (Map(..), Map(entries, _), _) if let Struct(fields) = entries.data_type() => {
            with_items(array, to, |_| members(array.as_map().entries(), fields, vec![Some(0), Some(1)], rules))
        }
        (.., Some((own, item))) => {
            let lists = strict_cast(array, &map_children(to, |_| own.as_ref().clone().with_nullable(true)));
            let lists =
                lists.map_err(|_| Error::new(format!("the file has lists that do not fit {}", type_name(to))))?;
            with_items(&lists, to, |items| conform(&items, item.data_type(), rules))
        }
        _ if family(from).is_some() && family(from) == family(to) => scalar(array, to, rules),
        _ => Err(Error::new(format!("the file has {} here, and the table has {}", type_name(from), type_name(to)))),
    }
}

fn scalar(array: &ArrayRef, to: &DataType, rules: Rules<'_>) -> Result<ArrayRef> {
    let (from, is_float) = (array.data_type(), to.is_floating());
    let advice = if is_float && !rules.may_round { "; to round it, pass the column's type to --type" } else { "" };
    let misfit = || Error::new(format!("a {} value would change as {}{advice}", type_name(from), type_name(to)));
    let converted = strict_cast(array, to).map_err(|_| misfit())?;
    let kept = match family(to) {
        Some("text" | "bytes") => true,
        _ if is_float && rules.may_round => infinities(array)? == infinities(&converted)?,
        _ => distinct(array, &strict_cast(&converted, from).map_err(|_| misfit())?)?.true_count() == 0,
    };
    if kept { Ok(converted) } else { Err(misfit()) }
}

fn infinities(floats: &ArrayRef) -> Result<usize> {
    let doubles = strict_cast(floats, &DataType::Float64)?;
    Ok(doubles.as_primitive::<Float64Type>().iter().flatten().filter(|value| value.is_infinite()).count())
}

/// The same lists or maps, of converted items.
fn with_items(lists: &ArrayRef, to: &DataType, convert: impl Fn(ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let lists = lists.to_data();
    let items = lists.child_data().iter().map(|items| Ok(convert(make_array(items.clone()))?.into_data()));
    let items = items.collect::<Result<_>>()?;
    Ok(make_array(lists.into_builder().data_type(to.clone()).child_data(items).build()?))
}

fn members(array: &StructArray, fields: &Fields, sources: Vec<Option<usize>>, rules: Rules<'_>) -> Result<ArrayRef> {
    let child = |(field, source): (&FieldRef, Option<usize>)| match source {
        Some(index) => conform(array.column(index), field.data_type(), rules).map_err(|e| e.in_column(field.name())),
        None => Ok(new_null_array(field.data_type(), array.len())),
    };
    let children = fields.iter().zip(sources).map(child).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), children, array.nulls().cloned(), array.len())?))
}
