//! From [`Syntax`] to an [`Expr`]: settles names and constants, and looks everything else up in [`functions`].

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::{Array, AsArray, BinaryArray};
use arrow::datatypes::{DataType, Schema};

use super::columns::{ColumnPath, find};
use super::expr::Expr;
use super::syntax::{Name, Operation, Syntax};
use super::values::Kind;
use super::values::carriers::{self, Rows};
use super::values::decimal::Decimal;
use super::values::types::{decimal_type, holds, item_of, plain, zone_of};
use super::{Outcome, convert, failed, functions, parse};

/// The most bytes that the constants which one expression computes or copies may take.
const MAX_CONSTANT_BYTES: usize = 256 << 20;

pub(super) struct Binder<'a> {
    schema: &'a Schema,
    roots: BTreeSet<String>,
    constant_bytes: usize,
    /// The zone of instants that come from no column.
    pub(super) zone: Arc<str>,
    /// To the microsecond.
    pub(super) now: i128,
    pub(super) has_read_clock: Cell<bool>,
    /// Whether a column, a cast or an integer of over 64 bits asks for decimals.
    pub(super) names_decimals: bool,
    /// Whether a number is written like `007`.
    pub(super) has_padded_number: bool,
    /// For [`coverage`](super::coverage).
    pub(super) used: Option<BTreeSet<String>>,
}

impl<'a> Binder<'a> {
    pub(super) fn new(schema: &'a Schema) -> Self {
        Self {
            schema,
            roots: BTreeSet::new(),
            constant_bytes: 0,
            zone: "UTC".into(),
            now: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i128 * 1000,
            has_read_clock: Cell::new(false),
            names_decimals: false,
            has_padded_number: false,
            used: None,
        }
    }

    pub(super) fn filter(&mut self, sql: &str) -> Outcome<Expr> {
        let expr = self.value(sql, None)?;
        functions::boolean(expr, "a filter")
    }

    /// `zone` is that of the column that the value is for.
    pub(super) fn value(&mut self, sql: &str, zone: Option<&Arc<str>>) -> Outcome<Expr> {
        let syntax = parse::expression(sql)?;
        self.zone = zone.cloned().unwrap_or_else(|| self.zone_within([&syntax]));
        self.bind(&syntax)
    }

    /// The top-level columns that were named, in schema order.
    pub(super) fn columns(&self) -> Vec<String> {
        self.schema
            .fields()
            .iter()
            .map(|field| field.name())
            .filter(|name| self.roots.contains(*name))
            .cloned()
            .collect()
    }

    pub(super) fn note(&mut self, entry: impl FnOnce() -> String) {
        if let Some(used) = &mut self.used {
            used.insert(entry());
        }
    }

    /// Counts `expr` toward [`MAX_CONSTANT_BYTES`], if it is a constant.
    pub(super) fn charge(&mut self, expr: &Expr) -> Outcome<()> {
        let Some(value) = expr.constant() else { return Ok(()) };
        self.constant_bytes += value.to_data().get_slice_memory_size().map_err(failed)?;
        if self.constant_bytes > MAX_CONSTANT_BYTES {
            return Err(format!("its constants would pass {MAX_CONSTANT_BYTES} bytes"));
        }
        Ok(())
    }

