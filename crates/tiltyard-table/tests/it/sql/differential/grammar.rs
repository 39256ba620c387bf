//! Reads `grammar.txt`, and grows random expressions from it.
//!
//! | Notation | Means |
//! |-|-|
//! | `[int]` | The lines below make an `int`. A name with `_` in it is a leaf, which nests no further |
//! | `[bool: int text]` | The lines below, and the name, are repeated with `T` as each of these. `<T>` is its SQL type |
//! | `{int}`, `{int!}`, `{int#}` | Any `int`, one that reads a column, and one that does not |
//! | `<<a;b>>` | One line for each choice. `<<>>` repeats it, and a later list gives its partner |
//! | `=> f({2}, {1})` | The judge's spelling |
//! | `*3` | Three times as likely |
//! | `@sum` | How tightly it binds. Both engines get only the parentheses that the standard's order needs |
//! | `!zone` | It makes an instant in the zone of its surroundings |
//! | `!compares` | Like a comparison, it has a zone of its own, but for what follows `THEN` and `ELSE` |

use std::collections::BTreeMap;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::table::columns;

/// Loosest first. The operators of one inner list bind alike.
const LEVELS: [&[&str]; 12] = [
    &["or"],
    &["and"],
    &["not"],
    &["is", "distinct"],
    &["compare"],
    &["within", "match"],
    &["other"],
    &["sum"],
    &["product"],
    &["zone"],
    &["sign"],
    &["postfix"],
];
const COMPARISONS: [&str; 3] = ["distinct", "compare", "within"];

#[derive(Debug, Clone, Default)]
pub(super) struct Rule {
    pub(super) head: String,
    weight: f64,
    operator: Option<String>,
    needs_zone: bool,
    has_own_zone: bool,
    /// The text around the holes.
    ours: Vec<String>,
    /// The name of each hole, and whether it must read a column, or must not.
    holes: Vec<(String, Option<bool>)>,
    judge: Option<String>,
}

pub(super) struct Grammar(BTreeMap<String, Vec<Rule>>);

#[derive(Debug, Clone)]
pub(super) struct Tree<'g> {
    pub(super) rule: &'g Rule,
    pub(super) children: Vec<Tree<'g>>,
}

impl Grammar {
    pub(super) fn read() -> Self {
        let (mut grammar, mut section) = (Self(BTreeMap::new()), ("", ""));
        for line in include_str!("grammar.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let header = line.strip_prefix('[').and_then(|line| line.strip_suffix(']'));
            if let Some(header) = header.filter(|header| !header.contains(['{', ',', '['])) {
                section = header.split_once(": ").unwrap_or((header, "T"));
                continue;
            }
            for kind in section.1.split(' ') {
                let line = line.replace("{T", &format!("{{{kind}")).replace("<T>", sql_type(kind));
                grammar.add(&section.0.replace('T', kind), &line.replace('⏎', "\n"));
            }
        }
        for (name, kind, _) in columns("UTC") {
            grammar.add(&format!("{kind}_column"), name);
        }
        grammar
    }

    fn add(&mut self, head: &str, mut line: &str) {
        let mut rule = Rule { head: head.to_owned(), weight: 1.0, ..Rule::default() };
        while let Some((mark, rest)) = line.split_once(' ').filter(|_| line.starts_with(['*', '@', '!'])) {
            match mark.split_at(1) {
                ("*", weight) => rule.weight = weight.parse().unwrap(),
                ("@", operator) => rule.operator = Some(operator.to_owned()),
                ("!", "compares") => rule.has_own_zone = true,
                _ => rule.needs_zone = true,
            }
            line = rest;
        }
        let lines = choices(line);
        for line in &lines {
            let (ours, judge) = line.split_once(" => ").map_or((line.as_str(), None), |(a, b)| (a, Some(b.to_owned())));
            let parts: Vec<_> = ours.split(['{', '}']).collect();
            let hole = |name: &&str| {
                let reads = name.ends_with(['!', '#']).then(|| name.ends_with('!'));
                (name.trim_end_matches(['!', '#']).to_owned(), reads)
            };
            self.0.entry(head.to_owned()).or_default().push(Rule {
                weight: rule.weight / lines.len() as f64,
                ours: parts.iter().step_by(2).map(|part| (*part).to_owned()).collect(),
                holes: parts.iter().skip(1).step_by(2).map(hole).collect(),
                judge,
                ..rule.clone()
            });
        }
    }

