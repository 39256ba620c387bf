//! Which operations can follow which.

use crate::OperationKind;

/// What becomes of our operation when a rival's has landed since our read version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    /// The rival cannot have touched anything that we rely on.
    Rebase,
    /// It may have: compare the read version with the latest one.
    Compare,
    /// Our work cannot be trusted, but doing it again is what the caller means.
    Redo,
    /// The table is no longer the one that the caller had in mind.
    Refuse,
}

/// Neither match has a wildcard, so a new operation does not build until it has its rules.
pub(crate) fn rule(ours: OperationKind, theirs: OperationKind) -> Rule {
    use OperationKind::*;
    use Rule::*;

    let compare_after = |rivals: &[OperationKind]| match theirs {
        Overwrite | Restore | UpdateMemWalState | DataOverlay => Refuse,
        ReserveFragments | Clone | UpdateBases => Rebase,
        Append | Delete | Update | Rewrite | CreateIndex | Merge | Project | UpdateConfig | DataReplacement => {
            if rivals.contains(&theirs) { Compare } else { Rebase }
        }
    };
    match ours {
        Append => compare_after(&[Merge, Project]),
        Delete => compare_after(&[Delete, Update, Rewrite, Merge, DataReplacement]),
        Update => compare_after(&[Append, Delete, Update, Rewrite, Merge, Project, DataReplacement]),
        Rewrite => compare_after(&[Delete, Update, Rewrite, CreateIndex, Merge, Project, DataReplacement]),
        CreateIndex => compare_after(&[Update, Rewrite, CreateIndex, Merge, Project, DataReplacement]),
        Merge => compare_after(&[
            Append,
            Delete,
            Update,
            Rewrite,
            CreateIndex,
            Merge,
            Project,
            UpdateConfig,
            DataReplacement,
        ]),
        Project => compare_after(&[Merge, Project, UpdateConfig]),
        UpdateConfig if matches!(theirs, Overwrite | Restore) => Compare,
        UpdateConfig => compare_after(&[Merge, Project, UpdateConfig]),
        Overwrite | Restore | ReserveFragments => Rebase,
        // Tiltyard does not commit these.
        DataReplacement | UpdateMemWalState | Clone | UpdateBases | DataOverlay => Refuse,
    }
}

/// The rule for a rival that cleanup has removed, so that nothing is known of it.
pub(crate) fn rule_after_cleanup(ours: OperationKind) -> Rule {
    use OperationKind::*;
    match ours {
        Overwrite | Restore | ReserveFragments => Rule::Rebase,
        Append | Delete | Rewrite | UpdateConfig => Rule::Compare,
        Update | CreateIndex | Merge | Project => Rule::Redo,
        DataReplacement | UpdateMemWalState | Clone | UpdateBases | DataOverlay => Rule::Refuse,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_shows_these_rules() {
        use OperationKind::*;
        let ours = [Append, Delete, Update, Rewrite, CreateIndex, Merge, Project, UpdateConfig, Overwrite, Restore];
        let cell = |rule| match rule {
            Rule::Rebase => "·",
            Rule::Compare => "compare",
            Rule::Redo => "redo",
            Rule::Refuse => "refuse",
        };
        let mut table = format!("| Landed first | {} |\n", ours.map(|kind| kind.to_string()).join(" | "));
        table += &format!("|{}\n", "-|".repeat(ours.len() + 1));
        for theirs in OperationKind::ALL {
            table += &format!("| {theirs} | {} |\n", ours.map(|kind| cell(rule(kind, theirs))).join(" | "));
        }
        table += &format!("| (cleaned up) | {} |\n", ours.map(|kind| cell(rule_after_cleanup(kind))).join(" | "));

        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/conflicts.md")).unwrap();
        assert!(manual.replace('\r', "").contains(&table), "docs/conflicts.md should hold:\n{table}");
    }
}
