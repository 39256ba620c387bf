//! Serves a [`Catalog`] over the Lance Namespace REST protocol.
//!
//! ```
//! use std::sync::Arc;
//! use tiltyard_commit::{Catalog, OperationKind, Result};
//! use tiltyard_rest::server::{Access, Action, Caller, Change, Decision, Policy, Server};
//!
//! /// Only `admin` may do anything but append.
//! #[derive(Debug)]
//! struct AppendOnly;
//!
//! #[async_trait::async_trait]
//! impl Policy for AppendOnly {
//!     async fn review(&self, caller: &Caller, changes: &[Change]) -> Decision {
//!         let appends = |change: &Change| {
//!             matches!(change.action, Action::Commit { operation: Some(OperationKind::Append), .. })
//!         };
//!         if caller.name() == Some("admin") || changes.iter().all(appends) {
//!             Decision::Allow
//!         } else {
//!             Decision::Reject("this catalog is append-only".into())
//!         }
//!     }
//! }
//!
//! async fn serve(catalog: Arc<dyn Catalog>, secret: &str, stop: impl Future<Output = ()>) -> Result<()> {
//!     let builder = Server::builder(catalog).token("admin", Access::ReadWrite, secret)?.policy(AppendOnly);
//!     builder.bind(([127, 0, 0, 1], 2333).into()).await?.run(stop).await;
//!     Ok(())
//! }
//! ```
//!
//! The server keeps no state of its own, so it can be killed at any moment, and several can serve one catalog.

mod audit;
mod call;
mod connections;
mod fault;
mod gate;
mod grants;
mod handles;
mod in_process;
mod limits;
mod metrics;
mod policy;
mod readiness;
mod routes;
mod rows;
mod staged;
mod tls;
mod tokens;
mod upload;

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use tiltyard_commit::{Catalog, Env, Error, Result, Storage};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use url::Url;

pub use self::audit::{AuditEvent, Outcome};
pub use self::grants::{Access, Grant, Right};
use self::handles::Handles;
pub use self::in_process::{InProcess, Refusal};
pub use self::limits::Limits;
use self::metrics::Metrics;
pub use self::policy::{Action, Change, Decision, Policy};
use self::readiness::Readiness;
pub use self::rows::{RowService, RowWrite};
pub use self::tokens::{Caller, Keyring, Tokens};
use crate::owner_token::TokenFile;

type AuditSink = Box<dyn Fn(&AuditEvent) + Send + Sync>;

/// What every request works with.
struct App {
    catalog: Arc<dyn Catalog>,
    warehouse: Option<Url>,
    keyring: Keyring,
    readiness: Readiness,
    /// Only requests that are addressed to this machine are answered.
    is_local: bool,
    policies: Vec<Box<dyn Policy>>,
    audit_sinks: Vec<AuditSink>,
    limits: Limits,
    /// Its clock ends the requests that take too long.
    env: Env,
    metrics: Metrics,
    rows: Option<Arc<dyn RowService>>,
    /// One permit for each of [`Limits::queued_bytes`].
    room_for_rows: Arc<Semaphore>,
    /// Present if all callers are in this process.
    handles: Option<Handles>,
}

/// A server that has its address, and answers once it is [run](Self::run).
pub struct Server {
    app: Arc<App>,
    listener: TcpListener,
    address: SocketAddr,
    token_file: Option<TokenFile>,
    tls: Option<TlsAcceptor>,
}

impl Server {
    /// Starts to set up a server of `catalog`.
    pub fn builder(catalog: Arc<dyn Catalog>) -> ServerBuilder {
        let app = App {
            catalog,
            warehouse: None,
            keyring: Keyring::default(),
            readiness: Readiness::default(),
            is_local: false,
            policies: Vec::new(),
            audit_sinks: Vec::new(),
            limits: Limits::default(),
            env: Env::default(),
            metrics: Metrics::default(),
            rows: None,
            room_for_rows: Arc::new(Semaphore::new(Limits::default().queued_bytes)),
            handles: None,
        };
        ServerBuilder { app, tokens: Tokens::default(), allow_unauthenticated: false, tls: None }
    }

    /// Where it listens. If it was bound to port 0, this has the port that the system chose.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What clients call it, if they reach it by that address.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// A way to revoke tokens and add others while it runs.
    pub fn keyring(&self) -> Keyring {
        self.app.keyring.clone()
    }

    /// The file with the token that the server made, if it was given none. Only this user can read it, and this user's
    /// Tiltyard clients do so by themselves. It lasts as long as the server.
    pub fn token_file(&self) -> Option<&Path> {
        self.token_file.as_ref().map(|file| file.path.as_path())
    }

