//! Work that commits start and do not wait for.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::sync::RwLock;

use crate::Options;

/// Each task holds the lock for reading.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tasks(Arc<RwLock<()>>);

impl tiltyard_directory::Background for Tasks {
    fn spawn(&self, work: BoxFuture<'static, ()>) {
        let Ok(running) = self.0.clone().try_read_owned() else { return };
        tokio::spawn(async move {
            work.await;
            drop(running);
        });
    }
}

impl Options {
    /// Waits for the cleanups of `__manifest` that commits through these options have started. Cutting one off harms
    /// nothing, but a catalog whose clients all do so is never cleaned up.
    pub async fn finish_background_work(&self) {
        drop(self.tasks.0.write().await);
    }
}
