//! Finds the newest manifest in storage, with requests that do not grow with the table's history.

use std::sync::{Mutex, PoisonError};

use object_store::ObjectMeta;
use tiltyard_format::Naming;
use tiltyard_format::names::is_detached;

use super::floor;
use crate::env::Moment;
use crate::protocol::strays::COMPARED;
use crate::snapshot::Slot;
use crate::storage::layout::FAIRNESS_HINT;
use crate::storage::relative;
use crate::{Error, Result, Storage};

/// Room for a few staged and foreign files ahead of the newest manifest.
const FIRST_PAGE: usize = 24;
/// A directory with fewer names than this is simply read whole.
const SAMPLE: usize = 128;
/// From this many names on, reading them is the dearest step of a search.
const LARGE: usize = 32;

/// What `_versions/` held at some moment during a search.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) newest: Option<(Slot, ObjectMeta)>,
    /// The manifest whose number is one lower.
    pub(crate) previous: Option<ObjectMeta>,
    /// The next few below that one, nearest first, if the search was a listing.
    pub(crate) lower: Vec<(Slot, ObjectMeta)>,
    /// Whether the search came across any with a lower number.
    pub(crate) has_earlier: bool,
    /// The file by which a starving writer asks the others to wait.
    pub(crate) turn: Option<ObjectMeta>,
    /// The search came across manifests of both namings.
    has_two_histories: bool,
}

impl Found {
    pub(crate) fn of_one_history(self, storage: &Storage) -> Result<Self> {
        if self.has_two_histories { Err(two_histories(storage)) } else { Ok(self) }
    }
}

fn mix_namings(slots: &[Slot]) -> bool {
    slots.iter().zip(slots.iter().skip(1)).any(|(one, next)| one.naming != next.naming)
}

fn two_histories(storage: &Storage) -> Error {
    Error::corrupt(
        storage.describe(&storage.versions_dir()),
        "it holds two histories, one with V1 manifest names (1.manifest) and one with V2 names (20 digits), as when \
         one table is copied over another. Move the manifests of one of them away. If a migration to V2 names was \
         interrupted, finish it with pylance",
    )
}

/// Searches one table, again and again.
#[derive(Debug, Default)]
pub(crate) struct HeadFinder {
    /// When a sample last showed the directory to be a large one.
    sampled_large: Mutex<Option<Moment>>,
}

impl HeadFinder {
    /// `known` is a version that the table once had.
    pub(crate) async fn find(&self, storage: &Storage, known: Option<Slot>) -> Result<Found> {
        if storage.has_ordered_listing() {
            return find_by_listing(storage).await;
        }
        let sampled = *self.sampled_large.lock().unwrap_or_else(PoisonError::into_inner);
        if known.is_some() && sampled.is_some_and(|moment| storage.is_fresh(moment)) {
            let hint = read_hint(storage).await?;
            let start = known.map(|known| Slot { version: known.version.max(hint), ..known });
            let found = Self::search(storage, Guess { start, lowest: None, has_two_histories: false }).await?;
            // A gap says that the directory has changed by more than commits.
            if found.previous.is_some() {
                return Ok(found);
            }
        }
        Self::search(storage, self.guess(storage, known).await?).await
    }

    async fn search(storage: &Storage, Guess { mut start, lowest, has_two_histories }: Guess) -> Result<Found> {
        let mut floor_before_listing = None;
        loop {
            let found = match start {
                Some(start) => climb(storage, start).await?,
                None => Found::default(),
            };
            // A free slot ends the history only if cleanup did not empty it. Cleanup raises its floor first.
            let floor = floor::read(storage).await?;
            let vanished = start.is_some() && found.newest.is_none();
            let reached = found.newest.as_ref().map_or(0, |(slot, _)| slot.version);
            // A floor that a whole listing falls short of is left over from an earlier table.
            if !vanished && (floor <= reached || floor_before_listing == Some(floor)) {
                let has_earlier = found.previous.is_some() || lowest.is_some_and(|lowest| lowest.version < reached);
                return Ok(Found { has_two_histories, has_earlier, ..found });
            }
            floor_before_listing = Some(floor);
            start = list_slots(storage).await?.pop();
        }
    }

    /// The sample finds what a hint that lags behind a gap would hide.
    async fn guess(&self, storage: &Storage, known: Option<Slot>) -> Result<Guess> {
        let names = storage.names(&storage.versions_dir(), SAMPLE).await?;
        let seen: Vec<Slot> = names.iter().filter_map(|name| Slot::of(name)).collect();
        *self.sampled_large.lock().unwrap_or_else(PoisonError::into_inner) =
            (names.len() >= LARGE).then(|| storage.env().moment());
        if names.len() < SAMPLE {
            return Ok(Guess::among(&seen));
        }
        let Some(best) = seen.iter().max().copied().max(known) else {
            return Ok(Guess::among(&list_slots(storage).await?));
        };
        // A sample can miss a short second history, so a first look also tries where that would begin.
        let other = Slot { version: 1, naming: if best.naming == Naming::V1 { Naming::V2 } else { Naming::V1 } };
        let other_begins = async { Ok(known.is_none() && storage.head(&other.path(storage)).await?.is_some()) };
        let (hint, other_begins) = futures::try_join!(read_hint(storage), other_begins)?;
        let (start, sampled) = (Some(Slot { version: best.version.max(hint), ..best }), Guess::among(&seen));
        Ok(Guess { start, has_two_histories: other_begins || sampled.has_two_histories, ..sampled })
    }
}

