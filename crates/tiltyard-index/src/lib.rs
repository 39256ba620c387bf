//! The files of Lance's indices. This crate works on Arrow arrays and row addresses; `tiltyard-table` gives it rows and
//! files, and commits what it has written.
//!
//! | To | Use |
//! |-|-|
//! | write a segment | a [`Kind`]: [`BTree`], [`Bitmap`], [`ZoneMap`], or an [`Ivf`] model from [`Training`] |
//! | open one | [`Family::open`], which gives a [`Segment`] |
//! | search it | [`KeySearch`] with a [`Probe`], or [`IvfSegment`] |
//! | carry it through a compaction | [`Segment::remap`], with [`Moves`] |
//! | supply the codec and the storage | [`Files`] |

mod addresses;
mod bitmap;
mod btree;
mod exact;
mod files;
mod ivf;
mod kind;
mod pages;
mod probe;
mod sort;
mod zone_map;

pub use addresses::{Moves, address, fragment_of};
pub use bitmap::Bitmap;
pub use btree::BTree;
pub use exact::ExactQuery;
pub use files::{FileReader, FileWriter, Files};
pub use ivf::{Ivf, IvfSegment, Metric, Neighbour, Training, VectorQuery};
pub use kind::{Chunk, Chunks, Family, Format, KeySearch, Kind, Resources, Search, Segment, Wanted};
pub use pages::PageCache;
pub use probe::{Cut, Probe};
pub use zone_map::ZoneMap;

/// An Arrow kernel refused keys that were read without fault.
fn unworkable(cause: arrow::error::ArrowError) -> tiltyard_commit::Error {
    tiltyard_commit::Error::invalid_input(format!("the keys cannot be put into one batch: {cause}"))
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
