//! Turns the descriptors in a data file into values.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, LargeBinaryArray, RecordBatch, StringArray, StructArray, UInt64Array, make_array,
};
use arrow::datatypes::{DataType, Field, Schema, UInt8Type, UInt32Type, UInt64Type};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lance_core::datatypes::{BLOB_DESC_LANCE_FIELD, Field as LanceField, Schema as LanceSchema};
use tiltyard_commit::object_store::path::Path;
use tiltyard_commit::{Error, Result, Storage};
use tiltyard_format::names::{sidecar_directory, sidecar_name};
use tiltyard_format::pb;

use super::nesting::{blobs_in, rebuilt};
use super::{MAX_LOADED_BYTES, is_reference, kind, read_range, reference_to};
use crate::codec::Allowance;
use crate::scan::unworkable;
use crate::view::View;

/// Blobs closer than this are fetched in one request.
const GAP_BYTES: u64 = 16 << 10;
const PARALLEL_REQUESTS: usize = 16;

/// A data file, as the home of blobs.
pub(crate) struct BlobFile {
    view: View,
    file: pb::DataFile,
}

/// Where one blob is.
enum Place {
    Stored(Arc<Storage>, Range<u64>),
    External(String, Option<(u64, u64)>),
}

struct Descriptor<'a> {
    kind: u8,
    position: u64,
    size: u64,
    id: u32,
    uri: &'a str,
}

impl BlobFile {
    pub(crate) fn new(view: &View, file: &pb::DataFile) -> Self {
        Self { view: view.clone(), file: file.clone() }
    }

    /// `fields` with their descriptors in the place of their blobs, of both kinds or only of that with sidecars.
    ///
    /// Lance can give a column the newer kind without rewriting it, so `is_older` says what the file has for a field.
    pub(crate) fn descriptors(
        fields: &LanceSchema,
        of_both_kinds: bool,
        is_older: &dyn Fn(i32) -> bool,
    ) -> LanceSchema {
        let mut fields = fields.clone();
        let mut open: Vec<&mut LanceField> = fields.fields.iter_mut().collect();
        while let Some(field) = open.pop() {
            if field.is_blob_v2() && is_older(field.id) {
                (field.children, field.metadata) = (Vec::new(), BLOB_DESC_LANCE_FIELD.metadata.clone());
                field.unloaded_mut();
            } else if field.is_blob_v2() || of_both_kinds && field.is_blob() {
                field.unloaded_mut();
            } else {
                open.extend(&mut field.children);
            }
        }
        fields
    }

    /// The bytes of the older kind of blobs that some descriptors stand for.
    pub(crate) fn described_bytes(descriptors: &dyn Array) -> u64 {
        match descriptors.as_struct_opt().and_then(|it| it.column_by_name("size")?.as_primitive_opt::<UInt64Type>()) {
            Some(sizes) => sizes.iter().flatten().fold(0, u64::saturating_add),
            None => {
                let children = descriptors.to_data().child_data().to_vec();
                children.into_iter().map(|child| Self::described_bytes(&make_array(child))).fold(0, u64::saturating_add)
            }
        }
    }

    /// `batch`, which has the [descriptors](Self::descriptors) of `fields`, with their values.
    pub(crate) async fn load(
        &self,
        fields: &LanceSchema,
        batch: &RecordBatch,
        allowance: &Allowance,
    ) -> Result<RecordBatch> {
        let (fields, mut loaded) = (Schema::from(fields).fields, Vec::new());
        let found: Vec<_> =
            fields.iter().zip(batch.columns()).flat_map(|(field, column)| blobs_in(field, column)).collect();
        for (field, descriptors) in found {
            loaded.push(self.values(&field, &descriptors, allowance).await?);
        }
        rebuilt(&fields, batch, loaded).map_err(unworkable)
    }

    async fn values(&self, field: &Field, descriptors: &ArrayRef, allowance: &Allowance) -> Result<ArrayRef> {
        let DataType::Struct(parts) = field.data_type() else { return Err(self.malformed()) };
        let places = self.places(descriptors)?;
        let small: Vec<(&Arc<Storage>, &Range<u64>)> = places.iter().flatten().filter_map(Place::small).collect();
        allowance.foresee(small.iter().map(|(_, range)| range.end - range.start).sum());
        allowance.check().map_err(Error::internal)?;
        let mut fetched = self.fetch(&small).await?.into_iter();
        let data: LargeBinaryArray =
            places.iter().map(|place| place.as_ref()?.small().and_then(|_| fetched.next())).collect();
        let uri = |place: &Option<Place>| match place.as_ref().filter(|place| place.small().is_none())? {
            Place::Stored(file, range) => Some(reference_to(file, range)),
            Place::External(uri, _) => Some(uri.clone()),
        };
        let range = |place: &Option<Place>| if let Some(Place::External(_, range)) = place { *range } else { None };
        if parts.len() == 2 && places.iter().any(|place| range(place).is_some()) {
            return Err(Error::unsupported(format!(
                "column `{}` has parts of external blobs, but no fields for them",
                field.name()
            )));
        }
        let mut children: Vec<ArrayRef> = vec![
            Arc::new(data),
            Arc::new(places.iter().map(uri).collect::<StringArray>()),
            Arc::new(places.iter().map(|place| Some(range(place)?.0)).collect::<UInt64Array>()),
            Arc::new(places.iter().map(|place| Some(range(place)?.1)).collect::<UInt64Array>()),
        ];
        children.truncate(parts.len());
        Ok(Arc::new(StructArray::try_new(parts.clone(), children, descriptors.nulls().cloned()).map_err(unworkable)?))
    }

