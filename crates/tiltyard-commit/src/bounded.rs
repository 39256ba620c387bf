//! Work on any number of tables, with a bounded number of files and connections open.

use futures::future::{self, Either, JoinAll, TryJoinAll};
use futures::stream::{self, Buffered, Collect, Iter, TryCollect};
use futures::{StreamExt, TryStreamExt};

/// Each has up to three requests under way, and a process may have as few as 256 files open.
const TABLES_AT_ONCE: usize = 32;

type Running<F> = Buffered<Iter<std::vec::IntoIter<F>>>;
type Joined<F> = Either<JoinAll<F>, Collect<Running<F>, Vec<<F as Future>::Output>>>;

/// Runs all of `work` to its end, and gives the results in order.
pub fn join_all<F: Future>(work: impl IntoIterator<Item = F>) -> Joined<F> {
    match Vec::from_iter(work) {
        few if few.len() <= TABLES_AT_ONCE => Either::Left(future::join_all(few)),
        many => Either::Right(stream::iter(many).buffered(TABLES_AT_ONCE).collect()),
    }
}

/// Like [`join_all`], but an error ends the rest.
pub fn try_join_all<T, E, F: Future<Output = Result<T, E>>>(
    work: impl IntoIterator<Item = F>,
) -> Either<TryJoinAll<F>, TryCollect<Running<F>, Vec<T>>> {
    match Vec::from_iter(work) {
        few if few.len() <= TABLES_AT_ONCE => Either::Left(future::try_join_all(few)),
        many => Either::Right(stream::iter(many).buffered(TABLES_AT_ONCE).try_collect()),
    }
}
