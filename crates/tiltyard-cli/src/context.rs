//! The global flags, and the tables that arguments name under them.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use tiltyard::{At, Catalog, CommitMode, Dataset, Error, Options, Past, Storage, Subject, Table};
use tokio::sync::OnceCell;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::exit::Usage;
use crate::flags::duration;
use crate::output::Printer;
use crate::output::progress::WaitNotes;

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct GlobalFlags {
    /// Name tables in this catalog: a directory, a URL, or an http(s):// server [env: TILTYARD_CATALOG]
    #[arg(long, global = true, value_name = "CATALOG", value_hint = clap::ValueHint::DirPath)]
    catalog: Option<OsString>,
    /// Let PostgreSQL decide the commits of the table or catalog: postgres://USER@HOST:PORT/DB
    #[arg(long, global = true, value_name = "URL", env = "TILTYARD_STORE", hide_env_values = true)]
    store: Option<String>,
    /// Work on this branch of the table
    #[arg(long, global = true, value_name = "NAME")]
    branch: Option<String>,
    /// How a commit picks its winner; `tiltyard doctor` explains the choice
    #[arg(long, global = true, value_name = "HANDLER", default_value = "auto")]
    #[arg(value_parser = PossibleValuesParser::new(CommitMode::NAMES).try_map(|name| name.parse::<CommitMode>()))]
    commit: CommitMode,
    /// Do not wait for the disk: faster, but a power cut can lose commits
    #[arg(long, global = true)]
    no_sync: bool,
    /// How long a commit keeps trying, and the longest wait without progress, such as 30s [default: 5m]
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration)]
    deadline: Option<Duration>,
    /// Whom the logs put the changes down to; a server logs the name of the token instead
    #[arg(long, global = true, value_name = "NAME")]
    author: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Log commits and retries on standard error; twice for more
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

impl GlobalFlags {
    pub(crate) fn start_logging(&self) {
        let level = [Level::WARN, Level::DEBUG].get(usize::from(self.verbose)).copied().unwrap_or(Level::TRACE);
        // Only our own crates log: HTTP clients and cloud SDKs would print credentials.
        let ours = Targets::new().with_target("tiltyard", level);
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).with_target(false);
        let waits = Targets::new().with_target(tiltyard::commit::WAITING, Level::INFO);
        let notes = std::io::stderr().is_terminal().then(|| WaitNotes::default().with_filter(waits));
        tracing_subscriber::registry().with(layer.log_internal_errors(false).with_filter(ours)).with(notes).init();
    }
}

const STORAGE_OPTION: &str = "storage_option";

/// Gives a command and all below it a `-o` of their own. As one global flag, those after the command's name would
/// replace those before it.
pub(crate) fn with_storage_options(command: Command) -> Command {
    let option = Arg::new(STORAGE_OPTION).short('o').long("option").value_name("KEY=VALUE").action(ArgAction::Append);
    let option = option.help("A storage option, such as aws_region=eu-west-1").help_heading("Global options");
    command.arg(option).mut_subcommands(with_storage_options)
}

/// What every command needs.
pub(crate) struct Context {
    pub(crate) options: Options,
    /// For another place than the one that `--store` is meant for.
    pub(crate) without_store: Options,
    pub(crate) print: Printer,
    branch: Option<String>,
    catalog_location: Option<OsString>,
    /// Whether that is from the environment, and so leaves paths as they are.
    is_catalog_implied: bool,
    catalog: OnceCell<Catalog>,
}

impl Context {
    pub(crate) fn new(flags: GlobalFlags, matches: &ArgMatches) -> Result<Self> {
        let mut options = Options::new().commit_mode(flags.commit).sync(!flags.no_sync);
        options = flags.deadline.into_iter().fold(options, Options::deadline);
        options = flags.author.into_iter().fold(options, Options::author);
        let levels = std::iter::successors(Some(matches), |level| Some(level.subcommand()?.1));
        for option in levels.flat_map(|level| level.get_many::<String>(STORAGE_OPTION)).flatten() {
            // Not left to the parser, which would quote what may be a secret.
            let (key, value) = option.split_once('=').ok_or_else(|| Usage::new("-o takes KEY=VALUE"))?;
            options = options.storage_option(key, value);
        }
        let without_store = options.clone();
        options =
            flags.store.iter().filter(|url| !url.is_empty()).try_fold(options, |options, url| options.store(url))?;
        let print = Printer { json: flags.json };
        let is_catalog_implied = flags.catalog.is_none();
        let catalog_location = flags.catalog.or(std::env::var_os("TILTYARD_CATALOG").filter(|it| !it.is_empty()));
        Ok(Self {
            options,
            without_store,
            print,
            branch: flags.branch,
            catalog_location,
            is_catalog_implied,
            catalog: OnceCell::new(),
        })
    }

