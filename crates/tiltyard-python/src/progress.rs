//! Reports on long work, for a callback of the caller's.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tiltyard::Progress;

use crate::runtime::{lock, tell_caller};

const INTERVAL: Duration = Duration::from_millis(100);

/// Has `callback` called with the rows done and the total, now and then and at the end of each pass.
pub(crate) fn reporter(callback: Option<Py<PyAny>>) -> impl Fn(Progress) + Send + Sync + 'static {
    let (callback, last) = (callback.map(Arc::new), Mutex::new(None::<Instant>));
    move |Progress { done, total, .. }| {
        let mut last = lock(&last);
        let is_due = total == Some(done) || last.is_none_or(|last| last.elapsed() >= INTERVAL);
        if let Some(callback) = callback.clone().filter(|_| is_due) {
            *last = Some(Instant::now());
            tell_caller(move |py| callback.call1(py, (done, total)).map(drop));
        }
    }
}
