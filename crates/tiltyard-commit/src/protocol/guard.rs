//! Whether the head must be read again.
//!
//! A conditional put also succeeds in a slot that cleanup has emptied. But our cleanup leaves a version in place for
//! [`REMOVAL_DELAY`] after it was superseded, so what was seen less long ago than [`WINDOW`] still holds.

use std::time::Duration;

use super::decide::{InSlot, Standing};

const WINDOW: Duration = Duration::from_millis(250);

/// [`WINDOW`] with room for clocks that run at different rates.
pub(crate) const REMOVAL_DELAY: Duration = Duration::from_millis(300);

/// Whether our cleanup cannot yet have removed a version that was made within `age`.
pub(crate) fn is_fresh(age: Duration) -> bool {
    age < WINDOW
}

/// Whether a commit may build on a head that another one saw `age` ago, leaving itself half of the window.
pub(crate) fn may_reuse_head(age: Duration, is_strict: bool) -> bool {
    !is_strict && age < WINDOW / 2
}

/// What the slot alone proves, `age` after it was seen to be the next one. `None` if the head must be read again.
pub(crate) fn standing_by_slot(slot: InSlot, age: Duration, is_strict: bool) -> Option<Standing> {
    match slot {
        InSlot::Ours if is_fresh(age) && !is_strict => Some(Standing::Landed),
        InSlot::Another if is_fresh(age) => Some(Standing::Lost),
        InSlot::Ours | InSlot::Another | InSlot::Nothing => None,
    }
}
