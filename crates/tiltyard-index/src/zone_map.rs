//! ZONEMAP: the least and the greatest key of each run of rows. It only rules zones out.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, RecordBatch, UInt32Array, UInt64Array, new_null_array,
};
use arrow::compute::{cast, concat, filter_record_batch, take};
use arrow::datatypes::{DataType, Field, Float64Type, UInt32Type, UInt64Type};
use arrow::error::ArrowError;
use async_trait::async_trait;
use futures::TryStreamExt;
use prost::Message;
use roaring::{RoaringBitmap, RoaringTreemap};
use tiltyard_commit::{Error, Result};

use crate::addresses::{address, fragment_of};
use crate::probe::comparator;
use crate::{
    Chunk, Chunks, Family, FileWriter, Files, Format, KeySearch, Kind, Moves, Probe, Resources, Search, Segment,
    Wanted, unworkable,
};

const FILE: &str = "zonemap.lance";
const ZONE_ROWS: u32 = 8192;

/// Bounds for each zone of 8,192 rows, for a column whose values follow the order of the rows, as times often do.
#[derive(Clone, Copy, Debug)]
pub struct ZoneMap;

#[derive(Message)]
struct Details {
    #[prost(uint64, tag = "1")]
    rows_per_zone: u64,
}

fn columns(key_type: &DataType) -> Vec<Field> {
    let bounds = ["min", "max"].map(|name| Field::new(name, key_type.clone(), true));
    let counts =
        ["null_count", "nan_count", "negative_nan_count"].map(|name| Field::new(name, DataType::UInt32, false));
    let place = ["fragment_id", "zone_start", "zone_length"].map(|name| Field::new(name, DataType::UInt64, false));
    bounds.into_iter().chain(counts).chain(place).collect()
}

#[async_trait]
impl Kind for ZoneMap {
    fn format(&self) -> Format {
        let details = Details { rows_per_zone: ZONE_ROWS.into() }.encode_to_vec();
        Format { type_url: "/lance.table.ZoneMapIndexDetails", details, version: 1 }
    }

    async fn write(&self, key_type: &DataType, rows: Chunks<'_>, files: &dyn Files, _: &Resources) -> Result<()> {
        finish_with(files.create(FILE, columns(key_type))?, rows).await
    }
}

async fn finish_with(mut file: Box<dyn FileWriter>, mut rows: Chunks<'_>) -> Result<()> {
    let mut open: Option<Zone> = None;
    while let Some(Chunk { keys, addresses }) = rows.try_next().await? {
        let mut row = 0;
        while row < keys.len() {
            let start = addresses.value(row);
            let length = (keys.len() - row).min((ZONE_ROWS - start as u32 % ZONE_ROWS) as usize);
            if let Some(zone) =
                open.take_if(|zone| zone.start + zone.rows != start || (start as u32).is_multiple_of(ZONE_ROWS))
            {
                file.write(zone.into_row()).await?;
            }
            let zone = open.get_or_insert_with(|| Zone::new(start, keys.data_type()));
            zone.add(&keys.slice(row, length)).map_err(unworkable)?;
            row += length;
        }
    }
    if let Some(zone) = open {
        file.write(zone.into_row()).await?;
    }
    file.add_metadata("rows_per_zone", &ZONE_ROWS.to_string());
    file.finish().await
}

struct Zone {
    start: u64,
    rows: u64,
    /// The least and the greatest key that is neither null nor NaN, or two nulls.
    bounds: ArrayRef,
    nulls: u32,
    nans: u32,
    negative_nans: u32,
}

impl Zone {
    fn new(start: u64, key_type: &DataType) -> Self {
        Self { start, rows: 0, bounds: new_null_array(key_type, 2), nulls: 0, nans: 0, negative_nans: 0 }
    }

    fn add(&mut self, keys: &ArrayRef) -> Result<(), ArrowError> {
        self.rows += keys.len() as u64;
        self.nulls += keys.null_count() as u32;
        let all = concat(&[&self.bounds, keys])?;
        let floats = all.data_type().is_floating().then(|| cast(&all, &DataType::Float64)).transpose()?;
        let (compare, mut bounds) = (comparator(&all, &all)?, None);
        for row in (0..all.len()).filter(|row| all.is_valid(*row)) {
            if let Some(nan) =
                floats.as_ref().map(|it| it.as_primitive::<Float64Type>().value(row)).filter(|it| it.is_nan())
            {
                self.nans += 1;
                self.negative_nans += u32::from(nan.is_sign_negative());
                continue;
            }
            match bounds.get_or_insert([row, row]) {
                [least, _] if compare(row, *least).is_lt() => *least = row,
                [_, greatest] if compare(row, *greatest).is_gt() => *greatest = row,
                _ => {}
            }
        }
        if let Some(rows) = bounds {
            self.bounds = take(&all, &UInt32Array::from_iter_values(rows.map(|row| row as u32)), None)?;
        }
        Ok(())
    }

