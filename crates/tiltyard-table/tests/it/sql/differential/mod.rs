//! Random expressions give PostgreSQL's answer or a clear refusal, as filters and as new values.
//!
//! Each seed makes a table and [`CASES_PER_SEED`] expressions. `TILTYARD_SQL_SEEDS=100..200` runs other seeds.

mod grammar;
mod judge;
mod ours;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use tiltyard_table::arrow::array::RecordBatch;
use tiltyard_table::arrow::datatypes::{DataType, Field};
use tiltyard_table::sql_coverage;

use grammar::{Grammar, Tree};
use judge::Judge;
use ours::Ours;

const CASES_PER_SEED: usize = 1000;
const SEEDS: Range<u64> = 0..6;
/// One filter in so many is also run as a delete.
const DELETE_EVERY: usize = 100;
/// The run ends after the seed that brings the differences to so many.
const DIFFERENCES_SHOWN: usize = 10;

/// Why we may refuse what the judge accepts. Any other refusal is a difference, since a fault can hide in one.
const REFUSALS: [&str; 26] = [
    "is not supported",
    "could be a column or text",
    "with the text '1'",
    "text goes in single quotes",
    "would become",
    "its zone would be lost",
    "out of range",
    "overflow",
    "underflow",
    "too many digits",
    "a decimal cannot be",
    "months have no fixed length",
    "years end at 9999",
    "ends with its escape character",
    // The judge drops an operand that cannot change the result, such as `1 / n` in `1 / n > NULL`, and its errors.
    "division by zero",
    "is not defined",
    "there is no logarithm",
    "' is not a number",
    "is not a date",
    "is not a time of day",
    "is not a regular expression",
    "is not the code",
    "are not UTF-8",
    "is neither true nor false",
    "cannot have the length",
    "counts from 1",
];

/// Rows or values, or the message of an error.
type Answer = Result<Value, String>;

#[derive(Clone)]
struct Case<'g> {
    tree: Tree<'g>,
    /// The column that it is the new value of, or `None` for a filter.
    target: Option<(&'static str, &'static str, DataType)>,
}

impl<'g> Case<'g> {
    fn new(tree: Tree<'g>, zone: &str, rng: &mut StdRng) -> Self {
        let mut columns = table::columns(zone);
        columns.retain(|(_, kind, _)| tree.rule.head.strip_prefix("new") == Some(kind));
        Self { target: columns.choose(rng).cloned(), tree }
    }

    fn is_sound(&self, zone: &str) -> bool {
        let is_zoned = self.target.as_ref().is_some_and(|(_, kind, _)| kind.starts_with("tz"));
        self.tree.is_sound(is_zoned || self.tree.starts_at_home().unwrap_or(zone == "UTC"), zone == "UTC")
    }

    fn used(&self, rows: &RecordBatch) -> Option<BTreeSet<String>> {
        let target = self.target.as_ref().map(|(name, _, data_type)| Field::new(*name, data_type.clone(), true));
        sql_coverage::used(&self.tree.spell().0, rows.schema_ref(), target.as_ref())
    }
}

/// Every other case takes the grammar's rules in turn, so that a few thousand try them all.
fn cases<'g>(grammar: &'g Grammar, seed: u64, zone: &str, rng: &mut StdRng) -> Vec<Case<'g>> {
    let rules: Vec<_> = grammar.rules().collect();
    let values: Vec<_> = rules.iter().filter(|rule| rule.head.starts_with("new")).collect();
    let case = |number: usize| {
        let turn = rules[(seed as usize * CASES_PER_SEED + number) / 2 % rules.len()];
        let mut attempts = 0..;
        attempts.find_map(|attempt| {
            let head = if rng.random_bool(0.75) { "bool" } else { &values.choose(rng).unwrap().head };
            let is_turn = number.is_multiple_of(2) && attempt < 20;
            let tree =
                if is_turn { grammar.around(turn, rng) } else { grammar.grow(head, rng.random_range(2..6), None, rng) };
            Some(Case::new(tree, zone, rng)).filter(|case| case.is_sound(zone))
        })
    };
    (0..CASES_PER_SEED).filter_map(case).collect()
}

/// One table, in both engines.
struct Trial<'j> {
    rows: RecordBatch,
    zone: &'static str,
    judge: &'j mut Judge,
    ours: Ours,
}

/// The judge's answer, and ours by each path.
struct Verdict {
    expected: Answer,
    found: Vec<Answer>,
}

impl Verdict {
    /// An index may spare the rows on which a scan fails. Otherwise every answer of ours must be the judge's.
    fn differs(&self) -> bool {
        match (&self.expected, &self.found[0]) {
            (Err(_), scanned) => scanned.is_ok(),
            (_, Err(cause)) if !REFUSALS.iter().any(|listed| cause.contains(listed)) => true,
            (expected, Err(_)) => self.found.iter().any(|found| found.is_ok() && found != expected),
            (expected, Ok(_)) => self.found.iter().any(|found| found != expected),
        }
    }
}

