//! Finds a CSV file's delimiter and header from its first rows.

use std::collections::HashSet;
use std::io::BufRead;

use super::quoting::unguarded;
use super::records::{Field, Record, Records};
use crate::columns::fold;
use crate::error::{Error, Result, quoted};
use crate::limits;
use crate::options::{Header, Options};
use crate::text::TextFile;
use crate::value::looks_like_data;

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 200;
const SAMPLE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub(super) struct Layout {
    pub(super) delimiter: u8,
    /// The line of the header, or of the first row if there is none.
    pub(super) first_line: u64,
    pub(super) has_header: bool,
    /// Empty for a column that the header leaves unnamed.
    pub(super) names: Vec<String>,
    pub(super) skipped_title: bool,
}

impl Layout {
    /// `None` for a file with nothing in it.
    pub(super) fn find(file: &TextFile, options: &Options) -> Result<Option<Self>> {
        if let Some(names) = exact_header(file, options) {
            return Ok(Some(Self { delimiter: b',', first_line: 1, has_header: true, names, skipped_title: false }));
        }
        let declared = declared_delimiter(file)?;
        let start = match options.header {
            Header::Line(line) => line,
            _ => 1 + u64::from(declared.is_some()),
        };
        let sample = match options.delimiter.or(declared) {
            Some(delimiter) => Sample::take(file, delimiter, start, options)?,
            None => best_sample(file, start, options)?,
        };
        let position = if options.header == Header::Detect { sample.header(options) } else { Ok(0) };
        let (position, first) = match position.map(|position| (position, sample.rows.get(position))) {
            Ok((position, Some(first))) => (position, first),
            Ok(_) if start == 1 || file.text()?.fill_buf()?.is_empty() => return sample.failure.map_or(Ok(None), Err),
            Ok(_) => return Err(sample.failure.unwrap_or_else(|| Error::new("the file has no header and no rows"))),
            Err(doubt) => return Err(sample.failure.unwrap_or(doubt)),
        };
        let has_header = options.header != Header::Absent;
        let names: Vec<String> = match &options.schema {
            _ if has_header => first.fields().take(first.width()).map(|field| field.text.trim().to_owned()).collect(),
            Some(schema) => schema.fields().iter().map(|field| field.name().clone()).collect(),
            None => vec![String::new(); first.len()],
        };
        if names.len() > limits::COLUMNS {
            return Err(limits::too_many_columns());
        }
        if first.text.contains('\0') {
            let message = "this is not a CSV, JSON, Parquet or Arrow IPC file; for UTF-16, pass --encoding utf-16le";
            return Err(Error::new(message).at_line(first.line));
        }
        let mut seen = HashSet::new();
        if let Some(name) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            return Err(Error::new("two columns have this name; rename one").at_line(first.line).in_column(name));
        }
        let (delimiter, first_line) = (sample.delimiter, first.line);
        Ok(Some(Self { delimiter, first_line, has_header, names, skipped_title: position > 0 }))
    }
}

/// The table's own names, if the first line has exactly those. However odd they are, nothing is then left to find.
fn exact_header(file: &TextFile, options: &Options) -> Option<Vec<String>> {
    let is_open = options.header == Header::Detect && options.delimiter.is_none();
    let (fields, mut first) = (options.schema.as_ref().filter(|_| is_open)?.fields(), Record::default());
    Records::new(file.text().ok()?, b',', !options.no_quotes).read(&mut first).ok()?;
    let names: Vec<String> = fields.iter().map(|field| field.name().clone()).collect();
    let same = |(field, name): (Field<'_>, &String)| field.text == name || unguarded(field.text) == Some(name);
    (first.len() == names.len() && first.fields().zip(&names).all(same)).then_some(names)
}

/// The delimiter in a first line such as `sep=;`, which Excel reads.
fn declared_delimiter(file: &TextFile) -> Result<Option<u8>> {
    Ok(match file.text()?.fill_buf()? {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, b'\r' | b'\n', ..] if *delimiter != b'"' => {
            Some(*delimiter)
        }
        _ => None,
    })
}

/// Tries each delimiter, and takes the one that splits the most rows alike.
fn best_sample(file: &TextFile, start: u64, options: &Options) -> Result<Sample> {
    let samples: Result<Vec<_>> = DELIMITERS.iter().map(|byte| Sample::take(file, *byte, start, options)).collect();
    let mut samples = samples?;
    let usual = if matches!(file.extension.as_str(), "tsv" | "tab") { b'\t' } else { b',' };
    // A tab is hardly ever part of a value, so it wins a tie.
    samples.sort_by_key(|sample| {
        std::cmp::Reverse((
            sample.score(),
            sample.delimiter == b'\t' && sample.score().0 > 0,
            sample.delimiter == usual,
        ))
    });
    if let [best, rival, ..] = samples.as_slice()
        && best.score().0 > 0
        && best.score() == rival.score()
        && best.delimiter != b'\t'
    {
        let (a, b) = (char::from(best.delimiter), char::from(rival.delimiter));
        return Err(
            Error::new(format!("fields may be separated by {a:?} or by {b:?}; pass --delimiter")).at_line(start)
        );
    }
    samples.into_iter().next().ok_or_else(|| Error::new("no delimiter fits; pass --delimiter"))
}

/// The first rows of a file that are not blank, as one delimiter splits them.
struct Sample {
    delimiter: u8,
    rows: Vec<Record>,
    /// The lines that directly follow a blank row.
    after_blank: HashSet<u64>,
    /// What cut the sample short.
    failure: Option<Error>,
}

