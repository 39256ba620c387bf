//! Virtual time. It stands still while any task can run, and then jumps to the next event.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::{State, World};

/// The longest run that ends has about a tenth as many.
const MAX_REQUESTS: u64 = 1_000_000;

/// When an event is due, and a number that breaks ties.
type Due = (Duration, u64);

enum Event {
    Wake(Waker),
    Effect(Box<dyn FnOnce(&mut State) + Send>),
}

#[derive(Default)]
pub(super) struct Timeline {
    pub(super) now: Duration,
    events: BTreeMap<Due, Event>,
    scheduled: u64,
    /// The waker of the future that [`World::run`] was given.
    root: Option<Waker>,
    stuck: bool,
}

impl Timeline {
    fn after(&mut self, delay: Duration) -> Due {
        self.scheduled += 1;
        (self.now + delay, self.scheduled)
    }

    pub(super) fn forget_effects(&mut self) {
        self.events.retain(|_, event| matches!(event, Event::Wake(_)));
    }
}

impl State {
    /// Has `effect` happen later, whatever becomes of the client that caused it.
    pub(super) fn schedule(&mut self, delay: Duration, effect: impl FnOnce(&mut Self) + Send + 'static) {
        let due = self.time.after(delay);
        self.time.events.insert(due, Event::Effect(Box::new(effect)));
    }

    /// Goes on to the next event that wakes a task, and returns that task's waker.
    fn advance(&mut self) -> Option<Waker> {
        while self.requests < MAX_REQUESTS {
            let ((due, _), event) = self.time.events.pop_first()?;
            self.time.now = due;
            match event {
                Event::Wake(waker) => return Some(waker),
                Event::Effect(effect) => effect(self),
            }
        }
        None
    }
}

impl World {
    /// Runs `clients` on one thread. Gives `None` if they wait for something that cannot happen, or never stop asking.
    ///
    /// The runtime has no timer, so code that sleeps without asking its `Env` panics instead of spoiling the replay.
    pub(crate) fn run<T>(&self, clients: impl Future<Output = T>) -> io::Result<Option<T>> {
        let world = self.clone();
        let when_idle = move || {
            let mut state = world.state();
            let next = state.advance();
            state.time.stuck = next.is_none();
            let root = state.time.root.clone();
            drop(state);
            // A sleeper may sit in a stream that nobody is polling. Waking the root too keeps the thread from parking.
            next.into_iter().chain(root).for_each(Waker::wake);
        };
        let runtime = tokio::runtime::Builder::new_current_thread().on_thread_park(when_idle).build()?;
        let result = runtime.block_on(async {
            let mut clients = pin!(clients);
            let root = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
            self.state().time.root = Some(root);
            poll_fn(|context| match clients.as_mut().poll(context) {
                Poll::Pending if self.state().time.stuck => Poll::Ready(None),
                poll => poll.map(Some),
            })
            .await
        });
        drop(runtime);
        // Effects hold on to the world, and so does any waker, through the runtime.
        let time = std::mem::take(&mut self.state().time);
        let processes = std::mem::take(&mut self.state().processes);
        let sockets = std::mem::take(&mut self.state().sockets);
        drop((time, processes, sockets));
        Ok(result)
    }

    pub(crate) fn sleep(&self, duration: Duration) -> Sleep<'_> {
        Sleep { world: self, due: self.state().time.after(duration.max(Duration::from_micros(1))) }
    }

    pub(crate) async fn sleep_until(&self, time: Duration) {
        let now = self.state().now();
        if now < time {
            self.sleep(time - now).await;
        }
    }
}

pub(crate) struct Sleep<'a> {
    world: &'a World,
    due: Due,
}

impl Future for Sleep<'_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let time = &mut self.world.state().time;
        if time.now >= self.due.0 {
            return Poll::Ready(());
        }
        time.events.insert(self.due, Event::Wake(context.waker().clone()));
        Poll::Pending
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        self.world.state().time.events.remove(&self.due);
    }
}
