//! A segment's two files. One has only the centroids. The other has the entries by partition, and the codebook.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayData, FixedSizeListArray, UInt64Array, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field};
use prost::Message;
use serde::Deserialize;
use serde_json::json;
use tiltyard_commit::{Error, Result, Subject};

use super::model::Quantizer;
use super::shuffle::Entries;
use super::{Element, Ivf, Metric};
use crate::{FileReader, FileWriter, Files, unworkable};

const MODEL_FILE: &str = "index.idx";
const ENTRIES_FILE: &str = "auxiliary.idx";
/// In both files' metadata: the number of the buffer that has the [`Partitions`].
const PARTITIONS_KEY: &str = "lance:ivf";
const INDEX_KEY: &str = "lance:index";
const STORAGE_KEY: &str = "storage_metadata";

#[derive(Message)]
struct Details {
    #[prost(int32, tag = "1")]
    metric: i32,
    #[prost(message, optional, tag = "4")]
    quantized: Option<QuantizerDetails>,
    #[prost(message, optional, tag = "8")]
    flat: Option<()>,
}

#[derive(Message)]
struct QuantizerDetails {
    #[prost(uint32, tag = "1")]
    bits: u32,
    #[prost(uint32, tag = "2")]
    sub_vectors: u32,
}

#[derive(Message)]
struct Partitions {
    #[prost(uint64, repeated, tag = "2")]
    starts: Vec<u64>,
    #[prost(uint32, repeated, tag = "3")]
    lengths: Vec<u32>,
    #[prost(message, optional, tag = "4")]
    centroids: Option<Tensor>,
}

#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = "1")]
    element: i32,
    #[prost(uint32, repeated, tag = "2")]
    shape: Vec<u32>,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

impl Tensor {
    fn new(model: &Ivf, numbers: &[f32]) -> Self {
        let shape = vec![(numbers.len() / model.dimension) as u32, model.dimension as u32];
        let mut tensor = Self { element: if model.element == Element::Half { 1 } else { 2 }, shape, data: Vec::new() };
        model.element.encode(numbers, &mut tensor.data);
        tensor
    }

    fn element(&self) -> Option<Element> {
        [Element::Half, Element::Single].get(usize::try_from(self.element).ok()?.checked_sub(1)?).copied()
    }
}

#[derive(Deserialize)]
struct IndexNote {
    #[serde(rename = "type")]
    kind: String,
    distance_type: String,
}

#[derive(Deserialize)]
struct QuantizerNote {
    codebook_position: u32,
    nbits: usize,
    num_sub_vectors: usize,
    #[serde(default)]
    transposed: bool,
}

pub(super) fn details(model: &Ivf) -> Vec<u8> {
    let metric = [Metric::L2, Metric::Cosine, Metric::Dot].iter().take_while(|metric| **metric != model.metric).count();
    let quantized = model
        .quantizer
        .as_ref()
        .map(|it| QuantizerDetails { bits: it.bits as u32, sub_vectors: it.sub_vectors as u32 });
    Details { metric: metric as i32, flat: quantized.is_none().then_some(()), quantized }.encode_to_vec()
}

/// `bytes` holds lines of `length`. The result holds their first bytes, then their second ones, and so on.
pub(super) fn transpose(bytes: &[u8], length: usize) -> Vec<u8> {
    (0..length).flat_map(|column| bytes.iter().skip(column).step_by(length)).copied().collect()
}

/// The column of entries: its name, the type of its items, and how many an entry has.
fn entry_column(model: &Ivf) -> (&'static str, DataType, usize) {
    match model.quantizer {
        Some(_) => ("__pq_code", DataType::UInt8, model.entry_bytes()),
        None => ("flat", model.element.data_type(), model.dimension),
    }
}

pub(super) struct IvfWriter<'a> {
    model: &'a Ivf,
    files: &'a dyn Files,
    entries: Box<dyn FileWriter>,
    partitions: Partitions,
    rows: u64,
}

impl<'a> IvfWriter<'a> {
    pub(super) fn new(model: &'a Ivf, files: &'a dyn Files) -> Result<Self> {
        let (name, item, length) = entry_column(model);
        let entry = Field::new(name, DataType::new_fixed_size_list(item, length as i32, true), true);
        let entries = files.create(ENTRIES_FILE, vec![Field::new("_rowid", DataType::UInt64, true), entry])?;
        Ok(Self { model, files, entries, partitions: Partitions::default(), rows: 0 })
    }

    /// Adds the next partition. Its codes are stored by sub-vector, which is how a search reads them.
    pub(super) async fn write(&mut self, Entries { addresses, bytes }: Entries) -> Result<()> {
        let (_, item, length) = entry_column(self.model);
        let too_large = |_| Error::invalid_input("a partition has over 2^32 vectors: use more partitions");
        self.partitions.lengths.push(addresses.len().try_into().map_err(too_large)?);
        self.partitions.starts.push(self.rows);
        self.rows += addresses.len() as u64;

        let bytes = if self.model.quantizer.is_some() { transpose(&bytes, length) } else { bytes };
        let items =
            ArrayData::builder(item.clone()).len(addresses.len() * length).add_buffer(Buffer::from_slice_ref(bytes));
        let item = Arc::new(Field::new_list_field(item, true));
        let entries =
            items.build().and_then(|items| FixedSizeListArray::try_new(item, length as i32, make_array(items), None));
        self.entries.write(vec![Arc::new(UInt64Array::from(addresses)), Arc::new(entries.map_err(unworkable)?)]).await
    }

