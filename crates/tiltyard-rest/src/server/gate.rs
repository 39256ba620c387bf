//! What every request passes through: the checks of host and token, the limits on work and time, and the metrics.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, HOST};
use axum::http::uri::Authority;
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::fault::Fault;
use super::limits::MAX_HEAD_BYTES;
use super::{App, readiness};
use crate::wire::code;

/// Puts `routes` behind the gate, and adds those for operators. Each request holds one of `slots` while it is worked on.
pub(super) fn guard(routes: Router<Arc<App>>, app: Arc<App>, slots: Arc<Semaphore>) -> Router {
    routes
        .route("/metrics", get(metrics))
        .layer(from_fn_with_state((app.clone(), slots), pass))
        .route("/health", get(async || Json(json!({ "status": "ok" }))))
        .route("/ready", get(readiness::ready))
        .layer(from_fn_with_state(app.clone(), check_host))
        .layer(from_fn(check_head_size))
        .with_state(app)
}

/// The connection's buffer is only a rough limit, since one read can fill it beyond its size.
async fn check_head_size(request: Request, next: Next) -> Response {
    let headers = request.headers().iter().map(|(name, value)| name.as_str().len() + ": \r\n".len() + value.len());
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    if target + headers.sum::<usize>() > MAX_HEAD_BYTES {
        return StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE.into_response();
    }
    next.run(request).await
}

/// A web page can make its own name lead to a loopback address, and its requests then carry that name.
async fn check_host(State(app): State<Arc<App>>, request: Request, next: Next) -> Result<Response, Fault> {
    let names_this_machine = |host: Authority| {
        let address = host.host().trim_matches(['[', ']']).parse::<IpAddr>();
        host.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|ip| ip.to_canonical().is_loopback())
    };
    let mut hosts = request.headers().get_all(HOST).iter().map(|host| Authority::try_from(host.as_bytes()));
    if app.is_local && !hosts.all(|host| host.is_ok_and(names_this_machine)) {
        let rule = "without --tokens this server answers only to the Host localhost, or to a loopback address";
        return Err(Fault::new(code::PERMISSION_DENIED, rule));
    }
    Ok(next.run(request).await)
}

async fn metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], app.metrics.to_string())
}

async fn pass(
    State((app, slots)): State<(Arc<App>, Arc<Semaphore>)>,
    Extension(peer): Extension<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let started = Instant::now();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = admit(&app, slots, peer, request, next).await.into_response();
    let (route, status) = (route.as_ref().map_or("other", MatchedPath::as_str), response.status().as_u16());
    app.metrics.count_request(route, status, started.elapsed());
    tracing::debug!(route, status, %peer, "answered");
    response
}

async fn admit(
    app: &App,
    slots: Arc<Semaphore>,
    peer: SocketAddr,
    mut request: Request,
    next: Next,
) -> Result<Response, Fault> {
    let caller = app.keyring.identify(request.headers(), peer)?;
    let last_word = request.uri().path().rsplit('/').next();
    let only_reads = matches!(
        last_word,
        Some(
            "describe"
                | "exists"
                | "list"
                | "log"
                | "state"
                | "metrics"
                | "count_rows"
                | "columns"
                | "permit-maintenance"
                | "permit-branch"
        )
    );
    let doubt = if only_reads { "" } else { "; it may still take effect" };
    let author = caller.name().map(str::to_owned);
    request.extensions_mut().insert(caller);
    let slot = slots.try_acquire_owned().map_err(|_| Fault::new(code::THROTTLED, "too many requests are under way"))?;

    // On a task of its own, a change is finished and audited even if its client leaves or is told to stop waiting.
    let work = tokio::spawn(async move {
        let response = tiltyard_commit::on_behalf_of(author, next.run(request)).await;
        drop(slot);
        response
    });
    let limit = app.limits.request_time;
    match app.within(limit, work).await {
        Some(answer) => {
            answer.map_err(|_| Fault::new(code::INTERNAL, "the server failed, and may have made the change"))
        }
        None => Err(Fault::new(code::UNAVAILABLE, format_args!("not done after {limit:?}{doubt}"))),
    }
}