impl<'j> Trial<'j> {
    async fn new(rows: RecordBatch, zone: &'static str, judge: &'j mut Judge) -> Self {
        judge.load(&rows, zone);
        Self { ours: Ours::load(&rows).await, rows, zone, judge }
    }

    async fn verdicts(&mut self, cases: &[Case<'_>]) -> Vec<Verdict> {
        let answers = self.judge.answers(cases).into_iter();
        let mut verdicts: Vec<_> = answers.map(|expected| Verdict { expected, found: Vec::new() }).collect();
        let mut updates: Vec<BTreeMap<&str, usize>> = Vec::new();
        for (number, (case, verdict)) in cases.iter().zip(&mut verdicts).enumerate() {
            let (sql, _) = case.tree.spell();
            match &case.target {
                None => {
                    verdict.found.extend(self.ours.filter(&sql).await);
                    if number % DELETE_EVERY == 0 {
                        verdict.found.push(self.ours.delete(&sql).await);
                    }
                }
                Some(_) if verdict.expected.is_err() || case.used(&self.rows).is_none() => {
                    verdict.found = self.ours.update(&[case]).await;
                }
                Some((column, ..)) => match updates.iter_mut().find(|update| !update.contains_key(column)) {
                    Some(update) => drop(update.insert(column, number)),
                    None => updates.push([(*column, number)].into()),
                },
            }
        }
        for update in updates {
            let answers = self.ours.update(&update.values().map(|number| &cases[*number]).collect::<Vec<_>>()).await;
            update.values().zip(answers).for_each(|(number, answer)| verdicts[*number].found.push(answer));
        }
        verdicts
    }

    /// Makes the expression as short as it can be while the engines differ, and describes it on one row if that does.
    async fn shrink<'g>(&mut self, grammar: &'g Grammar, mut case: Case<'g>, rng: &mut StdRng) -> String {
        let length = |tree: &Tree| tree.spell().0.len();
        'shorter: loop {
            let inner = case
                .tree
                .parts()
                .into_iter()
                .filter(|part| part.is_root())
                .map(|part| Case { tree: part.clone(), target: None });
            let inner: Vec<_> = inner.filter(|inner| inner.tree.rule.head == "bool").collect();
            let variants = variants(grammar, &case.tree, rng).into_iter().map(|tree| Case { tree, ..case.clone() });
            let mut candidates: Vec<_> = inner.into_iter().chain(variants).collect();
            candidates
                .retain(|candidate| length(&candidate.tree) < length(&case.tree) && candidate.is_sound(self.zone));
            candidates.sort_by_cached_key(|candidate| length(&candidate.tree));
            for candidate in candidates {
                if self.verdicts(std::slice::from_ref(&candidate)).await[0].differs() {
                    case = candidate;
                    continue 'shorter;
                }
            }
            break;
        }
        let verdict = self.verdicts(std::slice::from_ref(&case)).await.remove(0);
        let (sql, rendered) = case.tree.spell();
        // An error names no row.
        let row = first_wrong_row(&case, &verdict);
        let rows = row.map_or(0..self.rows.num_rows(), |row| row..row + 1);
        let words: BTreeSet<_> = rendered.split(|ch: char| !ch.is_alphanumeric() && ch != '_').collect();
        let columns = words.into_iter().filter_map(|name| Some((name, self.rows.column_by_name(name)?)));
        let literals = |column| rows.clone().map(|row| judge::literal(column, row)).collect::<Vec<_>>();
        let values: BTreeMap<_, _> = columns.map(|(name, column)| (name, literals(column))).collect();
        let brief = |answer: &Answer| match (answer, row) {
            (Ok(values), Some(row)) if case.target.is_some() => values[row].to_string(),
            (Ok(ids), Some(row)) => ids.as_array().unwrap().contains(&row.into()).to_string(),
            (Ok(all), None) => all.to_string(),
            (Err(cause), _) => cause.clone(),
        };
        format!(
            "{} {sql}\n  in {}, with {values:?}\n  the judge, asked {rendered}: {}\n  we: {:?}",
            case.target.as_ref().map_or("WHERE".to_owned(), |(column, ..)| format!("SET {column} =")),
            self.zone,
            brief(&verdict.expected),
            verdict.found.iter().map(brief).collect::<Vec<_>>(),
        )
    }
}

