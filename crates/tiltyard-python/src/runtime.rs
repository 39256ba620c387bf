//! Runs calls on a Tokio runtime of this process, while the caller waits without the GIL and hears Ctrl-C.

use std::cell::Cell;
use std::process;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use tiltyard::{Error, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use crate::errors::OrRaise;

const SIGNAL_CHECK: Duration = Duration::from_millis(50);
/// How long a call that was interrupted may take to stop.
const CANCELLING: Duration = Duration::from_secs(2);

/// The process that the runtime belongs to, or 0. A forked child has none of its threads.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// Never dropped: neither a child nor an interpreter that is ending could wait for its threads.
static RUNTIME: Mutex<Option<&'static Runtime>> = Mutex::new(None);
static CALLS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

struct Call;

impl Call {
    fn begin() -> Result<(Self, &'static Runtime)> {
        // Whatever locks the parent's calls held stay locked here. The count is read first, since a thread of this
        // process becomes the owner before it counts its call.
        if CALLS_UNDER_WAY.load(Ordering::SeqCst) > 0 && OWNER.load(Ordering::SeqCst) != process::id() {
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

/// Something that a call needs from Python, on the thread that made the call.
type Errand = Box<dyn FnOnce(Python<'_>) -> PyResult<()> + Send>;

enum Event {
    Errand(Errand),
    /// An errand that the call does not wait for.
    News(Errand),
    Ended,
}

tokio::task_local! {
    static CALLER: Sender<Event>;
}

thread_local! {
    static IS_ON_ERRAND: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is in [`run`]. PyO3 then takes it to hold the GIL, even if C code has released that since.
pub(crate) fn is_on_errand() -> bool {
    IS_ON_ERRAND.get()
}

/// Tells the caller that its call is over, however it has ended.
struct Farewell(Sender<Event>);

impl Drop for Farewell {
    fn drop(&mut self) {
        _ = self.0.send(Event::Ended);
    }
}

/// Never polled on the caller's thread, whose random numbers a forked child would draw again as file names.
fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<(AbortHandle, Receiver<Event>, oneshot::Receiver<Result<T>>)> {
    let ((call, runtime), (caller, events), (report, result)) = (Call::begin()?, channel(), oneshot::channel());
    let guards = (call, Farewell(caller.clone()));
    let task = runtime.spawn(async move {
        let _guards = guards;
        _ = report.send(CALLER.scope(caller, work).await);
    });
    Ok((task.abort_handle(), events, result))
}

fn ended() -> Error {
    Error::internal("the call ended without a result. A change is whole or absent, and the history shows which")
}

/// Waits for `work`. An exception from a signal handler cancels it, which leaves a commit whole or absent.
pub(crate) fn run<T: Send + 'static>(
    py: Python<'_>,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> PyResult<T> {
    let (task, mut events, mut result) = spawn(work).or_raise()?;
    let mut next = |limit| {
        let events = &mut events;
        py.detach(move || events.recv_timeout(limit))
    };
    let mut raised = None;
    loop {
        let mut interruption = Ok(());
        match next(SIGNAL_CHECK) {
            Ok(Event::News(news)) => interruption = news(py),
            Ok(Event::Errand(errand)) => {
                let was_on_errand = IS_ON_ERRAND.replace(true);
                raised = raised.or(errand(py).err());
                IS_ON_ERRAND.set(was_on_errand);
            }
            Ok(Event::Ended) | Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {}
        }
        if let Err(signal) = interruption.and_then(|()| py.check_signals()) {
            task.abort();
            // The interpreter may be about to exit, and the task to give rows back to it.
            while let Ok(Event::Errand(_) | Event::News(_)) = next(CANCELLING) {}
            return Err(signal);
        }
    }
    match (result.try_recv().unwrap_or_else(|_| Err(ended())), raised) {
        (Err(_), Some(raised)) => Err(raised),
        (result, _) => result.or_raise(),
    }
}

/// Has the thread that is in [`run`] do this. If it raises, and the call then fails, `run` raises the same.
pub(crate) async fn on_caller<T: Send + 'static>(
    errand: impl FnOnce(Python<'_>) -> PyResult<T> + Send + 'static,
) -> Result<T> {
    let (report, done) = oneshot::channel();
    let errand = Event::Errand(Box::new(|py| errand(py).map(|value| _ = report.send(value))));
    _ = CALLER.try_with(|caller| caller.send(errand)).map_err(Error::internal)?;
    done.await.map_err(|_| Error::invalid_input("the rows raised an exception"))
}

/// Has the thread that is in [`run`] do this soon. If it raises, the call is cancelled as by a signal.
pub(crate) fn tell_caller(news: impl FnOnce(Python<'_>) -> PyResult<()> + Send + 'static) {
    _ = CALLER.try_with(|caller| caller.send(Event::News(Box::new(news))).is_ok());
}

/// Like [`run`], for another library's thread, which may not be able to get the GIL.
pub(crate) fn run_detached<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let (_, events, mut result) = spawn(work)?;
    _ = events.recv();
    result.try_recv().map_err(|_| ended())?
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
