//! Gets hold of a table's latest manifest.

use object_store::ObjectMeta;

use crate::env::Moment;
use crate::head::Found;
use crate::{Error, Result, Snapshot, Table};

/// A table's head, as seen by one search.
#[derive(Clone, Debug)]
pub(crate) struct Observed {
    pub(crate) head: Option<Snapshot>,
    /// A manifest older than `head` that was seen in place.
    pub(crate) previous: Option<ObjectMeta>,
    pub(crate) turn: Option<ObjectMeta>,
    /// No later version than `head` existed yet at this moment.
    pub(crate) at: Moment,
}

/// The version that a proposal was built on.
#[derive(Clone, Debug)]
pub(crate) struct Basis {
    pub(crate) table: Table,
    pub(crate) head: Option<Snapshot>,
}

impl Basis {
    /// Whether it is still the newest manifest in place, and not merely of the same number.
    pub(crate) async fn is_newest(&self) -> Result<bool> {
        Ok(match (self.table.observe(self.head.clone(), Purpose::Read).await?.head, &self.head) {
            (Some(now), Some(then)) => now.is_same_commit(then),
            (now, then) => now.is_none() && then.is_none(),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Read,
    /// The head is wanted as fresh as can be, to race for the slot after it.
    Race,
    /// A manifest of ours may be out of place, even under the other naming, and has to be found to be taken back.
    Settle,
}

impl Table {
    /// The newest manifest that is in place. `known` is not read again if it turns out to be that one.
    pub(crate) async fn observe(&self, mut known: Option<Snapshot>, purpose: Purpose) -> Result<Observed> {
        let storage = self.storage();
        let mut just_read = false;
        let mut backoff = crate::RetryPolicy::TRANSIENT.start(storage.env());
        let observed = loop {
            let at = storage.env().moment();
            let found = self.shared.finder.find(storage, known.as_ref().map(Snapshot::slot)).await?;
            let Found { newest, previous, turn, .. } =
                if purpose == Purpose::Settle { found } else { found.of_one_history(storage)? };
            let Some((slot, file)) = newest else { break Observed { head: None, previous, turn, at } };
            // Without matching entity tags, being the newest both before and after it was read vouches for a manifest.
            if known.as_ref().is_some_and(|known| known.was_read_from(&file) || just_read && known.slot() == slot) {
                break Observed { head: known, previous, turn, at };
            }

            // Against a writer that commits every two round trips, a head that is two round trips old always loses.
            let look_ahead = async {
                let wanted = purpose == Purpose::Race && storage.local_store().is_none();
                if wanted { Snapshot::read(storage, slot.plus(1)).await.ok().flatten() } else { None }
            };
            let (head, next) = futures::join!(Snapshot::read(storage, slot), look_ahead);
            // After a long pause a slot may hold a stray: a manifest written there once cleanup had emptied it.
            match head? {
                Some(head) if self.is_recent(at) => break Observed { head: next.or(Some(head)), previous, turn, at },
                Some(head) if head.was_read_from(&file) => break Observed { head: Some(head), previous, turn, at },
                Some(head) => (known, just_read) = (Some(head), true),
                None => (known, just_read) = (None, false),
            }
            if !backoff.wait().await {
                return Err(Error::unavailable(format!(
                    "the newest manifest of {storage} is listed but keeps vanishing"
                )));
            }
        };
        self.remember(observed.clone());
        Ok(observed)
    }

    /// Like [`Self::observe`], and counts a version that the manifest store has decided but that is not in place.
    pub(crate) async fn observe_decided(&self) -> Result<Observed> {
        let storage = self.storage();
        let Some(store) = self.handler().store_handler() else {
            return self.observe(self.last_head(), Purpose::Read).await;
        };
        // The store comes first: it may forget a version as soon as the manifest is in place.
        let decided = store.recover(storage).await?;
        let observed = self.observe(self.last_head(), Purpose::Read).await?;
        let is_behind = |observed: &Observed, version| observed.head.as_ref().map_or(0, Snapshot::version) < version;
        let Some(record) = decided.filter(|record| is_behind(&observed, record.version)) else { return Ok(observed) };

        if let Some(staged) = Snapshot::read_from(storage, record.slot(storage)?, record.path.clone()).await? {
            return Ok(Observed { head: Some(staged), ..observed });
        }
        // Someone has put the staged manifest in place since, or has dropped the table and perhaps begun another.
        let still_recorded = store.recover(storage).await?;
        let observed = self.observe(observed.head, Purpose::Read).await?;
        if still_recorded.is_some_and(|now| now.version >= record.version) && is_behind(&observed, record.version) {
            return Err(Error::Corrupt(format!(
                "the manifest store has version {} of {storage}, but its manifest is not there. If the table's files \
                 were deleted, `tiltyard drop` or `tiltyard verify --repair` clears the store's records. If a table \
                 with the same key in another bucket shares the store, give each bucket a store of its own",
                record.version
            )));
        }
        Ok(observed)
    }
}