/// `tree` with one part replaced by a leaf, or by a part of its own of the same kind.
fn variants<'g>(grammar: &'g Grammar, tree: &Tree<'g>, rng: &mut StdRng) -> Vec<Tree<'g>> {
    let head = &tree.rule.head;
    let mut found: Vec<_> = tree.parts().into_iter().skip(1).filter(|part| part.rule.head == *head).cloned().collect();
    if !head.contains('_') {
        found.extend((0..4).map(|_| grammar.grow(head, 0, None, rng)));
        for (position, child) in tree.children.iter().enumerate() {
            for variant in variants(grammar, child, rng) {
                found.push(tree.clone());
                found.last_mut().unwrap().children[position] = variant;
            }
        }
    }
    found
}

fn first_wrong_row(case: &Case, verdict: &Verdict) -> Option<usize> {
    let Ok(Value::Array(expected)) = &verdict.expected else { return None };
    let mut found = verdict.found.iter().flatten().filter_map(Value::as_array);
    found.find_map(|found| match case.target {
        Some(_) => (0..expected.len()).find(|row| expected[*row] != found[*row]),
        None => expected
            .iter()
            .chain(found)
            .find(|id| expected.contains(id) != found.contains(id))?
            .as_u64()
            .map(|id| id as usize),
    })
}

fn seeds() -> Range<u64> {
    std::env::var("TILTYARD_SQL_SEEDS").map_or(SEEDS, |range| {
        let (start, end) = range.split_once("..").unwrap();
        start.parse().unwrap()..end.parse().unwrap()
    })
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn random_expressions_give_the_answer_of_postgresql_or_a_refusal() {
    let (grammar, mut judge) = (Grammar::read(), Judge::start());
    let (mut untried, mut differences) = (sql_coverage::accepted(), Vec::new());
    // These are Lance's own, and the Python package's tests compare them with pylance's.
    untried.retain(|entry| !entry.starts_with("json_"));
    let (mut expressions, mut accepted, mut refused) = (0, 0, 0);
    for seed in seeds() {
        let (rng, zone) = (&mut StdRng::seed_from_u64(seed), table::ZONES[seed as usize % table::ZONES.len()]);
        let mut trial = Trial::new(table::rows(&grammar, zone, rng), zone, &mut judge).await;
        let cases = cases(&grammar, seed, zone, rng);
        for (case, verdict) in cases.iter().zip(trial.verdicts(&cases).await) {
            expressions += 1;
            accepted += usize::from(verdict.expected.is_ok());
            match (&verdict.expected, &verdict.found[0]) {
                _ if verdict.differs() && differences.len() >= DIFFERENCES_SHOWN => {}
                _ if verdict.differs() => {
                    differences.push(format!("seed {seed}: {}", trial.shrink(&grammar, case.clone(), rng).await))
                }
                (Ok(_), Err(cause)) => {
                    refused += 1;
                    println!("refused: {cause}");
                }
                (Ok(_), Ok(_)) if !untried.is_empty() => untried = &untried - &case.used(&trial.rows).unwrap(),
                _ => {}
            }
        }
        println!(
            "to seed {seed}: {expressions} expressions, the judge accepts {accepted}, we refuse {refused} of those"
        );
        if differences.len() >= DIFFERENCES_SHOWN {
            break;
        }
    }
    assert!(differences.is_empty(), "the engines differ:\n{}", differences.join("\n"));
    assert!(refused * 20 < accepted, "we refuse {refused} of the {accepted} that the judge accepts");
    assert!(accepted * 2 > expressions, "the judge accepts only {accepted} of {expressions}");
    assert!(
        untried.is_empty() || seeds().count() < SEEDS.count(),
        "accepted, but never compared with the judge: {untried:#?}"
    );
}

#[tokio::test]
async fn expressions_of_the_wrong_types_or_with_parts_missing_cause_no_panic() {
    let (grammar, rng) = (Grammar::read(), &mut StdRng::seed_from_u64(seeds().start));
    let rules: Vec<_> = grammar.rules().collect();
    let ours = Ours::load(&table::rows(&grammar, table::ZONES[1], rng)).await;
    let mut answered = 0;
    for rule in rules.iter().cycle().take(seeds().count() * CASES_PER_SEED) {
        let mut tree = grammar.fill(rule, 1, None, rng);
        for child in &mut tree.children {
            if rng.random_bool(0.6) {
                *child = grammar.grow(&rules.choose(rng).unwrap().head, 0, None, rng);
            }
        }
        let (mut sql, _) = tree.spell();
        if rng.random_bool(0.2) {
            sql = sql.chars().filter(|_| rng.random_bool(0.95)).collect();
        }
        answered += usize::from(ours.filter(&format!("({sql}) IS NULL")).await[0].is_ok());
    }
    assert!(answered > CASES_PER_SEED / 20, "only {answered} got as far as the rows");
}
