//! The files of index segments, as another program might have left them.

use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, FixedSizeListArray, Float64Array, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prost::Message;
use tiltyard_commit::Result;
use tiltyard_index::{
    Chunk, Cut, Family, Ivf, Kind, Moves, PageCache, Probe, Resources, Search, Training, VectorQuery, address,
};

use crate::block_on_codec;
use crate::segment_files::{Directory, File};

const FAMILIES: [Family; 4] = [Family::BTree, Family::Bitmap, Family::ZoneMap, Family::Vector];

#[derive(Message)]
struct Stored {
    /// A position in [`FAMILIES`].
    #[prost(uint32, tag = "1")]
    family: u32,
    #[prost(message, repeated, tag = "2")]
    files: Vec<File>,
}

/// The input is a segment, or a model of a vector index.
pub(crate) fn segment(input: &[u8]) -> bool {
    if Ivf::from_bytes(input).is_ok() {
        return true;
    }
    let Ok(Stored { family, files }) = Stored::decode(input) else { return false };
    let Some(family) = FAMILIES.get(family as usize) else { return false };
    block_on_codec(exercise(*family, Directory(Arc::new(Mutex::new(files))))).is_ok_and(|is_open| is_open)
}

/// Searches, verifies and remaps.
async fn exercise(family: Family, files: Directory) -> Result<bool> {
    let Some(segment) = family.open(&files, &PageCache::default()).await? else { return Ok(false) };
    match (segment.search(), segment.key_type()) {
        (Search::Keys(keys), key_type) => {
            let wanted = cast(&StringArray::from(vec![None, Some("1"), Some("3")]), key_type).unwrap();
            let probe = Probe::new(wanted, vec![Cut::Before(0)..Cut::After(1), Cut::Before(2)..Cut::End]);
            keys.find(&probe, &keys.locate(&probe)?, &[0, 1].into()).await?;
        }
        (Search::Vectors(vectors), DataType::FixedSizeList(_, dimension)) => {
            let vector = vec![0.5; *dimension as usize];
            vectors.nearest(VectorQuery { vector: &vector, rows: 3, probes: 1, admits: &|_| true }).await?;
        }
        (Search::Vectors(_), _) => return Ok(false),
    }
    segment.fragments().await?;
    let mut moves = Moves::keeping([0].into());
    moves.add_group(vec![(1, 6, Arc::new([2].into()))], &[(2, 5)]);
    segment.remap(&moves, stream::empty().boxed(), &Directory::default()).await.map(|()| true)
}

fn rows(keys: &ArrayRef) -> BoxStream<'static, Result<Chunk>> {
    let addresses = (0..keys.len() as u32).map(|offset| address(1, offset)).collect();
    stream::iter([Ok(Chunk { keys: keys.clone(), addresses })]).boxed()
}

async fn example(family: usize, kind: &dyn Kind, keys: &ArrayRef) -> Vec<u8> {
    let (files, resources) =
        (Directory::default(), Resources { memory_bytes: 1 << 20, spill_directory: std::env::temp_dir() });
    kind.write(keys.data_type(), rows(keys), &files, &resources).await.unwrap();
    Stored { family: family as u32, files: files.0.lock().unwrap().clone() }.encode_to_vec()
}

pub(crate) fn segments() -> Vec<Vec<u8>> {
    let scalars: [ArrayRef; 3] = [
        Arc::new(Int64Array::from(vec![Some(3), None, Some(1), Some(3)])),
        Arc::new(Float64Array::from(vec![f64::NAN, -0.0, 2.5])),
        Arc::new(StringArray::from(vec!["b", "", "a"])),
    ];
    let vectors = (0..6).map(|row| Some([Some(row as f32), Some(1.0)]));
    let vectors: ArrayRef = Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 2));
    block_on_codec(async {
        let mut examples = Vec::new();
        for (number, kind) in FAMILIES.iter().filter_map(|family| family.kind()).enumerate() {
            for keys in &scalars {
                examples.push(example(number, &*kind, keys).await);
            }
        }
        for is_quantized in [false, true] {
            let training = Training { is_quantized, partitions: Some(2), ..Training::default() };
            let model = training.train(vectors.data_type(), 6, rows(&vectors), rows(&vectors)).await.unwrap();
            examples.extend([example(3, &model, &vectors).await, model.to_bytes()]);
        }
        examples
    })
}
