//! Reading and building the arrays of each [`Kind`](super::Kind), a row at a time.
//!
//! An array of one value stands for that value in every row.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, BooleanBufferBuilder, FixedSizeBinaryArray,
    GenericByteBuilder, ListArray, PrimitiveArray, StringArray, StructArray, UInt32Array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{
    BinaryType, ByteArrayType, Decimal128Type, Field, Fields, Float32Type, Float64Type, Int64Type, Utf8Type,
};

use super::types::retyped;
use crate::sql::{Outcome, failed};

pub(in crate::sql) type Int = Primitive<Int64Type>;
pub(in crate::sql) type Real = Primitive<Float32Type>;
pub(in crate::sql) type Double = Primitive<Float64Type>;
pub(in crate::sql) type Wide = Primitive<Decimal128Type>;
pub(in crate::sql) type Date = Wide;
pub(in crate::sql) type Timestamp = Wide;
pub(in crate::sql) type Instant = Wide;
pub(in crate::sql) type Time = Wide;
pub(in crate::sql) type Decimal = Fixed<super::decimal::Decimal>;
pub(in crate::sql) type Interval = Fixed<super::interval::Interval>;
pub(in crate::sql) type Text = Varying<Utf8Type>;
pub(in crate::sql) type Bytes = Varying<BinaryType>;

/// The rows for which a function is to be computed.
pub(in crate::sql) struct Rows {
    pub(in crate::sql) len: usize,
    /// Rows that are NULL whatever the function.
    pub(in crate::sql) nulls: Option<NullBuffer>,
    /// Whether a row that fails is NULL, as in `TRY_CAST`.
    or_null: bool,
}

impl Rows {
    pub(in crate::sql) fn all(arguments: &[ArrayRef]) -> Self {
        let len = arguments.iter().map(|argument| argument.len()).find(|len| *len != 1).unwrap_or(1);
        Self { len, nulls: None, or_null: false }
    }

    /// Those in which no argument is NULL.
    pub(in crate::sql) fn complete(arguments: &[ArrayRef]) -> Self {
        arguments.iter().fold(Self::all(arguments), Self::having)
    }

    pub(in crate::sql) fn having(self, argument: &ArrayRef) -> Self {
        let nulls = match argument.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) if nulls.len() != self.len => Some(NullBuffer::new_null(self.len)),
            nulls => NullBuffer::union(self.nulls.as_ref(), nulls.as_ref()),
        };
        Self { nulls, ..self }
    }

    pub(in crate::sql) fn or_null(self, or_null: bool) -> Self {
        Self { or_null, ..self }
    }

    /// Hands `keep` the value of each row in turn, and returns which were NULL.
    #[inline]
    pub(in crate::sql) fn compute<V>(
        &self,
        mut value: impl FnMut(usize) -> Outcome<Option<V>>,
        mut keep: impl FnMut(usize, Option<V>) -> Outcome<()>,
    ) -> Outcome<Option<NullBuffer>> {
        let mut valid: Option<BooleanBufferBuilder> = None;
        for row in 0..self.len {
            if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                keep(row, None)?;
                continue;
            }
            match value(row) {
                Ok(Some(found)) => keep(row, Some(found))?,
                Err(cause) if !self.or_null => return Err(cause),
                _ => {
                    valid.get_or_insert_with(|| self.all_valid()).set_bit(row, false);
                    keep(row, None)?;
                }
            }
        }
        Ok(NullBuffer::union(self.nulls.as_ref(), valid.map(|mut valid| valid.finish().into()).as_ref()))
    }

    fn all_valid(&self) -> BooleanBufferBuilder {
        let mut valid = BooleanBufferBuilder::new(self.len);
        valid.append_n(self.len, true);
        valid
    }
}

/// From a row to its position in `array`.
#[inline]
pub(in crate::sql) fn position(array: &dyn Array) -> impl Fn(usize) -> usize + Copy + use<> {
    let mask = if array.len() == 1 { 0 } else { usize::MAX };
    move |row| row & mask
}

/// `array` with a value of its own for each of `len` rows.
pub(in crate::sql) fn spread(array: &ArrayRef, len: usize) -> Outcome<ArrayRef> {
    if array.len() == len {
        Ok(array.clone())
    } else {
        take(array, &UInt32Array::from_value(0, len), None).map_err(failed)
    }
}

pub(in crate::sql) struct Primitive<T>(PhantomData<T>);

impl<T: ArrowPrimitiveType> Primitive<T> {
    pub(in crate::sql) fn reader(array: &dyn Array) -> impl Fn(usize) -> T::Native {
        let (values, position): (&[T::Native], _) = (array.as_primitive::<T>().values(), position(array));
        move |row| values[position(row)]
    }

    #[inline]
    pub(in crate::sql) fn collect(
        rows: &Rows,
        value: impl FnMut(usize) -> Outcome<Option<T::Native>>,
    ) -> Outcome<ArrayRef> {
        let mut values = vec![T::Native::default(); rows.len];
        let nulls = rows.compute(value, |row, value| {
            values[row] = value.unwrap_or_default();
            Ok(())
        })?;
        Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls)))
    }

    pub(in crate::sql) fn one(value: T::Native) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::from_value(value, 1))
    }
}

