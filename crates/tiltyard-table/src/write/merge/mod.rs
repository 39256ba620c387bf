//! Merges: the table's rows that have the given rows' keys are deleted, and what is to be in their place is added.
//!
//! | Step | Where |
//! |-|-|
//! | what the caller asks for, and its SQL | [`rules`], [`clauses`] |
//! | write the given rows, and pick one for each key | [`source`] |
//! | find the table's rows with those keys, and settle their fates | [`matches`](mod@matches) |
//! | write the rows that cannot be committed as they were given | [`output`] |

mod clauses;
mod matches;
mod output;
mod rules;
mod source;

use arrow::datatypes::Fields;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use tiltyard_commit::{Error, Result};
use tiltyard_format::Fragment;

use self::clauses::{Clauses, Fate};
use self::matches::Matches;
use self::output::{Recipe, write_rows};
pub use self::rules::Merge;
use self::source::Source;
use super::columns::Evolved;
use super::draft::Draft;
use super::input::{Input, Written};
use super::keys::Position;
use super::modify::Matching;
use super::redo::{Delta, Found, Kept, without_rows};
use crate::sql::Predicate;
use crate::view::View;
use crate::{Rows, lineage};

/// Rows are written for so many positions at a time.
const POSITIONS_AT_A_TIME: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Merging {
    pub(super) input: Input,
    /// The columns as they were given, which those of the written rows need not be.
    given: Fields,
    rules: Merge,
    evolved: Evolved,
    earlier: Kept<Work>,
}

struct Work {
    clauses: Clauses,
    matches: Matches,
    /// The filter of the rows that go if the source lacks them, and those rows.
    missing: Option<(Predicate, Found)>,
    /// Whether the source's own files are committed, so that only a key's further matches need copies.
    is_as_given: bool,
    /// The rows that had to be written beside those files or in their place, and for each its position.
    written: Vec<Fragment>,
    written_positions: Vec<Position>,
}

impl Merging {
    pub(super) fn new(rows: Rows, mut rules: Merge) -> Self {
        // An empty batch of a change log need not have the columns that its SQL reads.
        if rows.total() == Some(0) {
            let Merge { keys, mask, delete_missing, .. } = rules;
            rules = Merge { keys, mask, delete_missing, ignores_extra: true, ..Merge::default() };
        }
        let given = rows.schema().fields().clone();
        Self { input: rows.into(), given, rules, evolved: Evolved::new(), earlier: Kept::default() }
    }

    pub(super) async fn apply(&mut self, draft: &mut Draft<'_>) -> Result<()> {
        let source = Source::stage(draft, self).await?;
        let Self { rules, earlier, .. } = self;
        let parse =
            || rules.delete_missing.as_ref().map(|sql| Predicate::parse(sql, draft.schema().arrow())).transpose();
        let known = |work: &Work| Ok(work.missing.as_ref().map(|(filter, _)| filter.clone()));
        let missing = earlier.peek(draft.columns()).map_or_else(parse, known)?;
        draft.reach_keys(&source.written, &source.keys).await?;
        if missing.is_some() {
            draft.reach_matching(missing.as_ref()).await?;
        }
        let (view, given, mut values) = (draft.view(), &source.written, None);
        let start = async {
            let keys;
            (keys, values) = source.read_keys(draft, rules.only_deletes).await?;
            let (clauses, matches, missing) =
                (source.clauses.clone(), Matches::new(keys), missing.zip(Some(Found::default())));
            Ok(Work {
                clauses,
                matches,
                missing,
                is_as_given: false,
                written: Vec::new(),
                written_positions: Vec::new(),
            })
        };
        let (mut work, delta) = earlier.resume(&view, start).await?;
        let touched = work.matches.follow(&view, &delta, values).await?;
        work.matches.decide(&view, draft.plan_over(given), &work.clauses, &touched).await?;
        work.find_missing(&view, &delta).await?;

        let inserted = work.matches.inserted.iter().filter(|is| **is).count() as u64;
        let lacking = view.schema().retain(|name| !given.schema.has(name));
        if let Some(field) = lacking.arrow().fields().iter().find(|field| inserted > 0 && !field.is_nullable()) {
            let name = field.name();
            return Err(Error::invalid_input(format!(
                "the upsert inserts rows that lack column `{name}`, which cannot be null"
            )));
        }
        let is_as_given = rules.takes_rows_as_they_are() && lacking.is_empty() && work.matches.uses_all_rows();
        work.write(draft, given, rules.mask.as_deref(), is_as_given, touched).await?;

        draft.counts.inserted += inserted;
        draft.counts.updated += work.matches.count(Fate::Updated);
        draft.counts.deleted += work.matches.count(Fate::Deleted);
        draft.on.extend(source.keys);
        draft.keys.push(work.matches.keys.clone());
        // No conflict tells of the deletion of a row that it has left alone.
        draft.predicates.extend((work.matches.count(Fate::Kept) > 0).then_some(None));
        if let Some((filter, rows)) = &work.missing {
            draft.counts.deleted += rows.len();
            draft.keys.push(Matching::check(filter, view.schema())?);
            draft.predicates.push(Some(filter.clone()));
            draft.replace(rows, &[])?;
        }
        let fragments = work.with_lineage(&view, if is_as_given { &given.fragments } else { &[] })?;
        draft.replace(&work.matches.replaced(), &fragments)?;
        earlier.keep(view, work);
        Ok(())
    }
}