    /// The rules that make more than a leaf.
    pub(super) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.0.values().flatten().filter(|rule| !rule.head.contains('_'))
    }

    /// The values of a pool.
    pub(super) fn pool(&self, head: &str) -> Vec<&str> {
        self.0[head].iter().map(|rule| rule.ours[0].as_str()).collect()
    }

    /// `reads` says whether it must read a column, or must not.
    pub(super) fn grow(&self, head: &str, depth: u32, reads: Option<bool>, rng: &mut StdRng) -> Tree<'_> {
        let rules = self.0.get(head).unwrap_or_else(|| panic!("the grammar has no {head}"));
        let weight = |rule: &Rule| match () {
            () if reads == Some(false) && rule.must_read() => 0.0,
            () if depth == 0 && !rule.holes.iter().all(|(name, _)| name.contains('_')) => rule.weight * 1e-6,
            () => rule.weight,
        };
        loop {
            let tree = self.fill(rules.choose_weighted(rng, weight).unwrap(), depth, reads, rng);
            if reads.is_none_or(|reads| reads == tree.reads()) {
                return tree;
            }
        }
    }

    pub(super) fn fill<'g>(&'g self, rule: &'g Rule, depth: u32, reads: Option<bool>, rng: &mut StdRng) -> Tree<'g> {
        let child = |(name, wanted): &(String, Option<bool>)| {
            self.grow(name, depth.saturating_sub(1), wanted.or(reads.filter(|reads| !reads)), rng)
        };
        Tree { rule, children: rule.holes.iter().map(child).collect() }
    }

    /// A filter or a new value, with `rule` in it.
    pub(super) fn around<'g>(&'g self, rule: &'g Rule, rng: &mut StdRng) -> Tree<'g> {
        let mut tree = self.fill(rule, rng.random_range(1..3), None, rng);
        while !tree.is_root() {
            let is_hole = |hole: &(String, Option<bool>)| hole.0 == tree.rule.head && hole.1.is_none();
            let parents: Vec<_> = self.rules().filter(|parent| parent.holes.iter().any(is_hole)).collect();
            let weight = |parent: &&Rule| parent.weight * if parent.head.starts_with("new") { 3.0 } else { 1.0 };
            let mut parent = self.fill(parents.choose_weighted(rng, weight).unwrap(), 1, None, rng);
            let position = parent.rule.holes.iter().position(is_hole).unwrap();
            parent.children[position] = tree;
            tree = parent;
        }
        tree
    }
}

impl Rule {
    fn must_read(&self) -> bool {
        self.holes.iter().any(|(name, reads)| name.ends_with("_column") || *reads == Some(true))
    }

    fn level(&self) -> usize {
        let operator = self.operator.as_deref().unwrap_or_default();
        LEVELS.iter().position(|level| level.contains(&operator)).unwrap_or(LEVELS.len())
    }

    fn compares(&self) -> bool {
        self.operator.as_deref().is_some_and(|operator| COMPARISONS.contains(&operator))
    }
}

