//! What is measured.

use serde::Serialize;

pub(super) struct Row {
    pub(super) name: &'static str,
    pub(super) label: String,
    pub(super) place: Place,
    pub(super) seed: Seed,
    pub(super) work: Work,
    /// Which rows a scan returns.
    pub(super) filter: Option<String>,
    pub(super) processes: u64,
    /// On S3, the round trips that one operation costs at best, once all writers' work overlaps as far as it can.
    pub(super) round_trips: Option<f64>,
    pub(super) reports_memory: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Local,
    S3,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Side {
    Tiltyard,
    TiltyardSynced,
    Pylance,
    DuckLake,
    /// It keeps small writes in its database, and writes no file.
    DuckLakeInlining,
}

impl Side {
    pub(super) fn is_ducklake(self) -> bool {
        matches!(self, Self::DuckLake | Self::DuckLakeInlining)
    }
}

/// The table that pylance writes before each run.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Seed {
    fragments: u64,
    rows_per_fragment: u64,
    /// All fragments name one data file, which makes a huge manifest quick to build.
    one_file: bool,
}

impl Seed {
    pub(super) const SMALL: Self = Self { fragments: 1, rows_per_fragment: 10, one_file: false };
}

/// What one worker process does. All workers read this as JSON.
#[derive(Clone, Copy, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Work {
    /// Each task appends `times` times, or with `None` until told to stop.
    Append {
        tasks: u64,
        times: Option<u64>,
        rows: u64,
        group: bool,
    },
    /// Appends with an idempotency key each, to a table that is first given `earlier_keys`.
    AppendKeyed {
        times: u64,
        rows: u64,
        earlier_keys: u64,
    },
    /// Appends to a table that is first set to skip the check after the put.
    AppendUnchecked {
        times: u64,
        rows: u64,
    },
    /// Tiltyard's tasks send their appends to a server. The others' make them themselves, and fewer.
    Send {
        tasks: u64,
        times: u64,
        rows: u64,
    },
    /// Serves the catalog in the folder above the table, and says where before it says that it is ready.
    Serve,
    /// Each task appends to two tables of its own in one transaction.
    Transact {
        tasks: u64,
        times: u64,
        rows: u64,
    },
    Open {
        times: u64,
    },
    Scan {
        times: u64,
        rows: u64,
    },
    Compact,
    Index,
}

pub(super) const BUSY_APPENDERS: u64 = 8;
pub(super) const BUSY_WORK: Work = Work::Append { tasks: 1, times: None, rows: 10, group: false };

impl Row {
    fn new(name: &'static str, label: &str, work: Work) -> Self {
        let (place, prefix) = if name.starts_with("s3") { (Place::S3, "S3") } else { (Place::Local, "local") };
        Self {
            name,
            label: format!("{prefix}, {label}"),
            place,
            seed: Seed::SMALL,
            work,
            filter: None,
            processes: 1,
            round_trips: None,
            reports_memory: false,
        }
    }

    pub(super) fn sides(&self) -> Vec<Side> {
        match self.work {
            Work::Append { .. } if self.place == Place::Local => {
                vec![Side::Tiltyard, Side::Pylance, Side::TiltyardSynced]
            }
            Work::Send { .. } => vec![Side::Tiltyard, Side::Pylance, Side::DuckLake, Side::DuckLakeInlining],
            Work::Transact { .. } => vec![Side::Tiltyard, Side::DuckLake, Side::DuckLakeInlining],
            Work::Append { .. } | Work::Open { .. } | Work::Scan { .. } => {
                vec![Side::Tiltyard, Side::Pylance]
            }
            _ => vec![Side::Tiltyard],
        }
    }

    /// Whether several writers are timed together, which makes the figure a rate and not a latency.
    pub(super) fn is_rate(&self) -> bool {
        self.processes > 1 || matches!(self.work, Work::Append { tasks: 2.., .. } | Work::Transact { .. })
    }
}

