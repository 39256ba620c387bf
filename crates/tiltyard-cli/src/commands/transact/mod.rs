//! `transact`: one commit over several tables.

mod steps;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use arrow::array::RecordBatchReader;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use clap::Args;
use tiltyard::commit::{CommitOptions, already_applied};
use tiltyard::{At, Change, Rows, TableOutcome};
use tiltyard_input::find_column;

use self::steps::{Action, Step, Steps};
use super::write::{Report, append, update};
use crate::context::Context;
use crate::exit;
use crate::flags::input::InputFlags;
use crate::flags::merge::delete_keys;
use crate::flags::{Terms, filter, numbered};
use crate::output::{one_line, progress};
use crate::sources::{EmptyPipe, Inputs, check_stdin};

/// Change several tables of a catalog in one atomic commit
#[derive(Args)]
#[command(after_help = "Input flags hold for every file. --type T:COLUMN=TYPE holds for the files of table T alone.

Examples:
  tiltyard transact --catalog lake --append orders=new.csv --upsert stock:sku=stock.csv --key batch-17
  tiltyard transact --catalog lake --append events=may-31.parquet --replace-where \"day = '2024-05-31'\"
  tiltyard transact --catalog bank --read \"checking@12=id = 7\" \\
      --update \"checking:balance=balance - 10\" --where \"id = 7\" \\
      --update \"savings:balance=balance + 10\" --where \"id = 7\"
  tiltyard transact --catalog lake --restore orders=41 --restore stock=17")]
pub(crate) struct Transact {
    #[command(flatten)]
    steps: Steps,
    /// Commit only if table T is at exactly this version; 0 means that it must not exist
    #[arg(long = "expect-version", value_name = "T=N", value_parser = numbered, help_heading = "Commit")]
    expected: Vec<(String, u64)>,
    /// Commit only if the rows of table T, or those that match SQL, are still what they were in version N
    #[arg(long = "read", value_name = "T@N[=SQL]", value_parser = read, help_heading = "Commit")]
    reads: Vec<Read>,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    input: InputFlags,
}

impl Transact {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let Self { steps: Steps(steps), expected, reads, terms, input } = self;
        let catalog = context.catalog().await?;
        check_stdin(steps.iter().flat_map(Step::files))?;
        let tables: Vec<String> = steps.iter().map(|step| step.table.clone()).collect();
        let empty = EmptyPipe::refused_if(terms.run_once() || steps.iter().any(Step::removes_rows));
        let options = terms.options();
        let mut transaction = catalog.transaction().options(options.clone());
        let (mut schemas, mut with_computed_columns) = (Schemas::default(), BTreeSet::new());
        for step in steps {
            let mut flags = input.for_table(&step.table, &tables);
            flags.has_unknown_columns = with_computed_columns.contains(&step.table);
            with_computed_columns.extend(matches!(step.action, Action::AddColumn(..)).then(|| step.table.clone()));
            transaction =
                match (step.table.clone(), schemas.changes(step, Inputs { context, flags: &flags, empty }).await) {
                    (table, Ok(change)) => transaction.apply(table, change),
                    (_, Err(error)) => return print(context, &earlier(context, tables, &options).await?.ok_or(error)?),
                };
        }
        for (table, version) in expected {
            transaction = transaction.expect_version(table, version);
        }
        for (table, version, filter) in reads {
            transaction = transaction.read(table, version, filter.as_deref());
        }
        progress::begin("writing");
        exit::may_commit();
        let report = |TableOutcome { table, version, already_applied, rows, .. }| {
            (table.to_string(), Report { version, already_applied, rows })
        };
        print(context, &transaction.await?.into_iter().map(report).collect())
    }
}

/// A table, a version, and perhaps a filter.
type Read = (String, u64, Option<String>);

/// A name may hold `@` and `=`, and so may SQL. The version is the first number after an `@` that the name can end at.
fn read(text: &str) -> Result<Read, String> {
    let split = |(at, _): (usize, &str)| {
        let (version, sql) =
            text[at + 1..].split_once('=').map_or((&text[at + 1..], None), |(it, sql)| (it, Some(sql)));
        Some((text[..at].trim(), version.trim().parse().ok()?, sql)).filter(|(table, ..)| !table.is_empty())
    };
    let (table, version, sql) =
        text.match_indices('@').find_map(split).ok_or("expected a table, then @, then a version")?;
    Ok((table.to_owned(), version, sql.map(filter).transpose()?))
}

