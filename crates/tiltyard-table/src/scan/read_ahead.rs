//! Reads several cuts at once, and yields their rows in order.

use std::collections::VecDeque;
use std::task::{Poll, ready};

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tiltyard_commit::Result;

use super::reading::{Cut, Read};
use crate::task::{Task, parallelism};

/// Decoding a morsel takes several times its size.
const MAX_MORSELS_AHEAD: usize = 16;

/// A cut until its read is started, and then that read.
type Slot<T> = (Option<Cut>, Option<Task<Read<T>>>);

/// A cut waits until it is near the front. The parts of one that was split take its place.
pub(super) fn read_ahead<T: Send + 'static>(
    cuts: BoxStream<'static, Result<Cut>>,
    start: impl Fn(Cut) -> Task<Read<T>> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let ahead = (2 * parallelism()).clamp(8, MAX_MORSELS_AHEAD);
    let (mut cuts, mut started) = (cuts.fuse(), 0);
    let mut queue: VecDeque<Slot<T>> = VecDeque::new();
    let rows = stream::poll_fn(move |context| -> Poll<Option<Result<T>>> {
        loop {
            while queue.len() < ahead
                && let Poll::Ready(Some(cut)) = cuts.poll_next_unpin(context)
            {
                queue.push_back((Some(cut?), None));
            }
            for (place, (cut, task)) in queue.iter_mut().take(ahead).enumerate() {
                // Reads that a split has pushed back still hold their rows, so they count.
                if let Some(cut) = cut.take_if(|_| place == 0 || started < ahead + ahead / 2) {
                    *task = Some(start(cut));
                    started += 1;
                }
            }
            let Some((_, Some(first))) = queue.front_mut() else {
                return if cuts.is_done() { Poll::Ready(None) } else { Poll::Pending };
            };
            let read = ready!(first.poll_unpin(context));
            queue.pop_front();
            started -= 1;
            match read? {
                Read::Rows(rows) => return Poll::Ready(Some(Ok(rows))),
                Read::NoMatch => {}
                Read::Split(parts) => parts.into_iter().rev().for_each(|part| queue.push_front((Some(part), None))),
            }
        }
    });
    rows.boxed()
}