pub(super) fn all(smoke: bool) -> Vec<Row> {
    let size = |full: u64, tiny: u64| if smoke { tiny } else { full };
    let (processes, tasks) = (size(8, 2), size(64, 4));
    let append = |tasks, times| Work::Append { tasks, times: Some(size(times, 2)), rows: 10, group: false };
    let grouped = Work::Append { tasks, times: Some(size(5, 2)), rows: 10, group: true };
    let sent = Work::Send { tasks: size(8, 2), times: size(30, 2), rows: 10 };
    let transact = Work::Transact { tasks, times: size(5, 2), rows: 10 };
    let unchecked = Work::AppendUnchecked { times: size(30, 2), rows: 10 };
    let keyed =
        |times, keys| Work::AppendKeyed { times: size(times, 2), rows: 10, earlier_keys: size(keys, keys / 500) };
    let open = |times| Work::Open { times: size(times, 2) };

    let huge = Seed { fragments: size(100_000, 100), rows_per_fragment: 10, one_file: true };
    let scattered = Seed { fragments: size(100, 4), rows_per_fragment: size(10_000, 100), one_file: false };
    let long = Seed { fragments: 5, rows_per_fragment: size(1_000_000, 100), one_file: false };
    let rows = long.fragments * long.rows_per_fragment;
    let bulk = Work::Append { tasks: 1, times: Some(1), rows, group: false };

    let on_huge = |row| Row { seed: huge, reports_memory: true, ..row };
    // The seed's ids run up to -1, and each row's text is its id.
    let filtered = |name, what: &str, filter: String, found| {
        let work = Work::Scan { times: size(10, 2), rows: found };
        Row { seed: long, filter: Some(filter), ..Row::new(name, &format!("filter by {what}"), work) }
    };
    let listed: Vec<_> = (1..=rows / 50).map(|number| format!("-{}", number * 50)).collect();
    let beside_appenders = |name, what: &str, work| {
        let label = format!("{what} beside {BUSY_APPENDERS} appenders");
        Row { seed: scattered, ..Row::new(name, &label, work) }
    };
    vec![
        Row::new("local-serial", "1,000 appends in a row", append(1, 1000)),
        Row { processes, ..Row::new("local-processes", "8 processes", append(1, 100)) },
        Row::new("local-tasks", "64 tasks, one version each", append(tasks, 10)),
        Row::new("local-keys-none", "keyed appends, no earlier keys", keyed(1000, 0)),
        Row::new("local-keys-million", "keyed appends, a million earlier keys", keyed(1000, 1_000_000)),
        Row { round_trips: Some(3.0), ..Row::new("s3-serial", "one writer", append(1, 30)) },
        Row { round_trips: Some(2.0), ..Row::new("s3-unchecked", "one writer, no check after the put", unchecked) },
        Row { round_trips: Some(3.0), ..Row::new("s3-keys-none", "keyed appends, no earlier keys", keyed(30, 0)) },
        Row {
            round_trips: Some(3.0),
            ..Row::new("s3-keys-million", "keyed appends, a million earlier keys", keyed(30, 1_000_000))
        },
        Row { round_trips: Some(2.0), ..Row::new("s3-open", "open", open(20)) },
        Row { processes, round_trips: Some(1.0), ..Row::new("s3-processes", "8 processes", append(1, 20)) },
        Row { round_trips: Some(3.0 / tasks as f64), ..Row::new("s3-group", "64 tasks, group commit", grouped) },
        Row { processes, ..Row::new("s3-server", "8 processes of 8 writers, through the server", sent) },
        on_huge(Row::new("local-huge-append", "append to 100,000 fragments", append(1, 10))),
        on_huge(Row::new("local-huge-open", "open 100,000 fragments", open(10))),
        Row { seed: long, ..Row::new("local-scan", "scan 5 million rows", Work::Scan { times: size(10, 2), rows }) },
        filtered("local-filter-range", "a range", format!("id >= -{} AND id < -{}", rows / 5, rows / 10), rows / 10),
        filtered("local-filter-text", "a pattern", "text LIKE '%77'".to_owned(), rows / 100),
        filtered("local-filter-list", "a list of 100,000", format!("id IN ({})", listed.join(", ")), rows / 50),
        filtered("local-filter-computed", "arithmetic", "id % 100 = 0 AND lower(text) != 'a'".to_owned(), rows / 100),
        Row::new("local-bulk", "write 5 million rows", bulk),
        Row {
            round_trips: Some(4.0 / tasks as f64),
            ..Row::new("s3-transact", "64 tasks, two-table transactions", transact)
        },
        beside_appenders("local-compact", "compaction", Work::Compact),
        beside_appenders("local-index", "index build", Work::Index),
        beside_appenders("s3-compact", "compaction", Work::Compact),
        beside_appenders("s3-index", "index build", Work::Index),
    ]
}
