//! The steps of a transaction, in the order in which the command line has them.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::flags::{assignment, filter, numbered};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) table: String,
    pub(super) action: Action,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Action {
    Append(Vec<PathBuf>),
    Overwrite(Vec<PathBuf>),
    Upsert { keys: Vec<String>, file: PathBuf },
    Delete(String),
    Restore(u64),
    Update { assignments: Vec<(String, String)>, filter: Option<String> },
}

impl Step {
    pub(super) fn files(&self) -> &[PathBuf] {
        match &self.action {
            Action::Append(files) | Action::Overwrite(files) => files,
            Action::Upsert { file, .. } => std::slice::from_ref(file),
            Action::Delete(_) | Action::Restore(_) | Action::Update { .. } => &[],
        }
    }
}

/// The value of one flag.
#[derive(Clone)]
enum Word {
    Step(Step),
    Set((String, String)),
    Where(String),
}

/// The flags as the parser sees them, each on its own.
#[derive(Args)]
#[group(required = true)]
#[command(next_help_heading = "Steps (in order; a later one sees the earlier ones)")]
struct Words {
    /// Add the rows of a file, creating the table if it is missing
    #[arg(long, value_name = "T=FILE", value_parser = |text: &str| step(text, |file| Action::Append(vec![file.into()])))]
    append: Vec<Word>,
    /// Replace the table's rows and columns with those of a file
    #[arg(long, value_name = "T=FILE", value_parser = |text: &str| step(text, |file| Action::Overwrite(vec![file.into()])))]
    overwrite: Vec<Word>,
    /// Update the rows whose keys are in a file, and insert its other rows; KEY may be a,b
    #[arg(long, value_name = "T:KEY=FILE", value_parser = upsert)]
    upsert: Vec<Word>,
    /// Delete the rows that match a filter; T=@FILE reads it from a file
    #[arg(long, value_name = "T=SQL", value_parser = delete)]
    delete: Vec<Word>,
    /// Set a column to the value of an expression
    #[arg(long, value_name = "T:COL=SQL", value_parser = update)]
    update: Vec<Word>,
    /// Set one more column in the --update before it
    #[arg(long, value_name = "COL=SQL", value_parser = |text: &str| assignment(text).map(Word::Set))]
    set: Vec<Word>,
    /// Limit the --update before it to these rows; @FILE reads the filter from a file
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    #[arg(value_parser = |text: &str| filter(text).map(Word::Where))]
    filter: Vec<Word>,
    /// Bring back the rows and columns of an earlier version
    #[arg(long, value_name = "T=N", value_parser = restore)]
    restore: Vec<Word>,
}

fn step(text: &str, action: impl FnOnce(String) -> Action) -> Result<Word, String> {
    let (table, value) = assignment(text)?;
    Ok(Word::Step(Step { table, action: action(value) }))
}

fn delete(text: &str) -> Result<Word, String> {
    let (table, sql) = assignment(text)?;
    Ok(Word::Step(Step { table, action: Action::Delete(filter(&sql)?) }))
}

fn restore(text: &str) -> Result<Word, String> {
    numbered(text).map(|(table, version)| Word::Step(Step { table, action: Action::Restore(version) }))
}

/// Parses `TABLE:COLUMNS=VALUE`.
fn qualified(text: &str, action: impl FnOnce(&str, String) -> Action) -> Result<Word, String> {
    let (target, value) = assignment(text)?;
    let parts = target.split_once(':').filter(|(table, columns)| !table.is_empty() && !columns.is_empty());
    let (table, columns) = parts.ok_or("expected a table, then :, then a column, then =")?;
    Ok(Word::Step(Step { table: table.trim().to_owned(), action: action(columns.trim(), value) }))
}

fn upsert(text: &str) -> Result<Word, String> {
    qualified(text, |keys, file| Action::Upsert {
        keys: keys.split(',').map(|key| key.trim().to_owned()).collect(),
        file: file.into(),
    })
}

fn update(text: &str) -> Result<Word, String> {
    qualified(text, |column, sql| Action::Update { assignments: vec![(column.to_owned(), sql)], filter: None })
}

pub(super) struct Steps(pub(super) Vec<Step>);

impl Steps {
    fn push(&mut self, word: Word) -> Result<(), &'static str> {
        let last = self.0.last_mut().map(|step| &mut step.action);
        match (word, last) {
            (Word::Step(step), _) => self.0.push(step),
            (Word::Set(assignment), Some(Action::Update { assignments, .. })) => assignments.push(assignment),
            (Word::Where(sql), Some(Action::Update { filter: filter @ None, .. })) => *filter = Some(sql),
            _ => return Err("--set and --where go right after their --update, which takes one --where"),
        }
        Ok(())
    }

    /// Reads the files that go to a table one after another as one input, so that all have a say in its types.
    fn join_appends(self) -> Self {
        let mut steps: Vec<Step> = Vec::new();
        for step in self.0 {
            let before =
                steps.iter_mut().rfind(|earlier| earlier.table == step.table).map(|earlier| &mut earlier.action);
            match (before, step.action) {
                (Some(Action::Append(files) | Action::Overwrite(files)), Action::Append(more)) => files.extend(more),
                (_, action) => steps.push(Step { table: step.table, action }),
            }
        }
        Self(steps)
    }
}

impl FromArgMatches for Steps {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let Words { append, overwrite, upsert, delete, update, set, filter, restore } =
            Words::from_arg_matches(matches)?;
        let ids = ["append", "overwrite", "upsert", "delete", "update", "set", "filter", "restore"];
        let flags = ids.into_iter().zip([append, overwrite, upsert, delete, update, set, filter, restore]);
        let mut words: Vec<_> =
            flags.flat_map(|(id, words)| matches.indices_of(id).into_iter().flatten().zip(words)).collect();
        words.sort_by_key(|(position, _)| *position);
        let mut steps = Self(Vec::new());
        for (_, word) in words {
            steps
                .push(word)
                .map_err(|message| clap::Error::raw(ErrorKind::ArgumentConflict, format!("{message}\n")))?;
        }
        Ok(steps.join_appends())
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl Args for Steps {
    fn augment_args(command: Command) -> Command {
        Words::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Words::augment_args_for_update(command)
    }
}