fn print(context: &Context, reports: &BTreeMap<String, Report>) -> Result<()> {
    let lines = reports.iter().map(|(table, report)| format!("{} {report}", one_line(table)));
    context.print.done(reports, lines.collect::<Vec<_>>().join("\n"));
    Ok(())
}

/// What the transaction did, if it was applied before: its input need not fit the tables any more.
async fn earlier(
    context: &Context,
    names: Vec<String>,
    options: &CommitOptions,
) -> Result<Option<BTreeMap<String, Report>>> {
    let (names, mut tables) = (BTreeSet::from_iter(names), Vec::new());
    for name in names.iter().filter(|_| options.runs_once()) {
        let Some(dataset) = context.existing(name.as_ref()).await? else { return Ok(None) };
        tables.push(dataset.table().clone());
    }
    let commits = already_applied(&tables, options).await?;
    Ok(commits.map(|commits| names.into_iter().zip(commits.iter().map(Report::replay)).collect()))
}

/// The columns that each table has after the steps so far, which the next file for it is read into.
#[derive(Default)]
struct Schemas(HashMap<String, SchemaRef>);

impl Schemas {
    async fn changes(&mut self, Step { table, action }: Step, inputs: Inputs<'_>) -> Result<Vec<Change>> {
        let Inputs { context, flags, .. } = inputs;
        let known = self.0.get(&table).cloned();
        let existing = async || match known.clone() {
            None => anyhow::Ok(context.open(table.as_ref(), At::Latest).await?.schema()),
            Some(schema) => Ok(schema),
        };
        let mut edit = |schema: SchemaRef, name: &str, edit: &dyn Fn(Field) -> Option<Field>| {
            let name = find_column(schema.fields(), name).map_or(name, |field| field.name());
            let fields = schema.fields().iter().map(|field| field.as_ref().clone());
            let fields: Vec<_> =
                fields.filter_map(|field| if field.name() == name { edit(field) } else { Some(field) }).collect();
            self.0.insert(table.clone(), Schema::new(fields).into());
        };
        Ok(vec![match action {
            Action::Delete(filter) => Change::delete(filter),
            Action::Restore(version) => Change::restore(version),
            Action::PartitionBy(terms) => Change::partition_by(terms),
            Action::Update { assignments, filter } => update(assignments, filter),
            Action::Upsert { keys, file, merge } => {
                let before = existing().await?;
                let (change, read) = merge.change(&file, &keys, before.clone(), inputs).await?;
                self.0.extend(flags.evolve.then(|| (table, union(&before, &read))));
                change
            }
            Action::DeleteKeys { keys, file } => delete_keys(&file, &keys, existing().await?, inputs).await?,
            Action::AddColumn(name, sql) => Change::add_column(name, sql),
            Action::Cast(name, to) => {
                edit(existing().await?, &name, &|field| Some(field.with_data_type(to.clone())));
                Change::cast_column(name, to)
            }
            Action::SetNullable(name, nullable) => {
                edit(existing().await?, &name, &|field| Some(field.with_nullable(nullable)));
                Change::set_nullable(name, nullable)
            }
            Action::DropColumn(name) => {
                edit(existing().await?, &name, &|_| None);
                Change::drop_column(name)
            }
            Action::Overwrite(files) => {
                let reader = inputs.read(&files, flags.options(None)?).await?;
                self.0.insert(table, reader.schema());
                Change::overwrite(Rows::from_reader(reader))
            }
            Action::Append(files, replaced) => {
                // The columns so far may include the markers of a merge, which the table lacks.
                let (omits, schema) = (known.is_some() && flags.evolve, known);
                let schema = match schema {
                    None => context.existing(table.as_ref()).await?.map(|dataset| dataset.schema()),
                    known => known,
                };
                let reader = inputs.read(&files, flags.options(schema.clone())?.omit_absent(omits)).await?;
                self.0.insert(table, schema.map_or(reader.schema(), |before| union(&before, &reader.schema())));
                return Ok(append(reader, replaced, flags));
            }
        }])
    }
}

/// The columns of both, in the types that were read.
fn union(before: &Schema, read: &Schema) -> SchemaRef {
    let typed = |field: &FieldRef| {
        let data_type = read.field_with_name(field.name()).unwrap_or(field).data_type();
        field.as_ref().clone().with_data_type(data_type.clone())
    };
    let new =
        read.fields().iter().filter(|field| before.index_of(field.name()).is_err() && !field.data_type().is_null());
    Schema::new(before.fields().iter().chain(new).map(typed).collect::<Vec<_>>()).into()
}
