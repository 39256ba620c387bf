//! `serve`: the REST catalog.

mod audit;
mod reload;
mod tokens;

use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::{NonZeroU16, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::{Args, ValueHint};
use serde_json::json;
use tiltyard::Name;
use tiltyard::rest::server::Limits;

use self::audit::AuditLog;
use super::upkeep;
use crate::context::Context;
use crate::flags::duration;
use crate::{exit, output};

/// Offer a catalog to pylance, LanceDB, Ray and Tiltyard clients over the Lance Namespace REST protocol
#[derive(Args)]
#[command(after_help = "Examples:
  tiltyard serve --catalog lake
  tiltyard serve --catalog /var/lib/lake --warehouse s3://bucket/lake --tokens tokens.txt --audit-log audit.jsonl

Without --tokens the server makes one, in a file under ~/.tiltyard/tokens that only you can read.
Your own tiltyard commands find it there.

Each line of the tokens file is NAME GRANT... SECRET. A grant is read, write or administer, for the whole catalog or as in
write=sales.orders. Clients pass their secret in TILTYARD_CATALOG_TOKEN. Changes to the file count within seconds.

SIGHUP reads it at once, and reopens the audit log. Ctrl-C and SIGTERM let requests under way finish.")]
pub(crate) struct Serve {
    /// The address to listen on; port 0 takes a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:2333", value_parser = address)]
    listen: SocketAddr,
    /// Keep tables here, and only the catalog's own state in --catalog
    #[arg(long, value_name = "URL", value_hint = ValueHint::DirPath)]
    warehouse: Option<OsString>,
    /// Admit only callers with one of the tokens in this file
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,
    /// Ask for no token: whoever reaches the server, any account on this machine too, can drop every table
    #[arg(long, conflicts_with = "tokens")]
    allow_unauthenticated: bool,
    /// Speak HTTPS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as a PEM file
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Append a line of JSON to this file for every commit and other change; - is standard output
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
    /// Also compact, update indices and clean up, as `tiltyard maintain --watch` does
    #[arg(long)]
    maintain: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// The size of a request's body of JSON [default: 1048576]
    #[arg(long, value_name = "N")]
    max_body_bytes: Option<NonZeroUsize>,
    /// The size of a request's body of rows [default: 16777216]
    #[arg(long, value_name = "N")]
    max_rows_bytes: Option<NonZeroUsize>,
    /// The total size of the rows that wait to be committed [default: 67108864]
    #[arg(long, value_name = "N")]
    max_queued_bytes: Option<NonZeroUsize>,
    /// The number of tables in one commit [default: 100]
    #[arg(long, value_name = "N")]
    max_batch_tables: Option<NonZeroUsize>,
    /// The total size of the manifests of one commit [default: 268435456]
    #[arg(long, value_name = "N")]
    max_manifest_bytes: Option<NonZeroU64>,
    /// The number of open connections [default: 1024]
    #[arg(long, value_name = "N")]
    max_connections: Option<NonZeroU16>,
    /// How long a client waits for its answer [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    request_timeout: Option<Duration>,
}

impl LimitFlags {
    fn limits(self) -> Limits {
        let mut limits = Limits::default();
        limits.body_bytes = self.max_body_bytes.map_or(limits.body_bytes, Into::into);
        limits.rows_bytes = self.max_rows_bytes.map_or(limits.rows_bytes, Into::into);
        limits.queued_bytes = self.max_queued_bytes.map_or(limits.queued_bytes, Into::into);
        limits.batch_tables = self.max_batch_tables.map_or(limits.batch_tables, Into::into);
        limits.manifest_bytes = self.max_manifest_bytes.map_or(limits.manifest_bytes, Into::into);
        limits.connections = self.max_connections.unwrap_or(limits.connections);
        limits.request_time = self.request_timeout.unwrap_or(limits.request_time);
        limits
    }
}

impl Serve {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let catalog = context.catalog_with(self.warehouse.as_deref()).await?;
        let mut builder =
            catalog.server().limits(self.limits.limits()).allow_unauthenticated(self.allow_unauthenticated);
        if let Some(file) = &self.tokens {
            let tokens = tokens::parse(file, std::fs::read_to_string(file))?;
            ensure!(!tokens.is_empty(), "{} has no token", file.display());
            builder = builder.tokens(tokens);
        }
        if let Some((certificates, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            let read = |file: &PathBuf| std::fs::read(file).with_context(|| format!("cannot read {}", file.display()));
            builder = builder.tls(&read(certificates)?, &read(key)?)?;
        }
        let log = self.audit_log.as_deref().map(AuditLog::open).transpose()?.map(Arc::new);
        if let Some(log) = log.clone() {
            builder = builder.audit(move |event| log.write(event));
        }
        let server = builder.bind(self.listen).await?;
        // A catalog that cannot be read should stop the server, not each of its clients.
        catalog.backend().list_namespaces(&Name::ROOT, None, 1).await?;

        let is_new = !catalog.exists().await?;

        let (shutdown, url) = (shutdown()?, server.url());
        let reloading = reload::follow(reload::hangups()?, self.tokens.as_deref(), server.keyring(), log.as_deref());
        let token_file = server.token_file().map(|file| file.display().to_string());
        context.print.done(&json!({ "url": url, "token_file": token_file }), format_args!("listening on {url}"));
        if let Some(file) = token_file.filter(|_| !context.print.json) {
            output::message("note", format_args!("other programs need the bearer token in {file}"));
        }
        if is_new && !context.print.json {
            let root = context.options.storage(context.catalog_location()?)?;
            output::message(
                "note",
                format_args!("there is no catalog at {root} yet: the first change will create one"),
            );
        }
        let serving = server.run(shutdown);
        tokio::select! {
            () = serving => {}
            () = reloading => {}
            () = upkeep::watch(context, None, upkeep::PAUSE, false), if self.maintain => {}
        }
        Ok(())
    }
}

/// Completes on Ctrl-C or SIGTERM, which are caught from this call on.
#[cfg(unix)]
fn shutdown() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    exit::defer_interrupt();
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Completes on Ctrl-C.
#[cfg(not(unix))]
fn shutdown() -> Result<impl Future<Output = ()>> {
    exit::defer_interrupt();
    Ok(async { tokio::signal::ctrl_c().await.unwrap_or_default() })
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let expected = "expected a host and a port, such as 127.0.0.1:2333";
    text.to_socket_addrs().map_err(|error| format!("{error}; {expected}"))?.min().ok_or_else(|| expected.to_owned())
}

fn timeout(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|timeout| !timeout.is_zero()).ok_or_else(|| "it must be above zero".to_owned())
}
