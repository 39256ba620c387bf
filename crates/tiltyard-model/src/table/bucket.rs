//! The files at one table's place, and the history that they stand for.

use tiltyard_commit::protocol::strays::{Suspect, follows_plainly};

/// The commit that created the first table, which is also that table's id.
pub(super) const FOUNDER: u8 = 0;
/// The same for the table that is created after the drop.
pub(super) const SUCCESSOR: u8 = 1;
pub(super) const FIRST_WRITER: u8 = 2;
pub(super) const FIRST_RIVAL: u8 = 5;

const SLOTS: usize = 8;

/// A set of commits, with a bit for each.
pub(super) type Commits = u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Manifest {
    pub(super) version: u8,
    pub(super) table: u8,
    pub(super) commit: u8,
    /// Its commit log, with itself. It stands for the manifest's ETag too.
    log: Commits,
    /// The log of the manifest that it was built on.
    follows: Commits,
}

impl Manifest {
    pub(super) fn first(table: u8) -> Self {
        Self { version: 1, table, commit: table, log: 1 << table, follows: 0 }
    }

    pub(super) fn followed_by(self, commit: u8) -> Self {
        Self { version: self.version + 1, commit, log: self.log | 1 << commit, follows: self.log, ..self }
    }

    pub(super) fn is_built_on(self, other: Self) -> bool {
        self.follows == other.log && self.version == other.version + 1
    }

    pub(super) fn has(self, commit: u8) -> bool {
        self.log & 1 << commit != 0
    }

    pub(super) fn commits(self) -> impl Iterator<Item = u8> {
        (0..8).filter(move |commit| self.has(*commit))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Bucket {
    slots: [Option<Manifest>; SLOTS],
    /// The commits whose files are there.
    pub(super) files: Commits,
    /// The highest version that a drop's note names, or 0.
    pub(super) note: u8,
    examines_strays: bool,
    /// What no client sees: the latest version that each table has had.
    heads: [Option<Manifest>; 2],
    pub(super) is_dropped: bool,
    /// Whether the creation of the next table has been acknowledged.
    pub(super) is_created: bool,
    pub(super) has_doubled: bool,
}

impl Bucket {
    /// It has the first table's version 1.
    pub(super) fn new(examines_strays: bool) -> Self {
        let (slots, heads, files) = ([None; SLOTS], [None; 2], 1 << FOUNDER);
        let mut bucket = Self {
            slots,
            files,
            note: 0,
            examines_strays,
            heads,
            is_dropped: false,
            is_created: false,
            has_doubled: false,
        };
        bucket.put(Manifest::first(FOUNDER));
        bucket
    }

    pub(super) fn get(&self, version: u8) -> Option<Manifest> {
        self.slots[usize::from(version)]
    }

    /// Oldest first.
    pub(super) fn listing(&self) -> Vec<Manifest> {
        self.slots.iter().flatten().copied().collect()
    }

    /// A conditional put. Tells whether it succeeded.
    pub(super) fn put(&mut self, manifest: Manifest) -> bool {
        if self.get(manifest.version).is_some() {
            return false;
        }
        self.slots[usize::from(manifest.version)] = Some(manifest);
        let (head, is_over) =
            (&mut self.heads[usize::from(manifest.table)], manifest.table == FOUNDER && self.is_dropped);
        if !is_over && head.is_none_or(|head| manifest.is_built_on(head)) {
            self.has_doubled |= head.is_some_and(|head| head.has(manifest.commit));
            *head = Some(manifest);
        }

        true
    }

    /// Empties the slot of `meant`, whatever is in it.
    pub(super) fn delete(&mut self, meant: Manifest) {
        let removed = self.slots[usize::from(meant.version)].take();
        self.is_dropped |= removed.is_some() && removed == self.heads[usize::from(FOUNDER)];
    }

    pub(super) fn delete_unchanged(&mut self, meant: Manifest) {
        if self.get(meant.version) == Some(meant) {
            self.delete(meant);
        }
    }

    pub(super) fn write_files(&mut self, commit: u8) {
        self.files |= 1 << commit;
    }

    pub(super) fn has_files(&self, commit: u8) -> bool {
        self.files & 1 << commit != 0
    }

    /// How many of a version's witnesses are gone: its own files, and its table's first.
    pub(super) fn missing_witnesses(&self, manifest: Manifest) -> usize {
        [manifest.commit, manifest.table].iter().filter(|commit| !self.has_files(**commit)).count()
    }

    /// The head as a client finds it, once it has set any strays aside.
    pub(super) fn observe(&mut self, is_writer: bool) -> Option<Manifest> {
        loop {
            let mut below = self.listing();
            let newest = below.pop()?;
            let is_suspect = match self.get(newest.version - 1) {
                Some(_) => {
                    let lower = below
                        .iter()
                        .rev()
                        .map(|it| (it.version.into(), Some(it.commits().all(|commit| newest.has(commit)))));
                    !follows_plainly(newest.version.into(), lower)
                }
                None => !below.is_empty() || is_writer,
            };
            let follows_a_drop = !below.is_empty() && newest.table == FOUNDER && newest.version - 1 <= self.note;
            let suspect = Suspect { witnesses: 2, missing: self.missing_witnesses(newest), follows_a_drop };
            let is_another_table =
                |other: &Manifest| other.table != newest.table && self.missing_witnesses(*other) == 0;
            let is_stray = match below.is_empty() {
                _ if !is_suspect || suspect.is_cleared() || !self.examines_strays => false,
                true => suspect.is_stray_alone(false),
                false => below.iter().any(is_another_table) && suspect.yields_to_another_table(true),
            };
            if !is_stray {
                return Some(newest);
            }
            if newest.table == FOUNDER && self.note > 0 && newest.version - 1 <= self.note {
                self.note = self.note.max(newest.version);
            }
            self.delete(newest);
        }
    }

    /// The latest version of the table that is there, if one is.
    pub(super) fn true_head(&self) -> Option<Manifest> {
        let [first, second] = self.heads;
        if self.is_dropped { second.filter(|_| self.is_created) } else { first }
    }

    pub(super) fn has_landed(&self, commit: u8) -> bool {
        self.heads.iter().flatten().any(|head| head.has(commit))
    }

    pub(super) fn has_orphan(&self) -> bool {
        self.slots.iter().flatten().any(|manifest| !self.has_landed(manifest.commit))
    }
}
