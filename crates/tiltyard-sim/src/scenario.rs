//! What a seed stands for: a backend, a cast of clients and a mix of faults.

use std::collections::BTreeMap;
use std::time::Duration;

use tiltyard_commit::CreateOnly;

use crate::rng::Rng;

/// So many seeds have one whose history outgrows the windows and logs of the protocols.
const LONG_ONE_IN: u64 = 1000;

/// What picks the winner of each version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Backend {
    /// The conditional-put handler.
    Put,
    /// The rename handler.
    Rename,
    /// The lock handler, with a lock that ends with its holder.
    Lock,
    /// The store handler, on the memory store behind a faulty network.
    Store,
    /// The store handler, on a store that does the least that `ManifestStore` allows.
    BareStore,
    /// The directory catalog, as its own commit point.
    Directory,
    /// The directory catalog, with the bare store as its commit point.
    DirectoryOnStore,
    /// The REST client, and one or two servers of a directory catalog behind a faulty network.
    Rest,
    /// The unsafe handler. Only a planted bug chooses it.
    Unsafe,
}

impl Backend {
    /// Those that seeds choose from.
    pub const SAFE: &[Self] = &[
        Self::Put,
        Self::Rename,
        Self::Lock,
        Self::Store,
        Self::BareStore,
        Self::Directory,
        Self::DirectoryOnStore,
        Self::Rest,
    ];

    pub(crate) fn has_store(self) -> bool {
        self.has_catalog() || matches!(self, Self::Store | Self::BareStore)
    }

    pub(crate) fn has_catalog(self) -> bool {
        matches!(self, Self::Directory | Self::DirectoryOnStore | Self::Rest)
    }
}

/// Something that goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A request fails without taking effect.
    FailBefore,
    /// A request takes effect, and its answer is lost.
    FailAfter,
    /// A request takes effect and is sent again underneath its caller, who gets the second answer.
    Retried,
    /// A request is answered, and a copy of it takes effect much later.
    Echoed,
    /// A request times out, and takes effect much later.
    Late,
    /// A request is held up on its way, and then answered.
    Slow,
    /// A request is never answered, and no error says so.
    Silent,
    /// All of a client's requests are turned away for a while.
    Throttled,
    /// A request is refused for lack of permission.
    Denied,
    /// A manifest is read back damaged.
    Garbled,
    /// A client stops for a while. Its monotonic clock may stop with it.
    Pause,
    /// A client's time of day jumps, and its clock runs fast or slow.
    ClockSkew,
    /// A client dies, with its requests in flight, and starts again knowing nothing.
    Crash,
    /// A client drops the future of a commit, and goes on using its handles.
    Cancelled,
    /// All clients die, the requests in flight are lost, and so is whatever was not synced.
    PowerLoss,
    /// A listing comes in no order.
    UnorderedListing,
}

impl Fault {
    /// Those that strike at a request, and how common each is.
    const WEIGHTS: [(Self, u64); 14] = [
        (Self::FailBefore, 4),
        (Self::FailAfter, 4),
        (Self::Retried, 4),
        (Self::Echoed, 4),
        (Self::Late, 4),
        (Self::Slow, 4),
        (Self::Silent, 1),
        (Self::Throttled, 2),
        (Self::Denied, 2),
        (Self::Garbled, 4),
        (Self::Pause, 4),
        (Self::ClockSkew, 2),
        (Self::Crash, 3),
        (Self::PowerLoss, 1),
    ];

    /// Every kind.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::WEIGHTS.into_iter().map(|(fault, _)| fault).chain([Self::Cancelled, Self::UnorderedListing])
    }
}

