//! What stands between operators: constants, names, calls, and the forms that the standard spells with words.

use super::{Level, Parser};
use crate::sql::Outcome;
use crate::sql::functions::is_type_name;
use crate::sql::params::unbound;
use crate::sql::syntax::{Name, Operation, Syntax, TypeName};
use crate::sql::tokens::{Token, place};

const INTERVAL_UNITS: [&str; 7] = ["year", "month", "week", "day", "hour", "minute", "second"];

impl Parser<'_> {
    pub(super) fn primary(&mut self) -> Outcome<Syntax> {
        let literal = match &self.peek(0).token {
            Token::Number => Syntax::Number(self.peek(0).written.to_owned()),
            Token::Text(text) => Syntax::Text(text.clone()),
            Token::DoubleQuoted(text) => Syntax::DoubleQuoted(text.clone()),
            Token::Bytes(bytes) => Syntax::Bytes(bytes.clone()),
            Token::Backticked(_) => return self.names().map(Syntax::Column),
            Token::Word if self.is(0, "null") => Syntax::Null,
            Token::Word if self.is(0, "true") || self.is(0, "false") => Syntax::Bool(self.is(0, "true")),
            Token::Word => return self.worded(),
            Token::Parameter => return Err(unbound(self.peek(0).written)),
            Token::Symbol | Token::End => return self.bracketed(),
        };
        self.advance();
        Ok(literal)
    }

    fn bracketed(&mut self) -> Outcome<Syntax> {
        if self.take("[") {
            return Syntax::call("make_array", self.list("]")?);
        }
        if !self.take("(") {
            return Err(self.expected("a value"));
        }
        let inner = self.above(Level::Whole)?;
        self.expect(")").map(|()| inner)
    }

    /// Few words are reserved, so that columns may be called `date`, `left` or `user`.
    fn worded(&mut self) -> Outcome<Syntax> {
        if self.is(0, "select") {
            Err(format!("subqueries are not supported, found SELECT at {}", place(self.sql, self.peek(0).offset)))
        } else if self.take("case") {
            self.case()
        } else if self.take("array [") {
            Syntax::call("make_array", self.list("]")?)
        } else if let Some((target, text)) = self.typed_text() {
            Syntax::apply(Operation::Cast { target, or_null: false }, vec![Syntax::Text(text)])
        } else if self.is(1, "(") {
            let name = self.advance().written.to_lowercase();
            self.advance();
            self.function(&name)
        } else {
            self.names().map(Syntax::Column)
        }
    }

    /// Such as `date '2025-01-31'`, `interval '1' day` or `interval 1 day`.
    fn typed_text(&mut self) -> Option<(TypeName, String)> {
        let start = self.next;
        if is_type_name(self.peek(0).written)
            && let Ok(target) = self.type_name()
        {
            let (value, written) = (self.peek(0).token.clone(), self.advance().written);
            let is_next =
                |unit: &&str| target.words == "interval" && (self.take(unit) || self.take(&format!("{unit}s")));
            match (value, INTERVAL_UNITS.into_iter().find(is_next)) {
                (Token::Text(text) | Token::DoubleQuoted(text), None) => return Some((target, text)),
                (Token::Text(text) | Token::DoubleQuoted(text), Some(unit)) => {
                    return Some((target, format!("{text} {unit}")));
                }
                (Token::Number, Some(unit)) => return Some((target, format!("{written} {unit}"))),
                _ => {}
            }
        }
        self.next = start;
        None
    }

    pub(super) fn type_name(&mut self) -> Outcome<TypeName> {
        if self.peek(0).token != Token::Word {
            return Err(self.expected("a type"));
        }
        let (mut words, mut sizes) = (self.advance().written.to_lowercase(), Vec::new());
        if self.take("(") {
            while sizes.is_empty() || (sizes.len() < 2 && self.take(",")) {
                sizes.push(self.peek(0).written.parse().map_err(|_| self.expected("a size of up to 76"))?);
                self.advance();
            }
            self.expect(")")?;
        }
        let endings = ["precision", "unsigned", "with time zone", "without time zone"];
        if let Some(ending) = endings.iter().find(|ending| self.take(ending)) {
            words = format!("{words} {ending}");
        }
        Ok(TypeName { words, sizes, is_list: self.take("[ ]") })
    }

    fn case(&mut self) -> Outcome<Syntax> {
        let mut operands = if self.is(0, "when") { Vec::new() } else { vec![self.above(Level::Whole)?] };
        let name = if operands.is_empty() { "CASE WHEN" } else { "CASE" };
        self.expect("when")?;
        loop {
            operands.push(self.above(Level::Whole)?);
            self.expect("then")?;
            operands.push(self.above(Level::Whole)?);
            if !self.take("when") {
                break;
            }
        }
        operands.push(if self.take("else") { self.above(Level::Whole)? } else { Syntax::Null });
        self.expect("end")?;
        Syntax::call(name, operands)
    }

    /// From after the opening parenthesis. The standard parts some functions' arguments with words.
    fn function(&mut self, name: &str) -> Outcome<Syntax> {
        let (name, operands) = match name {
            "cast" | "try_cast" => {
                let operand = self.above(Level::Whole)?;
                self.expect("as")?;
                let cast = Operation::Cast { target: self.type_name()?, or_null: name == "try_cast" };
                return self.expect(")").and_then(|()| Syntax::apply(cast, vec![operand]));
            }
            "extract" => {
                let field = Syntax::Text(self.advance().written.trim_matches('\'').to_owned());
                self.expect("from")?;
                ("date_part", vec![field, self.above(Level::Whole)?])
            }
            "position" => {
                let part = self.above(Level::Membership)?;
                self.expect("in")?;
                ("strpos", vec![self.above(Level::Whole)?, part])
            }
            "substring" => {
                let mut operands = vec![self.above(Level::Whole)?];
                for word in ["from", "for"] {
                    if !self.take(word) && !self.take(",") {
                        break;
                    }
                    operands.push(self.above(Level::Whole)?);
                }
                (name, operands)
            }
            "trim" => self.trim()?,
            _ => return Syntax::call(name, self.list(")")?),
        };
        self.expect(")")?;
        Syntax::call(name, operands)
    }

    fn trim(&mut self) -> Outcome<(&'static str, Vec<Syntax>)> {
        let sides = [("leading", "ltrim"), ("trailing", "rtrim"), ("both", "btrim")];
        let name = sides.iter().find(|(side, _)| self.take(side)).map_or("btrim", |(_, name)| name);
        self.take("from");
        let mut operands = vec![self.above(Level::Whole)?];
        if self.take("from") {
            operands.insert(0, self.above(Level::Whole)?);
        } else if self.take(",") {
            operands.push(self.above(Level::Whole)?);
        }
        Ok((name, operands))
    }

    pub(super) fn list(&mut self, close: &str) -> Outcome<Vec<Syntax>> {
        let mut items = Vec::new();
        while (items.is_empty() && !self.is(0, close)) || self.take(",") {
            items.push(self.above(Level::Whole)?);
        }
        self.expect(close).map(|()| items)
    }

    pub(super) fn names(&mut self) -> Outcome<Vec<Name>> {
        let mut names = vec![self.name()?];
        while self.take(".") {
            names.push(self.name()?);
        }
        Ok(names)
    }

    pub(super) fn name(&mut self) -> Outcome<Name> {
        let name = match &self.peek(0).token {
            Token::Word => Name::in_any_case(self.peek(0).written),
            Token::Backticked(text) => Name::exact(text),
            _ => return Err(self.expected("a name")),
        };
        self.advance();
        Ok(name)
    }
}
