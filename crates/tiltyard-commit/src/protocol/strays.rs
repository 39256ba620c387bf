//! Whether the newest manifest is a *stray*: one of a dropped table that arrived after the drop.

use super::branch;

/// With how many of the manifests below it a listing compares the newest. So many strays in a row are told apart.
pub const COMPARED: usize = 4;

/// Whether the newest manifest plainly follows those `below` it. They come nearest first, each as its version and
/// whether the newest descends from that very file, if it says.
pub fn follows_plainly(newest: u64, below: impl Iterator<Item = (u64, Option<bool>)>) -> bool {
    let mut compared = below.zip((0..newest).rev()).take(COMPARED);
    compared.all(|((version, is_ancestor), expected)| version == expected && is_ancestor != Some(false))
}

/// What is known of a newest manifest that does not plainly follow those below it.
#[derive(Clone, Copy, Debug)]
pub struct Suspect {
    /// How many files it has that a drop would have removed.
    pub witnesses: usize,
    /// How many of those are gone.
    pub missing: usize,
    /// Whether a drop's note covers it.
    pub follows_a_drop: bool,
}

impl Suspect {
    /// Either witness may have been spared by the drop, or have arrived after it, so it takes both.
    pub fn is_cleared(self) -> bool {
        !self.follows_a_drop && self.missing == 0
    }

    /// Whether a whole version of another table below it is the head. One without an id may be from before the table
    /// got one, and then one missing file is only damage.
    pub fn yields_to_another_table(self, that_has_an_id: bool) -> bool {
        if that_has_an_id || self.follows_a_drop || self.missing == self.witnesses {
            return branch(true);
        }
        branch(false)
    }

    /// Whether it is a stray if nothing lies below it. An abandoned one is the version 1 of a creation that has lost.
    pub fn is_stray_alone(self, is_abandoned: bool) -> bool {
        match is_abandoned {
            _ if self.missing == self.witnesses => branch(true),
            true => branch(true),
            false => branch(false),
        }
    }
}