    pub(super) async fn finish(self) -> Result<()> {
        let Self { model, files, mut entries, partitions, .. } = self;
        let (metric, count) = (model.metric.to_string(), model.partitions());
        let buffer = entries.add_buffer(partitions.encode_to_vec().into()).await?;
        let (kind, storage) = match &model.quantizer {
            None => ("IVF_FLAT", json!({ "dim": model.dimension })),
            Some(Quantizer { sub_vectors, bits, codebook }) => {
                let position = entries.add_buffer(Tensor::new(model, codebook).encode_to_vec().into()).await?;
                let note = json!({
                    "codebook_position": position,
                    "nbits": bits,
                    "num_sub_vectors": sub_vectors,
                    "dimension": model.dimension,
                    "codebook_tensor": [],
                    "transposed": true,
                });
                ("IVF_PQ", note)
            }
        };
        entries.add_metadata("distance_type", &metric);
        entries.add_metadata(PARTITIONS_KEY, &buffer.to_string());
        entries.add_metadata(STORAGE_KEY, &json!([storage.to_string()]).to_string());
        entries.finish().await?;

        let mut file = files.create(MODEL_FILE, vec![Field::new("__flat_marker", DataType::UInt64, false)])?;
        let centroids = Some(Tensor::new(model, &model.centroids));
        let partitions = Partitions { starts: vec![0; count], lengths: vec![0; count], centroids };
        let buffer = file.add_buffer(partitions.encode_to_vec().into()).await?;
        file.add_metadata(INDEX_KEY, &json!({ "type": kind, "distance_type": metric }).to_string());
        file.add_metadata(PARTITIONS_KEY, &buffer.to_string());
        file.add_metadata("lance:flat", &json!(vec![""; count]).to_string());
        file.finish().await
    }
}

/// A segment's model, and where its entries are.
pub(super) struct Stored {
    pub(super) model: Arc<Ivf>,
    pub(super) entries: Box<dyn FileReader>,
    pub(super) partitions: Vec<Range<u64>>,
    pub(super) is_transposed: bool,
}

impl Stored {
    /// `None` for HNSW, other quantizers, other numbers, and the layout that has only one file.
    pub(super) async fn open(files: &dyn Files) -> Result<Option<Self>> {
        let (index, entries) = match futures::join!(files.open(MODEL_FILE), files.open(ENTRIES_FILE)) {
            (Ok(None) | Err(Error::Corrupt(_)), Err(absent)) if absent.is_not_found(Subject::File) => return Ok(None),
            (index, entries) => (index?, entries?),
        };
        let Some((index, entries)) = index.zip(entries) else { return Ok(None) };
        let corrupt = || Error::corrupt(format!("the index segment {files}"), "its two files describe no IVF index");
        let note: IndexNote = note_of(&*index, INDEX_KEY).ok_or_else(corrupt)?;
        let (Ok(metric), "IVF_FLAT" | "IVF_PQ") = (note.distance_type.parse(), note.kind.as_str()) else {
            return Ok(None);
        };
        let (centroids, places) = futures::try_join!(partitions_of(&*index), partitions_of(&*entries))?;
        let (centroids, places) = centroids.and_then(|it| it.centroids).zip(places).ok_or_else(corrupt)?;
        let Some(element) = centroids.element() else { return Ok(None) };
        let dimension = *centroids.shape.get(1).ok_or_else(corrupt)? as usize;
        let mut model = Ivf { metric, element, dimension, centroids: element.decode(&centroids.data), quantizer: None };

        let mut is_transposed = false;
        if note.kind == "IVF_PQ" {
            let note =
                note_of::<[String; 1]>(&*entries, STORAGE_KEY).and_then(|[note]| serde_json::from_str(&note).ok());
            let Some(QuantizerNote { codebook_position: position @ 1.., nbits, num_sub_vectors, transposed }) = note
            else {
                return Ok(None);
            };
            let codebook = Tensor::decode(entries.buffer(position).await?).map_err(|_| corrupt())?;
            let Some(codebook) = codebook.element().map(|element| element.decode(&codebook.data)) else {
                return Ok(None);
            };
            (model.quantizer, is_transposed) =
                (Some(Quantizer { sub_vectors: num_sub_vectors, bits: nbits, codebook }), transposed);
        }
        let model = Arc::new(model.checked().ok_or_else(corrupt)?);
        let (schema, (name, item, length)) = (entries.schema(), entry_column(&model));
        let has_columns = matches!(&schema.fields()[..], [addresses, entry]
            if *addresses.data_type() == DataType::UInt64 && entry.name() == name
                && matches!(entry.data_type(), DataType::FixedSizeList(of, size) if *of.data_type() == item && *size as usize == length));
        let place = |(start, length): (&u64, &u32)| *start..start.saturating_add((*length).into());
        let partitions: Vec<_> = places.starts.iter().zip(&places.lengths).map(place).collect();
        let end = partitions
            .iter()
            .filter(|rows| !rows.is_empty())
            .try_fold(0, |end, rows| (rows.start == end).then_some(rows.end));
        if partitions.len() != model.partitions() || end != Some(entries.rows()) {
            return Err(corrupt());
        }
        Ok(has_columns.then_some(Self { model, entries, partitions, is_transposed }))
    }
}

fn note_of<T: serde::de::DeserializeOwned>(file: &dyn FileReader, key: &str) -> Option<T> {
    serde_json::from_str(file.schema().metadata.get(key)?).ok()
}

async fn partitions_of(file: &dyn FileReader) -> Result<Option<Partitions>> {
    let Some(buffer) = note_of(file, PARTITIONS_KEY) else { return Ok(None) };
    Ok(Partitions::decode(file.buffer(buffer).await?).ok())
}
