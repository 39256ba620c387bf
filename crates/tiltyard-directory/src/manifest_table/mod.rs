//! One process's hold on `__manifest`: its reads and its commits, each shared by all who want one at that moment.

mod decision;
mod moves;
mod page;
mod pending;
mod properties;
mod request;
mod rounds;
mod upkeep;
mod vacancy;

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tiltyard_commit::{Env, Error, ManifestStore, Result, Snapshot, Storage, Subject, Table};
use tokio::sync::OnceCell;

pub(crate) use self::decision::{TAG_PREFIX, tag_id};
pub(crate) use self::moves::Move;
pub(crate) use self::page::{Decided, time_of};
pub(crate) use self::properties::{ANCHOR_PROPERTY, specs_in};
pub(crate) use self::request::Request;
use self::rounds::Queue;
pub use self::upkeep::Background;
pub(crate) use self::vacancy::is_unconfirmed;
use crate::lock;
use crate::names::Names;
use crate::naming::Spelling;
use crate::places::Places;
use crate::rows::{self, RowCodec};

const READER_FLAGS: &str = "lance.namespace.manifest.reader_feature_flags";
const WRITER_FLAGS: &str = "lance.namespace.manifest.writer_feature_flags";
/// The one flag that we know.
const ESCAPED_IDS: u64 = 1;

/// For how long a head serves as a guess of the current one. Rebasing from an old one costs more than looking.
const GUESS_LIFETIME: Duration = Duration::from_secs(1);

/// The latest version of `__manifest`, or `None` before the catalog's first change.
type Head = Option<Snapshot>;

#[derive(Clone)]
pub(crate) struct ManifestTable {
    /// Has the caller's deadline, which holds for its commits. Reads are shared, and have none.
    env: Env,
    shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub(crate) table: Table,
    /// Of the changes to names.
    author: Option<String>,
    pub(crate) places: Places,
    pub(crate) codec: Arc<dyn RowCodec>,
    /// The store that decides the tables' versions, if `__manifest` does not.
    commit_point: Option<Arc<dyn ManifestStore>>,
    background: Option<Arc<dyn Background>>,
    reads_begun: AtomicU64,
    /// The number and the result of the last read that ended. Whoever holds the lock is reading.
    last_read: tokio::sync::Mutex<(u64, Result<Head>)>,
    guess: Mutex<Option<(Duration, Head)>>,
    /// The last two sets of names, since reads that began before a change end after it.
    names: tokio::sync::Mutex<VecDeque<(Snapshot, Arc<Names>)>>,
    /// The staging names of records that are known to have served their purpose.
    settled: Mutex<BTreeSet<String>>,
    recovered: OnceCell<()>,
    queue: Queue,
}

impl ManifestTable {
    pub(crate) fn new(
        places: Places,
        table: Table,
        codec: Arc<dyn RowCodec>,
        commit_point: Option<Arc<dyn ManifestStore>>,
        author: Option<String>,
        background: Option<Arc<dyn Background>>,
    ) -> Self {
        let shared = Shared {
            table,
            author,
            places,
            codec,
            commit_point,
            background,
            reads_begun: AtomicU64::new(0),
            last_read: (0, Ok(None)).into(),
            guess: Mutex::default(),
            names: Default::default(),
            settled: Mutex::default(),
            recovered: OnceCell::new(),
            queue: Queue::default(),
        };
        Self { env: shared.table.storage().env().clone(), shared: Arc::new(shared) }
    }

    /// The same, with the deadline of the caller whose table this is.
    pub(crate) fn on_behalf_of(&self, caller: &Storage) -> Self {
        Self { env: self.env.clone().with_time_limit(caller.env().time_left()), shared: self.shared.clone() }
    }

    /// Whether every commit of its tables passes through `__manifest`.
    pub(crate) fn keeps_log(&self) -> bool {
        self.commit_point.is_none()
    }

    /// The names as they are now.
    pub(crate) async fn current(&self) -> Result<Arc<Names>> {
        Ok(self.read_and_recover().await?.1)
    }

    /// Like [`Self::read`], but a client's first call also finishes the commits and moves of those that may have died.
    pub(crate) async fn read_and_recover(&self) -> Result<(Head, Arc<Names>)> {
        let (head, names) = self.read().await?;
        // Without the store even a reader could see half a transaction.
        self.must_note_store(head.as_ref()).await?;
        let recover = || async {
            self.settle_older_than(head.as_ref(), 0).await;
            self.end_abandoned_moves(head.as_ref()).await;
        };
        self.recovered.get_or_init(recover).await;
        Ok((head, names))
    }

