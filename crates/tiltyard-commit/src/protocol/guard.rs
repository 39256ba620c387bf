//! Whether the head must be read again.
//!
//! A conditional put also succeeds in a slot that cleanup has emptied, or in a table that has been dropped, and other
//! programs do both at any speed. So a commit reads the head after its put. Tiltyard itself leaves a version in place
//! for [`REMOVAL_DELAY`] after it was superseded, which a table's owner can say is enough.

use std::time::Duration;

use super::branch;
use super::decide::{InSlot, Standing};

/// The config key by which a table's owner promises, with the value `true`, that only Tiltyard cleans it up or drops
/// it. A commit to an object store that is answered within 250 ms then saves a round trip.
pub const SKIP_CHECK_AFTER_PUT: &str = "tiltyard.skip_check_after_put";

const WINDOW: Duration = Duration::from_millis(250);

/// The window in which a head is fresh, with room for clocks that run at different rates.
pub const REMOVAL_DELAY: Duration = Duration::from_millis(300);

/// Whether our cleanup cannot yet have removed a version that was made within `age`.
pub fn is_fresh(age: Duration) -> bool {
    age < WINDOW
}

/// Whether a commit may build on a head that another one saw `age` ago, leaving itself half of the window.
pub fn may_reuse_head(age: Duration, is_strict: bool) -> bool {
    !is_strict && age < WINDOW / 2
}

/// Whether a commit may build on a head that was seen `age` ago, if its store looks again before the commit point.
pub fn may_leave_head_to_store(age: Duration, is_strict: bool) -> bool {
    !is_strict && is_fresh(age)
}

/// What the slot alone proves, `age` after it was seen to be the next one. `None` if the head must be read again.
pub fn standing_by_slot(slot: InSlot, age: Duration, may_skip: bool) -> Option<Standing> {
    match slot {
        _ if !may_skip => branch(None),
        _ if !is_fresh(age) => branch(None),
        InSlot::Ours => branch(Some(Standing::Landed)),
        InSlot::Another => branch(Some(Standing::Lost)),
        InSlot::Nothing => branch(None),
    }
}
