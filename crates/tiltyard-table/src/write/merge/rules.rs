//! What a merge is told to do.

/// How given rows, the *source*, meet the table's, the *target*. As it is made, it is an upsert.
///
/// Conditions are SQL, in which `source.x` and `target.x` are a column of the two rows. For each key:
///
/// 1. With [`latest_by`](Self::latest_by), the latest row wins, and nothing happens if that is the table's.
/// 2. A source row for which [`delete_when`](Self::delete_when) is true deletes the key.
/// 3. Otherwise it updates the rows that it matches, or is inserted, as far as the other conditions allow.
///
/// The source may have columns that only these read. Racing merges leave one row per key. About 30 bytes are held in
/// memory for each source row; the rows themselves are not.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Merge {
    pub(super) keys: Vec<String>,
    pub(super) mask: Option<String>,
    pub(super) latest_by: Option<String>,
    pub(super) delete_when: Option<String>,
    pub(super) update_when: Option<String>,
    pub(super) insert_when: Option<String>,
    pub(super) assignments: Vec<(String, String)>,
    pub(super) delete_missing: Option<String>,
    pub(super) evolves: bool,
    pub(super) ignores_extra: bool,
    pub(super) only_deletes: bool,
}

impl Merge {
    /// Matches rows whose `keys` columns are equal. A null key is an error.
    pub fn on(keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { keys: keys.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    pub(in crate::write) fn deleting(keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { only_deletes: true, ..Self::on(keys).delete_when("true").ignore_extra() }
    }

    /// Of the rows with one key, the table's included, the one with the highest value in this column wins, and of equals
    /// the last in the source. Without this, a repeated key is an error.
    pub fn latest_by(self, column: impl Into<String>) -> Self {
        Self { latest_by: Some(column.into()), ..self }
    }

    /// Makes a source row delete its key. A plain name is a column of the source. Without a match, `target.x` is null.
    pub fn delete_when(self, sql: impl Into<String>) -> Self {
        Self { delete_when: Some(sql.into()), ..self }
    }

    /// Updates a matched row only if this is true. With `false` the merge only inserts.
    pub fn update_when(self, sql: impl Into<String>) -> Self {
        Self { update_when: Some(sql.into()), ..self }
    }

    /// Inserts a source row without a match only if this is true. A plain name is a column of the source.
    pub fn insert_when(self, sql: impl Into<String>) -> Self {
        Self { insert_when: Some(sql.into()), ..self }
    }

    /// Makes an update set this column, or field of a struct, and no others but those given so and that of
    /// [`Self::latest_by`].
    pub fn set(mut self, column: impl Into<String>, sql: impl Into<String>) -> Self {
        self.assignments.push((column.into(), sql.into()));
        self
    }

    /// Deletes the table's rows that match this filter, which names columns plainly, and whose keys the source lacks.
    pub fn delete_missing(self, filter: impl Into<String>) -> Self {
        Self { delete_missing: Some(filter.into()), ..self }
    }

    /// First makes room for the source, as [`Change::evolve`](crate::Change::evolve) does, but for the columns that
    /// [`Self::delete_when`] reads.
    pub fn evolve(self) -> Self {
        Self { evolves: true, ..self }
    }

    /// Passes over the source's columns that the table lacks and no condition reads, where they would be an error.
    pub fn ignore_extra(self) -> Self {
        Self { ignores_extra: true, ..self }
    }

    /// Names the source's mask. See [`Change::upsert_masked`](crate::Change::upsert_masked).
    pub fn mask(self, column: impl Into<String>) -> Self {
        Self { mask: Some(column.into()), ..self }
    }

    /// Whether every source row has to fit the table as it is.
    pub(super) fn takes_rows_as_they_are(&self) -> bool {
        self.mask.is_none() && !self.has_sql() && !self.ignores_extra
    }

    /// Whether any SQL may read the source's columns.
    pub(super) fn has_sql(&self) -> bool {
        [&self.delete_when, &self.update_when, &self.insert_when].iter().any(|it| it.is_some())
            || !self.assignments.is_empty()
    }
}
