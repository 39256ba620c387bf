//! The commands. Each is a struct of its arguments with a `run` method.

mod alter;
mod bench;
mod branch;
mod catalog;
mod history;
mod index;
mod maintain;
mod read;
mod serve;
mod show;
mod tag;
mod transact;
mod upkeep;
mod write;

use std::io::Write;

use anyhow::Result;
use clap::{Args, Subcommand};
use tiltyard::Error;

use crate::context::Context;
use crate::output;

#[derive(Subcommand)]
pub(crate) enum Command {
    Write(write::Write),
    Scan(read::Scan),
    Count(read::Count),
    Nearest(read::Nearest),
    Changes(read::Changes),
    Blob(read::Blob),
    Delete(write::Delete),
    Update(write::Update),
    Upsert(write::Upsert),
    Alter(alter::Alter),
    Show(show::Show),
    Log(history::Log),
    Restore(history::Restore),
    /// Create, list and delete names for versions
    #[command(subcommand, after_help = "Example:\n  tiltyard tag create cities.lance reviewed")]
    Tag(tag::Tag),
    /// Create, list and delete branches; --branch works on one
    #[command(subcommand, after_help = "Example:\n  tiltyard branch create cities.lance trial")]
    Branch(branch::Branch),
    Clone(branch::ShallowClone),
    Resolve(history::Resolve),
    /// Build and manage indices
    #[command(subcommand, after_help = "Example:\n  tiltyard index create cities.lance population")]
    Index(index::Index),
    Maintain(upkeep::Maintain),
    Compact(maintain::Compact),
    Cleanup(maintain::Cleanup),
    Verify(maintain::Verify),
    Drop(maintain::DropTable),
    Doctor(maintain::Doctor),
    Transact(transact::Transact),
    Snapshot(catalog::Snapshot),
    /// A catalog's names, log and tags; restore it or copy it
    #[command(subcommand, after_help = "Example:\n  tiltyard catalog list --catalog lake")]
    Catalog(catalog::Catalog),
    Serve(serve::Serve),
    Bench(bench::Bench),
    Completions(Completions),
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        if matches!(
            self,
            Self::Drop(_)
                | Self::Doctor(_)
                | Self::Transact(_)
                | Self::Snapshot(_)
                | Self::Catalog(_)
                | Self::Serve(_)
                | Self::Bench(_)
        ) {
            context.refuse_branch()?;
        }
        let new_table = match &self {
            Self::Write(command) => Some(command.table.to_os_string()),
            Self::Bench(command) => Some(command.table.to_os_string()),
            Self::Catalog(command) => command.may_make_catalog().then(Default::default),
            other => matches!(other, Self::Transact(_)).then(Default::default),
        };
        let command = Box::pin(self.dispatch(context));
        if let Some(table) = new_table {
            return context.announcing_creation(&table, command).await;
        }
        let result = command.await;
        if result.as_ref().is_err_and(|error| matches!(error.downcast_ref(), Some(Error::NotFound { .. }))) {
            context.check_catalog_exists().await?;
        }
        result
    }

    async fn dispatch(self, context: &Context) -> Result<()> {
        match self {
            Self::Write(command) => command.run(context).await,
            Self::Scan(command) => command.run(context).await,
            Self::Count(command) => command.run(context).await,
            Self::Nearest(command) => command.run(context).await,
            Self::Changes(command) => command.run(context).await,
            Self::Blob(command) => command.run(context).await,
            Self::Delete(command) => command.run(context).await,
            Self::Update(command) => command.run(context).await,
            Self::Upsert(command) => command.run(context).await,
            Self::Alter(command) => command.run(context).await,
            Self::Show(command) => command.run(context).await,
            Self::Log(command) => command.run(context).await,
            Self::Restore(command) => command.run(context).await,
            Self::Maintain(command) => command.run(context).await,
            Self::Compact(command) => command.run(context).await,
            Self::Verify(command) => command.run(context).await,
            Self::Tag(command) => command.run(context).await,
            Self::Branch(command) => command.run(context).await,
            Self::Clone(command) => command.run(context).await,
            Self::Resolve(command) => command.run(context).await,
            Self::Index(command) => command.run(context).await,
            Self::Cleanup(command) => command.run(context).await,
            Self::Drop(command) => command.run(context).await,
            Self::Transact(command) => command.run(context).await,
            Self::Snapshot(command) => command.run(context).await,
            Self::Catalog(command) => command.run(context).await,
            Self::Doctor(command) => command.run(context).await,
            Self::Serve(command) => command.run(context).await,
            Self::Bench(command) => command.run(context).await,
            Self::Completions(command) => command.run(),
        }
    }
}

/// Print a shell's completion script
#[derive(Args)]
#[command(after_help = "Examples:
  tiltyard completions bash > ~/.local/share/bash-completion/completions/tiltyard
  tiltyard completions fish > ~/.config/fish/completions/tiltyard.fish")]
pub(crate) struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    fn run(self) -> Result<()> {
        // The generator panics if it cannot write, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::grammar(), "tiltyard", &mut script);
        let mut out = output::stdout();
        out.write_all(&script)?;
        Ok(out.flush()?)
    }
}
