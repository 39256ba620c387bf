//! The table of everything that an expression may use: operators, functions, casts and type names.
//!
//! What is not here is refused by name, and the differential test fails if it does not try an entry.

/// A function of fixed kinds that is NULL where an argument is. Its body may fail, or return `Ok(None)` for NULL.
macro_rules! strict {
    ($($name:literal)|+ ($($argument:ident: $kind:ident),*) $(in $context:ident)? -> $result:ident = $body:expr) => {
        $crate::sql::functions::Entry {
            names: &[$($name),+],
            rule: $crate::sql::functions::Rule::Strict($crate::sql::functions::Form {
                parameters: &[$($crate::sql::values::Kind::$kind),*],
                result: $crate::sql::values::Kind::$result,
                kernel: |arguments, context| {
                    use $crate::sql::values::carriers;
                    let rows = carriers::Rows::complete(arguments).or_null(context.or_null);
                    let [$($argument),*] = arguments else { return Err("an argument is missing".to_owned()) };
                    $(let $argument = carriers::$kind::reader($argument);)*
                    $(let $context = context;)?
                    carriers::$result::collect(&rows, |_row| {
                        $(let $argument = $argument(_row);)*
                        Ok(Some($body))
                    })
                },
            }),
        }
    };
}

/// Within the body of a [`strict`] function: the value, or else NULL for this row.
macro_rules! or_null {
    ($found:expr) => {{
        let Some(found) = $found else { return Ok(None) };
        found
    }};
}

mod casts;
mod compare;
mod items;
mod json;
mod logic;
mod math;
mod nested;
mod overloads;
mod patterns;
mod text;
mod time;
mod type_names;

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use ahash::AHashMap;
use arrow::array::ArrayRef;

use super::Outcome;
use super::bind::Binder;
use super::convert::Mode;
use super::expr::Expr;
use super::values::Kind;
use super::values::calendar::Zone;
pub(super) use casts::would_change;
pub(super) use logic::boolean;
pub(super) use type_names::{is_type_name, resolve_type};

const TABLE: [&[Entry]; 11] = [
    casts::ENTRIES,
    compare::ENTRIES,
    items::ENTRIES,
    items::SEARCHES,
    json::ENTRIES,
    logic::ENTRIES,
    math::ENTRIES,
    nested::ENTRIES,
    patterns::ENTRIES,
    text::ENTRIES,
    time::ENTRIES,
];
/// `.name`, or `['name']` of a struct.
pub(super) const FIELD: &str = "field of a struct";
const MANY: usize = usize::MAX;

static BY_NAME: LazyLock<AHashMap<&str, Vec<&Entry>>> = LazyLock::new(|| {
    let mut by_name = AHashMap::<_, Vec<_>>::new();
    for entry in TABLE.into_iter().flatten() {
        entry.names.iter().for_each(|name| by_name.entry(*name).or_default().push(entry));
    }
    by_name
});

struct Entry {
    /// Functions are in lower case. Names in upper case are reached through syntax, or through another entry.
    names: &'static [&'static str],
    rule: Rule,
}

enum Rule {
    Strict(Form),
    /// Takes so many arguments, and works out the types itself. It goes before any forms of the same name.
    Generic(RangeInclusive<usize>, fn(&mut Binder, Vec<Expr>) -> Outcome<Expr>),
}

struct Form {
    parameters: &'static [Kind],
    result: Kind,
    kernel: FormKernel,
}

type FormKernel = fn(&[ArrayRef], &Context) -> Outcome<ArrayRef>;

/// What a [`Form`] may need besides its arguments.
pub(super) struct Context {
    /// That of the first instant among the arguments, or else of the result.
    pub(super) zone: Zone,
    /// Whether a row that fails is NULL.
    pub(super) or_null: bool,
}

const fn generic(
    names: &'static [&'static str],
    arguments: RangeInclusive<usize>,
    bind: fn(&mut Binder, Vec<Expr>) -> Outcome<Expr>,
) -> Entry {
    Entry { names, rule: Rule::Generic(arguments, bind) }
}

impl Entry {
    fn form(&self) -> Option<&Form> {
        if let Rule::Strict(form) = &self.rule { Some(form) } else { None }
    }

    fn signature(&self) -> String {
        match self.form() {
            Some(form) => format!("{}{:?} -> {:?}", self.names[0], form.parameters, form.result),
            None => format!("{}[..]", self.names[0]),
        }
    }

    fn note(&self, binder: &mut Binder, name: &str) {
        binder.note(|| name.to_owned());
        binder.note(|| self.signature());
    }
}

fn entries(name: &str) -> &'static [&'static Entry] {
    BY_NAME.get(name).map_or(&[], Vec::as_slice)
}

pub(super) fn call(binder: &mut Binder, name: &str, arguments: Vec<Expr>) -> Outcome<Expr> {
    for entry in entries(name) {
        if let Rule::Generic(counts, bind) = &entry.rule {
            if !counts.contains(&arguments.len()) {
                return Err(format!("`{name}` does not take {} arguments", arguments.len()));
            }
            entry.note(binder, name);
            return bind(binder, arguments);
        }
    }
    overloads::call(binder, name, arguments)
}

pub(super) fn find_cast(binder: &mut Binder, from: Kind, to: Kind, mode: Mode) -> Option<FormKernel> {
    let mut candidates = casts::names(mode).iter().flat_map(|name| entries(name));
    let entry =
        candidates.find(|entry| entry.form().is_some_and(|form| form.parameters == [from] && form.result == to))?;
    entry.note(binder, entry.names[0]);
    entry.form().map(|form| form.kernel)
}

/// Whether `name` compares its operands with one another, so that they share a zone.
pub(super) fn compares(name: &str) -> bool {
    name == "nullif" || compare::ENTRIES.iter().chain(items::SEARCHES).any(|entry| entry.names.contains(&name))
}

pub(super) fn needs_no_parentheses(name: &str) -> bool {
    name.starts_with("current_") && !entries(name).is_empty()
}

pub(super) fn parse_zone(name: Option<&str>) -> Outcome<Zone> {
    name.map_or(Ok(Zone::UTC), Zone::parse)
}

pub(super) fn accepted() -> impl Iterator<Item = String> {
    let spellings = |entry: &Entry| entry.names.iter().map(|name| (*name).to_owned()).chain([entry.signature()]);
    TABLE
        .into_iter()
        .flatten()
        .flat_map(spellings)
        .chain(type_names::accepted())
        .chain(compare::accepted())
        .chain([FIELD.to_owned()])
}

/// The arguments of a generic entry that takes exactly `N`.
fn exactly<const N: usize>(arguments: Vec<Expr>) -> Outcome<[Expr; N]> {
    arguments.try_into().map_err(|_| format!("expected {N} arguments"))
}
