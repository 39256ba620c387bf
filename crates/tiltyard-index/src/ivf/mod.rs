//! IVF_FLAT and IVF_PQ: vectors grouped by their nearest centroid, and kept whole or as product-quantized codes.

mod element;
mod kmeans;
mod layout;
mod metric;
mod model;
mod search;
mod shuffle;
mod train;

pub(crate) use element::Element;
pub use metric::Metric;
pub use model::Ivf;
pub use search::{IvfSegment, Neighbour, VectorQuery};
pub use train::Training;

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> tiltyard_commit::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(tiltyard_commit::Error::internal)
}
