//! From [`Syntax`] to an [`Expr`]: settles names and constants, and looks everything else up in [`functions`].

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::{AsArray, BinaryArray};
use arrow::datatypes::{DataType, Schema};

use super::columns::{ColumnPath, find};
use super::expr::Expr;
use super::syntax::{Name, Operation, Syntax};
use super::values::carriers::{self, Rows};
use super::values::decimal::Decimal;
use super::values::types::{decimal_type, holds, plain, zone_of};
use super::{Outcome, convert, functions, parse};

pub(super) struct Binder<'a> {
    schema: &'a Schema,
    roots: BTreeSet<String>,
    /// The zone of instants that come from no column.
    pub(super) zone: Arc<str>,
    /// To the microsecond.
    pub(super) now: i128,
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
            zone: "UTC".into(),
            now: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i128 * 1000,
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
        self.zone = zone.cloned().unwrap_or_else(|| self.zone_within(&syntax));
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

    fn zone_within(&self, syntax: &Syntax) -> Arc<str> {
        let zone = |names: &[Name]| zone_of(ColumnPath::resolve(names, self.schema).ok()?.data_type()).cloned();
        syntax.find_column(&zone).unwrap_or_else(|| "UTC".into())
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
            Syntax::Apply { operation: Operation::Call(name), operands, .. } if functions::compares(name) => {
                let zone = self.zone_within(syntax);
                let outer = std::mem::replace(&mut self.zone, zone);
                let comparison = self.each(operands).and_then(|operands| self.call(name, operands));
                self.zone = outer;
                comparison
            }
            Syntax::Apply { operation, operands, .. } => {
                let mut operands = self.each(operands)?;
                match operation {
                    Operation::Call(name) => self.call(name, operands),
                    Operation::Cast { target, or_null } => convert::cast(self, operands.remove(0), target, *or_null),
                    Operation::Field(name) => self.field(operands.remove(0), name),
                }
            }
        }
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
