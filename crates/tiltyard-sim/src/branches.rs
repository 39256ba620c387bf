//! Which branches of the decision functions a run takes. Each tells of itself by a `tracing` event.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use tiltyard_commit::protocol::DECISION;
use tracing::field::{Field, Visit};
use tracing::{Event, Metadata, Subscriber, span};

/// A file that holds decisions, with its text.
macro_rules! source {
    ($path:literal) => {
        ($path, include_str!(concat!("../../tiltyard-commit/src/", $path)))
    };
}

const SOURCES: [(&str, &str); 5] = [
    source!("protocol/decide.rs"),
    source!("protocol/guard.rs"),
    source!("protocol/records.rs"),
    source!("protocol/strays.rs"),
    source!("conflict/compare.rs"),
];

/// The calls that mark a branch.
const MARKS: [&str; 3] = [" branch(", " redo(", " refuse("];

/// One branch of a decision function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Branch {
    source: usize,
    line: usize,
}

impl Branch {
    /// All that there are.
    pub fn all() -> impl Iterator<Item = Self> {
        SOURCES.iter().enumerate().flat_map(|(source, (_, text))| {
            // The marks' own definitions, and the lines that pass a mark on, are no branches.
            let is_marked = |code: &str| MARKS.iter().any(|mark| code.contains(mark));
            let is_branch = move |code: &str| is_marked(code) && !code.starts_with("fn ") && !code.contains("Clash {");
            (1..).zip(text.lines()).filter(move |(_, code)| is_branch(code)).map(move |(line, _)| Self { source, line })
        })
    }
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, text) = SOURCES[self.source];
        write!(f, "{path}:{}: {}", self.line, text.lines().nth(self.line - 1).unwrap_or_default().trim())
    }
}

impl Visit for Branch {
    fn record_str(&mut self, _: &Field, file: &str) {
        let file = file.replace('\\', "/");
        self.source = SOURCES.iter().position(|(path, _)| file.ends_with(path)).unwrap_or(usize::MAX);
    }

    fn record_u64(&mut self, _: &Field, line: u64) {
        self.line = line as usize;
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}

/// Runs `work` on this thread, and gives the branches that it took.
pub(crate) fn record<T>(work: impl FnOnce() -> T) -> (T, BTreeSet<Branch>) {
    let recorder = Arc::new(Recorder::default());
    let result = tracing::subscriber::with_default(recorder.clone(), work);
    let taken = std::mem::take(&mut *recorder.0.lock().unwrap_or_else(PoisonError::into_inner));
    (result, taken)
}

#[derive(Default)]
struct Recorder(Mutex<BTreeSet<Branch>>);

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == DECISION
    }

    fn event(&self, event: &Event<'_>) {
        let mut branch = Branch::default();
        event.record(&mut branch);
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(branch);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