    /// Where `--catalog` points, for a command that needs it.
    pub(crate) fn catalog_location(&self) -> Result<&OsStr> {
        Ok(self
            .catalog_location
            .as_deref()
            .ok_or_else(|| Usage::new("this command needs --catalog, or TILTYARD_CATALOG"))?)
    }

    pub(crate) async fn catalog(&self) -> Result<&Catalog> {
        let location = self.catalog_location()?;
        Ok(self.catalog.get_or_try_init(|| self.options.catalog(location)).await?)
    }

    /// Opens `--catalog` as one that keeps its tables in `warehouse`, before anything else opens it.
    pub(crate) async fn catalog_with(&self, warehouse: Option<&OsStr>) -> Result<&Catalog> {
        let (Some(warehouse), location) = (warehouse, self.catalog_location()?) else { return self.catalog().await };
        Ok(self.catalog.get_or_try_init(|| self.options.catalog_with_warehouse(location, warehouse)).await?)
    }

    /// Fails if `--catalog` points to none, which is more likely mistyped than empty. A folder with nothing else in it
    /// than a catalog may leave will do.
    pub(crate) async fn check_catalog_exists(&self) -> Result<()> {
        let Some(catalog) = self.catalog.get() else { return Ok(()) };
        if catalog.exists().await? {
            return Ok(());
        }
        let root = self.options.storage(self.catalog_location()?)?;
        let entries =
            root.url().to_file_path().ok().filter(|_| root.file_system().is_some()).and_then(|it| it.read_dir().ok());
        let is_catalogs = |entry: std::fs::DirEntry| {
            entry.file_name() == "__manifest" || entry.path().extension() == Some("lance".as_ref())
        };
        if entries.is_some_and(|entries| entries.flatten().all(is_catalogs)) {
            return Ok(());
        }
        let missing = Error::not_found(Subject::File, root.describe(&root.path("__manifest")?));
        Err(anyhow::Error::from(missing).context(format!("there is no catalog at {root}")))
    }

    /// Runs a command that may make the catalog of `table`, and says so if it has.
    pub(crate) async fn announcing_creation(
        &self,
        table: &OsStr,
        command: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let Some(catalog) = self.catalog_for(table).await? else { return command.await };
        let existed = catalog.exists().await?;
        command.await?;
        if !existed && catalog.exists().await.unwrap_or(false) {
            announce_creation(&self.options.storage(self.catalog_location()?)?);
        }
        Ok(())
    }

    /// The catalog in which an argument is a name, unless it is a path.
    pub(crate) async fn catalog_for(&self, argument: &OsStr) -> Result<Option<&Catalog>> {
        let is_name = self.catalog_location.is_some() && !(self.is_catalog_implied && is_plainly_a_path(argument));
        if is_name { self.catalog().await.map(Some) } else { Ok(None) }
    }

    /// For a command that would otherwise work on the main branch without a word.
    pub(crate) fn refuse_branch(&self) -> Result<(), Usage> {
        self.branch.as_ref().map_or(Ok(()), |_| Err(Usage::new("--branch does not go with this command")))
    }

    /// The table that an argument names, on the branch that was asked for.
    pub(crate) async fn table(&self, argument: &OsStr) -> Result<Table> {
        let table = self.main_branch(argument).await?;
        let Some(name) = &self.branch else { return Ok(table) };
        Ok(table.branch(name).await?)
    }

    async fn main_branch(&self, argument: &OsStr) -> Result<Table> {
        if let Some(catalog) = self.catalog_for(argument).await? {
            return Ok(catalog.table(name(argument)?).await?);
        }
        let table = self.options.find(argument).await?;
        let storage = table.storage();
        if storage.file_system().is_some() && storage.head(storage.root()).await?.is_some() {
            bail!(
                "{} is a file, but a table is a folder; to make one of it, run: tiltyard write TABLE {0}",
                argument.display()
            );
        }
        Ok(table)
    }