/// What a client does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    /// Makes commits of every kind.
    Writer,
    /// A writer that goes around the manifest store.
    Outsider,
    /// Reads versions and snapshots.
    Reader,
    /// A reader that may not write, and so cannot finish another client's commit.
    Guest,
    /// Compacts.
    Compactor,
    /// Cleans up eagerly.
    Cleaner,
    /// Compacts and cleans up, under the maintainers' lease.
    Maintainer,
    /// Commits the appends that writers send it, in groups.
    Server,
    /// Makes and deletes tags.
    Tagger,
    /// Another program's cleanup, which raises no floor and does not wait.
    ForeignCleaner,
    /// Drops tables.
    Dropper,
    /// Renames tables.
    Renamer,
    /// Builds and drops indices.
    Indexer,
    /// Tags the whole catalog, reads its earlier states, and restores them.
    Archivist,
    /// Another program, whose manifests a power loss leaves torn.
    Tearer,
    /// Repairs tables while the others go on.
    Operator,
    /// Asks what became of the others' commits.
    Inquirer,
    /// Serves the catalog over REST. It has no work of its own, and is in no cast.
    Host,
}

impl Role {
    /// Whether it has a set amount of work. The other roles go on for as long as these do.
    pub(crate) fn sets_the_pace(self) -> bool {
        matches!(self, Self::Writer | Self::Outsider)
    }
}

#[derive(Debug)]
pub(crate) struct Scenario {
    pub(crate) backend: Backend,
    pub(crate) create_only: CreateOnly,
    pub(crate) atomic_rename: bool,
    pub(crate) ordered_listing: bool,
    pub(crate) page_size: usize,
    pub(crate) e_tags: bool,
    pub(crate) latency: Duration,
    /// Whether the storage is a file system, where no request outlasts its call.
    pub(crate) on_disk: bool,
    /// Whether the storage's client says which requests it sent, and which were refused.
    pub(crate) reports_delivery: bool,

    pub(crate) tables: usize,
    /// Otherwise the writers race to create them.
    pub(crate) tables_exist: bool,
    /// Whether a writer that goes around the store has made them, so that they have no records at first.
    pub(crate) adopted: bool,
    pub(crate) roles: Vec<Role>,
    /// How many tasks share each writer's handles.
    pub(crate) lanes: u64,
    /// Whether those tasks append through a group commit.
    pub(crate) grouped: bool,
    /// How many commits each writer tries.
    pub(crate) steps: u64,
    pub(crate) think_time: Duration,
    /// Halfway through, every client stands idle until then, writers with their files staged.
    pub(crate) holiday: Option<Duration>,
    /// Whether the tables have the setting that spares a prompt commit its second look at the head.
    pub(crate) skips_check: bool,
    /// Whether each idempotency key comes with so many others that it soon leaves the manifest.
    pub(crate) many_keys: bool,
    /// Whether the tables are in a namespace, and so in folders that no name leads to.
    pub(crate) nested: bool,
    pub(crate) max_attempts: u32,
    pub(crate) keep_last: usize,
    /// Restores and overwrites, or else idempotency keys: a restore rewinds those.
    pub(crate) rewinds: bool,
    /// Whether writers read some keys first, and have that checked.
    pub(crate) serializable: bool,
    /// Whether its one table is the anchor of a partitioned one.
    pub(crate) partitioned: bool,

    /// Whether the store's clients are slow to put their manifests in place, so that the outsider often is first.
    pub(crate) dawdles: bool,
    pub(crate) stable_row_ids: bool,
    /// Whether writers add, cast and drop columns.
    pub(crate) alters: bool,
    /// How many REST servers there are.
    pub(crate) hosts: usize,
    /// Chances in 10,000 for each request.
    pub(crate) faults: BTreeMap<Fault, u64>,
    pub(crate) cancellations: bool,
}

