//! `index`: indices, built at once or in parts.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use tiltyard::{At, IndexKind, IndexSummary, Indexed, Metric, NewIndex, Segment};

use crate::context::{Context, TableArg};
use crate::exit;
use crate::flags::{VersionFlags, metric};
use crate::output::{self, counted, progress};
use crate::sources::{check_stdin, is_stdin};

#[derive(Subcommand)]
pub(crate) enum Index {
    /// Index a column, replacing its index of the same name and type
    #[command(after_help = "Examples:
  tiltyard index create cities.lance population
  tiltyard index create cities.lance vector --kind ivf-pq --metric cosine")]
    Create {
        #[command(flatten)]
        table: TableArg,
        #[command(flatten)]
        index: Definition,
    },
    /// Index the rows that were written since
    #[command(after_help = "Example:\n  tiltyard index update cities.lance")]
    Update {
        #[command(flatten)]
        table: TableArg,
        /// The index [default: every one of a kind that Tiltyard builds]
        name: Option<String>,
    },
    /// Make an index one segment that covers every row, for faster lookups
    #[command(after_help = "Example:\n  tiltyard index merge cities.lance population_idx")]
    Merge {
        #[command(flatten)]
        table: TableArg,
        /// The index
        name: String,
    },
    /// Train a vector index's model and print it, for `index build --model`
    #[command(after_help = "Example:\n  tiltyard index train cities.lance vector --kind ivf-pq > model.json")]
    Train {
        #[command(flatten)]
        table: TableArg,
        #[command(flatten)]
        index: Definition,
    },
    Build(Build),
    /// Publish the segments that `index build` printed, as one commit
    #[command(after_help = "Example:\n  tiltyard index commit cities.lance 1.json 2.json")]
    Commit {
        #[command(flatten)]
        table: TableArg,
        /// Files that hold the output of `index build`; - is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Put the segments in the place of all that the index has
        #[arg(long)]
        replace: bool,
    },
    /// List a table's indices, of any type
    #[command(after_help = "Example:\n  tiltyard index list cities.lance")]
    List {
        #[command(flatten)]
        table: TableArg,
        #[command(flatten)]
        version: VersionFlags,
    },
    /// Remove an index, of any type
    #[command(after_help = "Example:\n  tiltyard index drop cities.lance population_idx")]
    Drop {
        #[command(flatten)]
        table: TableArg,
        /// The index
        name: String,
    },
}

#[derive(Args)]
pub(crate) struct Definition {
    /// The column, or with a.b a field of a struct
    column: String,
    /// The name of the index [default: COLUMN_idx]
    #[arg(long, value_name = "N")]
    name: Option<String>,
    /// The kind of index
    #[arg(long, default_value = "btree", ignore_case = true, value_parser = kind())]
    kind: IndexKind,
    /// How a vector index measures distance [default: l2]
    #[arg(long, value_parser = metric())]
    metric: Option<Metric>,
    /// How many partitions a vector index has [default: the square root of the rows]
    #[arg(long, value_name = "N")]
    partitions: Option<usize>,
    /// How many bytes ivf-pq makes of a vector [default: an eighth of its dimension]
    #[arg(long, value_name = "N")]
    sub_vectors: Option<usize>,
}

fn kind() -> impl TypedValueParser<Value = IndexKind> {
    let spelled = |name: &'static str, alias| PossibleValue::new(name).alias(alias);
    let kinds = [
        "btree".into(),
        "bitmap".into(),
        "zonemap".into(),
        spelled("ivf-flat", "ivf_flat"),
        spelled("ivf-pq", "ivf_pq"),
    ];
    PossibleValuesParser::new(kinds).try_map(|name| name.parse())
}

impl From<Definition> for NewIndex {
    fn from(Definition { column, name, kind, metric, partitions, sub_vectors }: Definition) -> Self {
        let index = metric.into_iter().fold(name.into_iter().fold(Self::new(column, kind), Self::name), Self::metric);
        sub_vectors.into_iter().fold(partitions.into_iter().fold(index, Self::partitions), Self::sub_vectors)
    }
}

impl Index {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let open = async |table: &TableArg| context.open(table, At::Latest).await;
        let job = match self {
            Self::Build(command) => return command.run(context).await,
            Self::List { table, version } => {
                return list(context, &context.open(&table, version.at()).await?.list_indices().await?);
            }
            Self::Train { table, index } => {
                let model =
                    open(&table).await?.train_index(index.into()).progress(progress::track("training", None)).await?;
                return context.print.result(&model, serde_json::to_string(&model)?);
            }
            Self::Create { table, index } => open(&table).await?.create_index(index),
            Self::Update { table, name: Some(name) } => open(&table).await?.update_index(&name),
            Self::Update { table, name: None } => open(&table).await?.update_indices(),
            Self::Merge { table, name } => open(&table).await?.merge_index(&name),
            Self::Drop { table, name } => open(&table).await?.drop_index(&name),
            Self::Commit { table, files, replace } => {
                let (dataset, segments) = (open(&table).await?, tokio::task::block_in_place(|| read_segments(&files))?);
                if replace { dataset.replace_segments(segments) } else { dataset.commit_segments(segments) }
            }
        };
        exit::may_commit();
        let indexed = job.progress(progress::track("indexing", None)).await?;
        context.print.done(&indexed, describe(&indexed));
        Ok(())
    }
}