pub(in crate::sql) struct Bool;

impl Bool {
    pub(in crate::sql) fn reader(array: &dyn Array) -> impl Fn(usize) -> bool {
        let (values, position) = (array.as_boolean(), position(array));
        move |row| values.value(position(row))
    }

    pub(in crate::sql) fn collect(rows: &Rows, value: impl FnMut(usize) -> Outcome<Option<bool>>) -> Outcome<ArrayRef> {
        let mut values = Vec::with_capacity(rows.len);
        let nulls = rows.compute(value, |_, value| {
            values.push(value.unwrap_or_default());
            Ok(())
        })?;
        Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(rows.len, |row| values[row]), nulls)))
    }
}

/// A value that is kept in a fixed number of bytes.
pub(in crate::sql) trait Packed: Copy + Default {
    const WIDTH: i32;

    fn pack(self, bytes: &mut [u8]);
    fn unpack(bytes: &[u8]) -> Self;

    fn part<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
        bytes[start..].first_chunk().copied().unwrap_or([0; N])
    }
}

pub(in crate::sql) struct Fixed<T>(PhantomData<T>);

impl<T: Packed> Fixed<T> {
    pub(in crate::sql) fn reader(array: &dyn Array) -> impl Fn(usize) -> T {
        let (bytes, position) = (array.as_fixed_size_binary().value_data(), position(array));
        move |row| T::unpack(&bytes[position(row) * T::WIDTH as usize..][..T::WIDTH as usize])
    }

    pub(in crate::sql) fn collect(rows: &Rows, value: impl FnMut(usize) -> Outcome<Option<T>>) -> Outcome<ArrayRef> {
        let mut bytes = vec![0_u8; rows.len * T::WIDTH as usize];
        let nulls = rows.compute(value, |row, value| {
            value.unwrap_or_default().pack(&mut bytes[row * T::WIDTH as usize..][..T::WIDTH as usize]);
            Ok(())
        })?;
        Ok(Arc::new(FixedSizeBinaryArray::try_new(T::WIDTH, bytes.into(), nulls).map_err(failed)?))
    }
}

pub(in crate::sql) struct Varying<T>(PhantomData<T>);

impl<T: ByteArrayType> Varying<T> {
    pub(in crate::sql) fn reader<'a>(array: &'a dyn Array) -> impl Fn(usize) -> &'a T::Native {
        let (values, position) = (array.as_bytes::<T>(), position(array));
        move |row| values.value(position(row))
    }

    pub(in crate::sql) fn collect<V: AsRef<T::Native>>(
        rows: &Rows,
        value: impl FnMut(usize) -> Outcome<Option<V>>,
    ) -> Outcome<ArrayRef> {
        let mut values = GenericByteBuilder::<T>::with_capacity(rows.len, 0);
        rows.compute(value, |_, value| {
            let bytes = value.as_ref().map_or(0, |value| AsRef::<[u8]>::as_ref(value.as_ref()).len());
            offset(values.values_slice().len() + bytes).map(|_| values.append_option(value))
        })?;
        Ok(Arc::new(values.finish()))
    }
}

/// Builds lists of text, which is all that functions of fixed kinds return.
pub(in crate::sql) struct List;

impl List {
    pub(in crate::sql) fn collect<'a>(
        rows: &Rows,
        value: impl FnMut(usize) -> Outcome<Option<Vec<Option<&'a str>>>>,
    ) -> Outcome<ArrayRef> {
        let (mut items, mut ends, mut bytes) = (Vec::new(), vec![0], 0);
        let nulls = rows.compute(value, |_, list| {
            bytes += list.iter().flatten().flatten().map(|item| item.len()).sum::<usize>();
            items.extend(list.into_iter().flatten());
            offset(bytes).and(offset(items.len())).map(|end| ends.push(end))
        })?;
        lists(OffsetBuffer::new(ends.into()), Arc::new(StringArray::from(items)), nulls)
    }
}

/// Arrow's offsets have 32 bits.
pub(in crate::sql) fn offset(size: usize) -> Outcome<i32> {
    i32::try_from(size).map_err(|_| "the values of one batch of rows would pass 2 GiB".to_owned())
}

/// A list that is NULL must have no items, so that no function fails on a value that is not there.
pub(in crate::sql) fn lists(
    offsets: OffsetBuffer<i32>,
    items: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Outcome<ArrayRef> {
    let item = Field::new_list_field(items.data_type().clone(), true);
    Ok(Arc::new(ListArray::try_new(item.into(), offsets, items, nulls).map_err(failed)?))
}

/// Structs with the names of `fields`. Where one is NULL, so must its children be.
pub(in crate::sql) fn structs(
    fields: &Fields,
    children: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
) -> Outcome<ArrayRef> {
    let fields = retyped(fields, children.iter().map(|child| child.data_type().clone()));
    Ok(Arc::new(StructArray::try_new(fields, children, nulls).map_err(failed)?))
}
