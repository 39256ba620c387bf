//! The names in one version of `__manifest`, and the rules for changing them. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use tiltyard_commit::{Error, Name, Result, Subject};

use crate::naming::{DELIMITER, Spelling, folded, plain_folder};
use crate::rows::{NAMESPACE, Row, TABLE};

/// Pairs of a folded spelling and the id of a row that has it.
type Spellings = BTreeSet<(String, String)>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Names {
    spelling: Spelling,
    rows: BTreeMap<String, Row>,
    ids: Spellings,
    locations: Spellings,
}

impl Names {
    pub(crate) fn new(spelling: Spelling) -> Self {
        Self { spelling, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    /// The id that a name's row has, or would have.
    pub(crate) fn id(&self, name: &Name) -> Result<String> {
        // A writer that knows no escapes leaves ids such as `10%`, which read as themselves.
        let is_unescaped = |id: &String| self.rows.contains_key(id) && self.spelling.read(id) == *id;
        Spelling::Literal.id(name).ok().filter(is_unescaped).map_or_else(|| self.spelling.id(name), Ok)
    }

    /// A row's name, as users write it.
    pub(crate) fn name(&self, row: &Row) -> String {
        self.name_of(row).map_or_else(|| row.id.clone(), |name| name.to_string())
    }

    /// `None` if another program has given it an id that is no name.
    pub(crate) fn name_of(&self, row: &Row) -> Option<Name> {
        Name::new(row.id.split(DELIMITER).map(|part| self.spelling.read(part))).ok()
    }

    /// The name of the table at `location`.
    pub(crate) fn name_at(&self, location: &str) -> Option<Name> {
        self.name_of(self.owner(location)?)
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.values()
    }

    pub(crate) fn insert(&mut self, row: Row) {
        self.remove(&row.id);
        self.ids.insert((folded(&row.id), row.id.clone()));
        self.locations.extend(location_key(&row));
        self.rows.insert(row.id.clone(), row);
    }

    pub(crate) fn remove(&mut self, id: &str) {
        let Some(row) = self.rows.remove(id) else { return };
        if let Some(key) = location_key(&row) {
            self.locations.remove(&key);
        }
        self.ids.remove(&(folded(id), row.id));
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Row> {
        self.rows.get(id)
    }

    pub(crate) fn table(&self, name: &Name) -> Result<Option<&Row>> {
        Ok(self.get(&self.id(name)?).filter(|row| row.kind == TABLE))
    }

    /// The namespace's row. The root has none.
    pub(crate) fn namespace(&self, name: &Name) -> Result<Option<&Row>> {
        match self.get(&self.id(name)?).filter(|row| row.kind == NAMESPACE) {
            None if *name != Name::ROOT => Err(Error::not_found(Subject::Namespace, name)),
            row => Ok(row),
        }
    }

    /// The table that is at exactly this location.
    pub(crate) fn owner(&self, location: &str) -> Option<&Row> {
        self.spelled(&self.locations, folded(location)).find(|row| row.location.as_deref() == Some(location))
    }

    /// A table whose folder is this one, holds it or lies in it, on a disk that folds case.
    pub(crate) fn overlapping(&self, location: &str) -> Option<&Row> {
        let location = folded(location);
        let mut around = location.match_indices('/').map(|(end, _)| &location[..end]).chain([&*location]);
        around.find_map(|folder| self.spelled(&self.locations, folder.into()).next()).or_else(|| {
            let inside = format!("{location}/");
            let (other, id) = self.locations.range((inside.clone(), String::new())..).next()?;
            self.get(id).filter(|_| other.starts_with(&inside))
        })
    }

    fn spelled<'a>(&'a self, index: &'a Spellings, spelling: String) -> impl Iterator<Item = &'a Row> {
        let from = index.range((spelling.clone(), String::new())..);
        from.take_while(move |(other, _)| *other == spelling).filter_map(|(_, id)| self.get(id))
    }

    /// The rows that keep a new table from having this name, or the folder that goes with it.
    pub(crate) fn in_the_way_of(&self, name: &Name) -> Result<Vec<&Row>> {
        let mut rows: Vec<&Row> = self.spelled(&self.ids, folded(&self.id(name)?)).collect();
        let in_folder = plain_folder(name).and_then(|folder| self.overlapping(&folder));
        rows.extend(in_folder.filter(|row| !rows.contains(row)));
        Ok(rows)
    }

    /// The rows of this `kind` directly in a namespace, with the last parts of their names, in order from `after` on.
    pub(crate) fn children<'a>(
        &'a self,
        parent: &Name,
        kind: &'static str,
        after: &str,
    ) -> Result<impl Iterator<Item = (String, &'a Row)> + Send + use<'a>> {
        let prefix = self.namespace(parent)?.map(|row| format!("{}{DELIMITER}", row.id)).unwrap_or_default();
        let rows =
            self.rows.range((Bound::Excluded(format!("{prefix}{}", self.spelling.write(after))), Bound::Unbounded));
        let below = rows.map_while(move |(id, row)| Some((id.strip_prefix(&prefix)?, row)));
        let children = below.filter(move |(last, row)| row.kind == kind && !last.contains(DELIMITER));
        Ok(children.map(|(last, row)| (self.spelling.read(last), row)))
    }

    /// Fails unless a new row can have this name. The row `leaving`, which is being renamed, is not in the way.
    pub(crate) fn check_free(&self, name: &Name, leaving: Option<&str>) -> Result<()> {
        let id = self.id(name)?;
        if let Some((parent, _)) = name.split_last() {
            self.namespace(&parent)?;
        }
        if let Some(row) = self.get(&id) {
            return Err(Error::already_exists(
                if row.kind == TABLE { Subject::Table } else { Subject::Namespace },
                name,
            ));
        }
        match self.spelled(&self.ids, folded(&id)).find(|row| Some(&*row.id) != leaving) {
            Some(row) => Err(differs_by_case(name, &self.name(row))),
            None => Ok(()),
        }
    }

    pub(crate) fn check_empty(&self, namespace: &Name) -> Result<()> {
        match self.children(namespace, TABLE, "")?.chain(self.children(namespace, NAMESPACE, "")?).next() {
            Some((child, _)) => Err(not_empty(namespace, &child)),
            None => Ok(()),
        }
    }
}

fn location_key(row: &Row) -> Option<(String, String)> {
    row.location.as_deref().filter(|_| row.kind == TABLE).map(|location| (folded(location), row.id.clone()))
}

pub(crate) fn not_empty(namespace: &Name, child: &str) -> Error {
    Error::invalid_input(format!("namespace {namespace} is not empty: it holds {child}"))
}

pub(crate) fn differs_by_case(name: &Name, other: &str) -> Error {
    Error::invalid_input(format!("the name {name} differs from {other} only by case, which some disks ignore"))
}
