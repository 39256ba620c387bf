//! The bytes of sequences of row ids and of versions.

use std::ops::Range;

use prost::{Message, Oneof};

use super::Runs;
use crate::{Error, Result};

/// About what a segment of its own takes.
const SEGMENT_BYTES: u64 = 16;

#[derive(Message)]
struct Ids {
    #[prost(message, repeated, tag = "1")]
    segments: Vec<Segment>,
}

#[derive(Message)]
struct Versions {
    #[prost(message, repeated, tag = "1")]
    runs: Vec<VersionRun>,
}

#[derive(Message)]
struct VersionRun {
    /// Only its length counts.
    #[prost(message, optional, tag = "1")]
    span: Option<Segment>,
    #[prost(uint64, tag = "2")]
    version: u64,
}

#[derive(Message)]
struct Segment {
    #[prost(oneof = "Shape", tags = "1, 2, 3, 4, 5")]
    shape: Option<Shape>,
}

#[derive(Oneof)]
enum Shape {
    #[prost(message, tag = "1")]
    Range(Span),
    /// The details are an [`Array`] of the ids that are left out.
    #[prost(message, tag = "2")]
    WithHoles(Span),
    /// The details have a bit for each id, the least significant first.
    #[prost(message, tag = "3")]
    WithBitmap(Span),
    #[prost(message, tag = "4")]
    Sorted(Array),
    #[prost(message, tag = "5")]
    Unsorted(Array),
}

#[derive(Message)]
struct Span {
    #[prost(uint64, tag = "1")]
    start: u64,
    #[prost(uint64, tag = "2")]
    end: u64,
    #[prost(bytes = "vec", tag = "3")]
    details: Vec<u8>,
}

#[derive(Message)]
struct Array {
    #[prost(oneof = "Width", tags = "1, 2, 3")]
    width: Option<Width>,
}

#[derive(Oneof)]
enum Width {
    #[prost(message, tag = "1")]
    U16(Offsets),
    #[prost(message, tag = "2")]
    U32(Offsets),
    #[prost(message, tag = "3")]
    U64(Offsets),
}

#[derive(Message)]
struct Offsets {
    #[prost(uint64, tag = "1")]
    base: u64,
    #[prost(bytes = "vec", tag = "2")]
    little_endian: Vec<u8>,
}

pub(super) fn decode_ids(bytes: &[u8]) -> Result<Runs<1>> {
    let mut ids = Runs::default();
    Ids::decode(bytes)?.segments.iter().try_for_each(|segment| segment.add_to(&mut ids))?;
    Ok(ids)
}

pub(super) fn decode_versions(bytes: &[u8]) -> Result<Runs<0>> {
    let mut versions = Runs::default();
    for run in Versions::decode(bytes)?.runs {
        let mut span = Runs::default();
        run.span.ok_or_else(malformed)?.add_to(&mut span)?;
        versions.push(run.version, span.rows());
    }
    Ok(versions)
}

pub(super) fn encode_versions(versions: &Runs<0>) -> Vec<u8> {
    let run = |(rows, version)| VersionRun { span: Some(Segment::range(rows)), version };
    Versions { runs: versions.all().map(run).collect() }.encode_to_vec()
}

/// Each ascending stretch gets the shape that is smallest for it.
pub(super) fn encode_ids(ids: &Runs<1>) -> Vec<u8> {
    let runs: Vec<Range<u64>> = ids.all().map(|(rows, first)| first..first + (rows.end - rows.start)).collect();
    let (mut segments, mut loose) = (Vec::new(), Vec::new());
    for stretch in runs.chunk_by(|one, next| one.end <= next.start) {
        let span = stretch[0].start..stretch[stretch.len() - 1].end;
        let as_ranges = SEGMENT_BYTES * stretch.len() as u64;
        let as_bitmap = SEGMENT_BYTES + (span.end - span.start).div_ceil(8);
        let as_array = 4 * stretch.iter().map(|run| run.end - run.start).sum::<u64>();
        if runs.len() > 1 && as_array < as_ranges.min(as_bitmap) {
            loose.extend(stretch.iter().cloned().flatten());
            continue;
        }
        segments.extend(Segment::array(&std::mem::take(&mut loose)));
        if as_ranges <= as_bitmap {
            segments.extend(stretch.iter().cloned().map(Segment::range));
        } else {
            segments.push(Segment::bitmap(span, stretch));
        }
    }
    segments.extend(Segment::array(&loose));
    Ids { segments }.encode_to_vec()
}

impl Segment {
    fn range(Range { start, end }: Range<u64>) -> Self {
        Self { shape: Some(Shape::Range(Span { start, end, details: Vec::new() })) }
    }

    fn bitmap(Range { start, end }: Range<u64>, runs: &[Range<u64>]) -> Self {
        let mut details = vec![0; (end - start).div_ceil(8) as usize];
        runs.iter().cloned().flatten().for_each(|id| details[(id - start) as usize / 8] |= 1 << ((id - start) % 8));
        Self { shape: Some(Shape::WithBitmap(Span { start, end, details })) }
    }

    fn array(ids: &[u64]) -> Option<Self> {
        let (base, highest) = (*ids.iter().min()?, *ids.iter().max()?);
        let width = if highest - base <= u32::MAX.into() {
            let little_endian = ids.iter().flat_map(|id| ((id - base) as u32).to_le_bytes()).collect();
            Width::U32(Offsets { base, little_endian })
        } else {
            Width::U64(Offsets { base: 0, little_endian: ids.iter().flat_map(|id| id.to_le_bytes()).collect() })
        };
        Some(Self { shape: Some(Shape::Unsorted(Array { width: Some(width) })) })
    }

    fn add_to(&self, ids: &mut Runs<1>) -> Result<()> {
        let count = |start: u64, end: u64| end.checked_sub(start).ok_or_else(malformed);
        match self.shape.as_ref().ok_or_else(malformed)? {
            Shape::Range(span) => ids.push(span.start, count(span.start, span.end)?),
            Shape::WithHoles(span) => {
                let mut next = span.start;
                for hole in Array::decode(span.details.as_slice())?.values()? {
                    ids.push(next, count(next, hole)?);
                    next = hole + 1;
                }
                ids.push(next, count(next, span.end)?);
            }
            Shape::WithBitmap(span) => {
                let bits = span.details.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1));
                (span.start..span.end).zip(bits).filter(|(_, is_set)| *is_set).for_each(|(id, _)| ids.push(id, 1));
            }
            Shape::Sorted(array) | Shape::Unsorted(array) => array.values()?.into_iter().for_each(|id| ids.push(id, 1)),
        }
        Ok(())
    }
}

impl Array {
    /// None is the highest number, which ends no range.
    fn values(&self) -> Result<Vec<u64>> {
        let (Offsets { base, little_endian }, width) = match self.width.as_ref().ok_or_else(malformed)? {
            Width::U16(offsets) => (offsets, 2),
            Width::U32(offsets) => (offsets, 4),
            Width::U64(offsets) => (offsets, 8),
        };
        let value = |bytes: &[u8]| {
            let offset = bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte));
            base.checked_add(offset).filter(|id| bytes.len() == width && *id < u64::MAX).ok_or_else(malformed)
        };
        little_endian.chunks(width).map(value).collect()
    }
}

fn malformed() -> Error {
    Error::corrupt("a sequence of row ids or versions is malformed")
}