impl Tree<'_> {
    pub(super) fn is_root(&self) -> bool {
        self.rule.head == "bool" || self.rule.head.starts_with("new")
    }

    /// For us, and for the judge.
    pub(super) fn spell(&self) -> (String, String) {
        let (mut ours, mut same, mut judge) = (String::new(), String::new(), self.rule.judge.clone());
        for (position, around) in self.rule.ours.iter().enumerate() {
            ours.push_str(around);
            same.push_str(around);
            let Some(child) = self.children.get(position) else { break };
            let (mut our_part, mut their_part) = child.spell();
            if around.ends_with('\'') && child.rule.head == "text_value" {
                (our_part, their_part) = (our_part.replace('\'', "''"), their_part.replace('\'', "''"));
            }
            let chains = position == 0 && around.is_empty() && !self.rule.compares() && !self.is(&["match", "is"]);
            let level = if our_part.starts_with('-') { child.level().min(LEVELS.len() - 2) } else { child.level() };
            // PostgreSQL's grammar has no AT TIME ZONE in the lower bound of BETWEEN.
            let is_bound = around.ends_with("BETWEEN ") && our_part.contains(" AT TIME ZONE ");
            if is_bound || self.rule.operator.is_some() && level + usize::from(chains) <= self.rule.level() {
                (our_part, their_part) = (format!("({our_part})"), format!("({their_part})"));
            }
            ours.push_str(&our_part);
            same.push_str(&their_part);
            judge = judge.map(|judge| judge.replace(&format!("{{{}}}", position + 1), &their_part));
        }
        (ours, judge.unwrap_or(same))
    }

    fn is(&self, operators: &[&str]) -> bool {
        self.rule.operator.as_deref().is_some_and(|operator| operators.contains(&operator))
    }

    fn level(&self) -> usize {
        match &self.children[..] {
            [only] if self.rule.ours.concat().is_empty() => only.level(),
            _ => self.rule.level(),
        }
    }

    fn reads(&self) -> bool {
        self.rule.head.ends_with("_column") || self.children.iter().any(Self::reads)
    }

    /// Whether the first zoned column in here has the judge's zone.
    pub(super) fn starts_at_home(&self) -> Option<bool> {
        match self.rule.head.as_str() {
            "tz_column" | "tzs_column" => Some(true),
            "far_column" => Some(false),
            _ => self.children.iter().find_map(Self::starts_at_home),
        }
    }

    /// Whether the grammar's demands are met, and the judge, who has one zone for a whole session, can be asked.
    pub(super) fn is_sound(&self, at_home: bool, home_is_utc: bool) -> bool {
        let is_compared = |position: usize| {
            let is_result = ["THEN ", "ELSE "].iter().any(|word| self.rule.ours[position].ends_with(word));
            self.rule.compares() || (self.rule.has_own_zone && !is_result)
        };
        let mut compared = self.children.iter().enumerate().filter(|(position, _)| is_compared(*position));
        let own = compared.find_map(|(_, child)| child.starts_at_home()).unwrap_or(home_is_utc);
        let mut holes = self.rule.holes.iter().zip(&self.children).enumerate();
        (!self.rule.needs_zone || if is_compared(0) { own } else { at_home })
            && holes.all(|(position, ((_, reads), child))| {
                reads.is_none_or(|reads| reads == child.reads())
                    && child.is_sound(if is_compared(position) { own } else { at_home }, home_is_utc)
            })
    }

    pub(super) fn parts(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.children.iter().flat_map(Self::parts)).collect()
    }
}

fn choices(line: &str) -> Vec<String> {
    let mut parts = line.split("<<");
    let start = parts.next().unwrap();
    let groups: Vec<_> = parts.map(|part| part.split_once(">>").unwrap()).collect();
    let Some((first, _)) = groups.first() else { return vec![line.to_owned()] };
    let line = |choice| {
        let pick = |(group, rest): &(&str, &str)| {
            [if group.is_empty() { first } else { group }.split(';').nth(choice).unwrap(), rest].concat()
        };
        start.to_owned() + &groups.iter().map(pick).collect::<String>()
    };
    (0..first.split(';').count()).map(line).collect()
}

pub(super) fn sql_type(kind: &str) -> &str {
    match kind {
        "int" => "bigint",
        "wide" | "dec" => "numeric",
        "half" => "real",
        "double" => "double precision",
        "digits" | "written" => "text",
        "bytes" => "bytea",
        "ts" => "timestamp",
        "tz" | "far" => "timestamptz",
        "ints" => "bigint[]",
        "texts" => "text[]",
        "reals" => "real[]",
        "tzs" => "timestamptz[]",
        "places" => "place[]",
        "map" => "jsonb",
        same => same,
    }
}
