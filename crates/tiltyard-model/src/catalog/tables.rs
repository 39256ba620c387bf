//! The files of a catalog's tables.

pub(super) const TABLES: usize = 2;

/// Stands for any commit that goes around the catalog, where a transaction's number would be.
pub(super) const OUTSIDER: u8 = u8::MAX;

/// A staged manifest, and the catalog's record of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Record {
    pub(super) table: usize,
    pub(super) version: u8,
    pub(super) transaction: u8,
    pub(super) is_joint: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Table {
    /// Whose each version is, from version 2 on.
    slots: Vec<u8>,
    /// Those that the catalog has decided. No client looks at the others.
    staged: Vec<Record>,
    /// What no client sees: the transactions that were decided for it, and that no outsider can make void.
    pub(super) owed: Vec<u8>,
}

impl Table {
    pub(super) fn version(&self) -> u8 {
        self.slots.len() as u8 + 1
    }

    pub(super) fn in_slot(&self, version: u8) -> Option<u8> {
        self.slots.get(usize::from(version) - 2).copied()
    }

    /// A conditional put.
    pub(super) fn put(&mut self, version: u8, transaction: u8) {
        if version == self.version() + 1 {
            self.slots.push(transaction);
        }
    }

    pub(super) fn has(&self, transaction: u8) -> bool {
        self.had(self.version(), transaction)
    }

    pub(super) fn had(&self, version: u8, transaction: u8) -> bool {
        self.slots[..usize::from(version) - 1].contains(&transaction)
    }

    pub(super) fn has_doubled(&self) -> bool {
        self.slots.iter().enumerate().any(|(at, one)| *one != OUTSIDER && self.slots[..at].contains(one))
    }

    pub(super) fn stage(&mut self, record: Record) {
        self.staged.push(record);
    }

    pub(super) fn is_staged(&self, record: Record) -> bool {
        self.staged.contains(&record)
    }

    pub(super) fn unstage(&mut self, record: Record) {
        self.staged.retain(|staged| *staged != record);
    }
}
