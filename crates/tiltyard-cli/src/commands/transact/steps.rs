//! The steps of a transaction, in the order in which the command line has them.

use std::path::PathBuf;

use arrow::datatypes::DataType;
use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::commands::write::Replaced;
use crate::flags::input::typed_column;
use crate::flags::merge::MergeFlags;
use crate::flags::{assignment, filter, numbered};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) table: String,
    pub(super) action: Action,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Action {
    Append(Vec<PathBuf>, Replaced),
    PartitionBy(Vec<String>),
    Overwrite(Vec<PathBuf>),
    Upsert { keys: Vec<String>, file: PathBuf, merge: MergeFlags },
    DeleteKeys { keys: Vec<String>, file: PathBuf },
    Cast(String, DataType),
    SetNullable(String, bool),
    AddColumn(String, String),
    DropColumn(String),
    Delete(String),
    Restore(u64),
    Update { assignments: Vec<(String, String)>, filter: Option<String> },
}

impl Step {
    pub(super) fn files(&self) -> &[PathBuf] {
        match &self.action {
            Action::Append(files, _) | Action::Overwrite(files) => files,
            Action::Upsert { file, .. } | Action::DeleteKeys { file, .. } => std::slice::from_ref(file),
            _ => &[],
        }
    }

    pub(super) fn removes_rows(&self) -> bool {
        matches!(
            self.action,
            Action::Delete(_)
                | Action::Overwrite(_)
                | Action::Append(_, Replaced::Where(_) | Replaced::Partitions)
                | Action::Upsert { merge: MergeFlags { delete_missing: Some(_), .. }, .. }
        )
    }
}

/// The value of one flag.
#[derive(Clone)]
enum Word {
    Step(Step),
    Set((String, String)),
    Where(String),
    ReplaceWhere(String),
    /// A setting of the upsert before it.
    Rule(fn(&mut MergeFlags) -> &mut Option<String>, String),
}

/// The flags as the parser sees them, each on its own.
#[derive(Args)]
#[group(required = true)]
#[command(next_help_heading = "Steps (in order; a later one sees the earlier ones)")]
struct Words {
    /// Add the rows of a file, creating the table if it is missing
    #[arg(long, value_name = "T=FILE", value_parser = |text: &str| step(text, |file| Action::Append(vec![file.into()], Replaced::Nothing)))]
    append: Vec<Word>,
    /// Have the --append before it, with those to the same table before that, replace the rows that match this filter
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    #[arg(value_parser = |text: &str| filter(text).map(Word::ReplaceWhere))]
    replace_where: Vec<Word>,
    /// Replace the partitions that the rows of a file belong to
    #[arg(long, value_name = "T=FILE")]
    #[arg(value_parser = |text: &str| step(text, |file| Action::Append(vec![file.into()], Replaced::Partitions)))]
    replace_partitions: Vec<Word>,

    /// Partition the table's new rows, as for `tiltyard write`
    #[arg(long, value_name = "T=TERM", value_parser = |text: &str| step(text, |term| Action::PartitionBy(vec![term])))]
    partition_by: Vec<Word>,

    /// Replace the table's rows and columns with those of a file
    #[arg(long, value_name = "T=FILE", value_parser = |text: &str| step(text, |file| Action::Overwrite(vec![file.into()])))]
    overwrite: Vec<Word>,
    /// Update the rows whose keys are in a file, and insert its other rows; KEY may be a,b
    #[arg(long, value_name = "T:KEY=FILE", value_parser = upsert)]
    upsert: Vec<Word>,
    /// For the --upsert before it, as in `tiltyard upsert`
    #[arg(long, value_name = "COLUMN", allow_hyphen_values = true, value_parser = rule(|merge| &mut merge.latest_by))]
    latest_by: Vec<Word>,
    /// For the --upsert before it, as in `tiltyard upsert`
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, value_parser = rule(|merge| &mut merge.delete_when))]
    delete_when: Vec<Word>,
    /// For the --upsert before it, as in `tiltyard upsert`
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, value_parser = rule(|merge| &mut merge.update_when))]
    update_when: Vec<Word>,
    /// For the --upsert before it, as in `tiltyard upsert`
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, value_parser = rule(|merge| &mut merge.insert_when))]
    insert_when: Vec<Word>,
    /// For the --upsert before it, as in `tiltyard upsert`
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, value_parser = rule(|merge| &mut merge.delete_missing))]
    delete_missing: Vec<Word>,
    /// Delete the rows whose keys are in a file
    #[arg(long, value_name = "T:KEY=FILE", value_parser = |text: &str| keyed(text, |keys, file| Action::DeleteKeys { keys, file }))]
    delete_keys: Vec<Word>,
    /// Delete the rows that match a filter; T=@FILE reads it from a file
    #[arg(long, value_name = "T=SQL", value_parser = delete)]
    delete: Vec<Word>,
    /// Set a column to the value of an expression
    #[arg(long, value_name = "T:COL=SQL", value_parser = update)]
    update: Vec<Word>,
    /// Set one more column in the --update or the --upsert before it
    #[arg(long, value_name = "COL=SQL", value_parser = |text: &str| assignment(text).map(Word::Set))]
    set: Vec<Word>,
    /// Limit the --update before it to these rows; @FILE reads the filter from a file
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    #[arg(value_parser = |text: &str| filter(text).map(Word::Where))]
    filter: Vec<Word>,
    /// Bring back the rows and columns of an earlier version
    #[arg(long, value_name = "T=N", value_parser = restore)]
    restore: Vec<Word>,
    /// Add a column, computed for each row
    #[arg(long, value_name = "T:COL=SQL", value_parser = |text: &str| qualified(text, |name, sql| Action::AddColumn(name.into(), sql)))]
    add_column: Vec<Word>,
    /// Give a column another type
    #[arg(long, value_name = "T:COL=TYPE", value_parser = cast)]
    cast_column: Vec<Word>,
    /// Allow nulls in a column
    #[arg(long, value_name = "T=COL", value_parser = |text: &str| step(text, |name| Action::SetNullable(name, true)))]
    nullable_column: Vec<Word>,
    /// Forbid nulls in a column
    #[arg(long, value_name = "T=COL", value_parser = |text: &str| step(text, |name| Action::SetNullable(name, false)))]
    require_column: Vec<Word>,
    /// Drop a column
    #[arg(long, value_name = "T=COL", value_parser = |text: &str| step(text, Action::DropColumn))]
    drop_column: Vec<Word>,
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

