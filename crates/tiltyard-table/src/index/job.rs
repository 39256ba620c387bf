//! Work on indices, and its options.

use std::fmt;
use std::path::PathBuf;

use futures::FutureExt;
use futures::future::BoxFuture;
use tiltyard_commit::{CommitOptions, Result};

use super::Indexed;
use super::build::Builder;
use crate::progress::Observer;
use crate::{Dataset, Progress};

/// Work on indices that has not started. Set its options, then `.await` it.
#[must_use = "nothing is done until this is awaited"]
pub struct IndexJob<T> {
    settings: Settings,
    run: Box<dyn FnOnce(Settings) -> BoxFuture<'static, Result<T>> + Send>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub(super) builder: Builder,
    pub(super) options: CommitOptions,
}

impl IndexJob<Indexed> {
    /// Sets the terms of the commit.
    pub fn options(mut self, options: CommitOptions) -> Self {
        self.settings.options = options;
        self
    }
}

impl<T> IndexJob<T> {
    pub(super) fn new<F>(dataset: &Dataset, run: impl FnOnce(Dataset, Settings) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let dataset = dataset.clone();
        Self { settings: Settings::default(), run: Box::new(|settings| run(dataset, settings).boxed()) }
    }

    /// How many bytes of keys or vectors are sorted in memory before they spill to disk. The default is 256 MiB.
    pub fn sort_memory(mut self, bytes: usize) -> Self {
        self.settings.builder.resources.memory_bytes = bytes;
        self
    }

    /// Where they spill to. The default is the system's directory for temporary files.
    pub fn spill_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.settings.builder.resources.spill_directory = directory.into();
        self
    }

    /// Reports each pass over the column: one for each segment, and before it one over the sample that trains a model.
    pub fn progress(mut self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.settings.builder.observer = Observer::new(callback);
        self
    }
}

impl<T> IntoFuture for IndexJob<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        (self.run)(self.settings)
    }
}

impl<T> fmt::Debug for IndexJob<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IndexJob").field("settings", &self.settings).finish_non_exhaustive()
    }
}
