//! Holding requests until a test lets them go.

use tokio::sync::watch;

/// Holds every request that reaches it until [`open`](Self::open) is called. Clones are the same gate.
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    arrivals: usize,
    open: bool,
}

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Waits until a request has arrived.
    pub async fn reached(&self) {
        self.reached_by(1).await;
    }

    /// Waits until this many requests have arrived.
    pub async fn reached_by(&self, requests: usize) {
        self.wait_until(|state| state.arrivals >= requests).await;
    }

    /// Releases the waiting requests and lets later ones through.
    pub fn open(&self) {
        self.0.send_modify(|state| state.open = true);
    }

    /// Arrives at the gate and waits until it is open.
    pub async fn pass(&self) {
        self.0.send_modify(|state| state.arrivals += 1);
        self.wait_until(|state| state.open).await;
    }

    async fn wait_until(&self, condition: impl FnMut(&State) -> bool) {
        self.0.subscribe().wait_for(condition).await.expect("the gate holds the sender");
    }
}
