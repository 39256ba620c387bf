//! Gets hold of a table's latest manifest.

use std::sync::{Arc, Mutex, PoisonError};

use object_store::ObjectMeta;
use object_store::path::Path;

use super::find::{Found, HeadFinder};
use super::stray::{self, Newest};
use crate::commit_log::table_id;
use crate::env::Moment;
use crate::snapshot::Slot;
use crate::{Error, Result, Snapshot, Storage};

/// A table's head, as seen by one search.
#[derive(Clone, Debug)]
pub(crate) struct Observed {
    pub(crate) head: Option<Snapshot>,
    /// A manifest older than `head` that was seen in place.
    pub(crate) previous: Option<ObjectMeta>,
    pub(crate) turn: Option<ObjectMeta>,
    /// No later version than `head` existed yet at this moment.
    pub(crate) at: Moment,
    /// The first data file of `head`, if that is missing and the head may be a stray.
    pub(crate) lost_file: Option<Path>,
}

impl Observed {
    /// A head that is known without a search.
    pub(crate) fn of(head: Option<Snapshot>, at: Moment) -> Self {
        Self { head, previous: None, turn: None, at, lost_file: None }
    }
}

/// The version that a proposal was built on.
#[derive(Clone, Debug)]
pub(crate) struct Basis {
    pub(crate) heads: Arc<HeadTracker>,
    pub(crate) head: Option<Snapshot>,
    /// If it creates the table: files that it names, and that a drop of another table in that place would have taken.
    pub(crate) witnesses: Vec<Path>,
}

impl Basis {
    /// Whether it is still the newest manifest in place, and not merely of the same number.
    pub(crate) async fn is_newest(&self, storage: &Storage) -> Result<bool> {
        Ok(match (self.heads.observe(storage, self.head.clone(), Purpose::Read).await?.head, &self.head) {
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

/// Follows one table's head, for all clones of a handle.
#[derive(Debug, Default)]
pub(crate) struct HeadTracker {
    finder: HeadFinder,
    /// Only ever a guess, which storage confirms before it is used.
    last_seen: Mutex<Option<Observed>>,
}

impl HeadTracker {
    pub(crate) fn last_seen(&self) -> Option<Observed> {
        self.last_seen.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn remember(&self, observed: Observed) {
        *self.last_seen.lock().unwrap_or_else(PoisonError::into_inner) = Some(observed);
    }

    /// The place of the newest manifest, which is not read.
    pub(crate) async fn newest_slot(&self, storage: &Storage) -> Result<Option<Slot>> {
        Ok(self.finder.find(storage, None).await?.of_one_history(storage)?.newest.map(|(slot, _)| slot))
    }

    /// The newest manifest that is in place. `known` is not read again if it turns out to be that one.
    pub(crate) async fn observe(
        &self,
        storage: &Storage,
        mut known: Option<Snapshot>,
        purpose: Purpose,
    ) -> Result<Observed> {
        // What the last search came to, and the file that it found, if it takes another to show that this is no orphan.
        let mut unconfirmed: Option<(Observed, ObjectMeta)> = None;
        let mut backoff = crate::RetryPolicy::TRANSIENT.start(storage.env());
        let observed = loop {
            let at = storage.env().moment();
            let found = self.finder.find(storage, known.as_ref().map(Snapshot::slot)).await?;
            let found = if purpose == Purpose::Settle { found } else { found.of_one_history(storage)? };
            let seen = |head| Observed {
                previous: found.previous.clone(),
                turn: found.turn.clone(),
                ..Observed::of(head, at)
            };
            let Some((_, file)) = &found.newest else { break seen(None) };

            // Without matching ETags, a manifest is vouched for if one file was the newest before and after it was read.
            // Its slot alone would not do: that may be a later table's by now.
            let (mut next, mut overtaken, earlier) = (None, None, unconfirmed.take());
            let was_just_read = earlier.is_some();
            let is_confirmed = earlier.as_ref().is_some_and(|(_, before)| before == file);
            if !known.as_ref().is_some_and(|known| known.was_read_from(file) || is_confirmed) {
                known = None;
                if let Some(Reading { head, successor, may_be_orphan }) = read(storage, &found, purpose).await? {
                    if may_be_orphan {
                        // Even an orphan is built on a real version. Taking that spares a reader chasing a busy table.
                        overtaken = earlier.map(|(observed, _)| observed).filter(|it| {
                            purpose == Purpose::Read && it.head.as_ref().is_some_and(|it| head.vouches_for(it))
                        });
                        unconfirmed = overtaken.is_none().then(|| (seen(Some(head.clone())), file.clone()));
                    }
                    (known, next) = (Some(head), successor);
                }
            }

            if let Some(newest) = known.as_ref().filter(|_| unconfirmed.is_none()) {
                match stray::examine(storage, newest, &found, purpose == Purpose::Race).await? {
                    Newest::Head { lost_file } => {
                        let next = next.filter(|next| table_id(next.manifest()) == table_id(newest.manifest()));
                        let found = seen(next.filter(|_| storage.is_fresh(at)).or(known));
                        break Observed { lost_file, ..overtaken.unwrap_or(found) };
                    }
                    Newest::Stray(below) => match stray::set_aside(storage, newest, file).await {
                        Err(error) if error.stops_writing() && purpose == Purpose::Read => break seen(below),
                        removed => known = removed.map(|()| None)?,
                    },
                    Newest::Superseded => {}
                }
            }
            if (unconfirmed.is_none() || was_just_read) && !backoff.wait().await {
                return Err(Error::unavailable(format!(
                    "the newest manifest of {storage} is listed but keeps vanishing"
                )));
            }
        };
        self.remember(observed.clone());
        Ok(observed)
    }
}

/// The newest manifest of a search, as it was when it was read.
struct Reading {
    head: Snapshot,
    /// What was in the slot after it by then, if the purpose made that worth a request.
    successor: Option<Snapshot>,
    may_be_orphan: bool,
}

/// `None` if the manifest has gone since the search.
async fn read(storage: &Storage, found: &Found, purpose: Purpose) -> Result<Option<Reading>> {
    let Some((slot, file)) = &found.newest else { return Ok(None) };
    // Against a writer that commits every two round trips, a head that is two round trips old always loses.
    let look_ahead = async {
        let wanted = purpose == Purpose::Race && !storage.capabilities().cheap_requests;
        if wanted { Snapshot::read(storage, slot.plus(1)).await.ok().flatten() } else { None }
    };
    let (read, successor) = futures::join!(storage.read_if_present(&file.location), look_ahead);
    let Some((bytes, meta)) = read? else { return Ok(None) };
    let head = Snapshot::decode(storage, *slot, file.location.clone(), bytes, meta.e_tag.clone());
    let head = head.map_err(|error| match error {
        Error::Corrupt(fault) => Error::Corrupt(format!(
            "{fault}. If a crash has torn it, `tiltyard verify --repair` goes back to the version before"
        )),
        error => error,
    })?;
    // Cleanup may have emptied the slot since it was listed, and an orphan may have filled it.
    let was_replaced = !head.was_read_from(file) && meta != *file;
    // So it may within a search that is no one listing, and another program's cleanup raises no floor.
    let is_exposed = found.previous.is_none() || purpose == Purpose::Read && head.written_by_tiltyard();
    let may_be_orphan = was_replaced || is_exposed && !storage.has_ordered_listing();
    Ok(Some(Reading { head, successor, may_be_orphan }))
}
