//! Groups of flags that several commands share.

pub(crate) mod input;
pub(crate) mod merge;

use std::fs::File;
use std::io::Read;
use std::time::{Duration, SystemTime};

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tiltyard::{At, CommitOptions, Past};

/// Which version to read.
#[derive(Args)]
pub(crate) struct VersionFlags {
    /// Use this version, not the latest
    #[arg(long, value_name = "N")]
    version: Option<u64>,
    /// Use the version that has this tag
    #[arg(long, value_name = "NAME", conflicts_with = "version")]
    tag: Option<String>,
    /// Use the version that was the latest at this time, such as 2025-05-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with_all = ["version", "tag"])]
    at: Option<SystemTime>,
}

impl VersionFlags {
    pub(crate) fn at(&self) -> At {
        self.version.map(At::Version).or(self.tag.clone().map(At::Tag)).or(self.at.map(At::Time)).unwrap_or(At::Latest)
    }
}

/// Which earlier state of a catalog.
#[derive(Args)]
#[group(multiple = false)]
pub(crate) struct PastFlags {
    /// The state that has this catalog tag
    #[arg(long, value_name = "NAME")]
    tag: Option<String>,
    /// The state at this time, such as 2025-05-31T09:00:00Z or one from `catalog log`
    #[arg(long, value_name = "TIME", value_parser = time)]
    at: Option<SystemTime>,
}

impl PastFlags {
    pub(crate) fn past(self) -> Option<Past> {
        self.tag.map(Past::Tag).or(self.at.map(Past::Time))
    }
}

/// What a commit says of itself.
#[derive(Args)]
#[command(next_help_heading = "Commit")]
pub(crate) struct Description {
    /// A label for the commit, shown by `tiltyard log`
    #[arg(short, long, value_name = "TEXT")]
    message: Option<String>,
    /// A note to keep with the commit
    #[arg(long = "property", value_name = "KEY=VALUE", value_parser = assignment)]
    properties: Vec<(String, String)>,
}

impl Description {
    pub(crate) fn options(self) -> CommitOptions {
        let options = self.message.into_iter().fold(CommitOptions::default(), CommitOptions::tag);
        self.properties.into_iter().fold(options, |options, (key, value)| options.property(key, value))
    }
}

/// The terms of a commit, to one table or to several.
#[derive(Args)]
#[command(next_help_heading = "Commit")]
pub(crate) struct Terms {
    /// An idempotency key: running the command again with it changes nothing
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Change nothing if the application has committed this number or a higher one
    #[arg(long, value_name = "APP=N", value_parser = numbered)]
    sequence: Option<(String, u64)>,
    #[command(flatten)]
    description: Description,
}

impl Terms {
    /// Whether a second run would be skipped.
    pub(crate) fn run_once(&self) -> bool {
        self.key.is_some() || self.sequence.is_some()
    }

    pub(crate) fn options(self) -> CommitOptions {
        let options = self.key.into_iter().fold(self.description.options(), CommitOptions::key);
        self.sequence.into_iter().fold(options, |options, (name, number)| options.sequence(name, number))
    }
}

/// The terms of a commit to one table.
#[derive(Args)]
#[command(next_help_heading = "Commit")]
pub(crate) struct CommitFlags {
    /// Commit only on top of exactly this version; 0 means that the table must not exist
    #[arg(long, value_name = "N")]
    expect_version: Option<u64>,
    #[command(flatten)]
    pub(crate) terms: Terms,
}

impl CommitFlags {
    pub(crate) fn options(self) -> CommitOptions {
        self.expect_version.into_iter().fold(self.terms.options(), CommitOptions::expect_version)
    }
}

/// Parses `NAME=VALUE`, at the first `=`.
pub(crate) fn assignment(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim().to_owned(), value.to_owned())),
        _ => Err("expected a name, then =, then its value".to_owned()),
    }
}

/// A filter, or with `@FILE` the one in that file.
pub(crate) fn filter(text: &str) -> Result<String, String> {
    /// Reading stops here, since the file may be endless.
    const MAX_BYTES: u64 = tiltyard::MAX_SQL_BYTES as u64;
    let Some(path) = text.strip_prefix('@') else { return Ok(text.to_owned()) };
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot read {path}: {error}"))? as u64 > MAX_BYTES {
        return Err(format!("{path} is longer than the limit of {} MiB", MAX_BYTES >> 20));
    }
    let sql = String::from_utf8(bytes).map_err(|_| format!("{path} is not UTF-8 text"))?;
    Ok(sql.trim_start_matches('\u{feff}').trim().to_owned())
}

/// Parses `NAME=N`.
pub(crate) fn numbered(text: &str) -> Result<(String, u64), String> {
    let (name, number) = assignment(text)?;
    Ok((name, number.parse().map_err(|_| "expected a whole number after =")?))
}

/// A time without a zone would mean another moment on each machine.
fn time(text: &str) -> Result<SystemTime, String> {
    let expected = "expected a date, a time and a zone, like 2025-05-31T09:00:00Z or 2025-05-31T11:00:00+02:00";
    chrono::DateTime::parse_from_rfc3339(text.trim()).map(Into::into).map_err(|_| expected.to_owned())
}

/// Parses a length of time, such as `90s` or `1h 30m`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|error| format!("{error}; write it like 30s, 12h or 7d"))
}

pub(crate) fn metric() -> impl TypedValueParser<Value = tiltyard::Metric> {
    PossibleValuesParser::new(["l2", "cosine", "dot"]).try_map(|name| name.parse())
}
