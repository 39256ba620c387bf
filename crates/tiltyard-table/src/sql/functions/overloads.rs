//! Picks the [`Form`] of a function that its arguments reach with the least widening.

use arrow::datatypes::{DataType, TimeUnit};

use super::{Context, Form, entries, parse_zone};
use crate::sql::Outcome;
use crate::sql::bind::Binder;
use crate::sql::convert::{Mode, convert, finest_unit, written_kind};
use crate::sql::expr::Expr;
use crate::sql::values::Kind;
use crate::sql::values::calendar::parse_time;
use crate::sql::values::decimal::QUOTIENT_DIGITS;
use crate::sql::values::interval::Interval;
use crate::sql::values::types::{decimal_type, plain, scale_of, zone_of};

pub(super) fn call(binder: &mut Binder, name: &str, arguments: Vec<Expr>) -> Outcome<Expr> {
    let forms = entries(name).iter().filter_map(|entry| Some((entry, entry.form()?)));
    let fitting = forms.filter_map(|(entry, form)| Some((cost(form, &arguments)?, entry, form)));
    let Some((_, entry, form)) = fitting.min_by_key(|(cost, ..)| *cost) else { return Err(refusal(name, &arguments)) };
    entry.note(binder, name);

    let given: Vec<DataType> = arguments.iter().map(|argument| argument.data_type().clone()).collect();
    let given: Vec<&DataType> = given.iter().collect();
    let zone_name = given.iter().find_map(|given| zone_of(given)).unwrap_or(&binder.zone).clone();
    let has_instants = form.result == Kind::Instant || form.parameters.contains(&Kind::Instant) || given.is_empty();
    let zone = parse_zone(has_instants.then_some(&zone_name))?;
    let finest = form.result.is_temporal().then(|| finest_unit(&arguments));
    let widen =
        |(argument, kind): (Expr, &Kind)| convert(binder, argument, &kind.result_type(&given, &zone_name), Mode::Cast);
    let arguments = arguments.into_iter().zip(form.parameters).map(widen).collect::<Outcome<_>>()?;

    let scales = given.iter().map(|given| scale_of(given));
    let data_type = match (form.result, name) {
        (Kind::Decimal, "*") => decimal_type(scales.sum(), &given),
        (Kind::Decimal, "/") => decimal_type(scales.fold(QUOTIENT_DIGITS, i32::max), &given),
        (Kind::Decimal, _) if form.parameters.iter().any(|kind| kind.is_temporal()) => decimal_type(9, &[]),
        // A change of sign keeps the width, and with it the constants that the value equals.
        (Kind::Real, _) if given.len() == 1 => plain(given[0]).clone(),
        (_, "to_timestamp_nanos") => DataType::Timestamp(TimeUnit::Nanosecond, Some(zone_name)),
        (kind, _) => kind.result_type(&given.iter().copied().chain(&finest).collect::<Vec<_>>(), &zone_name),
    };
    let kernel = form.kernel;
    Expr::call(arguments, data_type, move |arguments| kernel(arguments, &Context { zone, or_null: false }))
}

fn cost(form: &Form, arguments: &[Expr]) -> Option<u32> {
    let each = arguments.iter().zip(form.parameters).map(|(argument, parameter)| widening(argument, *parameter));
    each.sum::<Option<u32>>().filter(|_| form.parameters.len() == arguments.len())
}

/// How far `argument` is from being of the kind `parameter`, if it can become one without being asked to.
fn widening(argument: &Expr, parameter: Kind) -> Option<u32> {
    let steps = |from: Kind| (from <= parameter).then(|| parameter as u32 - from as u32);
    match (argument.kind(), parameter) {
        (given, _) if given == parameter => Some(0),
        (Kind::Null, _) => Some(1),
        (_, Kind::Real) => None,
        (given, _) if given.is_number() && parameter.is_number() || given.is_moment() && parameter.is_moment() => {
            steps(given)
        }
        (Kind::Text, Kind::Bytes) => Some(1),
        (Kind::Text, Kind::Time) => parse_time(argument.constant_text()?).ok().map(|_| 0),
        (Kind::Text, Kind::Interval) => Interval::parse(argument.constant_text()?).ok().map(|_| 1),
        (Kind::Text, _) if parameter.is_moment() => steps(written_kind(argument)?).map(|steps| steps + 1),
        _ => None,
    }
}

fn refusal(name: &str, arguments: &[Expr]) -> String {
    if entries(name).is_empty() {
        return format!("`{name}` is not supported");
    }
    let given: Vec<_> = arguments.iter().take(8).map(Expr::describe).collect();
    let forms = entries(name).iter().filter_map(|entry| entry.form());
    let listed =
        |form: &Form| format!("({})", form.parameters.iter().map(Kind::to_string).collect::<Vec<_>>().join(", "));
    let given = if given.is_empty() { "no arguments".to_owned() } else { given.join(" and ") };
    format!("`{name}` does not take {given}; it takes {}", forms.map(listed).collect::<Vec<_>>().join(", "))
}
