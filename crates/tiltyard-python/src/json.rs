//! Keyword arguments in, and reports out.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use pyo3::FromPyObject;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tiltyard::{CommitOptions, Error, Past, Result, Write};

pub(crate) fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    // By way of a value, so that the message has no place in a text that the caller never saw.
    let parsed = serde_json::from_str::<serde_json::Value>(json).and_then(serde_json::from_value);
    parsed.map_err(|cause| Error::invalid_input(format!("bad argument: {cause}")))
}

pub(crate) fn report(value: impl Serialize) -> Result<String> {
    serde_json::to_string(&value).map_err(Error::internal)
}

pub(crate) fn duration(seconds: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|_| Error::invalid_input(format!("{seconds} seconds is no duration")))
}

/// Times cross as microseconds since 1970, which is as fine as Python's are.
pub(crate) fn micros(time: SystemTime) -> Option<u64> {
    time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_micros().try_into().ok()
}

/// A tag, or a time.
#[derive(FromPyObject)]
pub(crate) enum Moment {
    Tag(String),
    Time((u64,)),
}

impl Moment {
    pub(crate) fn into_past(self) -> Result<Past> {
        match self {
            Self::Tag(name) => Ok(Past::Tag(name)),
            Self::Time((micros,)) => {
                let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(micros));
                time.map(Past::Time).ok_or_else(|| Error::invalid_input("the time is out of range"))
            }
        }
    }
}

/// The keyword arguments that every commit takes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Terms {
    key: Option<String>,
    sequence: Option<(String, u64)>,
    expect_version: Option<u64>,
    author: Option<String>,
    message: Option<String>,
    properties: Option<BTreeMap<String, String>>,
}

impl Terms {
    pub(crate) fn options(json: &str) -> Result<CommitOptions> {
        let Self { key, sequence, expect_version, author, message, properties } = parse(json)?;
        let mut options = key.into_iter().fold(CommitOptions::default(), CommitOptions::key);
        options = sequence.into_iter().fold(options, |options, (name, number)| options.sequence(name, number));
        options = expect_version.into_iter().fold(options, CommitOptions::expect_version);
        options = author.into_iter().fold(options, CommitOptions::author);
        options = message.into_iter().fold(options, CommitOptions::tag);
        Ok(properties.into_iter().flatten().fold(options, |options, (key, value)| options.property(key, value)))
    }
}

/// How a write lays out its files.
#[derive(FromPyObject)]
pub(crate) struct Layout(Option<u64>, Option<String>, bool, bool);

impl Layout {
    pub(crate) fn of<T>(self, write: Write<T>) -> Result<Write<T>> {
        let Self(max_rows_per_file, file_version, stable_row_ids, copy_blobs) = self;
        let write = write.stable_row_ids(stable_row_ids).copy_blobs(copy_blobs);
        let write = max_rows_per_file.into_iter().fold(write, Write::max_rows_per_file);
        Ok(file_version.map(|version| version.parse()).transpose()?.into_iter().fold(write, Write::file_version))
    }
}
