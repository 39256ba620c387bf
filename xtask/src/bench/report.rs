//! The figures as the Markdown tables of `docs/benchmarks.md`.

use super::rows::{Row, Side, Work};
use super::trial::Trial;

pub(super) struct Measured {
    pub(super) row: Row,
    pub(super) trials: Vec<Trial>,
}

pub(super) fn markdown(measured: &[Measured]) -> String {
    let speed = measured.iter().map(|it| {
        let [pylance, ours, synced] = [Side::Pylance, Side::Tiltyard, Side::TiltyardSynced].map(|side| it.figure(side));
        let speedup = it.speedup().map(times).unwrap_or_default();
        vec![it.row.label.clone(), pylance, ours, speedup, synced, it.distance_from_floor()]
    });
    let tails = measured.iter().filter(|it| it.row.is_rate() || it.tail_matters()).map(|it| {
        let [pylance, ours] = [Side::Pylance, Side::Tiltyard].map(|side| it.tail(side));
        vec![it.row.label.clone(), pylance, ours]
    });
    let speed_headings = ["Work", "pylance", "Tiltyard", "Faster by", "Tiltyard, synced", "From the floor"];
    let mut tables = vec![table(&speed_headings, speed), table(&["Work", "pylance", "Tiltyard"], tails)];
    let mut beside_ducklake = measured.iter().filter(|it| it.of(Side::DuckLake).next().is_some()).peekable();
    if beside_ducklake.peek().is_some() {
        let cells = |it: &Measured| {
            let sides = [Side::DuckLake, Side::DuckLakeInlining, Side::Tiltyard];
            [it.row.label.clone()]
                .into_iter()
                .chain(sides.map(|side| format!("{}; {}", it.figure(side), it.tail(side))))
                .collect()
        };
        tables.push(table(&["Work", "DuckLake", "DuckLake, inlining", "Tiltyard"], beside_ducklake.map(cells)));
    }
    tables.join("\n")
}

/// One run in one line.
pub(super) fn progress(row: &Row, trial: &Trial) -> String {
    let figure = if row.is_rate() { rate(trial.seconds_each) } else { duration(trial.seconds_each) };
    match trial.errors.first() {
        Some(error) => format!("{figure}, {} failed, first with: {error}", trial.errors.len()),
        None => figure,
    }
}

impl Measured {
    fn of(&self, side: Side) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(move |trial| trial.side == side)
    }

    fn spread(&self, side: Side, value: impl Fn(&Trial) -> Option<f64>) -> Option<Spread> {
        Spread::of(self.of(side).filter_map(value).collect())
    }

    fn seconds(&self, side: Side) -> Option<Spread> {
        self.spread(side, |trial| Some(trial.seconds_each))
    }

    fn slowest(&self, side: Side) -> Option<f64> {
        Some(self.spread(side, |trial| Some(trial.slowest_seconds))?.high)
    }

    fn memory(&self, side: Side) -> Option<f64> {
        Some(self.spread(side, |trial| trial.memory_in_manifests).filter(|_| self.row.reports_memory)?.high)
    }

    fn failed(&self, side: Side) -> usize {
        self.of(side).map(|trial| trial.errors.len()).sum()
    }

    fn speedup(&self) -> Option<f64> {
        Some(self.seconds(Side::Pylance)?.median / self.seconds(Side::Tiltyard)?.median)
    }

    fn figure(&self, side: Side) -> String {
        let Some(Spread { low, median, high, count }) = self.seconds(side) else { return String::new() };
        let [median, from, to] =
            if self.row.is_rate() { [median, high, low].map(rate) } else { [median, low, high].map(duration) };
        if count == 1 { format!("{median} (one run)") } else { format!("{median} ({from} to {to})") }
    }

    fn distance_from_floor(&self) -> String {
        let floor = self.spread(Side::Tiltyard, |trial| trial.floor_seconds_each);
        let Some((floor, ours)) = floor.zip(self.seconds(Side::Tiltyard)) else { return String::new() };
        let figure = if self.row.is_rate() { rate(floor.median) } else { duration(floor.median) };
        format!("{} ({figure})", times(ours.median / floor.median))
    }

    fn tail_matters(&self) -> bool {
        let has_rivals = matches!(self.row.work, Work::Compact | Work::Index);
        has_rivals || self.row.reports_memory || self.trials.iter().any(|it| !it.errors.is_empty())
    }

    fn tail(&self, side: Side) -> String {
        let Some(slowest) = self.slowest(side) else { return String::new() };
        let attempted: usize = self.of(side).map(|trial| trial.attempted).sum();
        let memory = self.memory(side).map(|memory| format!(", memory {} the manifest", times(memory)));
        format!(
            "{} of {attempted} failed, slowest {}{}",
            self.failed(side),
            duration(slowest),
            memory.unwrap_or_default()
        )
    }
}

#[derive(Debug, PartialEq)]
struct Spread {
    low: f64,
    median: f64,
    high: f64,
    count: usize,
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let (low, high, count) = (*values.first()?, *values.last()?, values.len());
        Some(Self { low, median: values[(count - 1) / 2].midpoint(values[count / 2]), high, count })
    }
}

pub(super) fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let body: String = rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("| {} |\n|{}\n{body}", headings.join(" | "), "-|".repeat(headings.len()))
}

pub(super) fn duration(seconds: f64) -> String {
    if seconds < 1.0 { format!("{} ms", rounded(seconds * 1000.0)) } else { format!("{} s", rounded(seconds)) }
}

pub(super) fn rate(seconds_each: f64) -> String {
    format!("{}/s", rounded(1.0 / seconds_each))
}

pub(super) fn times(ratio: f64) -> String {
    format!("{}x", rounded(ratio))
}

pub(super) fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|limit| value < *limit).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::rows;

    #[test]
    fn a_row_shows_medians_and_failures() {
        let trial = |side, seconds_each, slowest_seconds| Trial {
            side,
            seconds_each,
            floor_seconds_each: Some(0.02),
            slowest_seconds,
            attempted: 160,
            errors: Vec::new(),
            memory_in_manifests: None,
        };
        let row = rows::all(false).into_iter().find(|row| row.name == "s3-processes").unwrap();
        let trials = vec![
            trial(Side::Tiltyard, 0.1, 6.0),
            trial(Side::Tiltyard, 0.04, 1.0),
            trial(Side::Tiltyard, 0.05, 1.0),
            Trial { errors: vec!["too many retries".into()], ..trial(Side::Pylance, 0.2, 30.0) },
        ];
        let tables = markdown(&[Measured { row, trials }]);
        let speed = "| 5.00/s (one run) | 20.0/s (10.0/s to 25.0/s) | 4.00x |  | 2.50x (50.0/s) |";
        assert!(tables.contains(speed), "{tables}");
        assert!(tables.contains("| 1 of 160 failed, slowest 30.0 s | 0 of 480 failed, slowest 6.00 s |"), "{tables}");
    }
}
