//! Runs calls on a Tokio runtime of this process, while the caller waits without the GIL and hears Ctrl-C.

use std::panic::AssertUnwindSafe;
use std::process;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use pyo3::prelude::*;
use tiltyard::{Error, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::errors::OrRaise;

const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// The process that the runtime belongs to, or 0. A forked child has none of its threads.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// Never dropped: neither a child nor an interpreter that is ending could wait for its threads.
static RUNTIME: Mutex<Option<&'static Runtime>> = Mutex::new(None);
static CALLS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

struct Call;

impl Call {
    fn begin() -> Result<(Self, &'static Runtime)> {
        let is_inherited = ![0, process::id()].contains(&OWNER.load(Ordering::SeqCst));
        // Whatever locks those calls held would stay locked here for ever.
        if is_inherited && CALLS_UNDER_WAY.load(Ordering::SeqCst) > 0 && OWNER.load(Ordering::SeqCst) != process::id() {
            return Err(Error::unsupported(
                "this process was forked while another thread was in a Tiltyard call, so it cannot use Tiltyard: \
                 start it with multiprocessing.get_context('spawn'), or fork while no call is under way",
            ));
        }
        let mut runtime = lock(&RUNTIME);
        if OWNER.load(Ordering::SeqCst) != process::id() {
            let built = Builder::new_multi_thread().enable_all().thread_name("tiltyard").build();
            *runtime = Some(Box::leak(Box::new(built.map_err(Error::internal)?)));
            OWNER.store(process::id(), Ordering::SeqCst);
        }
        let runtime = runtime.ok_or_else(|| Error::internal("there is no runtime"))?;
        CALLS_UNDER_WAY.fetch_add(1, Ordering::SeqCst);
        Ok((Self, runtime))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        CALLS_UNDER_WAY.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Never polled on the caller's thread, whose random numbers a forked child would draw again as file names.
fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<(JoinHandle<()>, Receiver<Result<T>>)> {
    let ((call, runtime), (sender, receiver)) = (Call::begin()?, sync_channel(1));
    let task = runtime.spawn(async move {
        let result = AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(ended()));
        drop(call);
        _ = sender.send(result);
    });
    Ok((task, receiver))
}

fn ended() -> Error {
    Error::internal("the call ended without a result. A change is whole or absent, and the history shows which")
}

/// Waits for `work`. An exception from a signal handler cancels it, which leaves a commit whole or absent.
pub(crate) fn run<T: Send + 'static>(
    py: Python<'_>,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> PyResult<T> {
    let (task, mut receiver) = spawn(work).or_raise()?;
    loop {
        let waiting = &mut receiver;
        match py.detach(move || waiting.recv_timeout(SIGNAL_CHECK)) {
            Ok(result) => return result.or_raise(),
            Err(RecvTimeoutError::Disconnected) => return Err(ended()).or_raise(),
            Err(RecvTimeoutError::Timeout) => py.check_signals().inspect_err(|_| task.abort())?,
        }
    }
}

/// Like [`run`], for another library's thread, which may not be able to get the GIL.
pub(crate) fn run_detached<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    spawn(work)?.1.recv().map_err(|_| ended())?
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that holds tasks or connections of the process that made it. A forked child neither uses nor drops it.
pub(crate) struct Owned<T> {
    value: Option<T>,
    process: u32,
}

impl<T> Owned<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Some(value), process: process::id() }
    }

    pub(crate) fn get(&self) -> Result<&T> {
        self.value.as_ref().filter(|_| self.process == process::id()).ok_or_else(|| {
            Error::unsupported(
                "a transaction or a running scan cannot go on in a forked process: start a new one there",
            )
        })
    }

    /// For a look at its memory alone, which a child may take too.
    pub(crate) fn inspect<R>(&self, look: impl FnOnce(&T) -> R) -> Result<R> {
        let _call = Call::begin()?;
        self.value.as_ref().map(look).ok_or_else(ended)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            std::mem::forget(self.value.take());
        }
    }
}