    fn zone_within<'s>(&self, parts: impl IntoIterator<Item = &'s Syntax>) -> Arc<str> {
        parts.into_iter().find_map(|part| self.first_zone(part)).unwrap_or_else(|| "UTC".into())
    }

    fn first_zone(&self, syntax: &Syntax) -> Option<Arc<str>> {
        let stored = self.stored_type(syntax);
        let operands = if let Syntax::Apply { operands, .. } = syntax { operands.as_slice() } else { &[] };
        // The other fields of a struct have no say, but a column in a subscript has.
        let mut others = operands.iter().skip(usize::from(stored.is_some()));
        stored.as_ref().and_then(zone_of).cloned().or_else(|| others.find_map(|operand| self.first_zone(operand)))
    }

    /// The type of a column, or of a field or item inside one, however the way to it is spelled.
    fn stored_type(&self, syntax: &Syntax) -> Option<DataType> {
        let field = |parent: &DataType, name: &Name| {
            let DataType::Struct(fields) = plain(parent) else { return None };
            Some(find(name, fields, "the struct").ok()?.data_type().clone())
        };
        match syntax {
            Syntax::Column(names) => Some(ColumnPath::resolve(names, self.schema).ok()?.data_type().clone()),
            Syntax::Apply { operation: Operation::Field(name), operands, .. } => {
                field(&self.stored_type(operands.first()?)?, name)
            }
            Syntax::Apply { operation: Operation::Call(name), operands, .. }
                if name == "[]" || name == "array_element" =>
            {
                let container = self.stored_type(operands.first()?)?;
                match (Kind::of(&container), item_of(&container), operands.get(1)?) {
                    (Kind::List, item, _) => Some(item.clone()),
                    (Kind::Map, DataType::Struct(pair), _) => Some(pair.last()?.data_type().clone()),
                    (_, _, Syntax::Text(name)) => field(&container, &Name::exact(name)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn bind(&mut self, syntax: &Syntax) -> Outcome<Expr> {
        match syntax {
            Syntax::Null => Ok(Expr::null(DataType::Null)),
            Syntax::Bool(value) => Ok(Expr::boolean(*value)),
            Syntax::Number(digits) => self.number(digits),
            // pylance reads it as text and most databases as a name, so either reading could delete the wrong rows.
            Syntax::DoubleQuoted(text) if ColumnPath::resembles(text, self.schema) => Err(format!(
                "\"{text}\" could be a column or text: write the column's name in backticks, or '{text}' for text"
            )),
            Syntax::Text(text) | Syntax::DoubleQuoted(text) => Ok(Expr::text(text)),
            Syntax::Bytes(bytes) => Ok(Expr::value(Arc::new(BinaryArray::from_vec(vec![bytes])), DataType::Binary)),
            Syntax::Column(names) => self.named(names),
            Syntax::Apply { operation, operands, .. } => {
                let expr = self.apply(operation, operands)?;
                self.charge(&expr).map(|()| expr)
            }
        }
    }

    fn apply(&mut self, operation: &Operation, operands: &[Syntax]) -> Outcome<Expr> {
        match operation {
            Operation::Call(name) if name == "CASE" => self.case_of(operands),
            Operation::Call(name) if functions::compares(name) => self.in_zone(self.zone_within(operands), |binder| {
                binder.each(operands).and_then(|operands| binder.call(name, operands))
            }),
            Operation::Call(name) => self.each(operands).and_then(|operands| self.call(name, operands)),
            Operation::Cast { target, or_null } => {
                self.bind(&operands[0]).and_then(|operand| convert::cast(self, operand, target, *or_null))
            }
            Operation::Field(name) => self.bind(&operands[0]).and_then(|parent| self.field(parent, name)),
        }
    }

    fn in_zone(&mut self, zone: Arc<str>, bind: impl FnOnce(&mut Self) -> Outcome<Expr>) -> Outcome<Expr> {
        let outer = std::mem::replace(&mut self.zone, zone);
        let expr = bind(self);
        self.zone = outer;
        expr
    }

    /// `CASE a WHEN b THEN c ELSE d END`, whose results are no part of its comparison.
    fn case_of(&mut self, operands: &[Syntax]) -> Outcome<Expr> {
        let [subject, branches @ .., otherwise] = operands else { return Err("CASE needs a branch".to_owned()) };
        let zone = self.zone_within([subject].into_iter().chain(branches.iter().step_by(2)));
        let subject = self.in_zone(zone.clone(), |binder| binder.bind(subject))?;
        let mut bound = Vec::new();
        for branch in branches.chunks(2) {
            bound.push(self.in_zone(zone.clone(), |binder| {
                binder.bind(&branch[0]).and_then(|value| binder.call("=", vec![subject.clone(), value]))
            })?);
            bound.push(self.bind(&branch[1])?);
        }
        bound.push(self.bind(otherwise)?);
        self.call("CASE WHEN", bound)
    }

    fn each(&mut self, operands: &[Syntax]) -> Outcome<Vec<Expr>> {
        let mut bound = Vec::with_capacity(operands.len());
        for operand in operands {
            bound.push(self.bind(operand)?);
        }
        Ok(bound)
    }

    pub(super) fn call(&mut self, name: &str, arguments: Vec<Expr>) -> Outcome<Expr> {
        functions::call(self, name, arguments)
    }

    fn number(&mut self, digits: &str) -> Outcome<Expr> {
        self.has_padded_number |= matches!(digits.trim_start_matches('-').as_bytes(), [b'0', b'0'..=b'9', ..]);
        if let Ok(integer) = digits.parse() {
            return Ok(Expr::value(carriers::Int::one(integer), DataType::Int64));
        }
        if let Ok(integer) = digits.parse::<u64>() {
            return Ok(Expr::value(carriers::Wide::one(integer.into()), DataType::UInt64));
        }
        let value = Decimal::parse(digits)?;
        self.names_decimals |= !digits.contains(['.', 'e', 'E']);
        let carrier = carriers::Decimal::collect(&Rows::all(&[]), |_| Ok(Some(value)))?;
        Ok(Expr::value(carrier, decimal_type(value.scale, &[])))
    }

    fn named(&mut self, names: &[Name]) -> Outcome<Expr> {
        match (ColumnPath::resolve(names, self.schema), names) {
            (Ok(path), _) => self.column(path),
            (Err(cause), [Name { text, exact: false }]) => match text.to_lowercase() {
                name if functions::needs_no_parentheses(&name) => self.call(&name, Vec::new()),
                _ => Err(format!("{cause}; text goes in single quotes")),
            },
            (Err(cause), _) => Err(cause),
        }
    }

    fn column(&mut self, path: ColumnPath) -> Outcome<Expr> {
        self.roots.insert(path.root().to_owned());
        self.names_decimals |= holds(path.data_type(), &|leaf| leaf.is_decimal());
        Expr::column(path)
    }

    pub(super) fn field(&mut self, parent: Expr, name: &Name) -> Outcome<Expr> {
        self.note(|| functions::FIELD.to_owned());
        if let Some(path) = parent.as_column() {
            return self.column(path.clone().child(name)?);
        }
        let DataType::Struct(fields) = plain(parent.data_type()) else {
            return Err(format!("{} is not a struct, so it has no field {name}", parent.describe()));
        };
        let field = find(name, fields, "the struct")?;
        let position = fields.iter().position(|other| Arc::ptr_eq(other, &field)).unwrap_or_default();
        Expr::call(vec![parent], field.data_type().clone(), move |parent| {
            Ok(parent[0].as_struct().column(position).clone())
        })
    }
}