    /// Fails if another store decides the catalog's commits. Tells whether `head` has yet to learn of this client's.
    pub(crate) async fn must_note_store(&self, head: Option<&Snapshot>) -> Result<bool> {
        let Some(head) = head else { return Ok(false) };
        self.table.check_store(head).await
    }

    /// The current head and its names. Nothing is written.
    pub(crate) async fn read(&self) -> Result<(Head, Arc<Names>)> {
        let mut head = self.head().await?;
        loop {
            let missing = match self.names(head.as_ref()).await {
                Err(error) if error.is_not_found(Subject::File) => error,
                names => return Ok((head, names?)),
            };
            // Cleanup takes a version's files once there is a later one.
            let tried = std::mem::replace(&mut head, self.head().await?);
            if version(&tried) == version(&head) {
                return Err(Error::corrupt(format_args!("the catalog {}", self.places.root), missing));
            }
        }
    }

    /// The head, from a read that began after this call did.
    pub(crate) async fn head(&self) -> Result<Head> {
        let too_early = self.reads_begun.load(Ordering::SeqCst);
        let mut last = self.last_read.lock().await;
        if last.0 <= too_early {
            // Lets the futures that were started together with this one share the read.
            tokio::task::yield_now().await;
            let number = self.reads_begun.fetch_add(1, Ordering::SeqCst) + 1;
            let head = self.table.latest_if_exists().await;
            *last = (number, head.and_then(|head| self.check_flags(head.as_ref(), READER_FLAGS).map(|()| head)));
            if let Ok(head) = &last.1 {
                self.remember(head.clone());
            }
        }
        last.1.clone()
    }

    fn remember(&self, head: Head) {
        *lock(&self.guess) = Some((self.now(), head));
    }

    fn guess(&self) -> Option<Snapshot> {
        let (seen, head) = lock(&self.guess).clone()?;
        head.filter(|_| self.now().saturating_sub(seen) < GUESS_LIFETIME)
    }

    fn now(&self) -> Duration {
        self.places.root.env().clock().monotonic()
    }

    /// The rows are read only when they have changed, so a commit costs the same however many tables there are.
    async fn names(&self, head: Option<&Snapshot>) -> Result<Arc<Names>> {
        let Some(head) = head else { return Ok(Arc::default()) };
        let mut known = self.names.lock().await;
        if let Some((_, names)) = known.iter().find(|(version, _)| have_same_names(version, head)) {
            return Ok(names.clone());
        }
        let names = Arc::new(self.names_in(head).await?);
        keep(&mut known, head.clone(), names.clone());
        Ok(names)
    }

    /// The names in any version.
    pub(crate) async fn names_in(&self, version: &Snapshot) -> Result<Names> {
        let mut names = Names::new(spelling(version));
        for mut row in self.codec.read(&self.table, version).await? {
            row.location = row.location.map(|place| self.places.respell(place));
            names.insert(row);
        }
        Ok(names)
    }

    fn check_flags(&self, head: Option<&Snapshot>, key: &str) -> Result<()> {
        match head.and_then(|head| head.manifest().table_metadata.get(key)) {
            Some(flags) if !matches!(flags.parse::<u64>(), Ok(0 | ESCAPED_IDS)) => Err(Error::unsupported(format!(
                "the catalog {} needs features that Tiltyard lacks: {key} is {flags:?}",
                self.places.root
            ))),
            _ => Ok(()),
        }
    }
}

fn spelling(version: &Snapshot) -> Spelling {
    match version.manifest().table_metadata.get(READER_FLAGS).map(|flags| flags.parse()) {
        Some(Ok(ESCAPED_IDS)) => Spelling::Escaped,
        _ => Spelling::Literal,
    }
}

fn have_same_names(one: &Snapshot, other: &Snapshot) -> bool {
    rows::are_same(one, other) && spelling(one) == spelling(other)
}

fn keep(known: &mut VecDeque<(Snapshot, Arc<Names>)>, version: Snapshot, names: Arc<Names>) {
    known.truncate(1);
    known.push_front((version, names));
}

fn version(head: &Head) -> u64 {
    head.as_ref().map_or(0, Snapshot::version)
}

impl Deref for ManifestTable {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl fmt::Debug for ManifestTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManifestTable").field(&self.places).finish()
    }
}
