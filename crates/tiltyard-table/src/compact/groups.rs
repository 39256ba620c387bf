//! Which fragments become one.

use tiltyard_format::Fragment;

/// So many pieces of one tier make a piece of a higher one. A row is thus rewritten once for each such factor that its
/// piece grows by, and each tier has fewer pieces than this.
pub(crate) const FAN_IN: usize = 16;

/// Pieces whose sizes are within a factor of [`FAN_IN`] share a tier.
pub(crate) fn tier(rows: u64) -> u32 {
    rows.max(1).ilog(FAN_IN as u64)
}

/// A fragment that is small, or worth rewriting by itself.
pub(super) struct Candidate {
    pub(super) fragment: Fragment,
    pub(super) live_rows: u64,
    pub(super) is_wasteful: bool,
    /// The indices that cover it, and its tier if that counts. Only fragments that agree in these are merged.
    pub(super) class: (Vec<usize>, Option<u32>),
}

/// Fragments that become one.
#[derive(Default)]
pub(super) struct Group {
    pub(super) old: Vec<Fragment>,
    pub(super) rows: u64,
    /// Whether it is worth rewriting even as a single fragment.
    pub(super) is_wasteful: bool,
    is_of_a_tier: bool,
    pub(super) new: Vec<Fragment>,
}

/// Packs neighbours of one class into groups of up to `max_rows`, and keeps those that are worth rewriting.
pub(super) fn pack<'a>(candidates: impl Iterator<Item = &'a Candidate>, max_rows: u64) -> Vec<Group> {
    let (mut groups, mut group, mut class) = (Vec::new(), Group::default(), None);
    for candidate in candidates {
        if class.replace(&candidate.class) != Some(&candidate.class) || group.rows + candidate.live_rows > max_rows {
            groups.push(std::mem::take(&mut group));
        }
        group.old.push(candidate.fragment.clone());
        group.rows += candidate.live_rows;
        group.is_wasteful |= candidate.is_wasteful;
        group.is_of_a_tier = candidate.class.1.is_some();
    }
    groups.push(group);
    let moves_up = |group: &Group| !group.is_of_a_tier || group.old.len() >= FAN_IN || is_full(group.rows, max_rows);
    groups.retain(|group| group.old.len() > 1 && moves_up(group) || group.is_wasteful);
    groups
}

/// Whether a fragment has left the tiers: two such would not fit into one.
pub(super) fn is_full(rows: u64, max_rows: u64) -> bool {
    rows > max_rows / 2
}