    fn into_row(self) -> Vec<ArrayRef> {
        let counts =
            [self.nulls, self.nans, self.negative_nans].map(|count| Arc::new(UInt32Array::from(vec![count])) as _);
        let place = [fragment_of(self.start).into(), self.start & u64::from(u32::MAX), self.rows];
        let place = place.map(|number| Arc::new(UInt64Array::from(vec![number])) as _);
        [self.bounds.slice(0, 1), self.bounds.slice(1, 1)].into_iter().chain(counts).chain(place).collect()
    }
}

/// An open segment, all in memory. Its pages are its zones.
pub(crate) struct Zones {
    /// With the [`columns`], in their order.
    zones: RecordBatch,
    /// Each zone's fragment, and its first and last offset there.
    places: Vec<(u32, u32, u32)>,
}

impl Zones {
    pub(crate) async fn open(files: &dyn Files) -> Result<Option<Self>> {
        let Some(file) = files.open(FILE).await? else { return Ok(None) };
        let (schema, corrupt) = (file.schema(), || Error::corrupt(file.name(), "it is not a list of zones"));
        let key_type = schema.field_with_name("min").map_err(|_| corrupt())?.data_type();
        if !Family::ZoneMap.takes(key_type) {
            return Ok(None);
        }
        let position = |wanted: &Field| {
            schema.column_with_name(wanted.name()).filter(|(_, it)| it.data_type() == wanted.data_type())
        };
        let positions: Option<Vec<_>> = columns(key_type).iter().map(|wanted| Some(position(wanted)?.0)).collect();
        let zones = file.read(0..file.rows()).await?.project(&positions.ok_or_else(corrupt)?).map_err(unworkable)?;
        let number = |column, zone| u32::try_from(zones.column(column).as_primitive::<UInt64Type>().value(zone)).ok();
        let place = |zone| {
            let first = number(6, zone)?;
            Some((number(5, zone)?, first, first.checked_add(number(7, zone)?.checked_sub(1)?)?))
        };
        let places = (0..zones.num_rows()).map(place).collect::<Option<_>>().ok_or_else(corrupt)?;
        Ok(Some(Self { zones, places }))
    }

    fn candidates(&self, probe: &Probe) -> Result<Wanted, ArrowError> {
        let has_any = |keys: ArrayRef| probe.overlaps(&keys, &keys).map(|has| (0..keys.len()).any(has));
        let wants_null = has_any(new_null_array(self.key_type(), 1))?;
        let nans = || cast(&Float64Array::from(vec![-f64::NAN, f64::NAN]), self.key_type());
        let wants_nan = self.key_type().is_floating() && has_any(nans()?)?;
        let has = |column, zone| self.zones.column(column).as_primitive::<UInt32Type>().value(zone) > 0;
        let (least, greatest) = (self.zones.column(0), self.zones.column(1));
        let overlaps = probe.overlaps(least, greatest)?;
        let may_match = |zone: &usize| match (least.is_valid(*zone), greatest.is_valid(*zone)) {
            _ if wants_null && has(2, *zone) || wants_nan && has(3, *zone) => true,
            (true, true) => overlaps(*zone),
            (has_least, has_greatest) => has_least || has_greatest,
        };
        Ok((0..self.places.len()).filter(may_match).map(|zone| (zone, Vec::new())).collect())
    }
}

#[async_trait]
impl KeySearch for Zones {
    fn pages(&self) -> usize {
        self.places.len()
    }

    fn is_exact(&self) -> bool {
        false
    }

    fn locate(&self, probe: &Probe) -> Result<Wanted> {
        self.candidates(probe).map_err(unworkable)
    }

    async fn find(&self, _: &Probe, wanted: &Wanted, fragments: &RoaringBitmap) -> Result<RoaringTreemap> {
        let mut rows = RoaringTreemap::new();
        for &(fragment, first, last) in wanted.keys().filter_map(|zone| self.places.get(*zone)) {
            if fragments.contains(fragment) {
                rows.insert_range(address(fragment, first)..=address(fragment, last));
            }
        }
        Ok(rows)
    }
}

#[async_trait]
impl Segment for Zones {
    fn key_type(&self) -> &DataType {
        self.zones.column(0).data_type()
    }

    fn search(&self) -> Search<'_> {
        Search::Keys(self)
    }

    async fn fragments(&self) -> Result<RoaringBitmap> {
        Ok(self.places.iter().map(|(fragment, ..)| *fragment).collect())
    }

    async fn remap(&self, moves: &Moves, moved: Chunks<'_>, files: &dyn Files) -> Result<()> {
        let stays: BooleanArray = self.places.iter().map(|(fragment, ..)| Some(moves.keeps(*fragment))).collect();
        let mut file = files.create(FILE, columns(self.key_type()))?;
        file.write(filter_record_batch(&self.zones, &stays).map_err(unworkable)?.columns().to_vec()).await?;
        finish_with(file, moved).await
    }
}
