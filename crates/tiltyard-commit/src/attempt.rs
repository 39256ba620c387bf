//! What a commit handler answers.

use crate::Error;

/// How one try at a slot ended.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub enum Attempt {
    /// The slot holds the proposal, durably.
    Landed {
        /// The manifest's ETag, if known. It saves reading the manifest back before the next commit.
        e_tag: Option<String>,
    },
    /// The slot seems to be filled already, possibly by this very proposal.
    Taken,
    /// The request failed, but may have taken effect or may still.
    InDoubt(Error),
}
