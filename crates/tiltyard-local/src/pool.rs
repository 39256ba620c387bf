//! Keeps file-system calls off the threads that run tasks.

use std::cell::RefCell;
use std::future::poll_fn;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use object_store::Result;
use tiltyard_commit::Heartbeat;
use tokio::runtime::Handle;
use tokio::sync::Notify;

thread_local! {
    /// The [`drive`] that this thread of the pool is polling a future for.
    static DRIVER: RefCell<Option<Arc<Driver>>> = const { RefCell::new(None) };
}

fn is_driving() -> bool {
    DRIVER.with_borrow(Option::is_some)
}

/// Runs `call` on the blocking pool. That means in place if this is the pool, or if there is no Tokio runtime.
pub(crate) async fn blocking<T: Send + 'static>(call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    poll_fn(stop_if_cancelled).await;
    // Calls report their progress.
    let heartbeat = Heartbeat::current();
    heartbeat.allow(Duration::ZERO);
    match Handle::try_current() {
        Ok(runtime) if !is_driving() => runtime.spawn_blocking(move || heartbeat.during(call)).await?,
        _ => call(),
    }
}

/// Calls in place never wait, so cancelled work would otherwise run to its end, perhaps after its caller's next work.
fn stop_if_cancelled(context: &mut Context<'_>) -> Poll<()> {
    if DRIVER.with_borrow(|driver| driver.as_ref().is_some_and(|driver| driver.cancelled.load(Ordering::SeqCst))) {
        // The work may be shared with a caller who is still there.
        context.waker().wake_by_ref();
        return Poll::Pending;
    }
    Poll::Ready(())
}

/// Polls `work` on the blocking pool. No thread is held while it waits for something else.
pub(crate) async fn drive<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let work = Arc::new(Mutex::new(Box::pin(work)));
    let poll =
        move |context: &mut Context<'_>| work.lock().unwrap_or_else(PoisonError::into_inner).as_mut().poll(context);
    let driver = CancelOnDrop(Arc::default());
    while let Some(runtime) = Handle::try_current().ok().filter(|_| !is_driving()) {
        let (poll, polling) = (poll.clone(), driver.0.clone());
        let polled = runtime.spawn_blocking(move || {
            let _driving = Driving::begin(polling.clone());
            let waker = Waker::from(polling.clone());
            let poll = || poll(&mut Context::from_waker(&waker));
            let mut polled = poll();
            // Work that has only yielded need not go back to its task.
            while polled.is_pending() && polling.is_due() {
                polled = poll();
            }
            polled
        });
        match polled.await.map_err(|error| error.try_into_panic()) {
            Ok(Poll::Ready(output)) => return output,
            Ok(Poll::Pending) => driver.0.woken.notified().await,
            Err(Ok(panic)) => resume_unwind(panic),
            // The runtime is shutting down. Only `work` can tell what it has done so far.
            Err(Err(_)) => break,
        }
    }
    poll_fn(poll).await
}

#[derive(Default)]
struct Driver {
    woken: Notify,
    cancelled: AtomicBool,
}

impl Driver {
    fn is_due(&self) -> bool {
        !self.cancelled.load(Ordering::SeqCst) && self.woken.notified().now_or_never().is_some()
    }
}

impl Wake for Driver {
    fn wake(self: Arc<Self>) {
        self.woken.notify_one();
    }
}

struct CancelOnDrop(Arc<Driver>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancelled.store(true, Ordering::SeqCst);
    }
}

/// Clears [`DRIVER`] after a panic too, since the thread goes back to the pool.
struct Driving;

impl Driving {
    fn begin(driver: Arc<Driver>) -> Self {
        DRIVER.set(Some(driver));
        Self
    }
}

impl Drop for Driving {
    fn drop(&mut self) {
        DRIVER.set(None);
    }
}

#[cfg(test)]
mod tests {
    use std::thread::{self, ThreadId};

    use tokio::runtime::Builder;

    use super::*;

    async fn thread_of_a_call() -> ThreadId {
        blocking(|| Ok(thread::current().id())).await.unwrap()
    }

    #[tokio::test]
    async fn driven_work_makes_its_calls_in_place_and_never_on_the_tasks_thread() {
        let task = thread::current().id();
        let work = async move {
            for _ in 0..3 {
                let here = thread::current().id();
                assert_ne!(here, task);
                assert_eq!(drive(thread_of_a_call()).now_or_never(), Some(here));
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        drive(work).await;
    }

    #[tokio::test]
    async fn cancelled_work_makes_no_further_call() {
        let (report, mut calls) = tokio::sync::mpsc::unbounded_channel();
        let (release, released) = std::sync::mpsc::channel::<()>();
        let driven = tokio::spawn(drive(async move {
            let first = report.clone();
            blocking(move || Ok((first.send("first"), released.recv()))).await.unwrap().0.unwrap();
            blocking(move || Ok(report.send("second"))).await
        }));
        assert_eq!(calls.recv().await, Some("first"));
        driven.abort();
        assert!(driven.await.unwrap_err().is_cancelled());
        drop(release);
        assert_eq!(calls.recv().await, None);
    }

    #[test]
    fn work_that_waits_holds_no_thread() {
        Builder::new_current_thread().max_blocking_threads(1).build().unwrap().block_on(async {
            let (sender, receiver) = tokio::sync::oneshot::channel();
            let (received, _) = tokio::join!(drive(receiver), drive(async { sender.send(7) }));
            assert_eq!(received, Ok(7));
        });
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_thread_as_it_was() {
        Builder::new_current_thread().max_blocking_threads(1).build().unwrap().block_on(async {
            let failed = tokio::spawn(drive(async { panic!("planted") })).await;
            assert!(failed.is_err_and(|error| error.is_panic()));
            assert!(!tokio::task::spawn_blocking(is_driving).await.unwrap());
        });
    }
}
