//! How much one client can ask of the server.

use std::num::NonZeroU16;
use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};

use super::App;

/// The most names or versions in one answer.
pub(super) const MAX_PAGE: usize = 1000;

/// The most bytes of a request line and its headers.
pub(super) const MAX_HEAD_BYTES: usize = 64 << 10;

/// Longer than clients keep an unused connection, so that none is closed just as a commit is sent on it.
pub(super) const IDLE_TIME: Duration = Duration::from_secs(120);

/// A server's limits. Start from the default and set fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of a request's body of JSON. The default is 1 MiB.
    pub body_bytes: usize,
    /// The size of a request's body of rows. The default is 16 MiB.
    pub rows_bytes: usize,
    /// The total size of the bodies of rows that are waiting to be committed. The default is 64 MiB.
    pub queued_bytes: usize,
    /// The number of tables in one commit. The default is 100.
    pub batch_tables: usize,
    /// The total size of the manifests of one commit. The default is 256 MiB.
    pub manifest_bytes: u64,
    /// How long a new connection may take to send its headers, and any request its JSON. The default is 10 seconds.
    pub read_time: Duration,
    /// How long a client waits for its answer. The work goes on, and may yet succeed. The default is 30 seconds.
    pub request_time: Duration,
    /// The number of open connections, and of requests being worked on. The default is 1024. Connections never take more
    /// than half of the process's limit on open files.
    pub connections: NonZeroU16,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 1 << 20,
            rows_bytes: 16 << 20,
            queued_bytes: 64 << 20,
            batch_tables: 100,
            manifest_bytes: 256 << 20,
            read_time: Duration::from_secs(10),
            request_time: Duration::from_secs(30),
            connections: const { NonZeroU16::new(1024).unwrap() },
        }
    }
}

impl App {
    /// `None` if `work` takes longer than `limit`.
    pub(super) async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        match select(pin!(work), self.env.clock().sleep(limit)).await {
            Either::Left((done, _)) => Some(done),
            Either::Right(_) => None,
        }
    }
}