impl Work {
    async fn find_missing(&mut self, view: &View, delta: &Delta) -> Result<()> {
        let (Some((filter, rows)), keys) = (&mut self.missing, self.matches.keys.clone()) else { return Ok(()) };
        rows.follow(delta);
        let plan =
            delta.plan(view).columns(keys.columns().names())?.filter(Some(filter.clone()), delta.is_first).await?;
        let mut found = plan.map(move |morsel| {
            let all = keys.find(&morsel.batch)?.into_iter().zip(morsel.offsets.offsets());
            Ok((
                morsel.fragment,
                all.filter_map(|(position, offset)| position.is_none().then_some(offset)).collect::<Vec<_>>(),
            ))
        });
        while let Some((fragment, offsets)) = found.try_next().await? {
            rows.extend(fragment, offsets.into_iter());
        }
        Ok(())
    }

    /// The `given` fragments and the written ones. The rows of a position update its matches in the order of addresses.
    fn with_lineage(&self, view: &View, given: &[Fragment]) -> Result<Vec<Fragment>> {
        let (fragments, rows) = ([given, &self.written].concat(), self.matches.inserted.len());
        if !view.manifest().has_stable_row_ids() {
            return Ok(fragments);
        }
        let mut updates: Vec<(Position, u64)> = self.matches.updates().collect();
        updates.sort_unstable();
        let mut taken = vec![0_u32; rows];
        let as_given = 0..if given.is_empty() { 0 } else { rows as Position };
        let sources = as_given.chain(self.written_positions.iter().copied()).map(|position| {
            let next = updates.partition_point(|(own, _)| *own < position) + taken[position as usize] as usize;
            taken[position as usize] += 1;
            updates.get(next).filter(|(own, _)| *own == position).map(|(_, address)| *address)
        });
        lineage::inherit(view, &fragments, sources)
    }

    /// Writes the rows of the `touched` positions anew.
    async fn write(
        &mut self,
        draft: &mut Draft<'_>,
        given: &Written,
        mask: Option<&str>,
        is_as_given: bool,
        mut touched: Vec<bool>,
    ) -> Result<()> {
        if std::mem::replace(&mut self.is_as_given, is_as_given) != is_as_given {
            touched.fill(true);
        }
        let stale = (0..).zip(&self.written_positions).filter(|(_, position)| touched[**position as usize]);
        let stale: RoaringTreemap = stale.map(|(number, _): (u64, _)| number).collect();
        self.written = without_rows(draft, std::mem::take(&mut self.written), &stale).await?;
        remove(&mut self.written_positions, &stale);

        for start in (0..touched.len()).step_by(POSITIONS_AT_A_TIME) {
            let (mut pairs, mut last) =
                (self.matches.pairs(start..touched.len().min(start + POSITIONS_AT_A_TIME), &touched), None);
            pairs.retain(|(position, _)| last.replace(*position) == Some(*position) || !is_as_given);
            let parts = match &self.clauses.assignments {
                Some(values) => {
                    let (updates, inserts) = pairs.into_iter().partition(|(_, address)| address.is_some());
                    vec![(Recipe::Assign(values), updates), (Recipe::Complete(mask), inserts)]
                }
                None => vec![(Recipe::Complete(mask), pairs)],
            };
            for (recipe, pairs) in parts.iter().filter(|(_, pairs)| !pairs.is_empty()) {
                self.written.extend(write_rows(draft, given, *recipe, pairs).await?);
                self.written_positions.extend(pairs.iter().map(|(position, _)| *position as Position));
            }
        }
        Ok(())
    }
}

/// Removes the items with these numbers.
fn remove<T>(items: &mut Vec<T>, numbers: &RoaringTreemap) {
    let (mut numbers, mut all) = (numbers.iter().peekable(), 0..);
    items.retain(|_| all.next().and_then(|number| numbers.next_if_eq(&number)).is_none());
}
