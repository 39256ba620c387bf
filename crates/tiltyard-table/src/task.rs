//! Background work that ends with its owner, and a net under code that may panic.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use tiltyard_commit::{Error, Result};
use tokio::task::JoinHandle;
use tracing::Instrument;

/// A spawned future that is aborted when this handle is dropped.
pub(crate) struct Task<T>(JoinHandle<Result<T>>);

pub(crate) fn spawn<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
    Task(tokio::spawn(work.in_current_span()))
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.poll_unpin(context).map(|joined| joined.map_err(Error::internal)?)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs `work`, and returns the message of a panic inside it as an error.
pub(crate) async fn catch_panic<T>(work: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|payload| panic_message(payload.as_ref()))
}

fn panic_message(payload: &(dyn Any + Send)) -> String {
    let literal = || payload.downcast_ref::<&str>().copied();
    payload.downcast_ref::<String>().map(String::as_str).or_else(literal).unwrap_or("no detail").to_owned()
}

/// How many CPU-bound tasks to keep in flight.
pub(crate) fn parallelism() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_not_blamed_on_the_input() {
        let error = spawn::<()>(async { panic!("a bug") }).await.unwrap_err();
        assert!(matches!(error, Error::Internal(_)) && error.to_string().contains("a bug"), "{error:?}");
    }
}