impl Scenario {
    pub(crate) fn draw(rng: &mut Rng, backend: Option<Backend>, is_long: bool) -> Self {
        let is_long = rng.between(1, LONG_ONE_IN) == 1 || is_long;
        let drawn = rng.pick(Backend::SAFE);
        let backend = backend.unwrap_or(drawn);
        let create_only = match backend {
            Backend::Lock | Backend::Store | Backend::BareStore | Backend::DirectoryOnStore => {
                rng.pick(&[CreateOnly::Honoured, CreateOnly::Honoured, CreateOnly::Ignored, CreateOnly::Unsupported])
            }
            _ => CreateOnly::Honoured,
        };
        let ordered_listing = rng.percent(50);
        let severity = rng.pick(&[2, 8, 25]);
        let faults = Fault::WEIGHTS.into_iter().filter(|_| rng.percent(50));
        let faults = faults.map(|(fault, weight)| (fault, weight * severity)).collect();

        let mut roles = vec![Role::Writer; rng.between(2, 3) as usize];
        let extras = [(Role::Cleaner, 90), (Role::Cleaner, 25), (Role::Compactor, 50), (Role::Tagger, 30)];
        roles.extend(extras.into_iter().filter(|(_, chance)| rng.percent(*chance)).map(|(role, _)| role));
        roles.push(rng.pick(&[Role::Reader, Role::Reader, Role::Guest]));

        let mut scenario = Self {
            backend,
            create_only,
            atomic_rename: rng.percent(50),
            ordered_listing,
            page_size: if rng.percent(50) { 1000 } else { rng.pick(&[8, 32]).max(32 * usize::from(ordered_listing)) },
            e_tags: rng.percent(85),
            latency: Duration::from_micros(rng.pick(&[100, 2_000, 15_000])),
            on_disk: create_only == CreateOnly::Honoured && rng.percent(20),
            reports_delivery: rng.percent(80),
            tables: if backend.has_store() { rng.pick(&[1, 2, 2, 3]) } else { rng.pick(&[1, 1, 2]) },
            tables_exist: rng.percent(50),
            adopted: false,
            roles,
            lanes: rng.pick(&[1, 1, 2, 3]),
            grouped: rng.percent(35),
            steps: if is_long { 150 } else { rng.between(3, 7) },
            think_time: Duration::from_millis(rng.pick(&[2, 100, 600])),
            holiday: rng.percent(10).then(|| Duration::from_hours(24 * rng.pick(&[5, 8]))),
            skips_check: false,
            many_keys: rng.percent(3),
            nested: false,
            max_attempts: rng.pick(&[2, u32::MAX, u32::MAX, u32::MAX]),
            keep_last: rng.pick(&[1, 1, 1, 3]),
            rewinds: rng.percent(35),
            serializable: false,
            partitioned: false,
            dawdles: false,
            stable_row_ids: false,
            alters: false,
            hosts: if backend == Backend::Rest { rng.pick(&[1, 2]) } else { 0 },
            faults,
            cancellations: rng.percent(30),
        };
        if create_only == CreateOnly::Honoured {
            scenario.add_intruders(rng);
        }
        // A server gives a client that may not write no handle on a table that is yet to be created.
        scenario.tables_exist |= backend == Backend::Rest && scenario.has(Role::Guest);
        let only_we_remove = !scenario.has(Role::ForeignCleaner) && !scenario.has(Role::Dropper);
        scenario.skips_check = scenario.tables_exist && only_we_remove && rng.percent(50);
        // A REST client's handle goes by its name, and so ends with a rename.
        let is_direct = backend.has_catalog() && backend != Backend::Rest;
        if is_direct && scenario.tables_exist && !scenario.has(Role::Dropper) && rng.percent(40) {
            scenario.nested = rng.percent(75);
            scenario.roles.push(Role::Renamer);
        }
        if !scenario.tolerates_late_writes() {
            scenario.faults.retain(|fault, _| !matches!(fault, Fault::Echoed | Fault::Late | Fault::Slow));
        }
        if scenario.on_disk {
            scenario.faults.retain(|fault, _| !matches!(fault, Fault::Echoed | Fault::Late | Fault::Retried));
        }
        // A commit that is made again after it was displaced has its reads checked no more.
        scenario.serializable = scenario.tables_exist && !scenario.displaces() && rng.percent(50);
        if scenario.has(Role::Cleaner) && (rng.percent(20) || is_long) {
            scenario.roles.extend([Role::Maintainer; 2]);
        }
        scenario.roles.extend((backend != Backend::Rest && rng.percent(20)).then_some(Role::Server));
        scenario.add_specialists(rng);
        if is_direct && rng.percent(20) {
            scenario.partition();
        }
        scenario.stable_row_ids = !scenario.partitioned && rng.percent(50);
        scenario.alters = !scenario.partitioned && rng.percent(30);
        scenario.dawdles = scenario.displaces() && rng.percent(40);
        scenario.roles.extend((scenario.displaces() && rng.percent(50)).then_some(Role::Inquirer));
        scenario.adopted = scenario.displaces() && !backend.has_catalog() && rng.percent(50);
        if scenario.many_keys {
            // Enough keys to fill a node of the archive, and not so many that they take all the time.
            scenario.steps = if is_long || rng.percent(5) { 30 } else { scenario.steps };
        }
        scenario
    }