    /// Answers requests until `shutdown` completes. It then takes no more, and returns when those under way are done,
    /// or at the latest after [`Limits::request_time`].
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let limits = self.app.limits;
        let slots = u32::from(limits.connections.get());
        let requests = Arc::new(Semaphore::new(slots as usize));
        let router = gate::guard(routes::router(), self.app, requests.clone());
        let connections = connections::accept(self.listener, self.tls, router, limits, shutdown).await;
        // A request whose client has left outlives its connection.
        let drained = async {
            connections.closed().await;
            requests.acquire_many(slots).await
        };
        if tokio::time::timeout(limits.request_time, drained).await.is_err() {
            tracing::warn!("stopping with requests under way: the next client finishes any commit that was decided");
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

/// The settings of a [`Server`].
#[must_use]
pub struct ServerBuilder {
    app: App,
    tokens: Tokens,
    allow_unauthenticated: bool,
    tls: Option<TlsAcceptor>,
}

impl ServerBuilder {
    /// The directory within which callers may register tables by URL. Without one, only relative paths are taken.
    pub fn warehouse(mut self, warehouse: Url) -> Self {
        self.app.warehouse = Some(warehouse);
        self
    }

    /// [Adds a token](Tokens::add) for the whole catalog.
    pub fn token(mut self, name: &str, access: Access, secret: &str) -> Result<Self> {
        self.tokens.add(name, [access.into()], secret)?;
        Ok(self)
    }

    /// Admits these callers, in place of any that were added before.
    pub fn tokens(self, tokens: Tokens) -> Self {
        Self { tokens, ..self }
    }

    /// Speaks HTTPS, and nothing else. Both are PEM text, and the server's own certificate comes first.
    pub fn tls(self, certificates: &[u8], private_key: &[u8]) -> Result<Self> {
        Ok(Self { tls: Some(tls::acceptor(certificates, private_key)?), ..self })
    }

    /// Has `/ready` try this storage, besides the catalog.
    pub fn ready_with(mut self, storage: Storage) -> Self {
        self.app.readiness.storages.push(storage);
        self
    }

    /// Lets a server without tokens admit everyone. Whoever reaches it can then drop every table.
    pub fn allow_unauthenticated(self, allow_unauthenticated: bool) -> Self {
        Self { allow_unauthenticated, ..self }
    }

    /// Adds a policy. A change is made only if all policies allow it.
    pub fn policy(mut self, policy: impl Policy + 'static) -> Self {
        self.app.policies.push(Box::new(policy));
        self
    }

    /// Hands `sink` every audit event, before the request is answered. Events are also logged through `tracing`, with
    /// the target `tiltyard::audit`.
    pub fn audit(mut self, sink: impl Fn(&AuditEvent) + Send + Sync + 'static) -> Self {
        self.app.audit_sinks.push(Box::new(sink));
        self
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.app.limits = limits;
        self.app.room_for_rows = Arc::new(Semaphore::new(limits.queued_bytes.min(Semaphore::MAX_PERMITS)));
        self
    }

    /// Has `service` carry out the data routes, which are unsupported without one.
    pub fn rows(mut self, service: impl RowService + 'static) -> Self {
        self.app.rows = Some(Arc::new(service));
        self
    }

    /// The same routes as calls, for clients in this process. Tokens play no part, and manifests may be of any size.
    pub fn in_process(self) -> InProcess {
        let limits = Limits { manifest_bytes: u64::MAX, ..self.app.limits };
        InProcess::new(App { handles: Some(Handles::default()), limits, ..self.app })
    }

    /// The routes without a socket and on the clock of `env`, for fuzzing and simulation. Every request seems to come
    /// from this machine. Not part of the stable API.
    #[doc(hidden)]
    pub fn into_router(self, env: Env) -> axum::Router {
        let slots = Arc::new(Semaphore::new(self.app.limits.connections.get().into()));
        let peer = SocketAddr::from(([127, 0, 0, 1], 0));
        if !self.tokens.is_empty() {
            self.app.keyring.replace(self.tokens);
        }
        gate::guard(routes::router(), Arc::new(App { env, ..self.app }), slots).layer(axum::Extension(peer))
    }

    /// Takes `address`. A server that has no [token](Self::token) and does not
    /// [`allow_unauthenticated`](Self::allow_unauthenticated) callers takes only a loopback address, and
    /// [makes a token](Server::token_file).
    pub async fn bind(self, address: SocketAddr) -> Result<Server> {
        let Self { mut app, mut tokens, allow_unauthenticated, tls } = self;
        let needs_token = tokens.is_empty() && !allow_unauthenticated;
        check_exposure(address, !needs_token)?;
        // With tokens of its own it may stand behind a proxy, under any name.
        app.is_local = tokens.is_empty() && address.ip().to_canonical().is_loopback();

        let failed = |error| Error::storage(format!("cannot listen on {address}: {error}"));
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let token_file = needs_token.then(|| TokenFile::create(address)).transpose()?;
        if let Some(file) = &token_file {
            tokens.add("owner", [Access::ReadWrite.into()], &file.secret)?;
        }
        if !tokens.is_empty() {
            app.keyring.replace(tokens);
        }
        Ok(Server { app: Arc::new(app), address, listener, token_file, tls })
    }
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBuilder").field("limits", &self.app.limits).finish_non_exhaustive()
    }
}

fn check_exposure(address: SocketAddr, may_be_exposed: bool) -> Result<()> {
    if may_be_exposed || address.ip().to_canonical().is_loopback() {
        return Ok(());
    }
    Err(Error::invalid_input(format!(
        "anyone who reaches {address} could change or drop every table: give the server tokens (--tokens), or say \
         that this is meant (--allow-unauthenticated)"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_addresses_are_taken_by_default() {
        for address in ["127.0.0.1:1", "127.8.8.8:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            check_exposure(address.parse().unwrap(), false).unwrap();
        }
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "[::ffff:192.0.2.1]:1"] {
            let refusal = check_exposure(address.parse().unwrap(), false).unwrap_err().to_string();
            assert!(refusal.contains("--tokens") && refusal.contains("--allow-unauthenticated"), "{refusal}");
            check_exposure(address.parse().unwrap(), true).unwrap();
        }
    }
}