impl Sample {
    fn take(file: &TextFile, delimiter: u8, start: u64, options: &Options) -> Result<Self> {
        let mut records = Records::new(file.text()?, delimiter, !options.no_quotes);
        records.skip_to(start)?;
        let mut sample = Self { delimiter, rows: Vec::new(), after_blank: HashSet::new(), failure: None };
        let (mut record, mut bytes, mut blank) = (Record::default(), 0, false);
        while sample.rows.len() < SAMPLE_ROWS && (bytes < SAMPLE_BYTES || sample.rows.len() < 2) {
            match records.read(&mut record) {
                Ok(true) if record.width() == 0 => blank = true,
                Ok(true) => {
                    if std::mem::take(&mut blank) {
                        sample.after_blank.insert(record.line);
                    }
                    bytes += record.bytes();
                    sample.rows.push(record.clone());
                }
                Ok(false) => break,
                Err(error) => {
                    sample.failure = Some(error);
                    break;
                }
            }
        }
        Ok(sample)
    }

    /// The most usual number of fields in a row, and how many rows have it.
    fn usual_length(&self) -> (usize, usize) {
        let rows = || self.rows.iter().filter(|row| !is_comment(row));
        let count = |length| rows().filter(|row| row.len() == length).count();
        rows().map(|row| (count(row.len()), row.len())).max().map_or((0, 0), |(count, length)| (length, count))
    }

    /// The rows that this delimiter splits alike, and whether it splits the first.
    fn score(&self) -> (usize, bool) {
        let (length, count) = self.usual_length();
        let splits_first = self.rows.first().is_some_and(|row| row.len() > 1);
        (if length > 1 { count } else { usize::from(splits_first) }, splits_first)
    }

    /// The position of the header among the rows.
    fn header(&self, options: &Options) -> Result<usize> {
        let named = options.schema.iter().flat_map(|schema| schema.fields()).map(|field| field.name());
        let known: HashSet<String> = named.map(|name| fold(name)).collect();
        let width = self.rows.iter().filter(|row| !is_comment(row)).map(Record::width).max().unwrap_or(0);
        let names_known =
            |row: &Record| row.fields().filter(|field| known.contains(&fold(field.text))).count() * 2 > width;
        let title_rows = self.title_rows(width);
        if let Some(position) = self.rows.iter().take(title_rows + 2).position(names_known) {
            return Ok(position);
        }
        let [header, body @ ..] = &self.rows[title_rows..] else { return Ok(title_rows) };
        let doubt = |message: String| Err(Error::new(message).at_line(header.line));
        let line = header.line;
        let is_year = |text: &str| text.parse::<u16>().is_ok_and(|year| (1800..2200).contains(&year));
        let mut names = header.fields().map(|field| field.text.trim());
        if let Some(value) = names.find(|name| looks_like_data(name) && !is_year(name)) {
            return doubt(format!(
                "{} looks like data, not a column's name; pass --no-header, or --header-line {line} if this is the header{}",
                quoted(value),
                if title_rows > 0 { ", or --delimiter if the file has one column" } else { "" },
            ));
        }
        let has_data = |row: &Record| row.fields().any(|field| looks_like_data(field.text.trim()));
        if let Some(title) = title_rows.checked_sub(1).and_then(|last| self.rows.get(last)) {
            let set_apart = self.after_blank.contains(&line) || title.len() > 1 || is_comment(title);
            // A column's name is mostly one word, and commas within its values have spaces after them.
            let reads_as_title = title.field(0).text.trim().contains(' ') && !header.field(1).text.starts_with(' ');
            if !set_apart && !reads_as_title && !body.iter().any(has_data) {
                return doubt(format!(
                    "line {} may be a title or the header of one column; pass --header-line {line}, or --delimiter",
                    title.line
                ));
            }
        }
        if let [next, rest @ ..] = body {
            let gaps = header.fields().take(header.width()).skip(1).any(|field| field.is_blank());
            let fills_gaps = gaps && next.fields().take(width).all(|field| !field.is_blank());
            let stands_alone = width == 1
                && self.after_blank.contains(&next.line)
                && rest.first().is_some_and(|third| !self.after_blank.contains(&third.line));
            if (fills_gaps || stands_alone) && !has_data(next) {
                let other = next.line;
                return doubt(format!(
                    "the header may be here or on line {other}; pass --header-line {line} or {other}"
                ));
            }
        }
        Ok(title_rows)
    }

    /// How many rows at the top are titles, comments, or a block of details that a blank row sets apart.
    fn title_rows(&self, width: usize) -> usize {
        let (length, _) = self.usual_length();
        let filled = |row: &Record| row.fields().filter(|field| !field.is_blank()).count();
        let narrow = self.rows.iter().take_while(|row| row.width() < width.min(length) || is_comment(row)).count();
        let starts_table = |at: &usize| {
            self.rows.get(*at).is_some_and(|row| self.after_blank.contains(&row.line) && filled(row) == width)
        };
        let details = Some(narrow).filter(starts_table).unwrap_or(0);
        // A header such as ",name" leaves its first column unnamed, and a title does not.
        let is_title = |row: &Record| length > 1 && width > 1 && filled(row) == 1 && row.width() < width;
        let rest = self.rows.iter().skip(details);
        let titles = rest.take_while(|row| is_title(row) || (is_comment(row) && (row.len() != length || length == 1)));
        (details + titles.count()).min(self.rows.len().saturating_sub(1))
    }
}

fn is_comment(row: &Record) -> bool {
    let first = row.field(0);
    !first.quoted && (first.text.starts_with("# ") || first.text.starts_with("##"))
}