    pub(crate) async fn open(&self, argument: &OsStr, at: At) -> Result<Dataset> {
        let Some(catalog) = self.catalog_for(argument).await?.filter(|_| self.branch.is_none()) else {
            return Ok(Dataset::open_at(self.table(argument).await?, at).await?);
        };
        let own = async { Dataset::open_at(catalog.table(&argument.to_string_lossy()).await?, at.clone()).await };
        let (names, past) =
            ([name(argument)?], async |past: Past, names| Ok(catalog.snapshot_at(past, names).await?.pop()));
        let found: tiltyard::Result<_> = match &at {
            // By the catalog's log, so that two tables agree. Where there is none, by the table's own.
            At::Time(time) => match past(Past::Time(*time), &names).await {
                Ok(Some((_, dataset))) => Ok(dataset),
                Ok(None) | Err(Error::Unsupported(_)) => own.await,
                Err(error) => Err(error),
            },
            At::Tag(tag) => match own.await {
                Err(own @ Error::NotFound { what: Subject::Tag, .. }) => {
                    match past(Past::Tag(tag.clone()), &names).await {
                        Ok(Some((_, dataset))) => Ok(dataset),
                        Ok(None) | Err(Error::Unsupported(_) | Error::NotFound { what: Subject::Tag, .. }) => Err(own),
                        Err(error) => Err(error),
                    }
                }
                own => own,
            },
            _ => own.await,
        };
        Ok(found?)
    }

    /// The number of a version of `table`, which `argument` names now.
    pub(crate) async fn version_of(&self, argument: &OsStr, table: &Table, at: At) -> Result<u64> {
        let found = self.open(argument, at).await?;
        if found.table().storage().url() != table.storage().url() {
            let now = found.table().name().unwrap_or_default();
            return Err(
                Error::invalid_input(format!("{} was then the table that is now {now}", argument.display())).into()
            );
        }
        Ok(found.version())
    }

    /// The latest version of a table, if there is one.
    pub(crate) async fn existing(&self, argument: &OsStr) -> Result<Option<Dataset>> {
        match self.open(argument, At::Latest).await {
            Err(error) if error.downcast_ref().is_some_and(|error: &Error| error.is_not_found(Subject::Table)) => {
                Ok(None)
            }
            opened => opened.map(Some),
        }
    }

    /// The place for a table that is about to be created. Some catalogs take its name at once.
    pub(crate) async fn plan(&self, argument: &OsStr, is_partitioned: bool) -> Result<Table> {
        if let Some(name) = &self.branch {
            bail!(
                "{} has no version on the branch {name:?}: make that with `tiltyard branch create`",
                argument.display()
            );
        }
        match self.catalog_for(argument).await? {
            Some(catalog) if is_partitioned => Ok(catalog.plan_partitioned(name(argument)?).await?),
            Some(catalog) => Ok(catalog.plan_table(name(argument)?).await?),
            None if is_like_a_name(argument) => Err(Usage::new(format_args!(
                "{0} looks like a name in a catalog: give --catalog, or for a folder of that name write ./{0}",
                argument.display()
            ))
            .into()),
            None if is_partitioned => Ok(self.options.partitioned(argument).await?),
            None => self.table(argument).await,
        }
    }
}

fn is_plainly_a_path(argument: &OsStr) -> bool {
    let text = argument.to_string_lossy();
    text.contains(['/', '\\']) || text.to_lowercase().ends_with(".lance") || matches!(&*text, "." | "..")
}

fn is_like_a_name(argument: &OsStr) -> bool {
    !is_plainly_a_path(argument) && Path::new(argument).extension().is_some() && !Path::new(argument).exists()
}

pub(crate) fn announce_creation(root: &Storage) {
    crate::output::message("note", format_args!("created a new catalog at {root}"));
}

/// An argument as a name in the catalog.
pub(crate) fn name(argument: &OsStr) -> Result<&str, Usage> {
    argument.to_str().ok_or_else(|| Usage::new(format_args!("the name {argument:?} is not Unicode")))
}

#[derive(Args)]
pub(crate) struct TableArg {
    /// A path, a URL, or with --catalog a dotted name
    #[arg(value_name = "TABLE", value_hint = clap::ValueHint::DirPath)]
    table: OsString,
}

impl std::ops::Deref for TableArg {
    type Target = OsStr;

    fn deref(&self) -> &OsStr {
        &self.table
    }
}