fn keyed(text: &str, action: impl FnOnce(Vec<String>, PathBuf) -> Action) -> Result<Word, String> {
    qualified(text, |keys, file| action(keys.split(',').map(|key| key.trim().to_owned()).collect(), file.into()))
}

fn upsert(text: &str) -> Result<Word, String> {
    keyed(text, |keys, file| Action::Upsert { keys, file, merge: MergeFlags::default() })
}

fn rule(setting: fn(&mut MergeFlags) -> &mut Option<String>) -> impl Fn(&str) -> Result<Word, String> + Clone {
    move |text| filter(text).map(|value| Word::Rule(setting, value))
}

fn cast(text: &str) -> Result<Word, String> {
    let (_, to) = typed_column(text)?;
    qualified(text, |name, _| Action::Cast(name.into(), to))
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
            (Word::Set(assignment), Some(Action::Upsert { merge, .. })) => merge.assignments.push(assignment),
            (Word::ReplaceWhere(sql), Some(Action::Append(_, rows @ Replaced::Nothing))) => {
                *rows = Replaced::Where(sql)
            }
            (Word::ReplaceWhere(_), _) => return Err("--replace-where goes right after its --append, once"),
            (Word::Rule(setting, value), last) => {
                let unset = last
                    .and_then(|last| if let Action::Upsert { merge, .. } = last { Some(setting(merge)) } else { None });
                *unset
                    .filter(|it| it.is_none())
                    .ok_or("the flags of a merge go right after its --upsert, once each")? = Some(value);
            }
            _ => return Err("--set and --where go right after their --update, which takes one --where"),
        }
        Ok(())
    }

    /// Reads the files that go to a table one after another as one input, so that all have a say in its types.
    fn join_appends(self) -> Self {
        let mut steps: Vec<Step> = Vec::new();
        for step in self.0 {
            let mut own = steps.iter_mut().filter(|earlier| earlier.table == step.table).map(|it| &mut it.action);
            let is_partitioning = |action: &Action| matches!(action, Action::PartitionBy(_));
            let before = own.rfind(|earlier| is_partitioning(earlier) == is_partitioning(&step.action));
            match (before, step.action) {
                (Some(Action::PartitionBy(terms)), Action::PartitionBy(more)) => terms.extend(more),
                (Some(Action::Overwrite(files)), Action::Append(more, Replaced::Nothing))
                | (Some(Action::Append(files, Replaced::Partitions)), Action::Append(more, Replaced::Partitions)) => {
                    files.extend(more)
                }
                // Or the filter would take the rows of the first files away again.
                (Some(Action::Append(files, filter @ Replaced::Nothing)), Action::Append(more, theirs))
                    if theirs != Replaced::Partitions =>
                {
                    files.extend(more);
                    *filter = theirs;
                }
                (_, action) => steps.push(Step { table: step.table, action }),
            }
        }
        Self(steps)
    }
}

impl FromArgMatches for Steps {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = Words::augment_args(Command::new(""));
        let given = flags.get_arguments().map(|flag| flag.get_id().as_str()).map(|id| {
            matches
                .indices_of(id)
                .into_iter()
                .flatten()
                .zip(matches.get_many::<Word>(id).into_iter().flatten().cloned())
        });
        let mut words: Vec<_> = given.flatten().collect();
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