    fn add_specialists(&mut self, rng: &mut Rng) {
        self.roles.extend(rng.percent(25).then_some(Role::Indexer));
        let is_undisturbed = self.tables_exist && !self.has(Role::Dropper) && !self.has(Role::ForeignCleaner);
        if is_undisturbed && self.backend.has_catalog() && rng.percent(50) {
            self.roles.push(Role::Archivist);
        }
        if is_undisturbed && !self.backend.has_store() && self.create_only == CreateOnly::Honoured && rng.percent(30) {
            self.roles.extend([Role::Tearer, Role::Operator]);
        }
        // A repair brings files back as a restore does, and so relies on pins too.
        if self.displaces() && rng.percent(50) && !self.has(Role::ForeignCleaner) {
            self.roles.push(Role::Operator);
        }
    }

    fn partition(&mut self) {
        use Role::{Cleaner, Compactor, Guest, Reader, Tagger, Writer};
        self.roles.retain(|role| matches!(role, Writer | Reader | Guest | Cleaner | Compactor | Tagger));
        (self.partitioned, self.tables, self.holiday) = (true, 1, None);
        (self.nested, self.serializable, self.skips_check) = (false, false, false);
    }

    /// The clients that take conditional puts to be safe beside.
    fn add_intruders(&mut self, rng: &mut Rng) {
        if self.backend.has_store() && rng.percent(30) {
            // A client that cannot put a reserved version in place may read one that an outsider then displaces.
            self.roles.retain(|role| *role != Role::Guest);
            self.roles.push(Role::Outsider);
            self.faults.remove(&Fault::Denied);
        }
        if rng.percent(25) {
            // Its cleanup knows nothing of pins, which tags and restores rely on.
            self.roles.retain(|role| *role != Role::Tagger);
            self.roles.push(Role::ForeignCleaner);
            (self.rewinds, self.keep_last) = (false, 1);
        }
        if rng.percent(25) {
            self.roles.retain(|role| *role != Role::Tagger);
            self.roles.extend(vec![Role::Dropper; rng.between(1, 2) as usize]);
            self.keep_last = 1;
        }
    }

    pub(crate) fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    pub(crate) fn commits_together(&self) -> bool {
        self.backend.has_store() && self.tables > 1
    }

    /// Whether a commit over several tables can lose a slot after its commit point.
    pub(crate) fn displaces(&self) -> bool {
        self.commits_together() && self.has(Role::Outsider)
    }

    /// Whether a key may come again for more tables than at first.
    pub(crate) fn widens_replays(&self) -> bool {
        self.commits_together() && self.tables_exist && !self.has(Role::Outsider) && !self.has(Role::Dropper)
    }

    /// A lock alone cannot stop a write that arrives after its lease has ended, as `CommitLock` says.
    pub(crate) fn tolerates_late_writes(&self) -> bool {
        self.backend != Backend::Lock || self.create_only == CreateOnly::Honoured
    }

    /// Whether clocks stop with their machines, as opposed to jumping. A clock that did both at once would leave a
    /// client no way to tell that time had passed.
    pub(crate) fn suspends(&self) -> bool {
        !self.faults.contains_key(&Fault::ClockSkew)
    }
}