struct Guess {
    /// A version to search upwards from.
    start: Option<Slot>,
    lowest: Option<Slot>,
    has_two_histories: bool,
}

impl Guess {
    fn among(slots: &[Slot]) -> Self {
        let (start, lowest) = (slots.iter().max().copied(), slots.iter().min().copied());
        Self { start, lowest, has_two_histories: mix_namings(slots) }
    }
}

/// V2 names list newest first, so the start of the listing is enough.
async fn find_by_listing(storage: &Storage) -> Result<Found> {
    let directory = storage.versions_dir();
    let slot_of = |file: &ObjectMeta| Slot::of(relative(&file.location, &directory)?);

    let (mut files, mut complete) = storage.first_page(&directory, FIRST_PAGE).await?;
    let mut limit = FIRST_PAGE;
    while !complete {
        let in_order = files.is_sorted_by_key(|file| file.location.clone());
        limit = match files.iter().find_map(slot_of) {
            Some(Slot { naming: Naming::V2, .. }) if in_order => break,
            Some(_) => usize::MAX,
            None => limit.saturating_mul(32),
        };
        files = storage.list_some(&directory, limit).await?;
        complete = files.len() < limit;
    }
    let turn = files.iter().find(|file| file.location.filename() == Some(FAIRNESS_HINT)).cloned();
    let mut manifests = Vec::from_iter(files.into_iter().filter_map(|file| Some((slot_of(&file)?, file))));
    manifests.sort_by_key(|(slot, _)| *slot);
    let has_two_histories = mix_namings(&Vec::from_iter(manifests.iter().map(|(slot, _)| *slot)));
    let (newest, has_earlier) = (manifests.pop(), !manifests.is_empty());
    let previous = manifests.pop_if(|(slot, _)| newest.as_ref().is_some_and(|(newest, _)| slot.plus(1) == *newest));
    let lower = manifests.into_iter().rev().take(COMPARED - 1).collect();
    Ok(Found { newest, previous: previous.map(|(_, file)| file), lower, has_earlier, turn, has_two_histories })
}

/// A manifest from `start` on whose successor is absent. Finds none if `start` is absent.
async fn climb(storage: &Storage, start: Slot) -> Result<Found> {
    let mut paths = vec![start.plus(1).path(storage), start.path(storage), storage.fairness_hint_path()];
    paths.extend(start.before().map(|slot| slot.path(storage)));
    let mut answers = storage.head_all(&paths).await?.into_iter();
    let [next, first, turn, before] = [(); 4].map(|()| answers.next().flatten());
    let Some(mut file) = next else {
        return Ok(Found { newest: first.map(|file| (start, file)), previous: before, turn, ..Found::default() });
    };

    // Steps double until one overshoots, and then halve.
    let (mut present, mut absent, mut step) = (start.plus(1), None, 1u64);
    while absent != Some(present.version.saturating_add(1)) && !is_detached(present.version) {
        let probe = present.plus(absent.map_or(step, |absent| (absent - present.version) / 2));
        match storage.head(&probe.path(storage)).await? {
            Some(found) => (present, file, step) = (probe, found, step.saturating_mul(2)),
            None => absent = Some(probe.version),
        }
    }
    let previous = match present.before().filter(|before| *before != start) {
        Some(before) => storage.head(&before.path(storage)).await?,
        None => first,
    };
    Ok(Found { newest: Some((present, file)), previous, turn, ..Found::default() })
}

/// Every version in storage, oldest first.
pub(crate) async fn all_slots(storage: &Storage) -> Result<Vec<Slot>> {
    let slots = list_slots(storage).await?;
    if mix_namings(&slots) { Err(two_histories(storage)) } else { Ok(slots) }
}

pub(super) async fn list_slots(storage: &Storage) -> Result<Vec<Slot>> {
    let names = storage.names(&storage.versions_dir(), usize::MAX).await?;
    let mut slots: Vec<Slot> = names.iter().filter_map(|name| Slot::of(name)).collect();
    slots.sort_unstable();
    Ok(slots)
}

/// The hinted version, or 0. The file is overwritten in place, so garbage in it means nothing.
async fn read_hint(storage: &Storage) -> Result<u64> {
    let hint = storage
        .read_if_present(&storage.hint_path())
        .await?
        .and_then(|(bytes, _)| serde_json::from_slice::<serde_json::Value>(&bytes).ok()?.get("version")?.as_u64());
    Ok(hint.filter(|version| !is_detached(*version)).unwrap_or(0))
}

/// Tells Lance's writers, and ours, where to start looking. Storage that lists in order has no hint.
pub(crate) async fn write_hint(storage: &Storage, version: u64) -> Result<()> {
    if storage.has_ordered_listing() {
        return Ok(());
    }
    storage.write_advisory(&storage.hint_path(), format!(r#"{{"version":{version}}}"#).into()).await
}

impl Storage {
    /// The highest version whose manifest is in place in the table here. No manifest store is asked.
    pub async fn latest_version(&self) -> Result<Option<u64>> {
        Ok(HeadFinder::default().find(self, None).await?.newest.map(|(slot, _)| slot.version))
    }
}
