//! Keeps maintainers from repeating each other's work. It is a courtesy: no guarantee of safety rests on it.

use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use object_store::ObjectMeta;

use crate::storage::layout::{MAINTAINER, OWN_DIR};
use crate::{Error, Intent, Result, Table};

/// A lease that was not renewed for this long is taken for that of a dead process.
const LAPSE: Duration = Duration::from_secs(30);
const RENEWAL: Duration = Duration::from_secs(5);

impl Table {
    /// Runs `work`, unless another maintainer is at work on the table. One that died holds the others off for 30 seconds.
    pub async fn as_sole_maintainer<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        self.admit(Intent::Maintain).await?;
        let (storage, env) = (self.storage(), self.storage().env());
        let (path, token) = (storage.join([OWN_DIR, MAINTAINER]), env.uuid().to_string());
        // One that is dated ahead, by a wrong clock, must lapse too.
        let age = |lease: &ObjectMeta| {
            env.clock().now().duration_since(lease.last_modified.into()).unwrap_or_else(|ahead| ahead.duration())
        };
        match storage.head(&path).await? {
            Some(lease) if age(&lease) < LAPSE => return Ok(None),
            Some(lapsed) => storage.delete_unchanged(&[lapsed]).await?,
            None => {}
        }
        match storage.fill(&path, &token.clone().into()).await {
            Err(Error::AlreadyExists { .. }) => return Ok(None),
            taken => _ = taken?,
        }

        let mut work = pin!(work);
        let result = loop {
            if let Either::Left((result, _)) = select(&mut work, env.clock().sleep(RENEWAL)).await {
                break result;
            }
            // A renewal is seen through, so that none lands after the lease has ended.
            let renewal = pin!(storage.write_advisory(&path, token.clone().into()));
            if let Either::Left((result, renewal)) = select(&mut work, renewal).await {
                renewal.await.ok();
                break result;
            }
        };
        storage.discard(&[path]).await;
        // The lease must not bring back the folder of a table that was dropped or moved meanwhile.
        if result.is_err() && matches!(self.latest_version().await, Ok(None) | Err(Error::NotFound { .. })) {
            storage.remove_empty_directories(storage.root()).await.ok();
        }
        result.map(Some)
    }
}