    fn places(&self, descriptors: &ArrayRef) -> Result<Vec<Option<Place>>> {
        let descriptor = |row| {
            let column = |name| descriptors.as_struct_opt()?.column_by_name(name);
            let number = |name| Some(column(name)?.as_primitive_opt::<UInt64Type>()?.value(row));
            if column("kind").is_none() && self.file.file_minor_version > 0 {
                return Some(Descriptor {
                    kind: kind::INLINE,
                    position: number("position")?,
                    size: number("size")?,
                    id: 0,
                    uri: "",
                });
            }
            Some(Descriptor {
                kind: column("kind")?.as_primitive_opt::<UInt8Type>()?.value(row),
                position: number("position")?,
                size: number("size")?,
                id: column("blob_id")?.as_primitive_opt::<UInt32Type>()?.value(row),
                uri: column("blob_uri")?.as_string_opt::<i32>()?.value(row),
            })
        };
        let mut last = None;
        let mut place = |row| {
            let Descriptor { kind, position, size, id, uri } = descriptor(row).ok_or_else(|| self.malformed())?;
            if kind == kind::EXTERNAL {
                let uri =
                    if id == 0 { uri.to_owned() } else { self.view.base(Some(id))?.child(uri)?.url().to_string() };
                // Once read, it would pass for a reference to a table's own bytes.
                return (!is_reference(&uri))
                    .then(|| Place::External(uri, (size > 0).then_some((position, size))))
                    .ok_or_else(|| self.malformed());
            }
            let file = match last.take().filter(|(key, _)| *key == (kind, id, uri)) {
                Some((_, file)) => file,
                None => Arc::new(self.file_of(kind, id, uri)?),
            };
            last = Some(((kind, id, uri), file.clone()));
            Ok(Place::Stored(file, position..position.checked_add(size).ok_or_else(|| self.malformed())?))
        };
        (0..descriptors.len()).map(|row| descriptors.is_valid(row).then(|| place(row)).transpose()).collect()
    }

    fn file_of(&self, kind: u8, id: u32, uri: &str) -> Result<Storage> {
        let (storage, path) = self.view.data_file(&self.file)?;
        let own = path.prefix_match(storage.root()).ok_or_else(|| self.malformed())?.collect::<Path>().to_string();
        match kind {
            kind::INLINE => storage.child(&own),
            kind::PACKED | kind::DEDICATED => {
                storage.child(&format!("{}/{}", sidecar_directory(&own), sidecar_name(id)))
            }
            kind::MANAGED => self.view.base(self.file.base_id)?.child(uri),
            kind::MANAGED_IN_BASE => self.view.base(Some(id))?.child(uri),
            _ => Err(Error::unsupported(format!("{} has a blob of the unknown kind {kind}", storage.describe(&path)))),
        }
    }

    /// Neighbours share a request.
    async fn fetch(&self, blobs: &[(&Arc<Storage>, &Range<u64>)]) -> Result<Vec<Bytes>> {
        let follows = |(file, range): &(&Arc<Storage>, &Range<u64>),
                       (next_file, next): &(&Arc<Storage>, &Range<u64>)| {
            file.root() == next_file.root() && next.start.checked_sub(range.end).is_some_and(|gap| gap <= GAP_BYTES)
        };
        let mut requests = Vec::new();
        for run in blobs.chunk_by(follows) {
            let (file, span) = (run[0].0, run[0].1.start..run[run.len() - 1].1.end);
            requests.push(async move {
                let bytes = match self.view.unsent(file.root()).filter(|whole| span.end <= whole.len() as u64) {
                    Some(whole) => whole.slice(span.start as usize..span.end as usize),
                    None => read_range(file, file.root(), span.clone()).await?,
                };
                let part = |range: &Range<u64>| {
                    bytes.slice((range.start - span.start) as usize..(range.end - span.start) as usize)
                };
                Ok::<_, Error>(run.iter().map(|(_, range)| part(range)).collect::<Vec<_>>())
            });
        }
        stream::iter(requests).buffered(PARALLEL_REQUESTS).try_concat().await
    }

    fn malformed(&self) -> Error {
        Error::corrupt(
            format_args!("the data file {} of {}", self.file.path, self.view.storage()),
            "a blob's descriptor is malformed",
        )
    }
}

impl Place {
    fn small(&self) -> Option<(&Arc<Storage>, &Range<u64>)> {
        match self {
            Self::Stored(file, range) if range.end - range.start <= MAX_LOADED_BYTES => Some((file, range)),
            _ => None,
        }
    }
}
