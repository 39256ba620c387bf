//! What client and server both put on the wire. Fields that neither has a use for are left out, and ignored if sent.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Joins the parts of a name in a URL, unless a request chooses another. Alone, it is the root namespace.
pub(crate) const DELIMITER: &str = "$";

/// How much of an error's message is passed on.
pub(crate) const MAX_MESSAGE_CHARS: usize = 1000;

/// The specification's error codes.
pub(crate) mod code {
    pub(crate) const UNSUPPORTED: u32 = 0;
    pub(crate) const NAMESPACE_NOT_FOUND: u32 = 1;
    pub(crate) const NAMESPACE_EXISTS: u32 = 2;
    pub(crate) const NAMESPACE_NOT_EMPTY: u32 = 3;
    pub(crate) const TABLE_NOT_FOUND: u32 = 4;
    pub(crate) const TABLE_EXISTS: u32 = 5;
    pub(crate) const TAG_NOT_FOUND: u32 = 8;
    pub(crate) const VERSION_NOT_FOUND: u32 = 11;
    pub(crate) const INVALID_INPUT: u32 = 13;
    pub(crate) const CONFLICT: u32 = 14;
    pub(crate) const PERMISSION_DENIED: u32 = 15;
    pub(crate) const UNAUTHENTICATED: u32 = 16;
    pub(crate) const UNAVAILABLE: u32 = 17;
    pub(crate) const INTERNAL: u32 = 18;
    pub(crate) const INVALID_TABLE_STATE: u32 = 19;
    pub(crate) const THROTTLED: u32 = 21;
}

/// A request's `context`. The protocol leaves its keys open, so other servers pass over ours.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Context(Value);

impl Context {
    const DECLARE: &str = "tiltyard.declare";
    const ON_COMMIT: &str = "on_commit";

    /// The field that asks for a new table's name to be taken by its first version, and not by `declare`.
    pub(crate) fn declare_on_commit() -> Value {
        json!({ "context": { Self::DECLARE: Self::ON_COMMIT } })
    }

    #[cfg(feature = "server")]
    pub(crate) fn declares_on_commit(&self) -> bool {
        self.0[Self::DECLARE] == Self::ON_COMMIT
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ErrorBody {
    pub(crate) error: Option<String>,
    pub(crate) code: u32,
}

/// Where one version's manifest is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TableVersion {
    pub(crate) version: u64,
    pub(crate) manifest_path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) manifest_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) e_tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) timestamp_millis: Option<i64>,
}

/// A proposal for a version, alone or in a batch.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CreateVersion {
    pub(crate) id: Option<Vec<String>>,
    pub(crate) version: u64,
    pub(crate) manifest_path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) manifest_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) naming_scheme: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) branch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) context: Option<Context>,
}

/// From `start_version` up to, but without, `end_version`. An end of -1 takes in the latest.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct VersionRange {
    pub(crate) start_version: u64,
    pub(crate) end_version: i64,
}
