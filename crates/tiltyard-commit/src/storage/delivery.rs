//! Whether a write that failed may have taken effect.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use object_store::Error as StoreError;

use super::Storage;
use crate::protocol::decide;
use crate::{Error, Result, Stalled};

/// Rides in the `extensions` of a write that decides a version, for the store to note each request that it sends.
///
/// Tiltyard's cloud clients do for a put. With a store that does not, a write that is denied has an unknown outcome, since an
/// earlier request for it may still be on its way.
#[derive(Clone, Debug, Default)]
pub struct Delivery {
    sent: Arc<AtomicU32>,
    refused: Arc<AtomicU32>,
}

impl Delivery {
    /// A request is about to leave.
    pub fn sending(&self) {
        self.sent.fetch_add(1, Ordering::SeqCst);
    }

    /// That request never left, or the server has answered that it will not carry it out.
    pub fn refused(&self) {
        self.refused.fetch_add(1, Ordering::SeqCst);
    }
}

pub(crate) struct FailedWrite {
    pub(crate) error: Error,
    pub(super) in_doubt: bool,
}

/// A refusal promises that the write has no effect, so one that cannot promise it becomes another error.
impl From<FailedWrite> for Error {
    fn from(FailedWrite { error, in_doubt }: FailedWrite) -> Self {
        match in_doubt && error.is_refusal() && !matches!(error, Self::AlreadyExists { .. }) {
            true => Self::storage(format!("the write may have taken effect, and then: {error}")),
            false => error,
        }
    }
}

impl Storage {
    /// Whether the request that failed with `error` can take no further effect. One that was given up runs on.
    pub(crate) fn is_over(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        self.capabilities.synchronous && !Stalled::caused(error)
    }

    /// Sends one write with a [`Delivery`].
    pub(super) async fn tracked<T, F>(&self, send: impl FnOnce(Delivery) -> F) -> Result<T, FailedWrite>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let delivery = Delivery::default();
        send(delivery.clone()).await.map_err(|error| {
            let [sent, refused] = [&delivery.sent, &delivery.refused].map(|count| count.load(Ordering::SeqCst));
            let has_no_such_request =
                matches!(error, StoreError::NotImplemented { .. } | StoreError::NotSupported { .. });
            let is_sure = has_no_such_request || decide::had_no_effect(sent, refused, self.is_over(&error));
            FailedWrite { in_doubt: !is_sure, error: error.into() }
        })
    }
}