fn describe(indexed: &Indexed) -> String {
    let Some(version) = indexed.version else { return "nothing to do".to_owned() };
    let (added, removed) = (indexed.segments_added, indexed.segments_removed);
    let fragments = counted(indexed.fragments_indexed, "fragment");
    let added = (added > 0).then(|| format!("{} added, over {fragments}", counted(added, "segment")));
    let removed = (removed > 0).then(|| format!("{} removed", counted(removed, "segment")));
    format!("version {version}: {}", added.into_iter().chain(removed).collect::<Vec<_>>().join("; "))
}

fn list(context: &Context, indices: &[IndexSummary]) -> Result<()> {
    let columns =
        [("index", false), ("type", false), ("columns", false), ("segments", true), ("uncovered fragments", true)];
    context.print.list(indices, columns, |index| {
        let (segments, uncovered) = (index.segments.len(), index.uncovered_fragments.len());
        [index.name.clone(), index.kind.clone(), index.columns.join(", "), segments.to_string(), uncovered.to_string()]
    })
}

fn read_segments(files: &[PathBuf]) -> Result<Vec<Segment>> {
    fn read(file: &Path) -> Result<Vec<Segment>> {
        let input: Box<dyn Read> =
            if is_stdin(file) { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
        let builds = serde_json::Deserializer::from_reader(std::io::BufReader::new(input)).into_iter();
        let builds: Vec<Vec<Segment>> = builds.collect::<Result<_, _>>()?;
        // A worker that failed leaves an empty file, and its part must not go missing unnoticed.
        anyhow::ensure!(!builds.is_empty(), "the file is empty");
        Ok(builds.concat())
    }
    check_stdin(files)?;
    let named = |file: &PathBuf| {
        read(file).with_context(|| format!("cannot read {} as the output of `index build`", file.display()))
    };
    Ok(files.iter().map(named).collect::<Result<Vec<_>>>()?.concat())
}

/// Build one segment of an index without committing it, and print it for `index commit`
#[derive(Args)]
#[command(after_help = "Example, on two machines and then on any:
  tiltyard index build s3://lake/events user --part 1/2 > 1.json
  tiltyard index build s3://lake/events user --part 2/2 > 2.json
  tiltyard index commit s3://lake/events 1.json 2.json")]
pub(crate) struct Build {
    #[command(flatten)]
    table: TableArg,
    #[command(flatten)]
    index: Definition,
    /// Cover the I-th of N shares of the fragments [default: all of them]
    #[arg(long, value_name = "I/N", value_parser = part)]
    part: Option<(u32, u32)>,
    /// Cover the fragments with these ids, which `show --json` lists
    #[arg(long, value_name = "IDS", value_delimiter = ',', conflicts_with = "part")]
    fragments: Vec<u32>,
    /// A file that holds the output of `index train` [default: the index's model, or one trained on the whole table]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    #[command(flatten)]
    version: VersionFlags,
}

fn part(text: &str) -> Result<(u32, u32), &'static str> {
    let numbers = text.split_once('/').and_then(|(part, parts)| part.parse().ok().zip(parts.parse().ok()));
    numbers.filter(|(part, parts)| (1..=*parts).contains(part)).ok_or("expected I/N with I from 1 to N, such as 2/8")
}

impl Build {
    async fn run(self, context: &Context) -> Result<()> {
        let mut index = NewIndex::from(self.index);
        if let Some(file) = &self.model {
            let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(file)?)?);
            index = index.model(
                read().with_context(|| format!("cannot read {} as the output of `index train`", file.display()))?,
            );
        }
        let dataset = context.open(&self.table, self.version.at()).await?;
        let mut fragments = if self.fragments.is_empty() { dataset.fragment_ids() } else { self.fragments };
        if let Some((part, parts)) = self.part {
            // By id and not by position, so that workers that see different versions never overlap.
            fragments.retain(|id| id % parts == part - 1);
        }
        let mut segments = Vec::new();
        if fragments.is_empty() {
            output::message("note", "there is no fragment to index here");
        } else {
            segments.push(dataset.build_segment(index, fragments).progress(progress::track("indexing", None)).await?);
        }
        context.print.result(&segments, serde_json::to_string(&segments)?)
    }
}
