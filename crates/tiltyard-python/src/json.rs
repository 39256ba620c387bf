//! Keyword arguments in, and reports out.

use std::collections::BTreeMap;
use std::time::Duration;

use pyo3::FromPyObject;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tiltyard::{CommitOptions, Error, Result, Write};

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

/// The keyword arguments that every commit takes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Terms {
    key: Option<String>,
    sequence: Option<(String, u64)>,
    expect_version: Option<u64>,
    message: Option<String>,
    properties: Option<BTreeMap<String, String>>,
}

impl Terms {
    pub(crate) fn options(json: &str) -> Result<CommitOptions> {
        let Self { key, sequence, expect_version, message, properties } = parse(json)?;
        let mut options = key.into_iter().fold(CommitOptions::default(), CommitOptions::key);
        options = sequence.into_iter().fold(options, |options, (name, number)| options.sequence(name, number));
        options = expect_version.into_iter().fold(options, CommitOptions::expect_version);
        options = message.into_iter().fold(options, CommitOptions::tag);
        Ok(properties.into_iter().flatten().fold(options, |options, (key, value)| options.property(key, value)))
    }
}

/// How a write lays out its files.
#[derive(FromPyObject)]
pub(crate) struct Layout(Option<u64>, Option<String>);

impl Layout {
    pub(crate) fn of<T>(self, write: Write<T>) -> Result<Write<T>> {
        let Self(max_rows_per_file, file_version) = self;
        let write = max_rows_per_file.into_iter().fold(write, Write::max_rows_per_file);
        Ok(file_version.map(|version| version.parse()).transpose()?.into_iter().fold(write, Write::file_version))
    }
}
