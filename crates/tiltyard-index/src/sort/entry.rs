//! Keys with their row addresses, in forms that sort quickly and in the order of a BTREE's files.

use std::io::{self, Read, Write};

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};

const TOP_BIT: u64 = 1 << 63;

/// A key that is not null, and its row's address. Entries are ordered by key, and then by address.
pub(super) trait Entry: Ord + Sized + Send + 'static {
    /// Appends one entry per key. `keys` has no nulls.
    fn encode(keys: &ArrayRef, addresses: &[u64], entries: &mut Vec<Self>) -> Result<(), ArrowError>;
    fn decode_keys(entries: &[Self], data_type: &DataType) -> Result<ArrayRef, ArrowError>;
    fn address(&self) -> u64;
    /// The memory it takes up, on the heap too.
    fn size(&self) -> usize;
    fn write(&self, spill: &mut impl Write) -> io::Result<()>;
    fn read(spill: &mut impl Read) -> io::Result<Self>;
}

/// A key of up to 64 bits above its address, so that one integer comparison orders both.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Narrow(u128);

impl Narrow {
    pub(super) fn holds(data_type: &DataType) -> bool {
        *data_type == DataType::Boolean || data_type.primitive_width().is_some_and(|bytes| bytes <= 8)
    }

    fn encode_as<T: ArrowNativeType + Into<u64>>(keys: &ArrayData, addresses: &[u64], entries: &mut Vec<Self>) {
        let (sign, shift) = (Sign::of(keys.data_type()), 64 - 8 * size_of::<T>());
        entries.extend(keys.buffer::<T>(0).iter().zip(addresses).map(|(key, address)| {
            Self(u128::from(sign.to_ordered((*key).into() << shift)) << 64 | u128::from(*address))
        }));
    }

    fn decode_as<T: ArrowNativeType>(entries: &[Self], sign: Sign, narrow: impl Fn(u64) -> T) -> Buffer {
        let shift = 64 - 8 * size_of::<T>();
        let keys = entries.iter().map(|entry| narrow(sign.to_native((entry.0 >> 64) as u64) >> shift));
        keys.collect::<ScalarBuffer<T>>().into_inner()
    }
}

impl Entry for Narrow {
    fn encode(keys: &ArrayRef, addresses: &[u64], entries: &mut Vec<Self>) -> Result<(), ArrowError> {
        match keys.data_type().primitive_width() {
            None => return Self::encode(&cast(keys, &DataType::UInt8)?, addresses, entries),
            Some(1) => Self::encode_as::<u8>(&keys.to_data(), addresses, entries),
            Some(2) => Self::encode_as::<u16>(&keys.to_data(), addresses, entries),
            Some(4) => Self::encode_as::<u32>(&keys.to_data(), addresses, entries),
            Some(_) => Self::encode_as::<u64>(&keys.to_data(), addresses, entries),
        }
        Ok(())
    }

    fn decode_keys(entries: &[Self], data_type: &DataType) -> Result<ArrayRef, ArrowError> {
        let sign = Sign::of(data_type);
        let keys = match data_type.primitive_width() {
            None => return cast(&Self::decode_keys(entries, &DataType::UInt8)?, data_type),
            Some(1) => Self::decode_as(entries, sign, |bits| bits as u8),
            Some(2) => Self::decode_as(entries, sign, |bits| bits as u16),
            Some(4) => Self::decode_as(entries, sign, |bits| bits as u32),
            Some(_) => Self::decode_as(entries, sign, |bits| bits),
        };
        ArrayData::builder(data_type.clone()).len(entries.len()).add_buffer(keys).build().map(make_array)
    }

    fn address(&self) -> u64 {
        self.0 as u64
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }

    fn write(&self, spill: &mut impl Write) -> io::Result<()> {
        spill.write_all(&self.0.to_le_bytes())
    }

    fn read(spill: &mut impl Read) -> io::Result<Self> {
        read_array(spill).map(|bytes| Self(u128::from_le_bytes(bytes)))
    }
}

/// How a number's bits, moved to the top of a `u64`, map to an unsigned integer of the same order.
#[derive(Clone, Copy)]
enum Sign {
    Unsigned,
    TwosComplement,
    /// IEEE 754 total order.
    Float,
}

impl Sign {
    fn of(data_type: &DataType) -> Self {
        match data_type {
            _ if data_type.is_unsigned_integer() => Self::Unsigned,
            _ if data_type.is_floating() => Self::Float,
            _ => Self::TwosComplement,
        }
    }

    fn to_ordered(self, bits: u64) -> u64 {
        match self {
            Self::Unsigned => bits,
            Self::Float if bits & TOP_BIT != 0 => !bits,
            Self::Float | Self::TwosComplement => bits ^ TOP_BIT,
        }
    }

    fn to_native(self, ordered: u64) -> u64 {
        match self {
            Self::Unsigned => ordered,
            Self::Float if ordered & TOP_BIT == 0 => !ordered,
            Self::Float | Self::TwosComplement => ordered ^ TOP_BIT,
        }
    }
}

/// A key of any size, in Arrow's byte-comparable row format.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wide {
    /// The start of `key`, which settles most comparisons without a cache miss.
    prefix: u128,
    key: Box<[u8]>,
    address: u64,
}

impl Wide {
    /// What an allocator adds to each allocation, roughly.
    const ALLOCATION_OVERHEAD: usize = 16;

    fn new(key: Box<[u8]>, address: u64) -> Self {
        let mut prefix = [0; 16];
        prefix.iter_mut().zip(&key).for_each(|(to, from)| *to = *from);
        Self { prefix: u128::from_be_bytes(prefix), key, address }
    }

    fn converter(data_type: &DataType) -> Result<RowConverter, ArrowError> {
        RowConverter::new(vec![SortField::new(data_type.clone())])
    }
}

impl Entry for Wide {
    fn encode(keys: &ArrayRef, addresses: &[u64], entries: &mut Vec<Self>) -> Result<(), ArrowError> {
        let rows = Self::converter(keys.data_type())?.convert_columns(std::slice::from_ref(keys))?;
        entries.extend(rows.iter().zip(addresses).map(|(row, address)| Self::new(row.data().into(), *address)));
        Ok(())
    }

    fn decode_keys(entries: &[Self], data_type: &DataType) -> Result<ArrayRef, ArrowError> {
        let converter = Self::converter(data_type)?;
        let parser = converter.parser();
        let mut columns = converter.convert_rows(entries.iter().map(|entry| parser.parse(&entry.key)))?;
        columns.pop().ok_or_else(|| ArrowError::ComputeError("the keys were not decoded".to_owned()))
    }

    fn address(&self) -> u64 {
        self.address
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.key.len() + Self::ALLOCATION_OVERHEAD
    }

    fn write(&self, spill: &mut impl Write) -> io::Result<()> {
        spill.write_all(&self.address.to_le_bytes())?;
        spill.write_all(&u32::try_from(self.key.len()).map_err(io::Error::other)?.to_le_bytes())?;
        spill.write_all(&self.key)
    }

    fn read(spill: &mut impl Read) -> io::Result<Self> {
        let address = u64::from_le_bytes(read_array(spill)?);
        let mut key = vec![0; u32::from_le_bytes(read_array(spill)?) as usize];
        spill.read_exact(&mut key)?;
        Ok(Self::new(key.into(), address))
    }
}

fn read_array<const N: usize>(spill: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    spill.read_exact(&mut bytes)?;
    Ok(bytes)
}
