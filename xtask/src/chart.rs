//! `cargo xtask chart`: the README's chart, from the table that the benchmark printed.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

const FIGURES: &str = "docs/benchmarks.md";
const CHART: &str = "docs/appends.svg";
const ROWS: [&str; 5] = [
    "local, 1,000 appends in a row",
    "local, 8 processes",
    "S3, one writer",
    "S3, 8 processes",
    "S3, 64 tasks, group commit",
];
/// Each bar's column in the table, its label and its colour.
const BARS: [(usize, &str, &str); 3] =
    [(1, "pylance", "#8c959f"), (2, "Tiltyard", "#0969da"), (4, "Tiltyard with fsync, its default", "#80b8f5")];
const LEFT: usize = 210;
const LONGEST_BAR: f64 = 290.0;
const BAR_HEIGHT: usize = 18;

pub(crate) fn run(root: &Path) -> Result<()> {
    Ok(fs::write(root.join(CHART), draw(&fs::read_to_string(root.join(FIGURES))?)?)?)
}

fn draw(figures: &str) -> Result<String> {
    let title = r#"<text x="12" y="24" font-weight="bold">Appends per second. Each group has its own scale.</text>"#;
    let (mut shapes, mut top) = (vec![title.to_owned()], 42);
    for row in ROWS {
        let line = figures.lines().find(|line| line.starts_with(&format!("| {row} |")));
        let cells = Vec::from_iter(line.with_context(|| format!("{FIGURES} has no row {row:?}"))?.split('|').skip(1));
        let bars = BARS.iter().filter_map(|(column, label, colour)| Some((rate(cells.get(*column)?)?, label, colour)));
        let highest = bars.clone().map(|(rate, ..)| rate).fold(0.0, f64::max);
        shapes.push(format!(r#"<text x="12" y="{}">{row}</text>"#, top + 13));
        for (rate, label, colour) in bars {
            let (width, decimals) = (LONGEST_BAR * rate / highest, usize::from(rate < 100.0));
            let (x, y) = (LEFT as f64 + width + 6.0, top + 13);
            shapes.push(format!(r#"<rect x="{LEFT}" y="{top}" width="{width:.0}" height="16" fill="{colour}"/>"#));
            shapes.push(format!(r#"<text x="{x:.0}" y="{y}">{rate:.decimals$} {label}</text>"#));
            top += BAR_HEIGHT;
        }
        top += 12;
    }
    Ok(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{top}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
{}
</svg>
"#,
        shapes.join("\n")
    ))
}

/// A cell has a rate or the time of one operation, and then its range.
fn rate(cell: &str) -> Option<f64> {
    let figure = cell.split('(').next()?.trim();
    match figure.strip_suffix(" ms") {
        Some(time) => Some(1000.0 / time.parse::<f64>().ok()?),
        None => figure.strip_suffix("/s")?.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_become_rates() {
        assert_eq!([" 2.5 ms (2 to 3) ", " 6.21/s (one run) ", "  "].map(rate), [Some(400.0), Some(6.21), None]);
    }

    #[test]
    fn the_chart_shows_the_present_figures() {
        let read = |file| fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file)).unwrap();
        assert!(draw(&read(FIGURES)).unwrap().lines().eq(read(CHART).lines()), "run `cargo xtask chart`");
    }
}
